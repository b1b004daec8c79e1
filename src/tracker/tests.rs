//! The tracker with a real ledger and a real store.

#[path = "../../benches/traffic/mod.rs"]
mod traffic;

use std::fs;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use prometheus::core::Collector;
use tempfile::TempDir;

use self::traffic::{Consumer, records, served, transactions};
use super::{Settings, Tracker, Unanswered};
use crate::event::{ConnectionId, Event, Time, Unobserved};
use crate::ledger::{Cursor, Finding, Kind, Survey, Verdict};
use crate::store::{self, Filter, LastRun, Store};

const PATIENCE: Duration = Duration::from_secs(60);

impl Tracker {
    /// Keeps the ledger busy until the sender is dropped.
    pub(crate) fn stall(&self) -> mpsc::Sender<()> {
        let (entered, release) = (mpsc::channel(), mpsc::channel());
        drop(self.ask(move |_, _| entered.0.send(()).map(|()| release.1.recv())));
        entered.1.recv().unwrap();
        release.0
    }
}

struct Running {
    tracker: Tracker,
    dir: TempDir,
}

impl Running {
    fn new(settings: Settings) -> Self {
        Self::in_dir(settings, TempDir::new().unwrap())
    }

    fn in_dir(settings: Settings, dir: TempDir) -> Self {
        let store = Store::open(store::Settings::new(dir.path().to_owned())).unwrap();
        Self { tracker: Tracker::start(settings, store).unwrap(), dir }
    }

    /// Another run, on the files as a kill would leave them now. The log is copied last, so nothing falls between.
    fn copy(&self) -> Self {
        let dir = TempDir::new().unwrap();
        for name in ["gapwatch.stopped", "gapwatch.db", "gapwatch.db-wal"] {
            if self.dir.path().join(name).exists() {
                fs::copy(self.dir.path().join(name), dir.path().join(name)).unwrap();
            }
        }
        Self::in_dir(Settings::default(), dir)
    }

    fn restarted(self) -> Self {
        self.stop();
        self.copy()
    }

    fn stop(&self) {
        self.tracker.shutdown();
        self.tracker.store().close();
    }

    fn now(&self) -> Time {
        self.tracker.clock().now()
    }

    fn push(&self, event: Event) {
        self.tracker.sink().push(event);
    }

    fn read(&self, consumer: &Consumer, offset: u64) {
        self.push(consumer.fetch(1, offset, &served(0, vec![records(offset, 10)]), self.now()));
    }

    fn lose(&self, consumer: &Consumer, position: u64, log_start: u64) {
        self.push(consumer.metadata(1, self.now()));
        consumer.lose(position, log_start, || self.now()).into_iter().for_each(|event| self.push(event));
    }

    /// The sum over the series that have `label` among their values.
    fn metric(&self, name: &str, label: &str) -> f64 {
        let families = self.tracker.collect().into_iter().chain(self.tracker.store().collect());
        let series = families.filter(|family| family.name() == name).flat_map(|family| family.get_metric().to_vec());
        series
            .filter(|metric| label.is_empty() || metric.get_label().iter().any(|pair| pair.value() == label))
            .map(|metric| metric.get_counter().get_value() + metric.get_gauge().get_value())
            .sum()
    }

    async fn expect(&self, name: &str, label: &str, value: f64) {
        let reached = eventually(async || self.metric(name, label) == value).await;
        assert!(reached, "{name} {label} is {}, not {value}", self.metric(name, label));
    }

    async fn findings(&self, count: usize) -> Vec<Finding> {
        let list = async || self.tracker.store().findings(Filter::default()).await.unwrap().findings;
        assert!(eventually(async || list().await.len() == count).await, "{:#?}", list().await);
        list().await.into_iter().map(|stored| stored.finding).collect()
    }

    async fn blind_periods(&self, reason: Unobserved) -> Vec<store::BlindPeriod> {
        let mut periods = self.tracker.store().blind_periods(100).await.unwrap();
        periods.retain(|period| period.reason == reason);
        periods
    }

