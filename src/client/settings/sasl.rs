//! The SASL login, from Java's `sasl.jaas.config` or from librdkafka's keys.

use std::path::Path;

use serde_json::{Map, Value};

use super::{Properties, tls};
use crate::client::connection::{Credentials, Grant, Kerberos, Login, Password, TokenSource};
use crate::properties::Login as Jaas;

const SUPPORTED: &str = "GSSAPI, PLAIN, SCRAM-SHA-256, SCRAM-SHA-512 and OAUTHBEARER";
const DEFAULT_KEYTAB: &str = "/etc/krb5.keytab";

pub(super) fn login(file: &mut Properties, warnings: &mut Vec<String>) -> Result<Login, String> {
    let jaas = file.take("sasl.jaas.config")?.map(|entry| entry.parse::<Jaas>()).transpose();
    let jaas = &mut jaas
        .map_err(|error| format!("sasl.jaas.config: {error}"))?
        .unwrap_or(Jaas { module: String::new(), options: Default::default() });
    let named = file.take("sasl.mechanism")?.or(file.take("sasl.mechanisms")?).map(|name| name.to_ascii_uppercase());
    let mechanism = match (named.as_deref(), jaas.module.as_str()) {
        (Some(named), _) => named,
        (None, "PlainLoginModule") => "PLAIN",
        (None, "OAuthBearerLoginModule") => "OAUTHBEARER",
        (None, "Krb5LoginModule" | "") if !file.rest.contains_key("sasl.password") => "GSSAPI",
        (None, _) => return Err(format!("set sasl.mechanism; gapwatch has {SUPPORTED}")),
    };
    match mechanism {
        "PLAIN" => password(file, jaas).map(Login::Plain),
        "SCRAM-SHA-256" => password(file, jaas).map(Login::Scram256),
        "SCRAM-SHA-512" => password(file, jaas).map(Login::Scram512),
        "OAUTHBEARER" => bearer(file, jaas).map(Login::Bearer),
        "GSSAPI" => kerberos(file, jaas, warnings).map(Login::Kerberos),
        _ => Err(format!("this sasl.mechanism is not supported; gapwatch has {SUPPORTED}")),
    }
}

fn password(file: &mut Properties, jaas: &mut Jaas) -> Result<Password, String> {
    if is_on(jaas, "tokenauth") {
        return Err("sasl.jaas.config: gapwatch cannot log in with a delegation token (tokenauth)".into());
    }
    let mut take = |name: &str| {
        file.take(&format!("sasl.{name}"))?.or(jaas.options.remove(name)).ok_or_else(|| {
            format!(
                "the login has no {name}: set it in sasl.jaas.config, where each line but the last must end in a \
                 backslash, or as sasl.{name}"
            )
        })
    };
    Ok(Password { username: take("username")?, password: take("password")? })
}

fn kerberos(file: &mut Properties, jaas: &mut Jaas, warnings: &mut Vec<String>) -> Result<Kerberos, String> {
    if file.rest.contains_key("sasl.kerberos.kinit.cmd") {
        warnings.push("sasl.kerberos.kinit.cmd is not run: tickets come from the keytab, or from the cache".into());
    }
    let java_keytab = is_on(jaas, "useKeyTab").then(|| jaas.options.remove("keyTab").unwrap_or(DEFAULT_KEYTAB.into()));
    let keytab = file.take("sasl.kerberos.keytab")?.or(java_keytab);
    let keytab = keytab.as_deref().map(|name| name.trim_start_matches("FILE:").trim_start_matches("file:"));
    let credentials = match keytab.map(|path| (path, std::fs::File::open(Path::new(path)))) {
        Some((path, Ok(_))) => Credentials::Keytab(format!("FILE:{path}")),
        Some((path, Err(error))) if !is_on(jaas, "useTicketCache") => {
            return Err(format!("the keytab {path}: cannot read it: {error}"));
        }
        _ => Credentials::Cache(jaas.options.remove("ticketCache")),
    };
    let service = file.take("sasl.kerberos.service.name")?.or(jaas.options.remove("serviceName"));
    let principal = file.take("sasl.kerberos.principal")?.or(jaas.options.remove("principal"));
    Ok(Kerberos { service: service.unwrap_or("kafka".into()), principal, credentials })
}

