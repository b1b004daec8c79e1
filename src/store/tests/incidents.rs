use std::collections::{BTreeMap, BTreeSet};

use super::*;
use crate::ledger::{Kind, LogView, Verdict};

const MINUTE: u64 = 60;

/// `consumer` lost [10, 40) of a partition, `minutes` ago.
fn expired(id: &str, consumer: &str, minutes: u64) -> Finding {
    let (consumer, group) = (consumer.into(), consumer.into());
    Finding { consumer, group, from: 10, to: Some(40), records_min: 30, records_max: 30, ..loss(id, minutes * MINUTE) }
}

/// And skipped [40, 100) after it.
fn skipped(id: &str, consumer: &str, minutes: u64) -> Finding {
    let range = Finding { from: 40, to: Some(100), records_min: 60, records_max: 60, ..expired(id, consumer, minutes) };
    Finding { kind: Kind::ResetSkip, recoverable: true, ..range }
}

fn of(consumer: &str) -> Request {
    Request { scope: Scope::Consumer(consumer.to_owned()), ..request(Action::Acknowledge, consumer) }
}

impl Scratch {
    fn with(findings: impl IntoIterator<Item = Finding>) -> Self {
        let scratch = Self::new();
        findings.into_iter().for_each(|finding| scratch.store.save_finding(finding, Change::Found, Vec::new()));
        assert!(scratch.store.flush(PATIENCE));
        scratch
    }

    async fn search(&self, filter: Filter) -> Incidents {
        self.store.incidents(Search { filter, limit: PAGE_MAX, ..Search::default() }).await.unwrap()
    }

    async fn shape(&self) -> Vec<String> {
        let all = self.search(Filter::default()).await.incidents;
        all.iter().map(|incident| format!("{}:{}", incident.id, incident.findings)).collect()
    }

    async fn incident(&self, id: &str, consumer: Option<&str>) -> Incident {
        self.store.incident(id, consumer).await.unwrap().incident
    }

    async fn show_log(&self, partition: u32, view: LogView) {
        let logs = self.store.recoverable_logs().await.unwrap().into_iter().filter(|log| log.partition == partition);
        self.store.follow_logs(logs.map(|log| (log, view.clone())).collect()).await.unwrap();
    }
}

#[tokio::test]
async fn a_consumer_is_shown_its_own_part() {
    let owned = |finding| Finding { owner: "risk".into(), partition: 7, ..finding };
    let scratch =
        Scratch::with([expired("a", "billing", 3), skipped("b", "billing", 2), owned(expired("c", "fraud", 1))]);
    let whole = scratch.incident("c", None).await;
    assert_eq!((&*whole.id, whole.records.records_max, whole.unit), ("inc-a", 120, Unit::Deliveries));
    assert_eq!(scratch.incident("inc-a", None).await, whole);

    let own = scratch.store.incident("inc-a", Some("fraud")).await.unwrap();
    assert_eq!(own.findings.iter().map(|stored| &*stored.finding.id).collect::<Vec<_>>(), ["c"]);
    let own = own.incident;
    assert_eq!((own.records.records_max, own.unit, own.other_consumers), (30, Unit::Records, 1));
    assert_eq!((&*own.id, &own.partitions), ("inc-a", &BTreeSet::from([7])));
    let name = |name: &str| Some(name.to_owned());
    for filter in [
        Filter { consumer: name("fr*"), ..Filter::default() },
        Filter { owner: name("risk"), principal: name("User:*"), ..Filter::default() },
        Filter { group: name("{fraud,other}"), topic: name("ord?rs"), ..Filter::default() },
    ] {
        let found = scratch.search(filter.clone()).await;
        assert_eq!((&found.incidents[..], found.open_losses.records_max), (std::slice::from_ref(&own), 30));
        assert_eq!(scratch.ids(filter).await, ["c"]);
    }
    for (kind, totals) in [(Kind::ResetSkip, &[90][..]), (Kind::Jump, &[])] {
        let found = scratch.search(Filter { kind: Some(kind), ..Filter::default() }).await.incidents;
        assert_eq!(Vec::from_iter(found.iter().map(|incident| incident.records.records_max)), totals);
    }
    let search = Search { text: name("RIS"), limit: 1, ..Search::default() };
    assert_eq!(scratch.store.incidents(search).await.unwrap().incidents, [own]);
    let fault = scratch.store.incident("a", Some("f*")).await.unwrap_err();
    assert!(matches!(&fault, Fault::NoSuchConsumer(names) if names == &["billing", "fraud"]), "{fault}");
}

