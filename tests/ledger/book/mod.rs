//! What a finding says, and when two reports are one.

mod fields;
mod overlaps;
mod revisions;
