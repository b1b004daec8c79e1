//! Sessions, leaders, names and room.

mod leaders;
mod names;
mod room;
mod sessions;
