//! TLS, from Java's trust and key stores or from librdkafka's PEM files.

use std::path::Path;

use openssl::error::ErrorStack;
use openssl::pkey::{PKey, Private};
use openssl::ssl::{SslConnector, SslConnectorBuilder, SslFiletype, SslMethod, SslVerifyMode};
use openssl::x509::X509;
use openssl::x509::store::{X509Lookup, X509StoreBuilder};
use openssl::x509::verify::X509VerifyFlags;
use rustls::pki_types::CertificateDer;

use super::Properties;
use crate::client::connection::Tls;
use crate::client::file::read;
use crate::keystore;

/// A file or an inline value, and how to name it in a message.
struct Material {
    place: String,
    bytes: Vec<u8>,
}

pub(super) fn connector(file: &mut Properties, warnings: &mut Vec<String>) -> Result<Tls, String> {
    let mut builder = SslConnector::builder(SslMethod::tls_client()).map_err(unusable("TLS"))?;
    trust(file, &mut builder)?;
    identify(file, &mut builder, warnings)?;
    // Java's names for cipher suites are not OpenSSL's, which has its own defaults.
    if let Some(suites) =
        file.take("ssl.cipher.suites")?.filter(|suites| !suites.contains("_WITH_") && !suites.contains("TLS_"))
    {
        builder.set_cipher_list(&suites).map_err(unusable("ssl.cipher.suites"))?;
    }
    if let Some(curves) = file.take("ssl.curves.list")? {
        builder.set_groups_list(&curves).map_err(unusable("ssl.curves.list"))?;
    }
    if let Some(algorithms) = file.take("ssl.sigalgs.list")? {
        builder.set_sigalgs_list(&algorithms).map_err(unusable("ssl.sigalgs.list"))?;
    }
    let verifies = file.take("enable.ssl.certificate.verification")?;
    if verifies.is_some_and(|verifies| ["false", "f", "0"].contains(&verifies.to_ascii_lowercase().as_str())) {
        builder.set_verify(SslVerifyMode::NONE);
    }
    // Java turns the check of the host name off with an empty value, and librdkafka with "none".
    let check = "ssl.endpoint.identification.algorithm";
    let verifies_hostname =
        !file.rest.contains_key(check) || file.take(check)?.is_some_and(|name| !name.eq_ignore_ascii_case("none"));
    Ok(Tls { connector: builder.build(), verifies_hostname })
}

/// Those of a token endpoint.
pub(super) fn authorities(path: &str, password: Option<&str>) -> Result<Vec<CertificateDer<'static>>, String> {
    let given = Material::read(format!("the token endpoint's trust store {path}"), path)?;
    let certificates = given.certificates(password, "ssl.truststore.password in sasl.jaas.config")?;
    certificates.iter().map(|one| Ok(one.to_der()?.into())).collect::<Result<_, _>>().map_err(unusable(&given.place))
}

/// The system's authorities, unless the file names others.
fn trust(file: &mut Properties, builder: &mut SslConnectorBuilder) -> Result<(), String> {
    let mut store = X509StoreBuilder::new().map_err(unusable("TLS"))?;
    let password = file.take("ssl.truststore.password")?;
    if let Some(given) = material(file, &["ssl.truststore.location", "ssl.truststore.certificates", "ssl.ca.pem"])? {
        for certificate in given.certificates(password.as_deref(), "ssl.truststore.password")? {
            store.add_cert(certificate).map_err(unusable(&given.place))?;
        }
    } else if let Some(path) = file.take("ssl.ca.location")?.filter(|path| path != "probe") {
        let place = format!("ssl.ca.location {path}");
        if Path::new(&path).is_dir() {
            let lookup = store.add_lookup(X509Lookup::hash_dir());
            lookup.and_then(|lookup| lookup.add_dir(&path, SslFiletype::PEM)).map_err(unusable(&place))?;
        } else {
            let given = Material::read(place, &path)?;
            let mut certificates = given.certificates(None, "ssl.truststore.password")?.into_iter();
            certificates.try_for_each(|one| store.add_cert(one)).map_err(unusable(&given.place))?;
        }
    } else {
        store.set_default_paths().map_err(unusable("the system's authorities"))?;
    }
    // Java trusts whatever the store holds, also a broker's own certificate or an intermediate one.
    let mut flags = X509VerifyFlags::PARTIAL_CHAIN;
    if let Some(path) = file.take("ssl.crl.location")? {
        let loaded =
            store.add_lookup(X509Lookup::file()).and_then(|lookup| lookup.load_crl_file(&path, SslFiletype::PEM));
        loaded.map_err(unusable(&format!("ssl.crl.location {path}")))?;
        flags |= X509VerifyFlags::CRL_CHECK;
    }
    store.set_flags(flags).map_err(unusable("TLS"))?;
    builder.set_cert_store(store.build());
    Ok(())
}

