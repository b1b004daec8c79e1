//! The ledger as rows for a store, and back.

pub mod released;
mod restore;
mod rows;
mod save;
