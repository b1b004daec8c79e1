//! The rows that release 0.1.0 wrote, read into today's. They are MessagePack arrays, so fields are known by their order.

use std::collections::BTreeMap;
use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use super::rows::{
    AboutRow, CarriedRow, ClaimRow, ClusterRow, CommitRow, GapRow, Identity, LogRow, PositionRow, SessionRow,
    SightingRow, StretchRow, VERSION,
};
use crate::event::{Client, Epoch, Isolation, Name, NodeId, Offset, Time, Timestamp, TopicId, TopicRef};
use crate::ledger::claim::gap::{Bounds, Cause, Gap};
use crate::ledger::claim::state::{Commit, Origin, Position};
use crate::ledger::doubt::{Doubt, Doubts};
use crate::ledger::intake::names::{Names, Who};

pub(super) enum Rows {
    Cluster(ClusterRow),
    About(AboutRow),
    Partition(Box<LogRow>, Vec<ClaimRow>),
    Session(SessionRow),
}

/// A hold in a partition's row, which is the guard's to restore.
pub struct ReleasedHold {
    pub id: String,
    pub topic: Name,
    pub topic_id: Option<TopicId>,
    pub partition: u32,
    pub who: Arc<Who>,
    pub offset: Offset,
    pub landed: Option<Offset>,
    pub is_released: bool,
    pub since: Time,
    pub changed_at: Time,
}

/// The holds that stand or have been released, if the row is a partition's of that release.
pub fn released_holds(key: &str, value: &[u8]) -> Vec<ReleasedHold> {
    let row = key.starts_with("partition/").then(|| decode::<PartitionRow>(value).ok()).flatten();
    let Some((topic, id, partition, state)) = row else { return Vec::new() };
    let holds = state.holds.into_iter().filter(|hold| matches!(&*hold.4, "Standing" | "Released"));
    let hold = |(hold, who, offset, landed, status, since, changed_at): OldHold| ReleasedHold {
        id: hold,
        topic: topic.clone(),
        topic_id: id.map(|(id, _)| id),
        partition,
        who: who_of(&who),
        offset,
        landed,
        is_released: status == "Released",
        since,
        changed_at,
    };
    holds.map(hold).collect()
}

pub(super) fn read(key: &str, value: &[u8]) -> Result<Rows, String> {
    match key.split_once('/').map_or(key, |(kind, _)| kind) {
        "ledger" => decode(value).map(cluster),
        "topic" => decode(value).map(about),
        "partition" => decode(value).map(partition),
        "session" => decode(value).map(session),
        _ => Err("its kind is unknown".to_owned()),
    }
}

type PartitionRow = (Name, Identity, u32, OldPartition);
type OldWho = (Client, Option<Name>, Option<Name>, Isolation);
type OldHold = (String, OldWho, Offset, Option<Offset>, String, Time, Time);
/// The offset, how far the group had processed, when it changed and was seen, its standing, and whether it bypassed.
type OldCommit = (Offset, Offset, Time, Time, String, bool);
type OldSight = (Time, Time, Time, BTreeMap<Client, Time>);
type OldOffsets = Vec<(TopicRef, Vec<(u32, (Offset, bool, Option<Epoch>))>)>;
type OldSession = ((Option<NodeId>, u32), (Client, Option<Name>, u32, OldOffsets, Time));

#[derive(Deserialize)]
struct OldPartition {
    log: OldLog,
    positions: Vec<(IgnoredAny, OldPosition)>,
    carried: Vec<(IgnoredAny, OldCarried)>,
    commits: Vec<(Name, OldCommit)>,
    episodes: Vec<OldEpisode>,
    holes: Vec<Range<Offset>>,
    _revisits: IgnoredAny,
    seen_at: Time,
    holds: Vec<OldHold>,
}

#[derive(Deserialize)]
struct OldLog {
    start: Option<SightingRow>,
    end: Option<SightingRow>,
    end_floor: Option<Offset>,
    history: (Vec<StretchRow>, Offset),
    epochs: Vec<(Epoch, Offset, Offset, Time)>,
    truncation: Option<(Range<Offset>, Time)>,
    timestamps: Vec<(Offset, Timestamp)>,
    frontiers: Vec<(Offset, Vec<u64>)>,
    pace: Option<[(Offset, Time); 2]>,
    shown_transactions: bool,
    _shown_abort: bool,
    shown_redirect: bool,
    doubted_at: Option<Time>,
    sure_end: Option<Offset>,
    read_by_name_at: Time,
    _elected: IgnoredAny,
}

