//! The guard's memory of a consumer that it stopped.

use serde::{Deserialize, Serialize};

use super::List;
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

/// Makes room for one more under `max`. False if all stand.
pub fn make_room(holds: &mut List<HoldState>, max: usize) -> bool {
    if holds.len() < max {
        return true;
    }
    // A forgotten release holds its consumer again, so releases go last.
    let oldest = |statuses: &[HoldStatus]| holds.iter().position(|hold| statuses.contains(&hold.status));
    let ended = oldest(&[HoldStatus::Outgrown, HoldStatus::Rehearsed]).or(oldest(&[HoldStatus::Released]));
    ended.map(|at| holds.remove(at)).is_some()
}
