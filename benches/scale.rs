//! The tracker, the store and the admin port together, at 100,000 partitions and 1,000 groups and at a tenth of each.
//!
//! Each size runs in a process of its own, so that its peak memory is its own.

mod traffic;

use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use arc_swap::ArcSwap;
use cpu_time::ProcessTime;
use gapwatch::admin::{self, Admin, Controls, SwitchChange, Switches};
use gapwatch::guard::Guard;
use gapwatch::store::{self, Store};
use gapwatch::tracker::{self, Tracker};
use prometheus::core::Collector;
use tokio::runtime::Runtime;
use tokio_util::sync::CancellationToken;
use traffic::{Consumer, served, transactions};

const PARTITIONS_A_TOPIC: u32 = 100;
/// Enough to fill each partition's history.
const ROUNDS: u64 = 30;
const TRANSACTIONS_A_FETCH: u64 = 2;
/// For this long, every partition changes once a round, while the checkpoint's age is watched.
const BUSY: Duration = Duration::from_secs(20);
const BUSY_ROUND: Duration = Duration::from_millis(500);
/// The variable that makes this program run one size: topics, then groups.
const SIZE: &str = "GAPWATCH_BENCH_SIZE";

fn main() {
    if let Ok(size) = env::var(SIZE) {
        let (topics, groups) = size.split_once(',').expect("two numbers");
        return measure(topics.parse().expect("a number"), groups.parse().expect("a number"));
    }
    println!(
        "partitions  groups  commits  peak MiB  CPU s  scrape ms  longest pause ms  stale s  stop ms  start ms  file MiB"
    );
    for size in ["100,100", "100,1000", "1000,1000"] {
        let program = env::current_exe().expect("the program's own path");
        assert!(Command::new(program).env(SIZE, size).status().expect("a child process").success());
    }
}

/// Each group has one member, which reads all of one topic in a fetch session and commits.
fn measure(topics: u64, groups: u64) {
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().expect("a runtime");
    let dir = tempfile::tempdir().expect("a directory");
    let start = || {
        let store = Store::open(store::Settings::new(dir.path().to_owned())).expect("a store");
        Tracker::start(tracker::Settings::default(), store).expect("a tracker")
    };
    let tracker = start();
    let url = serve(&runtime, &tracker);
    let members: Vec<_> = (0..groups)
        .map(|group| {
            (
                Consumer::new(group, &format!("client-{group}"), &format!("topic-{}", group % topics)),
                format!("group-{group}"),
            )
        })
        .collect();
    let mut scrapes = Vec::new();
    for round in 0..ROUNDS {
        read_and_commit(&runtime, &tracker, &members, round);
        await_checkpoint(&tracker);
        if round % 6 == 5 {
            scrapes.push(timed(|| scrape(&url)).1);
        }
    }
    scrapes.sort();
    // Of all threads, the one that makes up the traffic included.
    let cpu = ProcessTime::now().as_duration().as_secs_f64();
    // Lets a whole checkpoint pass, and the last tally reach the counters.
    thread::sleep(Duration::from_secs(3));
    let metrics = scrape(&url);
    let commits = groups * u64::from(PARTITIONS_A_TOPIC);
    assert_eq!(sum(&metrics, "gapwatch_offsets_total"), (commits * ROUNDS * 2 * TRANSACTIONS_A_FETCH) as f64);
    assert_eq!(sum(&metrics, "gapwatch_unobserved_total") + sum(&metrics, "gapwatch_findings_total"), 0.0);
    let peak = peak_mib();

    let mut stale: f64 = 0.0;
    let (busy, mut round, woken) = (Instant::now(), ROUNDS, seconds(&tracker));
    while busy.elapsed() < BUSY {
        let began = Instant::now();
        read_and_commit(&runtime, &tracker, &members, round);
        round += 1;
        loop {
            stale = stale.max(seconds(&tracker) - saved_up_to(&tracker).max(woken));
            if began.elapsed() >= BUSY_ROUND {
                break;
            }
            thread::sleep(Duration::from_millis(20));
        }
    }
    read_and_commit(&runtime, &tracker, &members, round);
    let stop = |tracker: Tracker| {
        tracker.shutdown();
        tracker.store().close();
    };
    let ((), stopping) = timed(|| stop(tracker));
    let (tracker, starting) = timed(start);
    let partitions = tracked_partitions(&tracker);
    stop(tracker);
    println!(
        "{partitions:>10} {groups:>7} {commits:>8} {peak:>9.0} {cpu:>6.2} {:>10} {:>17.1} {stale:>8.1} {:>8} {:>9} {:>9.0}",
        scrapes[scrapes.len() / 2].as_millis(),
        1e3 * sum(&metrics, "gapwatch_ledger_pause_max_seconds"),
        stopping.as_millis(),
        starting.as_millis(),
        sum(&metrics, "gapwatch_store_size_bytes") / f64::from(1 << 20),
    );
}

