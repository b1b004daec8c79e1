//! The page's files. They hold no data, so they need no token: the page asks the API for everything.

use axum::Router;
use axum::http::header;
use axum::routing::get;

use crate::ledger::Doubt;

const STYLE: &str = "text/css; charset=utf-8";
const SCRIPT: &str = "text/javascript; charset=utf-8";

const FILES: &[(&str, &str, &str)] = &[
    ("/", "text/html; charset=utf-8", include_str!("index.html")),
    ("/page/icon.svg", "image/svg+xml", include_str!("icon.svg")),
    ("/page/style.css", STYLE, include_str!("style.css")),
    ("/page/incident.css", STYLE, include_str!("incident.css")),
    ("/page/answers.js", SCRIPT, include_str!("answers.js")),
    ("/page/api.js", SCRIPT, include_str!("api.js")),
    ("/page/app.js", SCRIPT, include_str!("app.js")),
    ("/page/coverage.js", SCRIPT, include_str!("coverage.js")),
    ("/page/dom.js", SCRIPT, include_str!("dom.js")),
    ("/page/drafts.js", SCRIPT, include_str!("drafts.js")),
    ("/page/frame.js", SCRIPT, include_str!("frame.js")),
    ("/page/holds.js", SCRIPT, include_str!("holds.js")),
    ("/page/incident.js", SCRIPT, include_str!("incident.js")),
    ("/page/incidents.js", SCRIPT, include_str!("incidents.js")),
    ("/page/notes.js", SCRIPT, include_str!("notes.js")),
    ("/page/parts.js", SCRIPT, include_str!("parts.js")),
    ("/page/picture.js", SCRIPT, include_str!("picture.js")),
    ("/page/risk.js", SCRIPT, include_str!("risk.js")),
    ("/page/shell.js", SCRIPT, include_str!("shell.js")),
    ("/page/steps.js", SCRIPT, include_str!("steps.js")),
    ("/page/trace.js", SCRIPT, include_str!("trace.js")),
    ("/page/words.js", SCRIPT, include_str!("words.js")),
];

pub(super) fn routes<S: Clone + Send + Sync + 'static>() -> Router<S> {
    let doubts = serde_json::Value::from_iter(Doubt::ALL.map(|doubt| (doubt.label(), doubt.reason())));
    let doubts = ([(header::CONTENT_TYPE, SCRIPT)], format!("export const DOUBTS = {doubts};\n"));
    FILES.iter().fold(Router::new().route("/page/doubts.js", get(doubts)), |router, &(path, content_type, text)| {
        router.route(path, get(([(header::CONTENT_TYPE, content_type)], text)))
    })
}
