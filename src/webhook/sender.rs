//! Empties one destination's outbox, at the pace that its service allows.

use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tracing::{error, info, warn};
use ureq::Agent;
use ureq::http::header::RETRY_AFTER;

use super::news::{self, News, Step};
use super::settings::Filter;
use super::{Format, Metrics, Settings, Webhook, format};
use crate::http;
use crate::store::{Store, StoreError, Ticket};

const POLL_INTERVAL: Duration = Duration::from_millis(500);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// After this long, a round looks at the outbox again, so that a new loss need not wait behind what is less grave.
const ROUND_TIME: Duration = Duration::from_secs(2);
/// The pause after a failure doubles from a second up to this.
const RETRY_PAUSE_MAX: Duration = Duration::from_secs(30);
/// The same where the receiver denies the URL itself, which somebody has to mend.
const DENIED_PAUSE_MAX: Duration = Duration::from_secs(10 * 60);
const RETRY_AFTER_MAX: Duration = Duration::from_secs(60 * 60);
const LOG_INTERVAL: Duration = Duration::from_secs(60);

/// The webhooks that share a destination, as they are configured now.
struct Destination {
    /// The place of the first, from 1. Nothing else of it may be logged.
    number: String,
    webhook: Webhook,
    filters: Vec<Filter>,
    page_url: String,
    agent: Agent,
}

struct Sender {
    hook: String,
    store: Store,
    metrics: Metrics,
    /// In a row.
    failures: u32,
    logged_at: Option<Instant>,
}

enum Outcome {
    Sent,
    /// The receiver will never take this message.
    Refused(String),
    Failed {
        why: String,
        pause_min: Duration,
        pause_max: Duration,
    },
}

pub(super) async fn run(hook: String, mut changes: watch::Receiver<Arc<Settings>>, store: Store, metrics: Metrics) {
    let mut sender = Sender { hook, store, metrics, failures: 0, logged_at: None };
    loop {
        let settings = Arc::clone(&changes.borrow_and_update());
        let destination = Destination::new(&sender.hook, &settings);
        // The store logs and counts its failures.
        let _ = sender.store.look_back(&sender.hook).await;
        loop {
            let pause = match &destination {
                Some(destination) => sender.round(destination).await.unwrap_or(POLL_INTERVAL),
                None => RETRY_AFTER_MAX,
            };
            match timeout(pause, changes.changed()).await {
                Ok(Ok(())) => break,
                Ok(Err(_)) => return,
                Err(_) => {}
            }
        }
    }
}

impl Destination {
    fn new(hook: &str, settings: &Settings) -> Option<Self> {
        let own = || settings.webhooks.iter().zip(1_usize..).filter(|(webhook, _)| webhook.identity() == hook);
        let (webhook, number) = own().next()?;
        let agent = http::agent(&webhook.url, None, REQUEST_TIMEOUT);
        Some(Self {
            agent: agent.inspect_err(|error| error!(webhook = number, "the webhook cannot be used: {error}")).ok()?,
            number: number.to_string(),
            webhook: webhook.clone(),
            filters: own().map(|(webhook, _)| webhook.filter(settings.name_bytes)).collect(),
            page_url: settings.page_url.clone(),
        })
    }
}

impl Sender {
    /// Returns the pause before the next.
    async fn round(&mut self, destination: &Destination) -> Result<Duration, StoreError> {
        let (outbox, now, began) = (self.store.outbox(&self.hook).await?, Timestamp::now(), Instant::now());
        let (mut news, mut idle) = (Vec::new(), Vec::new());
        let wanted = |incident: &_| destination.filters.iter().any(|filter| filter.matches(incident));
        for due in outbox.due {
            match news::next(&self.hook, &due, wanted, now) {
                Step::Nothing => idle.push((due.ticket, None)),
                Step::Wait(until) => idle.push((due.ticket, Some(until))),
                Step::Send(message) => news.push((message, due.ticket)),
            }
        }
        let waiting = outbox.waiting.saturating_sub(idle.len() as u64);
        let oldest =
            outbox.waiting_since.filter(|_| waiting > 0).map_or(0, |since| now.duration_since(since).as_secs());
        self.metrics.waiting.with_label_values(&[&destination.number]).set(waiting.cast_signed());
        self.metrics.oldest.with_label_values(&[&destination.number]).set(oldest);
        let mut pause = POLL_INTERVAL;
        if !idle.is_empty() {
            self.store.put_off(&self.hook, idle).await?;
            pause = Duration::ZERO;
        }
        // A message on which the receiver keeps failing must not hold up the others.
        let first = (self.failures as usize).checked_rem(news.len()).unwrap_or(0);
        news.rotate_left(first);
        for (message, ticket) in news {
            if began.elapsed() > ROUND_TIME || !self.store.may_send(&self.hook) {
                break;
            }
            if let Some(pause) = self.send(destination, &message, &ticket).await {
                return Ok(pause);
            }
            sleep(pace(destination.webhook.format)).await;
            pause = Duration::ZERO;
        }
        Ok(pause)
    }