#[tokio::test]
async fn a_name_is_found_by_its_real_text_however_long_or_odd() {
    let long = "é".repeat(8000);
    let stored = crate::wire::bounded(long.as_bytes(), 255);
    let unnamed = Finding { client_id: stored.clone(), group: "".into(), ..expired("b", "", 1) };
    let scratch = Scratch::with([expired("a", &stored, 1), unnamed, expired("c", "a[1]{", 1)]);
    for (name, id) in [(long.clone(), "a"), (format!("{long}@10.0.0.7"), "b"), ("a[1]{".to_owned(), "c")] {
        let filter = Filter { consumer: Some(name.clone()), ..Filter::default() };
        assert_eq!(scratch.ids(filter.clone()).await, [id]);
        assert_eq!(scratch.search(filter).await.incidents[0].findings, 1);
        scratch.store.note(id, of(&name)).await.unwrap();
    }
    for glob in ["*a".repeat(8000), "{".repeat(8000) + &"}".repeat(8000), "?".repeat(16_000)] {
        assert_eq!(scratch.ids(Filter { topic: Some(glob), ..Filter::default() }).await, [""; 0]);
    }
}

#[tokio::test]
async fn one_cause_is_one_incident_however_late_a_consumer_returns() {
    let later_deletion = |id, minutes| Finding { to: Some(70), ..expired(id, "billing", minutes) };
    let elsewhere = |id, minutes| Finding { partition: 9, ..expired(id, "billing", minutes) };
    let scratch = Scratch::with([expired("a", "billing", 900), skipped("b", "fraud", 600), later_deletion("c", 700)]);
    assert_eq!(scratch.shape().await, ["inc-a:2", "inc-c:1"]);
    scratch.save(&elsewhere("d", 684), Change::Found);
    assert_eq!(scratch.shape().await, ["inc-a:2", "inc-d:1", "inc-c:1"]);
    scratch.save(&Finding { to: Some(90), ..elsewhere("e", 690) }, Change::Found);
    assert_eq!(scratch.shape().await, ["inc-a:2", "inc-c:3"]);
    assert_eq!(scratch.incident("inc-d", None).await.id, "inc-c");
}

#[tokio::test]
async fn a_suspect_is_never_added_to_a_loss_until_it_is_raised() {
    let suspect = Finding { verdict: Verdict::Suspect, records_max: 5000, ..expired("b", "browser", 1) };
    let scratch = Scratch::with([expired("a", "billing", 2), suspect.clone()]);
    let found = scratch.search(Filter::default()).await;
    assert_eq!((found.open_losses.records_max, found.open_suspects), (30, 1));
    assert_eq!(scratch.shape().await, ["inc-a:1", "inc-b:1"]);

    scratch.save(&Finding { verdict: Verdict::Loss, ..suspect.clone() }, Change::Raised);
    scratch.save(&again(&suspect), Change::Extended);
    assert_eq!(scratch.shape().await, ["inc-a:2"], "a ledger that lags behind another must not lower it");
    scratch.save(&Finding { withdrawn: true, ..expired("a", "billing", 2) }, Change::Withdrawn);
    assert_eq!(scratch.incident("inc-a", None).await.id, "inc-b");
    assert_eq!(scratch.incident("a", None).await.state, State::Ignored);
}

