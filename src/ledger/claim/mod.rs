//! One consumer's account of one partition: where it stands, what it has committed, and the gaps that it has met.
//!
//! A claim reads the earlier stages through [`facts::Facts`], and reports nothing. It opens and lands gaps.

pub mod arrival;
pub mod carried;
pub mod commits;
pub mod facts;
pub mod gap;
mod landing;
pub mod link;
pub mod reads;
mod refusal;
pub mod state;
mod unknown_epoch;