#[derive(Deserialize)]
struct OldPosition {
    who: OldWho,
    asked: Offset,
    next: Offset,
    timestamp: Option<Timestamp>,
    reached: Option<RangeInclusive<Offset>>,
    /// The last two epochs that it read, the later first, each with how far.
    served: [Option<(Epoch, Offset)>; 2],
    began: Time,
    at: Time,
    served_at: Time,
    reset_at: Time,
    by_id: bool,
    foreign: bool,
    end: Option<Offset>,
    served_earlier: Option<(Epoch, Offset)>,
    _tail_lengths: IgnoredAny,
}

#[derive(Deserialize)]
struct OldCarried {
    position: OldPosition,
    topic_id: TopicId,
    log: OldLog,
    origin: String,
    replaced_at: Time,
    _diverted: IgnoredAny,
    _sent_back_to: IgnoredAny,
    had_commit: bool,
    _rescued_at: IgnoredAny,
    was_committed: bool,
    processed: Offset,
    _moved_to: IgnoredAny,
}

#[derive(Deserialize)]
struct OldEpisode {
    who: OldWho,
    cause: String,
    offset: Offset,
    claim: Offset,
    after: Option<Timestamp>,
    opened: Time,
    repeated: Time,
    broker: Option<NodeId>,
    end_before: Option<Offset>,
    wants_oldest: bool,
    given: Vec<(Offset, Time)>,
    reported: OldReported,
    evidence: Vec<String>,
    _rescued_to: IgnoredAny,
    _rescued_at: IgnoredAny,
    _leapt_from: IgnoredAny,
    weighed_at: Option<Time>,
    was_doubted: bool,
    _has_asked_for_reset: bool,
}

#[derive(Deserialize)]
enum OldReported {
    Nothing,
    ExpiredTo(Offset),
    Unreachable,
    PastEnd,
}

fn cluster((cluster, (restarted_at, crashed_at, blind_at, clients)): (Option<Name>, OldSight)) -> Rows {
    let missed = (blind_at, clients.into_iter().collect::<Vec<_>>());
    let (isolated_at, flink) = Default::default();
    Rows::Cluster(ClusterRow {
        version: VERSION,
        cluster,
        restarted_at,
        crashed_at,
        isolated_at,
        missed_fetches: missed.clone(),
        missed_groups: missed,
        flink,
    })
}

fn about(old: (Name, Option<TopicId>, Vec<TopicId>, Time, Time, bool, Time)) -> Rows {
    let (name, id, former_ids, identified_at, confirmed_at, shown_compaction, seen_at) = old;
    Rows::About(AboutRow {
        name,
        id: id.map(|id| (id, identified_at)),
        former_ids,
        confirmed_at,
        seen_at,
        shown_compaction,
        ..AboutRow::default()
    })
}

fn session(((broker, id), (client, group, next_epoch, offsets, at)): OldSession) -> Rows {
    let stated = |(partition, (offset, is_certain, last_epoch))| (partition, offset, is_certain, None, last_epoch);
    let offsets =
        offsets.into_iter().map(|(topic, offsets)| (topic, offsets.into_iter().map(stated).collect())).collect();
    Rows::Session(SessionRow { version: VERSION, broker, id, client, group, next_epoch, offsets, at })
}

