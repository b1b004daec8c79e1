//! Who belongs to each group, and which member has which partition.

use std::time::Duration;

use super::connections::Connections;
use crate::event::{Client, ConnectionId, Membership, Name, Peer, Step, Time};
use crate::ledger::collections::{List, Map, SmallMap, push_bounded};
use crate::ledger::settings::Limits;
use crate::ledger::timing::COMMIT_RETENTION;

/// Kafka's default, for members whose JoinGroup has not passed.
const SESSION_TIMEOUT: Duration = Duration::from_secs(45);
/// Of one group. Past it, those that have left go, and then a newcomer is not remembered.
const CLIENTS_MAX: usize = 8192;
/// Under one client id and host. Past it, the one that joined first is forgotten.
const MEMBERS_MAX: usize = 8192;
const TOPICS_MAX: usize = 16_384;
/// Of one client, the groups that it was seen with last.
const GROUPS_OF_A_CLIENT_MAX: usize = 1024;
/// How many groups are looked at to find one that can make room.
const PROBES: usize = 64;

#[derive(Default)]
pub struct Group {
    clients: Map<Client, Presence>,
    owners: Map<(Name, u32), Owner>,
    /// Since when it has been reading each topic.
    pub topics: SmallMap<Name, Time>,
    /// When a member last joined, left or got other partitions.
    pub rebalanced_at: Time,
    pub seen_at: Time,
    /// The client that last spoke for it, and its principal.
    pub speaker: Option<(Client, Option<Name>)>,
    /// The latest `until` of its clients.
    until: Time,
}

struct Owner {
    client: Client,
    member: Name,
    /// It has kept the partition through every assignment since.
    since: Time,
}

/// The members that share a client id and a host.
#[derive(Default)]
struct Presence {
    members: Map<Name, Member>,
    connection: Option<ConnectionId>,
    /// A member that loses its connection stays one until its session times out.
    until: Time,
    changed_at: Time,
}

#[derive(Default)]
struct Member {
    session_timeout: Option<Duration>,
    /// `None` until an assignment has passed.
    partitions: Option<Vec<(Name, u32)>>,
}

impl Group {
    pub fn includes(&self, client: &Client, connections: &Connections, now: Time) -> bool {
        self.clients
            .get(client)
            .is_some_and(|presence| now < presence.until || connections.is_open(presence.connection))
    }

    pub fn is_present(&self, connections: &Connections, now: Time) -> bool {
        now < self.until || self.speaker.as_ref().is_some_and(|(client, _)| self.includes(client, connections, now))
    }

    /// Whether a member with this client id and host has the partition. `None` where no assignment says.
    pub fn assigns(&self, client: &Client, topic: &Name, partition: u32) -> Option<bool> {
        self.owners.get(&(topic.clone(), partition)).map(|owner| owner.client == *client)
    }

    /// When the partition last came to a member of this client. With no such owner, it may have at any rebalance.
    pub fn changed_hands_at(&self, client: &Client, topic: &Name, partition: u32) -> Time {
        let owner = self.owners.get(&(topic.clone(), partition)).filter(|owner| owner.client == *client);
        owner.map_or_else(|| self.changed_at(client), |owner| owner.since)
    }

    pub fn has_assignments(&self) -> bool {
        !self.owners.is_empty()
    }

    /// When one of the client's members last joined, left or got other partitions.
    pub fn changed_at(&self, client: &Client) -> Time {
        self.clients.get(client).map_or(Time::default(), |presence| presence.changed_at)
    }

    pub fn note_topic(&mut self, topic: &Name, since: Time) {
        if self.topics.len() < TOPICS_MAX {
            let known = self.topics.get_or_insert_with(topic.clone(), || since);
            *known = since.min(*known);
        }
    }

    fn release(&mut self, member: &Name, partitions: Option<Vec<(Name, u32)>>) {
        for partition in partitions.into_iter().flatten() {
            if self.owners.get(&partition).is_some_and(|owner| owner.member == *member) {
                self.owners.swap_remove(&partition);
            }
        }
    }
}

#[derive(Default)]
pub struct Groups {
    by_name: Map<Name, Group>,
    by_client: Map<Client, List<Name>>,
    probe: usize,
    /// Groups that have made room, and have yet to be counted.
    pub evicted: u64,
}

impl Groups {
    pub fn len(&self) -> usize {
        self.by_name.len()
    }

    pub fn get(&self, name: &str) -> Option<&Group> {
        self.by_name.get(name)
    }

    /// Those that it belongs to, or once did.
    pub fn of(&self, client: &Client) -> &[Name] {
        self.by_client.get(client).map_or(&[], |groups| groups)
    }

    /// At the bound, a group with no member makes room. `None` if none is found.
    pub fn admit(&mut self, name: &Name, limits: &Limits, now: Time) -> Option<&mut Group> {
        if self.by_name.len() >= limits.groups && !self.by_name.contains_key(name) {
            self.probe = self.probe.wrapping_add(PROBES);
            let probed =
                (0..PROBES).filter_map(|step| self.by_name.get_index((self.probe + step).checked_rem(self.len())?));
            let (absent, _) = probed.filter(|(_, group)| now >= group.until).min_by_key(|(_, group)| group.seen_at)?;
            self.remove(&absent.clone());
            self.evicted += 1;
        }
        let group = self.by_name.entry(name.clone()).or_default();
        group.seen_at = group.seen_at.max(now);
        Some(group)
    }

