//! How each kind of value, other than an address, is written.

use std::fmt;
use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::time::Duration;

use bytesize::ByteSize;
use globset::Glob;
use jiff::SignedDuration;
use tracing::Level;

use super::key::{Shape, Value};
use super::text::unquote;
use crate::proxy::{Network, SniPattern};
use crate::store::SharedUrl;

const HIDDEN: &str = "(hidden)";
const DAY_SECONDS: u64 = 24 * 60 * 60;

impl Value for bool {
    const PLACEHOLDER: &'static str = "BOOL";
    const SHAPE: Shape = Shape::Switch;

    fn parse(text: &str) -> Result<Self, String> {
        match text.to_ascii_lowercase().as_str() {
            "true" | "yes" | "on" | "1" => Ok(true),
            "false" | "no" | "off" | "0" => Ok(false),
            _ => Err("write true or false".to_owned()),
        }
    }

    fn show(&self) -> String {
        self.to_string()
    }
}

impl Value for usize {
    const PLACEHOLDER: &'static str = "COUNT";

    fn parse(text: &str) -> Result<Self, String> {
        let count = text.replace('_', "").parse().ok().filter(|count| (1..=u32::MAX as Self).contains(count));
        count.ok_or_else(|| format!("write a whole number from 1 to {}, in digits alone", u32::MAX))
    }

    fn show(&self) -> String {
        self.to_string()
    }
}

impl Value for NonZero<u8> {
    const PLACEHOLDER: &'static str = "COUNT";

    fn parse(text: &str) -> Result<Self, String> {
        text.parse().map_err(|_| "write a whole number from 1 to 255".to_owned())
    }

