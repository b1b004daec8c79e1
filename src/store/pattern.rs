//! A name or a glob, as a filter or a rule gives it.

use globset::{Glob, GlobSet};
use rusqlite::functions::FunctionFlags;
use rusqlite::types::Value;
use rusqlite::{Connection, Statement};

use crate::event::Name;
use crate::wire::bounded;

/// A text always matches itself, since a client may call itself `a[1]` or `*`.
#[derive(Clone, Debug)]
pub struct Pattern {
    /// The text, and what is left of it where it is longer than names are kept.
    names: Vec<Name>,
    glob: Option<GlobSet>,
}

impl Pattern {
    /// `name_bytes` is the length at which names are cut.
    pub fn new(text: &str, name_bytes: usize) -> Self {
        let mut names = vec![text.into()];
        if text.len() > name_bytes {
            let cut = |name: &str| bounded(name.as_bytes(), name_bytes);
            names.push(cut(text));
            names.extend(text.rsplit_once('@').map(|(client_id, host)| format!("{}@{host}", cut(client_id)).into()));
        }
        // A glob can parse and yet be too large to compile.
        let compile = || Glob::new(text).and_then(|glob| GlobSet::new([glob])).ok();
        Self { names, glob: text.contains(['*', '?', '[', '{', '\\']).then(compile).flatten() }
    }

    pub fn matches(&self, name: &str) -> bool {
        self.is(name) || self.glob.as_ref().is_some_and(|glob| glob.is_match(name))
    }

    /// Takes the text for a name, and never for a glob.
    pub fn is(&self, name: &str) -> bool {
        self.names.iter().any(|own| **own == *name)
    }

    pub(super) fn names(&self) -> &[Name] {
        &self.names
    }

    fn is_plain(&self) -> bool {
        self.names.len() == 1 && self.glob.is_none()
    }
}

/// The values of a query that is being put together.
pub(super) struct Bindings {
    values: Vec<Value>,
    name_bytes: usize,
}

impl Bindings {
    pub(super) fn new(name_bytes: usize) -> Self {
        Self { values: Vec::new(), name_bytes }
    }

    /// Returns the parameter that stands for it.
    pub(super) fn add(&mut self, value: impl Into<Value>) -> String {
        self.values.push(value.into());
        format!(":value{}", self.values.len())
    }

    /// Whether an index can find it.
    pub(super) fn is_plain(&self, pattern: &str) -> bool {
        Pattern::new(pattern, self.name_bytes).is_plain()
    }

    pub(super) fn matching(&mut self, column: &str, pattern: &str) -> String {
        let text = self.add(pattern.to_owned());
        match self.is_plain(pattern) {
            true => format!("{column} = {text}"),
            false => format!("matches({text}, {}, {column})", self.name_bytes),
        }
    }

    /// Binds those that the statement uses.
    pub(super) fn bind(&self, statement: &mut Statement<'_>) -> rusqlite::Result<()> {
        for (value, number) in self.values.iter().zip(1..) {
            if let Some(index) = statement.parameter_index(&format!(":value{number}"))? {
                statement.raw_bind_parameter(index, value)?;
            }
        }
        Ok(())
    }
}

/// Adds `matches(pattern, name_bytes, name)` and `contains(lower_case_text, name)`. SQLite's own know no braces, and
/// no case beyond ASCII.
pub(super) fn add_functions(connection: &Connection) -> rusqlite::Result<()> {
    let flags = FunctionFlags::SQLITE_UTF8 | FunctionFlags::SQLITE_DETERMINISTIC;
    connection.create_scalar_function("matches", 3, flags, |call| {
        let name_bytes = call.get::<u32>(1)? as usize;
        let pattern = call.get_or_create_aux(0, |text| text.as_str().map(|text| Pattern::new(text, name_bytes)))?;
        Ok(pattern.matches(call.get_raw(2).as_str()?))
    })?;
    connection.create_scalar_function("contains", 2, flags, |call| {
        Ok(call.get_raw(1).as_str()?.to_lowercase().contains(call.get_raw(0).as_str()?))
    })
}
