//! `/api/v1/openapi.json`, made from the types that the handlers take and give.

use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, SchemaGenerator};
use serde_json::{Map, Value, json};

use super::findings::{Findings, Picture};
use super::incidents::{Acknowledge, Reopen};
use super::positions::{Consumers, Groups};
use super::{Coverage, Holds, Status, Traced};
use crate::admin::refusal::Reason;
use crate::admin::{SwitchChange, Switches};
use crate::decide::Hold;
use crate::incident::{Detail, Incidents, State};
use crate::ledger::{Kind, Verdict};
use crate::store::StoredFinding;

const SCOPE: &str = "name consumer owner group client_id host topic q";
const FILTER: &str = "topic consumer owner group client_id principal verdict kind since active_since until";

/// The operations by path, and the schemas that they refer to.
struct Description {
    paths: Value,
    schemas: SchemaGenerator,
}

type Object = Map<String, Value>;

pub fn openapi() -> Value {
    let settings = SchemaSettings::draft2020_12().for_serialize();
    let schemas = settings.with(|it| it.definitions_path = "/components/schemas".into()).into_generator();
    let mut api = Description { paths: json!({}), schemas };
    api.add_findings();
    api.add_positions();
    api.add_process();
    let token = "Needed for changes where one is set, and for reads too with --admin-private.";
    json!({
        "openapi": "3.1.0",
        "info": {
            "title": "gapwatch admin API",
            "version": "1",
            "description": "Every field of an answer is always present. Later versions may add fields.",
            "license": {"name": "Apache-2.0", "identifier": "Apache-2.0"},
        },
        "servers": [{"url": "http://127.0.0.1:9469"}],
        "security": [{}, {"token": []}],
        "paths": api.paths,
        "components": {
            "schemas": api.schemas.take_definitions(true),
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer", "description": token}},
        },
    })
}

impl Description {
    fn add_findings(&mut self) {
        let query = format!("{FILTER} partition incident withdrawn limit cursor");
        self.get::<Findings>("findings", "listFindings", "Findings, newest first.", &query);
        self.get::<StoredFinding>("findings/{id}", "getFinding", "One finding, by its id or an alias.", "");
        self.get::<Picture>("findings/{id}/picture", "getPicture", "A finding's partition as it is now.", "");
        let query = format!("{FILTER} state q limit cursor");
        self.get::<Incidents>("incidents", "listIncidents", "Incidents, open losses first.", &query);
        self.get::<Detail>("incidents/{id}", "getIncident", "One incident, or one consumer's part.", "consumer");
        let summary = "Stops a part paging, until more is lost.";
        self.post::<Acknowledge, Detail>("incidents/{id}/acknowledge", "acknowledgeIncident", summary);
        self.post::<Reopen, Detail>("incidents/{id}/reopen", "reopenIncident", "Takes an acknowledgement back.");
    }

    fn add_positions(&mut self) {
        let query = format!("{SCOPE} limit");
        self.get::<Consumers>("consumers", "listConsumers", "Positions, those nearest to a loss first.", &query);
        self.get::<Groups>("groups", "listGroups", "Commits, those nearest to a loss first.", &query);
        let query = format!("{SCOPE} since until");
        self.get::<Coverage>("coverage", "getCoverage", "Who is watched, and the blind periods.", &query);
        let traced = self.get::<Traced>("trace", "trace", "What became of one offset.", "topic partition offset");
        for parameter in traced["parameters"].as_array_mut().into_iter().flatten() {
            (parameter["required"], parameter["description"]) = (true.into(), "Exact.".into());
        }
        self.get::<Holds>("holds", "listHolds", "The consumers that the guard holds, oldest first.", SCOPE);
        let summary = "Lets a held consumer go on. A second call changes nothing.";
        self.post::<Object, Hold>("holds/{id}/release", "releaseHold", summary);
    }

