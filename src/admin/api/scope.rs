//! The filters on who and what, which positions, coverage and holds share.

use super::input::Parameters;
use crate::decide::Hold;
use crate::ledger::{ConsumerView, GroupView};
use crate::store::{Pattern, Store};

/// The parameters, in the order of [`Names`].
const FIELDS: [&str; 6] = ["consumer", "owner", "group", "client_id", "host", "topic"];

pub(super) struct Scope {
    fields: [Option<Pattern>; 6],
    /// Matches any one of the fields.
    name: Option<Pattern>,
    /// In lower case. Each must be part of some field.
    words: Vec<String>,
    /// What was asked for, as `(parameter, value)`.
    pub asked: Vec<(&'static str, String)>,
}

pub(super) struct Names<'a>([&'a str; 6]);

impl Scope {
    pub fn take(parameters: &mut Parameters, store: &Store) -> Self {
        let mut asked = Vec::new();
        let mut pattern = |field| {
            let text = parameters.text(field)?;
            let pattern = store.pattern(&text);
            asked.push((field, text));
            Some(pattern)
        };
        let (name, fields) = (pattern("name"), FIELDS.map(pattern));
        let search = parameters.text("q").unwrap_or_default().to_lowercase();
        asked.extend(Some(("q", search.clone())).filter(|_| !search.trim().is_empty()));
        Self { fields, name, words: search.split_whitespace().map(str::to_owned).collect(), asked }
    }

    pub fn allows<'a>(&self, names: impl Into<Names<'a>>) -> bool {
        let Names(names) = names.into();
        self.fields.iter().zip(names).all(|(pattern, name)| pattern.as_ref().is_none_or(|it| it.matches(name)))
            && self.name.as_ref().is_none_or(|pattern| names.iter().any(|name| pattern.matches(name)))
            && self.words.iter().all(|word| names.iter().any(|name| name.to_lowercase().contains(word)))
    }
}

impl<'a> From<&'a ConsumerView> for Names<'a> {
    fn from(view: &'a ConsumerView) -> Self {
        Self([&view.consumer, &view.owner, &view.group, &view.client_id, &view.client_host, &view.topic])
    }
}

impl<'a> From<&'a GroupView> for Names<'a> {
    fn from(view: &'a GroupView) -> Self {
        Self([&view.consumer, &view.owner, &view.group, "", "", &view.topic])
    }
}

impl<'a> From<&'a Hold> for Names<'a> {
    fn from(hold: &'a Hold) -> Self {
        Self([&hold.consumer, &hold.owner, &hold.group, &hold.client_id, &hold.client_host, &hold.topic])
    }
}
