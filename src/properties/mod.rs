//! Java's `.properties` files, and the JAAS entries inside them.
//!
//! These files hold passwords, and a mistake can put one anywhere. So no error quotes the text, and no type that holds
//! it implements `Debug`.

mod jaas;

use std::borrow::Cow;

pub use jaas::{JaasError, Login};

pub struct Property {
    /// Where it starts, counted from 1.
    pub line: usize,
    pub key: String,
    /// Trimmed, as Kafka's clients do after Java has read it.
    pub value: String,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum SyntaxError {
    #[error("line {0}: \\u must be followed by the four hex digits of a character; write a backslash as \\\\")]
    Escape(usize),
    #[error("line {0}: a NUL byte, so this is not a text file, or is UTF-16 that is damaged or has no byte order mark")]
    Nul(usize),
}

const BLANKS: [char; 3] = [' ', '\t', '\x0c'];

/// In the file's order. Of two properties with one key, the later one is meant.
pub fn parse(bytes: &[u8]) -> Result<Vec<Property>, SyntaxError> {
    let text = decode(bytes).replace("\r\n", "\n");
    let mut lines = text.split(['\n', '\r']).map(|line| line.trim_start_matches(BLANKS)).zip(1..);
    let mut properties = Vec::new();
    while let Some((first, line)) = lines.next() {
        // Joining files leaves a byte order mark in the middle.
        let mut part = first.trim_start_matches('\u{feff}');
        if part.is_empty() || part.starts_with(['#', '!']) {
            continue;
        }
        let mut whole = String::new();
        while let Some(continued) = without_continuation(part) {
            whole.push_str(continued);
            part = lines.next().map_or("", |(next, _)| next);
        }
        whole.push_str(part);

        let (key, value) = split(&whole);
        let (key, value) = (unescape(key, line)?, unescape(value, line)?);
        if key.contains('\0') || value.contains('\0') {
            return Err(SyntaxError::Nul(line));
        }
        properties.push(Property { line, key, value: value.trim_matches(|c| c <= ' ').to_owned() });
    }
    Ok(properties)
}

/// UTF-8, or what a byte order mark says. Bytes that are neither are Latin-1, which is the format's own encoding.
fn decode(bytes: &[u8]) -> Cow<'_, str> {
    match encoding_rs::UTF_8.decode(bytes) {
        (text, _, false) => text,
        (.., true) => encoding_rs::mem::decode_latin1(bytes),
    }
}

/// A line goes on when it ends in an odd number of backslashes. Java takes a blank after the last one for an escaped
/// space, which cuts the value short for a reason that nobody can see; here the line still goes on.
fn without_continuation(line: &str) -> Option<&str> {
    let line = line.trim_end_matches(BLANKS);
    let backslashes = line.len() - line.trim_end_matches('\\').len();
    line.strip_suffix('\\').filter(|_| backslashes % 2 == 1)
}

/// The key ends at the first `=`, `:` or blank that is not escaped.
fn split(line: &str) -> (&str, &str) {
    let mut escaped = false;
    let end = line.find(|c| {
        let ends = !escaped && (matches!(c, '=' | ':') || BLANKS.contains(&c));
        escaped = !escaped && c == '\\';
        ends
    });
    let (key, rest) = line.split_at(end.unwrap_or(line.len()));
    let rest = rest.trim_start_matches(BLANKS);
    (key, rest.strip_prefix(['=', ':']).unwrap_or(rest))
}

fn unescape(text: &str, line: usize) -> Result<String, SyntaxError> {
    // In UTF-16, since a character beyond U+FFFF is written as two escapes.
    let mut units = Vec::with_capacity(text.len());
    let mut chars = text.chars();
    while let Some(mut c) = chars.next() {
        if c == '\\' {
            c = match chars.next() {
                Some('u') => {
                    let unit = (0..4).try_fold(0, |unit, _| Some(unit * 16 + chars.next()?.to_digit(16)? as u16));
                    units.push(unit.ok_or(SyntaxError::Escape(line))?);
                    continue;
                }
                Some('t') => '\t',
                Some('n') => '\n',
                Some('r') => '\r',
                Some('f') => '\x0c',
                Some(other) => other,
                None => break,
            };
        }
        units.extend_from_slice(c.encode_utf16(&mut [0; 2]));
    }
    String::from_utf16(&units).map_err(|_| SyntaxError::Escape(line))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pairs(bytes: impl AsRef<[u8]>) -> Vec<String> {
        parse(bytes.as_ref()).unwrap().iter().map(|found| format!("{}→{}", found.key, found.value)).collect()
    }

    #[test]
    fn keys_end_at_an_equals_sign_a_colon_or_a_blank() {
        assert_eq!(
            pairs("a=1\n  b : 2  \nc\t3\nd\ne==x=\nf\\ g\\:=h:9092\n"),
            ["a→1", "b→2", "c→3", "d→", "e→=x=", "f g:→h:9092"]
        );
    }

    #[test]
    fn comments_take_whole_lines_and_do_not_continue() {
        assert_eq!(pairs("# one \\\na=p#ss!\n  ! two\nb=1\\\n  #2"), ["a→p#ss!", "b→1#2"]);
    }

    #[test]
    fn lines_continue_after_an_odd_number_of_backslashes() {
        assert_eq!(pairs("a=1 \\\n   2\\  \r\n\t3\nb=c:\\\\\nc=x\\\n\nd=\\"), ["a→1 23", "b→c:\\", "c→x", "d→"]);
    }

    #[test]
    fn escapes_are_read_as_java_reads_them() {
        assert_eq!(pairs(r"a=\u00e9\uD83D\uDE00\t\=\q"), ["a→é😀\t=q"]);
        assert_eq!(parse(b"\n\na=C:\\users").err(), Some(SyntaxError::Escape(3)));
        assert_eq!(parse(br"a=\uD83D").err(), Some(SyntaxError::Escape(1)));
    }

    #[test]
    fn every_usual_encoding_and_line_end_reads_alike() {
        let text = "\u{feff}a=é\r\nb=2\r";
        let little: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let big: Vec<u8> = text.encode_utf16().flat_map(u16::to_be_bytes).collect();
        for bytes in [text.as_bytes(), &little, &big, b"a=\xe9\rb=2", "a=é\n\u{feff}b=2".as_bytes()] {
            assert_eq!(pairs(bytes), ["a→é", "b→2"]);
        }
        assert_eq!(parse(&little[2..]).err(), Some(SyntaxError::Nul(1)));
        assert_eq!(parse(&little[..5]).err(), Some(SyntaxError::Nul(1)));
    }
}
