//! `gapwatch witness`: the rounds, and their way to each ledger.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tracing::{debug, error, info, warn};

use super::api::{Address, Query};
use super::kafka::{Brokers, WitnessArguments};
use super::{Exit, Failure};
use crate::app::{self, OwnLedger, StartError};
use crate::client::Settings;
use crate::client::witness::Poller;
use crate::config::{Config, Sources};
use crate::witness::{Briefing, Expected, Refused, Report};

const CLIENT_ID: &str = "gapwatch-witness";
/// Asking what a ledger knows of walks all of it, so it is done with every fourth round.
const SURVEY_EVERY: u64 = 4;

enum Ledger {
    Own(OwnLedger),
    /// The token is read anew from the sources after a failure, so that its renewal needs no restart.
    Remote {
        address: Address,
        api: super::api::Api,
        sources: Sources,
    },
}

struct Round {
    started: Instant,
    reports: Vec<Report>,
}

pub(super) fn run(arguments: &WitnessArguments) -> Result<Exit, Failure> {
    let usage = |error: crate::config::Error| Failure::new(Exit::Usage, error);
    if !(Duration::from_secs(1)..=Duration::from_hours(1)).contains(&arguments.interval) {
        return Err(Failure::new(Exit::Usage, "--interval must be from 1s to 1h"));
    }
    let sources = arguments.config.0.clone().with_environment();
    let brokers = arguments.brokers.clone().or_bootstrap(sources.load().map_err(usage)?.admin_settings().bootstrap);
    let settings = brokers.settings(CLIENT_ID, false)?;
    let sources = sources.with_bootstrap(settings.brokers());
    let config = sources.load().map_err(usage)?;
    let interval = arguments.interval;
    let watch = move |ledgers| watch(&brokers, settings, interval, ledgers);

    let outcome = if arguments.report_to.is_empty() {
        app::run_alone(&sources, config, Box::new(|own| watch(vec![Ledger::Own(own)])))
    } else {
        let remote = |admin: &String| {
            let address = Address::of(admin, arguments.admin_ca.clone());
            let api = address.clone().with_token(token(&config)).open();
            let api = api.map_err(|wrong| Failure {
                message: wrong.message.replace("--admin must", "--report-to must"),
                ..wrong
            })?;
            Ok(Ledger::Remote { address, api, sources: sources.clone() })
        };
        let ledgers = arguments.report_to.iter().map(remote).collect::<Result<_, Failure>>()?;
        app::run_beside(&config, || watch(ledgers))
    };
    outcome.map(|()| Exit::Success).map_err(|error| Failure::new(Exit::Failed, error))
}

/// Ends only for what no waiting can mend.
fn watch(brokers: &Brokers, settings: Settings, interval: Duration, ledgers: Vec<Ledger>) -> StartError {
    let expected = Arc::new(Mutex::new(Expected::default()));
    let mut couriers: Vec<(SyncSender<Arc<Round>>, thread::JoinHandle<Refused>)> = Vec::new();
    for ledger in ledgers {
        let ((sender, rounds), expected) = (mpsc::sync_channel(1), expected.clone());
        match thread::Builder::new().name("courier".into()).spawn(move || ledger.serve(&rounds, &expected)) {
            Ok(courier) => couriers.push((sender, courier)),
            Err(error) => return error.into(),
        }
    }
    let mut poller = Poller::new(&settings, interval);
    let mut said = None;
    loop {
        let started = Instant::now();
        let expected = std::mem::take(&mut *expected.lock());
        let troubles = match poller.round(expected) {
            Ok(reports) => {
                let troubles = reports[0].troubles.iter().map(|line| format!("cannot get {line}")).collect();
                tell_of(&reports, started, said.as_ref().is_none_or(|said: &Vec<_>| !said.is_empty()));
                let round = Arc::new(Round { started, reports });
                // A ledger that is slow misses a round, and holds up no other.
                couriers.iter().for_each(|(sender, _)| _ = sender.try_send(round.clone()));
                troubles
            }
            Err(error) => vec![error.to_string().replace('\n', ". ")],
        };
        for trouble in troubles.iter().filter(|line| !said.as_ref().is_some_and(|said| said.contains(*line))) {
            warn!(trouble, "the round is not whole");
        }
        // A renewed certificate or password may be what is missing.
        if let Some(settings) = troubles.first().and_then(|_| brokers.load(CLIENT_ID).ok()) {
            poller.renew(&settings);
        }
        said = Some(troubles);
        thread::sleep(interval.saturating_sub(started.elapsed()));
        if let Some(ended) = couriers.iter().position(|(_, courier)| courier.is_finished()) {
            let reason = couriers.swap_remove(ended).1.join().map(|refused| refused.to_string());
            return StartError::Witness(reason.unwrap_or("a thread has failed".into()));
        }
    }
}

