//! Refusals, expired commits and resets.

mod after_refusal;
mod going_on;
mod handovers;
mod lapses;
mod late_answers;
mod lookalikes;
mod monitors;
mod offset_fetch;
mod rebalances;
mod retention;
mod returns;
mod seeks;
mod stranded;
mod tasks;
