//! Holds and rescues, and the questions that their stories put to the guard.

mod diversions;
mod holds;
mod landings;
mod namesakes;
mod quiet_resets;
mod replicas;
mod resets;
mod second_resets;
mod slow;

use super::*;

const HELD: Answer = Answer::ErrorCode(29);

fn guarded(hold: bool, rescue: bool, dry_run: bool) -> World {
    let topics = |is_on: bool| if is_on { globs(TOPIC) } else { GlobSet::empty() };
    let guard = GuardSettings { hold: topics(hold), rescue: topics(rescue), fatal: globs("mirror*"), dry_run };
    World::with(Settings { guard, ..Settings::default() })
}

#[derive(Debug, Default, PartialEq)]
struct GuardTally {
    actions: [u64; GuardAction::ALL.len()],
    records: Vec<GuardRecord>,
    records_saved: u64,
}

impl World {
    fn ask(&mut self, peer: &Arc<Peer>, about: Subject) -> Answer {
        self.ledger.decide(&Question { peer: peer.clone(), asked: self.now, about }, self.now)
    }

    fn request(&self, offset: Offset) -> Arc<FetchRequest> {
        let Fetch { isolation, session, leader_only, asked, forgotten, .. } =
            self.fetch_body(Session::Full { closes: None }, Some(offset), None);
        Arc::new(FetchRequest { isolation, session, opens_session: false, leader_only, asked, forgotten })
    }

    fn is_diverted(&mut self, peer: &Arc<Peer>, offset: Offset) -> bool {
        self.ask(peer, Subject::Fetch(self.request(offset))) != Answer::Pass
    }

    /// What the client gets for a Fetch that the broker refuses.
    fn guard_refusal(&mut self, peer: &Arc<Peer>, offset: Offset) -> Answer {
        let answer =
            self.ask(peer, Subject::OutOfRange { request: self.request(offset), topic: self.topic(), partition: 0 });
        self.refuse(peer, offset);
        answer
    }

    fn is_rescued(&mut self, peer: &Arc<Peer>) -> bool {
        self.ask(peer, Subject::ListOffsets(vec![(TOPIC.into(), 0, LATEST)])) != Answer::Pass
    }

    /// What sarama and kafka-go do on a new connection before they fetch.
    fn check_both_ends(&mut self, client_id: &str, log: Range<Offset>) -> Arc<Peer> {
        let peer = self.connect_to(2, client_id);
        self.list(&peer, OffsetQuery::Earliest, log.start);
        self.list(&peer, LATEST, log.end);
        peer
    }

    fn release(&mut self) {
        let hold = self.ledger.holds().remove(0);
        self.ledger.release(&hold.id, self.now);
    }

    fn actions(&mut self, action: GuardAction) -> u64 {
        self.guard_tally().actions[action as usize]
    }

    /// What the guard has done since the last call.
    fn guard_tally(&mut self) -> GuardTally {
        self.ledger.take_tally();
        let (records, mut table) = (self.ledger.take_guard_records(), self.ledger.table().lock());
        GuardTally {
            actions: std::mem::take(&mut table.actions),
            records_saved: std::mem::take(&mut table.records_saved),
            records,
        }
    }

    fn has_evidence(&self, kind: Kind, text: &str) -> bool {
        self.finding(kind).evidence.iter().any(|line| line.contains(text))
    }
}
