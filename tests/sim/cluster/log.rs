//! One partition's log, with a memory of everything that it ever held.

use std::collections::BTreeSet;
use std::ops::Range;

use fastrand::Rng;
use gapwatch::event::Time;

use super::fetch::Read;

/// What was once written at an offset. An offset that is reused gets another cell.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cell {
    pub marker: bool,
    pub transaction: Option<usize>,
    pub compacted: bool,
    /// Its segment file was lost.
    pub lost: bool,
    /// An answer through the proxy has held it, has had it as the last stable offset, or has acknowledged it.
    pub seen: bool,
    pub seen_open: bool,
    /// A read_committed answer has shown how its transaction ended. A marker says so only in its body.
    pub seen_decided: bool,
    pub acknowledged: bool,
    pub written_by: Option<usize>,
}

#[derive(Clone, Copy, Debug)]
pub struct Transaction {
    pub producer: u64,
    first: u64,
    /// Unknown while it is open.
    pub aborted: Option<bool>,
    /// Its topic was deleted while it was open, and its producer may still commit it.
    is_orphaned: bool,
}

/// The cell at each offset, from one truncation or recreation to the next.
#[derive(Clone, Debug)]
pub struct Timeline {
    pub incarnation: u8,
    pub cells: Vec<usize>,
}

impl Timeline {
    pub fn cells_in(&self, offsets: Range<u64>) -> impl Iterator<Item = usize> {
        self.cells.iter().copied().take(offsets.end as usize).skip(offsets.start as usize)
    }
}

/// Who wrote a batch.
#[derive(Clone, Copy, Debug, Default)]
pub struct Author {
    /// An idempotent producer has one.
    pub id: Option<u64>,
    pub sequence: u32,
    pub is_transactional: bool,
    /// Which of the producers it is, if it writes through the proxy.
    pub seen_as: Option<usize>,
}

#[derive(Clone, Copy, Debug)]
pub struct Batch {
    pub base: u64,
    pub end: u64,
    pub first_cell: usize,
    pub count: u64,
    /// One past its last remaining record.
    pub records_end: u64,
    pub marker: bool,
    pub author: Author,
    pub epoch: i32,
    pub delete_horizon: bool,
    pub written_at: Time,
}

impl Batch {
    pub fn cells(&self) -> Range<usize> {
        self.first_cell..self.first_cell + (self.end - self.base) as usize
    }

    pub fn is_thinned(&self) -> bool {
        self.count < self.end - self.base
    }
}

#[derive(Debug)]
pub struct Log {
    pub cells: Vec<Cell>,
    pub transactions: Vec<Transaction>,
    pub timelines: Vec<Timeline>,
    pub start: u64,
    /// Only the leader has what lies above.
    pub high_watermark: u64,
    pub leader: u32,
    /// The part of the log that the follower holds.
    pub follower: Range<u64>,
    /// Offsets that tiered storage no longer finds.
    pub unreachable: Range<u64>,
    /// The time that the next batch is stamped with.
    pub clock: Time,
    batches: Vec<Batch>,
    /// Each leader epoch with its first offset.
    epochs: Vec<(i32, u64)>,
}

impl Log {
    pub fn new(leader: u32) -> Self {
        Self {
            cells: Vec::new(),
            transactions: Vec::new(),
            timelines: vec![Timeline { incarnation: 0, cells: Vec::new() }],
            start: 0,
            high_watermark: 0,
            leader,
            follower: 0..0,
            unreachable: 0..0,
            clock: Time::default(),
            batches: Vec::new(),
            epochs: vec![(0, 0)],
        }
    }

    pub fn timeline(&self) -> &Timeline {
        self.timelines.last().unwrap()
    }

    pub fn end(&self) -> u64 {
        self.timeline().cells.len() as u64
    }

    pub fn epoch(&self) -> i32 {
        self.epochs.last().unwrap().0
    }

    pub fn last_stable(&self) -> u64 {
        self.last_stable_from(self.start)
    }

    /// Each replica keeps it at or above its own log start.
    pub fn last_stable_from(&self, start: u64) -> u64 {
        let open = self.transactions.iter().filter(|transaction| transaction.aborted.is_none());
        open.map(|transaction| transaction.first).fold(self.high_watermark, u64::min).max(start)
    }

    pub fn epoch_at(&self, offset: u64) -> i32 {
        self.epochs.iter().rfind(|&&(_, first)| first <= offset).unwrap_or(&self.epochs[0]).0
    }

