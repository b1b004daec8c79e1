// Who loses records next.

import { get } from "./api.js";
import { h } from "./dom.js";
import { guarded, holdsSections } from "./holds.js";
import {
  address,
  age,
  badge,
  filters,
  name,
  notObserved,
  owned,
  pick,
  scope,
  section,
  table,
  verdictBox,
} from "./parts.js";
import { duration, number, plural } from "./words.js";

const ROWS_MAX = "100";

/** @type {Record<Risk, [tone: string, text: string]>} */
const RISKS = {
  held: ["loss", "held"],
  stranded: ["loss", "stranded"],
  overrun: ["loss", "overrun"],
  close: ["suspect", "close"],
  unknown: ["suspect", "unknown"],
  stopped: ["settled", "stopped"],
  behind: ["settled", "behind"],
  caught_up: ["fine", "caught up"],
};

/** @type {Ranking} */
const NOBODY = { total: 0, risks: {}, time_left_unknown: 0 };

/** @type {(route: Route, status: Status) => Promise<View>} */
export async function riskView(route, status) {
  const asked = { ...scope(route), ...pick(route, "q"), limit: ROWS_MAX };
  /** @type {[Ranking & { consumers: Standing[] }, Ranking & { groups: Standing[] }, Holds]} */
  const [fetching, committed, holds] = await Promise.all([
    get("consumers", asked),
    route.query.has("client_id") ? { ...NOBODY, groups: [] } : get("groups", asked),
    guarded(status, scope(route)),
  ]);
  return {
    title: "At risk",
    content: [
      headline([fetching, committed], holds, status),
      h("div.stack", {}, holdsSections(holds)),
      filters(route, "Search topics, consumers and owners"),
      standings(route, "Consumers, by where they fetch", fetching.consumers, fetching.total),
      standings(route, "Groups, running or not, by their last commit", committed.groups, committed.total),
      h(
        "p.quiet",
        {},
        "Headroom is the distance from the log start. Time left is how long the log start, at its recent pace, needs " +
          "to cover it if the consumer stands still. ",
        `A figure older than ${duration(status.stale_after_seconds)} is unknown.`,
      ),
    ],
  };
}

/** @type {(rankings: Ranking[], holds: Holds, status: Status) => HTMLElement} */
function headline(rankings, { holds, released }, status) {
  /**
   * A running group is in both rankings, so the larger count is given and not the sum.
   * @param {Risk[]} risks
   */
  const count = (...risks) =>
    Math.max(...rankings.map((ranking) => risks.reduce((sum, risk) => sum + (ranking.risks[risk] ?? 0), 0)));
  const passed = Math.max(count("held", "stranded", "overrun"), holds.length + released.length);
  if (passed > 0) {
    const advice = "The log does not have the offset at which they go on. What they had not read may be gone.";
    return verdictBox("loss", `${plural(passed, "position")} outside the log`, advice);
  }
  if (count("close") > 0) {
    const advice = "The log start may reach them within the hour. Raise the topic's retention, or get them reading.";
    return verdictBox("suspect", `${plural(count("close"), "position")} close to a loss`, advice);
  }
  const blind = notObserved(status);
  if (blind) return blind;
  if (rankings.every(({ total }) => total === 0)) {
    return verdictBox("suspect", "Not observed", "gapwatch knows of no such consumer or group.");
  }
  const remedy = !status.witness && [" ", h("code", {}, "gapwatch witness"), " keeps asking the brokers."];
  if (count("unknown") > 0) {
    const advice = "Nothing has shown their logs lately, so retention may have passed them.";
    return verdictBox("suspect", `Unknown for ${plural(count("unknown"), "position")}`, advice, remedy);
  }
  const unsure = Math.max(...rankings.map((ranking) => ranking.time_left_unknown));
  if (unsure + count("stopped") > 0) {
    return verdictBox(
      "notice",
      "Nobody is known to be close to a loss",
      count("stopped") > 0 && `Nobody reads at ${plural(count("stopped"), "position")}. `,
      unsure > 0 && `The time left is unknown for ${plural(unsure, "position")}: judge those by their headroom.`,
    );
  }
  const reason = "At the pace seen, no log start reaches a lagging consumer within the hour.";
  return verdictBox("fine", "Nobody is close to a loss", reason);
}

/** @type {(route: Route, title: string, shown: Standing[], total: number) => Child} */
function standings(route, title, shown, total) {
  if (total === 0) return null;
  const rows = shown.map((one) => ({
    cells: [
      badge(...RISKS[one.risk]),
      [owned(one), one.group && one.client_id && h("div.quiet", {}, name(one.client_id))],
      [h("a", { href: address(route, { topic: one.topic }) }, name(one.topic)), ` / ${one.partition}`],
      headroom(one),
      one.lag_records === null ? unknown() : number(one.lag_records),
      timeLeft(one),
      [age(one.as_of ?? one.seen), one.last_risk && h("div.quiet", {}, `then ${RISKS[one.last_risk][1]}`)],
    ],
  }));
  return section(
    title,
    table(["Risk", "Consumer", "Partition", "Headroom", "Lag", "Time left", "As of"], rows),
    rows.length < total && h("p.quiet", {}, `The gravest ${number(rows.length)} of ${number(total)} are shown.`),
  );
}

const unknown = () => h("span.quiet", {}, "unknown");

/** @param {Standing} standing */
function headroom({ headroom_offsets: offsets, lag_records: lag, risk }) {
  if (offsets === null) return unknown();
  const share = lag === 0 ? 1 : Math.max(0, offsets) / Math.max(1, Math.max(0, offsets) + (lag ?? 0));
  const meter = h(`span.meter.${RISKS[risk][0]}`, {
    style: `--size: ${Math.round(100 * share)}%`,
    title: "Its place in the log",
  });
  return [lag !== null && meter, number(offsets)];
}

/** @param {Standing} standing */
function timeLeft({ risk, seconds_left: seconds }) {
  if (risk === "caught_up") return h("span.quiet", {}, "nothing to lose");
  if (risk === "held" || risk === "overrun" || risk === "stranded") return "none";
  return seconds === null ? unknown() : `about ${duration(seconds)}`;
}
