//! The value of `sasl.jaas.config`: `MODULE FLAG NAME=VALUE ... ;`

use std::collections::BTreeMap;
use std::iter::Peekable;
use std::str::{Chars, FromStr};

pub struct Login {
    /// The class name without its package, such as `PlainLoginModule`.
    pub module: String,
    pub options: BTreeMap<String, String>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum JaasError {
    #[error("it must start with a login module and a flag, as in `...PlainLoginModule required`")]
    Start,
    #[error("option {0} is not of the form name=\"value\"")]
    Option(usize),
    #[error("a quote or a comment is never closed")]
    Unclosed,
    #[error("it has curly quotes; write straight ones")]
    CurlyQuote,
    #[error("it goes on after the `;`, but a client has only one login module")]
    Trailing,
}

#[derive(PartialEq)]
enum Token {
    Text(String),
    Equals,
    Semicolon,
}

impl FromStr for Login {
    type Err = JaasError;

    fn from_str(text: &str) -> Result<Self, JaasError> {
        let mut tokens = tokenize(text)?.into_iter();
        let (Some(Token::Text(class)), Some(Token::Text(flag))) = (tokens.next(), tokens.next()) else {
            return Err(JaasError::Start);
        };
        if !["required", "requisite", "sufficient", "optional"].contains(&flag.to_ascii_lowercase().as_str()) {
            return Err(JaasError::Start);
        }
        let mut options = BTreeMap::new();
        while let Some(token) = tokens.next().filter(|token| *token != Token::Semicolon) {
            let (Token::Text(name), Some(Token::Equals), Some(Token::Text(value))) =
                (token, tokens.next(), tokens.next())
            else {
                return Err(JaasError::Option(options.len() + 1));
            };
            options.insert(name, value);
        }
        if tokens.any(|token| token != Token::Semicolon) {
            return Err(JaasError::Trailing);
        }
        Ok(Self { module: class.rsplit('.').next().unwrap_or_default().to_owned(), options })
    }
}

fn tokenize(text: &str) -> Result<Vec<Token>, JaasError> {
    let mut tokens = Vec::new();
    let mut chars = text.chars().peekable();
    while let Some(c) = chars.next() {
        match c {
            '=' => tokens.push(Token::Equals),
            ';' => tokens.push(Token::Semicolon),
            '"' | '\'' => tokens.push(Token::Text(quoted(&mut chars, c)?)),
            '“' | '”' | '‘' | '’' => return Err(JaasError::CurlyQuote),
            '/' if chars.next_if_eq(&'/').is_some() => while chars.next_if(|c| *c != '\n').is_some() {},
            '/' if chars.next_if_eq(&'*').is_some() => {
                while chars.next().ok_or(JaasError::Unclosed)? != '*' || chars.next_if_eq(&'/').is_none() {}
            }
            _ if c.is_whitespace() => {}
            _ => {
                let mut word = String::from(c);
                while let Some(c) = chars.next_if(|c| !c.is_whitespace() && !matches!(c, '=' | ';' | '"' | '\'')) {
                    word.push(c);
                }
                tokens.push(Token::Text(word));
            }
        }
    }
    Ok(tokens)
}

/// Kafka reads the entry with Java's `StreamTokenizer`, whose escapes are those of C.
fn quoted(chars: &mut Peekable<Chars<'_>>, quote: char) -> Result<String, JaasError> {
    let mut text = String::new();
    loop {
        match chars.next().ok_or(JaasError::Unclosed)? {
            c if c == quote => return Ok(text),
            '\\' => text.push(match chars.next().ok_or(JaasError::Unclosed)? {
                'a' => '\x07',
                'b' => '\x08',
                'f' => '\x0c',
                'n' => '\n',
                'r' => '\r',
                't' => '\t',
                'v' => '\x0b',
                first @ '0'..='7' => {
                    let more = std::iter::from_fn(|| chars.next_if(|c| c.is_digit(8)));
                    let more = more.take(if first <= '3' { 2 } else { 1 });
                    char::from(more.fold(first as u8 - b'0', |code, digit| code * 8 + (digit as u8 - b'0')))
                }
                other => other,
            }),
            c => text.push(c),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn options_may_be_quoted_either_way_or_bare() {
        let text =
            r#"a.b.PlainLoginModule REQUIRED /* old; */ username = app password='p"; =//' x="\"\\\101\477";// y"#;
        let login: Login = text.parse().unwrap();
        assert_eq!(login.module, "PlainLoginModule");
        let options: Vec<_> = login.options.iter().map(|(name, value)| (name.as_str(), value.as_str())).collect();
        assert_eq!(options, [("password", "p\"; =//"), ("username", "app"), ("x", "\"\\A'7")]);
    }

    #[test]
    fn mistakes_are_named() {
        for (text, error) in [
            ("", JaasError::Start),
            ("M username=a;", JaasError::Start),
            ("M required username=a password;", JaasError::Option(2)),
            ("M required password=\"a\"b\";", JaasError::Unclosed),
            ("M required /* password=a;", JaasError::Unclosed),
            ("M required password=“a”;", JaasError::CurlyQuote),
            ("M required; N required;", JaasError::Trailing),
        ] {
            assert_eq!(text.parse::<Login>().err(), Some(error), "{text}");
        }
    }
}
