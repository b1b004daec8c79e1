//! A finding before it is known whether it is new.

use std::ops::Range;

use crate::event::{Name, Offset, Time, Timestamp};
use crate::ledger::finding::{Finding, Kind, Verdict};
use crate::ledger::intake::names::Who;
use crate::ledger::intake::topics::About;
use crate::ledger::log::Log;

pub struct Draft {
    pub finding: Finding,
    /// The finding that it revises, where that is known.
    pub id: Option<Name>,
    /// How many of its records have been counted as lost, whether or not the book still has it.
    pub counted: u64,
    pub is_new_occurrence: bool,
    /// The topic has never been recreated, so a finding without its id is about this very topic.
    pub may_lack_topic_id: bool,
}

/// The partition that a finding is about.
#[derive(Clone, Copy)]
pub struct Setting<'a> {
    pub cluster: Option<&'a Name>,
    pub about: &'a About,
    pub partition: u32,
    pub log: &'a Log,
    pub now: Time,
}

impl Draft {
    /// With no counts and no evidence yet.
    pub fn new(kind: Kind, verdict: Verdict, who: &Who, range: Range<Offset>, setting: Setting<'_>) -> Self {
        let Setting { cluster, about, partition, log, now } = setting;
        let finding = Finding {
            id: String::new(),
            time: now.to_timestamp(),
            last_time: now.to_timestamp(),
            kind,
            verdict,
            recoverable: false,
            client_id: who.client.id.clone(),
            client_host: who.client.host.clone(),
            group: who.group.clone().unwrap_or_default(),
            principal: who.principal.clone(),
            isolation: who.isolation,
            cluster: cluster.cloned(),
            topic: about.name.clone(),
            topic_id: about.id.map(|id| id.to_string()),
            partition,
            from: range.start,
            to: Some(range.end),
            records_min: 0,
            records_max: 0,
            after: instant(log.timestamps.below(range.start).map(|(_, millis)| millis)),
            before: instant(log.timestamps.from(range.end).map(|(_, millis)| millis)),
            log_start: log.start().filter(|_| !log.is_start_refuted),
            log_end: log.end(),
            occurrences: 1,
            summary: String::new(),
            evidence: Vec::new(),
            withdrawn: false,
            aliases: Vec::new(),
            records_saved: 0,
            consumer: who.consumer.clone(),
            owner: who.owner.clone(),
            doubts: Vec::new(),
            polled: false,
            ended: None,
            readers: Vec::new(),
            transactional_id: None,
            acks: None,
        };
        Self { finding, id: None, counted: 0, is_new_occurrence: true, may_lack_topic_id: about.former_ids.is_empty() }
    }
}

pub fn instant(millis: Option<Timestamp>) -> Option<jiff::Timestamp> {
    jiff::Timestamp::from_millisecond(millis?).ok()
}
