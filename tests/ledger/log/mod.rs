//! What the log did.

mod changes;
mod cuts;
mod epoch_ends;
mod regrowth;
mod successive_leaders;
mod terms;
mod transactions;
mod writes;
