//! A broker that knows Metadata v1, takes Produce with acks=0, and has a few APIs of its own, which gapwatch passes unread.

use std::io::{self, Read, Write};
use std::net::TcpListener;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex};
use std::thread;

use rustls::{ServerConfig, ServerConnection, StreamOwned};

use crate::client::{framed, read_frame, string};
use crate::{free_ports, until};

pub const PRODUCE: i16 = 0;
pub const METADATA: i16 = 3;
/// Answers with the request's body.
pub const ECHO: i16 = 30_000;
/// The same, once released.
pub const PARK: i16 = 30_001;
/// Answers with its own port.
pub const WHO: i16 = 30_002;
/// Answers with as many MiB as the body's one byte says.
pub const FLOOD: i16 = 30_003;
/// Answers with the body, and hangs up.
pub const LAST: i16 = 30_004;

#[derive(Default)]
pub struct Broker {
    pub port: u16,
    pub requests: AtomicUsize,
    pub released: AtomicBool,
    /// The node ids and ports that Metadata names. At first itself, as node 1.
    cluster: Mutex<Vec<(i32, u16)>>,
}

impl Broker {
    pub fn start() -> Arc<Self> {
        Self::start_on(free_ports(), None)
    }

    pub fn start_on(port: u16, tls: Option<Arc<ServerConfig>>) -> Arc<Self> {
        let listener = TcpListener::bind(("127.0.0.1", port)).unwrap();
        let broker = Arc::new(Self { port, cluster: Mutex::new(vec![(1, port)]), ..Self::default() });
        let shared = Arc::clone(&broker);
        thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let (broker, tls) = (Arc::clone(&shared), tls.clone());
                thread::spawn(move || match tls {
                    Some(tls) => {
                        let mut stream = StreamOwned::new(ServerConnection::new(tls).unwrap(), socket);
                        let _ = broker.serve(&mut stream);
                        // Apache Kafka too can end a TLS connection with bytes that are no record.
                        stream.sock.write_all(&[0; 16])
                    }
                    None => broker.serve(socket),
                });
            }
        });
        broker
    }

    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    pub fn name_brokers(&self, brokers: &[(i32, &Self)]) {
        *self.cluster.lock().unwrap() = brokers.iter().map(|(node, broker)| (*node, broker.port)).collect();
    }

    fn serve(&self, mut socket: impl Read + Write) -> io::Result<()> {
        loop {
            let frame = read_frame(&mut socket)?;
            self.requests.fetch_add(1, SeqCst);
            let key = i16::from_be_bytes([frame[0], frame[1]]);
            let body = &frame[10 + usize::from(frame[9])..];
            let answer = match key {
                PRODUCE => continue,
                METADATA => self.metadata(),
                WHO => self.port.to_be_bytes().to_vec(),
                FLOOD => vec![7; usize::from(body[0]) << 20],
                _ => body.to_vec(),
            };
            until(|| key != PARK || self.released.load(SeqCst));
            socket.write_all(&framed(&[&frame[4..8], &answer]))?;
            if key == LAST {
                return Ok(());
            }
        }
    }

    fn metadata(&self) -> Vec<u8> {
        let cluster = self.cluster.lock().unwrap();
        let mut answer = (cluster.len() as i32).to_be_bytes().to_vec();
        for (node, port) in cluster.iter() {
            let no_rack = [0xff, 0xff];
            answer.extend(
                [&node.to_be_bytes()[..], &string("127.0.0.1"), &i32::from(*port).to_be_bytes(), &no_rack].concat(),
            );
        }
        // The controller's id, and no topics.
        answer.extend([0, 0, 0, 1, 0, 0, 0, 0]);
        answer
    }
}
