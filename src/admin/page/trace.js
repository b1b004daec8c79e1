// What became of one offset: who wrote it, and who got it.

import { get, Refusal } from "./api.js";
import { h } from "./dom.js";
import { badge, incidentAddress, name, owned, pick, section, some, table } from "./parts.js";
import { capital, visible } from "./words.js";

const FIELDS = { topic: "Topic", partition: "Partition", offset: "Offset" };
const TONES = { delivered: "fine", pending: "notice", lost: "loss", unknown: "settled" };
const CONTENTS = {
  record: "A record",
  transactional: "A record of a transaction whose end was not seen",
  aborted: "A record of an aborted transaction",
  no_record: "No record: a marker, or compacted away",
  unknown: "Unknown",
};

/** @type {(route: Route) => Promise<View>} */
export async function traceView(route) {
  const asked = pick(route, ...Object.keys(FIELDS));
  const fields = Object.entries(FIELDS).map(([key, label]) => {
    const digits = key !== "topic" && { inputmode: "numeric" };
    return h("label", {}, label, h("input", { name: key, value: asked[key], required: true, ...digits }));
  });
  const form = h(
    "form.trace",
    { "data-action": "trace", "data-key": String(route.query) },
    fields,
    h("button.primary", { type: "submit" }, "Trace"),
  );
  const isAsked = Object.keys(asked).length === fields.length;
  return {
    title: "Trace",
    content: [
      h("section.card", {}, h("h1", {}, "Where is my record?"), form),
      isAsked && (await get("trace", asked).then(account, complaint)),
    ],
  };
}

/** @param {unknown} error */
function complaint(error) {
  if (!(error instanceof Refusal && [400, 404].includes(error.status))) throw error;
  return h("p.headline.suspect", {}, `${capital(visible(error.message))}.`);
}

/** @param {Trace} trace */
function account({ content, in_log: isInLog, written_by: writers, consumers, unsure, findings }) {
  const facts = [
    ["It held", CONTENTS[content]],
    ["In the log", isInLog === null ? "Unknown" : isInLog ? "Yes" : "No"],
    [
      writers.length > 1 ? "Written by one of" : "Written by",
      writers.length > 0 ? some(writers.map(name), 10) : "Not seen",
    ],
  ];
  const rows = consumers.map((one) => ({
    cells: [
      owned(one),
      badge(TONES[one.outcome], one.outcome),
      one.finding && h("a.name", { href: incidentAddress(one.finding) }, one.finding),
    ],
  }));
  return [
    h(
      "dl.answers",
      {},
      facts.map(([term, text]) => h("div.card", {}, h("dt", {}, term), h("dd", {}, h("strong", {}, text)))),
    ),
    section(
      "Its readers",
      rows.length > 0 ? table(["Consumer", "Outcome", "Finding"], rows) : h("p.quiet", {}, "None was seen."),
    ),
    findings.length > 0 &&
      section(
        "Findings that hold this offset",
        findings.map((one) =>
          h(
            "p",
            {},
            badge(one.verdict, one.kind),
            " ",
            h("a", { href: incidentAddress(one.id) }, visible(one.summary)),
          ),
        ),
      ),
    unsure.length > 0 &&
      section(
        "Where this is unsure",
        unsure.map((line) => h("p", {}, visible(line))),
      ),
  ];
}
