//! The wire, through its public interface, with kafka-protocol as the oracle.

mod addresses;
mod batches;
mod bounds;
mod every_version;
mod fetch;
mod framing;
mod guard;
mod hostile;
mod produce;
mod rig;
mod samples;
mod sasl;
mod summaries;
mod support;
