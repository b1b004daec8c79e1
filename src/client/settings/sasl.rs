//! The SASL login, from Java's `sasl.jaas.config` or from librdkafka's keys.

use rdkafka::ClientConfig;

use super::Properties;
use crate::client::oauth::{Grant, TokenSource};
use crate::properties::Login;

const SUPPORTED: &str = "PLAIN, SCRAM-SHA-256, SCRAM-SHA-512 and OAUTHBEARER";

/// Gives the source of tokens, where the login needs one.
pub(super) fn apply(file: &mut Properties, config: &mut ClientConfig) -> Result<Option<TokenSource>, String> {
    let login = file.take("sasl.jaas.config").map(|entry| entry.parse::<Login>()).transpose();
    let mut login = login
        .map_err(|error| format!("sasl.jaas.config: {error}"))?
        .unwrap_or(Login { module: String::new(), options: Default::default() });
    let named = file.take("sasl.mechanism").or(file.take("sasl.mechanisms")).map(|name| name.to_ascii_uppercase());
    let mechanism = match (named.as_deref(), login.module.as_str()) {
        (Some(named), _) => named,
        (None, "PlainLoginModule") => "PLAIN",
        (None, "OAuthBearerLoginModule") => "OAUTHBEARER",
        (None, _) => return Err(format!("set sasl.mechanism; gapwatch has {SUPPORTED}, and no Kerberos")),
    };
    config.set("sasl.mechanism", mechanism);
    match mechanism {
        "PLAIN" | "SCRAM-SHA-256" | "SCRAM-SHA-512" => password(file, &mut login, config).map(|()| None),
        "OAUTHBEARER" => bearer(file, &mut login, config),
        _ => Err(format!("this sasl.mechanism is not supported; gapwatch has {SUPPORTED}")),
    }
}

fn password(file: &mut Properties, login: &mut Login, config: &mut ClientConfig) -> Result<(), String> {
    if login.options.get("tokenauth").is_some_and(|on| on.eq_ignore_ascii_case("true")) {
        return Err("sasl.jaas.config: librdkafka cannot log in with a delegation token (tokenauth)".into());
    }
    for name in ["username", "password"] {
        let key = format!("sasl.{name}");
        let value = file.take(&key).or(login.options.remove(name)).ok_or_else(|| {
            format!(
                "the login has no {name}: set it in sasl.jaas.config, where each line but the last must end in a \
                 backslash, or as {key}"
            )
        })?;
        config.set(key, value);
    }
    Ok(())
}

fn bearer(file: &mut Properties, login: &mut Login, config: &mut ClientConfig) -> Result<Option<TokenSource>, String> {
    file.take("sasl.oauthbearer.method");
    let Some(url) = file.take("sasl.oauthbearer.token.endpoint.url") else {
        return unsecured(file, login, config).map(|()| None);
    };
    let listed = file.take("sasl.oauthbearer.extensions").unwrap_or_default();
    let listed = listed.split(',').filter_map(|pair| pair.trim().split_once('='));
    let options = login.options.iter().filter_map(|(name, value)| Some((name.strip_prefix("extension_")?, &**value)));
    let extensions = listed.chain(options).map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
    if let Some(path) = url.strip_prefix("file://").or(url.strip_prefix("file:")) {
        return Ok(Some(TokenSource { grant: Grant::File(path.into()), extensions }));
    }

    let mut credential = |name: &str, option: &str| {
        let newer = file.take(&format!("sasl.oauthbearer.client.credentials.client.{name}"));
        newer.or(file.take(&format!("sasl.oauthbearer.client.{name}"))).or(login.options.remove(option)).ok_or_else(
            || format!("the login has no {option}: set it in sasl.jaas.config, or as sasl.oauthbearer.client.{name}"),
        )
    };
    let grant = Grant::ClientCredentials {
        url,
        id: credential("id", "clientId")?,
        secret: credential("secret", "clientSecret")?,
        scope: file.take("sasl.oauthbearer.scope").or(login.options.remove("scope")),
        ca: file.take("https.ca.location").or(login.options.remove("ssl.truststore.location")).map(Into::into),
    };
    Ok(Some(TokenSource { grant, extensions }))
}

/// The unsigned tokens of development clusters, which librdkafka makes itself.
fn unsecured(file: &mut Properties, login: &Login, config: &mut ClientConfig) -> Result<(), String> {
    let claim_name = login.options.get("unsecuredLoginPrincipalClaimName").map_or("sub", String::as_str);
    let principal = login.options.get(&format!("unsecuredLoginStringClaim_{claim_name}"));
    let claims = file
        .take("sasl.oauthbearer.config")
        .or(principal.map(|principal| format!("principalClaimName={claim_name} principal={principal}")))
        .ok_or("OAUTHBEARER needs sasl.oauthbearer.token.endpoint.url: an https: endpoint, or a file: with a token")?;
    config.set("enable.sasl.oauthbearer.unsecure.jwt", "true").set("sasl.oauthbearer.config", claims);
    Ok(())
}