#[tokio::test]
async fn an_acknowledgement_covers_one_consumer_and_every_note_is_kept() {
    let mut scratch = Scratch::with([expired("a", "billing", 2), expired("b", "fraud", 1)]);
    let sole = Request { scope: Scope::Sole, ..of("whose?") };
    assert!(matches!(scratch.store.note("a", sole).await, Err(Fault::SeveralConsumers(_))));
    scratch.store.note("a", Request { by: Some("ann".to_owned()), ..of("fraud") }).await.unwrap();
    assert!(scratch.get("a").await.pages() && !scratch.get("b").await.pages());
    assert_eq!(scratch.search(Filter::default()).await.open_losses.records_max, 30);
    assert_eq!(scratch.incident("a", Some("billing")).await.notes, []);

    scratch.store.note("a", Request { note: "second".to_owned(), ..of("fraud") }).await.unwrap();
    scratch.store.note("a", request(Action::Reopen, "too soon")).await.unwrap();
    scratch.restart();
    let incident = scratch.incident("a", Some("fraud")).await;
    let notes: Vec<_> = incident.notes.iter().map(|note| (&*note.note, note.by.as_deref())).collect();
    assert_eq!(notes, [("fraud", Some("ann")), ("second", None), ("too soon", None)]);
    assert_eq!((incident.state, incident.acknowledgement), (State::Open, None));

    let replica = Scratch::new();
    for id in ["b", "a"] {
        replica.adopt(&scratch.get(id).await);
    }
    assert_eq!(replica.incident("a", None).await, scratch.incident("a", None).await);
}

#[tokio::test]
async fn an_acknowledgement_covers_only_what_its_sender_had_seen() {
    let (growing, repeating) = (expired("a", "billing", 9), skipped("b", "billing", 9));
    let scratch = Scratch::with([growing.clone(), repeating.clone()]);
    let shown = scratch.incident("a", None).await;
    let seen = Request { seen: Some(shown.last_time), seen_findings: Some(shown.findings), ..of("billing") };
    scratch.save(&Finding { to: Some(45), records_max: 35, ..growing }, Change::Extended);
    scratch.save(&again(&repeating), Change::Extended);
    scratch.save(&Finding { partition: 0, ..expired("c", "billing", 1) }, Change::Found);
    scratch.store.note("a", seen).await.unwrap();
    let shown = scratch.incident("a", None).await;
    assert_eq!((shown.state, shown.findings_open, shown.records.records_new), (State::Open, 2, 65));

    let seen = Request { seen: Some(shown.last_time), seen_findings: Some(shown.findings), ..of("billing") };
    scratch.save(&Finding { partition: 1, ..expired("late", "billing", 5) }, Change::Found);
    assert!(matches!(scratch.store.note("a", seen).await, Err(Fault::Unseen)));

    scratch.store.note("a", of("billing")).await.unwrap();
    scratch.save(&Finding { to: Some(105), records_max: 65, ..again(&again(&repeating)) }, Change::Extended);
    let reopened = scratch.incident("a", None).await;
    assert_eq!((reopened.state, reopened.records.records_new), (State::Open, 5));
    assert_eq!(reopened.acknowledgement.unwrap().lost_records, 155);
}

#[tokio::test]
async fn what_can_be_recovered_follows_each_log() {
    let on = |partition: u32| Finding { partition, ..skipped(&partition.to_string(), "billing", 9) };
    let mut scratch = Scratch::with([on(0), on(1), on(2), on(3), Finding { topic_id: None, ..on(4) }]);
    let ago = |minutes| Some(Time(record::ago(Duration::from_secs(minutes * MINUTE)).as_microsecond().unsigned_abs()));
    let view = |start| LogView { topic_id: sample().topic_id, start: Some(start), as_of: ago(1), ..LogView::default() };
    let other = || LogView { topic_id: Some("other".to_owned()), ..view(0) };
    for (partition, view, left) in [
        (0, view(40), 300),
        (0, view(90), 250),
        (0, view(50), 250),
        (1, view(500), 190),
        (2, LogView { as_of: ago(20), ..other() }, 190),
        (2, other(), 130),
        (3, LogView { is_deleted: true, ..LogView::default() }, 70),
        (4, LogView { as_of: ago(20), replaced_at: ago(30), ..view(90) }, 70),
        (4, LogView { replaced_at: ago(2), ..other() }, 10),
    ] {
        scratch.show_log(partition, view.clone()).await;
        assert_eq!(scratch.incident("0", None).await.records.records_recoverable, left, "{view:?}");
    }
    scratch.save(&again(&on(0)), Change::Extended);
    scratch.restart();
    let incident = scratch.incident("0", None).await;
    assert_eq!((incident.floors, incident.records.records_recoverable_when_found), (vec![(0, 90)], 300));
}

