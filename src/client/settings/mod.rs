//! From the properties file that an application has, written for Java or for librdkafka, to a way into its cluster.

mod keys;
mod providers;
mod sasl;
#[cfg(test)]
mod tests;
mod tls;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use rdkafka::ClientConfig;
use rdkafka::error::KafkaError;
use rdkafka::types::RDKafkaConfRes;

use super::Error;
use super::connection::Dialer;
use super::file::read;
use crate::config::parse_addresses;
use crate::properties::{self, Property};
use crate::wire::Address;

/// How to reach a cluster. It holds secrets, so it has no `Debug`.
pub struct Settings {
    /// What the file has that is probably a mistake.
    pub warnings: Vec<String>,
    pub(super) bootstrap: Vec<Address>,
    pub(super) dialer: Arc<Dialer>,
    /// The rest of the file, as far as librdkafka has a use for it.
    pub(super) tuning: ClientConfig,
}

impl Settings {
    /// `bootstrap`, unless it is empty, overrides the file's. The file's `client.id` overrides `client_id`. `timeout`
    /// bounds each request.
    pub fn load(
        bootstrap: Vec<Address>,
        file: Option<&Path>,
        client_id: &str,
        timeout: Duration,
    ) -> Result<Self, Error> {
        let place = |message: &str| format!("{}: {message}", file.unwrap_or(Path::new("")).display());
        let dialer = Dialer { client_id: client_id.into(), timeout, tls: None, login: None };
        let bytes = file.map_or(Ok(Vec::new()), read);
        let mut settings =
            bytes.and_then(|bytes| Self::of(&bytes, bootstrap, dialer)).map_err(|why| Error::Usage(place(&why)))?;
        settings.warnings = settings.warnings.iter().map(|warning| place(warning)).collect();
        if settings.bootstrap.is_empty() {
            return Err(Error::Usage("give the brokers' own address with --bootstrap HOST:PORT".into()));
        }
        Ok(settings)
    }

    /// As `--bootstrap` takes it.
    pub fn brokers(&self) -> String {
        self.bootstrap.iter().map(Address::to_string).collect::<Vec<_>>().join(",")
    }

    fn of(bytes: &[u8], mut bootstrap: Vec<Address>, mut dialer: Dialer) -> Result<Self, String> {
        let mut file = Properties::new(properties::parse(bytes).map_err(|error| error.to_string())?);
        let mut warnings = Vec::new();
        if bootstrap.is_empty() {
            let servers = file.take("bootstrap.servers")?.or(file.take("metadata.broker.list")?).unwrap_or_default();
            bootstrap = parse_addresses(&servers).map_err(|_| "bootstrap.servers is not a list of HOST:PORT")?;
        }
        // An id that is made of the application's own variables says nothing here.
        dialer.client_id = file.take("client.id").ok().flatten().unwrap_or(dialer.client_id);
        let protocol = file.take("security.protocol")?.map(|protocol| protocol.to_ascii_uppercase());
        if protocol.is_none() && file.rest.keys().any(|key| key.starts_with("sasl.") || key.starts_with("ssl.")) {
            warnings.push("security.protocol is not set, so the sasl.* and ssl.* keys do nothing".into());
        }
        let protocol = protocol.as_deref().unwrap_or("PLAINTEXT");
        if !["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"].contains(&protocol) {
            return Err("security.protocol must be PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL".into());
        }
        if protocol.starts_with("SASL") {
            dialer.login = Some(sasl::login(&mut file, &mut warnings)?);
        }
        if protocol.ends_with("SSL") {
            dialer.tls = Some(tls::connector(&mut file, &mut warnings)?);
        }
        let tuning = tuning(&file, &mut warnings)?;
        Ok(Self { warnings, bootstrap, dialer: Arc::new(dialer), tuning })
    }
}

/// librdkafka's own messages quote the value, so they are never shown.
fn tuning(file: &Properties, warnings: &mut Vec<String>) -> Result<ClientConfig, String> {
    let mut tuning = ClientConfig::new();
    for Property { line, key, value } in file.rest.values().filter(|property| !keys::is_overridden(&property.key)) {
        let Ok(value) = file.providers.resolve(value) else { continue };
        match ClientConfig::new().set(key, &value).create_native_config() {
            Err(KafkaError::ClientConfig(RDKafkaConfRes::RD_KAFKA_CONF_UNKNOWN, ..)) => {
                warnings.extend(keys::complaint(key).map(|complaint| format!("line {line}: {complaint}")));
            }
            _ if keys::is_about_security(key) => {}
            Ok(_) => _ = tuning.set(key, value),
            // Java's ranges are wider. librdkafka's default stays.
            Err(_) if value.is_empty() || keys::is_known_to_java(key) => {}
            Err(_) => return Err(format!("line {line}: librdkafka does not accept this value of {key}")),
        }
    }
    Ok(tuning)
}

struct Properties {
    /// Those that nothing has used yet.
    rest: BTreeMap<String, Property>,
    providers: providers::Providers,
}

impl Properties {
    fn new(properties: Vec<Property>) -> Self {
        let rest = properties.into_iter().map(|found| (found.key.clone(), found)).collect();
        Self { providers: providers::Providers::declared_in(&rest), rest }
    }

    /// An empty value counts as none. A value that is not needed is never looked at, so it cannot be wrong.
    fn take(&mut self, key: &str) -> Result<Option<String>, String> {
        let Some(Property { line, value, .. }) = self.rest.remove(key) else { return Ok(None) };
        let value = self.providers.resolve(&value).map_err(|why| format!("line {line}: {why}"))?;
        // A password may have them.
        if value.starts_with(['"', '\'']) && !key.ends_with("password") && !key.ends_with("secret") {
            return Err(format!("line {line}: in a properties file quotes are part of the value; remove them"));
        }
        Ok(Some(value).filter(|value| !value.is_empty()))
    }
}