    /// The client reads for the group, whether or not it is a member now.
    pub fn associate(&mut self, name: &Name, client: &Client, principal: Option<&Name>, now: Time) {
        let Some(group) = self.by_name.get_mut(name) else { return };
        if group.speaker.as_ref().is_none_or(|(speaker, _)| speaker != client) {
            group.speaker = Some((client.clone(), principal.cloned()));
        }
        if group.clients.contains_key(client) {
            return;
        }
        if group.clients.len() >= CLIENTS_MAX {
            for (gone, _) in group.clients.extract_if(.., |_, presence| now >= presence.until) {
                dissociate(&mut self.by_client, name, &gone);
            }
        }
        if group.clients.len() < CLIENTS_MAX {
            group.clients.insert(client.clone(), Presence::default());
            push_bounded(self.by_client.entry(client.clone()).or_default(), name.clone(), GROUPS_OF_A_CLIENT_MAX);
        }
    }

    /// `assignment` is the membership's, with its topics named. The group has been admitted.
    pub fn see_member(
        &mut self,
        peer: &Peer,
        membership: &Membership,
        assignment: Option<Vec<(Name, u32)>>,
        limits: &Limits,
        now: Time,
    ) {
        self.associate(&membership.group, &peer.client, peer.principal.as_ref(), now);
        let Some(group) = self.by_name.get_mut(&membership.group) else { return };
        let Some(presence) = group.clients.get_mut(&peer.client) else { return };
        let id = &membership.member;
        if membership.step != Step::Stays || assignment.is_some() {
            (presence.changed_at, group.rebalanced_at) = (now, now);
        }
        if membership.step == Step::Left {
            let left = presence.members.swap_remove(id);
            if presence.members.is_empty() || left.is_none() && presence.members.len() == 1 {
                (presence.connection, presence.until) = (None, now);
                group.until = if group.clients.len() == 1 { now } else { group.until };
            }
            return group.release(id, left.and_then(|member| member.partitions));
        }
        let (mut released, has_lapsed) = (Vec::new(), now >= presence.until);
        // Those whose sessions have run out never said goodbye.
        if has_lapsed && !presence.members.contains_key(id) {
            released.extend(presence.members.drain(..).map(|(id, member)| (id, member.partitions)));
        } else if presence.members.len() >= MEMBERS_MAX && !presence.members.contains_key(id) {
            released.extend(presence.members.shift_remove_index(0).map(|(id, member)| (id, member.partitions)));
        }
        let member = presence.members.entry(id.clone()).or_default();
        member.session_timeout = membership.session_timeout.or(member.session_timeout);
        presence.until = presence.until.max(now + member.session_timeout.unwrap_or(SESSION_TIMEOUT));
        (presence.connection, group.until) = (Some(peer.connection), group.until.max(presence.until));
        if assignment.is_some() {
            released.push((id.clone(), std::mem::replace(&mut member.partitions, assignment.clone())));
        }
        let with_since = |partition: (Name, u32)| {
            let kept = group.owners.get(&partition).filter(|owner| owner.member == *id);
            (partition, kept.filter(|_| !has_lapsed).map_or(now, |owner| owner.since))
        };
        let assigned: Vec<_> = assignment.into_iter().flatten().map(with_since).collect();
        released.into_iter().for_each(|(id, partitions)| group.release(&id, partitions));
        for topic in membership.subscription.iter().flatten() {
            group.note_topic(topic, now);
        }
        for (partition, since) in assigned {
            if group.owners.len() < limits.partitions {
                group.owners.insert(partition, Owner { client: peer.client.clone(), member: id.clone(), since });
            }
        }
    }

    pub fn start_topic_anew(&mut self, name: &Name, topic: &Name, now: Time) {
        self.by_name
            .get_mut(name)
            .and_then(|group| group.topics.get_mut(topic))
            .into_iter()
            .for_each(|since| *since = now);
    }

    pub fn remove(&mut self, name: &Name) -> Option<Group> {
        let group = self.by_name.swap_remove(name)?;
        group.clients.keys().for_each(|client| dissociate(&mut self.by_client, name, client));
        Some(group)
    }

    /// Forgets the group at `index` if Kafka will have done so, and otherwise what its absent members had.
    pub fn sweep(&mut self, index: usize, connections: &Connections, now: Time) {
        let Some((name, group)) = self.by_name.get_index_mut(index) else { return };
        if group.is_present(connections, now) {
            return;
        }
        group.owners = Map::default();
        group.clients.values_mut().for_each(|presence| presence.members = Map::default());
        if !now.is_within(COMMIT_RETENTION, group.seen_at) {
            let name = name.clone();
            self.remove(&name);
        }
    }
}

fn dissociate(by_client: &mut Map<Client, List<Name>>, group: &Name, client: &Client) {
    if let Some(groups) = by_client.get_mut(client) {
        groups.retain(|other| other != group);
        if groups.is_empty() {
            by_client.swap_remove(client);
        }
    }
}
