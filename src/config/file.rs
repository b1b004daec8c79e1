//! The TOML file, read into values that know their lines.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::key::{Given, Key, Origin, Raw, Shape};
use super::text::Quoted;
use super::{Error, KEYS, nearest_key, tables};

const FILE_BYTES_MAX: u64 = 16 << 20;

pub(super) type Entries = Vec<(&'static Key, Vec<Given>)>;

pub(super) fn read(path: &Path) -> Result<Entries, Error> {
    let text = read_text(path)?;
    let mut reader = Reader { path, text: &text, entries: Vec::new() };
    let table = DeTable::parse(&text).map_err(|error| reader.syntax_error(&error))?;
    reader.read_table("", table.get_ref())?;
    Ok(reader.entries)
}

/// A small text file, in UTF-8 or in the UTF-16 that Windows tools write, with its lines ended by LF.
pub(super) fn read_text(path: &Path) -> Result<String, Error> {
    let failure = |problem: String| Error { place: path.display().to_string(), problem };
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(FILE_BYTES_MAX + 1).read_to_end(&mut bytes))
        .map_err(|error| failure(format!("cannot read it: {error}")))?;
    if bytes.len() as u64 > FILE_BYTES_MAX {
        return Err(failure("it is larger than 16 MiB; is it the right file?".to_owned()));
    }
    let text = crate::text::decode(&bytes);
    if let Some(line) = text.lines().position(|line| line.contains(char::REPLACEMENT_CHARACTER)) {
        return Err(failure(format!("line {} is not UTF-8; save the file as UTF-8", line + 1)));
    }
    Ok(text.replace('\u{feff}', "").replace("\r\n", "\n").replace('\r', "\n"))
}

struct Reader<'a> {
    path: &'a Path,
    text: &'a str,
    entries: Entries,
}

impl Reader<'_> {
    /// `[tls]` with `cert` in it is `tls-cert`.
    fn read_table(&mut self, prefix: &str, table: &DeTable<'_>) -> Result<(), Error> {
        for (name, value) in table {
            let at = name.span().start;
            let name = format!("{prefix}{}", name.get_ref().to_ascii_lowercase().replace('_', "-"));
            let key = KEYS.iter().find(|key| key.name() == name);
            match (key, value.get_ref()) {
                (Some(key), DeValue::Table(_))
                    if tables::KEYS.contains(&key.field) && !is_section(&name, value.get_ref()) =>
                {
                    self.read_key(key, at, value)?
                }
                (_, DeValue::Table(inner)) => self.read_table(&format!("{name}-"), inner)?,
                (Some(key), _) => self.read_key(key, at, value)?,
                (None, _) => return Err(self.unknown_key(&name, prefix, at)),
            }
        }
        Ok(())
    }

    fn read_key(&mut self, key: &'static Key, at: usize, value: &Spanned<DeValue<'_>>) -> Result<(), Error> {
        if self.entries.iter().any(|(earlier, _)| earlier.field == key.field) {
            return Err(self.error(at, format!("{} is set twice; keep one", key.name())));
        }
        let values = match value.get_ref() {
            DeValue::Array(values) if key.shape == Shape::List => values.iter().collect(),
            _ => vec![value],
        };
        let given = values.into_iter().map(|value| {
            let at = value.span().start;
            let raw = raw(value.get_ref())
                .ok_or_else(|| self.error(at, format!("{}: write one {} here", key.name(), key.placeholder)))?;
            Ok(Given { raw, origin: Origin::File { path: self.path.to_owned(), line: self.line(at) } })
        });
        let given = given.collect::<Result<_, Error>>()?;
        self.entries.push((key, given));
        Ok(())
    }

    fn unknown_key(&self, name: &str, prefix: &str, at: usize) -> Error {
        let own = &name[prefix.len()..];
        let mend = match nearest_key(name) {
            _ if KEYS.iter().any(|key| key.name() == own) => format!("move {own} above the first [section]"),
            Some(key) => format!("did you mean {}?", key.name()),
            None => "`gapwatch run --help` lists the keys".to_owned(),
        };
        self.error(at, format!("there is no key {}; {mend}", Quoted(name)))
    }

    /// The parser's own display quotes the line, which may hold a secret.
    fn syntax_error(&self, error: &toml::de::Error) -> Error {
        let at = error.span().map_or(0, |span| span.start);
        let line = self.text.lines().nth(self.line(at) - 1).unwrap_or_default();
        let name = line.trim_start().split(['=', ':', ' ']).next().unwrap_or_default();
        let key = nearest_key(&name.replace(['_', '.'], "-")).map(Key::name);
        let mend = if line.contains(['“', '”', '‘', '’']) {
            "use straight quotes".to_owned()
        } else if line.contains('\u{a0}') {
            "it has a no-break space; type a plain one".to_owned()
        } else if error.message().contains("duplicate") {
            "keep one; a list is written [\"a\", \"b\"]".to_owned()
        } else {
            format!("the file is TOML, with lines such as {} = \"value\"", key.as_deref().unwrap_or("key"))
        };
        let key = key.map(|key| format!("{key}: ")).unwrap_or_default();
        self.error(at, format!("{key}{}; {mend}", error.message().trim()))
    }

    fn error(&self, at: usize, problem: String) -> Error {
        Error { place: format!("{}, line {}", self.path.display(), self.line(at)), problem }
    }

    fn line(&self, at: usize) -> usize {
        1 + self.text.bytes().take(at).filter(|byte| *byte == b'\n').count()
    }
}

/// `[consumer]` with `idle` in it is `consumer-idle`, and no rule.
fn is_section(name: &str, value: &DeValue<'_>) -> bool {
    let is_key = |field: &str| KEYS.iter().any(|key| key.name() == format!("{name}-{field}"));
    value.as_table().is_some_and(|table| table.keys().any(|field| is_key(field.get_ref())))
}

fn raw(value: &DeValue<'_>) -> Option<Raw> {
    let DeValue::Table(table) = value else { return scalar(value).map(Raw::Text) };
    let fields = table.iter().map(|(name, value)| Some((name.get_ref().to_string(), scalar(value.get_ref())?)));
    fields.collect::<Option<_>>().map(Raw::Table)
}

fn scalar(value: &DeValue<'_>) -> Option<String> {
    match value {
        DeValue::String(text) => Some(text.to_string()),
        DeValue::Integer(number) => i128::from_str_radix(number.as_str(), number.radix()).ok().map(|n| n.to_string()),
        DeValue::Float(number) => Some(number.as_str().to_owned()),
        DeValue::Boolean(truth) => Some(truth.to_string()),
        DeValue::Datetime(time) => Some(time.to_string()),
        DeValue::Array(_) | DeValue::Table(_) => None,
    }
}
