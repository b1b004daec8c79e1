//! What the keys must be to each other.

use std::path::PathBuf;

use globset::GlobSet;

use super::Config;
use crate::tls;

/// The field at fault, and how to mend it.
type Breach = (&'static str, String);

pub(super) fn check(config: &Config) -> Result<(), Breach> {
    if config.bootstrap.is_empty() && config.has_proxy {
        let mend =
            "no broker is named; give --bootstrap HOST:PORT, GAPWATCH_BOOTSTRAP, or bootstrap in a --config file";
        return Err(("bootstrap", mend.to_owned()));
    }
    check_needs(config)?;
    check_ports(config)?;
    check_identity(config)?;
    if let Some(broker) =
        config.bootstrap.iter().find(|broker| broker.says_tls && !config.upstream_tls && config.has_proxy)
    {
        return Err(("bootstrap", format!("{} is named as a TLS listener; set --upstream-tls", broker.address)));
    }
    if config.admin_token.is_some() && config.admin_token_file.is_some() {
        return Err(("admin_token_file", "--admin-token is set too; keep one".to_owned()));
    }
    let glob_sets = [
        ("delete_only", &config.delete_only),
        ("compacted", &config.compacted),
        ("hold", &config.hold),
        ("hold_fatal", &config.hold_fatal),
        ("rescue", &config.rescue),
    ];
    for (field, globs) in glob_sets {
        GlobSet::new(globs).map_err(|error| (field, format!("{}; use fewer or simpler globs", error.kind())))?;
    }
    let times = [
        ("connect_timeout", config.connect_timeout),
        ("handshake_timeout", config.handshake_timeout),
        ("idle_timeout", config.idle_timeout),
        ("retention", config.retention),
        ("consumer_idle", config.consumer_idle),
        ("forget_after", config.forget_after),
    ];
    match times.into_iter().find(|(_, time)| time.is_zero()) {
        Some((field, _)) => Err((field, "0 does not mean unlimited; write a long time, such as 3650d".to_owned())),
        None => Ok(()),
    }
}

fn check_identity(config: &Config) -> Result<(), Breach> {
    let ways = [
        ("upstream_signer_cert", config.upstream_signer_cert.is_some()),
        ("upstream_identities", config.upstream_identities.is_some()),
        ("upstream_cert", config.upstream_cert.is_some()),
    ];
    let mut chosen = ways.into_iter().filter_map(|(field, set)| set.then_some(field));
    match (chosen.next(), chosen.next()) {
        (Some(first), Some(second)) => Err((second, format!("--{} is set too; keep one", first.replace('_', "-")))),
        (Some("upstream_cert"), None) if !config.lend_upstream_identity => {
            let mend = "every client would have this certificate's rights at the brokers; keep their own with \
                        --upstream-signer-cert or --upstream-identities, or set --lend-upstream-identity if that is meant";
            Err(("upstream_cert", mend.to_owned()))
        }
        _ => Ok(()),
    }
}

fn check_needs(config: &Config) -> Result<(), Breach> {
    let (has_cert, has_token) = (config.tls_cert.is_some(), config.admin_token.is_some());
    let (signs, has_folder) = (config.upstream_signer_cert.is_some(), config.upstream_identities.is_some());
    let has_key = |certificate: &Option<PathBuf>, key: &Option<PathBuf>| {
        key.is_some() || certificate.as_deref().is_some_and(tls::is_key_store)
    };
    let needs = [
        ("tls_cert", has_cert, "tls-key", has_key(&config.tls_cert, &config.tls_key)),
        ("tls_key", config.tls_key.is_some(), "tls-cert", has_cert),
        ("tls_client_ca", config.tls_client_ca.is_some(), "tls-cert", has_cert),
        ("tls_client_crl", config.tls_client_crl.is_some(), "tls-client-ca", config.tls_client_ca.is_some()),
        ("sni_host", config.sni_host.is_some(), "tls-cert", has_cert),
        ("upstream_ca", config.upstream_ca.is_some(), "upstream-tls", config.upstream_tls),
        ("upstream_cert", config.upstream_cert.is_some(), "upstream-tls", config.upstream_tls),
        (
            "upstream_cert",
            config.upstream_cert.is_some(),
            "upstream-key",
            has_key(&config.upstream_cert, &config.upstream_key),
        ),
        ("upstream_key", config.upstream_key.is_some(), "upstream-cert", config.upstream_cert.is_some()),
        ("upstream_signer_cert", signs, "upstream-tls", config.upstream_tls),
        ("upstream_signer_cert", signs, "tls-client-ca", config.tls_client_ca.is_some()),
        (
            "upstream_signer_cert",
            signs,
            "upstream-signer-key",
            has_key(&config.upstream_signer_cert, &config.upstream_signer_key),
        ),
        ("upstream_signer_key", config.upstream_signer_key.is_some(), "upstream-signer-cert", signs),
        ("upstream_identities", has_folder, "upstream-tls", config.upstream_tls),
        ("upstream_identities", has_folder, "tls-client-ca", config.tls_client_ca.is_some()),
        (
            "admin_tls_cert",
            config.admin_tls_cert.is_some(),
            "admin-tls-key",
            has_key(&config.admin_tls_cert, &config.admin_tls_key),
        ),
        ("admin_tls_key", config.admin_tls_key.is_some(), "admin-tls-cert", config.admin_tls_cert.is_some()),
        ("admin_private", config.admin_private, "admin-token", has_token || config.admin_token_file.is_some()),
    ];
    match needs.into_iter().find(|(_, set, _, met)| *set && !met) {
        Some((field, _, needed, _)) => Err((field, format!("it needs --{needed} too"))),
        None => Ok(()),
    }
}

fn check_ports(config: &Config) -> Result<(), Breach> {
    if !config.has_proxy {
        return Ok(());
    }
    if config.admin == config.listen {
        return Err(("admin", "it is the same as --listen; choose another port".to_owned()));
    }
    if config.bootstrap.iter().any(|broker| broker.address == config.listen.0) {
        let mend = format!("{} is gapwatch's own --listen address; name the brokers here", config.listen.0);
        return Err(("bootstrap", mend));
    }
    for (index, mapping) in config.map.iter().enumerate() {
        let earlier = &config.map[..index];
        if earlier.iter().any(|other| other.broker == mapping.broker) {
            return Err(("map", format!("{} is mapped twice; keep one entry", mapping.broker)));
        }
        if mapping.listen == config.admin.0 || earlier.iter().any(|other| other.listen == mapping.listen) {
            return Err(("map", format!("{} is used twice; give each broker a port of its own", mapping.listen)));
        }
    }
    Ok(())
}

/// What is allowed, but seldom meant.
pub(super) fn cautions(config: &Config) -> Vec<&'static str> {
    let unnamed = config.advertise.is_none() && config.sni_host.is_none();
    let cautions = [
        (
            config.listen.is_every_interface() && unnamed,
            "--advertise is not set, so each client is told the address at which its connection arrived; \
             behind NAT or a published container port, set it to the name that clients dial",
        ),
        (
            config.upstream_tls && config.tls_cert.is_none() && !config.listen.is_loopback(),
            "brokers are reached over TLS but clients are not, so their passwords and records travel in the clear; \
             set --tls-cert and --tls-key",
        ),
    ];
    cautions.into_iter().filter_map(|(applies, caution)| applies.then_some(caution)).collect()
}
