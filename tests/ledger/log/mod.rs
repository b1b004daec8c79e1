//! What the log did.

mod changes;
mod cuts;
mod epoch_ends;
mod transactions;
mod writes;
