//! Turns one partition's record batches into spans, from their headers alone.

use foldhash::HashSet;

use crate::event::{Batch, Content, Epoch, Offset, Served, Span};

/// The header of message format 2.
pub const HEADER: usize = 61;
/// The base offset and the length, which does not count them.
const LOG_OVERHEAD: usize = 12;
/// Every format has its magic byte here.
const MAGIC_AT: usize = 16;
/// A message of format 0 with no key and no value.
const OLD_MESSAGE_MIN: usize = 26;
const TRANSACTIONAL: u16 = 1 << 4;
const CONTROL: u16 = 1 << 5;
const DELETE_HORIZON: u16 = 1 << 6;

/// Reads the records field of one partition after another.
pub struct Batches {
    /// The bytes before the next header.
    skip: usize,
    /// The first `have` bytes of a header that is split between pieces.
    partial: [u8; HEADER],
    have: usize,
    served: Served,
    /// What fills the last span, if one thing does.
    filling: Option<Filling>,
    aborts: Option<Aborts>,
    span_limit: usize,
    /// In the whole response.
    spans: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Filling {
    Records,
    Undecided,
    Aborted,
    Markers,
}

/// A partition's list of aborted transactions, followed as a `read_committed` consumer follows it.
#[derive(Default)]
struct Aborts {
    /// The first offset and the producer of those not reached yet. Once `sorted`, the next is last.
    ahead: Vec<(i64, i64)>,
    sorted: bool,
    /// The producers whose aborted transaction has begun and not met its marker.
    open: HashSet<i64>,
}

impl Batches {
    pub fn new(span_limit: usize) -> Self {
        Self {
            skip: 0,
            partial: [0; HEADER],
            have: 0,
            served: Served::default(),
            filling: None,
            aborts: None,
            span_limit,
            spans: 0,
        }
    }

    /// The partition has a list of aborted transactions, so transactional data that it does not name is committed.
    pub fn expect_aborts(&mut self) {
        self.aborts = Some(Aborts::default());
    }

    /// Returns the length of the list so far.
    pub fn add_abort(&mut self, producer: i64, first_offset: i64) -> usize {
        let Some(aborts) = &mut self.aborts else { return 0 };
        aborts.ahead.push((first_offset, producer));
        aborts.ahead.len()
    }

    /// Reads the next piece of the records, after which `left` more bytes follow.
    pub fn read(&mut self, mut piece: &[u8], left: usize) {
        while self.skip < piece.len() {
            piece = &piece[self.skip..];
            let available = self.have + piece.len() + left;
            if let (0, Some(header)) = (self.have, piece.first_chunk()) {
                self.skip = self.batch(header, available);
                continue;
            }
            let wanted = available.min(HEADER);
            let taken = piece.len().min(wanted - self.have);
            self.partial[self.have..self.have + taken].copy_from_slice(&piece[..taken]);
            (self.have, self.skip, piece) = (self.have + taken, 0, &piece[taken..]);
            self.read_partial(available);
        }
        self.skip -= piece.len();
    }

    /// A message of an old format can be shorter than a header, so `partial` may hold several.
    fn read_partial(&mut self, mut available: usize) {
        while self.have == available.min(HEADER) {
            let header = self.partial;
            let size = self.batch(&header, available);
            if size >= self.have {
                (self.have, self.skip) = (0, size - self.have);
                return;
            }
            self.partial.copy_within(size..self.have, 0);
            (self.have, available) = (self.have - size, available - size);
        }
    }

    /// How many of the next bytes hold no header.
    pub fn unread(&self) -> usize {
        self.skip
    }

    pub fn skip(&mut self, bytes: usize) {
        self.skip -= bytes;
    }

    pub fn is_at_limit(&self) -> bool {
        self.spans >= self.span_limit
    }

    /// Ends the partition. The watermarks are the caller's to fill in.
    pub fn finish(&mut self) -> Served {
        (self.skip, self.have, self.filling, self.aborts) = (0, 0, None, None);
        std::mem::take(&mut self.served)
    }

    /// Accounts for the batch that begins `available` bytes before the end of the records, and returns the distance to
    /// the next. No more of `header` than is available means anything.
    #[inline]
    fn batch(&mut self, header: &[u8; HEADER], available: usize) -> usize {
        if available <= MAGIC_AT {
            return available;
        }
        let magic = header[MAGIC_AT];
        let size = usize::try_from(i32::from_be_bytes(field(header, 8))).map(|length| length + LOG_OVERHEAD);
        match size {
            // The fetch size cuts the last batch anywhere. The consumer asks for it again.
            Ok(size) if size > available && magic <= 2 => available,
            Ok(size) if size >= HEADER && magic == 2 && self.account(header).is_some() => size,
            Ok(size) if size >= OLD_MESSAGE_MIN && magic < 2 && self.account_old(header).is_some() => size,
            _ => {
                self.served.unread_tail = true;
                available
            }
        }
    }

    /// A message of format 0 or 1 has its own offset, or that of the last one compressed within it.
    #[cold]
    fn account_old(&mut self, header: &[u8; HEADER]) -> Option<()> {
        let to = Offset::try_from(i64::from_be_bytes(field(header, 0)).checked_add(1)?).ok()?;
        let is_next = self.served.spans.is_empty() && to > self.served.old_format_to.unwrap_or(0);
        is_next.then(|| self.served.old_format_to = Some(to))
    }

