use std::collections::VecDeque;
use std::time::{Duration, Instant};

use axum::http::{HeaderMap, StatusCode};
use axum::routing::post;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::sync::mpsc;

use super::news::{Event, Step};
use super::*;
use crate::ledger::{Change, Finding, Verdict};
use crate::store::tests::loss;
use crate::store::{self, Action, Request, Scope};

const PATIENCE: Duration = Duration::from_secs(120);

/// A store, its webhooks, and a receiver that gives the answers of `script` and then 200.
struct Rig {
    store: Store,
    registry: Registry,
    webhooks: Option<Webhooks>,
    settings: Settings,
    received: mpsc::UnboundedReceiver<(Instant, Value)>,
    _dir: TempDir,
}

impl Rig {
    async fn new(script: &[(u16, &'static str)], configure: impl FnOnce(Webhook) -> Vec<Webhook>) -> Self {
        let (sender, received) = mpsc::unbounded_channel();
        let script = Arc::new(Mutex::new(VecDeque::from(script.to_vec())));
        let receive = move |axum::Json(body): axum::Json<Value>| async move {
            sender.send((Instant::now(), body)).unwrap();
            let (status, retry_after) = script.lock().pop_front().unwrap_or((200, ""));
            let headers = HeaderMap::from_iter([(axum::http::header::RETRY_AFTER, retry_after.parse().unwrap())]);
            (StatusCode::from_u16(status).unwrap(), headers)
        };
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}/hook", listener.local_addr().unwrap()).parse().unwrap();
        tokio::spawn(axum::serve(listener, axum::Router::new().route("/hook", post(receive))).into_future());
        let (routing_key, owner, consumer, topic, verdict) = Default::default();
        let webhooks = configure(Webhook { url, format: Format::Json, routing_key, owner, consumer, topic, verdict });
        let settings = Settings { webhooks, page_url: "https://page.example/".to_owned(), name_bytes: 255 };
        let dir = TempDir::new().unwrap();
        let store = Store::open(store::Settings::new(dir.path().to_owned())).unwrap();
        Self { store, registry: Registry::new(), webhooks: None, settings, received, _dir: dir }
    }

    fn start(&mut self) {
        self.registry = Registry::new();
        self.webhooks = Some(Webhooks::start(self.settings.clone(), self.store.clone(), &self.registry).unwrap());
    }

    fn save(&self, findings: impl IntoIterator<Item = Finding>) {
        findings.into_iter().for_each(|finding| self.store.save_finding(finding, Change::Extended, Vec::new()));
        assert!(self.store.flush(PATIENCE));
    }

    async fn note(&self, id: &str, action: Action) {
        let (note, by) = ("replayed".to_owned(), Some("ann".to_owned()));
        let request = Request { action, scope: Scope::All, note, by, seen: None, seen_findings: None };
        self.store.note(id, request).await.unwrap();
    }

    async fn next(&mut self) -> (Instant, Value) {
        tokio::time::timeout(PATIENCE, self.received.recv()).await.unwrap().unwrap()
    }

    async fn expect(&mut self, wanted: Value) -> Value {
        let (_, body) = self.next().await;
        assert!(
            wanted.as_object().unwrap().iter().all(|(name, value)| body[name] == *value),
            "{wanted} is not in {body}"
        );
        body
    }

    /// Waits until the store has noted that many messages as sent or refused.
    async fn await_outcomes(&self, count: u64) {
        let began = Instant::now();
        loop {
            let outbox = self.store.outbox(&self.settings.webhooks[0].identity()).await.unwrap();
            if self.count("sent") + self.count("refused") == count && outbox.waiting == 0 {
                return;
            }
            assert!(began.elapsed() < PATIENCE);
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }

    fn count(&self, outcome: &str) -> u64 {
        let families = self.registry.gather();
        let attempts = families.iter().filter(|family| family.name() == "gapwatch_webhook_messages_total");
        let mut series = attempts.flat_map(|family| family.get_metric());
        let own = series.find(|metric| metric.get_label().iter().any(|pair| pair.value() == outcome));
        own.map_or(0, |metric| metric.get_counter().get_value() as u64)
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        self.store.close();
    }
}

fn of(consumer: &str, id: &str) -> Finding {
    Finding { consumer: consumer.into(), owner: "risk".into(), ..loss(id, 0) }
}

#[tokio::test]
async fn a_part_is_told_when_it_opens_grows_closes_and_is_reopened() {
    let mut rig = Rig::new(&[], |webhook| vec![webhook]).await;
    rig.save([of("a b&c", "1"), Finding { recoverable: true, ..of("a b&c", "2") }]);
    rig.start();
    let link = "https://page.example/#/incidents/inc-1?consumer=a%20b%26c";
    let first = json!({"event": "opened", "consumer": "a b&c", "owner": "risk", "topic": "orders", "records_max": 80,
        "records_recoverable": 40, "link": link, "summary": "a b&c lost up to 80 records of orders"});
    let key = rig.expect(first).await["key"].clone();

    rig.await_outcomes(1).await;
    rig.webhooks = None;
    rig.save([of("a b&c", "3")]);
    rig.start();
    rig.expect(json!({"event": "grown", "records_max": 120, "key": key})).await;
    rig.note("1", Action::Acknowledge).await;
    rig.expect(json!({"event": "closed", "state": "acknowledged", "note": "replayed", "by": "ann", "key": key})).await;
    rig.note("1", Action::Reopen).await;
    rig.expect(json!({"event": "opened", "state": "open", "note": null, "key": key})).await;
    rig.save(["1", "2", "3"].map(|id| Finding { withdrawn: true, ..of("a b&c", id) }));
    rig.expect(json!({"event": "closed", "state": "withdrawn", "consumer": "a b&c", "key": key})).await;
}

#[tokio::test]
async fn filters_choose_and_a_part_that_two_match_is_told_once() {
    let glob = |glob: &str| Some(glob.to_owned());
    let mut rig = Rig::new(&[], |webhook| {
        let by_topic = Webhook { topic: glob("ord*"), verdict: glob("{loss,suspect}"), ..webhook.clone() };
        vec![Webhook { owner: glob("risk"), ..webhook }, by_topic]
    })
    .await;
    let (suspect, elsewhere) = (
        |finding| Finding { verdict: Verdict::Suspect, ..finding },
        |finding| Finding { topic: "logs".into(), ..finding },
    );
    rig.save([
        suspect(of("by topic", "1")),
        of("both", "2"),
        suspect(elsewhere(of("no loss", "3"))),
        Finding { owner: "".into(), ..elsewhere(of("no owner", "4")) },
        Finding { consumer: "long ago".into(), ..loss("5", 2 * 24 * 60 * 60) },
    ]);
    rig.start();
    rig.expect(json!({"consumer": "both", "verdict": "loss"})).await;
    rig.expect(json!({"consumer": "by topic", "verdict": "suspect"})).await;
    rig.await_outcomes(2).await;

    rig.save([of("by topic", "1")]);
    let mut told =
        [rig.next().await, rig.next().await].map(|(_, body)| format!("{} {}", body["verdict"], body["state"]));
    told.sort();
    assert_eq!(told, [r#""loss" "open""#, r#""suspect" "raised""#]);
}

#[tokio::test]
async fn a_failure_is_tried_again_when_the_receiver_allows_and_a_refusal_is_not() {
    let mut rig = Rig::new(&[(503, ""), (429, "4"), (200, ""), (400, "")], |webhook| vec![webhook]).await;
    rig.save([of("a", "1")]);
    rig.start();
    let tries = [rig.next().await, rig.next().await, rig.next().await];
    assert!(tries.iter().all(|(_, body)| *body == tries[0].1));
    assert!(tries[2].0 - tries[1].0 >= Duration::from_secs(4));
    for consumer in ["refused", "after"] {
        rig.save([of(consumer, consumer)]);
        rig.expect(json!({"consumer": consumer})).await;
    }
    rig.await_outcomes(3).await;
    assert_eq!(["sent", "failed", "refused"].map(|outcome| rig.count(outcome)), [2, 2, 1]);
}

#[tokio::test]
async fn slack_gets_names_as_text_within_its_limits_and_one_message_a_second() {
    let mut rig = Rig::new(&[], |webhook| vec![Webhook { format: Format::Slack, ..webhook }]).await;
    let odd = "<!channel> *x*\n<http://a|b>".to_owned() + &"&".repeat(5000);
    rig.save([Finding { owner: odd.as_str().into(), ..of(&odd, "1") }, of(&format!("{odd}2"), "2")]);
    rig.start();
    let ((first, body), (second, _)) = (rig.next().await, rig.next().await);
    assert!(second - first >= Duration::from_secs(1));
    assert!(body["text"].as_str().unwrap().starts_with("&lt;!channel&gt; *x* &lt;http://a|b&gt;&amp;"));
    assert_eq!(body["mrkdwn"], false);
    for text in body["blocks"].as_array().unwrap().iter().map(|block| &block["text"]) {
        let words = text["text"].as_str().unwrap();
        assert!((1..=3000).contains(&words.chars().count()));
        match text["type"].as_str() {
            Some("plain_text") => assert!(!words.contains(['<', '\n']), "{words}"),
            _ => assert_eq!(words, "<https://page.example/#/incidents/inc-1|Open the incident>"),
        }
    }
}

#[tokio::test]
async fn pagerduty_gets_a_trigger_and_a_resolve_under_one_key() {
    let routing_key = Some("R".repeat(32));
    let mut rig =
        Rig::new(&[(202, "")], |webhook| vec![Webhook { format: Format::PagerDuty, routing_key, ..webhook }]).await;
    rig.save([of(&"é".repeat(5000), "1")]);
    rig.start();
    let trigger = rig.expect(json!({"event_action": "trigger", "routing_key": "R".repeat(32)})).await;
    let payload = &trigger["payload"];
    assert!(payload["summary"].as_str().unwrap().len() <= 1024);
    assert_eq!((&payload["severity"], &payload["source"]), (&json!("critical"), &json!("orders")));
    assert_eq!(payload["custom_details"]["records_max"], 40);
    rig.note("1", Action::Acknowledge).await;
    rig.expect(json!({"event_action": "resolve", "dedup_key": trigger["dedup_key"]})).await;
}

#[tokio::test]
async fn growth_is_told_less_and_less_often_and_a_loss_that_came_and_went_is_told_as_closed() {
    let rig = Rig::new(&[], |webhook| vec![webhook]).await;
    rig.save([of("a", "1")]);
    let mut due = rig.store.outbox("hook").await.unwrap().due.remove(0);
    let mut now = jiff::Timestamp::now();
    let mut pauses = Vec::new();
    while pauses.len() < 11 {
        match news::next("hook", &due, |_| true, now) {
            Step::Send(mut news) => {
                news.sent.incident.records.records_max -= 1;
                due.sent = vec![news.sent];
            }
            Step::Wait(until) => pauses.push(until.duration_since(std::mem::replace(&mut now, until)).as_secs()),
            Step::Nothing => panic!("it has grown"),
        }
    }
    assert_eq!(pauses, [10, 20, 40, 80, 160, 320, 640, 1280, 2560, 3600, 3600]);

    rig.save([Finding { last_time: jiff::Timestamp::now(), ..of("a", "1") }]);
    rig.note("1", Action::Acknowledge).await;
    let due = rig.store.outbox("hook").await.unwrap().due.remove(0);
    assert!(matches!(news::next("hook", &due, |_| true, now), Step::Send(news) if news.event == Event::Closed));
}

#[tokio::test]
async fn a_filter_that_is_mended_brings_the_open_losses_that_it_had_left_out() {
    let only = |consumer: &str| Some(consumer.parse().unwrap());
    let mut rig = Rig::new(&[], |webhook| vec![Webhook { consumer: only("fraud"), ..webhook }]).await;
    rig.save([of("billing", "a"), of("fraud", "b")]);
    rig.start();
    rig.expect(json!({"consumer": "fraud"})).await;
    rig.await_outcomes(1).await;
    rig.settings.webhooks[0].consumer = only("*");
    rig.start();
    rig.expect(json!({"consumer": "billing"})).await;
}