    /// Returns the pause before the next try, if it failed.
    async fn send(&mut self, destination: &Destination, news: &News, ticket: &Ticket) -> Option<Duration> {
        let body = format::body(&destination.webhook, news, &destination.page_url).to_string();
        let (agent, target, webhook) = (destination.agent.clone(), destination.webhook.clone(), &*destination.number);
        let outcome = tokio::task::spawn_blocking(move || post(&agent, &target, &body)).await;
        let count = |outcome| self.metrics.messages.with_label_values(&[webhook, outcome]).inc();
        let incident = &*news.sent.incident.id;
        match outcome.unwrap_or_else(|_| failed("it was cut short".to_owned())) {
            Outcome::Sent => count("sent"),
            Outcome::Refused(why) => {
                count("refused");
                error!(webhook, incident, "a webhook refused a message, which is dropped: {why}");
            }
            Outcome::Failed { why, pause_min, pause_max } => {
                count("failed");
                if self.logged_at.is_none_or(|at| at.elapsed() >= LOG_INTERVAL) {
                    self.logged_at = Some(Instant::now());
                    warn!(webhook, incident, "cannot send to a webhook: {why}; its messages wait in the store");
                }
                let pause = Duration::from_secs(2_u64.saturating_pow(self.failures));
                self.failures = self.failures.saturating_add(1);
                return Some(pause.min(pause_max).max(pause_min));
            }
        }
        if self.logged_at.take().is_some() {
            info!(webhook, "the webhook answers again");
        }
        self.failures = 0;
        // On a full disk, the same message would go out in every round.
        while self.store.note_sent(news.sent.clone(), ticket).await.is_err() {
            sleep(POLL_INTERVAL).await;
        }
        None
    }
}

/// Slack takes one message a second for a channel, and PagerDuty 120 a minute for a key.
fn pace(format: Format) -> Duration {
    Duration::from_millis(match format {
        Format::Json => 0,
        Format::Slack => 1000,
        Format::PagerDuty => 600,
    })
}

/// What it returns holds nothing of the URL. So an answer's body is left out, which may quote that.
fn post(agent: &Agent, webhook: &Webhook, body: &str) -> Outcome {
    let mut answer = match agent.post(&webhook.url).content_type("application/json").send(body) {
        Ok(answer) => answer,
        Err(ureq::Error::BadUri(_) | ureq::Error::Http(_)) => return failed("its URL cannot be used".to_owned()),
        Err(error) => return failed(error.to_string()),
    };
    let (status, text) = (answer.status(), answer.body_mut().with_config().limit(4096).read_to_string());
    // Slack says why in one word, such as `channel_is_archived`.
    let is_word = |text: &String| text.contains('_') && text.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'_'));
    let word = text.ok().filter(|text| webhook.format == Format::Slack && is_word(text));
    let why = format!("it answered {status}{}", word.map(|word| format!(" ({word})")).unwrap_or_default());
    let asked = answer.headers().get(RETRY_AFTER).and_then(|value| retry_after(value.to_str().ok()?));
    let (pause_min, pause_max) = match (status.as_u16(), webhook.format) {
        (200..300, _) => return Outcome::Sent,
        (400 | 413 | 422, _) => return Outcome::Refused(why),
        // PagerDuty gives no Retry-After, and asks for tries that are 30 s apart.
        (429, Format::PagerDuty) => (RETRY_PAUSE_MAX, DENIED_PAUSE_MAX),
        (408 | 429 | 500.., _) => (Duration::ZERO, RETRY_PAUSE_MAX),
        // Slack asks not to try again until the channel or the webhook has been mended.
        (_, Format::Slack) => (DENIED_PAUSE_MAX, DENIED_PAUSE_MAX),
        _ => (Duration::ZERO, DENIED_PAUSE_MAX),
    };
    Outcome::Failed { why, pause_min: asked.map_or(pause_min, |asked| asked.min(RETRY_AFTER_MAX)), pause_max }
}

fn failed(why: String) -> Outcome {
    Outcome::Failed { why, pause_min: Duration::ZERO, pause_max: RETRY_PAUSE_MAX }
}

/// Seconds, or a date.
fn retry_after(value: &str) -> Option<Duration> {
    let date = || jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(value).ok();
    value
        .trim()
        .parse()
        .ok()
        .map(Duration::from_secs)
        .or_else(|| date()?.duration_since(Timestamp::now()).try_into().ok())
}
