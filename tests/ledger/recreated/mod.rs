//! A topic is replaced by another of its name.

mod kept_offsets;
mod old_tails;
mod which_topic;
