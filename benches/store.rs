//! A page of findings, and one of incidents, with a million stored. `FINDINGS` in the environment gives another count.

use std::thread;
use std::time::{Duration, Instant};

use cpu_time::ProcessTime;
use gapwatch::ledger::{Change, Finding, Kind, Verdict};
use gapwatch::store::{Filter, Search, Settings, Store};
use jiff::Timestamp;

const PERIOD: Duration = Duration::from_secs(89 * 24 * 60 * 60);
const DAY: Duration = Duration::from_secs(24 * 60 * 60);
const RUNS: usize = 7;
const LIST_MS_TARGET: f64 = 200.0;

fn main() {
    let count = std::env::var("FINDINGS").map_or(1_000_000, |count| count.parse().expect("FINDINGS is a number"));
    let dir = tempfile::tempdir().expect("a directory");
    let open = || Store::open(Settings::new(dir.path().to_owned())).expect("a store");
    let (store, began) = (open(), Instant::now());
    fill(&store, count);
    store.close();
    let size = std::fs::metadata(dir.path().join(gapwatch::store::FILE_NAME)).expect("the file").len();
    println!("{count} findings: written in {:.0?}, {} MiB", began.elapsed(), size >> 20);
    let (began, store) = (Instant::now(), open());
    println!("opened in {:.0?}", began.elapsed());

    let runtime = tokio::runtime::Builder::new_current_thread().build().expect("a runtime");
    let heading =
        |what| println!("\n{:<52} {what:>9} {:>10} {:>10} {:>12}", "filter", "median ms", "worst ms", "mean CPU ms");
    heading("findings");
    for (name, filter) in filters() {
        measure(name, || runtime.block_on(store.findings(filter.clone())).expect("a page").findings.len());
    }
    heading("incidents");
    let mut slowest = 0.0_f64;
    for (name, search) in searches() {
        let median =
            measure(name, || runtime.block_on(store.incidents(search.clone())).expect("a page").incidents.len());
        slowest = slowest.max(median);
    }
    let outcome = if slowest <= LIST_MS_TARGET { "met" } else { "MISSED" };
    println!("  the slowest list: {slowest:.0} ms, target ≤ {LIST_MS_TARGET}: {outcome}");
    let list = runtime.block_on(store.incidents(Search::default())).expect("a page");
    let (largest, suspects) = (&list.incidents[0], list.open_suspects);
    assert_eq!(largest.records.records_max, u64::from(count.div_ceil(2)) * 40, "the total is exact");
    measure("the largest, whole", || {
        runtime.block_on(store.incident(&largest.id, None)).map(|_| 1).expect("an incident")
    });
    measure("the series of suspects", || runtime.block_on(store.suspect_series()).expect("series").get_metric().len());
    println!("\nThe largest has {} findings, beside {suspects} open suspects.", largest.findings);
    store.close();
}

/// Gives the median, in milliseconds.
fn measure(name: &str, mut read: impl FnMut() -> usize) -> f64 {
    let (mut found, cpu) = (0, ProcessTime::now());
    let mut times = [0.0; RUNS].map(|_| {
        let began = Instant::now();
        found = read();
        began.elapsed().as_secs_f64() * 1e3
    });
    times.sort_by(f64::total_cmp);
    let cpu = cpu.elapsed().as_secs_f64() * 1e3 / RUNS as f64;
    println!("{name:<52} {found:>9} {:>10.1} {:>10.1} {cpu:>12.1}", times[RUNS / 2], times[RUNS - 1]);
    times[RUNS / 2]
}

/// Half are losses of one client on one topic, and the rest are suspects, spread over many. Every fifth
/// happens again a day later.
fn fill(store: &Store, count: u32) {
    let sample: Finding =
        serde_json::from_str(include_str!("../tests/fixtures/store/finding.json")).expect("a finding");
    let mut chance = fastrand::Rng::with_seed(1);
    let first = Timestamp::now() - PERIOD;
    for number in 0..count {
        let busy = number % 2 == 0;
        let mut name =
            |kind: &str| if busy { format!("busy-{kind}") } else { format!("{kind}-{}", chance.u32(..1000)) };
        let time = first + PERIOD / count * number;
        let (group, owner) = (name("group"), name("owner"));
        let finding = Finding {
            consumer: group.as_str().into(),
            owner: owner.into(),
            partition: number % 1000,
            topic: name("topic").into(),
            client_id: name("client").into(),
            group: group.into(),
            id: format!("{:012x}", chance.u64(..1 << 48)),
            aliases: Vec::new(),
            time,
            last_time: if number % 5 == 0 { time + DAY } else { time },
            kind: if busy { Kind::Expired } else { Kind::Jump },
            verdict: if busy { Verdict::Loss } else { Verdict::Suspect },
            ..sample.clone()
        };
        store.save_finding(finding, Change::Found, Vec::new());
        while number % 1000 == 0 && store.health().pending_findings > 10_000 {
            thread::sleep(Duration::from_millis(5));
        }
    }
}

fn filters() -> Vec<(&'static str, Filter)> {
    let (any, name) = (Filter::default, |name: &str| Some(name.to_owned()));
    let ago = |part: u32| Some(Timestamp::now() - PERIOD / part);
    vec![
        ("none", any()),
        ("none, 1,000 a page", Filter { limit: Some(1000), ..any() }),
        ("a topic", Filter { topic: name("topic-7"), ..any() }),
        ("a group and a verdict", Filter { group: name("group-7"), verdict: Some(Verdict::Suspect), ..any() }),
        (
            "a client, in a period long ago",
            Filter { client_id: name("busy-client"), since: ago(1), until: ago(2), ..any() },
        ),
        ("a verdict that none has", Filter { verdict: Some(Verdict::Notice), ..any() }),
        (
            "a topic with half of all, and a group not on it",
            Filter { topic: name("busy-topic"), group: name("group-7"), ..any() },
        ),
        ("a consumer", Filter { consumer: name("group-7"), ..any() }),
        ("an owner that none has", Filter { owner: name("no-owner"), ..any() }),
        ("active of late", Filter { active_since: ago(89), ..any() }),
        (
            "active of late, on a topic that has none",
            Filter { active_since: ago(89), topic: name("no-topic"), ..any() },
        ),
        (
            "a kind with half of all, and a verdict it never has",
            Filter { kind: Some(Kind::Jump), verdict: Some(Verdict::Loss), ..any() },
        ),
    ]
}

fn searches() -> Vec<(&'static str, Search)> {
    let (any, name) = (Filter::default, |name: &str| Some(name.to_owned()));
    let page = |filter| Search { filter, limit: 200, ..Search::default() };
    vec![
        ("none", page(any())),
        ("active in the last day", page(Filter { active_since: Some(Timestamp::now() - DAY), ..any() })),
        ("a topic", page(Filter { topic: name("topic-7"), ..any() })),
        ("a glob of topics", page(Filter { topic: name("topic-7*"), ..any() })),
        ("a consumer", page(Filter { consumer: name("group-7"), ..any() })),
        ("the consumer with half of all", page(Filter { consumer: name("busy-group"), ..any() })),
        ("a glob of 11 owners", page(Filter { owner: name("owner-77*"), ..any() })),
        ("a glob of 111 owners", page(Filter { owner: name("owner-7*"), ..any() })),
        ("a kind with half of all", page(Filter { kind: Some(Kind::Jump), ..any() })),
        (
            "a topic and a principal that all have",
            page(Filter { topic: name("topic-7"), principal: name("User:billing"), ..any() }),
        ),
        ("a part of a name", Search { text: name("GROUP-777"), ..page(any()) }),
    ]
}
