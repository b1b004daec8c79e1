// One incident: who lost what and why, whether it can be had back, and the command that does it.

import { get } from "./api.js";
import { h } from "./dom.js";
import { holdsSection, standingHolds } from "./holds.js";
import { age, badge, consumerKey, moment, name, section, some, table, who } from "./parts.js";
import { draw } from "./picture.js";
import { ADVICE, capital, number, plural, records, shell, visible } from "./words.js";

/** @type {(id: string, status: Status) => Promise<View>} */
export async function incidentView(id, status) {
  /** @type {[{ incident: Incident, findings: Finding[] }, Picture, Hold[]]} */
  const [{ incident, findings }, picture, holds] = await Promise.all([
    get(`incidents/${encodeURIComponent(id)}`),
    // What is stored must show even when the ledger does not answer.
    get(`findings/${encodeURIComponent(id)}/picture`).catch(() => NO_PICTURE),
    standingHolds(status),
  ]);
  findings.sort((a, b) => a.partition - b.partition || consumerKey(a).localeCompare(consumerKey(b)) || a.from - b.from);
  const chosen = findings.find((finding) => finding.id === id || finding.aliases.includes(id)) ?? findings[0];
  if (!chosen) throw new Error("the incident has no finding");
  const beside = findings.filter(
    (other) => other.partition === chosen.partition && consumerKey(other) === consumerKey(chosen),
  );
  const drawing = h(
    "section.card",
    {},
    h("h2", {}, `Partition ${chosen.partition}, for `, who(chosen)),
    draw(beside, picture),
  );
  const steps = h("div.columns", {}, nextSteps(incident, findings, chosen, status), acknowledgement(incident));
  return {
    title: `${visible(incident.topic)}: ${incident.title}`,
    content: [
      heading(incident, chosen),
      holdsSection(holds.filter((hold) => hold.topic === incident.topic)),
      answers(incident, findings, beside, picture),
      drawing,
      !chosen.withdrawn && steps,
      findings.length > 1 && findingsTable(incident, findings, chosen),
      evidence(chosen),
    ],
  };
}

/** @type {Picture} */
const NO_PICTURE = { stretches: [], log_start: null, log_end: null, position: null };

/** @param {Finding} finding */
const offsets = ({ from, to }) =>
  to === null ? `${from} onwards` : to === from + 1 ? `${from}` : `${from} to ${to - 1}`;

/** @type {(incident: Incident, chosen: Finding) => HTMLElement} */
function heading(incident, chosen) {
  const { verdict, state, partitions } = incident;
  const topic = h("a", { href: `#/?${new URLSearchParams({ topic: incident.topic })}` }, name(incident.topic));
  const permalink = new URL(`#/incidents/${encodeURIComponent(chosen.id)}`, location.href).href;
  return h(
    "div.heading",
    {},
    h(
      "div.badges",
      {},
      chosen.withdrawn
        ? badge("settled", "withdrawn")
        : [badge(verdict, verdict), state !== "open" && badge("settled", state)],
      h("h1", {}, incident.title),
      copyButton(permalink, "Copy link"),
    ),
    h(
      "p.quiet",
      {},
      ["Topic ", topic, partitions.length === 1 ? ", partition " : ", partitions ", some(partitions.map(String), 12)],
      [". Found ", age(incident.time), ", at ", moment(incident.time), "."],
      Date.parse(incident.last_time) - Date.parse(incident.time) > 60_000 && [
        " Last seen ",
        age(incident.last_time),
        ".",
      ],
    ),
    chosen.withdrawn && h("p", {}, "Later traffic took this back. The evidence says why, and what stands instead."),
    verdict === "suspect" && h("p", {}, "The traffic cannot settle whether records were lost. The evidence says why."),
  );
}

