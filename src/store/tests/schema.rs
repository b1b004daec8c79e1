use std::collections::BTreeMap;
use std::fs;

use super::*;
use crate::event::Unobserved;

fn files(dir: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let paths = fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path());
    paths.map(|path| (path.clone(), fs::read(path).unwrap())).collect()
}

fn counter() -> SavedCounter {
    SavedCounter { metric: "lost".into(), labels: ["a\"b".into(), "".into()].into(), value: 40, updated: FAR_AHEAD }
}

fn blind_period() -> BlindPeriod {
    BlindPeriod { reason: Unobserved::QueueFull, from: sample().time, to: sample().last_time, count: 7 }
}

async fn fill(scratch: &Scratch) {
    scratch.store.save_route(route());
    scratch.store.save_finding(sample(), Change::Found, vec![counter()]);
    scratch.store.save_blind_period(BlindPeriod { count: 1, ..blind_period() });
    scratch.store.save_blind_period(blind_period());
    scratch.store.save_rows(vec![row("kept", Some(b"old")), row("gone", Some(b"1"))], running());
    scratch
        .store
        .save_rows(vec![row("kept", Some(b"\0new")), row("gone", None)], LastRun { stopped: true, ..running() });
    assert!(scratch.store.flush(PATIENCE));
    scratch.note(&sample().id, Action::Acknowledge, "replayed").await;
}

async fn check(scratch: &Scratch) {
    let stored = scratch.get(&sample().aliases[0]).await;
    assert_eq!((stored.finding, &*stored.acknowledgement.unwrap().note), (sample(), "replayed"));
    assert_eq!(*scratch.store.routes().borrow(), [route()]);
    assert_eq!(scratch.store.blind_periods(9).await.unwrap(), [blind_period()]);
    assert_eq!(rows(&scratch.store), [row("kept", Some(b"\0new"))]);
    let memory = scratch.store.recall(9);
    assert_eq!((memory.findings, memory.counters), (vec![sample()], vec![counter()]));
    assert_eq!(memory.last_run.unwrap().saved_at, running().saved_at);
    assert_eq!(scratch.errors("corrupt") + scratch.errors("other"), 0);
}

#[tokio::test]
async fn everything_comes_back_after_a_restart() {
    let mut scratch = Scratch::new();
    fill(&scratch).await;
    scratch.restart();
    check(&scratch).await;
}

#[tokio::test]
async fn a_clean_stop_does_not_vouch_for_a_later_run_that_saved_nothing() {
    let mut scratch = Scratch::new();
    fill(&scratch).await;
    for stopped in [true, false] {
        scratch.restart();
        assert_eq!(scratch.store.recall(0).last_run, Some(LastRun { stopped, ..running() }));
    }
}

#[test]
fn a_file_from_a_newer_version_is_refused_and_untouched() {
    // The version is still only in the write-ahead log if the newer gapwatch was killed while it migrated.
    for only_in_the_log in [false, true] {
        let scratch = Scratch::new();
        scratch.store.close();
        let newer = rusqlite::Connection::open(scratch.dir.path().join(FILE_NAME)).unwrap();
        newer.set_db_config(rusqlite::config::DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, only_in_the_log).unwrap();
        newer.pragma_update(None, "user_version", file::VERSION + 1).unwrap();
        drop(newer);
        let contents = || {
            let mut files = files(scratch.dir.path());
            files.retain(|path, _| !(only_in_the_log && path.to_string_lossy().ends_with("-shm")));
            files
        };
        let before = contents();
        let refusal = open(scratch.dir.path()).err().unwrap().to_string();
        assert!(refusal.contains("newer gapwatch") && refusal.contains(FILE_NAME), "{refusal}");
        assert!(contents() == before);
    }
}

#[tokio::test]
async fn a_directory_in_use_is_refused_and_its_owner_goes_on() {
    let scratch = Scratch::new();
    let refusal = open(scratch.dir.path()).err().unwrap().to_string();
    assert!(refusal.contains("another gapwatch") && refusal.contains("--data-dir"), "{refusal}");
    fill(&scratch).await;
    check(&scratch).await;
}

#[test]
fn a_data_directory_that_is_a_file_is_named() {
    let file = tempfile::NamedTempFile::new().unwrap();
    assert!(matches!(open(file.path()), Err(OpenError::Unusable { path, .. }) if path == file.path()));
}

#[test]
fn a_forgotten_route_stays_forgotten_until_it_is_saved_again() {
    let mut scratch = Scratch::new();
    for _ in 0..2 {
        scratch.store.save_route(route());
        scratch.restart();
        assert_eq!(*scratch.store.routes().borrow(), [route()]);
        scratch.store.forget_route(route().node);
        assert_eq!(*scratch.store.routes().borrow(), []);
        scratch.restart();
        assert_eq!(*scratch.store.routes().borrow(), []);
    }
}
