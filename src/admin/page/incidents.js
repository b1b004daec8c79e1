// The first view: is anything lost, and can that answer be trusted?

import { get } from "./api.js";
import { h } from "./dom.js";
import { holdsSection, standingHolds } from "./holds.js";
import {
  age,
  address,
  badge,
  exactSearch,
  filters,
  matches,
  name,
  PERIODS,
  pick,
  select,
  some,
  verdictBox,
  who,
} from "./parts.js";
import { capital, number, plural, records } from "./words.js";

const ROWS_MAX = 200;

/** @type {[string, string][]} */
const VERDICTS = [
  ["", "Any verdict"],
  ["loss", "Losses"],
  ["suspect", "Suspects"],
  ["notice", "Notices"],
];

/** @type {(route: Route, status: Status) => Promise<View>} */
export async function incidentsView(route, status) {
  const { since, ...others } = pick(route, "topic", "group", "client_id", "verdict", "kind", "since", "until");
  // An old finding that happens again alerts, so it belongs to the period too.
  const asked = since ? { ...others, active_since: since } : others;
  /** @type {[{ incidents: Incident[], truncated: boolean }, Hold[]]} */
  const [{ incidents, truncated }, holds] = await Promise.all([get("incidents", asked), standingHolds(status)]);
  const losses = incidents.filter((incident) => incident.verdict === "loss" && incident.state === "open");
  const shown = incidents.filter((incident) => {
    const names = incident.consumers.flatMap((consumer) => [consumer.group, consumer.client_id, consumer.client_host]);
    return matches(route, incident.id, incident.topic, incident.kinds.join(" "), names.join(" "));
  });
  const open = shown.filter((incident) => incident.state === "open");
  const lists = [
    list(
      "Open",
      ["loss", "suspect", "notice"].flatMap((verdict) => open.filter((one) => one.verdict === verdict)),
    ),
    list(
      "Acknowledged",
      shown.filter((incident) => incident.state === "acknowledged"),
    ),
    list(
      "Ignored by a rule",
      shown.filter((incident) => incident.state === "ignored"),
    ),
  ];
  const older = h("a", { href: address(route, { until: incidents.at(-1)?.time ?? null }) }, "Show older ones");
  return {
    title: losses.length > 0 ? `(${losses.length}) Incidents` : "Incidents",
    content: [
      losses.length > 0 ? alarm(losses) : holds.length === 0 && (await calm(route, status, incidents, truncated)),
      holdsSection(holds),
      filters(route, select(route, "verdict", "Verdict", VERDICTS), select(route, "since", "Period", PERIODS)),
      lists,
      shown.length === 0 && incidents.length > 0 && h("p.quiet", {}, "No incident matches this search."),
      truncated && h("p.quiet", {}, "These are made of the newest findings only. ", older, ".", exactSearch(route)),
    ],
  };
}

/** @param {Incident[]} losses */
function alarm(losses) {
  /** @param {"records_min" | "records_max" | "records_recoverable"} key */
  const sum = (key) => losses.reduce((total, incident) => total + incident[key], 0);
  const lost = records({ records_min: sum("records_min"), records_max: sum("records_max") });
  const topics = plural(new Set(losses.map((incident) => incident.topic)).size, "topic");
  const back = sum("records_recoverable");
  return verdictBox(
    "loss",
    losses.length === 1 ? "1 open loss" : `${number(losses.length)} open losses`,
    `${capital(lost)} did not reach a consumer, on ${topics}. `,
    back > 0 && `Up to ${number(back)} can be recovered until retention takes them.`,
  );
}

/**
 * With no open loss, says whether that means "no loss" or "not observed".
 * @type {(route: Route, status: Status, incidents: Incident[], truncated: boolean) => Promise<HTMLElement>}
 */
async function calm(route, status, incidents, truncated) {
  const link = h("a", { href: "#/coverage" }, "See the coverage");
  if (!status.switches.tracking || !status.ledger_up) {
    return verdictBox("suspect", "Not observed", "Nothing is being tracked, so a loss now would not show here.");
  }
  if (truncated || route.query.get("kind") || !["", "loss"].includes(route.query.get("verdict") ?? "")) {
    const headline = `${plural(incidents.length, "incident")} listed`;
    return verdictBox("notice", headline, "This list is only a part, and says nothing of the losses outside it.");
  }
  const scope = pick(route, "topic", "group", "client_id");
  /** @type {[{ total: number }, Coverage]} */
  const [{ total }, { blind, bypassing }] = await Promise.all([
    get("consumers", { ...scope, limit: "1" }),
    get("coverage", { since: "24h", ...pick(route, "since", "until") }),
  ]);
  if (total === 0) {
    const whom = Object.keys(scope).length > 0 ? "No consumer that matches" : "No consumer";
    const reason = `${whom} is fetching through gapwatch, so it cannot tell whether records are being lost. `;
    return verdictBox("suspect", "Not observed", reason, link, ".");
  }
  const period = route.query.has("since") ? "in this period" : "in the last 24 hours";
  const gaps = [
    blind.length > 0 && `Some traffic passed unobserved ${plural(blind.length, "time")} ${period}. `,
    bypassing.length > 0 && `Going round the proxy: ${plural(bypassing.length, "group")}. `,
  ].filter(Boolean);
  const suspects = incidents.filter((incident) => incident.verdict === "suspect" && incident.state === "open").length;
  const headline = incidents.some((incident) => incident.verdict === "loss") ? "No open loss" : "No loss";
  return verdictBox(
    gaps.length > 0 || suspects > 0 ? "suspect" : "fine",
    gaps.length > 0 ? `${headline} in what was observed` : suspects > 0 ? `${headline} is proven` : headline,
    suspects > 0 && `${plural(suspects, "suspect")} to look into. `,
    `Watching ${plural(total, "consumer position")}. `,
    gaps.length > 0 ? gaps : `No traffic passed unobserved ${period}. `,
    link,
    ".",
  );
}

/** @type {(title: string, incidents: Incident[]) => Child} */
function list(title, incidents) {
  if (incidents.length === 0) return null;
  const more = incidents.length - ROWS_MAX;
  return h(
    "section",
    {},
    h("h2", {}, `${title} (${number(incidents.length)})`),
    h("div.incidents", {}, incidents.slice(0, ROWS_MAX).map(row)),
    more > 0 && h("p.quiet", {}, `And ${number(more)} more: search to find them.`),
  );
}

/** @param {Incident} incident */
function row(incident) {
  const { verdict, state, partitions, records_recoverable: back, acknowledgement } = incident;
  const where = partitions.length === 1 ? `partition ${partitions[0]}` : plural(partitions.length, "partition");
  return h(
    `a.incident.${state === "open" ? verdict : "settled"}`,
    { href: `#/incidents/${encodeURIComponent(incident.id)}` },
    badge(verdict, verdict),
    h(
      "div",
      {},
      h("strong", {}, incident.title),
      h(
        "div",
        {},
        some(incident.consumers.map(who), 3),
        h("span.quiet", {}, " · topic "),
        name(incident.topic),
        h("span.quiet", {}, ` · ${where}`),
      ),
      state === "acknowledged" && acknowledgement?.note && h("div.quiet.excerpt", {}, `“${acknowledgement.note}”`),
    ),
    h(
      "div.figures",
      {},
      h("strong", {}, records(incident)),
      h(
        "div.quiet",
        {},
        back > 0 && [h("span.recoverable", {}, `${number(back)} recoverable`), " · "],
        age(incident.last_time),
      ),
    ),
  );
}
