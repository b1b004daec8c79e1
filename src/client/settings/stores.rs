//! Java's trust and key stores, turned into the PEM that librdkafka takes. A store's type is told from its bytes, as
//! Java does: `ssl.*.type` defaults to JKS even where the file is PKCS#12.

use std::path::Path;

use openssl::error::ErrorStack;
use openssl::pkcs12::{ParsedPkcs12_2, Pkcs12};
use openssl::provider::Provider;
use openssl::x509::X509;
use rdkafka::ClientConfig;

use super::{Properties, read};

enum Store {
    Pem(String),
    Pkcs12(ParsedPkcs12_2),
}

pub(super) fn apply(file: &mut Properties, config: &mut ClientConfig) -> Result<(), String> {
    if let Some(check) = file.0.remove("ssl.endpoint.identification.algorithm") {
        // Java turns the check of the host name off with an empty value.
        config.set(check.key, if check.value.is_empty() { "none" } else { &check.value });
    }
    // Java's names for cipher suites are not OpenSSL's, which has its own defaults.
    file.0.retain(|key, suites| key != "ssl.cipher.suites" || !suites.value.contains("TLS_"));
    for (java, native) in [
        ("ssl.truststore.certificates", "ssl.ca.pem"),
        ("ssl.keystore.certificate.chain", "ssl.certificate.pem"),
        ("ssl.keystore.key", "ssl.key.pem"),
    ] {
        if let Some(text) = file.take(java) {
            config.set(native, blocks(&text, "").ok_or_else(|| format!("{java} is not PEM"))?);
        }
    }
    with_store(file, "truststore", |store| {
        let certificates = match store {
            Store::Pem(text) => blocks(&text, "CERTIFICATE"),
            Store::Pkcs12(store) => chain(store.cert.into_iter().chain(store.ca.into_iter().flatten())),
        };
        config.set("ssl.ca.pem", certificates.ok_or("it holds no certificate")?);
        Ok(())
    })?;
    with_store(file, "keystore", |store| {
        let (key, certificates) = match store {
            Store::Pem(text) => (blocks(&text, "PRIVATE KEY"), blocks(&text, "CERTIFICATE")),
            Store::Pkcs12(store) => (
                store.pkey.and_then(|key| String::from_utf8(key.private_key_to_pem_pkcs8().ok()?).ok()),
                chain(store.cert.into_iter().chain(store.ca.into_iter().flatten())),
            ),
        };
        config.set("ssl.key.pem", key.ok_or("it holds no private key")?);
        config.set("ssl.certificate.pem", certificates.ok_or("it holds no certificate")?);
        Ok(())
    })
}

fn with_store(
    file: &mut Properties,
    name: &str,
    apply: impl FnOnce(Store) -> Result<(), String>,
) -> Result<(), String> {
    file.take(&format!("ssl.{name}.type"));
    let password = file.take(&format!("ssl.{name}.password")).unwrap_or_default();
    let Some(path) = file.take(&format!("ssl.{name}.location")) else { return Ok(()) };
    open(Path::new(&path), &password, name)
        .and_then(apply)
        .map_err(|message| format!("ssl.{name}.location {path}: {message}"))
}

fn open(path: &Path, password: &str, name: &str) -> Result<Store, String> {
    let bytes = read(path)?;
    // The magic numbers of JKS and JCEKS.
    if matches!(bytes[..], [0xfe, 0xed, 0xfe, 0xed, ..] | [0xce, 0xce, 0xce, 0xce, ..]) {
        return Err(format!(
            "only Java reads this format. Convert it, and name the new file there:\n  keytool -importkeystore \
             -srckeystore '{}' -destkeystore '{}' -deststoretype PKCS12",
            path.display(),
            path.with_file_name(format!("{name}-converted.p12")).display(),
        ));
    }
    if let Ok(store) = Pkcs12::from_der(&bytes) {
        return decrypt(&store, password)
            .map(Store::Pkcs12)
            .map_err(|_| format!("ssl.{name}.password does not open it"));
    }
    let text = String::from_utf8_lossy(&bytes);
    if text.contains("-----BEGIN ") { Ok(Store::Pem(text.into())) } else { Err("it is neither PEM nor PKCS#12".into()) }
}

fn decrypt(store: &Pkcs12, password: &str) -> Result<ParsedPkcs12_2, ErrorStack> {
    store.parse2(password).or_else(|_| {
        // keytool before Java 12 encrypts certificates with RC2, which OpenSSL 3 keeps in a provider of its own.
        let _legacy = Provider::try_load(None, "legacy", true)?;
        store.parse2(password)
    })
}

fn chain(certificates: impl Iterator<Item = X509>) -> Option<String> {
    let pem: Vec<u8> = certificates.filter_map(|certificate| certificate.to_pem().ok()).flatten().collect();
    String::from_utf8(pem).ok().filter(|pem| !pem.is_empty())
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
