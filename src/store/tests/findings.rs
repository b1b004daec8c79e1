use super::*;
use crate::ledger::{Kind, Verdict};
use crate::metrics::OTHER;

#[tokio::test]
async fn a_finding_comes_back_field_for_field_by_id_and_by_alias() {
    let mut scratch = Scratch::new();
    scratch.save(&sample(), Change::Found);
    scratch.save(&sample(), Change::Amended);
    scratch.restart();
    for key in record::keys(&sample()) {
        assert_eq!(scratch.get(key).await, StoredFinding::new(sample()));
    }
    assert_eq!(scratch.store.finding("000000000000").await.unwrap(), None);
}

#[tokio::test]
async fn pages_of_any_filter_agree_with_a_plain_search() {
    let scratch = Scratch::new();
    let mut chance = fastrand::Rng::with_seed(5);
    let name = |chance: &mut fastrand::Rng| ["", "a", "b'%"][chance.usize(..3)];
    let mut all: Vec<Finding> = (0..600)
        .map(|number| Finding {
            topic: name(&mut chance).into(),
            client_id: name(&mut chance).into(),
            group: name(&mut chance).into(),
            kind: Kind::ALL[chance.usize(..2)],
            verdict: Verdict::ALL[chance.usize(..3)],
            withdrawn: chance.u8(..5) == 0,
            ..loss(&format!("{number:012x}"), chance.u64(..40))
        })
        .collect();
    all.iter_mut().step_by(2).for_each(|finding| finding.last_time += Duration::from_secs(chance.u64(..20)));
    all.iter().for_each(|finding| scratch.store.save_finding(finding.clone(), Change::Found, Vec::new()));
    assert!(scratch.store.flush(PATIENCE));
    all.sort_by(|one, other| (other.time, &other.id).cmp(&(one.time, &one.id)));

    for _ in 0..200 {
        let (like, mut sometimes) = (all[chance.usize(..600)].clone(), || chance.u8(..3) == 0);
        let mut filter = Filter {
            topic: sometimes().then(|| like.topic.to_string()),
            client_id: sometimes().then(|| like.client_id.to_string()),
            group: sometimes().then(|| like.group.to_string()),
            kind: sometimes().then_some(like.kind),
            verdict: sometimes().then_some(like.verdict),
            since: sometimes().then_some(like.time - Duration::from_secs(9)),
            active_since: sometimes().then_some(like.last_time),
            until: sometimes().then_some(like.time),
            withdrawn: sometimes(),
            after: None,
            limit: Some(chance.usize(1..90)),
            ..Filter::default()
        };
        let wanted = |found: &&Finding| {
            let names =
                [(&filter.topic, &found.topic), (&filter.client_id, &found.client_id), (&filter.group, &found.group)];
            names.iter().all(|(wanted, name)| wanted.as_deref().is_none_or(|wanted| *wanted == ***name))
                && filter.kind.is_none_or(|kind| kind == found.kind)
                && filter.verdict.is_none_or(|verdict| verdict == found.verdict)
                && (filter.since.unwrap_or(Timestamp::MIN)..filter.until.unwrap_or(Timestamp::MAX))
                    .contains(&found.time)
                && filter.active_since.is_none_or(|since| found.last_time >= since)
                && (filter.withdrawn || !found.withdrawn)
        };
        let expected: Vec<_> = all.iter().filter(wanted).map(|found| found.id.clone()).collect();
        // A glob is searched in another way.
        filter.principal = chance.bool().then(|| "User:*".to_owned());
        let mut listed = Vec::new();
        loop {
            let page = scratch.store.findings(filter.clone()).await.unwrap();
            assert!(!page.findings.is_empty() || expected.is_empty(), "a cursor led to an empty page");
            listed.extend(page.findings.into_iter().map(|stored| stored.finding.id));
            let Some(next) = page.next else { break };
            filter.after = Some(next.to_string().parse().unwrap());
        }
        assert_eq!(listed, expected, "{filter:?}");
    }
}

