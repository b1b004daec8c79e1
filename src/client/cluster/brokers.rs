//! A connection to each broker, and a thread for each job, so that a broker that hangs holds up only its own.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::{Duration, Instant};

use crate::client::Settings;
use crate::client::connection::{Connection, Dialer};
use crate::wire::{Address, Ask};

/// A question that any broker can answer goes to a further one after this long.
const HEDGE: Duration = Duration::from_secs(1);
/// A slow answer is allowed for during this long.
const SLOWNESS_MEMORY: Duration = Duration::from_mins(10);

pub(super) struct Brokers {
    pub dialer: Arc<Dialer>,
    pub bootstrap: Vec<Address>,
    pub patience: Option<Duration>,
    known: HashMap<Address, Broker>,
    /// The last to answer for all. Staying with it keeps Metadata from stepping back in time.
    favourite: Option<Address>,
    home: (Sender<Homecoming>, Receiver<Homecoming>),
}

#[derive(Default)]
struct Broker {
    connection: Option<Connection>,
    is_busy: bool,
    /// Why its last job failed.
    failure: Option<String>,
    /// Its longest job of late, and when that ended.
    slowest: Option<(Duration, Instant)>,
}

/// What a job talks through.
pub(super) struct Link {
    address: Address,
    dialer: Arc<Dialer>,
    connection: Option<Connection>,
}

type Homecoming = (Link, Result<Duration, String>);
type Outcome<T> = Result<T, String>;

impl Brokers {
    pub fn new(settings: &Settings) -> Self {
        let (dialer, bootstrap) = (settings.dialer.clone(), settings.bootstrap.clone());
        Self { dialer, bootstrap, patience: None, known: HashMap::new(), favourite: None, home: mpsc::channel() }
    }

    /// Runs `job` on each broker at once, with that broker's input. The outcomes are in the order of the inputs.
    pub fn each<I: Send + 'static, T: Send + 'static>(
        &mut self,
        inputs: Vec<(Address, I)>,
        job: impl Fn(&mut Link, I) -> Outcome<T> + Clone + Send + 'static,
    ) -> Vec<(Address, Outcome<T>)> {
        let started = Instant::now();
        let mut running = Vec::new();
        for (address, input) in inputs {
            let ((sender, receiver), job) = (mpsc::channel(), job.clone());
            let patience = self.start(&address, sender, move |link| job(link, input));
            running.push((address, receiver, patience));
        }
        let mut finish = |(address, receiver, patience): (Address, Receiver<(Address, Outcome<T>)>, Duration)| {
            let answer = receiver.recv_timeout(patience.saturating_sub(started.elapsed()));
            answer.unwrap_or_else(|_| (address.clone(), Err(self.excuse(&address))))
        };
        running.into_iter().map(&mut finish).collect()
    }

    /// The first answer of any of `nodes` or of the bootstrap addresses, or else the first failure.
    pub fn any<'a, T: Send + 'static>(
        &mut self,
        nodes: impl Iterator<Item = &'a Address>,
        job: impl Fn(&mut Link) -> Outcome<T> + Clone + Send + 'static,
    ) -> Outcome<T> {
        let mut candidates: Vec<Address> = nodes.cloned().collect();
        candidates.extend(self.bootstrap.iter().filter(|one| !candidates.contains(one)).cloned().collect::<Vec<_>>());
        self.known.retain(|address, _| candidates.contains(address));
        self.welcome(&candidates);
        candidates.sort_by_key(|address| {
            let has_failed = self.known.get(address).is_some_and(|broker| broker.failure.is_some());
            (has_failed, self.favourite.as_ref() != Some(address))
        });
        let (sender, receiver) = mpsc::channel();
        let mut failure = None;
        let mut take = |(address, outcome): (Address, Outcome<T>)| match outcome {
            Ok(answer) => Some((address, answer)),
            Err(reason) => {
                failure.get_or_insert(format!("{address}: {reason}"));
                None
            }
        };
        let early = candidates.iter().find_map(|address| {
            self.start(address, sender.clone(), job.clone());
            receiver.recv_timeout(HEDGE).ok().and_then(&mut take)
        });
        drop(sender);
        let (address, answer) =
            early.or_else(|| receiver.iter().find_map(take)).ok_or_else(|| failure.unwrap_or_default())?;
        self.favourite = Some(address);
        Ok(answer)
    }

