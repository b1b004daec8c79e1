//! Values with fields: a table in the file, and `name=value,name=value` in a flag or a variable.

use globset::{Glob, GlobMatcher, GlobSet};
use jiff::tz::Offset;
use jiff::{Timestamp, civil};

use super::key::Value;
use super::text::{Quoted, split, unquote};
use crate::ledger::{self, Kind};
use crate::store::IgnoreRule;
use crate::wire;

/// The keys whose values are tables. Under any other name, a table is a section.
pub(super) const KEYS: [&str; 3] = ["ignore", "consumer", "webhook"];

impl Value for IgnoreRule {
    const PLACEHOLDER: &'static str = "RULE";

    fn parse(text: &str) -> Result<Self, String> {
        Self::parse_table(&fields(text, "group=GLOB,topic=GLOB")?)
    }

    fn parse_table(fields: &[(String, String)]) -> Result<Self, String> {
        let names = ["client-id", "group", "topic", "kind", "host", "principal", "consumer", "until"];
        let [globs @ .., until] = pick(fields, "ignore", names)?;
        if globs.iter().all(Option::is_none) {
            return Err("an empty rule would silence everything; give it a consumer, a group or a topic".to_owned());
        }
        names.iter().zip(&globs).try_for_each(|(name, glob)| check_glob(name, glob))?;
        let [client_id, group, topic, kind, host, principal, consumer] = globs;
        let kinds = Kind::ALL.map(Kind::label);
        if matcher(&kind).is_some_and(|glob| !kinds.iter().any(|kind| glob.is_match(kind))) {
            return Err(format!("kind: write one of {}", kinds.join(", ")));
        }
        let until = until.as_deref().map(moment).transpose()?;
        Ok(Self { client_id, group, topic, kind, host, principal, consumer, until })
    }

    fn show(&self) -> String {
        joined(self.globs().into_iter().chain([("until", &self.until.map(|until| until.to_string()))]))
    }

    fn separates(character: char) -> bool {
        matches!(character, ';' | '\n')
    }
}

/// Gives the readers that match a name, an owner, or both.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConsumerRule([Option<String>; 7]);

impl ConsumerRule {
    const FIELDS: [&str; 7] = ["client-id", "host", "principal", "group", "topic", "name", "owner"];

    pub(super) fn compile(&self, name_bytes: usize) -> ledger::ConsumerRule {
        let [client_id, host, principal, group, topic, name, owner] = &self.0;
        let of_name = |glob| Some(cut_like_a_name(matcher(glob)?.glob(), name_bytes).compile_matcher());
        ledger::ConsumerRule {
            client_id: of_name(client_id),
            host: matcher(host),
            principal: of_name(principal),
            group: of_name(group),
            topic: matcher(topic),
            name: name.as_deref().map(Into::into),
            owner: owner.as_deref().map(Into::into),
        }
    }
}

impl Value for ConsumerRule {
    const PLACEHOLDER: &'static str = "RULE";

    fn parse(text: &str) -> Result<Self, String> {
        Self::parse_table(&fields(text, "client-id=GLOB,name=NAME,owner=TEAM")?)
    }

    fn parse_table(fields: &[(String, String)]) -> Result<Self, String> {
        let values = pick(fields, "consumer", Self::FIELDS)?;
        let [globs @ .., name, owner] = &values;
        Self::FIELDS.iter().zip(globs).try_for_each(|(name, glob)| check_glob(name, glob))?;
        match (name.as_deref(), owner.as_deref()) {
            (None, None) | (Some(""), _) | (_, Some("")) => Err("give the rule a name, an owner, or both".to_owned()),
            (Some(_), _) if globs.iter().all(Option::is_none) => {
                Err("this would make all readers one; give it a client-id, host, principal, group or topic".to_owned())
            }
            _ => Ok(Self(values)),
        }
    }

    fn show(&self) -> String {
        joined(Self::FIELDS.into_iter().zip(&self.0))
    }

    fn separates(character: char) -> bool {
        matches!(character, ';' | '\n')
    }
}

fn fields(text: &str, example: &str) -> Result<Vec<(String, String)>, String> {
    let field = |part: &str| match part.split_once('=') {
        Some((name, value)) => Ok((name.trim().to_owned(), unquote(value).to_owned())),
        None => Err(format!("write fields that are joined by commas, such as {example}")),
    };
    split(text, |character| character == ',').map(field).collect()
}

/// The value of each of `names`. The errors quote no value.
pub(super) fn pick<const N: usize>(
    fields: &[(String, String)],
    table: &str,
    names: [&str; N],
) -> Result<[Option<String>; N], String> {
    let mut values = [const { None }; N];
    for (given, value) in fields {
        let name = match given.to_ascii_lowercase().replace('_', "-") {
            name if name == "client" => "client-id".to_owned(),
            name if name == "client-host" => "host".to_owned(),
            name if name == "expires" => "until".to_owned(),
            name => name,
        };
        let Some(at) = names.iter().position(|known| *known == name) else {
            let (known, given) = (names.join(", "), Quoted(given));
            return Err(format!("it has {known}, but no {given}; in a file, other keys go above [[{table}]]"));
        };
        if values[at].replace(value.clone()).is_some() {
            return Err(format!("it has one {name}; part two of them with a semicolon"));
        }
    }
    Ok(values)
}

pub(super) fn joined<'a>(fields: impl Iterator<Item = (&'static str, &'a Option<String>)>) -> String {
    fields.filter_map(|(name, value)| Some(format!("{name}={}", value.as_ref()?))).collect::<Vec<_>>().join(",")
}

/// A glob can parse and yet be too large to compile.
pub(super) fn check_glob(name: &str, glob: &Option<String>) -> Result<(), String> {
    let compiled = glob.as_deref().map(|glob| Glob::new(glob).and_then(|glob| GlobSet::new([glob])));
    compiled.transpose().map(drop).map_err(|error| format!("{name}: {error}"))
}

fn matcher(checked: &Option<String>) -> Option<GlobMatcher> {
    Some(Glob::new(checked.as_deref()?).ok()?.compile_matcher())
}

/// The ledger knows a long name only as it was cut, so a glob that spells one out is cut the same way.
pub(super) fn cut_like_a_name(glob: &Glob, name_bytes: usize) -> Glob {
    let text = glob.glob();
    if text.contains(['*', '?', '[', '{', '\\']) {
        return glob.clone();
    }
    Glob::new(&wire::bounded(text.as_bytes(), name_bytes)).unwrap_or_else(|_| glob.clone())
}

/// Never an age, which would begin anew at each start.
fn moment(text: &str) -> Result<Timestamp, String> {
    let in_utc = || Offset::UTC.to_timestamp(text.parse::<civil::DateTime>().ok()?).ok();
    let mend =
        "until: write a date or a time, such as 2027-01-15 or 2027-01-15T09:30:00+01:00; the default zone is UTC";
    text.parse().ok().or_else(in_utc).ok_or_else(|| mend.to_owned())
}
