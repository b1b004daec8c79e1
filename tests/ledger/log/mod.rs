//! What the log did.

mod changes;
mod cuts;
mod epoch_ends;
mod terms;
mod transactions;
mod writes;
