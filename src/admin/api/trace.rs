//! What became of one offset.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::input::Parameters;
use crate::admin::Context;
use crate::admin::refusal::Refusal;
use crate::event::{Name, Offset};
use crate::ledger::{Finding, Kind, Outcome, Trace, TracedConsumer, Verdict};
use crate::store::{Filter, PAGE_MAX, StoredFinding};

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Traced {
    #[serde(flatten)]
    pub trace: Trace,
    /// Those whose range holds the offset.
    pub findings: Vec<StoredFinding>,
}

pub(super) async fn trace(
    State(context): State<Arc<Context>>,
    mut parameters: Parameters,
) -> Result<Json<Traced>, Refusal> {
    let topic = parameters.text("topic").filter(|topic| !topic.is_empty());
    let partition = parameters.parsed::<u32>("partition", "a partition's number")?;
    let offset = parameters.parsed::<Offset>("offset", "an offset, in digits alone")?;
    parameters.finish()?;
    let (Some(topic), Some(partition), Some(offset)) = (topic.map(Name::from), partition, offset) else {
        return Err(Refusal::bad_request("give `topic`, `partition` and `offset`"));
    };
    let tracker = &context.admin.tracker;
    let mut trace = tracker.trace(topic.clone(), partition, offset).await.map_err(Refusal::unavailable)?;
    let log = tracker.logs(vec![(topic.clone(), partition, offset)]).await.map_err(Refusal::unavailable)?;
    let topic_id = log.into_iter().flatten().find_map(|log| log.topic_id);

    let store = tracker.store();
    let filter = Filter {
        topic: Some(topic.to_string()),
        partition: Some(partition),
        limit: Some(PAGE_MAX),
        ..Filter::default()
    };
    let page = store.findings(filter).await.map_err(Refusal::unavailable)?;
    if page.next.is_some() {
        trace.unsure.push(format!("Only the newest {PAGE_MAX} findings of this partition were read."));
    }
    let holds_offset = |finding: &Finding| {
        let is_other_topic = finding.topic_id.as_ref().zip(topic_id.as_ref()).is_some_and(|(its, now)| its != now);
        finding.topic == topic && !is_other_topic && finding.to.is_some_and(|to| (finding.from..to).contains(&offset))
    };
    let findings: Vec<_> = page.findings.into_iter().filter(|stored| holds_offset(&stored.finding)).collect();
    findings.iter().for_each(|stored| add_stored_loss(&mut trace, &stored.finding));
    Ok(Json(Traced { trace, findings }))
}

/// The store also has other replicas' losses, and those that the ledger has forgotten.
fn add_stored_loss(trace: &mut Trace, finding: &Finding) {
    // A hole's range can span several holes and the records between them.
    let is_whole = finding.kind != Kind::Hole || finding.to == Some(finding.from.saturating_add(finding.records_max));
    if finding.verdict != Verdict::Loss || finding.kind == Kind::Vanished || !is_whole {
        return;
    }
    let lost = TracedConsumer {
        consumer: finding.consumer.clone(),
        owner: finding.owner.clone(),
        outcome: Outcome::Lost,
        finding: Some(finding.id.clone()),
    };
    match trace.consumers.iter_mut().find(|known| known.consumer == finding.consumer) {
        Some(known) if known.outcome == Outcome::Unknown => *known = lost,
        Some(_) => {}
        None => trace.consumers.push(lost),
    }
}
