//! The client's side of SASL.

use std::num::NonZero;
use std::time::Duration;

use aws_lc_rs::{digest, hmac, pbkdf2};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use kafka_protocol::messages::{SaslAuthenticateRequest, SaslHandshakeRequest};

use super::{Connection, Kerberos, TokenSource, refusal, text};

/// Kafka allows 16,384. A peer that asks for far more would only hold the thread.
const SCRAM_ITERATIONS_MAX: u32 = 1 << 20;

pub(in crate::client) enum Login {
    Plain(Password),
    Scram256(Password),
    Scram512(Password),
    Bearer(TokenSource),
    Kerberos(Kerberos),
}

pub(in crate::client) struct Password {
    pub username: String,
    pub password: String,
}

/// Sends one message, and gives the broker's.
pub(super) type Step<'a> = dyn FnMut(&[u8]) -> Result<Vec<u8>, String> + 'a;

impl Login {
    pub fn mechanism(&self) -> &'static str {
        match self {
            Self::Plain(_) => "PLAIN",
            Self::Scram256(_) => "SCRAM-SHA-256",
            Self::Scram512(_) => "SCRAM-SHA-512",
            Self::Bearer(_) => "OAUTHBEARER",
            Self::Kerberos(_) => "GSSAPI",
        }
    }

    /// Gives the session's lifetime, if it has one.
    pub(super) fn log_in(
        &self,
        connection: &mut Connection,
        host: &str,
        timeout: Duration,
    ) -> Result<Option<Duration>, String> {
        let mechanism = self.mechanism();
        let answer = connection.call(&SaslHandshakeRequest::default().with_mechanism(text(mechanism)))?;
        if answer.error_code != 0 {
            return Err(match answer.mechanisms.iter().map(|name| name.as_str()).collect::<Vec<_>>().join(", ") {
                offered if offered.is_empty() => "this port takes no SASL login".into(),
                offered => format!("the broker has no {mechanism}, but {offered}"),
            });
        }
        let mut lifetime = None;
        let step: &mut Step<'_> = &mut |message| {
            let request = SaslAuthenticateRequest::default().with_auth_bytes(message.to_vec().into());
            let answer = connection.call(&request)?;
            if let Some(words) = refusal(answer.error_code) {
                return Err(answer.error_message.map_or(words, |message| message.to_string()));
            }
            lifetime = u64::try_from(answer.session_lifetime_ms).ok().filter(|ms| *ms > 0).map(Duration::from_millis);
            Ok(answer.auth_bytes.into())
        };
        match self {
            Self::Plain(Password { username, password }) => {
                step(format!("\0{username}\0{password}").as_bytes()).map(drop)
            }
            Self::Scram256(user) => scram(user, &nonce()?, pbkdf2::PBKDF2_HMAC_SHA256, hmac::HMAC_SHA256, step),
            Self::Scram512(user) => scram(user, &nonce()?, pbkdf2::PBKDF2_HMAC_SHA512, hmac::HMAC_SHA512, step),
            Self::Bearer(source) => bearer(source, timeout, step),
            Self::Kerberos(kerberos) => kerberos.log_in(host, step),
        }
        .map_err(|reason| format!("the {mechanism} login failed: {reason}"))?;
        Ok(lifetime)
    }
}

/// RFC 5802. Kafka takes the password's UTF-8 as it is, with no SASLprep.
fn scram(
    user: &Password,
    nonce: &str,
    derivation: pbkdf2::Algorithm,
    hash: hmac::Algorithm,
    step: &mut Step<'_>,
) -> Result<(), String> {
    let first = format!("n={},r={nonce}", user.username.replace('=', "=3D").replace(',', "=2C"));
    let challenge = String::from_utf8_lossy(&step(format!("n,,{first}").as_bytes())?).into_owned();
    let field = |name: &str| challenge.split(',').find_map(|field| field.strip_prefix(name));
    let (Some(nonces), Some(salt), Some(iterations)) = (
        field("r=").filter(|nonces| nonces.starts_with(nonce)),
        field("s=").and_then(|salt| STANDARD.decode(salt).ok()),
        field("i=").and_then(|count| count.parse::<NonZero<u32>>().ok()).filter(|n| n.get() <= SCRAM_ITERATIONS_MAX),
    ) else {
        return Err("the broker's challenge is malformed".into());
    };

    let mut salted = vec![0; hash.digest_algorithm().output_len()];
    pbkdf2::derive(derivation, iterations, &salt, user.password.as_bytes(), &mut salted);
    let sign = |key: &[u8], message: &str| hmac::sign(&hmac::Key::new(hash, key), message.as_bytes()).as_ref().to_vec();
    let last = format!("c=biws,r={nonces}");
    let transcript = format!("{first},{challenge},{last}");
    let key = sign(&salted, "Client Key");
    let signature = sign(digest::digest(hash.digest_algorithm(), &key).as_ref(), &transcript);
    let proof: Vec<u8> = key.iter().zip(signature).map(|(key, signature)| key ^ signature).collect();

    let verdict = step(format!("{last},p={}", STANDARD.encode(proof)).as_bytes())?;
    let expected = format!("v={}", STANDARD.encode(sign(&sign(&salted, "Server Key"), &transcript)));
    match verdict.split(|byte| *byte == b',').next() == Some(expected.as_bytes()) {
        true => Ok(()),
        false => Err("the broker did not prove that it knows the password".into()),
    }
}

fn nonce() -> Result<String, String> {
    let random = aws_lc_rs::rand::generate::<[u8; 24]>(&aws_lc_rs::rand::SystemRandom::new());
    Ok(STANDARD.encode(random.map_err(|_| "the system gave no random bytes")?.expose()))
}

/// RFC 7628. A broker that refuses a token first says why, as a challenge.
fn bearer(source: &TokenSource, timeout: Duration, step: &mut Step<'_>) -> Result<(), String> {
    let token = source.token(timeout).map_err(|reason| format!("cannot get a token: {reason}"))?;
    let extensions: String = source.extensions.iter().map(|(name, value)| format!("{name}={value}\x01")).collect();
    match &step(format!("n,,\x01auth=Bearer {token}\x01{extensions}\x01").as_bytes())?[..] {
        [] => Ok(()),
        why => {
            source.forget();
            Err(String::from_utf8_lossy(why).into())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// With the values of RFC 7677's example.
    #[test]
    fn scram_proves_the_password_and_demands_the_same() {
        let nonces = "rOprNGfwEbeRWgbNEkqO%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0";
        let run = |verdict: &str| {
            let mut answers = vec![verdict.to_owned(), format!("r={nonces},s=W22ZaJ0SNY7soEsUEjb6gQ==,i=4096")];
            let mut last = Vec::new();
            let user = Password { username: "user".into(), password: "pencil".into() };
            let outcome = scram(&user, &nonces[..20], pbkdf2::PBKDF2_HMAC_SHA256, hmac::HMAC_SHA256, &mut |message| {
                last = message.to_vec();
                Ok(answers.pop().unwrap().into())
            });
            assert!(last.ends_with(b",p=dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ="));
            outcome.is_ok()
        };
        assert!(run("v=6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4="));
        assert!(!run("v=AAAA"));
    }
}