    fn add_process(&mut self) {
        self.get::<Status>("status", "getStatus", "The state of this process.", "");
        self.get::<Switches>("switches", "getSwitches", "This replica's run-time switches.", "");
        self.post::<SwitchChange, Switches>("switches", "setSwitches", "Sets those that are given.");
        self.get::<Object>("openapi.json", "getDescription", "This description.", "");
        let own = "Only for `gapwatch witness`. It may change in any version.";
        self.get::<Object>("witness", "briefWitness", own, "");
        self.post::<Object, Object>("witness", "takeReport", own);
        for (path, id, summary) in [
            ("/metrics", "getMetrics", "Metrics in the Prometheus text format."),
            ("/healthz", "liveness", "Whether the process answers."),
            ("/readyz", "readiness", "Whether the listeners are bound, also with the brokers down. If not, 503."),
        ] {
            let text = json!({"description": "Text", "content": {"text/plain": {"schema": {"type": "string"}}}});
            self.paths[path]["get"] = json!({"operationId": id, "summary": summary, "responses": {"200": text}});
            if path != "/metrics" {
                self.paths[path]["get"]["security"] = json!([]);
            }
        }
    }

    /// `query` has the names of its parameters, with spaces between them.
    fn get<Answer: JsonSchema>(&mut self, path: &str, id: &str, summary: &str, query: &str) -> &mut Value {
        self.add::<Answer>("get", path, id, summary, query)
    }

    fn post<Body: JsonSchema, Answer: JsonSchema>(&mut self, path: &str, id: &str, summary: &str) {
        let mut bodies = SchemaSettings::draft2020_12().with(|it| it.inline_subschemas = true).into_generator();
        self.add::<Answer>("post", path, id, summary, "")["requestBody"] =
            json!({"content": {"application/json": {"schema": bodies.subschema_for::<Body>()}}});
    }

    fn add<Answer: JsonSchema>(
        &mut self,
        method: &str,
        path: &str,
        id: &str,
        summary: &str,
        query: &str,
    ) -> &mut Value {
        let subject = json!({"name": "id", "in": "path", "required": true, "schema": {"type": "string"}});
        let mut parameters = Vec::from_iter(path.contains("{id}").then_some(subject));
        parameters.extend(query.split_whitespace().map(|name| self.parameter(name)));
        let response =
            |words, schema| json!({"description": words, "content": {"application/json": {"schema": schema}}});
        let responses = json!({
            "200": response("OK", self.schemas.subschema_for::<Answer>()),
            "default": response("Refused", self.schemas.subschema_for::<Reason>()),
        });
        let operation = &mut self.paths[format!("/api/v1/{path}")][method];
        *operation = json!({"operationId": id, "summary": summary, "parameters": parameters, "responses": responses});
        operation
    }

    fn parameter(&mut self, name: &str) -> Value {
        let schemas = &mut self.schemas;
        let schema = match name {
            "verdict" => schemas.subschema_for::<Verdict>(),
            "kind" => schemas.subschema_for::<Kind>(),
            "state" => schemas.subschema_for::<State>(),
            "withdrawn" => schemas.subschema_for::<bool>(),
            "limit" | "partition" | "offset" => schemas.subschema_for::<u64>(),
            _ => schemas.subschema_for::<String>(),
        };
        let description = match name {
            "verdict" | "kind" | "state" | "partition" | "incident" => "Only this one.",
            "withdrawn" => "List withdrawn findings too.",
            "limit" => "How many to give: at most 1,000, or 10,000 positions.",
            "cursor" => "The `next` of the page before.",
            "since" => "At or after this: an RFC 3339 time, or an age such as 90m, 2h or 7d.",
            "active_since" => "Last happened at or after this time or age, whenever it was first found.",
            "until" => "Before this time or age.",
            "q" => "A part of any name, in any case.",
            "name" => "A name or a glob, for any of the other filters.",
            _ => "A name or a glob. Empty means that it has none.",
        };
        json!({"name": name, "in": "query", "description": description, "schema": schema})
    }
}