    async fn positions(&self) -> Vec<u64> {
        let positions = self.tracker.ask(|ledger, now| {
            let mut survey = Survey::default();
            ledger.survey(Cursor::default(), 100, now, &mut survey);
            survey.consumers.iter().map(|consumer| consumer.position).collect()
        });
        positions.await.unwrap()
    }

    async fn seen_up_to(&self) -> Option<u64> {
        self.tracker.picture("orders".into(), 0).await.unwrap().last().map(|stretch| stretch.to)
    }

    async fn await_checkpoint(&self) {
        assert!(eventually(async || self.tracker.ask(|ledger, _| ledger.unsaved()).await == Ok(0)).await);
        assert!(self.tracker.store().flush(PATIENCE));
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.stop();
    }
}

async fn eventually(reached: impl AsyncFn() -> bool) -> bool {
    let began = Instant::now();
    while !reached().await {
        if began.elapsed() > PATIENCE {
            return false;
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    true
}

fn reader(connection: u64) -> Consumer {
    Consumer::new(connection, "reader", "orders")
}

#[tokio::test]
async fn a_flood_of_writes_leaves_room_for_consumers() {
    let run = Running::new(Settings { queue_bytes: 64 << 10, ..Settings::default() });
    let release = run.tracker.stall();
    let producer = Consumer::new(2, "producer", "orders");
    (100..10_000).for_each(|offset| run.push(producer.write(offset, run.now())));
    run.lose(&reader(1), 10, 40);
    drop(release);
    run.expect("gapwatch_unobserved_total", "queue_full", 1.0).await;
    let found = run.findings(1).await.remove(0);
    assert_eq!((found.from, found.to, found.doubts), (10, Some(40), Vec::new()));
}

#[tokio::test]
async fn a_question_sees_every_event_before_it_and_none_after() {
    let run = Running::new(Settings::default());
    let release = run.tracker.stall();
    let answers: Vec<_> = (0..100)
        .map(|round| {
            run.read(&reader(1), 10 * round);
            run.tracker.ask(|ledger, _| ledger.picture("orders", 0).last().unwrap().to)
        })
        .collect();
    drop(release);
    for (answer, round) in answers.into_iter().zip(1..) {
        assert_eq!(answer.await, Ok(10 * round));
    }
    run.expect("gapwatch_offsets_total", "record", 1000.0).await;
    assert_eq!(run.metric("gapwatch_unobserved_total", ""), 0.0);
}

#[tokio::test]
async fn too_many_questions_and_questions_after_the_stop_go_unanswered() {
    let run = Running::new(Settings::default());
    let release = run.tracker.stall();
    let mut answers: Vec<_> = (0..5000).map(|_| run.tracker.ask(|_, _| ())).collect();
    assert_eq!(answers.pop().unwrap().await, Err(Unanswered));
    drop(release);
    assert_eq!(answers.swap_remove(0).await, Ok(()));
    run.stop();
    assert_eq!(run.tracker.ask(|_, _| ()).await, Err(Unanswered));
}

#[tokio::test]
async fn a_loss_is_counted_once_through_repeats_a_restart_and_a_kill() {
    let mut run = Running::new(Settings::default());
    for (connection, restart) in (1..).zip([|run| run, Running::restarted, |run: Running| run.copy(), |run| run]) {
        run.lose(&reader(connection), 10, 40);
        assert!(eventually(async || run.findings(1).await[0].occurrences == connection).await);
        let found = &run.findings(1).await[0];
        assert_eq!((found.kind, found.verdict, found.from, found.to), (Kind::Expired, Verdict::Loss, 10, Some(40)));
        run = restart(run);
        assert_eq!(run.metric("gapwatch_lost_records_total", "reader"), 30.0);
        assert_eq!(run.metric("gapwatch_findings_total", "loss"), 1.0);
        assert_eq!(
            run.metric("gapwatch_last_loss_timestamp_seconds", "reader").trunc(),
            found.last_time.as_second() as f64
        );
    }
}

#[tokio::test]
async fn a_stop_saves_everything_and_is_told_from_a_kill() {
    let first = Running::new(Settings::default());
    first.push(reader(1).metadata(1, first.now()));
    first.push(reader(1).fetch(1, 0, &served(0, transactions(0, 5)), first.now()));
    let stopped_after = first.now().to_timestamp();
    assert_eq!(first.metric("gapwatch_unobserved_total", ""), 0.0);

    let second = first.restarted();
    assert_eq!(second.seen_up_to().await, Some(10));
    assert_eq!(
        (second.metric("gapwatch_unobserved_total", "restart"), second.metric("gapwatch_unobserved_total", "")),
        (1.0, 1.0)
    );
    let downtime = &second.blind_periods(Unobserved::Restart).await[0];
    assert!(stopped_after <= downtime.from && downtime.from < downtime.to, "{downtime:?}");
    // Only the marker at 9 is gone, which the first run saw.
    second.lose(&reader(2), 9, 10);
    second.expect("gapwatch_offsets_total", "record", 10.0).await;
    assert_eq!(second.metric("gapwatch_findings_total", ""), 0.0);

    second.await_checkpoint().await;
    let third = second.copy();
    assert_eq!(
        (third.metric("gapwatch_unobserved_total", "crash"), third.metric("gapwatch_unobserved_total", "")),
        (1.0, 1.0)
    );
    assert_eq!(third.seen_up_to().await, Some(20));
}

#[tokio::test]
async fn a_full_queue_drops_events_counts_each_and_invents_no_jump() {
    let run = Running::new(Settings { queue_bytes: 16 << 10, ..Settings::default() });
    run.push(reader(1).metadata(1, run.now()));
    let release = run.tracker.stall();
    (0..1000).for_each(|round| run.read(&reader(1), 10 * round));
    assert!(run.metric("gapwatch_queue_bytes", "") <= run.metric("gapwatch_queue_limit_bytes", ""));
    drop(release);
    let handled = run.seen_up_to().await.unwrap() / 10;
    assert!((1..100).contains(&handled), "{handled}");
    run.expect("gapwatch_queue_bytes", "", 0.0).await;

    run.read(&reader(1), 10_000);
    run.expect("gapwatch_offsets_total", "record", 10.0 * (handled + 1) as f64).await;
    run.expect("gapwatch_unobserved_total", "queue_full", (1000 - handled) as f64).await;
    let run = run.restarted();
    assert_eq!(run.metric("gapwatch_findings_total", ""), 0.0);
    assert_eq!(run.blind_periods(Unobserved::QueueFull).await[0].count, 1000 - handled);
}

#[tokio::test]
async fn a_full_queue_takes_the_end_of_a_known_connection_and_of_no_other() {
    let run = Running::new(Settings { queue_bytes: 1, ..Settings::default() });
    let release = run.tracker.stall();
    run.read(&reader(1), 0);
    run.read(&reader(2), 0);
    let before = run.metric("gapwatch_queue_bytes", "");
    (2..1000).for_each(|connection| run.push(Event::Closed(ConnectionId(connection))));
    assert_eq!(run.metric("gapwatch_queue_bytes", ""), before);
    run.push(Event::Closed(ConnectionId(1)));
    drop(release);
    // The Fetch that is larger than the bound, the blindness, and the end.
    run.expect("gapwatch_events_total", "", 3.0).await;
    assert_eq!(run.metric("gapwatch_unobserved_total", "queue_full"), 1.0);
}

#[tokio::test]
async fn after_a_panic_the_ledger_goes_on_from_its_checkpoint() {
    let run = Running::new(Settings::default());
    run.lose(&reader(1), 10, 40);
    run.await_checkpoint().await;
    let release = run.tracker.stall();
    let poison = run.tracker.ask(|_, _| panic!("a fault in the ledger"));
    run.read(&reader(1), 50);
    let after = run.tracker.ask(|ledger, _| ledger.usage().partitions);
    drop(release);
    assert_eq!((poison.await, after.await), (Err::<(), _>(Unanswered), Ok(1)));
    run.expect("gapwatch_unobserved_total", "ledger_panic", 2.0).await;
    assert_eq!(run.seen_up_to().await, Some(50));

    run.lose(&reader(2), 10, 45);
    run.expect("gapwatch_lost_records_total", "", 35.0).await;
    assert!(eventually(async || run.findings(1).await[0].to == Some(45)).await);
}

#[tokio::test]
async fn what_passes_while_tracking_is_off_is_unobserved_and_no_jump() {
    let run = Running::new(Settings::default());
    run.push(reader(1).metadata(1, run.now()));
    run.read(&reader(1), 0);
    run.tracker.reconfigure(Settings { tracking: false, ..Settings::default() });
    run.read(&reader(1), 10);
    assert_eq!((run.positions().await, run.tracker.sink().is_tracking()), (vec![10], false));
    run.tracker.reconfigure(Settings::default());
    run.read(&reader(1), 20);
    assert_eq!(run.positions().await, [30]);
    let run = run.restarted();
    assert_eq!(run.metric("gapwatch_findings_total", ""), 0.0);
    assert!(run.blind_periods(Unobserved::TrackingOff).await[0].count >= 2);
}

#[tokio::test]
async fn the_clock_never_starts_before_the_last_saved_time_and_an_unreadable_row_counts_as_a_crash() {
    let run = Running::new(Settings::default());
    let tomorrow = run.now() + Duration::from_secs(24 * 60 * 60);
    run.tracker.shutdown();
    let row = crate::ledger::Saved { key: "partition/0/orders".to_owned(), value: Some(b"rubbish".to_vec()) };
    run.tracker.store().save_rows(vec![row], LastRun { saved_at: tomorrow, stopped: true });
    let run = run.restarted();
    assert!(run.now() >= tomorrow);
    assert_eq!(run.metric("gapwatch_unobserved_total", "crash"), 1.0);
    assert_eq!(run.restarted().metric("gapwatch_unobserved_total", "restart"), 1.0);
}

#[tokio::test]
async fn a_checkpoint_larger_than_the_backlog_is_saved_whole_at_the_stop() {
    let run = Running::new(Settings::default());
    run.push(reader(1).fetch(20_000, 0, &served(0, transactions(0, 3)), run.now()));
    let run = run.restarted();
    assert_eq!(run.metric("gapwatch_ledger_entries", "partitions"), 20_000.0);
    assert_eq!(run.metric("gapwatch_unobserved_total", "restart"), 1.0);
}

#[test]
fn the_counters_of_a_released_file_go_on_under_their_labels() {
    let dir = TempDir::new().unwrap();
    fs::write(dir.path().join(store::FILE_NAME), include_bytes!("../../tests/fixtures/store/release-0.1.0.db"))
        .unwrap();
    let run = Running::in_dir(Settings::default(), dir);
    let families = run.tracker.collect();
    for (name, labels) in [
        ("gapwatch_findings_total", "client_id=billing group=billing topic=orders kind=expired verdict=loss"),
        ("gapwatch_lost_records_total", "client_id=billing group=billing topic=orders partition=3 kind=expired"),
    ] {
        let series = families.iter().find(|family| family.name() == name).unwrap().get_metric();
        let is_restored = |metric: &prometheus::proto::Metric| {
            let pairs = metric.get_label().iter().map(|pair| format!("{}={} ", pair.name(), pair.value()));
            pairs.collect::<String>().starts_with(labels) && metric.get_counter().get_value() >= 40.0
        };
        assert!(series.iter().any(is_restored), "{name}: {series:?}");
    }
}

#[tokio::test]
async fn a_checkpoint_is_shown_only_once_a_kill_would_lose_none_of_it() {
    let run = Running::new(Settings::default());
    run.push(reader(1).fetch(20_000, 0, &served(0, transactions(0, 3)), run.now()));
    let changed = run.tracker.ask(|_, now| now).await.unwrap().0 as f64 / 1e6;
    assert!(eventually(async || run.metric("gapwatch_store_last_checkpoint_timestamp_seconds", "") >= changed).await);
    assert_eq!(run.tracker.ask(|ledger, _| ledger.unsaved()).await, Ok(0));
    assert_eq!(run.copy().metric("gapwatch_ledger_entries", "partitions"), 20_000.0);
}
