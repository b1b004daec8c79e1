//! A bare Kafka connection.

use std::io::{self, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::sync::Arc;

use bytes::Buf;
use rustls::{ClientConfig, ClientConnection, StreamOwned};

use crate::PATIENCE;
use crate::broker::{ECHO, METADATA, WHO};

/// As brokers do, a larger frame is refused.
const FRAME_BYTES_MAX: usize = 100 << 20;

pub struct Client<S = TcpStream>(pub S);

impl Client {
    pub fn connect(port: u16) -> Self {
        let socket = TcpStream::connect(("127.0.0.1", port)).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.set_nodelay(true).unwrap();
        Self(socket)
    }

    pub fn secure(self, config: &Arc<ClientConfig>, name: &str) -> Client<StreamOwned<ClientConnection, TcpStream>> {
        let tls = ClientConnection::new(Arc::clone(config), name.to_owned().try_into().unwrap()).unwrap();
        Client(StreamOwned::new(tls, self.0))
    }
}

impl<S: Read + Write> Client<S> {
    pub fn send(&mut self, key: i16, body: &[u8]) {
        self.0.write_all(&request(key, body)).unwrap();
    }

    pub fn receive(&mut self) -> Vec<u8> {
        read_frame(&mut self.0).unwrap().split_off(4)
    }

    pub fn call(&mut self, key: i16, body: &[u8]) -> Vec<u8> {
        self.send(key, body);
        self.receive()
    }

    /// False if the connection is closed instead.
    pub fn is_served(&mut self) -> bool {
        match self.0.write_all(&request(ECHO, b"ping")).and_then(|()| read_frame(&mut self.0)) {
            Ok(frame) => assert_eq!(&frame[4..], b"ping"),
            Err(error) if error.kind() == ErrorKind::WouldBlock => panic!("neither answered nor closed"),
            Err(_) => return false,
        }
        true
    }

    /// Fails if anything but the end arrives.
    #[track_caller]
    pub fn await_close(&mut self) {
        let outcome = self.0.read(&mut [0]).map_err(|error| error.kind());
        assert!(matches!(outcome, Ok(0) | Err(ErrorKind::ConnectionReset)), "{outcome:?}");
    }

    /// The port of the broker that answers.
    pub fn reaches(&mut self) -> u16 {
        self.call(WHO, b"").as_slice().get_u16()
    }

    /// The hosts and ports that Metadata gives.
    pub fn brokers(&mut self) -> Vec<(String, u16)> {
        let answer = self.call(METADATA, &[0; 4]);
        let mut rest = answer.as_slice();
        let count = rest.get_i32();
        let mut broker = || {
            let (_node, length) = (rest.get_i32(), rest.get_u16());
            let host = String::from_utf8(rest.copy_to_bytes(length.into()).to_vec()).unwrap();
            let (port, _rack) = (rest.get_i32(), rest.get_i16());
            (host, port as u16)
        };
        (0..count).map(|_| broker()).collect()
    }

    pub fn broker_ports(&mut self) -> Vec<u16> {
        self.brokers().into_iter().map(|(_, port)| port).collect()
    }
}

/// At version 1 for Metadata, and otherwise 3.
pub fn request(key: i16, body: &[u8]) -> Vec<u8> {
    let version = if key == METADATA { 1 } else { 3 };
    framed(&[&key.to_be_bytes(), &[0, version, 0, 0, 0, 1], &string("test"), body])
}

pub fn string(text: &str) -> Vec<u8> {
    [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat()
}

pub fn framed(parts: &[&[u8]]) -> Vec<u8> {
    let content = parts.concat();
    [&(content.len() as u32).to_be_bytes()[..], &content].concat()
}

pub fn read_frame(socket: &mut impl Read) -> io::Result<Vec<u8>> {
    let mut length = [0; 4];
    socket.read_exact(&mut length)?;
    let length = u32::from_be_bytes(length) as usize;
    if length > FRAME_BYTES_MAX {
        return Err(ErrorKind::InvalidData.into());
    }
    let mut frame = vec![0; length];
    socket.read_exact(&mut frame).map(|()| frame)
}
