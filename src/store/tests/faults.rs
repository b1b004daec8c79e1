use std::fs;

use super::*;

impl Scratch {
    /// SQLite then answers every growth of the file as it does on a full disk.
    fn limit_pages(&self, pages: u32) {
        self.store.core.database.write(|connection| connection.pragma_update(None, "max_page_count", pages)).unwrap();
    }

    fn set_aside(&self) -> usize {
        let names = fs::read_dir(self.dir.path()).unwrap().map(|entry| entry.unwrap().file_name());
        names.filter(|name| name.to_str().is_some_and(|name| name.contains(".corrupt-") && name.ends_with('Z'))).count()
    }

    fn damage(&mut self, change: impl FnOnce(&mut Vec<u8>)) {
        self.store.close();
        let path = self.dir.path().join(FILE_NAME);
        let mut bytes = fs::read(&path).unwrap();
        change(&mut bytes);
        fs::write(path, bytes).unwrap();
        self.restart();
    }
}

fn bulky(id: &str) -> Finding {
    Finding { summary: "x".repeat(20_000), ..loss(id, 5) }
}

#[tokio::test]
async fn on_a_full_disk_a_loss_pages_at_once_and_is_written_when_there_is_room() {
    let scratch = Scratch::new();
    scratch.save(&loss("early", 100), Change::Found);
    scratch.limit_pages(1);
    let late = bulky("late");
    scratch.store.save_finding(late.clone(), Change::Found, Vec::new());
    scratch.store.save_rows(vec![row("settled", Some(b"1"))], running());
    wait_until(|| scratch.errors("full") > 0);
    scratch.store.save_finding(again(&late), Change::Extended, Vec::new());

    assert_eq!(scratch.gauge("gapwatch_store_writable"), [0.0]);
    assert_eq!(scratch.gauge(LAST_LOSS), [again(&late).last_time.as_second() as f64]);
    assert!(scratch.store.health().pending_findings > 0);
    assert_eq!(scratch.ids(Filter::default()).await, ["early"]);
    assert_eq!(rows(&scratch.store), [], "a checkpoint must not overtake a finding");

    scratch.limit_pages(1_000_000);
    assert!(scratch.store.flush(PATIENCE));
    assert_eq!(scratch.get("late").await.finding, again(&late));
    assert_eq!(rows(&scratch.store).len(), 1);
    assert_eq!(scratch.store.health(), Health { writable: true, pending_findings: 0, shared: None });
}

#[test]
fn a_full_disk_pushes_back_on_checkpoints() {
    let scratch = Scratch::new();
    scratch.limit_pages(1);
    scratch.store.save_rows(vec![row("big", Some(&vec![1; 3 << 20]))], running());
    wait_until(|| scratch.errors("full") > 0);
    assert!(!scratch.store.has_room_for_rows());
    scratch.limit_pages(1_000_000);
    wait_until(|| scratch.store.has_room_for_rows());
}

#[test]
fn a_full_backlog_keeps_room_for_losses_and_for_changes_to_what_it_holds() {
    let backlog = Backlog::default();
    let template = Finding { evidence: Vec::new(), ..loss("", 0) };
    let add = |id: usize, verdict| {
        let finding = Finding { id: id.to_string(), verdict, ..template.clone() };
        let stored = StoredFinding::new(finding);
        backlog.add_finding(backlog::Arrival { stored, source: backlog::Source::Found }, Vec::new())
    };
    let (half, full) = (backlog::FINDINGS_MAX / 2, backlog::FINDINGS_MAX);
    assert_eq!((0..half + 9).filter(|id| add(*id, crate::ledger::Verdict::Notice)).count(), half);
    assert_eq!((half..full + 9).filter(|id| add(*id, crate::ledger::Verdict::Loss)).count(), half);
    assert!(add(0, crate::ledger::Verdict::Notice));
}

#[tokio::test]
async fn a_file_that_is_no_database_is_set_aside() {
    let mut scratch = Scratch::new();
    scratch.damage(|bytes| *bytes = b"not a database".repeat(1000));
    assert_eq!((scratch.set_aside(), scratch.errors("corrupt")), (1, 1));
    scratch.save(&loss("a", 0), Change::Found);
    assert_eq!(scratch.ids(Filter::default()).await, ["a"]);
    assert!(scratch.store.take_inbox(0).save_everything);
}