/** @type {(incident: Incident, findings: Finding[], beside: Finding[], picture: Picture) => HTMLElement} */
function answers(incident, findings, beside, picture) {
  /** @type {(question: string, answer: Child, detail: Child) => HTMLElement} */
  const answer = (question, text, detail) =>
    h("div.card", {}, h("dt", {}, question), h("dd", {}, h("strong", {}, text), h("div.quiet", {}, detail)));
  const { consumers, verdict } = incident;
  const [only] = consumers.length === 1 ? consumers : [];
  const principal = findings.find((finding) => finding.principal)?.principal;
  const whom = only
    ? answer("Who", who(only), [only.group && who({ ...only, group: "" }), principal && [" as ", name(principal)]])
    : answer("Who", plural(consumers.length, "consumer"), some(consumers.map(who), 4));
  const saved = findings.reduce((sum, finding) => sum + finding.records_saved, 0);
  const counted = [
    saved > 0 && `The guard saved up to ${plural(saved, "record")} more. `,
    consumers.length > 1 && "Summed over the consumers. ",
    incident.records_min < incident.records_max && "Offsets that gapwatch never saw may have been markers.",
  ];
  const what = { loss: "Lost", suspect: "Perhaps lost", notice: "Concerned" }[verdict];
  return h(
    "dl.answers",
    {},
    whom,
    answer(what, capital(records(incident)), counted),
    verdict !== "notice" && answer("Can it be had back?", ...recovery(incident, beside, picture)),
    answer("When they were written", ...written(incident)),
  );
}

/** @type {(incident: Incident, beside: Finding[], picture: Picture) => [Child, Child]} */
function recovery({ records_recoverable: back, records_max: all, kinds }, beside, { log_start: start }) {
  if (back === 0) {
    return kinds.includes("expired")
      ? ["Not from Kafka", "The log no longer has them."]
      : ["Not as far as seen", "The log was not seen to hold them."];
  }
  const passed = beside.find((finding) => finding.recoverable && start !== null && start > finding.from);
  if (passed) {
    return [
      "Retention has reached them",
      `Partition ${passed.partition} now starts at ${start}. Recover what is left.`,
    ];
  }
  const text = back === all ? "Yes" : `Partly: up to ${number(back)}`;
  return [h("span.recoverable", {}, text), "They were still in the log. Recover them before retention takes them."];
}

/** @type {(incident: Incident) => [Child, Child]} */
function written({ after, before, last_time: found }) {
  /** @type {(word: string, time: string) => HTMLElement} */
  const end = (word, time) => h("div", {}, h("span.quiet", {}, word), moment(time));
  const sources = [
    after ? "From the batch before" : "From an unknown time",
    before ? "the batch after" : "the finding",
  ];
  return [
    h("div.window", {}, after && end("after ", after), end("before ", before ?? found)),
    `${sources.join(" to ")}.`,
  ];
}

/** @type {(incident: Incident, findings: Finding[], chosen: Finding, status: Status) => HTMLElement} */
function nextSteps(incident, findings, chosen, status) {
  const admin = `--admin ${shell(adminAddress())}`;
  const login = status.upstream_tls || findings.some((finding) => finding.principal);
  const brokers = `--bootstrap ${shell(status.bootstrap)}${login ? " --command-config client.properties" : ""}`;
  /** @param {string} id It appends: a second run may find fewer records than the first saved. */
  const recover = (id) => `gapwatch recover ${id} ${admin} ${brokers} >> recovered-${id}.jsonl`;
  // A rewound group has missed nothing, and `recover` refuses it.
  const ids = findings.filter(({ recoverable, kind }) => recoverable && kind !== "rewind").map(({ id }) => shell(id));
  const recovering = h(
    "li",
    {},
    "Save the records that are still in the log. This moves no group's offsets. ",
    ["With ", h("code", {}, "--to-topic NAME"), " they go to a topic."],
    login && [" Put your Kafka login in ", h("code", {}, "client.properties"), "."],
    command(ids.length > 2 ? `for id in ${ids.join(" ")}; do\n  ${recover("$id")}\ndone` : ids.map(recover).join("\n")),
    findings.length < incident.findings && [
      `That covers the ${number(findings.length)} findings shown. To list them all:`,
      command(`gapwatch findings --topic ${shell(incident.topic)} --since ${incident.time} --limit 100000 ${admin}`),
    ],
  );
  return section(
    "What to do next",
    h(
      "ol.steps",
      {},
      ids.length > 0 && recovering,
      incident.kinds.map((kind) => h("li", {}, ADVICE[kind])),
      h(
        "li",
        {},
        "Give the consumer's owner the whole account.",
        command(`gapwatch explain ${shell(chosen.id)} ${admin}`),
      ),
    ),
    status.reads_need_token && h("p.quiet", {}, "The commands read the admin token from GAPWATCH_ADMIN_TOKEN."),
  );
}

