//! What there is to say of a part, given what was said before.

use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;

use crate::incident::{Incident, State};
use crate::ledger::Verdict;
use crate::store::{Due, LOOK_BACK, Sent, Subject};

/// The pause before a message about growth. It doubles each time, so a loss that goes on does not flood a channel.
const GROWTH_PAUSE: Duration = Duration::from_secs(10);
const GROWTH_PAUSE_MAX: Duration = Duration::from_secs(60 * 60);

pub(super) enum Step {
    Nothing,
    Wait(Timestamp),
    Send(Box<News>),
}

pub(super) struct News {
    pub(super) event: Event,
    /// `open`, or why it was closed.
    pub(super) state: &'static str,
    /// What the store is to remember of it.
    pub(super) sent: Sent,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Event {
    Opened,
    Grown,
    Closed,
}

/// A part that was told as open is followed to its end, whether or not it is still `wanted`.
pub(super) fn next(hook: &str, due: &Due, wanted: impl Fn(&Incident) -> bool, now: Timestamp) -> Step {
    let open = due.sent.iter().find(|sent| sent.is_open);
    let last = open.or(due.sent.first());
    // It must outrank the last one, which a replica with a faster clock may have dated.
    let time = last.and_then(|last| last.time.checked_add(Duration::from_micros(1)).ok()).map_or(now, |at| at.max(now));
    let (incident, [oldest, newest]) = match (&due.subject, open) {
        (Subject::Part(incident, ends), _) => (&**incident, ends),
        (Subject::Gone(Some(stored)), Some(open)) => {
            let is_raised = !stored.finding.withdrawn && stored.finding.verdict == Verdict::Loss;
            let state = if is_raised { "raised" } else { "withdrawn" };
            let sent = Sent { time, is_open: false, ..open.clone() };
            return Step::Send(Box::new(News { event: Event::Closed, state, sent }));
        }
        (Subject::Gone(_), _) => return Step::Nothing,
    };
    let has_grown = due.sent.iter().all(|sent| sent.incident.records.records_max < incident.records.records_max);
    let active = incident.notes.iter().map(|note| note.time).fold(incident.last_time, Timestamp::max);
    let is_recent = due.hook_since.checked_sub(LOOK_BACK).is_ok_and(|since| active >= since);
    let event = match (incident.state, open) {
        (State::Open, None) if is_recent && wanted(incident) => Event::Opened,
        (State::Open, Some(open)) if has_grown => {
            let pause = GROWTH_PAUSE.saturating_mul(2_u32.saturating_pow(open.count.saturating_sub(1)));
            match open.time.checked_add(pause.min(GROWTH_PAUSE_MAX)) {
                Ok(until) if until > now => return Step::Wait(until),
                _ => Event::Grown,
            }
        }
        (State::Acknowledged | State::Ignored, Some(_)) => Event::Closed,
        // It came and was dealt with while the receiver was away.
        (State::Acknowledged, None) if has_grown && incident.last_time >= due.hook_since && wanted(incident) => {
            Event::Closed
        }
        _ => return Step::Nothing,
    };
    let sent = Sent {
        hook: hook.to_owned(),
        key: last.map_or_else(|| format!("gapwatch-{}-{oldest}", incident.verdict.label()), |last| last.key.clone()),
        time,
        finding: newest.clone(),
        is_open: event != Event::Closed,
        count: open.map_or(0, |open| open.count).saturating_add(1),
        incident: Incident { notes: Vec::new(), ..incident.clone() },
    };
    Step::Send(Box::new(News { event, state: incident.state.label(), sent }))
}
