//! Findings, their revisions and their words.

pub mod account;
pub mod draft;
pub mod findings;
pub mod keys;
mod summary;
