//! What a seed decides before anything happens: a small world with a few things that can go wrong in it.

use std::ops::Range;

use fastrand::Rng;
use gapwatch::ledger::Limits;

use crate::client::family::Family;
use crate::cluster::{Declared, Topic};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Suite {
    /// Tier 1: worlds in which the wire shows all that a verdict needs.
    Decidable,
    /// Tier 2.
    Any,
    /// A decidable world, with and without something that should make no difference.
    Unchanged,
    /// Tier 1 with more troubles, and more often, which brings rare interleavings about sooner.
    Harsh,
}

/// What should make no difference to the findings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extra {
    DryRun,
    CleanRestart,
    /// More lag monitors, which ask what the first has just asked.
    Crowd,
    /// The last application, which reads a topic of its own.
    Stranger,
}

/// Something that happens now and then in the worlds that have it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trouble {
    Retention,
    LostSegment,
    TieredLoss,
    /// A clean election, which drops what only the old leader had.
    LostTail,
    UncleanElection,
    Recreation,
    AddedPartition,
    LostCommits,
    OutsideCommit,
    Seek,
    Bypass,
    LeaderMove,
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

/// These move a consumer, or the log start past it, and leave each offset its meaning.
const SKIPS: &[Trouble] =
    &[Retention, Retention, Retention, Retention, AddedPartition, LostCommits, OutsideCommit, Seek];
/// These change what offsets hold. One that overlaps another harm may be a suspect, so a decidable world has no other.
const UPHEAVALS: &[Trouble] =
    &[LostSegment, TieredLoss, LostTail, UncleanElection, UncleanElection, Recreation, Recreation];
const HARMLESS: &[Trouble] =
    &[LeaderMove, Throttling, SessionEviction, Pause, Reconnect, Rebalance, Rebalance, LagMonitor];
/// These hide from gapwatch what a consumer got, or what the leader holds.
const BLINDING: &[Trouble] = &[Followers, QueueFull, Restart, Kill, Bypass];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Policy {
    Earliest,
    Latest,
    /// The library throws, and the application tries again or seeks.
    Retry,
    /// The library throws, and the process dies.
    Crash,
}

/// Where an application's first offset comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Member,
    /// It assigns its own partitions and commits to a group.
    Assigned,
    /// It keeps its offsets elsewhere, as a mirror does.
    Stored,
    /// The same, and its processes share each partition by ranges, as Spark's executors do.
    Tasks,
    /// It asks for offset 0, meaning the oldest.
    Zero,
    /// It starts this many offsets before the end.
    Tail(u64),
    /// It starts where its reset policy says.
    Fresh,
}

/// The names that the operator's rules give to the client ids `job-N-*`, and the owner.
pub const NAMES: [&str; 4] = ["ingest", "export", "backfill", "archive"];
pub const OWNER: &str = "search-team";
const GROUPS: [&str; 4] = ["billing", "shipping", "analytics", "audit"];

#[derive(Clone, Debug)]
pub struct App {
    pub family: Family,
    pub mode: Mode,
    pub group: Option<&'static str>,
    /// From a rule, or built in. Its client id then changes with each run.
    pub name: Option<String>,
    /// A `*` stands for what changes.
    pub client_id: String,
    /// One for each process.
    pub hosts: Vec<&'static str>,
    pub topics: Range<usize>,
    pub policy: Policy,
    pub read_committed: bool,
    pub near_follower: bool,
    pub is_static: bool,
    pub commits_in_transactions: bool,
    /// It commits the offset of its last record, not the one after.
    pub commits_last_record: bool,
    /// It sends its last fetched epoch with each Fetch, in place of OffsetForLeaderEpoch.
    pub states_last_epoch: bool,
}

impl App {
    /// Whether it is the same consumer from one run to the next.
    pub fn has_identity(&self) -> bool {
        self.group.is_some() || self.name.is_some()
    }

    pub fn has_rule(&self) -> bool {
        self.name.is_some() && self.mode != Mode::Tasks
    }