#[tokio::test]
async fn the_replay_window_is_rounded_outwards_and_covers_a_finding_with_no_batch_after_it() {
    let at = |time: &str| format!("2026-01-01T00:00:{time}Z").parse().ok();
    let first = Finding { after: at("01.9"), before: at("07.4"), ..expired("a", "billing", 2) };
    let scratch = Scratch::with([first, Finding { after: at("03"), before: at("08"), ..expired("b", "fraud", 2) }]);
    let window = async |consumer| {
        let incident = scratch.incident("a", consumer).await;
        (incident.replay_from, Some(incident.replay_until))
    };
    assert_eq!((window(Some("billing")).await, window(None).await), ((at("01"), at("08")), (at("01"), at("09"))));
    let unknown = Finding { after: None, ..expired("c", "search", 1) };
    scratch.save(&unknown, Change::Found);
    assert_eq!(window(None).await, (None, Some(unknown.time + Duration::from_secs(1))));
}

#[tokio::test]
async fn a_rule_sets_findings_apart_until_it_expires() {
    let scratch = Scratch::with([expired("a", "billing", 2), expired("b", "fraud", 1)]);
    let glob = |glob: &str| Some(glob.to_owned());
    let rule = IgnoreRule {
        consumer: glob("fr*"),
        kind: glob("expired"),
        host: glob("10.0.*"),
        principal: glob("User:billing"),
        ..IgnoreRule::default()
    };
    let shape_becomes = async |wanted: &[&str]| {
        let began = Instant::now();
        while scratch.shape().await != wanted {
            assert!(began.elapsed() < PATIENCE, "{:?}", scratch.shape().await);
            std::thread::sleep(Duration::from_millis(20));
        }
    };
    scratch.ignore(&[IgnoreRule { until: Some(Timestamp::now() + 60 * PATIENCE), ..rule.clone() }]);
    shape_becomes(&["inc-a:1", "inc-b:1"]).await;
    assert_eq!((scratch.incident("b", None).await.state, scratch.gauge(LAST_LOSS).len()), (State::Ignored, 1));
    scratch.ignore(&[IgnoreRule { until: Some(Timestamp::now()), ..rule }]);
    shape_becomes(&["inc-a:2"]).await;
    assert_eq!(scratch.gauge(LAST_LOSS).len(), 2);
}

#[tokio::test]
async fn a_large_event_is_counted_whole_and_hides_no_older_loss() {
    let template = Finding { evidence: Vec::new(), ..expired("", "billing", 1) };
    let many = (0..6000).map(|partition| Finding { id: format!("{partition:05}"), partition, ..template.clone() });
    let older = Finding { topic: "other".into(), records_max: u64::MAX, ..expired("old", "fraud", 999) };
    let scratch = Scratch::with(many.chain([older]));
    assert_eq!(scratch.shape().await, ["inc-00000:6000", "inc-old:1"]);
    assert_eq!(scratch.incident("00007", None).await.records.records_max, 180_000);
    assert_eq!(scratch.ids(Filter { incident: Some("inc-old".to_owned()), ..Filter::default() }).await, ["old"]);
    assert_eq!(scratch.ids(Filter { partition: Some(77), ..Filter::default() }).await, ["00077"]);
    scratch.store.note("00007", of("billing")).await.unwrap();
    assert_eq!(scratch.shape().await, ["inc-old:1", "inc-00000:6000"]);
    assert_eq!(scratch.gauge(LAST_LOSS).len(), 1);
}

#[tokio::test]
async fn passing_suspects_push_no_real_one_out_of_its_series() {
    let suspect = |finding| Finding { verdict: Verdict::Suspect, evidence: Vec::new(), ..finding };
    let passing = (0..1100).map(|run| {
        let id = format!("run-{run}");
        suspect(Finding { client_id: id.as_str().into(), ..expired(&id, "", 1) })
    });
    let real = Finding { group: "".into(), owner: "search".into(), ..expired("real", "ingest", 600) };
    let stale = expired("stale", "billing", LOSS_SERIES_IDLE.as_secs() / MINUTE + 1);
    let scratch = Scratch::with(passing.chain([suspect(real), suspect(stale)]));
    let family = scratch.store.suspect_series().await.unwrap();
    let labels = |metric: &prometheus::proto::Metric| {
        metric.get_label().iter().map(|pair| pair.value()).collect::<Vec<_>>().join(",")
    };
    let series: BTreeSet<_> = family.get_metric().iter().map(labels).collect();
    assert_eq!(series.len(), 1101);
    assert!(series.contains("ingest,,orders,expired,ingest,search"));
}

