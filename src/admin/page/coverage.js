// What gapwatch sees, and what it does not.

import { get } from "./api.js";
import { h } from "./dom.js";
import {
  age,
  filters,
  matches,
  moment,
  name,
  PERIODS,
  pick,
  section,
  select,
  some,
  table,
  verdictBox,
  who,
} from "./parts.js";
import { BLINDNESS, duration, number, plural } from "./words.js";

const ROWS_MAX = 200;

/** @type {(route: Route, status: Status) => Promise<View>} */
export async function coverageView(route, status) {
  /** @type {Coverage} */
  const coverage = await get("coverage", pick(route, "since", "until"));
  const { watched, bypassing, blind } = coverage;
  const periods = blind.slice(0, ROWS_MAX).map(({ reason, from, to, count }) => ({
    cells: [
      moment(from),
      duration((Date.parse(to) - Date.parse(from)) / 1000),
      [BLINDNESS[reason], " ", h("code", {}, reason)],
      number(count),
    ],
  }));
  const bypass = "Their commits advance with no Fetch seen, so their losses do not show. Point them at gapwatch.";
  const cluster = status.cluster && [" of cluster ", name(status.cluster)];
  return {
    title: "Coverage",
    content: [
      headline(coverage, status),
      filters(route, select(route, "since", "Period", PERIODS)),
      bypassing.length > 0 && section("Going round the proxy", h("p", {}, bypass), readers(route, bypassing)),
      section("Watched", watched.length > 0 ? readers(route, watched) : h("p.quiet", {}, "Nobody.")),
      section(
        "Blind periods",
        blind.length > 0 ? table(["From", "For", "Why", "Times"], periods) : h("p.quiet", {}, "None in this period."),
        blind.length > ROWS_MAX && h("p.quiet", {}, `The newest ${ROWS_MAX} are shown.`),
      ),
      coverage.truncated && h("p.quiet", {}, "There is more than these lists hold. The metrics have all of it."),
      h(
        "p.quiet",
        {},
        `gapwatch ${status.version}, in front`,
        cluster || " of no known cluster yet",
        ", started ",
        age(status.started),
        ".",
      ),
    ],
  };
}

/** @type {(coverage: Coverage, status: Status) => HTMLElement} */
function headline({ watched, bypassing }, status) {
  if (!status.switches.tracking) return verdictBox("suspect", "Not observed", "Tracking is off: gapwatch only relays.");
  if (watched.length === 0) {
    const advice =
      "No consumer is fetching through gapwatch. Set a consumer's bootstrap servers to its listen address.";
    return verdictBox("suspect", "Not observed", advice);
  }
  return verdictBox(
    bypassing.length > 0 ? "suspect" : "fine",
    `Watching ${plural(watched.length, "consumer")}`,
    bypassing.length > 0 && `Going round the proxy: ${plural(bypassing.length, "group")}. `,
    "A client that never connects through gapwatch is in none of these lists.",
  );
}

/** @type {(route: Route, all: Reader[]) => Child} */
function readers(route, all) {
  const found = all.filter((one) => matches(route, one.group, one.client_id, one.client_host, ...one.topics));
  const rows = found.slice(0, ROWS_MAX).map((reader) => ({
    cells: [who(reader), some(reader.topics.map(name), 20), number(reader.partitions), age(reader.seen)],
  }));
  return [
    rows.length > 0 && table(["Consumer", "Topics", "Partitions", "Seen"], rows),
    rows.length < all.length && h("p.quiet", {}, `${number(rows.length)} of ${number(all.length)} shown.`),
  ];
}