    pub fn runs_as(&self, host: &str, client_id: &str) -> bool {
        let (head, tail) = self.client_id.split_once('*').unwrap_or((&self.client_id, ""));
        self.hosts.contains(&host) && client_id.starts_with(head) && client_id.contains(tail)
    }

    fn describe(&self) -> String {
        let Self { family, mode, policy, client_id, hosts, topics, .. } = self;
        let habits = [
            (self.read_committed, " read_committed"),
            (self.near_follower, " near_follower"),
            (self.is_static, " static"),
            (self.commits_in_transactions, " commits_in_transactions"),
            (self.commits_last_record, " commits_last_record"),
            (self.states_last_epoch, " states_last_epoch"),
        ];
        let habits: String = habits.into_iter().filter_map(|(has, habit)| has.then_some(habit)).collect();
        let (group, name) = (self.group.unwrap_or("-"), self.name.as_deref().unwrap_or("-"));
        format!(
            "{family:?} {mode:?} {policy:?} group {group} name {name} as {client_id}@{hosts:?} on t{topics:?}{habits}"
        )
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
    pub is_decidable: bool,
    /// Troubles come twice as often.
    pub is_harsh: bool,
    pub troubles: Vec<Trouble>,
    pub brokers: u32,
    pub topics: Vec<Topic>,
    pub apps: Vec<App>,
    pub limits: Limits,
    pub guarding: Guarding,
    /// Answers overtake each other, and the log changes while they are on their way.
    pub races: bool,
    /// How many of the producers write through the proxy.
    pub producers_seen: usize,
    /// The operator deletes and creates through the proxy.
    pub is_operator_seen: bool,
    pub extra: Option<Extra>,
    /// gapwatch is spared the extra. All else happens as it does with it.
    pub hides_extra: bool,
    /// The most batches that a partition holds before gapwatch is there.
    pub past: u8,
    /// The dice of what happens before the steps and after them.
    pub seed: u64,
    /// Each step has dice of its own, so that the others keep their meaning without it.
    pub steps: Vec<u64>,
}

impl Plan {
    pub fn new(suite: Suite, seed: u64) -> Self {
        let rng = &mut Rng::with_seed(seed ^ (suite as u64) << 60);
        let is_decidable = suite != Suite::Any;
        let topics = if rng.u8(..8) == 0 { 2 } else { 1 };
        let mut plan = Self {
            is_decidable,
            is_harsh: suite == Suite::Harsh,
            troubles: troubles(is_decidable, rng),
            brokers: rng.u32(1..=3),
            topics: Vec::new(),
            apps: Vec::new(),
            limits: if is_decidable { Limits::default() } else { limits(rng) },
            guarding: if suite == Suite::Unchanged { Guarding::default() } else { guarding(rng) },
            races: rng.u8(..3) == 0,
            producers_seen: [0, 0, 1, 4][rng.usize(..4)],
            is_operator_seen: rng.bool(),
            extra: None,
            hides_extra: false,
            past: 12,
            seed: rng.u64(..),
            steps: (0..rng.u8(30..120)).map(|_| rng.u64(..)).collect(),
        };
        if plan.is_harsh {
            plan.add_troubles(rng);
        }
        if plan.has(Followers) {
            plan.brokers = plan.brokers.max(2);
        }
        if plan.has(LostTail) {
            plan.producers_seen = plan.producers_seen.max(2);
        }
        let family = Family::ALL[rng.usize(..9)];
        (0..topics).for_each(|_| plan.add_topic(rng));
        (0..[1, 1, 2, 2, 3][rng.usize(..5)]).for_each(|_| plan.add_app(family, 0..topics, rng));
        if suite == Suite::Unchanged {
            plan.add_extra(family, rng);
        }
        plan
    }

    pub fn has(&self, trouble: Trouble) -> bool {
        self.troubles.contains(&trouble)
    }

    pub fn has_upheavals(&self) -> bool {
        UPHEAVALS.iter().any(|&trouble| self.has(trouble))
    }

