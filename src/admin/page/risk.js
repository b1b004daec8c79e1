// Who loses records next.

import { get } from "./api.js";
import { h } from "./dom.js";
import {
  address,
  age,
  badge,
  consumerKey,
  exactSearch,
  filters,
  matches,
  name,
  pick,
  section,
  table,
  verdictBox,
  who,
} from "./parts.js";
import { duration, number, plural } from "./words.js";

const ASKED = "1000";
const ROWS_MAX = 100;

/** @type {Record<Standing["risk"], [tone: string, text: string]>} */
const RISKS = {
  stranded: ["loss", "stranded"],
  overrun: ["loss", "overrun"],
  close: ["suspect", "close"],
  behind: ["settled", "behind"],
  unknown: ["settled", "unknown"],
  caught_up: ["fine", "caught up"],
};

/** @type {(route: Route) => Promise<View>} */
export async function riskView(route) {
  /** @type {[{ consumers: Standing[], total: number }, { groups: Standing[], total: number }]} */
  const [fetching, committed] = await Promise.all([
    get("consumers", { ...pick(route, "topic", "group", "client_id"), limit: ASKED }),
    route.query.has("client_id")
      ? { groups: [], total: 0 }
      : get("groups", { ...pick(route, "topic", "group"), limit: ASKED }),
  ]);
  return {
    title: "At risk",
    content: [
      headline([...fetching.consumers, ...committed.groups]),
      filters(route),
      standings(route, "Consumers, by where they fetch", fetching.consumers, fetching.total),
      standings(route, "Groups, running or not, by their last commit", committed.groups, committed.total),
      h(
        "p.quiet",
        {},
        "Headroom is the distance from the log start. Time left is how long the log start, at its recent pace, needs " +
          "to cover it if the consumer stands still. It is unknown until the log start has been seen to move.",
      ),
    ],
  };
}

/** @param {Standing[]} all */
function headline(all) {
  /** @param {Standing["risk"][]} risks */
  const count = (...risks) => {
    const found = all.filter(({ risk }) => risks.includes(risk));
    return new Set(found.map(consumerKey)).size;
  };
  const [passed, close] = [count("stranded", "overrun"), count("close")];
  if (all.length === 0) return verdictBox("suspect", "Not observed", "gapwatch has seen no such consumer or group.");
  if (passed > 0) {
    const advice = "The log does not have the offset at which they go on. What they had not read may be gone.";
    return verdictBox("loss", `${plural(passed, "consumer")} outside the log`, advice);
  }
  if (close > 0) {
    const advice = "The log start may reach them within the hour. Raise the topic's retention, or get them reading.";
    return verdictBox("suspect", `${plural(close, "consumer")} close to a loss`, advice);
  }
  const unsure = all.filter(({ risk, seconds_left: left }) => risk !== "caught_up" && left === null).length;
  if (unsure > 0) {
    const advice = `The time left is unknown for ${plural(unsure, "position")}: judge those by their headroom.`;
    return verdictBox("notice", "Nobody is known to be close to a loss", advice);
  }
  return verdictBox(
    "fine",
    "Nobody is close to a loss",
    "At the pace seen, no log start reaches a lagging consumer within the hour.",
  );
}

/** @type {(route: Route, title: string, all: Standing[], total: number) => Child} */
function standings(route, title, all, total) {
  if (total === 0) return null;
  const found = all.filter((one) => matches(route, one.topic, one.group, one.client_id, one.client_host));
  const rows = found.slice(0, ROWS_MAX).map((one) => ({
    cells: [
      badge(...RISKS[one.risk]),
      [who(one), one.group && one.client_id && h("div.quiet", {}, name(one.client_id))],
      [h("a", { href: address(route, { topic: one.topic }) }, name(one.topic)), ` / ${one.partition}`],
      headroom(one),
      one.lag_records === null ? "unknown" : number(one.lag_records),
      timeLeft(one),
      age(one.seen),
    ],
  }));
  return section(
    title,
    rows.length > 0 && table(["Risk", "Consumer", "Partition", "Headroom", "Lag", "Time left", "Seen"], rows),
    rows.length < total &&
      h("p.quiet", {}, `${number(rows.length)} of ${number(total)} shown.`, all.length < total && exactSearch(route)),
  );
}

/** @param {Standing} standing */
function headroom({ headroom_offsets: offsets, lag_records: lag, risk }) {
  if (offsets === null) return "unknown";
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
  if (risk === "overrun" || risk === "stranded") return "none";
  return seconds === null ? h("span.quiet", {}, "unknown") : `about ${duration(seconds)}`;
}