#[test]
fn every_choice_of_filters_is_found_in_an_index_with_no_scan_and_no_sort() {
    let scratch = Scratch::new();
    for choice in 0..32 {
        let asks = |bit: usize| choice >> bit & 1 == 1;
        let name = |bit| asks(bit).then(|| "a".to_owned());
        let (kind, verdict) = (asks(3).then_some(Kind::ALL[0]), asks(4).then_some(Verdict::ALL[0]));
        let filter = Filter { topic: name(0), client_id: name(1), group: name(2), kind, verdict, ..Filter::default() };
        let connection = file::open_for_reading(&scratch.dir.path().join(FILE_NAME)).unwrap();
        for sql in query::searches(&filter, None, &mut pattern::Bindings::new(255)) {
            let mut plan = connection.prepare(&format!("EXPLAIN QUERY PLAN {sql}")).unwrap();
            let steps: Vec<String> = plan.raw_query().mapped(|row| row.get(3)).map(Result::unwrap).collect();
            let columns = 3 + (0..3).filter(|bit| asks(*bit)).count();
            let is_exact = |step: &String| step.starts_with("SEARCH") && step.matches("=?").count() == columns;
            let is_merge = |step: &String| ["MERGE (UNION ALL)", "LEFT", "RIGHT"].contains(&step.as_str());
            assert!(steps.iter().all(|step| is_exact(step) || is_merge(step)), "{filter:?}: {steps:?}");
        }
    }
}

#[tokio::test]
async fn a_finding_that_the_ledger_had_forgotten_keeps_its_time_and_adds_up() {
    let scratch = Scratch::new();
    let first = loss("a", 100);
    scratch.save(&first, Change::Found);
    scratch.save(&Finding { occurrences: 1, ..loss("a", 0) }, Change::Found);
    let merged = scratch.get("a").await.finding;
    assert_eq!((merged.time, merged.occurrences), (first.time, first.occurrences + 1));
    assert!(merged.last_time > first.last_time);
    assert_eq!(scratch.store.take_inbox(10).findings, [merged]);
}

#[tokio::test]
async fn findings_that_turn_out_to_share_a_key_become_the_first_of_them() {
    let scratch = Scratch::new();
    scratch.save(&loss("first", 100), Change::Found);
    scratch.save(&loss("second", 50), Change::Found);
    scratch.note("first", Action::Acknowledge, "known").await;
    scratch.save(&Finding { aliases: vec!["first".to_owned()], ..loss("second", 50) }, Change::Amended);
    assert_eq!(scratch.ids(Filter::default()).await, ["first"]);
    assert_eq!(scratch.get("second").await.finding.aliases, ["second"]);
    assert_eq!(scratch.gauge(LAST_LOSS), [0.0; 0]);
}

#[test]
fn replicas_agree_whatever_the_order_and_the_graver_verdict_stands() {
    let stored = StoredFinding::new;
    let first = loss("a", 100);
    let doubtful = Finding { verdict: Verdict::Suspect, aliases: vec!["a".to_owned()], ..loss("b", 10) };
    let withdrawn = Finding { withdrawn: true, ..first.clone() };
    for (other, verdict, stays_withdrawn) in [(doubtful, Verdict::Loss, false), (withdrawn, Verdict::Loss, true)] {
        let united = merge::unite(stored(first.clone()), stored(other.clone()));
        assert_eq!(united, merge::unite(stored(other), stored(first.clone())));
        assert_eq!(united, merge::unite(united.clone(), united.clone()));
        assert_eq!(
            (&*united.finding.id, united.finding.verdict, united.finding.withdrawn),
            ("a", verdict, stays_withdrawn)
        );
    }
}

#[tokio::test]
async fn an_acknowledged_loss_pages_again_only_when_it_loses_more() {
    let mut scratch = Scratch::new();
    let found = loss("a", 100);
    scratch.save(&found, Change::Found);
    assert_eq!(scratch.gauge(LAST_LOSS), [found.time.as_second() as f64]);
    scratch.note("a", Action::Acknowledge, "").await;

    let repeated = again(&found);
    scratch.save(&repeated, Change::Extended);
    assert_eq!(scratch.gauge(LAST_LOSS), [0.0; 0]);
    scratch.restart();
    assert_eq!(scratch.gauge(LAST_LOSS), [0.0; 0]);
    assert!(!scratch.get("a").await.pages());

    let grown = Finding { records_max: 41, ..again(&repeated) };
    scratch.save(&grown, Change::Extended);
    scratch.restart();
    assert_eq!(scratch.gauge(LAST_LOSS), [grown.last_time.as_second() as f64]);
    assert_eq!(scratch.gauge("gapwatch_open_loss_records"), [41.0]);
    assert!(scratch.get("a").await.pages());
}