    /// `None` if the header makes no sense, or there is no room for its span.
    #[inline]
    fn account(&mut self, header: &[u8; HEADER]) -> Option<()> {
        let base = i64::from_be_bytes(field(header, 0));
        // Compaction removes records and leaves the header's range, so the count says nothing about progress.
        let offsets = u32::try_from(i32::from_be_bytes(field(header, 23))).ok()? + 1;
        let count = u32::try_from(i32::from_be_bytes(field(header, 57))).ok().filter(|&count| count <= offsets)?;
        let end = base.checked_add(offsets.into())?;
        let from = Offset::try_from(base).ok()?;
        if Some(from) < self.served.end() {
            return None;
        }
        let attributes = u16::from_be_bytes(field(header, 21));
        let producer = i64::from_be_bytes(field(header, 43));
        let filling = self.classify(attributes, producer, end);
        self.served.shows_compaction |= count < offsets || attributes & DELETE_HORIZON != 0;
        let timestamp = Some(i64::from_be_bytes(field(header, 35))).filter(|&timestamp| timestamp >= 0);
        let span = Span {
            from,
            to: from + Offset::from(offsets),
            content: filling.content(count),
            epoch: Epoch::try_from(i32::from_be_bytes(field(header, 12))).ok(),
            producer: u64::try_from(producer).ok().filter(|_| attributes & (TRANSACTIONAL | CONTROL) != 0),
            writer: u64::try_from(producer).ok(),
            first_timestamp: timestamp,
            last_timestamp: timestamp,
        };
        self.append(span, (count == offsets).then_some(filling))
    }

    #[inline]
    fn classify(&mut self, attributes: u16, producer: i64, end: i64) -> Filling {
        if attributes & (TRANSACTIONAL | CONTROL) == 0 {
            return Filling::Records;
        }
        let control = attributes & CONTROL != 0;
        let Some(aborts) = &mut self.aborts else {
            return if control { Filling::Markers } else { Filling::Undecided };
        };
        aborts.open_below(end);
        if control {
            // A producer has one transaction at a time, so its next marker ends it. No need to read the marker's type.
            aborts.open.remove(&producer);
            Filling::Markers
        } else if aborts.open.contains(&producer) {
            Filling::Aborted
        } else {
            Filling::Records
        }
    }

    #[inline]
    fn append(&mut self, span: Span, filling: Option<Filling>) -> Option<()> {
        if let Some(last) = self.served.spans.last_mut() {
            let adjacent = last.to == span.from;
            let alike = adjacent && filling.is_some() && filling == self.filling && last.producer == span.producer;
            // A folded hole would read as compacted, so it is folded only where compaction shows.
            let folds = self.spans >= self.span_limit && (adjacent || self.served.shows_compaction);
            if (alike || folds) && last.epoch == span.epoch && span.to - last.from <= u32::MAX.into() {
                last.to = span.to;
                last.last_timestamp = span.last_timestamp;
                last.content.records += span.content.records;
                last.content.undecided += span.content.undecided;
                last.content.aborted += span.content.aborted;
                last.content.markers += span.content.markers;
                last.producer = last.producer.filter(|_| last.producer == span.producer);
                last.writer = last.writer.filter(|_| last.writer == span.writer);
                self.filling = filling.filter(|_| alike);
                return Some(());
            }
            if self.spans >= self.span_limit.saturating_mul(2) {
                return None;
            }
        } else {
            // Nearly every partition has one span.
            self.served.spans.reserve_exact(1);
        }
        self.served.spans.push(span);
        self.spans += 1;
        self.filling = filling;
        Some(())
    }
}

impl Filling {
    #[inline]
    fn content(self, count: u32) -> Content {
        let of = |filling| if self == filling { count } else { 0 };
        Content {
            records: of(Self::Records),
            undecided: of(Self::Undecided),
            aborted: of(Self::Aborted),
            markers: of(Self::Markers),
        }
    }
}

impl Aborts {
    #[inline]
    fn open_below(&mut self, end: i64) {
        if !self.sorted {
            // Brokers list transactions in the order in which they ended.
            self.ahead.sort_unstable_by(|a, b| b.cmp(a));
            self.sorted = true;
        }
        while let Some((_, producer)) = self.ahead.pop_if(|(first_offset, _)| *first_offset < end) {
            self.open.insert(producer);
        }
    }
}

/// What a producer sends for one partition, `length` bytes in all. `None` unless it is one batch of format 2.
#[inline]
pub fn produced(header: &[u8; HEADER], length: usize) -> Option<Batch> {
    let size = usize::try_from(i32::from_be_bytes(field(header, 8))).ok()? + LOG_OVERHEAD;
    (header[MAGIC_AT] == 2 && size == length).then_some(Batch {
        records: i32::from_be_bytes(field(header, 57)).try_into().ok()?,
        producer: i64::from_be_bytes(field(header, 43)).try_into().ok(),
        producer_epoch: i16::from_be_bytes(field(header, 51)),
        sequence: i32::from_be_bytes(field(header, 53)).try_into().ok(),
        is_transactional: u16::from_be_bytes(field(header, 21)) & TRANSACTIONAL != 0,
        timestamp: Some(i64::from_be_bytes(field(header, 35))).filter(|&timestamp| timestamp >= 0),
    })
}

#[inline]
fn field<const N: usize>(header: &[u8; HEADER], at: usize) -> [u8; N] {
    std::array::from_fn(|index| header[at + index])
}
