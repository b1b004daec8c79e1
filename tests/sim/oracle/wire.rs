//! What gapwatch had the chance to see, and when it was blind.

use std::ops::Range;

use gapwatch::event::Time;

use crate::cluster::fetch::Read;
use crate::cluster::log::Log;
use crate::cluster::{PARTITIONS_MAX, Place};

/// When a response first showed something of a cell.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sight {
    /// A batch header, or a hole, told exactly what is there.
    pub content: Option<Time>,
    /// Also whether its transaction committed, as only a `read_committed` response tells.
    pub fate: Option<Time>,
    pub absent: Option<Time>,
    /// It lay in a thinned batch, or in an empty one.
    pub thinned: Option<Time>,
}

#[derive(Clone, Debug, Default)]
struct Shown {
    sights: Vec<Sight>,
    /// The highest log end that a leader showed, with its timeline.
    end: (usize, u64),
    /// The leader epoch when Metadata last passed.
    epoch: i32,
    /// The same, of Metadata that gives epochs. The first of those can still bring news of an old election.
    stated_epoch: i32,
}

pub struct Wire {
    places: Vec<Shown>,
    /// The incarnation whose id passed last, for each topic.
    pub ids: Vec<Option<(u8, Time)>>,
    pub first_ids: Vec<Option<u8>>,
    /// When an id last passed, for each topic.
    pub confirmed: Vec<Time>,
    blind: Vec<Range<Time>>,
    pub restarts: Vec<Time>,
    /// The ledger was at a bound, and may have forgotten anything.
    pub overflowed: bool,
}

impl Wire {
    pub fn new(topics: usize) -> Self {
        Self {
            places: vec![Shown::default(); topics * PARTITIONS_MAX],
            ids: vec![None; topics],
            first_ids: vec![None; topics],
            confirmed: vec![Time::default(); topics],
            blind: Vec::new(),
            restarts: Vec::new(),
            overflowed: false,
        }
    }

    pub fn blind(&mut self, period: Range<Time>) {
        self.blind.push(period);
    }

    /// A clean restart counts, unless what is needed is `durable`.
    pub fn was_blind(&self, window: Range<Time>, durable: bool) -> bool {
        self.blind.iter().any(|period| period.start <= window.end && period.end >= window.start)
            || !durable && self.restarts.iter().any(|restart| window.contains(restart))
    }

    pub fn was_ever_blind(&self) -> bool {
        !self.blind.is_empty()
    }

    /// A kill loses what was learned after the last checkpoint.
    pub fn forget(&mut self, period: Range<Time>) {
        for shown in &mut self.places {
            shown.end = (0, 0);
            for sight in &mut shown.sights {
                for time in [&mut sight.content, &mut sight.fate, &mut sight.absent, &mut sight.thinned] {
                    time.take_if(|time| *time >= period.start);
                }
            }
        }
        self.ids.iter_mut().for_each(|id| _ = id.take_if(|(_, time)| *time >= period.start));
        self.blind(period);
    }

    pub fn sight(&self, place: Place, cell: usize) -> Sight {
        self.places[place.index()].sights.get(cell).copied().unwrap_or_default()
    }

    pub fn end(&self, place: Place, timeline: usize) -> u64 {
        Some(self.places[place.index()].end).filter(|end| end.0 == timeline).map_or(0, |end| end.1)
    }

    /// The last end that showed is above `offset`, and of a log that was cut in an election that has not shown.
    pub fn has_stale_end(&self, place: Place, epoch: i32, timeline: usize, offset: u64) -> bool {
        let (shown_in, end) = self.places[place.index()].end;
        shown_in < timeline && end > offset && self.places[place.index()].stated_epoch != epoch
    }

    /// Tells whether it may be news.
    pub fn show_leader(&mut self, place: Place, epoch: i32, is_stated: bool) -> bool {
        let shown = &mut self.places[place.index()];
        let is_news = shown.epoch != epoch || is_stated && shown.stated_epoch != epoch;
        (shown.epoch, shown.stated_epoch) = (epoch, if is_stated { epoch } else { shown.stated_epoch });
        is_news
    }

    pub fn knows_leader(&self, place: Place, epoch: i32) -> bool {
        self.places[place.index()].epoch == epoch
    }

    pub fn show_end(&mut self, place: Place, timeline: usize, end: u64) {
        let shown = &mut self.places[place.index()];
        shown.end = shown.end.max((timeline, end));
    }

    /// `cells` are those of the timeline that was read, from `offset` on.
    pub fn show(
        &mut self,
        (place, log): (Place, &Log),
        cells: &[usize],
        offset: u64,
        read: &Read,
        decides: bool,
        now: Time,
    ) {
        let sights = &mut self.places[place.index()].sights;
        sights.resize(log.cells.len(), Sight::default());
        // The first batch comes whole, and so shows what lies below the offset too.
        let first = read.batches.first().map_or(offset, |batch| batch.base.min(offset));
        for offset in first..read.batches.last().map_or(0, |batch| batch.end) {
            let (cell, batch) = (cells[offset as usize], read.batches.iter().find(|batch| batch.end > offset).unwrap());
            let (sight, absent) = (&mut sights[cell], batch.base > offset || batch.count == 0);
            let exact = absent || !batch.is_thinned();
            // An answer that was overtaken shows a record that another has shown to be gone.
            sight.absent.take_if(|_| !absent);
            let times = [
                (&mut sight.content, exact),
                (&mut sight.fate, exact && (absent || decides || batch.producer.is_none() || batch.marker)),
                (&mut sight.absent, absent),
                (&mut sight.thinned, batch.base <= offset && batch.is_thinned()),
            ];
            times.into_iter().filter(|(_, shown)| *shown).for_each(|(time, _)| _ = time.get_or_insert(now));
        }
    }
}
