// An incident's notes, and the form that acknowledges or reopens it.

import { h } from "./dom.js";
import { draft } from "./drafts.js";
import { age, name, section } from "./parts.js";
import { number, plural } from "./words.js";

/** @param {Incident} incident */
export function notes(incident) {
  const { state, verdict, consumer_count: count, findings_open: open } = incident;
  if (state === "ignored") return section("Ignored", h("p", {}, "An ignore rule matches, so this pages nobody."));
  const consumer = count === 1 ? incident.consumers[0].consumer : undefined;
  const whom = consumer === undefined ? { all: true } : { consumer };
  /** @type {(tag: string, label: string, action: string, body: object) => HTMLElement} */
  const button = (tag, label, action, body) => {
    const data = { "data-key": label, "data-path": `incidents/${incident.id}/${action}` };
    return h(tag, { type: "submit", ...data, "data-body": JSON.stringify({ ...whom, ...body }) }, label);
  };
  const seen = { seen: incident.last_time, seen_findings: incident.findings };
  const all = count > 1 ? ` all ${number(count)}` : "";
  const buttons =
    state === "open"
      ? button("button.primary", `Acknowledge${all}`, "acknowledge", seen)
      : [button("button", "Add note", "acknowledge", seen), " ", button("button", `Reopen${all}`, "reopen", {})];
  const effect = verdict === "loss" ? "stops paging, until more is lost" : "leaves the open list";
  const key = JSON.stringify([incident.id, consumer]);
  const note = { name: "note", rows: "3", placeholder: "What was done, or is being done", "data-draft": key };
  const by = { name: "by", value: draft("by"), maxlength: "50", autocomplete: "name", "data-draft": "by" };
  return section(
    state === "open" ? "Acknowledge" : "Acknowledged",
    h(
      "ol.notes",
      {},
      incident.notes.map((one) => entry(one, consumer)),
    ),
    count === 1 && state === "open" && incident.acknowledgement && news(incident, open),
    h(
      "form",
      { "data-action": "annotate", "data-key": key },
      h("label", {}, "Note", h("textarea", note, draft(key))),
      h("label", {}, "Your name", h("input", by)),
      h("div", {}, buttons),
      state === "open" && h("p.quiet", {}, `${count > 1 ? "Every consumer's part" : "This part"} ${effect}.`),
    ),
  );
}

/** @type {(incident: Incident, findings: number) => HTMLElement} */
function news({ records_new: fresh }, findings) {
  const what = fresh > 0 ? `up to ${plural(fresh, "record")}, in ${plural(findings, "finding")}` : "it happened again";
  return h("p.fresh", {}, `New since it was acknowledged: ${what}.`);
}

/** @type {(note: Note, shown: string | undefined) => HTMLElement} */
function entry({ time, action, consumer, by, note }, shown) {
  const whose = consumer === null ? " for all" : consumer !== shown && [" for ", name(consumer)];
  const deed = action === "reopen" ? "Reopened" : "Acknowledged";
  return h(
    "li",
    {},
    h("div.quiet", {}, deed, whose, by && [" by ", name(by)], ", ", age(time)),
    note && h("blockquote", {}, note),
  );
}
