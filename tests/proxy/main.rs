//! The real binary between bare clients and a mock broker, on loopback.

mod broker;
mod client;
mod lifecycle;
mod limits;
mod process;
mod relay;
mod routes;
mod security;

use std::net::{TcpStream, UdpSocket};
use std::sync::Mutex;
use std::thread::sleep;
use std::time::{Duration, Instant};

/// Only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(60);
const PORTS_PER_BLOCK: u16 = 16;

#[track_caller]
fn until(mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !condition() {
        assert!(Instant::now() < deadline, "the condition never held");
        sleep(Duration::from_millis(20));
    }
}

/// The first of 16 free ports. As in the end-to-end lab, the UDP port of that number locks them until the process ends.
fn free_ports() -> u16 {
    static CLAIMS: Mutex<Vec<UdpSocket>> = Mutex::new(Vec::new());
    let claim = |first: &u16| {
        let Ok(claim) = UdpSocket::bind(("127.0.0.1", *first)) else { return false };
        CLAIMS.lock().unwrap().push(claim);
        // Binding as a probe would race with other tests' forks, which hold a copy of every socket until they exec.
        (*first..first + PORTS_PER_BLOCK).all(|port| TcpStream::connect(("127.0.0.1", port)).is_err())
    };
    (10_000..19_000).step_by(PORTS_PER_BLOCK.into()).find(claim).expect("no free ports")
}
