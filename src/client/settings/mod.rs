//! From the properties file that an operator has, written for Java or for librdkafka, to librdkafka's settings.

mod keys;
mod sasl;
mod stores;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::time::Duration;

use rdkafka::ClientConfig;
use rdkafka::error::KafkaError;
use rdkafka::types::RDKafkaConfRes;

use super::Error;
use super::oauth::TokenSource;
use crate::properties::{self, Property};

/// A properties file or a key store is a few kilobytes. A larger file is the wrong one.
const FILE_BYTES_MAX: u64 = 4 << 20;

/// How to reach a cluster. It holds secrets, so it has no `Debug`.
pub struct Settings {
    /// What the file has that is probably a mistake.
    pub warnings: Vec<String>,
    pub(super) timeout: Duration,
    pub(super) config: ClientConfig,
    pub(super) tokens: Option<TokenSource>,
}

impl Settings {
    /// `bootstrap` overrides the file's. `timeout` bounds each request.
    pub fn load(bootstrap: Option<&str>, file: Option<&Path>, timeout: Duration) -> Result<Self, Error> {
        let mut settings = Self { warnings: Vec::new(), timeout, config: ClientConfig::new(), tokens: None };
        if let Some(path) = file {
            let place = |message: &str| format!("{}: {message}", path.display());
            read(path).and_then(|bytes| settings.apply(&bytes)).map_err(|message| Error::Usage(place(&message)))?;
            settings.warnings = settings.warnings.iter().map(|warning| place(warning)).collect();
        }
        if let Some(bootstrap) = bootstrap {
            settings.config.set("bootstrap.servers", bootstrap);
        }
        if settings.bootstrap().is_empty() {
            return Err(Error::Usage("give the brokers' own address with --bootstrap HOST:PORT".into()));
        }
        Ok(settings)
    }

    pub(super) fn bootstrap(&self) -> &str {
        self.config.get("bootstrap.servers").unwrap_or_default()
    }

    fn apply(&mut self, bytes: &[u8]) -> Result<(), String> {
        let mut file = Properties::new(properties::parse(bytes).map_err(|error| error.to_string())?)?;
        if let Some(servers) = file.take("bootstrap.servers").or(file.take("metadata.broker.list")) {
            self.config.set("bootstrap.servers", servers);
        }
        let protocol = file.take("security.protocol").map(|protocol| protocol.to_ascii_uppercase());
        if protocol.is_none() && file.0.keys().any(|key| key.starts_with("sasl.") || key.starts_with("ssl.")) {
            self.warnings.push("security.protocol is not set, so the sasl.* and ssl.* keys do nothing".into());
        }
        let protocol = protocol.as_deref().unwrap_or("PLAINTEXT");
        if !["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"].contains(&protocol) {
            return Err("security.protocol must be PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL".into());
        }
        self.config.set("security.protocol", protocol);
        if protocol.starts_with("SASL") {
            self.tokens = sasl::apply(&mut file, &mut self.config)?;
        } else {
            file.0.retain(|key, _| !key.starts_with("sasl."));
        }
        if protocol.ends_with("SSL") {
            stores::apply(&mut file, &mut self.config)?;
        } else {
            file.0.retain(|key, _| !key.starts_with("ssl."));
        }
        file.0.values().filter(|property| !keys::is_overridden(&property.key)).try_for_each(|rest| self.pass(rest))
    }

    /// librdkafka's own messages quote the value, so they are never shown.
    fn pass(&mut self, Property { line, key, value }: &Property) -> Result<(), String> {
        match ClientConfig::new().set(key, value).create_native_config() {
            Ok(_) => {
                self.config.set(key, value);
            }
            Err(KafkaError::ClientConfig(RDKafkaConfRes::RD_KAFKA_CONF_UNKNOWN, ..)) => {
                self.warnings.extend(keys::complaint(key).map(|complaint| format!("line {line}: {complaint}")));
            }
            Err(_) if value.is_empty() => {}
            Err(_) => return Err(format!("line {line}: librdkafka does not accept this value of {key}")),
        }
        Ok(())
    }
}

/// The properties that nothing has used yet.
struct Properties(BTreeMap<String, Property>);

impl Properties {
    fn new(properties: Vec<Property>) -> Result<Self, String> {
        let by_key: BTreeMap<_, _> = properties.into_iter().map(|found| (found.key.clone(), found)).collect();
        if let Some(found) = by_key.values().find(|found| is_quoted(found)) {
            return Err(format!("line {}: in a properties file quotes are part of the value; remove them", found.line));
        }
        let is_reference = |found: &&Property| found.value.contains("${") && !keys::is_overridden(&found.key);
        match by_key.values().find(is_reference).filter(|_| by_key.contains_key("config.providers")) {
            Some(found) => Err(format!("line {}: config providers are Java classes; write the value out", found.line)),
            None => Ok(Self(by_key)),
        }
    }

    /// An empty value counts as none.
    fn take(&mut self, key: &str) -> Option<String> {
        self.0.remove(key).map(|property| property.value).filter(|value| !value.is_empty())
    }
}

/// Only where quotes cannot be meant: a password may have them.
fn is_quoted(Property { key, value, .. }: &Property) -> bool {
    value.starts_with(['"', '\''])
        && [".protocol", ".mechanism", ".mechanisms", ".jaas.config", ".location", ".servers", ".username", ".url"]
            .iter()
            .any(|end| key.ends_with(end))
}

pub(super) fn read(path: &Path) -> Result<Vec<u8>, String> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(FILE_BYTES_MAX + 1).read_to_end(&mut bytes))
        .map_err(|error| format!("cannot read it: {error}"))?;
    if bytes.len() as u64 > FILE_BYTES_MAX {
        return Err(format!("it is larger than {} MiB", FILE_BYTES_MAX >> 20));
    }
    Ok(bytes)
}
