//! The guard's decisions: from a read-only view of the ledger and a question, an edit.
//!
//! The connection that asked makes the edit, and the ledger hears of it as a fact. No I/O and no clock.

mod decider;
mod holds;
mod rescue;
mod rows;
mod slow;
mod table;

pub use decider::Decider;
pub use rows::PREFIX as GUARD_ROWS;
pub use table::{GuardAction, GuardRecord, Hold, Table};
