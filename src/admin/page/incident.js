// One incident, or one consumer's part of it: who lost what and why, and whether it can be had back.

import { answers } from "./answers.js";
import { get } from "./api.js";
import { DOUBTS } from "./doubts.js";
import { h } from "./dom.js";
import { guarded, holdsSections } from "./holds.js";
import { notes } from "./notes.js";
import {
  age,
  badge,
  command,
  copyButton,
  incidentAddress,
  moment,
  name,
  owned,
  section,
  some,
  table,
  who,
} from "./parts.js";
import { draw } from "./picture.js";
import { adminAddress, line } from "./shell.js";
import { nextSteps } from "./steps.js";
import { isOfWriter, number, offsets, plural, records, visible } from "./words.js";

/** Findings in one picture, beside the chosen one. */
const DRAWN_MAX = "12";

/** @type {Picture} */
const NO_PICTURE = { stretches: [], log_start: null, log_end: null, position: null };

/** @type {(id: string, route: Route, status: Status) => Promise<View>} */
export async function incidentView(id, route, status) {
  const { incident, findings } = await detail(id, route.query.get("consumer") || undefined);
  const [part] = incident.consumer_count === 1 ? incident.consumers : [];
  findings.sort((a, b) => a.partition - b.partition || a.from - b.from);
  const chosen = findings.find((finding) => isCalled(finding, id)) ?? findings[0];
  if (!chosen) throw new Error("the incident has no finding");
  const [holds, drawing] = await Promise.all([
    guarded(status, { topic: incident.topic, ...(part && { consumer: part.consumer }) }),
    part && chosen.kind !== "rejected" && picture(chosen, status),
  ]);
  return {
    title: `${visible(incident.topic)}: ${incident.title}`,
    content: [
      heading(incident, chosen, incidentAddress(isCalled(chosen, id) ? chosen.id : incident.id, part?.consumer)),
      h("div.stack", {}, holdsSections(holds)),
      answers(incident, findings, status),
      part ? drawing : partsTable(incident),
      !chosen.withdrawn && h("div.columns", {}, nextSteps(incident, findings, chosen, status), notes(incident)),
      part && incident.findings > 1 && findingsTable(incident, findings, chosen),
      part && evidence(chosen),
    ],
  };
}

/** @type {(finding: Finding, id: string) => boolean} */
const isCalled = (finding, id) => finding.id === id || finding.aliases.includes(id);

/**
 * A finding's id leads to its own consumer's part.
 * @type {(id: string, consumer?: string) => Promise<Detail>}
 */
async function detail(id, consumer) {
  /** @type {Detail} */
  const found = await get(`incidents/${encodeURIComponent(id)}`, consumer === undefined ? {} : { consumer });
  const asked = consumer === undefined && found.findings.find((finding) => isCalled(finding, id));
  return asked && found.incident.consumer_count > 1 ? detail(id, asked.consumer) : found;
}

/**
 * With the consumer's other findings there, also those of other incidents, which would otherwise pass for delivered.
 * @type {(chosen: Finding, status: Status) => Promise<HTMLElement>}
 */
async function picture(chosen, status) {
  const { topic, consumer, partition } = chosen;
  /** @type {[Picture, { findings: Finding[] }]} */
  const [log, { findings }] = await Promise.all([
    // What is stored must show even when the ledger does not answer.
    status.ledger_up ? get(`findings/${chosen.id}/picture`).catch(() => NO_PICTURE) : NO_PICTURE,
    get("findings", { topic, consumer, partition: String(partition), limit: DRAWN_MAX }),
  ]);
  const beside = findings.filter(
    (one) =>
      one.id !== chosen.id &&
      one.consumer === consumer &&
      one.topic_id === chosen.topic_id &&
      (isOfWriter(chosen) ? one.kind === chosen.kind : !isOfWriter(one)),
  );
  const title = h("h2", {}, `Partition ${partition}`, !isOfWriter(chosen) && [", for ", who(chosen)]);
  return h("section.card", {}, title, draw([chosen, ...beside], log));
}

