//! Binding the ports that the operator configured.

use std::io::{self, ErrorKind};
use std::net::{SocketAddr, TcpListener, ToSocketAddrs};

use socket2::{Domain, Socket, Type};

use super::Layout;
use crate::wire::Address;

/// When a broker fails, all its clients reconnect at once.
const ACCEPT_BACKLOG: i32 = 4096;

#[derive(Debug, thiserror::Error)]
#[error("cannot listen on {address} for --{key}: {source}; {}", self.mend())]
pub struct BindError {
    key: &'static str,
    address: Address,
    source: io::Error,
}

impl BindError {
    fn mend(&self) -> &'static str {
        match self.source.kind() {
            ErrorKind::AddrInUse => "stop the program that holds the port, or choose another",
            ErrorKind::PermissionDenied => "choose a port above 1023",
            _ => "use an address of this machine, or 0.0.0.0; the name that clients dial goes in --advertise",
        }
    }
}

/// A listener on `address`, which the setting `key` named.
pub fn listen(key: &'static str, address: &Address) -> Result<TcpListener, BindError> {
    let attempt = || -> io::Result<TcpListener> {
        // Clients try a name's IPv4 address whatever else they try.
        let resolved = (address.host.as_str(), address.port).to_socket_addrs()?.min_by_key(SocketAddr::is_ipv6);
        bind(resolved.ok_or(ErrorKind::AddrNotAvailable)?)
    };
    attempt().map_err(|source| BindError { key, address: address.clone(), source })
}

pub(super) fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    socket.set_nonblocking(true)?;
    socket.bind(&address.into())?;
    socket.listen(ACCEPT_BACKLOG)?;
    Ok(socket.into())
}

/// The listen port and the port of each map entry, bound.
#[derive(Debug)]
pub struct Ports {
    pub(super) layout: Layout,
    pub(super) listen: SocketAddr,
    /// Missing if a map entry has taken the listen port over.
    pub(super) bootstrap: Option<TcpListener>,
    /// In the order of the layout's entries.
    pub(super) mapped: Vec<TcpListener>,
}

impl Ports {
    pub fn bind(layout: Layout) -> Result<Self, BindError> {
        let first = listen("listen", &layout.listen)?;
        let listen_address =
            first.local_addr().map_err(|source| BindError { key: "listen", address: layout.listen.clone(), source })?;
        let mut bootstrap = Some(first);
        let mut mapped = Vec::new();
        for mapping in &layout.maps {
            let shared = bootstrap.take_if(|_| mapping.listen == layout.listen);
            mapped.push(shared.map_or_else(|| listen("map", &mapping.listen), Ok)?);
        }
        Ok(Self { layout, listen: listen_address, bootstrap, mapped })
    }
}