fn read_and_commit(runtime: &Runtime, tracker: &Tracker, members: &[(Consumer, String)], round: u64) {
    let (sink, clock) = (tracker.sink(), tracker.clock());
    let offset = round * 2 * TRANSACTIONS_A_FETCH;
    let outcome = served(0, transactions(offset, TRANSACTIONS_A_FETCH));
    for some in members.chunks(20) {
        for (member, group) in some {
            if round == 0 {
                sink.push(member.metadata(PARTITIONS_A_TOPIC, clock.now()));
            }
            sink.push(member.join(group, clock.now()));
            sink.push(member.commit(group, PARTITIONS_A_TOPIC, offset, clock.now()));
            sink.push(member.fetch_in_session(round as u32, PARTITIONS_A_TOPIC, offset, &outcome, clock.now()));
        }
        // As fast as the ledger takes them, and no faster.
        runtime.block_on(tracker.cluster()).expect("an answer");
    }
}

/// Checkpoints come by the clock, so without this wait a small size would end before its first.
fn await_checkpoint(tracker: &Tracker) {
    let changed = seconds(tracker);
    while saved_up_to(tracker) < changed {
        thread::sleep(Duration::from_millis(200));
    }
}

fn seconds(tracker: &Tracker) -> f64 {
    tracker.clock().now().0 as f64 / 1e6
}

fn saved_up_to(tracker: &Tracker) -> f64 {
    let families = tracker.store().collect();
    let saved = families.iter().find(|family| family.name() == "gapwatch_store_last_checkpoint_timestamp_seconds");
    saved.expect("the metric").get_metric()[0].get_gauge().get_value()
}

fn tracked_partitions(tracker: &Tracker) -> f64 {
    let families = tracker.collect();
    let entries = families.iter().find(|family| family.name() == "gapwatch_ledger_entries").expect("the metric");
    let row = entries.get_metric().iter().find(|row| row.get_label()[0].value() == "partitions");
    row.expect("the table").get_gauge().get_value()
}

struct AlwaysReady;

impl Controls for AlwaysReady {
    fn brokers_are_unreachable(&self) -> bool {
        false
    }

    fn readiness(&self) -> Result<(), String> {
        Ok(())
    }

    fn switches(&self) -> Switches {
        Switches { tracking: true, hand_back: false }
    }

    fn change_switches(&self, _: SwitchChange) -> Switches {
        self.switches()
    }
}

fn serve(runtime: &Runtime, tracker: &Tracker) -> String {
    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).expect("a port");
    let url = format!("http://{}/metrics", listener.local_addr().expect("an address"));
    let registry = prometheus::Registry::new();
    registry.register(Box::new(tracker.clone())).expect("new names");
    registry.register(Box::new(tracker.store().clone())).expect("new names");
    let settings = Arc::new(ArcSwap::from_pointee(admin::Settings::default()));
    let guard = Guard::new(tracker.clone(), Default::default());
    let admin = Admin {
        witness: gapwatch::witness::Witnesses::new(tracker.clone()),
        tracker: tracker.clone(),
        guard,
        controls: Arc::new(AlwaysReady),
        registry,
        tls: None,
        settings,
    };
    runtime.spawn(admin::serve(listener, admin, CancellationToken::new()));
    url
}

fn scrape(url: &str) -> String {
    let agent = ureq::Agent::config_builder().proxy(None).build().new_agent();
    let mut response = agent.get(url).call().expect("a scrape");
    response.body_mut().with_config().limit(u64::MAX).read_to_string().expect("text")
}

fn sum(metrics: &str, name: &str) -> f64 {
    let samples =
        metrics.lines().filter(|line| line.strip_prefix(name).is_some_and(|rest| rest.starts_with(['{', ' '])));
    samples.filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok()).sum()
}

fn timed<T>(work: impl FnOnce() -> T) -> (T, Duration) {
    let began = Instant::now();
    (work(), began.elapsed())
}

fn peak_mib() -> f64 {
    let status = fs::read_to_string("/proc/self/status").expect("Linux");
    let kib = status.split_once("VmHWM:").and_then(|(_, rest)| rest.split_whitespace().next()?.parse::<f64>().ok());
    kib.expect("a peak") / 1024.0
}