fn identify(
    file: &mut Properties,
    builder: &mut SslConnectorBuilder,
    warnings: &mut Vec<String>,
) -> Result<(), String> {
    let (password, key_password) = (file.take("ssl.keystore.password")?, file.take("ssl.key.password")?);
    let (password, key_password) = (password.as_deref(), key_password.as_deref());
    let store = material(file, &["ssl.keystore.location"])?;
    let key = material(file, &["ssl.keystore.key", "ssl.key.pem", "ssl.key.location"])?;
    let chain = material(file, &["ssl.keystore.certificate.chain", "ssl.certificate.pem", "ssl.certificate.location"])?;
    let (place, (key, chain)) = match (&store, &key, &chain) {
        (Some(store), ..) if keystore::is_store(&store.bytes) => {
            (&store.place, store.identity(password, key_password, warnings)?)
        }
        (Some(key @ chain), ..) | (None, Some(key), Some(chain)) => {
            (&key.place, (key.key(key_password)?, chain.certificates(None, "ssl.keystore.password")?))
        }
        (None, Some(key), None) => return Err(format!("{}: its certificate is not given", key.place)),
        (None, None, Some(chain)) => return Err(format!("{}: its key is not given", chain.place)),
        (None, None, None) => return Ok(()),
    };
    let mut chain = chain.into_iter();
    chain.next().map(|own| builder.set_certificate(&own)).transpose().map_err(unusable(place))?;
    chain.try_for_each(|issuer| builder.add_extra_chain_cert(issuer)).map_err(unusable(place))?;
    builder.set_private_key(&key).and_then(|()| builder.check_private_key()).map_err(unusable(place))
}

/// From the first of `keys` that is set.
fn material(file: &mut Properties, keys: &[&str]) -> Result<Option<Material>, String> {
    for key in keys {
        match file.take(key)? {
            Some(path) if key.ends_with(".location") => {
                return Material::read(format!("{key} {path}"), &path).map(Some);
            }
            Some(text) => return Ok(Some(Material { place: (*key).to_owned(), bytes: text.into() })),
            None => {}
        }
    }
    Ok(None)
}

impl Material {
    fn read(place: String, path: &str) -> Result<Self, String> {
        Ok(Self { bytes: read(Path::new(path)).map_err(|why| format!("{place}: {why}"))?, place })
    }

    fn certificates(&self, password: Option<&str>, password_key: &str) -> Result<Vec<X509>, String> {
        let certificates = if keystore::is_store(&self.bytes) {
            let found = keystore::authorities(&self.bytes, password).map_err(|why| self.refusal(why, password_key))?;
            found.iter().map(|der| X509::from_der(der)).collect()
        } else {
            X509::stack_from_pem(self.pem("CERTIFICATE")?.as_bytes())
        };
        certificates.map_err(unusable(&self.place))
    }

    fn identity(
        &self,
        password: Option<&str>,
        key_password: Option<&str>,
        warnings: &mut Vec<String>,
    ) -> Result<(PKey<Private>, Vec<X509>), String> {
        let found = keystore::identities(&self.bytes, password, key_password);
        let found = found.map_err(|why| self.refusal(why, "ssl.keystore.password"))?;
        let first = &found[0];
        if found.len() > 1 {
            warnings.push(format!("{} holds {} keys, of which {:?} is used", self.place, found.len(), first.alias));
        }
        let key = PKey::private_key_from_pkcs8(first.key.secret_der()).map_err(unusable(&self.place))?;
        let chain = first.chain.iter().map(|der| X509::from_der(der)).collect::<Result<_, _>>();
        Ok((key, chain.map_err(unusable(&self.place))?))
    }

    fn key(&self, password: Option<&str>) -> Result<PKey<Private>, String> {
        // With no password at all, OpenSSL would ask the terminal.
        let password = password.unwrap_or_default().as_bytes();
        PKey::private_key_from_pem_passphrase(self.pem("PRIVATE KEY")?.as_bytes(), password)
            .map_err(|_| format!("{}: the key is damaged, or ssl.key.password does not open it", self.place))
    }

    fn pem(&self, kind: &str) -> Result<String, String> {
        let text = crate::text::decode(&self.bytes);
        blocks(&text, kind).ok_or_else(|| match text.contains("-----BEGIN ") {
            true => format!("{}: it holds no {}", self.place, kind.to_ascii_lowercase()),
            false => format!("{}: it is not PEM, JKS or PKCS#12", self.place),
        })
    }

    fn refusal(&self, error: keystore::Error, password_key: &str) -> String {
        match error {
            keystore::Error::NoPassword => format!("{}: it needs {password_key}", self.place),
            keystore::Error::WrongPassword => format!("{}: {password_key} does not open it", self.place),
            keystore::Error::WrongKeyPassword => format!("{}: ssl.key.password does not open its key", self.place),
            other => format!("{}: {other}", self.place),
        }
    }
}

/// OpenSSL's reason alone: the rest of its error may quote the input.
fn unusable(place: &str) -> impl Fn(ErrorStack) -> String {
    move |stack| format!("{place}: {}", stack.errors().first().and_then(|error| error.reason()).unwrap_or("unusable"))
}

/// The PEM blocks whose label ends in `kind`, with their line breaks put back: a property's value has lost them.
fn blocks(text: &str, kind: &str) -> Option<String> {
    let mut pem = String::new();
    for block in text.split("-----BEGIN ").skip(1) {
        let (label, rest) = block.split_once("-----")?;
        let (body, _) = rest.split_once("-----END ")?;
        if label.ends_with(kind) {
            let lines: Vec<_> = body.split_whitespace().collect();
            // The headers of a key encrypted in OpenSSL's older way must stay as they are.
            let body = if body.contains("Proc-Type:") { body.trim().to_owned() } else { lines.join("\n") };
            pem.push_str(&format!("-----BEGIN {label}-----\n{body}\n-----END {label}-----\n"));
        }
    }
    Some(pem).filter(|pem| !pem.is_empty())
}