#[tokio::test]
async fn an_acknowledged_suspect_pages_when_it_becomes_a_loss_and_so_does_a_reopened_loss() {
    let scratch = Scratch::new();
    scratch.save(&Finding { verdict: Verdict::Suspect, ..loss("a", 9) }, Change::Found);
    assert!(scratch.note("a", Action::Acknowledge, "").await.is_acknowledged());
    scratch.save(&loss("a", 9), Change::Extended);
    assert_eq!(scratch.gauge(LAST_LOSS).len(), 1);
    scratch.note("a", Action::Acknowledge, "").await;
    assert_eq!(scratch.gauge(LAST_LOSS).len(), 0);
    assert!(scratch.note("a", Action::Reopen, "").await.pages());
    assert_eq!(scratch.gauge(LAST_LOSS).len(), 1);
}

#[tokio::test]
async fn the_last_of_acknowledging_and_reopening_stands_against_another_replicas_copy() {
    let scratch = Scratch::new();
    let mut theirs = StoredFinding::new(loss("a", 9));
    let by_a_fast_clock = Timestamp::now() + Duration::from_secs(3600);
    theirs.follow(&Note {
        time: by_a_fast_clock,
        action: Action::Acknowledge,
        consumer: None,
        by: None,
        note: String::new(),
    });
    scratch.adopt(&theirs);
    let reopened = scratch.note("a", Action::Reopen, "").await;
    theirs.finding = again(&theirs.finding);
    scratch.adopt(&theirs);
    scratch.save(&again(&theirs.finding), Change::Extended);
    assert!(scratch.get("a").await.pages() && merge::unite(theirs, reopened.clone()).pages());

    scratch.note("a", Action::Acknowledge, "again").await;
    scratch.adopt(&reopened);
    assert_eq!(scratch.get("a").await.acknowledgement.unwrap().note, "again");
}

#[test]
fn a_day_after_its_acknowledgement_a_suspect_that_comes_back_is_open_and_a_loss_is_not() {
    let acknowledged = |verdict, hours: u64| {
        let finding = Finding { verdict, last_time: sample().time + Duration::from_secs(3600 * hours), ..sample() };
        let seen = Acknowledgement {
            time: finding.time,
            note: String::new(),
            by: None,
            consumer: None,
            lost_records: finding.records_max,
        };
        StoredFinding { acknowledgement: Some(seen), ..StoredFinding::new(finding) }.is_acknowledged()
    };
    assert!(acknowledged(Verdict::Suspect, 24) && acknowledged(Verdict::Loss, 25));
    assert!(!acknowledged(Verdict::Suspect, 25));
}

#[tokio::test]
async fn an_acknowledged_suspect_is_open_again_once_it_has_grown() {
    let scratch = Scratch::new();
    let suspect = Finding { verdict: Verdict::Suspect, ..loss("a", 9) };
    scratch.save(&suspect, Change::Found);
    let time = scratch.note("a", Action::Acknowledge, "").await.acknowledgement.unwrap().time;
    let later = Finding { last_time: time + Duration::from_secs(1), ..again(&suspect) };
    scratch.save(&later, Change::Extended);
    assert!(scratch.get("a").await.is_acknowledged());
    scratch.save(&Finding { records_max: 5000, ..later }, Change::Extended);
    assert!(!scratch.get("a").await.is_acknowledged());
}

#[tokio::test]
async fn an_acknowledged_loss_with_no_end_stays_silent_while_the_log_grows() {
    let scratch = Scratch::new();
    let looping = Finding { kind: Kind::Unreachable, to: None, ..loss("a", 9) };
    scratch.save(&looping, Change::Found);
    scratch.note("a", Action::Acknowledge, "").await;
    let grown = Finding { records_max: 90, ..again(&looping) };
    scratch.save(&grown, Change::Extended);
    assert_eq!((scratch.gauge(LAST_LOSS).len(), scratch.get("a").await.pages()), (0, false));
    scratch.save(&Finding { to: Some(grown.from + 90), ..again(&grown) }, Change::Extended);
    assert_eq!((scratch.gauge(LAST_LOSS).len(), scratch.get("a").await.pages()), (1, true));
}