#[tokio::test]
async fn damage_met_later_sets_the_file_aside_and_saves_what_can_be_read() {
    let mut scratch = Scratch::new();
    scratch.store.save_route(route());
    scratch.save(&loss("a", 0), Change::Found);
    let root_page = "SELECT rootpage FROM sqlite_schema WHERE name = 'findings_by_topic'";
    let page: u32 =
        scratch.store.core.database.read(|connection| connection.query_row(root_page, [], |row| row.get(0))).unwrap();
    scratch.damage(|bytes| bytes[(page as usize - 1) * 4096..][..4096].fill(0xAB));

    let by_topic = Filter { topic: Some("orders".to_owned()), ..Filter::default() };
    assert!(matches!(scratch.store.findings(by_topic.clone()).await, Err(StoreError::Corrupt(_))));
    wait_until(|| scratch.store.take_inbox(0).save_everything);
    scratch.restart();
    assert_eq!(scratch.set_aside(), 1);
    assert_eq!(scratch.ids(by_topic).await, ["a"]);
    assert_eq!(*scratch.store.routes().borrow(), [route()]);
}

#[tokio::test]
async fn damage_anywhere_never_stops_new_findings_from_being_stored() {
    for seed in 0..20 {
        let mut chance = fastrand::Rng::with_seed(seed);
        let mut scratch = Scratch::new();
        scratch.save(&bulky("a"), Change::Found);
        scratch.damage(|bytes| match chance.usize(100..bytes.len()) {
            at if seed % 4 == 0 => bytes.truncate(at),
            at => bytes[at..].iter_mut().take(5000).for_each(|byte| *byte = chance.u8(..)),
        });
        scratch.save(&again(&bulky("a")), Change::Extended);
        scratch.save(&loss("b", 0), Change::Found);
        assert_eq!(scratch.get("b").await.finding.id, "b", "seed {seed}");
    }
}

#[tokio::test]
async fn reads_go_on_while_a_write_is_under_way() {
    let scratch = Scratch::new();
    scratch.save(&loss("a", 0), Change::Found);
    let (entered, release) = (std::sync::mpsc::channel(), std::sync::mpsc::channel::<()>());
    let store = scratch.store.clone();
    let writer = std::thread::spawn(move || {
        store.core.database.write(|connection| {
            connection.execute("DELETE FROM findings", [])?;
            entered.0.send(()).unwrap();
            Ok(release.1.recv_timeout(PATIENCE))
        })
    });
    entered.1.recv().unwrap();
    assert_eq!(scratch.ids(Filter::default()).await, ["a"]);
    release.0.send(()).unwrap();
    writer.join().unwrap().unwrap().unwrap();
}

impl Scratch {
    /// Losses of as many clients, each with a series of its own.
    fn save_losses(&self, count: usize) {
        for id in (0..count).map(|number| format!("{number:012x}")) {
            self.store.save_finding(
                Finding { client_id: id.as_str().into(), ..loss(&id, 5) },
                Change::Found,
                Vec::new(),
            );
        }
        assert!(self.store.flush(PATIENCE));
    }

    async fn count(&self) -> usize {
        self.ids(Filter { limit: Some(PAGE_MAX), ..Filter::default() }).await.len()
    }

    fn root_page(&self, name: &str) -> usize {
        let sql = "SELECT rootpage FROM sqlite_schema WHERE name = ?";
        let page: u32 =
            self.store.core.database.read(|tables| tables.query_row(sql, [name], |row| row.get(0))).unwrap();
        page as usize
    }
}

#[tokio::test]
async fn every_salvaged_loss_pages_at_once() {
    let mut scratch = Scratch::new();
    scratch.save_losses(5);
    let page = scratch.root_page("findings_by_last_time");
    scratch.damage(|bytes| bytes[(page - 1) * 4096..][..4096].fill(0xAB));
    assert_eq!((scratch.set_aside(), scratch.gauge(LAST_LOSS).len(), scratch.count().await), (1, 5, 5));
}

#[tokio::test]
async fn a_short_file_gives_up_only_what_was_in_its_missing_pages() {
    let mut scratch = Scratch::new();
    scratch.store.save_route(route());
    scratch.store.save_rows(vec![row("kept", Some(b"1"))], running());
    assert!(scratch.store.flush(PATIENCE));
    scratch.save_losses(500);
    scratch.damage(|bytes| bytes.truncate(bytes.len() - 4096));
    let count = scratch.count().await;
    assert!(count >= 495, "{count}");
    assert_eq!((scratch.set_aside(), scratch.gauge(LAST_LOSS).len()), (1, count));
    assert_eq!(*scratch.store.routes().borrow(), [route()]);
    assert_eq!(rows(&scratch.store), [row("kept", Some(b"1"))]);
    assert!(scratch.store.recall(0).damaged);
}

