mod faults;
mod findings;
mod incidents;
mod released;
mod schema;

use std::path::Path;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use prometheus::core::Collector;
use tempfile::TempDir;

use super::*;
use crate::event::Time;
use crate::ledger::{Change, Finding, Saved};

const PATIENCE: Duration = Duration::from_secs(60);
const LAST_LOSS: &str = "gapwatch_last_loss_timestamp_seconds";
/// A counter that was updated then never expires.
const FAR_AHEAD: Time = Time(5_000_000_000_000_000);

/// A store in a directory of its own.
struct Scratch {
    store: Store,
    dir: TempDir,
}

impl Scratch {
    fn new() -> Self {
        let dir = TempDir::new().unwrap();
        Self { store: open(dir.path()).unwrap(), dir }
    }

    fn from_file(file: &Path) -> Self {
        let dir = TempDir::new().unwrap();
        std::fs::copy(file, dir.path().join(FILE_NAME)).unwrap();
        Self { store: open(dir.path()).unwrap(), dir }
    }

    fn restart(&mut self) {
        self.store.close();
        self.store = open(self.dir.path()).unwrap();
    }

    fn save(&self, finding: &Finding, change: Change) {
        self.store.save_finding(finding.clone(), change, Vec::new());
        assert!(self.store.flush(PATIENCE));
    }

    /// As from another replica.
    fn adopt(&self, theirs: &StoredFinding) {
        self.store.core.write_findings(|tables| Ok(vec![crate::store::findings::adopt(tables, theirs)?])).unwrap();
    }

    fn ignore(&self, rules: &[IgnoreRule]) {
        let settings = Settings::new(self.dir.path().to_owned());
        self.store.reconfigure(Settings { ignore: IgnoreRules::new(rules, settings.name_bytes), ..settings });
    }

    /// All of the finding's incident. Gives the finding as it then is.
    async fn note(&self, id: &str, action: Action, note: &str) -> StoredFinding {
        self.store.note(id, request(action, note)).await.unwrap();
        self.get(id).await
    }

    async fn get(&self, id: &str) -> StoredFinding {
        self.store.finding(id).await.unwrap().unwrap()
    }

    async fn ids(&self, filter: Filter) -> Vec<String> {
        self.store.findings(filter).await.unwrap().findings.into_iter().map(|stored| stored.finding.id).collect()
    }

    fn gauge(&self, name: &str) -> Vec<f64> {
        let family = self.store.collect().into_iter().find(|family| family.name() == name).unwrap();
        family.get_metric().iter().map(|metric| metric.get_gauge().get_value()).collect()
    }

    fn errors(&self, cause: &str) -> u64 {
        self.store.core.database.errors().find(|(label, _)| *label == cause).unwrap().1
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        self.store.close();
    }
}

/// It keeps findings for ever, since the fixtures grow old.
fn open(dir: &Path) -> Result<Store, OpenError> {
    Store::open(Settings { retention: Duration::MAX, ..Settings::new(dir.to_owned()) })
}

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/store").join(name)
}

fn sample() -> Finding {
    StoredFinding::new(serde_json::from_str(include_str!("../../../tests/fixtures/store/finding.json")).unwrap())
        .finding
}

fn request(action: Action, note: &str) -> Request {
    Request { action, scope: Scope::All, note: note.to_owned(), by: None, seen: None, seen_findings: None }
}

/// A loss of 40 records, found `age` seconds ago.
pub(crate) fn loss(id: &str, age: u64) -> Finding {
    let time = Timestamp::from_second(record::ago(Duration::from_secs(age)).as_second()).unwrap();
    Finding { id: id.to_owned(), time, last_time: time, aliases: Vec::new(), ..sample() }
}

fn again(finding: &Finding) -> Finding {
    let last_time = finding.last_time + Duration::from_secs(1);
    Finding { last_time, occurrences: finding.occurrences + 1, ..finding.clone() }
}

fn row(key: &str, value: Option<&[u8]>) -> Saved {
    Saved { key: key.to_owned(), value: value.map(<[u8]>::to_vec) }
}

fn rows(store: &Store) -> Vec<Saved> {
    let mut rows = Vec::new();
    store.each_row(|key, value| rows.push(row(key, Some(value)))).unwrap();
    rows
}

fn route() -> Route {
    Route { node: 2, broker_host: "kafka-2.example".to_owned(), broker_port: 9092, listen_port: 19095 }
}

fn running() -> LastRun {
    LastRun { saved_at: Time(1_000_000), stopped: false }
}

fn wait_until(mut reached: impl FnMut() -> bool) {
    let began = Instant::now();
    while !reached() {
        assert!(began.elapsed() < PATIENCE, "timed out");
        std::thread::sleep(Duration::from_millis(10));
    }
}