#[tokio::test]
async fn the_gauge_falls_back_to_the_older_loss_when_the_newer_is_withdrawn() {
    let scratch = Scratch::new();
    let (stale, older, newer) = (loss("stale", LOSS_SERIES_IDLE.as_secs() + 9), loss("older", 100), loss("newer", 10));
    [&stale, &older, &newer].into_iter().for_each(|finding| scratch.save(finding, Change::Found));
    assert_eq!(scratch.gauge(LAST_LOSS), [newer.time.as_second() as f64]);
    assert_eq!(scratch.gauge("gapwatch_open_loss_records"), [80.0]);
    scratch.save(&Finding { withdrawn: true, ..newer }, Change::Withdrawn);
    assert_eq!(scratch.gauge(LAST_LOSS), [older.time.as_second() as f64]);
    assert_eq!(scratch.ids(Filter::default()).await, ["older", "stale"]);
}

#[tokio::test]
async fn an_ignore_rule_silences_at_once_and_what_it_marked_stays_silent() {
    let scratch = Scratch::new();
    let rule = |group: &str| IgnoreRule {
        group: Some(group.to_owned()),
        topic: Some("ord*".to_owned()),
        ..IgnoreRule::default()
    };
    let before = loss("before", 100);
    scratch.save(&before, Change::Found);
    scratch.ignore(&[rule("shipping")]);
    assert_eq!(scratch.gauge(LAST_LOSS).len(), 1);

    scratch.ignore(&[rule("shipping"), rule("bill*")]);
    scratch.save(&loss("during", 10), Change::Found);
    assert_eq!(scratch.gauge(LAST_LOSS).len(), 0);
    assert!(scratch.get("before").await.ignored);

    scratch.ignore(&[]);
    assert_eq!(scratch.gauge(LAST_LOSS), [before.time.as_second() as f64]);
    assert!(scratch.get("during").await.ignored);
}

#[tokio::test]
async fn a_finding_is_deleted_when_it_has_not_happened_for_the_retention() {
    let mut scratch = Scratch::new();
    let day = 24 * 60 * 60;
    scratch.save(&loss("old", 91 * day), Change::Found);
    scratch.save(&Finding { last_time: loss("", 89 * day).time, ..loss("lasting", 200 * day) }, Change::Found);
    scratch.store.close();
    scratch.store = Store::open(Settings::new(scratch.dir.path().to_owned())).unwrap();
    wait_until(|| scratch.store.recall(9).findings.len() < 2);
    assert_eq!(scratch.ids(Filter::default()).await, ["lasting"]);
    assert_eq!(scratch.store.incident("lasting", None).await.unwrap().incident.findings, 1);
}

#[test]
fn losses_past_the_bounds_are_collapsed_and_push_out_no_other_consumers() {
    let mut alarms = Alarms::default();
    let template = Finding { evidence: Vec::new(), ..loss("", 100_000) };
    alarms.note_pending(&StoredFinding::new(Finding { consumer: "fraud".into(), ..loss("oldest", 200_000) }));
    for number in 0..alarms::LOSSES_MAX {
        let (id, last_time) = (number.to_string(), template.time + Duration::from_secs(number as u64));
        let finding = Finding { client_id: id.as_str().into(), id, last_time, ..template.clone() };
        alarms.note_pending(&StoredFinding::new(finding));
    }
    let open = alarms.open();
    let alarms::Series(series) = alarms::Series::of_losses(open, &IgnoreRules::default());
    assert_eq!(series.len(), 10_001);
    assert!(series.contains_key(&["49999", "billing", "orders", "false", "billing", ""].map(Into::into)));
    assert_eq!(
        series[&[OTHER, OTHER, "orders", "false", OTHER, ""].map(Into::into)].newest,
        template.time + Duration::from_secs(39_999)
    );
    alarms.note_pending(&StoredFinding::new(Finding { withdrawn: true, ..loss("oldest", 200_000) }));
    assert_eq!(alarms.open().len(), 45_000, "the other consumer's was still there");
}