/// Findings come, grow, are raised, renamed, withdrawn and acknowledged, in batches of any size.
#[tokio::test]
async fn totals_always_equal_the_sum_of_the_findings() {
    let mut chance = fastrand::Rng::with_seed(3);
    let scratch = Scratch::new();
    let mut all: Vec<_> = (0..150).map(|number| some_finding(&mut chance, number)).collect();
    for _ in 0..25 {
        for _ in 0..chance.usize(1..40) {
            let finding = &mut all[chance.usize(..150)];
            match chance.u8(..6) {
                0 => finding.verdict = Verdict::Loss,
                1 => finding.withdrawn = !finding.withdrawn,
                2 => finding.consumer = "renamed".into(),
                3 => (finding.records_max, finding.to) = (finding.records_max + 7, finding.to.map(|to| to + 7)),
                _ => *finding = again(finding),
            }
            scratch.store.save_finding(finding.clone(), Change::Extended, Vec::new());
        }
        assert!(scratch.store.flush(PATIENCE));
        let one = &all[chance.usize(..150)];
        let _ = scratch.store.note(&one.id, of(&one.consumer)).await;

        let (mut listed, mut search) = (Vec::new(), Search { limit: 7, ..Search::default() });
        let open_losses = loop {
            let page = scratch.store.incidents(search.clone()).await.unwrap();
            listed.extend(page.incidents);
            let Some(next) = page.next else { break page.open_losses };
            search.after = Some(next.parse().unwrap());
        };
        let findings =
            async |filter| scratch.store.findings(Filter { limit: Some(PAGE_MAX), ..filter }).await.unwrap().findings;
        let standing = findings(Filter::default()).await;
        let paging = standing.iter().filter(|stored| stored.pages());
        assert_eq!(open_losses.records_max, paging.map(|stored| stored.finding.records_max).sum::<u64>());
        assert_eq!(listed.iter().map(|incident| incident.findings).sum::<u64>(), standing.len() as u64);
        assert!(
            listed.is_sorted_by_key(|one| std::cmp::Reverse((
                one.state,
                (one.state == State::Open).then_some(one.verdict)
            )))
        );
        for incident in listed {
            let own = findings(Filter { incident: Some(incident.id.clone()), ..Filter::default() }).await;
            let mut parts = BTreeMap::new();
            for StoredFinding { finding, .. } in &own {
                *parts.entry(finding.consumer.clone()).or_default() += finding.records_max;
                assert_eq!(finding.verdict, incident.verdict);
            }
            let shown = incident.consumers.iter().map(|part| (part.consumer.clone(), part.records.records_max));
            assert_eq!(shown.collect::<BTreeMap<_, u64>>(), parts);
            assert_eq!(
                (incident.records.records_max, incident.consumer_count),
                (parts.values().sum(), parts.len() as u64)
            );
            assert_eq!(incident.partitions, own.iter().map(|stored| stored.finding.partition).collect());
            assert_eq!(incident.id, format!("inc-{}", own.last().unwrap().finding.id));
        }
    }
}

#[tokio::test]
async fn replicas_agree_on_incidents_whatever_the_order_of_the_findings() {
    let mut chance = fastrand::Rng::with_seed(4);
    let mut all: Vec<_> = (0..200).map(|number| some_finding(&mut chance, number)).collect();
    let wanted = Scratch::with(all.clone()).search(Filter::default()).await;
    assert!((10..100).contains(&wanted.incidents.len()), "{}", wanted.incidents.len());
    chance.shuffle(&mut all);
    let other = Scratch::new();
    for batch in all.chunks(9) {
        batch.iter().for_each(|finding| other.store.save_finding(finding.clone(), Change::Found, Vec::new()));
        assert!(other.store.flush(PATIENCE));
    }
    assert_eq!(other.search(Filter::default()).await, wanted);
}

fn some_finding(chance: &mut fastrand::Rng, number: usize) -> Finding {
    Finding {
        verdict: Verdict::ALL[chance.usize(1..3)],
        partition: chance.u32(..9),
        to: Some(chance.u64(40..70)),
        records_max: chance.u64(30..90),
        evidence: Vec::new(),
        ..expired(&format!("{number:03}"), ["a", "b", "c"][chance.usize(..3)], chance.u64(100..2000))
    }
}
