//! What is not about one partition: connections, fetch sessions, groups, topics, names, and lapses in sight.

pub mod answers;
pub mod connections;
pub mod groups;
pub mod names;
pub mod sessions;
pub mod sight;
pub mod topics;
pub mod transactions;

use std::sync::Arc;

use self::answers::Answers;
use self::connections::Connections;
use self::groups::Groups;
use self::names::{Names, Who};
use self::sessions::Sessions;
use self::sight::Sight;
use self::transactions::Transactions;
use super::settings::Settings;
use crate::event::{Client, Isolation, Name, Peer};

/// Topics stand beside it, since they hold the partitions.
pub struct Intake {
    pub settings: Settings,
    pub cluster: Option<Name>,
    pub sight: Sight,
    pub connections: Connections,
    pub sessions: Sessions,
    pub answers: Answers,
    pub groups: Groups,
    pub transactions: Transactions,
    pub names: Names,
}

impl Intake {
    pub fn new(settings: Settings) -> Self {
        Self {
            settings,
            cluster: None,
            sight: Sight::default(),
            connections: Connections::default(),
            sessions: Sessions::default(),
            answers: Answers::default(),
            groups: Groups::default(),
            transactions: Transactions::default(),
            names: Names::default(),
        }
    }

    /// The consumer that a connection reads `topic` for. One value serves all of the connection's partitions.
    pub fn who(&self, peer: &Peer, group: Option<&Name>, topic: &str, isolation: Isolation) -> Arc<Who> {
        let who = self.name(&peer.client, peer.principal.as_ref(), group, topic, isolation);
        let known = self.connections.get(peer.connection).and_then(|connection| connection.who.as_ref());
        known.filter(|known| ***known == who).cloned().unwrap_or_else(|| Arc::new(who))
    }

    /// The consumer that a group is, where the request is not a member's. Rules match the member that last spoke for it.
    pub fn who_is_group(&self, group: &Name, topic: &str) -> Who {
        let nobody = (Client { host: Name::default(), id: Name::default() }, None);
        let (client, principal) = self.groups.get(group).and_then(|group| group.speaker.as_ref()).unwrap_or(&nobody);
        // Unknown, the stricter level makes the fewer claims.
        self.name(client, principal.as_ref(), Some(group), topic, Isolation::ReadCommitted)
    }

    pub fn name(
        &self,
        client: &Client,
        principal: Option<&Name>,
        group: Option<&Name>,
        topic: &str,
        isolation: Isolation,
    ) -> Who {
        self.names.resolve(&self.settings.consumers, client, principal, group, topic, isolation)
    }
}
