//! Refusals, expired commits and resets.

mod after_refusal;
mod late_answers;
mod lookalikes;
mod offset_fetch;
mod rebalances;
mod retention;
mod returns;
mod stranded;