/// Each position, commit and episode becomes a claim's row, and those of one consumer merge as they are restored.
fn partition((topic, id, partition, old): PartitionRow) -> Rows {
    let claim = |who: Arc<Who>, at: Time| {
        let (position, reads, merged_below, commit, carried, gaps, ahead, guard_evidence, findings) =
            Default::default();
        let (version, topic, since, seen_at, is_brief) = (VERSION, topic.clone(), at, at, false);
        ClaimRow {
            version,
            topic,
            id,
            partition,
            who,
            position,
            reads,
            merged_below,
            commit,
            carried,
            stale_to: 0,
            gaps,
            ahead,
            guard_evidence,
            findings,
            since,
            seen_at,
            is_brief,
        }
    };
    let mut claims = Vec::new();
    for (_, old) in old.positions.iter().filter(|(_, old)| old.reached.is_some()) {
        let (mut from, mut reads) = (old.reached.as_ref().map_or(old.asked, |reached| *reached.start()), Vec::new());
        for (epoch, to) in [old.served_earlier, old.served[1], old.served[0]].into_iter().flatten() {
            reads.extend((to > from).then_some((from, to, Some(epoch), old.served_at)));
            from = from.max(to);
        }
        // The release kept only the lowest and the highest offset that a consumer had reached.
        claims.push(ClaimRow {
            position: Some(position_of(old)),
            reads,
            merged_below: old.asked,
            ..claim(who_of(&old.who), old.at)
        });
    }
    for (_, old) in old.carried.into_iter().filter(|(_, old)| old.origin != "NewTopic") {
        let OldCarried { topic_id, replaced_at, had_commit, was_committed, processed, .. } = old;
        let reached =
            old.position.reached.clone().map_or((old.position.asked, old.position.next), RangeInclusive::into_inner);
        let (position, history, is_surely_old) =
            (position_of(&old.position), old.log.history.0, old.origin == "OldTopic");
        let carried = CarriedRow {
            position,
            reached,
            topic_id,
            history,
            replaced_at,
            is_surely_old,
            had_commit,
            was_committed,
            processed,
            sent_back_to: None,
            stalled_at: Vec::new(),
        };
        claims.push(ClaimRow { carried: Some(carried), ..claim(who_of(&old.position.who), old.position.at) });
    }
    for old in old.episodes {
        let (who, at) = (who_of(&old.who), old.repeated);
        claims.push(ClaimRow { gaps: gap_of(old, &who).map(GapRow).into_iter().collect(), ..claim(who, at) });
    }
    for (group, (offset, processed, changed_at, seen_at, standing, is_bypassing)) in old.commits {
        let member =
            claims.iter().find(|claim| claim.who.group.as_ref() == Some(&group)).map(|claim| Arc::clone(&claim.who));
        let nobody = Client { host: Name::default(), id: Name::default() };
        let who = member.unwrap_or_else(|| who_of(&(nobody, None, Some(group), Isolation::ReadCommitted)));
        let commit = Commit {
            offset,
            processed,
            origin: Origin::Member,
            changed_at,
            seen_at,
            has_vanished: standing != "Current",
            is_bypassing,
            is_sought: false,
            is_sought_end: false,
            is_on_last_record: false,
            expires: None,
        };
        claims.push(ClaimRow { commit: Some(CommitRow(commit)), ..claim(who, seen_at) });
    }
    let log = LogRow {
        topic: topic.clone(),
        id,
        partition,
        start: old.log.start,
        end: old.log.end,
        end_floor: old.log.end_floor.map(|offset| (offset, old.seen_at)),
        sure_end: old.log.sure_end,
        history: old.log.history.0,
        epochs: old.log.epochs,
        timestamps: old.log.timestamps,
        pace: old.log.pace.into_iter().flatten().collect(),
        shown_transactions: old.log.shown_transactions,
        frontiers: old.log.frontiers,
        last_cut: old.log.truncation,
        holes: old.holes.first().zip(old.holes.last()).map(|(first, last)| first.start..last.end),
        shown_redirect: old.log.shown_redirect,
        doubted_at: old.log.doubted_at,
        read_by_name_at: old.log.read_by_name_at,
        seen_at: old.seen_at,
        ..LogRow::default()
    };
    Rows::Partition(Box::new(log), claims)
}

fn position_of(old: &OldPosition) -> PositionRow {
    PositionRow(Position {
        asked: old.asked,
        began: old.began.max(old.reset_at),
        moved_at: old.began.max(old.reset_at).max(old.served_at),
        timestamp: old.timestamp,
        end: old.end,
        by_id: old.by_id,
        is_foreign: old.foreign,
        ..Position::at(old.next, old.at)
    })
}

fn gap_of(old: OldEpisode, who: &Arc<Who>) -> Option<Gap> {
    let cause = match &*old.cause {
        "LeaderRefused" | "RefusedAtRememberedOffset" => Cause::LeaderRefused,
        "FollowerRefused" => Cause::FollowerRefused,
        "RefusedAfterReplacement" => Cause::StaleOffset,
        "CommitExpired" => Cause::UnusedCommit,
        _ => return None,
    };
    // It is reported, and a new refusal would show the log as it is now.
    if let OldReported::PastEnd = old.reported {
        return None;
    }
    let is_remembered = old.cause == "RefusedAtRememberedOffset" || old.was_doubted && !old.wants_oldest;
    Some(Gap {
        from: old.claim,
        start: if let OldReported::ExpiredTo(to) = old.reported { Some(to) } else { None },
        bounds: if let OldReported::Unreachable = old.reported {
            Bounds::Inside { is_proven: true }
        } else {
            Bounds::Unknown
        },
        end_before: old.end_before,
        doubts: Doubts::NONE.with_if(is_remembered, Doubt::Remembered),
        gone_doubts: Doubts::NONE.with_if(old.wants_oldest, Doubt::DerivedOffset),
        repeated: old.repeated,
        broker: old.broker,
        is_weighed: old.weighed_at > Some(old.repeated),
        given: old.given.into(),
        after: old.after,
        evidence: old.evidence.into(),
        ..Gap::open(cause, who, old.offset, old.opened)
    })
}

fn who_of((client, principal, group, isolation): &OldWho) -> Arc<Who> {
    Arc::new(Names::default().resolve(&[], client, principal.as_ref(), group.as_ref(), "", *isolation))
}

fn decode<T: DeserializeOwned>(value: &[u8]) -> Result<T, String> {
    rmp_serde::from_slice(value).map_err(|error| error.to_string())
}
