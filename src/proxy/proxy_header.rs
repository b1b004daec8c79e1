//! The PROXY protocol, versions 1 and 2, by which a load balancer names the client.

use std::net::SocketAddr;

use ppp::{v1, v2};
use tokio::io::{AsyncRead, AsyncReadExt};

use super::close::Close;
use crate::wire::Side;

const V1_BYTES_MAX: usize = 107;
const V2_FIXED_BYTES: usize = 16;
/// Room for the extensions that cloud load balancers add.
const V2_BYTES_MAX: usize = 4096;
const MALFORMED: Close = Close::ProxyHeader("its PROXY header is malformed");

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Ends {
    pub(super) client: SocketAddr,
    pub(super) dialled: SocketAddr,
}

/// Reads the header and not a byte more. A balancer's own health check names no ends.
pub(super) async fn read(socket: &mut (impl AsyncRead + Unpin)) -> Result<Option<Ends>, Close> {
    let mut header = Vec::new();
    read_more(socket, &mut header, 6).await?;
    if header == b"PROXY " {
        while !header.ends_with(b"\n") && header.len() < V1_BYTES_MAX {
            read_more(socket, &mut header, 1).await?;
        }
        return parse_text(&header);
    }
    if !v2::PROTOCOL_PREFIX.starts_with(&header) {
        return Err(Close::ProxyHeader("it sent no PROXY header; turn that on in the load balancer"));
    }
    read_more(socket, &mut header, V2_FIXED_BYTES - 6).await?;
    let rest = usize::from(u16::from_be_bytes([header[14], header[15]]));
    if rest > V2_BYTES_MAX {
        return Err(Close::ProxyHeader("its PROXY header is longer than 4 KiB"));
    }
    read_more(socket, &mut header, rest).await?;
    parse_binary(&header)
}

async fn read_more(socket: &mut (impl AsyncRead + Unpin), header: &mut Vec<u8>, count: usize) -> Result<(), Close> {
    let have = header.len();
    header.resize(have + count, 0);
    socket.read_exact(&mut header[have..]).await.map(drop).map_err(|error| Close::from_io(Side::Client, error))
}

macro_rules! ends {
    ($addresses:expr) => {
        Some(Ends {
            client: ($addresses.source_address, $addresses.source_port).into(),
            dialled: ($addresses.destination_address, $addresses.destination_port).into(),
        })
    };
}

fn parse_text(header: &[u8]) -> Result<Option<Ends>, Close> {
    if !header.is_ascii() {
        return Err(MALFORMED);
    }
    Ok(match v1::Header::try_from(header).map_err(|_| MALFORMED)?.addresses {
        v1::Addresses::Tcp4(addresses) => ends!(addresses),
        v1::Addresses::Tcp6(addresses) => ends!(addresses),
        v1::Addresses::Unknown => None,
    })
}

fn parse_binary(header: &[u8]) -> Result<Option<Ends>, Close> {
    let header = v2::Header::try_from(header).map_err(|_| MALFORMED)?;
    Ok(match (header.command, header.addresses) {
        (v2::Command::Proxy, v2::Addresses::IPv4(addresses)) => ends!(addresses),
        (v2::Command::Proxy, v2::Addresses::IPv6(addresses)) => ends!(addresses),
        _ => None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const TEXT: &[u8] = b"PROXY TCP4 192.0.2.7 192.0.2.1 5000 9092\r\n";
    const BINARY: &[u8] = b"\r\n\r\n\0\r\nQUIT\n\x21\x11\0\x10\xc0\0\x02\x07\xc0\0\x02\x01\x13\x88\x23\x84\x04\0\x01x";

    #[tokio::test]
    async fn both_versions_name_the_client_and_leave_the_payload() {
        for header in [TEXT, BINARY] {
            let stream = [header, b"payload"].concat();
            let mut rest = stream.as_slice();
            let ends = read(&mut rest).await.unwrap().unwrap();
            assert_eq!(format!("{} {}", ends.client, ends.dialled), "192.0.2.7:5000 192.0.2.1:9092");
            assert_eq!(rest, b"payload");
        }
    }

    #[tokio::test]
    async fn a_health_check_names_nobody() {
        for mut header in [&b"PROXY UNKNOWN\r\n"[..], b"\r\n\r\n\0\r\nQUIT\n\x20\0\0\0"] {
            assert_eq!(read(&mut header).await.unwrap(), None);
        }
    }

    #[tokio::test]
    async fn a_cut_header_is_refused_and_a_damaged_one_never_panics() {
        for header in [TEXT, BINARY] {
            for at in 0..header.len() {
                assert!(read(&mut &header[..at]).await.is_err());
                for byte in 0..=255 {
                    let mut damaged = [header, &[b'\r'; 200]].concat();
                    damaged[at] = byte;
                    let _ = read(&mut damaged.as_slice()).await;
                }
            }
        }
    }
}
