//! The ledger: events in, findings out. No I/O, no clock and no Kafka types.

mod finding;
mod settings;
mod view;

pub use finding::{Change, EVIDENCE_MAX, Finding, Kind, Update, Verdict};
pub use settings::{Limits, Settings};
pub use view::{
    ConsumerView, Cursor, GroupView, OffsetCounts, OffsetTally, Saved, Standing, StretchView, Survey, Tally,
    UnreadableRow, Usage,
};