/** @type {(incident: Incident, chosen: Finding, address: string) => HTMLElement} */
function heading(incident, chosen, address) {
  const { verdict, state, partitions, other_consumers: others } = incident;
  const topic = h("a", { href: `#/?${new URLSearchParams({ topic: incident.topic })}` }, name(incident.topic));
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
      copyButton(new URL(address, location.href).href, "Copy link"),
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
      others > 0 && [
        " It also hit ",
        h("a", { href: incidentAddress(incident.id) }, plural(others, "other consumer")),
        ".",
      ],
    ),
    chosen.withdrawn && h("p", {}, "Later traffic took this back. The evidence says why, and what stands instead."),
    verdict === "suspect" && h("p", {}, "It is not settled whether records were lost."),
    incident.consumer_count === 1 && [
      chosen.doubts.length > 0 &&
        h(
          "ul.doubts",
          { "aria-label": "Doubts" },
          chosen.doubts.map((doubt) => h("li", {}, h("code", {}, doubt), " ", DOUBTS[doubt])),
        ),
      chosen.polled && h("p", {}, "Polled: this rests on commits and log bounds alone. No Fetch of it was seen."),
    ],
  );
}

/** @param {Incident} incident */
function partsTable({ id, verdict, consumers, consumer_count: count }) {
  const rows = consumers.map((part) => ({
    cells: [
      h("a", { href: incidentAddress(id, part.consumer) }, owned(part)),
      badge(part.state === "open" ? verdict : "settled", part.state),
      records(part),
      part.records_recoverable > 0 ? h("span.recoverable", {}, number(part.records_recoverable)) : "none",
      age(part.last_time),
    ],
  }));
  return section(
    "Each consumer's part",
    h("div.scroll", {}, table(["Consumer", "State", "Records", "Recoverable", "Last"], rows)),
    rows.length < count && h("p.quiet", {}, `${number(rows.length)} of ${number(count)} shown: search for the others.`),
  );
}

/** @type {(incident: Incident, findings: Finding[], chosen: Finding) => HTMLElement} */
function findingsTable(incident, findings, chosen) {
  /** @param {Finding} finding */
  const fate = ({ recoverable, from, to, gone_below: gone }) => {
    if (!recoverable) return null;
    if (gone === null || gone <= from) return h("span.recoverable", {}, ", recoverable");
    return to !== null && gone >= to ? ", since deleted" : h("span.recoverable", {}, `, recoverable from ${gone}`);
  };
  const rows = findings.map((finding) => ({
    current: finding === chosen,
    cells: [
      h("a.name", { href: incidentAddress(finding.id, finding.consumer), "data-action": "stay" }, finding.id),
      String(finding.partition),
      finding.kind,
      offsets(finding),
      [records(finding), fate(finding)],
      age(finding.last_time),
    ],
  }));
  const isWhole = findings.length >= incident.findings;
  const all = { incident: incident.id, consumer: chosen.consumer, limit: incident.findings, admin: adminAddress() };
  return section(
    `Findings (${isWhole ? "" : `${number(findings.length)} of `}${number(incident.findings)})`,
    h("div.scroll", {}, table(["Finding", "Partition", "Kind", "Offsets", "Records", "Last"], rows)),
    !isWhole && [
      h("p.quiet", {}, "The figures and the command above cover them all. To list them all:"),
      command(line("gapwatch findings", all)),
    ],
  );
}

/** @param {Finding} finding */
function evidence(finding) {
  const events = finding.evidence.map((line) => {
    const [, time, text = line] = /^(\d{4}-\S+Z) (.*)$/s.exec(line) ?? [];
    return h("li", {}, h("span.quiet", {}, time && moment(time)), h("span", {}, visible(text)));
  });
  const hasOffsets = finding.kind !== "rejected";
  const facts = [
    finding.kind,
    hasOffsets && `offsets ${offsets(finding)}`,
    !isOfWriter(finding) && !finding.polled && finding.isolation,
    `seen ${plural(finding.occurrences, "time")}`,
  ];
  const traced = new URLSearchParams({
    topic: finding.topic,
    partition: `${finding.partition}`,
    offset: `${finding.from}`,
  });
  return section(
    `Evidence for ${finding.id}`,
    h("p", {}, visible(finding.summary)),
    h("ol.timeline", {}, events),
    h(
      "p.quiet",
      {},
      facts.filter(Boolean).join(" · "),
      hasOffsets && [" · ", h("a", { href: `#/trace?${traced}` }, `Trace offset ${finding.from}`)],
    ),
  );
}