/** The admin port as this browser reaches it. */
function adminAddress() {
  const plain = location.protocol === "http:" && location.pathname === "/";
  return plain ? `${location.hostname}:${location.port || 80}` : new URL(".", location.href).href.slice(0, -1);
}

/** @param {string} text */
const command = (text) => h("div.command", {}, h("pre", {}, text), copyButton(text, "Copy"));

/** @type {(text: string, label: string) => HTMLElement} */
const copyButton = (text, label) => h("button", { type: "button", "data-action": "copy", "data-text": text }, label);

/** @param {Incident} incident */
function acknowledgement({ id, state, verdict, last_time: seen, acknowledgement: given }) {
  if (state === "ignored") return section("Ignored", h("p", {}, "An ignore rule matches, so this pages nobody."));
  const note = given && [
    h("p.quiet", {}, "Acknowledged ", age(given.time), state === "open" ? ", but more has happened since." : "."),
    given.note && h("blockquote", {}, given.note),
  ];
  if (state === "acknowledged") {
    return section(
      "Acknowledged",
      note,
      h("button", { type: "button", "data-action": "reopen", "data-id": id }, "Reopen"),
    );
  }
  return section(
    "Acknowledge",
    h("div", {}, note),
    h(
      "form",
      { "data-action": "acknowledge", "data-key": id, "data-id": id, "data-seen": seen },
      h(
        "label",
        {},
        "Note",
        h("textarea", { name: "note", rows: "3", placeholder: "Who is on it, and what was done" }),
      ),
      h("button.primary", { type: "submit" }, "Acknowledge"),
      h("p.quiet", {}, verdict === "loss" ? "It stops paging, until more is lost." : "It leaves the open list."),
    ),
  );
}

/** @type {(incident: Incident, findings: Finding[], chosen: Finding) => HTMLElement} */
function findingsTable(incident, findings, chosen) {
  const rows = findings.map((finding) => ({
    current: finding === chosen,
    cells: [
      h("a.name", { href: `#/incidents/${encodeURIComponent(finding.id)}`, "data-action": "stay" }, finding.id),
      who(finding),
      String(finding.partition),
      [finding.kind, finding.verdict !== incident.verdict && ` (${finding.verdict})`],
      offsets(finding),
      [records(finding), finding.recoverable && h("span.recoverable", {}, ", recoverable")],
    ],
  }));
  const part = findings.length < incident.findings ? `${number(findings.length)} of ` : "";
  return section(
    `Findings (${part}${number(incident.findings)})`,
    h("div.scroll", {}, table(["Finding", "Consumer", "Partition", "Kind", "Offsets", "Records"], rows)),
  );
}

/** @param {Finding} finding */
function evidence(finding) {
  const events = finding.evidence.map((line) => {
    const [, time, text = line] = /^(\d{4}-\S+Z) (.*)$/s.exec(line) ?? [];
    return h("li", {}, h("span.quiet", {}, time && moment(time)), h("span", {}, visible(text)));
  });
  const facts = [
    finding.kind,
    `offsets ${offsets(finding)}`,
    finding.isolation,
    `seen ${plural(finding.occurrences, "time")}`,
  ];
  return section(
    `Evidence for ${finding.id}`,
    h("p", {}, visible(finding.summary)),
    h("ol.timeline", {}, events),
    h("p.quiet", {}, facts.join(" · ")),
  );
}
