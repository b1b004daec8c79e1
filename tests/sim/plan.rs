//! What a seed decides before anything happens: a small world with a few things that can go wrong in it.

use fastrand::Rng;
use gapwatch::ledger::Limits;

use crate::client::family::Family;
use crate::cluster::{Declared, Topic};

pub const STEPS_MAX: usize = 120;

/// Something that happens now and then in the worlds that have it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trouble {
    Retention,
    LostSegment,
    TieredLoss,
    UncleanElection,
    Recreation,
    AddedPartition,
    ExpiredCommits,
    OutsideCommit,
    Seek,
    Bypass,
    CleanElection,
    Followers,
    Throttling,
    SessionEviction,
    Pause,
    Reconnect,
    Rebalance,
    LagMonitor,
    QueueFull,
    Restart,
    Kill,
}

use Trouble::*;

/// These can cost a consumer records. Retention is the common one.
const HARMFUL: &[Trouble] = &[
    Retention,
    Retention,
    Retention,
    Retention,
    LostSegment,
    TieredLoss,
    UncleanElection,
    Recreation,
    AddedPartition,
    ExpiredCommits,
    OutsideCommit,
    Seek,
];
const HARMLESS: &[Trouble] = &[
    CleanElection,
    Followers,
    Throttling,
    SessionEviction,
    Pause,
    Reconnect,
    Rebalance,
    Rebalance,
    LagMonitor,
    QueueFull,
    Restart,
    Kill,
    Bypass,
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Policy {
    Earliest,
    Latest,
    /// The library throws, and the application tries again or seeks.
    Fail,
}

/// Where an application's first offset comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Member,
    /// It assigns its own partitions and commits to a group.
    Assigned,
    /// It keeps its offsets elsewhere, as a mirror does.
    Stored,
    /// It asks for offset 0, meaning the oldest.
    Zero,
    /// It starts this many offsets before the end.
    Tail(u64),
    /// It starts where its reset policy says.
    Fresh,
}

/// One application. It reads every topic, with one process or, as a group, with two.
#[derive(Clone, Debug)]
pub struct App {
    pub family: Family,
    pub mode: Mode,
    pub group: Option<&'static str>,
    pub client_id: String,
    /// One for each process.
    pub hosts: Vec<&'static str>,
    pub policy: Policy,
    pub read_committed: bool,
    pub near_follower: bool,
    pub commits_in_transactions: bool,
    /// It sends its last fetched epoch with each Fetch, in place of OffsetForLeaderEpoch.
    pub states_last_epoch: bool,
}

impl App {
    pub fn has_two_on_one_host(&self) -> bool {
        matches!(self.hosts[..], [one, other] if one == other)
    }
}

/// What the guard does on the first topic.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Guarding {
    pub hold: bool,
    pub rescue: bool,
    pub dry_run: bool,
}

#[derive(Clone, Debug)]
pub struct Plan {
    pub troubles: Vec<Trouble>,
    pub brokers: u32,
    pub topics: Vec<Topic>,
    pub apps: Vec<App>,
    pub limits: Limits,
    pub guarding: Guarding,
    /// Answers overtake each other, and the log changes while they are on their way.
    pub races: bool,
    pub steps: usize,
}

impl Plan {
    pub fn new(rng: &mut Rng) -> Self {
        let harmful = [0, 1, 1, 1, 2, 2, 3][rng.usize(..7)];
        let mut troubles: Vec<_> = (0..harmful).map(|_| HARMFUL[rng.usize(..HARMFUL.len())]).collect();
        troubles.extend((0..rng.u8(..4)).map(|_| HARMLESS[rng.usize(..HARMLESS.len())]));
        let followers = troubles.contains(&Followers);
        let family = Family::ALL[rng.usize(..9)];
        let mut plan = Self {
            brokers: rng.u32(if followers { 2 } else { 1 }..=3),
            topics: (0..if rng.u8(..8) == 0 { 2 } else { 1 }).map(|index| topic(index, rng)).collect(),
            apps: (0..[1, 1, 2, 2, 3][rng.usize(..5)]).map(|index| app(index, family, followers, rng)).collect(),
            limits: limits(rng),
            guarding: guarding(rng),
            races: rng.u8(..3) == 0,
            steps: rng.usize(30..STEPS_MAX),
            troubles,
        };
        // None of the measured libraries states its last epoch, and the guard counts on that.
        plan.apps.iter_mut().for_each(|app| app.states_last_epoch &= !plan.guarding.rescue && !plan.guarding.hold);
        plan
    }