fn bearer(file: &mut Properties, jaas: &mut Jaas) -> Result<TokenSource, String> {
    let listed = file.take("sasl.oauthbearer.extensions")?.unwrap_or_default();
    let listed = listed.split(',').filter_map(|pair| pair.trim().split_once('='));
    let options = options_under(jaas, "extension_").chain(options_under(jaas, "unsecuredLoginExtension_"));
    let mut extensions: Vec<_> = listed.chain(options).map(|(name, value)| (name.into(), value.into())).collect();
    let Some(url) = file.take("sasl.oauthbearer.token.endpoint.url")? else {
        let claims = unsecured_claims(file, jaas, &mut extensions)?;
        return Ok(TokenSource::new(Grant::Unsecured(claims), extensions));
    };
    if let Some(path) = url.strip_prefix("file://").or(url.strip_prefix("file:")) {
        return Ok(TokenSource::new(Grant::File(path.into()), extensions));
    }

    let mut credential = |name: &str, option: &str| {
        let newer = file.take(&format!("sasl.oauthbearer.client.credentials.client.{name}"))?;
        newer.or(file.take(&format!("sasl.oauthbearer.client.{name}"))?).or(jaas.options.remove(option)).ok_or_else(
            || format!("the login has no {option}: set it in sasl.jaas.config, or as sasl.oauthbearer.client.{name}"),
        )
    };
    let grant = Grant::ClientCredentials {
        url,
        id: credential("id", "clientId")?,
        secret: credential("secret", "clientSecret")?,
        scope: file.take("sasl.oauthbearer.scope")?.or(jaas.options.remove("scope")),
        ca: (file.take("https.ca.location")?.or(jaas.options.remove("ssl.truststore.location")))
            .map(|path| tls::authorities(&path, jaas.options.get("ssl.truststore.password").map(String::as_str)))
            .transpose()?,
    };
    Ok(TokenSource::new(grant, extensions))
}

fn unsecured_claims(
    file: &mut Properties,
    jaas: &Jaas,
    extensions: &mut Vec<(String, String)>,
) -> Result<Map<String, Value>, String> {
    let mut claims: Map<_, _> =
        options_under(jaas, "unsecuredLoginStringClaim_").map(|(name, value)| (name.into(), value.into())).collect();
    let native = file.take("sasl.oauthbearer.config")?.unwrap_or_default();
    let native = native.split_whitespace().filter_map(|pair| pair.split_once('='));
    let setting = |wanted: &str| native.clone().find_map(|(name, value)| (name == wanted).then_some(value));
    if let Some(principal) = setting("principal") {
        claims.insert(setting("principalClaimName").unwrap_or("sub").into(), principal.into());
    }
    if let Some(scope) = setting("scope") {
        claims.insert(setting("scopeClaimName").unwrap_or("scope").into(), scope.split(',').collect());
    }
    extensions.extend(native.filter_map(|(name, value)| Some((name.strip_prefix("extension_")?.into(), value.into()))));
    match claims.is_empty() {
        true => {
            Err("OAUTHBEARER needs sasl.oauthbearer.token.endpoint.url: an https: endpoint, or a file: with a token"
                .into())
        }
        false => Ok(claims),
    }
}

fn options_under<'a>(jaas: &'a Jaas, prefix: &'a str) -> impl Iterator<Item = (&'a str, &'a str)> {
    jaas.options.iter().filter_map(move |(name, value)| Some((name.strip_prefix(prefix)?, value.as_str())))
}

fn is_on(jaas: &Jaas, option: &str) -> bool {
    jaas.options.get(option).is_some_and(|value| value.eq_ignore_ascii_case("true"))
}