    /// Gives how long the job is worth waiting for.
    fn start<T: Send + 'static>(
        &mut self,
        address: &Address,
        outcomes: Sender<(Address, Outcome<T>)>,
        job: impl FnOnce(&mut Link) -> Outcome<T> + Send + 'static,
    ) -> Duration {
        self.welcome(if self.patience.is_none() { std::slice::from_ref(address) } else { &[] });
        let broker = self.known.entry(address.clone()).or_default();
        if broker.is_busy {
            let _ = outcomes.send((address.clone(), Err(self.excuse(address))));
            return Duration::ZERO;
        }
        let mut link =
            Link { address: address.clone(), dialer: self.dialer.clone(), connection: broker.connection.take() };
        let home = self.home.0.clone();
        let spawned = thread::Builder::new().name("broker".into()).spawn(move || {
            let (started, address) = (Instant::now(), link.address.clone());
            let outcome = job(&mut link);
            // The link first, so that whoever gets the outcome finds the broker idle.
            let _ = home.send((link, outcome.as_ref().map(|_| started.elapsed()).map_err(String::clone)));
            let _ = outcomes.send((address, outcome));
        });
        broker.is_busy = spawned.is_ok();
        match self.patience {
            None => Duration::MAX,
            Some(_) if broker.failure.is_some() => Duration::ZERO,
            Some(patience) => patience.max(broker.slowest.map_or(Duration::ZERO, |(time, _)| time * 2)),
        }
    }

    /// Takes back the links whose jobs have ended, and waits until one of `awaited` is idle.
    fn welcome(&mut self, awaited: &[Address]) {
        loop {
            let is_busy = |address| self.known.get(address).is_some_and(|broker| broker.is_busy);
            let waits = !awaited.is_empty() && awaited.iter().all(is_busy);
            let next = if waits { self.home.1.recv().ok() } else { self.home.1.try_recv().ok() };
            let Some((link, outcome)) = next else { return };
            let Some(broker) = self.known.get_mut(&link.address) else { continue };
            if let Ok(time) = outcome
                && broker.slowest.is_none_or(|(slowest, ended)| time > slowest || ended.elapsed() > SLOWNESS_MEMORY)
            {
                broker.slowest = Some((time, Instant::now()));
            }
            (broker.connection, broker.is_busy, broker.failure) = (link.connection, false, outcome.err());
        }
    }

    fn excuse(&self, address: &Address) -> String {
        self.known.get(address).and_then(|broker| broker.failure.clone()).unwrap_or("no answer yet".into())
    }
}

impl Link {
    /// Every request here only reads, so one that meets a connection that has gone stale is sent again.
    pub fn call<R: Ask>(&mut self, request: &R) -> Outcome<R::Answer> {
        let started = Instant::now();
        if let Some(mut connection) = self.connection.take().filter(|connection| !connection.is_due_for_renewal()) {
            match connection.call(request) {
                Ok(answer) => {
                    self.connection = Some(connection);
                    return Ok(answer);
                }
                Err(reason) if started.elapsed() >= self.dialer.timeout => return Err(reason),
                Err(_) => {}
            }
        }
        let mut connection = self.dialer.dial(&self.address)?;
        let answer = connection.call(request)?;
        self.connection = Some(connection);
        Ok(answer)
    }
}

#[cfg(test)]
mod tests {
    use parking_lot::Mutex;

    use super::*;
    use crate::config::parse_addresses;

    fn brokers() -> (Brokers, Vec<Address>) {
        let addresses = parse_addresses("127.0.0.1:1,127.0.0.1:2").unwrap();
        (Brokers::new(&Settings::load(addresses.clone(), None, "test", Duration::ZERO).unwrap()), addresses)
    }

    #[test]
    fn a_broker_that_hangs_is_given_no_further_job_and_the_others_answer() {
        static HANG: Mutex<()> = Mutex::new(());
        let (mut brokers, addresses) = brokers();
        brokers.patience = Some(Duration::from_secs(2));
        let hang = HANG.lock();
        for _ in 0..100 {
            let outcomes = brokers.each(addresses.iter().map(|one| (one.clone(), one.port)).collect(), |_, port| {
                drop((port == 1).then(|| HANG.lock()));
                Ok(port)
            });
            assert_eq!([&outcomes[0].1, &outcomes[1].1], [&Err("no answer yet".into()), &Ok(2)]);
        }
        assert_eq!(brokers.any([].iter(), |link| Ok(link.address.port)), Ok(2));
        drop(hang);
    }

    #[test]
    fn a_question_for_any_broker_waits_while_all_are_late() {
        let (mut brokers, addresses) = brokers();
        brokers.patience = Some(Duration::ZERO);
        brokers.each(addresses.into_iter().map(|one| (one, ())).collect(), |_, ()| {
            thread::sleep(Duration::from_millis(200));
            Ok(())
        });
        assert_eq!(brokers.any([].iter(), |_| Ok(())), Ok(()));
    }

    #[test]
    fn a_question_for_any_broker_fails_only_when_all_have() {
        let (mut brokers, _) = brokers();
        let second = |link: &mut Link| if link.address.port == 2 { Ok(2) } else { Err("down".to_owned()) };
        assert_eq!(brokers.any([].iter(), second), Ok(2));
        assert_eq!(brokers.any([].iter(), |_| Err::<(), _>("refused".into())), Err("127.0.0.1:2: refused".into()));
    }
}
