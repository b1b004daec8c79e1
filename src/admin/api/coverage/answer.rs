//! "Is it watched?", in a sentence.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::readers::{Lists, Reader};

/// Consumers named in one clause.
const NAMED_MAX: usize = 3;

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Answer {
    pub state: Watch,
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Watch {
    Watched,
    Partly,
    /// Only by the witness.
    Polled,
    LastSeen,
    NeverSeen,
}

#[derive(Clone, Copy)]
pub(super) struct Setting {
    pub watching_since: Timestamp,
    pub is_tracking: bool,
    pub is_replica: bool,
}

impl Answer {
    pub(super) fn new(asked: &[(&str, String)], lists: &Lists, setting: Setting) -> Self {
        let Lists { watched, bypassing, polled, left } = lists;
        // A reader with no group comes and goes as it pleases. One that has left only some partitions is a gap.
        let is_missed = |one: &&Reader| !one.group.is_empty() || watched.iter().any(|it| it.consumer == one.consumer);
        let missed: Vec<_> = left.iter().filter(is_missed).cloned().collect();
        let clauses = [
            clause(watched, "fetches", "fetch", "through gapwatch"),
            clause(bypassing, "fetches", "fetch", "round the proxy"),
            clause(polled, "is", "are", "not behind the proxy, and only polled"),
            clause(&missed, "is", "are", "not seen reading"),
        ];
        let count = clauses.iter().flatten().count();
        let clauses = clauses.into_iter().flatten().collect::<Vec<_>>().join("; ");
        let last_seen = [watched, bypassing, polled, left].into_iter().flatten().map(|reader| reader.seen).max();
        let subject = subject(asked);
        let (state, mut text) = match last_seen {
            None if asked.is_empty() => (Watch::NeverSeen, "No consumer has been seen".into()),
            None => (Watch::NeverSeen, format!("{subject} has never been seen with a consumer")),
            Some(seen) if !setting.is_tracking || watched.len() + bypassing.len() + polled.len() == 0 => {
                let why = if setting.is_tracking { "" } else { ", since tracking is off" };
                (Watch::LastSeen, format!("{subject} is not watched now{why}. It was last seen at {seen:.0}"))
            }
            _ if !watched.is_empty() && count == 1 => (Watch::Watched, format!("{subject} is watched: {clauses}")),
            _ if watched.is_empty() && bypassing.is_empty() => {
                (Watch::Polled, format!("{subject} is seen only by the witness: {clauses}"))
            }
            _ => (Watch::Partly, format!("{subject} is partly watched: {clauses}")),
        };
        text.push('.');
        if state == Watch::NeverSeen {
            text += &format!(" gapwatch has been watching since {:.0}.", setting.watching_since);
        }
        if setting.is_replica && state != Watch::Watched {
            text += " This replica speaks only for its own clients.";
        }
        Self { state, text }
    }
}

/// Such as `Group "billing" with topic "orders"`.
fn subject(asked: &[(&str, String)]) -> String {
    let parts = asked.iter().map(|(field, value)| match *field {
        "name" | "q" => format!("\"{value}\""),
        _ => format!("{} \"{value}\"", field.replace('_', " ")),
    });
    let mut subject = parts.reduce(|all, next| format!("{all} with {next}")).unwrap_or("the cluster".into());
    subject[..1].make_ascii_uppercase();
    subject
}

/// Such as `a and b fetch through gapwatch (6 partitions)`.
fn clause(readers: &[Reader], singular: &str, plural: &str, rest: &str) -> Option<String> {
    let names: Vec<_> = readers.iter().take(NAMED_MAX).map(|reader| &*reader.consumer).collect();
    let (last, others) = names.split_last()?;
    let who = match readers.len() {
        1 => format!("{last} {singular}"),
        ..=NAMED_MAX => format!("{} and {last} {plural}", others.join(", ")),
        count => format!("{} and {} more {plural}", names.join(", "), count - NAMED_MAX),
    };
    let partitions: usize = readers.iter().map(|reader| reader.partitions).sum();
    Some(format!("{who} {rest} ({partitions} partition{})", if partitions == 1 { "" } else { "s" }))
}

#[cfg(test)]
mod tests {
    use super::*;

    const SETTING: Setting = Setting { watching_since: Timestamp::UNIX_EPOCH, is_tracking: true, is_replica: false };

    fn group(name: &str) -> Vec<Reader> {
        vec![Reader { consumer: name.into(), group: name.into(), partitions: 2, ..Reader::default() }]
    }

    fn answer(lists: Lists, setting: Setting) -> Answer {
        Answer::new(&[("topic", "orders".into())], &lists, setting)
    }

    #[test]
    fn a_group_that_has_left_is_a_gap_and_a_passer_by_is_none() {
        let Answer { state, text } =
            answer(Lists { watched: group("a"), left: group("b"), ..Lists::default() }, SETTING);
        let wanted = "Topic \"orders\" is partly watched: a fetches through gapwatch (2 partitions); \
                      b is not seen reading (2 partitions).";
        assert_eq!((state, text.as_str()), (Watch::Partly, wanted));
        let left = vec![Reader { consumer: "kcat@host".into(), ..Reader::default() }];
        assert_eq!(answer(Lists { watched: group("a"), left, ..Lists::default() }, SETTING).state, Watch::Watched);
    }

    #[test]
    fn nothing_is_watched_without_a_fetch_in_sight() {
        for (lists, wanted) in [
            (Lists::default(), Watch::NeverSeen),
            (Lists { left: group("a"), ..Lists::default() }, Watch::LastSeen),
            (Lists { polled: group("a"), ..Lists::default() }, Watch::Polled),
            (Lists { bypassing: group("a"), ..Lists::default() }, Watch::Partly),
        ] {
            assert_eq!(answer(lists, SETTING).state, wanted);
        }
        let off = Setting { is_tracking: false, ..SETTING };
        assert_eq!(answer(Lists { watched: group("a"), ..Lists::default() }, off).state, Watch::LastSeen);
    }
}
