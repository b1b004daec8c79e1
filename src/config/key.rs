//! What a key is, and the macro that makes [`super::Config`] and the table of keys from one list.

use std::path::{Path, PathBuf};

use super::Config;
use super::text::{Quoted, split, unquote};

pub struct Key {
    pub(super) field: &'static str,
    pub section: &'static str,
    pub help: &'static str,
    pub reload: Reload,
    pub shape: Shape,
    pub placeholder: &'static str,
    pub(super) set: fn(&mut Config, &[Given]) -> Result<(), Rejected>,
    /// The values as they would be written. Secrets are hidden.
    pub show: fn(&Config) -> Vec<String>,
    /// Copies the second's value into the first, and says whether that changed it.
    pub(super) copy: fn(&mut Config, &Config) -> bool,
}

impl Key {
    /// The flag without its dashes, and the TOML key.
    pub fn name(&self) -> String {
        self.field.replace('_', "-")
    }

    pub fn variable(&self) -> String {
        format!("GAPWATCH_{}", self.field.to_ascii_uppercase())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reload {
    Live,
    Fixed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    /// The flag alone means true.
    Switch,
    Single,
    List,
}

/// One value as the operator wrote it.
#[derive(Clone, Debug)]
pub(super) struct Given {
    pub(super) raw: Raw,
    pub(super) origin: Origin,
}

#[derive(Clone, Debug)]
pub(super) enum Raw {
    Text(String),
    Table(Vec<(String, String)>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Origin {
    Flag,
    Variable,
    File { path: PathBuf, line: usize },
}

impl Origin {
    /// What a relative path is relative to.
    fn base(&self) -> &Path {
        match self {
            Self::File { path, .. } => path.parent().unwrap_or(Path::new("")),
            Self::Flag | Self::Variable => Path::new(""),
        }
    }

    /// The key as it was spelled there.
    pub(super) fn place(&self, key: &Key) -> String {
        match self {
            Self::Flag => format!("--{}", key.name()),
            Self::Variable => key.variable(),
            Self::File { path, line } => format!("{}, line {line}: {}", path.display(), key.name()),
        }
    }
}

pub(super) struct Rejected {
    pub(super) origin: Origin,
    pub(super) problem: String,
}

/// A type that one value is read into. Its errors say how to write it.
pub(super) trait Value: Sized {
    const PLACEHOLDER: &'static str;
    const SHAPE: Shape = Shape::Single;
    /// No message may quote it.
    const SECRET: bool = false;

    fn parse(text: &str) -> Result<Self, String>;
    fn show(&self) -> String;

    fn parse_table(_fields: &[(String, String)]) -> Result<Self, String> {
        Err(format!("write it as text, in the form {}", Self::PLACEHOLDER))
    }

    /// Whether this character, outside a glob's brackets, parts the values of a list.
    fn separates(character: char) -> bool {
        matches!(character, ',' | ';') || character.is_whitespace()
    }

    fn relative_to(self, _base: &Path) -> Self {
        self
    }
}

/// The type of a key: a value, an optional one, or a list.
pub(super) trait Setting: Sized {
    const PLACEHOLDER: &'static str;
    const SHAPE: Shape;

    /// `given` is empty only for an empty TOML array.
    fn read(given: &[Given]) -> Result<Option<Self>, Rejected>;
    fn show_all(&self) -> Vec<String>;
}

impl<T: Value> Setting for T {
    const PLACEHOLDER: &'static str = T::PLACEHOLDER;
    const SHAPE: Shape = T::SHAPE;

    fn read(given: &[Given]) -> Result<Option<Self>, Rejected> {
        given.last().map(|given| read_one(&given.raw, &given.origin)).transpose()
    }

    fn show_all(&self) -> Vec<String> {
        vec![self.show()]
    }
}

impl<T: Value> Setting for Option<T> {
    const PLACEHOLDER: &'static str = T::PLACEHOLDER;
    const SHAPE: Shape = Shape::Single;

    fn read(given: &[Given]) -> Result<Option<Self>, Rejected> {
        match given.last() {
            Some(Given { raw: Raw::Text(text), .. }) if text.trim().is_empty() => Ok(Some(None)),
            _ => T::read(given).map(Some),
        }
    }

    fn show_all(&self) -> Vec<String> {
        self.iter().map(T::show).collect()
    }
}

impl<T: Value> Setting for Vec<T> {
    const PLACEHOLDER: &'static str = T::PLACEHOLDER;
    const SHAPE: Shape = Shape::List;

    fn read(given: &[Given]) -> Result<Option<Self>, Rejected> {
        let mut values = Vec::new();
        for Given { raw, origin } in given {
            let Raw::Text(text) = raw else {
                values.push(read_one(raw, origin)?);
                continue;
            };
            for part in split(text, T::separates) {
                values.push(read_one(&Raw::Text(part.to_owned()), origin)?);
            }
        }
        Ok(Some(values))
    }

    fn show_all(&self) -> Vec<String> {
        self.iter().map(T::show).collect()
    }
}

fn read_one<T: Value>(raw: &Raw, origin: &Origin) -> Result<T, Rejected> {
    let value = match raw {
        Raw::Table(fields) => T::parse_table(fields),
        Raw::Text(text) if T::SECRET => T::parse(text.trim()),
        Raw::Text(text) => T::parse(unquote(text)).map_err(|mend| format!("{} will not do: {mend}", Quoted(text))),
    };
    value.map(|value| value.relative_to(origin.base())).map_err(|problem| Rejected { origin: origin.clone(), problem })
}

macro_rules! keys {
    ($($section:literal { $(#[doc = $help:literal] $reload:ident $field:ident: $type:ty = $default:expr;)* })*) => {
        #[derive(Clone, Debug)]
        pub struct Config {
            $($(#[doc = $help] pub $field: $type,)*)*
            /// False for `gapwatch witness`. No key sets it.
            pub has_proxy: bool,
        }

        impl Default for Config {
            fn default() -> Self {
                Self { $($($field: $default,)*)* has_proxy: true }
            }
        }

        pub static KEYS: &[Key] = &[$($(Key {
            field: stringify!($field),
            section: $section,
            help: $help.trim_ascii(),
            reload: Reload::$reload,
            shape: <$type as Setting>::SHAPE,
            placeholder: <$type as Setting>::PLACEHOLDER,
            set: |config, given| {
                if let Some(value) = <$type as Setting>::read(given)? {
                    config.$field = value;
                }
                Ok(())
            },
            show: |config| config.$field.show_all(),
            copy: |config, other| {
                let changed = config.$field != other.$field;
                config.$field.clone_from(&other.$field);
                changed
            },
        },)*)*];
    };
}

pub(super) use keys;
