//! One connection to a broker: TCP, TLS, the login, and a request at a time. Errors are worded for the operator.

mod kerberos;
mod oauth;
mod sasl;

use std::io::{self, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::time::{Duration, Instant};

use bytes::{Buf, Bytes};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::messages::{ApiVersionsRequest, RequestHeader};
use kafka_protocol::protocol::StrBytes;
use openssl::ssl::{HandshakeError, SslConnector};

pub(super) use self::kerberos::{Credentials, Kerberos};
pub(super) use self::oauth::{Grant, TokenSource};
pub(super) use self::sasl::{Login, Password};
use crate::wire::{self, Address, Ask};

/// Any text, such as HTTP's, reads as a larger length.
const FRAME_BYTES_MAX: u32 = 1 << 30;

/// How to open a connection. It holds secrets, so it has no `Debug`.
pub(super) struct Dialer {
    pub client_id: String,
    /// For connecting, and for each read and write.
    pub timeout: Duration,
    pub tls: Option<Tls>,
    pub login: Option<Login>,
}

pub(super) struct Tls {
    pub connector: SslConnector,
    pub verifies_hostname: bool,
}

pub(super) struct Connection {
    stream: Box<dyn Stream>,
    client_id: StrBytes,
    versions: Vec<ApiVersion>,
    correlation_id: i32,
    /// Half way to when the broker ends the login's session, under `connections.max.reauth.ms`.
    renew_at: Option<Instant>,
}

trait Stream: Read + Write + Send {}

impl<T: Read + Write + Send> Stream for T {}

impl Dialer {
    pub fn dial(&self, address: &Address) -> Result<Connection, String> {
        let socket = self.open(address).map_err(|error| explain(&error))?;
        let stream: Box<dyn Stream> = match &self.tls {
            Some(tls) => tls.connect(&address.host, socket)?,
            None => Box::new(socket),
        };
        let client_id = text(&self.client_id);
        let mut connection = Connection { stream, client_id, versions: Vec::new(), correlation_id: 0, renew_at: None };
        connection.versions = connection.call_at(0, &ApiVersionsRequest::default())?.api_keys;
        if let Some(login) = &self.login {
            let lifetime = login.log_in(&mut connection, &address.host, self.timeout)?;
            connection.renew_at = lifetime.and_then(|lifetime| Instant::now().checked_add(lifetime / 2));
        }
        Ok(connection)
    }

    fn open(&self, address: &Address) -> io::Result<TcpStream> {
        let mut outcome = Err(io::ErrorKind::AddrNotAvailable.into());
        for candidate in (address.host.as_str(), address.port).to_socket_addrs()? {
            outcome = outcome.or_else(|_: io::Error| TcpStream::connect_timeout(&candidate, self.timeout));
        }
        let socket = outcome?;
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(self.timeout))?;
        socket.set_write_timeout(Some(self.timeout))?;
        Ok(socket)
    }
}

impl Tls {
    fn connect(&self, host: &str, socket: TcpStream) -> Result<Box<dyn Stream>, String> {
        let session = self.connector.configure().map_err(|error| error.to_string())?;
        match session.verify_hostname(self.verifies_hostname).connect(host, socket) {
            Ok(stream) => Ok(Box::new(stream)),
            Err(HandshakeError::WouldBlock(_)) => Err("no answer to the TLS handshake".into()),
            Err(error) => Err(format!("TLS: {error}")),
        }
    }
}

impl Connection {
    /// At the highest version that both sides have.
    pub fn call<R: Ask>(&mut self, request: &R) -> Result<R::Answer, String> {
        let offered = self.versions.iter().find(|api| api.api_key == R::KEY);
        let shared =
            offered.and_then(|api| R::VERSIONS.rev().find(|one| (api.min_version..=api.max_version).contains(one)));
        let name = wire::api_name(R::KEY);
        self.call_at(shared.ok_or_else(|| format!("the broker has no version of {name} that gapwatch knows"))?, request)
    }

    /// Sends a whole frame, and gives the whole frame that answers it.
    pub fn exchange(&mut self, request: &[u8]) -> Result<Vec<u8>, String> {
        self.stream.write_all(request).and_then(|()| read_frame(&mut self.stream)).map_err(|error| explain(&error))
    }

    pub fn is_due_for_renewal(&self) -> bool {
        self.renew_at.is_some_and(|time| Instant::now() >= time)
    }

    fn call_at<R: Ask>(&mut self, version: i16, request: &R) -> Result<R::Answer, String> {
        self.correlation_id = self.correlation_id.wrapping_add(1);
        let header = RequestHeader::default()
            .with_request_api_key(R::KEY)
            .with_request_api_version(version)
            .with_correlation_id(self.correlation_id)
            .with_client_id(Some(self.client_id.clone()));
        let name = wire::api_name(R::KEY);
        let mut frame = vec![0; 4];
        request.write(&header, &mut frame).ok_or_else(|| format!("{name} cannot be encoded"))?;
        let length = frame.len() as u32 - 4;
        frame[..4].copy_from_slice(&length.to_be_bytes());

        let mut answer = Bytes::from(self.exchange(&frame)?).slice(4..);
        let is_its_answer = answer.try_get_i32() == Ok(self.correlation_id);
        let answer = R::read(answer, version).filter(|_| is_its_answer);
        answer.ok_or_else(|| format!("its answer to {name} is not Kafka's"))
    }
}

/// With its length. Memory grows with what arrives, not with what is claimed.
pub(super) fn read_frame(stream: &mut impl Read) -> io::Result<Vec<u8>> {
    let mut prefix = [0; 4];
    stream.read_exact(&mut prefix)?;
    let length = u32::from_be_bytes(prefix);
    if matches!(prefix, [0x15, 3, ..]) {
        return Err(io::Error::other("it speaks TLS; set security.protocol to SSL or SASL_SSL"));
    } else if length > FRAME_BYTES_MAX {
        return Err(io::Error::other("it does not speak Kafka"));
    }
    let mut frame = prefix.to_vec();
    match stream.take(length.into()).read_to_end(&mut frame)? == length as usize {
        true => Ok(frame),
        false => Err(io::ErrorKind::UnexpectedEof.into()),
    }
}

/// An error code in words, such as "topic authorization failed".
pub(super) fn refusal(code: i16) -> Option<String> {
    let mut words = String::new();
    for c in format!("{:?}", ResponseError::try_from_code(code)?).chars() {
        words.extend((c.is_ascii_uppercase() && !words.is_empty()).then_some(' '));
        words.push(c.to_ascii_lowercase());
    }
    Some(words)
}

pub(super) fn text(text: &str) -> StrBytes {
    StrBytes::from_string(text.to_owned())
}

fn explain(error: &io::Error) -> String {
    match error.kind() {
        io::ErrorKind::WouldBlock | io::ErrorKind::TimedOut => "no answer within --timeout".into(),
        io::ErrorKind::UnexpectedEof => "it closed the connection".into(),
        _ => error.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_no_frame_is_named() {
        let said = |mut bytes: &[u8]| explain(&read_frame(&mut bytes).unwrap_err());
        assert!(said(b"\x15\x03\x03\x00\x02\x02\x50").contains("speaks TLS"));
        assert!(said(b"HTTP/1.1 400 Bad Request").contains("does not speak Kafka"));
        assert!(said(b"\x20\0\0\0short").contains("closed the connection"));
        assert_eq!(read_frame(&mut &b"\0\0\0\x01ab"[..]).unwrap(), b"\0\0\0\x01a");
        assert_eq!([0, 29].map(refusal), [None, Some("topic authorization failed".into())]);
    }
}