    /// Whether a cell is a record to a consumer. Unknown while its transaction is open.
    pub fn is_record(&self, cell: usize, read_committed: bool) -> Option<bool> {
        match self.cells[cell].transaction {
            _ if self.cells[cell].marker => Some(false),
            Some(transaction) if read_committed && self.transactions[transaction].is_orphaned => None,
            Some(transaction) if read_committed => self.transactions[transaction].aborted.map(|aborted| !aborted),
            _ => Some(true),
        }
    }

    /// How many had begun at `offset`, and had no marker below it.
    pub fn transactions_open_at(&self, timeline: &Timeline, offset: u64) -> usize {
        let count = |cells: Range<u64>, marker| {
            let cells = timeline.cells_in(cells).map(|cell| self.cells[cell]).filter(|cell| cell.marker == marker);
            cells.filter_map(|cell| cell.transaction).collect::<BTreeSet<_>>().len()
        };
        count(0..offset + 1, false).saturating_sub(count(0..offset, true))
    }

    /// From the first batch whose last offset is not below `offset`.
    pub fn batches_from(&self, offset: u64) -> &[Batch] {
        &self.batches[self.batches.partition_point(|batch| batch.end <= offset)..]
    }

    /// The producer and first offset of each aborted transaction that overlaps the range.
    pub fn aborted_within(&self, range: Range<u64>) -> Vec<(u64, u64)> {
        let markers = self.batches_from(range.start).iter().filter(|batch| batch.marker);
        markers
            .filter_map(|batch| self.transaction_of(batch))
            .filter(|transaction| transaction.aborted == Some(true) && transaction.first < range.end)
            .map(|transaction| (transaction.producer, transaction.first))
            .collect()
    }

    /// As `LeaderEpochFileCache.endOffsetFor`.
    pub fn epoch_end(&self, asked: i32) -> Option<(i32, u64)> {
        if asked == self.epoch() {
            return Some((asked, self.end()));
        }
        let higher = self.epochs.iter().position(|&(epoch, _)| epoch > asked)?;
        let epoch = higher.checked_sub(1).map_or(asked, |floor| self.epochs[floor].0);
        Some((epoch, self.epochs[higher].1))
    }

    pub fn produce(&mut self, records: u64, author: Author) -> Batch {
        let transaction = author.id.filter(|_| author.is_transactional).map(|producer| {
            self.open_transaction(producer).unwrap_or_else(|| {
                self.transactions.push(Transaction { producer, first: self.end(), aborted: None, is_orphaned: false });
                self.transactions.len() - 1
            })
        });
        self.append(records, false, author, transaction)
    }

    pub fn end_transaction(&mut self, producer: u64, abort: bool) {
        if let Some(transaction) = self.open_transaction(producer) {
            self.transactions[transaction].aborted = Some(abort);
            self.append_marker(transaction);
        }
    }

    /// An answer has passed the proxy.
    pub fn show(&mut self, timeline: usize, read: &Read, read_committed: bool) {
        for cell in read.batches.iter().flat_map(Batch::cells) {
            self.cells[cell].seen = true;
            self.cells[cell].seen_decided |= read_committed;
        }
        let unstable = self.timelines[timeline].cells_in(read.last_stable..read.end).next();
        unstable.into_iter().for_each(|cell| self.cells[cell].seen_open = true);
    }

    pub fn replicate(&mut self) {
        self.high_watermark = self.end();
        self.follower = self.start.max(self.follower.start)..self.end();
    }

    /// The first offset of some batch, at or above `floor`.
    pub fn boundary(&self, floor: u64, rng: &mut Rng) -> Option<u64> {
        rng.choice(self.batches_from(floor)).map(|batch| batch.base.max(floor))
    }

    /// One round of the cleaner. It never touches the active segment, here the last batch.
    pub fn compact(&mut self, rng: &mut Rng) {
        let limit = self.last_stable().min(self.batches.last().map_or(0, |batch| batch.base));
        let mut kept: Vec<Batch> = Vec::with_capacity(self.batches.len());
        for mut batch in std::mem::take(&mut self.batches) {
            if batch.end > limit {
                kept.push(batch);
                continue;
            }
            let transaction = self.cells[batch.first_cell].transaction;
            let aborted = self.transaction_of(&batch).is_some_and(|transaction| transaction.aborted == Some(true));
            let has_data = kept.iter().any(|other| self.cells[other.first_cell].transaction == transaction);
            for cell in &mut self.cells[batch.cells()] {
                cell.compacted |= if batch.marker { batch.delete_horizon } else { aborted || rng.bool() };
            }
            batch.delete_horizon |= batch.marker && !has_data;
            let cells = &self.cells[batch.cells()];
            batch.count = cells.iter().filter(|cell| !cell.compacted).count() as u64;
            batch.records_end =
                batch.base + cells.iter().rposition(|cell| !cell.compacted).map_or(0, |at| at as u64 + 1);
            // An active producer's last batch stays, although it is empty.
            if batch.count > 0 || rng.u8(..6) == 0 {
                kept.push(batch);
            }
        }
        self.batches = kept;
    }

