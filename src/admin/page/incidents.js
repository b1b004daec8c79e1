// The first view: is anything lost, and can that answer be trusted?

import { get } from "./api.js";
import { h } from "./dom.js";
import { guarded, holdsSections } from "./holds.js";
import {
  age,
  address,
  badge,
  filters,
  incidentAddress,
  name,
  notObserved,
  owned,
  PERIODS,
  pick,
  scope,
  select,
  verdictBox,
} from "./parts.js";
import { capital, number, plural, records, secondsSince, visible } from "./words.js";

/** Consumers listed under one incident. */
const PARTS_MAX = 5;
const LISTS = { open: "Open", acknowledged: "Acknowledged", ignored: "Ignored by a rule" };

/** @type {[string, string][]} */
const VERDICTS = [
  ["", "Any verdict"],
  ["loss", "Losses"],
  ["suspect", "Suspects"],
  ["notice", "Notices"],
];

/** @type {(route: Route, status: Status) => Promise<View>} */
export async function incidentsView(route, status) {
  const { since, ...others } = pick(route, "q", "verdict", "kind", "since", "until", "cursor");
  // An old finding that happens again alerts, so it belongs to the period too.
  const asked = { ...scope(route), ...others, ...(since && { active_since: since }) };
  /** @type {[Incidents, Holds]} */
  const [listing, holds] = await Promise.all([get("incidents", asked), guarded(status, scope(route))]);
  const { incidents, next, open_losses: losses } = listing;
  const isGuarded = holds.holds.length + holds.released.length > 0;
  return {
    title: losses.incidents > 0 ? `(${losses.incidents}) Incidents` : "Incidents",
    content: [
      losses.incidents > 0
        ? alarm(listing)
        : !isGuarded && (notObserved(status) ?? (await calm(route, status, listing))),
      h("div.stack", {}, holdsSections(holds)),
      filters(
        route,
        "Search topics, consumers and owners",
        select(route, "verdict", "Verdict", VERDICTS),
        select(route, "since", "Period", PERIODS),
      ),
      Object.entries(LISTS).map(([state, title]) => {
        const listed = incidents.filter((incident) => incident.state === state);
        return (
          listed.length > 0 &&
          h(
            "section",
            {},
            h("h2", {}, title),
            h(
              "div.incidents",
              {},
              listed.map((one) => entry(one, status)),
            ),
          )
        );
      }),
      !status.has_proxy &&
        h(
          "p.quiet",
          {},
          "This is all that polls show. ",
          h("a", { href: "#/coverage" }, "What the proxy would add"),
          ".",
        ),
      next && h("p", {}, h("a", { href: address(route, { cursor: next }) }, "Show the next ones")),
    ],
  };
}

/** @param {Incidents} listing */
function alarm({ open_losses: losses, open_suspects: suspects }) {
  const back = losses.records_recoverable;
  return verdictBox(
    "loss",
    plural(losses.incidents, "open loss", "open losses"),
    `${capital(records(losses))} lost, on ${plural(losses.topics, "topic")}. `,
    back > 0 && `Up to ${number(back)} may still be recovered. `,
    losses.unit === "deliveries" && "A record that two consumers missed is two deliveries. ",
    suspects > 0 && `Not counted: ${plural(suspects, "suspect")}.`,
  );
}

/**
 * With no open loss, says whether that means "no loss" or "not observed".
 * @type {(route: Route, status: Status, listing: Incidents) => Promise<HTMLElement>}
 */
async function calm(route, status, { incidents, next, truncated, open_suspects: suspects }) {
  const link = [h("a", { href: address({ ...route, path: "/coverage" }, {}) }, "See the coverage"), "."];
  const isPart = route.query.get("kind") || !["", "loss"].includes(route.query.get("verdict") ?? "");
  if (isPart || (truncated && !next)) {
    const headline = `${plural(incidents.length, "incident")} listed`;
    return verdictBox("notice", headline, "This list is only a part, and says nothing of the losses outside it.");
  }
  if (route.query.get("q")) return verdictBox("notice", "No open loss matches this search", "Is it watched? ", link);
  /** @type {Coverage} */
  const coverage = await get("coverage", { ...scope(route), since: "24h", ...pick(route, "since", "until") });
  const { answer, watched, bypassing, polled, left, blind } = coverage;
  const sentence = `${visible(answer.text)} `;
  if (watched.length + polled.length === 0) return verdictBox("suspect", "Not observed", sentence, link);
  const period = route.query.has("since") ? "in this period" : "in the last 24 hours";
  const unseen = bypassing.length + left.filter((reader) => reader.group && reader.stale).length;
  const isWhole = blind.length + unseen + polled.length === 0 && status.has_proxy;
  const headline = incidents.some((incident) => incident.verdict === "loss") ? "No open loss" : "No loss";
  return verdictBox(
    blind.length + unseen + suspects > 0 ? "suspect" : isWhole ? "fine" : "notice",
    isWhole ? (suspects > 0 ? `${headline} is proven` : headline) : `${headline} in what was observed`,
    suspects > 0 && `${plural(suspects, "suspect")} to look into. `,
    sentence,
    blind.length > 0 && `Some traffic passed unobserved ${plural(blind.length, "time")} ${period}. `,
    link,
  );
}

/** @type {(incident: Incident, status: Status) => HTMLElement} */
function entry(incident, status) {
  const isSeen = incident.log_seen_at !== null && secondsSince(incident.log_seen_at) <= status.stale_after_seconds;
  const { id, verdict, state, partitions, consumers, consumer_count: count, other_consumers: others } = incident;
  const [only] = count === 1 ? consumers : [];
  const where = partitions.length === 1 ? `partition ${partitions[0]}` : plural(partitions.length, "partition");
  const note = incident.acknowledgement?.note;
  const head = h(
    `a.incident.${state === "open" ? verdict : "settled"}`,
    { href: incidentAddress(id, others > 0 ? only?.consumer : undefined) },
    badge(verdict, verdict),
    h(
      "div",
      {},
      h("strong", {}, incident.title),
      h(
        "div",
        {},
        only ? owned(only) : plural(count, "consumer"),
        h("span.quiet", {}, " · topic "),
        name(incident.topic),
        h("span.quiet", {}, ` · ${where}`, others > 0 && ` · it also hit ${plural(others, "other consumer")}`),
      ),
      state === "acknowledged" && note && h("div.quiet.excerpt", {}, `“${visible(note)}”`),
    ),
    h(
      "div.figures",
      {},
      h("strong", {}, records(incident)),
      h("div.quiet", {}, extras(incident, isSeen), age(incident.last_time)),
    ),
  );
  const parts = consumers
    .slice(0, PARTS_MAX)
    .map((part) =>
      h(
        "a.part",
        { href: incidentAddress(id, part.consumer) },
        h("div", {}, owned(part), part.state !== state && [" ", badge("settled", part.state)]),
        h("div.figures", {}, h("span.quiet", {}, extras(part, isSeen)), records(part)),
      ),
    );
  const more = count > PARTS_MAX && h("a.part.quiet", { href: incidentAddress(id) }, `and ${count - PARTS_MAX} more`);
  return h("div.entry", { "data-key": id }, head, !only && [parts, more]);
}

/** @type {(figures: Incident | Part, isLogSeen: boolean) => Child} */
const extras = ({ state, records_max: all, records_new: fresh, records_recoverable: back }, isLogSeen) => [
  state === "open" && fresh > 0 && fresh < all && `${number(fresh)} not acknowledged · `,
  back > 0 && [h("span.recoverable", {}, `${number(back)} ${isLogSeen ? "" : "perhaps "}recoverable`), " · "],
];
