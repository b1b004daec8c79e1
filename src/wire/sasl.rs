//! Follows a SASL login without taking part in it, to learn its framing and the principal. No token is kept.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde::Deserialize;

use super::names;
use super::stream::Head;
use crate::event::Name;

/// How an ASN.1 GSS-API token begins. No API key does.
const GSSAPI_OPENING: u8 = 0x60;
/// Well above the 20 that RFC 4422 allows.
const MECHANISM_BYTES_MAX: usize = 64;

/// The client's side of the latest login.
#[derive(Default)]
pub struct Login {
    mechanism_name: Name,
    attempt: Attempt,
    /// A handshake has been sent, and no token yet.
    fresh: bool,
    /// Tokens travel without Kafka headers, as after handshake v0.
    raw: bool,
    /// How it would have failed, if the connection ended now.
    failure: Option<FailedLogin>,
    /// A listener with SASL closes the connection then. On any other, what passed for a raw token was a request.
    pub was_not_offered: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FailedLogin {
    pub mechanism: Name,
    pub setback: Setback,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Setback {
    /// The broker's listener does not have the mechanism.
    NotOffered,
    /// No token was sent, or the first got no reply.
    Unanswered,
    Refused,
}

/// Who a client says that it is.
#[derive(Clone, Default)]
pub struct Attempt {
    mechanism: Mechanism,
    claimed: Option<Name>,
}

#[derive(Clone, Copy, Default)]
enum Mechanism {
    Plain,
    Scram,
    OAuthBearer,
    #[default]
    Other,
}

impl Login {
    /// A handshake, at the start or to authenticate again.
    pub fn begin(&mut self, mechanism: &str, version: i16) {
        let mechanism_name = names::bounded(mechanism.as_bytes(), MECHANISM_BYTES_MAX);
        let mechanism = match mechanism {
            "PLAIN" => Mechanism::Plain,
            "OAUTHBEARER" => Mechanism::OAuthBearer,
            name if name.starts_with("SCRAM-") => Mechanism::Scram,
            _ => Mechanism::Other,
        };
        let attempt = Attempt { mechanism, claimed: None };
        *self = Self { mechanism_name, attempt, fresh: true, raw: version == 0, failure: None, ..*self };
        self.suffer(Setback::Unanswered);
    }

    pub fn note_not_offered(&mut self) {
        *self = Self { mechanism_name: self.mechanism_name.clone(), was_not_offered: true, ..Self::default() };
        self.suffer(Setback::NotOffered);
    }

    /// The broker's reply to a token.
    pub fn note_reply(&mut self, is_ok: bool) {
        if is_ok { self.failure = None } else { self.suffer(Setback::Refused) }
    }

    fn suffer(&mut self, setback: Setback) {
        self.failure = Some(FailedLogin { mechanism: self.mechanism_name.clone(), setback });
    }

    pub fn failure(&self) -> Option<&FailedLogin> {
        self.failure.as_ref()
    }

    /// Whether a client's frame is a raw token.
    ///
    /// Nothing marks the last one. But a request's key and version each begin with a zero byte, and no mechanism's token
    /// does after the first.
    pub fn takes_raw(&mut self, head: &Head) -> bool {
        let is_request = matches!(head.bytes(), [0, _, 0, _, _, _, _, _]);
        // Old GSSAPI clients send no handshake.
        let skips_handshake = head.opens && head.bytes().first() == Some(&GSSAPI_OPENING);
        self.raw = skips_handshake || (self.raw && (self.fresh || !is_request));
        self.raw
    }

    /// Reads a token from the client. Each mechanism names the user in its first.
    pub fn read(&mut self, token: &[u8], name_limit: usize) -> Attempt {
        if std::mem::take(&mut self.fresh) {
            let user = str::from_utf8(token).ok().and_then(|token| match self.attempt.mechanism {
                Mechanism::Plain => plain_user(token),
                Mechanism::Scram => scram_user(token),
                Mechanism::OAuthBearer => bearer_subject(token),
                Mechanism::Other => None,
            });
            let user = user.filter(|user| !user.is_empty());
            self.attempt.claimed = user.map(|user| names::bounded(user.as_bytes(), name_limit));
        }
        self.attempt.clone()
    }
}

impl Attempt {
    /// The principal, if a reply that carries no error and begins like this completes the login.
    pub fn accepted(self, reply: &[u8]) -> Option<Name> {
        self.claimed.filter(|_| match self.mechanism {
            // OAUTHBEARER refuses with a JSON challenge and no error code.
            Mechanism::Plain | Mechanism::OAuthBearer => reply.is_empty(),
            Mechanism::Scram => reply.starts_with(b"v="),
            Mechanism::Other => false,
        })
    }
}

/// RFC 4616: an optional identity to act as, the user and the password, with NUL between them.
fn plain_user(token: &str) -> Option<String> {
    let mut parts = token.split('\0');
    match (parts.nth(1), parts.next(), parts.next()) {
        (Some(user), Some(_password), None) => Some(user.to_owned()),
        _ => None,
    }
}

/// RFC 5802: two fields of GS2 header, then `n=user`, the nonce and extensions.
fn scram_user(token: &str) -> Option<String> {
    let mut fields = token.split(',').skip(2);
    let user = fields.next()?.strip_prefix("n=")?;
    // With a delegation token, the name is the token's id, and only the broker knows its owner.
    let delegated = fields.any(|field| field.eq_ignore_ascii_case("tokenauth=true"));
    (!delegated).then(|| user.replace("=2C", ",").replace("=3D", "="))
}

/// RFC 7628: the `sub` claim of the bearer token, where that is a JWT.
fn bearer_subject(token: &str) -> Option<String> {
    #[derive(Deserialize)]
    struct Claims {
        sub: String,
    }

    let (_scheme, bearer) = token.split('\x01').find_map(|pair| pair.strip_prefix("auth="))?.split_once(' ')?;
    let claims = URL_SAFE_NO_PAD.decode(bearer.split('.').nth(1)?.trim_end_matches('=')).ok()?;
    serde_json::from_slice::<Claims>(&claims).ok().map(|claims| claims.sub)
}
