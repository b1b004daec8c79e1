//! Whose reader it is.

mod groups;
mod shared_client_ids;
mod sole_candidates;
mod twins;