fn tell_of(reports: &[Report], started: Instant, was_troubled: bool) {
    let polls = || reports.iter().map(|report| &report.poll);
    let partitions: usize = polls().flat_map(|poll| &poll.topics).map(|topic| topic.partitions.len()).sum();
    let groups: usize = polls().map(|poll| poll.groups.len()).sum();
    let milliseconds = started.elapsed().as_millis() as u64;
    if was_troubled && reports[0].troubles.is_empty() {
        info!(partitions, groups, milliseconds, "polled the whole cluster");
    } else {
        debug!(partitions, groups, milliseconds, "polled");
    }
}

impl Ledger {
    /// A witness beside a proxy outlasts every refusal, since the proxy may be replaced. Alone, its own data directory
    /// can be of another cluster.
    fn serve(mut self, rounds: &Receiver<Arc<Round>>, expected: &Mutex<Expected>) -> Refused {
        let mut said = None;
        for (number, round) in (0_u64..).zip(rounds) {
            let outcome = match &mut self {
                Self::Own(own) => {
                    let brief = |surveys| own.brief(surveys).map_err(Refused::from);
                    match deliver(&round, number, expected, brief, |report| own.receive(report)) {
                        Err(refused @ Refused::OtherCluster { .. }) => return refused,
                        outcome => outcome.map_err(|refused| refused.to_string()),
                    }
                }
                Self::Remote { address, api, sources } => {
                    let brief = |surveys: bool| api.get("witness", &Query::from([("survey", surveys.to_string())]));
                    let post =
                        |report| api.post::<serde::de::IgnoredAny>("witness", &serde_json::json!(report)).map(drop);
                    let outcome = deliver(&round, number, expected, brief, post);
                    if let (Err(_), Ok(config)) = (&outcome, sources.load())
                        && let Ok(renewed) = address.clone().with_token(token(&config)).open()
                    {
                        *api = renewed;
                    }
                    outcome.map_err(|failure| {
                        failure.message.replace('\n', ". ").replace("--admin gives", "--report-to gives")
                    })
                }
            };
            match &outcome {
                _ if said.as_ref() == Some(&outcome) => {}
                Ok(()) => info!("the ledger takes the reports"),
                Err(reason) => error!(reason, "a report was not taken"),
            }
            said = Some(outcome);
        }
        crate::tracker::Unanswered.into()
    }
}

fn deliver<E>(
    round: &Round,
    number: u64,
    expected: &Mutex<Expected>,
    brief: impl Fn(bool) -> Result<Briefing, E>,
    receive: impl Fn(Report) -> Result<(), E>,
) -> Result<(), E> {
    let briefing = brief(number.is_multiple_of(SURVEY_EVERY))?;
    // The ledger read its clock before this moment, so the round cannot have begun earlier than this says.
    let asked = briefing.now - round.started.elapsed();
    for mut report in round.reports.iter().cloned() {
        report.poll.asked = asked;
        receive(report)?;
    }
    let mut expected = expected.lock();
    expected.topics.extend(briefing.expected.topics);
    expected.groups.extend(briefing.expected.groups);
    Ok(())
}

fn token(config: &Config) -> Option<String> {
    config.admin_settings().token
}