#[tokio::test]
async fn findings_between_two_damaged_pages_are_salvaged() {
    let mut scratch = Scratch::new();
    scratch.save_losses(500);
    scratch.damage(|bytes| {
        for number in [100, 400] {
            let body = format!("\"id\":\"{number:012x}\"");
            let has_it = |page: &&mut [u8]| page.windows(body.len()).any(|window| window == body.as_bytes());
            bytes.chunks_mut(4096).filter(has_it).for_each(|page| page.fill(0xAB));
        }
    });
    let count = scratch.count().await;
    assert!((480..=498).contains(&count), "{count}");
}

#[tokio::test]
async fn a_deleted_directory_or_file_is_counted_and_written_again() {
    let deletions: [fn(&Path); 4] = [
        |dir| fs::remove_dir_all(dir).unwrap(),
        |dir| fs::read_dir(dir).unwrap().for_each(|file| fs::remove_file(file.unwrap().path()).unwrap()),
        |dir| fs::remove_file(dir.join(FILE_NAME)).unwrap(),
        |dir| fs::remove_file(dir.join(format!("{FILE_NAME}-wal"))).unwrap(),
    ];
    for delete in deletions {
        let mut scratch = Scratch::new();
        scratch.store.save_route(route());
        scratch.save(&loss("a", 0), Change::Found);
        scratch.note("a", Action::Acknowledge, "known").await;
        delete(scratch.dir.path());
        wait_until(|| scratch.store.take_inbox(0).save_everything);
        assert_eq!(scratch.errors("missing"), 1);
        assert!(matches!(open(scratch.dir.path()), Err(OpenError::Locked { .. })));
        scratch.restart();
        assert!(scratch.get("a").await.is_acknowledged());
        assert_eq!(*scratch.store.routes().borrow(), [route()]);
    }
}

#[tokio::test]
async fn an_emptied_file_is_noticed() {
    let mut scratch = Scratch::new();
    fs::write(scratch.dir.path().join(FILE_NAME), b"").unwrap();
    wait_until(|| scratch.store.take_inbox(0).save_everything);
    scratch.store.save_finding_again(loss("a", 0));
    assert_eq!(scratch.errors("missing"), 1);
    scratch.restart();
    assert_eq!(scratch.ids(Filter::default()).await, ["a"]);
}

#[tokio::test]
async fn an_unreadable_finding_is_counted_once_and_replaced_by_its_copy_in_memory() {
    let scratch = Scratch::new();
    let (broken, whole) = (loss("broken", 0), loss("whole", 9));
    scratch.save(&broken, Change::Found);
    scratch.save(&again(&whole), Change::Found);
    let damage = "UPDATE findings SET body = substr(body, 1, 50) WHERE id = 'broken'";
    scratch.store.core.database.write(|tables| tables.execute(damage, [])).unwrap();
    for _ in 0..2 {
        assert_eq!(scratch.ids(Filter::default()).await, ["whole"]);
    }
    assert_eq!(scratch.errors("unreadable"), 1);

    wait_until(|| scratch.store.take_inbox(0).save_everything);
    scratch.store.save_finding_again(broken.clone());
    scratch.store.save_finding_again(Finding { records_max: 13, ..whole.clone() });
    assert!(scratch.store.flush(PATIENCE));
    assert_eq!((scratch.get("broken").await.finding, scratch.get("whole").await.finding), (broken, again(&whole)));
    let count = |tables: &Tables| tables.query_row("SELECT count(*) FROM findings", [], |row| row.get(0));
    assert_eq!(scratch.store.core.database.read(count).ok(), Some(2));
}

#[test]
fn a_stop_on_a_full_disk_hands_back_the_waiting_findings() {
    let scratch = Scratch::new();
    scratch.limit_pages(1);
    let waiting = bulky("waiting");
    scratch.store.save_finding(waiting.clone(), Change::Found, Vec::new());
    assert_eq!(scratch.store.close(), [waiting]);
}

#[tokio::test]
async fn incidents_that_have_lost_a_row_are_made_anew() {
    let scratch = Scratch::new();
    scratch.save(&loss("a", 9), Change::Found);
    scratch.store.core.database.write(|tables| tables.execute("DELETE FROM incidents", [])).unwrap();
    scratch.save(&loss("b", 0), Change::Found);
    assert_eq!((scratch.set_aside(), scratch.store.incident("a", None).await.unwrap().incident.findings), (1, 2));
}

#[tokio::test]
async fn a_salvage_that_was_cut_short_goes_on_at_the_next_start() {
    let mut scratch = Scratch::new();
    scratch.save_losses(5);
    scratch.store.close();
    file::set_aside(&scratch.dir.path().join(FILE_NAME)).unwrap();
    scratch.restart();
    assert_eq!((scratch.set_aside(), scratch.gauge(LAST_LOSS).len()), (1, 5));
    assert!(scratch.store.recall(0).damaged);
}