    pub fn hides(&self, extra: Extra) -> bool {
        self.hides_extra && self.extra == Some(extra)
    }

    /// The head of a trace.
    pub fn describe(&self) -> Vec<String> {
        let mut lines = vec![format!("{:?}, {} brokers, races: {}", self.troubles, self.brokers, self.races)];
        lines.extend((self.limits != Limits::default()).then(|| format!("{:?}", self.limits)));
        lines.extend((self.guarding != Guarding::default()).then(|| format!("{:?}", self.guarding)));
        lines.extend(self.topics.iter().enumerate().map(|(index, topic)| format!("t{index} = {topic}")));
        lines.extend(self.apps.iter().enumerate().map(|(index, app)| format!("app{index} = {}", app.describe())));
        lines
    }

    fn add_troubles(&mut self, rng: &mut Rng) {
        let more = [
            (Retention, !self.has_upheavals()),
            (Rebalance, rng.bool()),
            (LeaderMove, rng.u8(..3) == 0 && !self.has(TieredLoss)),
        ];
        self.troubles.extend(more.into_iter().filter_map(|(trouble, is_added)| is_added.then_some(trouble)));
        self.races |= rng.bool();
        if self.guarding == Guarding::default() {
            self.guarding = guarding(rng);
        }
        self.steps.extend((0..30).map(|_| rng.u64(..)));
    }

    fn add_extra(&mut self, family: Family, rng: &mut Rng) {
        let extra = [Extra::DryRun, Extra::CleanRestart, Extra::Crowd, Extra::Stranger][rng.usize(..4)];
        self.extra = Some(extra);
        match extra {
            Extra::DryRun => self.guarding = Guarding { hold: rng.bool(), rescue: true, dry_run: true },
            Extra::CleanRestart => self.troubles.push(Restart),
            Extra::Crowd => self.troubles.push(LagMonitor),
            Extra::Stranger => {
                self.add_topic(rng);
                self.add_app(family, self.topics.len() - 1..self.topics.len(), rng);
            }
        }
    }

    fn add_topic(&mut self, rng: &mut Rng) {
        // The markers that mend a cut hide where it was, and the cleaner leaves what a lost segment does.
        let is_plain = self.is_decidable && [LostTail, UncleanElection, LostSegment].iter().any(|&one| self.has(one));
        let compacts = !is_plain && rng.u8(..6) == 0;
        let declared = match (compacts, rng.bool()) {
            (true, is_declared) if is_declared || self.is_decidable => Declared::Compacted,
            (false, is_declared) if is_declared || is_plain && self.has(LostSegment) => Declared::DeleteOnly,
            _ => Declared::Nothing,
        };
        self.topics.push(Topic {
            name: declared.names()[self.topics.len()],
            declared,
            compacts,
            transactional: !is_plain && rng.u8(..3) == 0,
            partitions: if rng.u8(..4) == 0 { 2 } else { 1 },
            incarnation: 0,
            deleted: false,
        });
    }

    fn mode(&self, family: Family, rng: &mut Rng) -> Mode {
        // A consumer that is no member and has no commit asks what a lag monitor does, so nothing shows its group.
        let keeps_commits = ![LostCommits, Recreation, AddedPartition, Reconnect].iter().any(|&one| self.has(one));
        match rng.u8(..14) {
            _ if matches!(family, Family::KafkaJs | Family::Java848) => Mode::Member,
            0..3 if family == Family::Java && !self.has_upheavals() => Mode::Tasks,
            3 if family != Family::KafkaGo && (!self.is_decidable || !family.checks_bounds() && keeps_commits) => {
                Mode::Assigned
            }
            // These compare an offset with the log's bounds and move on, so no request states it.
            4..7 if !(self.is_decidable && family.checks_bounds()) => Mode::Stored,
            7 => Mode::Zero,
            // The last few of a new topic can begin at an offset that it had reached in the old one.
            8 if !(self.is_decidable && self.has_upheavals()) => Mode::Tail(rng.u64(1..12)),
            9 => Mode::Fresh,
            _ => Mode::Member,
        }
    }