    /// Loses a file from the middle of the log. One with an abort marker is spared: its transaction index would go
    /// too, and the broker itself would then misstate what was aborted.
    pub fn lose_segment(&mut self, rng: &mut Rng) -> Option<Range<u64>> {
        let first = self.batches.partition_point(|batch| batch.base <= self.start);
        let from = rng.choice(first..self.batches.len().checked_sub(1)?)?;
        let segment = from..rng.usize(from + 1..self.batches.len().min(from + 4));
        let is_abort = |batch: &Batch| batch.marker && self.transaction_of(batch).unwrap().aborted == Some(true);
        if self.batches[segment.clone()].iter().any(is_abort) {
            return None;
        }
        let offsets = self.batches[from].base..self.batches[segment.end - 1].end;
        for batch in self.batches.drain(segment) {
            self.cells[batch.cells()].iter_mut().for_each(|cell| cell.lost = true);
        }
        Some(offsets)
    }

    /// A new leader whose log ends at `end`, a batch boundary.
    pub fn elect(&mut self, leader: u32, end: u64) {
        let epoch = self.epoch() + 1;
        let cut = self.batches.split_off(self.batches.partition_point(|batch| batch.base < end));
        if end < self.end() {
            let Timeline { incarnation, cells } = self.timeline();
            self.timelines.push(Timeline { incarnation: *incarnation, cells: cells[..end as usize].to_vec() });
        }
        self.epochs.retain(|&(_, first)| first < end);
        self.epochs.push((epoch, end));
        self.leader = leader;
        self.abort_open_from(end);
        // An operator mends the transactions that the cut left hanging, as they had ended before.
        for batch in cut.iter().filter(|batch| batch.marker) {
            if self.transaction_of(batch).unwrap().first < end {
                self.append_marker(self.cells[batch.first_cell].transaction.unwrap());
            }
        }
        (self.follower, self.high_watermark) = (self.start..self.end(), self.end());
    }

    pub fn recreate(&mut self, incarnation: u8, leader: u32) {
        self.transactions.iter_mut().for_each(|transaction| transaction.is_orphaned |= transaction.aborted.is_none());
        self.abort_open_from(0);
        self.timelines.push(Timeline { incarnation, cells: Vec::new() });
        self.batches.clear();
        self.epochs = vec![(0, 0)];
        (self.start, self.high_watermark, self.leader, self.follower, self.unreachable) = (0, 0, leader, 0..0, 0..0);
    }

    fn abort_open_from(&mut self, offset: u64) {
        for transaction in self.transactions.iter_mut().filter(|transaction| transaction.first >= offset) {
            transaction.aborted.get_or_insert(true);
        }
    }

    fn transaction_of(&self, batch: &Batch) -> Option<&Transaction> {
        self.cells[batch.first_cell].transaction.map(|transaction| &self.transactions[transaction])
    }

    fn open_transaction(&self, producer: u64) -> Option<usize> {
        self.transactions.iter().rposition(|open| open.producer == producer && open.aborted.is_none())
    }

    fn append_marker(&mut self, transaction: usize) {
        let author =
            Author { id: Some(self.transactions[transaction].producer), is_transactional: true, ..Author::default() };
        self.high_watermark = self.append(1, true, author, Some(transaction)).end;
    }

    fn append(&mut self, count: u64, marker: bool, author: Author, transaction: Option<usize>) -> Batch {
        let (base, end) = (self.end(), self.end() + count);
        let batch = Batch {
            base,
            end,
            first_cell: self.cells.len(),
            count,
            records_end: end,
            marker,
            author,
            epoch: self.epoch(),
            delete_horizon: false,
            written_at: self.clock,
        };
        self.cells.extend(batch.cells().map(|_| Cell {
            marker,
            transaction,
            written_by: author.seen_as,
            ..Cell::default()
        }));
        self.timelines.last_mut().unwrap().cells.extend(batch.cells());
        self.batches.push(batch);
        // A follower that is more than a few batches behind has left the in-sync set, and nobody is sent to it.
        if end > self.follower.end + 12 {
            self.replicate();
        }
        batch
    }
}
