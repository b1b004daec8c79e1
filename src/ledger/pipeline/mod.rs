//! Takes each event through the stages, one partition at a time: log, cursor, claim, verdict, book.
//!
//! `place` is one partition with all that its stages need. The other files are one kind of event each.

pub mod core;
pub mod edits;
mod fetch;
mod groups;
mod holes;
mod offsets;
pub mod place;
mod poll;
mod produce;
pub mod reading;
mod rejections;
mod room;
mod share;
pub mod stalls;
mod topics;
mod upkeep;
