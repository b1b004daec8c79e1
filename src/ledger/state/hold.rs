//! The guard's memory of a consumer that it stopped.

use serde::{Deserialize, Serialize};

use super::connections::ReaderId;
use super::partition::Who;
use crate::event::{NodeId, Offset, Time};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HoldState {
    pub id: String,
    pub who: Who,
    /// The position that it would have skipped from.
    pub offset: Offset,
    /// Where a library that skips by itself has gone, and is held instead.
    pub landed: Option<Offset>,
    pub status: HoldStatus,
    pub since: Time,
    pub changed_at: Time,
    #[serde(skip)]
    pub reader: Option<ReaderId>,
    /// The broker of `reader`.
    #[serde(skip)]
    pub broker: Option<NodeId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum HoldStatus {
    Standing,
    /// In a dry run: it would be standing.
    Rehearsed,
    /// Its key passes from now on.
    Released,
    /// The consumer went on by a seek or a new commit. It is held again if it comes back.
    Outgrown,
}
