//! A loss that was fair when it was made, until an answer that was on its way brought its records.

use gapwatch::ledger::{Finding, Kind, Verdict};

use super::{Oracle, Property};
use crate::cluster::Cluster;
use crate::cluster::fetch::{Answer, Outcome};

impl Oracle {
    /// The ledger has had its say on `answer`.
    pub fn judge_overtaken(&mut self, cluster: &Cluster, app: usize, answer: &Answer) {
        let place = answer.wanted.place;
        let Outcome::Served(read) = &answer.outcome else { return };
        // In another log, the same offsets hold other records.
        let is_comparable = cluster[place].timelines.len() == 1 && !self.is_beyond_the_wire(app, place);
        let Some(last) = read.batches.last().filter(|_| is_comparable) else { return };
        let sent_at = self.accounts[app][place.index()].sent_at.to_timestamp();
        let is_refuted = |finding: &&Finding| {
            (finding.kind, finding.verdict) == (Kind::Expired, Verdict::Loss)
                && finding.time > sent_at
                && (answer.wanted.offset..last.end).contains(&finding.from)
                && cluster.place_named(&finding.topic, finding.partition) == Some(place)
                && self.named(&finding.client_host, &finding.client_id, &finding.group) == [app]
        };
        if let Some(loss) = self.updates.iter().map(|update| &update.finding).find(is_refuted).cloned() {
            self.violate(Property::NoFalseLoss, Some(&loss), "an answer that was on its way has brought these offsets");
        }
    }
}
