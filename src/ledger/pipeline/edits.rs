//! What the guard has done, which returns to the ledger as a fact.

use std::sync::Arc;

use super::core::Ledger;
use crate::event::{Name, Offset, Peer, Time};
use crate::ledger::claim::arrival::Arrival;
use crate::ledger::claim::facts::Stamp;
use crate::ledger::claim::state::Rank;
use crate::ledger::finding::fact;
use crate::ledger::intake::names::Who;

const EVIDENCE_MAX: usize = 6;

#[derive(Clone, Debug)]
pub struct Edit {
    pub topic: Name,
    pub partition: u32,
    pub who: Arc<Who>,
    pub what: Edited,
    /// Nothing was changed on the wire.
    pub is_dry_run: bool,
}

#[derive(Clone, Debug)]
pub enum Edited {
    /// A new hold at this offset.
    Held(Offset),
    /// This connection's Fetch would have got past the commit, and is refused. No answer of a broker will show that.
    KeptFromSkipping(Arc<Peer>),
    Released,
    /// A request for the end was turned into one for the log start.
    Rescued,
    /// The broker was made to refuse this offset of the old topic, on this connection.
    Diverted(Offset, Arc<Peer>),
}

impl Ledger {
    pub fn note(&mut self, edit: &Edit, now: Time) {
        self.now = now;
        let Some(mut place) =
            self.topics.admit(&edit.topic, &self.intake.settings).and_then(|topic| self.place(topic, edit.partition))
        else {
            return;
        };
        if !place.admit(&edit.who) {
            return;
        }
        place.update(&edit.who.consumer, |claim, facts| {
            let did = |done: &str| if edit.is_dry_run { format!("would have {done}") } else { done.to_owned() };
            claim.rank = Rank::Known;
            if let (Edited::Diverted(offset, peer), false) = (&edit.what, edit.is_dry_run) {
                // The broker may answer with another error, and then no Fetch need ever state that offset again.
                let stamp = Stamp { peer, asked: now, answered: now };
                claim.leave_tail(Arrival::first(stamp, &edit.who, *offset), facts);
            }
            let guarded = claim.guarded.get_or_insert_default();
            let line = match &edit.what {
                Edited::Held(offset) => format!("the guard {} it at {offset}", did("held")),
                Edited::Released => "the hold was released".to_owned(),
                Edited::Rescued => {
                    guarded.rescued_at = (!edit.is_dry_run).then_some(now);
                    format!("the guard {} its reset to the end into one to the log start", did("turned"))
                }
                Edited::Diverted(offset, _) => {
                    guarded.diverted = (!edit.is_dry_run).then_some(*offset);
                    format!("the guard {} its old offset away", did("turned"))
                }
                Edited::KeptFromSkipping(peer) => {
                    claim.who = Arc::clone(&edit.who);
                    if let Some(handed) = claim.handed.clone().filter(|handed| handed.client == peer.client) {
                        claim.leave_commit(&handed, &edit.who, facts);
                    }
                    for gap in claim.gaps.iter_mut().filter(|gap| gap.is_open()) {
                        if gap.who.client != peer.client {
                            // The partition has gone to another member, which has reset in its turn.
                            gap.give_all(&peer.client, gap.repeated, facts);
                            gap.who = Arc::clone(&edit.who);
                        }
                        (gap.repeated, gap.reader, gap.is_relieved) = (now, Some(peer.connection), false);
                        facts.log.start.into_iter().for_each(|start| gap.take_start(start));
                    }
                    return;
                }
            };
            if guarded.evidence.len() >= EVIDENCE_MAX {
                guarded.evidence.remove(0);
            }
            guarded.evidence.push(fact(now, format_args!("{line}")));
        });
    }
}
