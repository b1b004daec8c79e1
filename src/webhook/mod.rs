//! Tells people of incidents: one message for each incident and consumer, another when it has grown, and a last one
//! when it is closed. What is due, and what was sent, is in the store.

mod format;
mod news;
mod sender;
mod settings;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;

use prometheus::{IntCounterVec, IntGaugeVec, Opts, Registry};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

pub use self::settings::{Format, Settings, Webhook};
use crate::store::Store;

/// They send for as long as this lives.
pub struct Webhooks {
    settings: watch::Sender<Arc<Settings>>,
    _supervisor: AbortOnDropHandle<()>,
}

/// The label is the webhook's place in the config, from 1.
#[derive(Clone)]
struct Metrics {
    messages: IntCounterVec,
    waiting: IntGaugeVec,
    oldest: IntGaugeVec,
}

impl Webhooks {
    pub fn start(settings: Settings, store: Store, registry: &Registry) -> prometheus::Result<Self> {
        let gauge = |name, help| IntGaugeVec::new(Opts::new(name, help), &["webhook"]);
        let messages = Opts::new("gapwatch_webhook_messages_total", "Attempts to send a message.");
        let metrics = Metrics {
            messages: IntCounterVec::new(messages, &["webhook", "outcome"])?,
            waiting: gauge("gapwatch_webhook_waiting_messages", "Messages that are due and not sent yet.")?,
            oldest: gauge("gapwatch_webhook_oldest_waiting_seconds", "For how long the oldest of them has been due.")?,
        };
        registry.register(Box::new(metrics.messages.clone()))?;
        registry.register(Box::new(metrics.waiting.clone()))?;
        registry.register(Box::new(metrics.oldest.clone()))?;
        let (settings, changes) = watch::channel(Arc::new(settings));
        Ok(Self { settings, _supervisor: AbortOnDropHandle::new(tokio::spawn(supervise(changes, store, metrics))) })
    }

    /// A webhook that is pausing after a failure tries again at once.
    pub fn reconfigure(&self, settings: Settings) {
        self.settings.send_replace(Arc::new(settings));
    }
}

/// Each destination has a task, so that a slow one delays no other.
async fn supervise(mut changes: watch::Receiver<Arc<Settings>>, store: Store, metrics: Metrics) {
    let mut senders = BTreeMap::new();
    loop {
        let hooks: Vec<_> = changes.borrow_and_update().webhooks.iter().map(Webhook::identity).collect();
        senders.retain(|hook, _| hooks.contains(hook));
        metrics.waiting.reset();
        metrics.oldest.reset();
        for hook in &hooks {
            let start = || tokio::spawn(sender::run(hook.clone(), changes.clone(), store.clone(), metrics.clone()));
            senders.entry(hook.clone()).or_insert_with(|| AbortOnDropHandle::new(start()));
        }
        // The store logs a failure, and the next start tries again.
        let _ = store.keep_webhooks(hooks).await;
        if changes.changed().await.is_err() {
            return;
        }
    }
}