    /// The head of a trace.
    pub fn describe(&self) -> Vec<String> {
        let mut lines = vec![format!("{:?}, {} brokers, races: {}", self.troubles, self.brokers, self.races)];
        lines.extend((self.limits != Limits::default()).then(|| format!("{:?}", self.limits)));
        lines.extend((self.guarding != Guarding::default()).then(|| format!("{:?}", self.guarding)));
        lines.extend(self.topics.iter().enumerate().map(|(index, topic)| format!("t{index} = {topic:?}")));
        lines.extend(self.apps.iter().enumerate().map(|(index, app)| format!("app{index} = {app:?}")));
        lines
    }

    pub fn has(&self, trouble: Trouble) -> bool {
        self.troubles.contains(&trouble)
    }
}

fn topic(index: usize, rng: &mut Rng) -> Topic {
    let compacts = rng.u8(..5) == 0;
    let (declared, names) = match (rng.bool(), compacts) {
        (false, _) => (Declared::Nothing, ["orders", "refunds"]),
        (true, false) => (Declared::DeleteOnly, ["kept-orders", "kept-refunds"]),
        (true, true) => (Declared::Compacted, ["state-orders", "state-refunds"]),
    };
    let partitions = if rng.u8(..4) == 0 { 2 } else { 1 };
    let transactional = rng.u8(..3) == 0;
    Topic { name: names[index], declared, compacts, transactional, partitions, incarnation: 0, deleted: false }
}

/// Applications often share a library, a host and the library's default client id.
fn app(index: usize, usual: Family, followers: bool, rng: &mut Rng) -> App {
    let family = if rng.bool() { usual } else { Family::ALL[rng.usize(..9)] };
    let mode = match rng.u8(..12) {
        _ if matches!(family, Family::KafkaJs | Family::Java848) => Mode::Member,
        0 if family != Family::KafkaGo => Mode::Assigned,
        1 | 2 => Mode::Stored,
        3 => Mode::Zero,
        4 => Mode::Tail(rng.u64(1..12)),
        5 => Mode::Fresh,
        _ => Mode::Member,
    };
    let group = matches!(mode, Mode::Member | Mode::Assigned).then_some(["billing", "shipping", "analytics"][index]);
    let processes = if mode == Mode::Member && rng.u8(..3) == 0 { 2 } else { 1 };
    let policy = match rng.u8(..8) {
        0 if family.validates() || family == Family::Aiokafka => Policy::Fail,
        0..4 => Policy::Earliest,
        _ => Policy::Latest,
    };
    App {
        family,
        mode,
        group,
        client_id: if rng.bool() { family.default_client_id(group) } else { format!("app-{index}") },
        hosts: (0..processes).map(|_| if rng.u8(..4) == 0 { "10.0.0.2" } else { "10.0.0.1" }).collect(),
        policy,
        read_committed: rng.bool(),
        near_follower: followers && family.versions().fetch >= 11 && rng.u8(..4) != 0,
        commits_in_transactions: family.is_java() && mode == Mode::Member && rng.u8(..4) == 0,
        states_last_epoch: family == Family::FranzGo && rng.u8(..3) == 0,
    }
}

fn guarding(rng: &mut Rng) -> Guarding {
    let modes = rng.u8(..16);
    if modes > 3 {
        return Guarding::default();
    }
    Guarding { hold: modes != 0, rescue: modes != 1, dry_run: modes == 3 && rng.bool() }
}

fn limits(rng: &mut Rng) -> Limits {
    let mut limits = Limits::default();
    match rng.u8(..32) {
        0..4 => limits.history = rng.usize(2..5),
        4 => limits.partitions = 1,
        5 => limits.groups = 1,
        6 => limits.sessions = 1,
        7 => limits.consumers_per_partition = rng.usize(1..3),
        8 => limits.findings = rng.usize(1..3),
        _ => {}
    }
    limits
}