    fn add_app(&mut self, usual: Family, topics: Range<usize>, rng: &mut Rng) {
        let index = self.apps.len();
        let family = if rng.bool() { usual } else { Family::ALL[rng.usize(..9)] };
        let mode = self.mode(family, rng);
        let group = matches!(mode, Mode::Member | Mode::Assigned).then_some(GROUPS[index]);
        let (name, client_id) = match mode {
            Mode::Tasks => {
                (Some(format!("spark-21{index}")), format!("consumer-spark-kafka-source-*-21{index}-executor"))
            }
            Mode::Stored | Mode::Fresh if rng.bool() => (Some(NAMES[index].to_owned()), format!("job-{index}-*")),
            // Applications often share a library, a host and the library's default client id.
            _ if !self.is_decidable && rng.bool() => (None, family.default_client_id(group)),
            _ => (None, format!("app-{index}")),
        };
        let processes = match mode {
            Mode::Member => [1, 1, 1, 2, 2, 3][rng.usize(..6)],
            Mode::Tasks => 2,
            _ => 1,
        };
        let can_throw = family.validates() || family == Family::Aiokafka;
        let policy = match rng.u8(..10) {
            0..5 if mode == Mode::Tasks => Policy::Crash,
            _ if mode == Mode::Tasks => Policy::Earliest,
            0 if can_throw => Policy::Retry,
            1 | 2 if can_throw && (group.is_some() || mode == Mode::Stored) => Policy::Crash,
            0..6 => Policy::Earliest,
            _ => Policy::Latest,
        };
        let is_member = mode == Mode::Member;
        // None of the measured libraries states its last epoch, and the guard counts on that.
        let is_guarded = self.guarding != Guarding::default();
        self.apps.push(App {
            family,
            mode,
            group,
            name,
            client_id,
            hosts: (0..processes).map(|_| if rng.u8(..4) == 0 { "10.0.0.2" } else { "10.0.0.1" }).collect(),
            topics,
            policy,
            read_committed: rng.bool(),
            near_follower: self.has(Followers) && family.versions().fetch >= 11 && rng.u8(..4) != 0,
            is_static: is_member && family.versions().join_group >= 5 && rng.u8(..6) == 0,
            commits_in_transactions: is_member && family.is_java() && rng.u8(..4) == 0,
            commits_last_record: group.is_some() && rng.u8(..12) == 0,
            states_last_epoch: family == Family::FranzGo && !is_guarded && rng.u8(..3) == 0,
        });
    }
}

fn troubles(is_decidable: bool, rng: &mut Rng) -> Vec<Trouble> {
    let draw = |from: &[Trouble], rng: &mut Rng| from[rng.usize(..from.len())];
    let harms = [0, 1, 1, 1, 2, 2, 3][rng.usize(..7)];
    let mut troubles: Vec<_> = match is_decidable {
        true if rng.u8(..3) == 0 => vec![draw(UPHEAVALS, rng)],
        true => (0..harms).map(|_| draw(SKIPS, rng)).collect(),
        false => (0..harms).map(|_| draw(if rng.u8(..3) == 0 { UPHEAVALS } else { SKIPS }, rng)).collect(),
    };
    for _ in 0..rng.u8(..4) {
        troubles.push(draw(if !is_decidable && rng.u8(..5) < 2 { BLINDING } else { HARMLESS }, rng));
    }
    // A refusal is known to be of offsets in the log only if the same leader says so afterwards.
    let is_unreachable = is_decidable && troubles.contains(&TieredLoss);
    troubles.retain(|&trouble| trouble != LeaderMove || !is_unreachable);
    troubles
}

fn guarding(rng: &mut Rng) -> Guarding {
    let modes = rng.u8(..16);
    if modes > 2 { Guarding::default() } else { Guarding { hold: modes != 0, rescue: modes != 1, dry_run: false } }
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
