//! The two APIs that carry a SASL login. `sasl` reads their tokens.

use super::api::{Api, Handling, NEVER};
use super::layout::*;

const TOKEN: Field = BYTES.is(Role::Token);

pub const SASL_HANDSHAKE: Api = Api {
    key: 17,
    max: 1,
    flexible_since: NEVER,
    request: &[STRING.is(Role::Mechanism)],
    response: &[ERROR, STOP],
    handling: Handling::Handshake,
    ..Api::UNREAD
};

pub const SASL_AUTHENTICATE: Api = Api {
    key: 36,
    max: 2,
    flexible_since: 2,
    request: &[TOKEN],
    response: &[ERROR, STRING, TOKEN, INT64.since(1)],
    handling: Handling::Login,
    ..Api::UNREAD
};
