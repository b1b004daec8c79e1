//! `check --connect`: whether a broker answers ApiVersions when it is dialled as the proxy would dial it.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::timeout;

use super::{Tls, upstream};
use crate::tls;
use crate::wire::Address;

/// Version 0, which every broker answers before a login, with the correlation id 1.
const API_VERSIONS: &[u8] = b"\0\0\0\x18\0\x12\0\0\0\0\0\x01\0\x0egapwatch-check";
const TLS_ALERT_RECORD: u8 = 0x15;

/// Each step has the time `allowed`. The error says what to mend.
pub async fn probe(broker: &Address, tls: &Tls, allowed: Duration) -> Result<(), String> {
    let socket = upstream::open(broker, allowed).await.map_err(|error| error.to_string())?;
    let silent = |_| "it took the connection, but did not answer within --connect-timeout".to_owned();
    let Some(base) = &tls.brokers else {
        return match timeout(allowed, ask(socket)).await.map_err(silent)? {
            Ok([TLS_ALERT_RECORD, 3, ..]) => Err("it speaks TLS; set --upstream-tls".to_owned()),
            Ok(answer) => judge(answer),
            Err(error) => Err(format!("it hung up ({error}); if it is a TLS listener, set --upstream-tls")),
        };
    };
    let config = match &tls.identities {
        Some(keeper) => Arc::new(keeper.current().config_for_trial(&base.current())),
        None => base.current(),
    };
    let exchange = async {
        let stream =
            upstream::secure(socket, broker, config, Duration::MAX).await.map_err(|error| error.to_string())?;
        // In TLS 1.3 a broker refuses a client's certificate only after the client's handshake has ended.
        let refused = |error: io::Error| match error.kind() {
            io::ErrorKind::InvalidData => format!("TLS failed: {}", tls::explain_broker_error(&error)),
            _ => {
                format!("it hung up after the TLS handshake ({error}); it may want a client certificate that it trusts")
            }
        };
        judge(ask(stream).await.map_err(refused)?)
    };
    timeout(allowed, exchange).await.map_err(silent)?
}

/// The first seven bytes of the answer, which are the whole of a TLS alert.
async fn ask(mut stream: impl AsyncRead + AsyncWrite + Unpin) -> io::Result<[u8; 7]> {
    stream.write_all(API_VERSIONS).await?;
    stream.flush().await?;
    let mut answer = [0; 7];
    stream.read_exact(&mut answer).await.map(|_| answer)
}

fn judge(answer: [u8; 7]) -> Result<(), String> {
    match answer {
        [0, _, _, _, 0, 0, 0] => Ok(()),
        _ => Err("what answers there is not a Kafka broker".to_owned()),
    }
}