    fn show(&self) -> String {
        self.to_string()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bytes(pub usize);

impl Value for Bytes {
    const PLACEHOLDER: &'static str = "SIZE";

    fn parse(text: &str) -> Result<Self, String> {
        let size = text.parse::<ByteSize>().ok().and_then(|size| usize::try_from(size.as_u64()).ok());
        // A smaller one is a number that has lost its unit.
        size.filter(|size| *size >= 1024)
            .map(Self)
            .ok_or_else(|| "write a size of 1KiB or more, such as 64MiB".to_owned())
    }

    fn show(&self) -> String {
        let units = [(30, "GiB"), (20, "MiB"), (10, "KiB")];
        let (shift, unit) = units.into_iter().find(|(shift, _)| self.0.trailing_zeros() >= *shift).unwrap_or((0, ""));
        format!("{}{unit}", self.0 >> shift)
    }
}

impl Value for Duration {
    const PLACEHOLDER: &'static str = "TIME";

    fn parse(text: &str) -> Result<Self, String> {
        let duration = crate::duration::parse_signed(text).and_then(|duration| Self::try_from(duration).ok());
        duration.ok_or_else(|| "write a time with its unit, such as 500ms, 30s, 15m, 12h or 90d".to_owned())
    }

    fn show(&self) -> String {
        if self.as_secs() >= DAY_SECONDS && self.as_secs().is_multiple_of(DAY_SECONDS) {
            return format!("{}d", self.as_secs() / DAY_SECONDS);
        }
        format!("{:#}", SignedDuration::try_from(*self).unwrap_or(SignedDuration::MAX))
    }
}

impl Value for String {
    const PLACEHOLDER: &'static str = "NAME";

    fn parse(text: &str) -> Result<Self, String> {
        Ok(text.to_owned())
    }

    fn show(&self) -> String {
        self.clone()
    }
}

impl Value for PathBuf {
    const PLACEHOLDER: &'static str = "FILE";

    fn parse(text: &str) -> Result<Self, String> {
        match (text.strip_prefix("~/"), std::env::home_dir()) {
            _ if text.is_empty() => Err("write a path".to_owned()),
            (Some(rest), Some(home)) => Ok(home.join(rest)),
            _ => Ok(text.into()),
        }
    }

    fn show(&self) -> String {
        self.display().to_string()
    }

    fn relative_to(self, base: &Path) -> Self {
        base.join(self)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Directory(pub PathBuf);

impl Value for Directory {
    const PLACEHOLDER: &'static str = "DIR";

    fn parse(text: &str) -> Result<Self, String> {
        PathBuf::parse(text).map(Self)
    }

    fn show(&self) -> String {
        self.0.show()
    }

    fn relative_to(self, base: &Path) -> Self {
        Self(self.0.relative_to(base))
    }
}

#[derive(Clone, PartialEq, Eq)]
pub struct Secret(pub String);

impl Value for Secret {
    const PLACEHOLDER: &'static str = "TOKEN";
    const SECRET: bool = true;

    fn parse(text: &str) -> Result<Self, String> {
        if text.is_empty() || !text.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err("a token is one word of ASCII; make one with: openssl rand -hex 32".to_owned());
        }
        Ok(Self(text.to_owned()))
    }

    fn show(&self) -> String {
        HIDDEN.to_owned()
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(HIDDEN)
    }
}

/// Unlike a token, it may hold any character.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Password(pub Secret);

impl Value for Password {
    const PLACEHOLDER: &'static str = "PASSWORD";
    const SECRET: bool = true;

    fn parse(text: &str) -> Result<Self, String> {
        Ok(Self(Secret(text.to_owned())))
    }

    fn show(&self) -> String {
        HIDDEN.to_owned()
    }
}

impl Value for SharedUrl {
    const PLACEHOLDER: &'static str = "URL";
    const SECRET: bool = true;

    fn parse(text: &str) -> Result<Self, String> {
        unquote(text).parse::<Self>().map_err(|error| error.to_string())
    }

    fn show(&self) -> String {
        HIDDEN.to_owned()
    }
}

impl Value for Glob {
    const PLACEHOLDER: &'static str = "GLOB";

    fn parse(text: &str) -> Result<Self, String> {
        // No topic's name has any of these, so the pattern would match nothing, in silence.
        if text.starts_with('^') || text.contains(['$', '(', '|', '+', '\\']) {
            return Err("write a glob, not a regular expression: orders-* or {orders,billing}".to_owned());
        }
        Self::new(text).map_err(|error| format!("{}; write a glob such as orders-*", error.kind()))
    }

    fn show(&self) -> String {
        self.glob().to_owned()
    }
}

impl Value for Network {
    const PLACEHOLDER: &'static str = "CIDR";

    fn parse(text: &str) -> Result<Self, String> {
        Ok(text.parse::<Self>()?)
    }

    fn show(&self) -> String {
        self.to_string()
    }
}

impl Value for SniPattern {
    const PLACEHOLDER: &'static str = "PATTERN";

    fn parse(text: &str) -> Result<Self, String> {
        Ok(text.parse::<Self>()?)
    }

    fn show(&self) -> String {
        self.to_string()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LogFormat {
    Text,
    Json,
}

impl Value for LogFormat {
    const PLACEHOLDER: &'static str = "FORMAT";

    fn parse(text: &str) -> Result<Self, String> {
        let known = [Self::Text, Self::Json].into_iter().find(|format| format.show().eq_ignore_ascii_case(text));
        known.ok_or_else(|| "write text or json".to_owned())
    }

    fn show(&self) -> String {
        format!("{self:?}").to_ascii_lowercase()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LogLevel(pub Level);

impl Value for LogLevel {
    const PLACEHOLDER: &'static str = "LEVEL";

    fn parse(text: &str) -> Result<Self, String> {
        let text = if text.eq_ignore_ascii_case("warning") { "warn" } else { text };
        text.parse().map(Self).map_err(|_| "write error, warn, info or debug".to_owned())
    }

    fn show(&self) -> String {
        self.0.as_str().to_ascii_lowercase()
    }
}
