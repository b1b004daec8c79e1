//! What one connection did in one partition. A cursor knows no group: it only carries the link that `claim` made.

use std::sync::Arc;

use super::intake::names::Who;
use crate::event::{NodeId, Offset, Time};

#[derive(Clone, Debug)]
pub struct Cursor {
    pub who: Arc<Who>,
    pub link: Link,
    /// Where its claim was last found in the partition's list.
    pub slot: u32,
    /// From then on its link is weighed again.
    pub relink_at: Time,
    pub state: State,
    pub broker: Option<NodeId>,
    /// The offset from which it has gone on without a break, and when it asked for that.
    pub first: Offset,
    pub began: Time,
    /// From its last fetch offset to the end of what it was served there. Clients go on from anywhere in between.
    pub asked: Offset,
    pub next: Offset,
    /// When its last Fetch was sent, and answered.
    pub asked_at: Time,
    pub at: Time,
}

/// How sure it is that a reader reads for its group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Link {
    /// Its connection, its client id or a commit says so.
    Same,
    /// That is the only group which would send its requests.
    Sole,
    /// Several groups would. It counts as the consumer that it is with none.
    Ambiguous,
    None,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Reading,
    Refused,
    /// It met another error or a redirect, so its next offset may come from elsewhere.
    Interrupted,
}

/// What a Fetch is, in the light of the connection's last one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Move {
    ReadsOn,
    /// It starts here: on a new connection, after an interruption, or further back.
    Began,
    /// It was served up to this offset at this time, and has gone beyond with no error between.
    Leapt(Offset, Time),
    /// It goes on, or tries to, after a refusal.
    Resumed,
}

impl Cursor {
    pub fn is_refused_at(&self, offset: Offset) -> bool {
        self.state == State::Refused && self.asked == offset
    }

    pub fn moves_to(&self, offset: Offset) -> Move {
        match self.state {
            State::Reading if offset > self.next => Move::Leapt(self.next, self.at),
            State::Reading if offset >= self.asked => Move::ReadsOn,
            State::Refused => Move::Resumed,
            State::Reading | State::Interrupted => Move::Began,
        }
    }

    pub fn has_passed(&self, offset: Offset) -> bool {
        (self.first..=self.next).contains(&offset)
    }
}
