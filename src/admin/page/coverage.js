// What gapwatch sees, and what it does not.

import { get } from "./api.js";
import { h } from "./dom.js";
import {
  address,
  age,
  command,
  filters,
  moment,
  name,
  notObserved,
  owned,
  PERIODS,
  pick,
  scope,
  section,
  select,
  some,
  table,
  verdictBox,
} from "./parts.js";
import { BLINDNESS, duration, number, plural, visible } from "./words.js";

const ROWS_MAX = 1000;

/** @type {Record<Coverage["answer"]["state"], [tone: string, headline: string]>} */
const STATES = {
  watched: ["fine", "Watched"],
  partly: ["suspect", "Partly watched"],
  polled: ["notice", "Only polled"],
  last_seen: ["suspect", "No longer watched"],
  never_seen: ["suspect", "Never seen"],
};

/** @type {["bypassing" | "polled" | "watched" | "left", string, string][]} */
const LISTS = [
  ["bypassing", "Going round the proxy", "Their commits advance with no Fetch seen. Point them at gapwatch alone."],
  ["polled", "Not behind the proxy", "Only the witness sees their commits."],
  ["watched", "Watched", ""],
  ["left", "Not seen reading", ""],
];

/** @type {(route: Route, status: Status) => Promise<View>} */
export async function coverageView(route, status) {
  const asked = route.query.get("q")?.trim();
  /** @type {Coverage} */
  const coverage = await get("coverage", {
    ...scope(route),
    ...pick(route, "since", "until"),
    ...(asked && { name: asked }),
  });
  const { answer, blind, changing_ids: changing } = coverage;
  const wider = asked &&
    answer.state === "never_seen" &&
    !asked.includes("*") && [
      " ",
      h("a", { href: address(route, { q: `*${asked}*` }) }, "Look for names that contain it"),
      ".",
    ];
  return {
    title: "Coverage",
    content: [
      notObserved(status) ?? verdictBox(...STATES[answer.state], visible(answer.text), wider),
      filters(route, "Is it watched? A group, client id, host or topic", select(route, "since", "Period", PERIODS)),
      !status.has_proxy && withoutProxy(),
      changing.length > 0 && changingIds(changing),
      LISTS.map(([key, title, text]) => {
        const all = coverage[key];
        return all.length > 0 && section(title, text && h("p.quiet", {}, text), readers(all));
      }),
      blindPeriods(blind),
      coverage.truncated && h("p.quiet", {}, "There is more than these lists hold: ask for a name."),
      footer(coverage, status),
    ],
  };
}

function withoutProxy() {
  const gains = [
    "Consumers with no group, such as Spark, Flink and Pinot.",
    "Proof for a running group, which polls can only suspect, and exact counts.",
    "Holes, unreachable offsets and truncations as a consumer meets them.",
    "Acknowledged writes that vanish, refused writes, and who wrote a record.",
    "The guard, which stops a consumer before it skips.",
  ];
  return section(
    "What the proxy would add",
    h(
      "ul",
      {},
      gains.map((gain) => h("li", {}, gain)),
    ),
    h("p.quiet", {}, h("code", {}, "gapwatch run"), " can take over this data directory."),
  );
}

/** @param {ChangingIds[]} all */
function changingIds(all) {
  return section(
    "Client ids that change with each run",
    h("p.quiet", {}, "Each run passes for a new consumer, so a gap between two runs goes unseen. A rule joins them."),
    all.map(({ pattern, count, example, rule }) => [
      h("p", {}, name(pattern), `: ${plural(count, "client id")}, such as `, name(example)),
      command(rule),
    ]),
  );
}

/** @param {Reader[]} all */
function readers(all) {
  const rows = all.slice(0, ROWS_MAX).map((reader) => ({
    cells: [owned(reader), some(reader.topics.map(name), 20), number(reader.partitions), age(reader.seen)],
  }));
  return [
    table(["Consumer", "Topics", "Partitions", "Last seen"], rows),
    rows.length < all.length && h("p.quiet", {}, `${number(rows.length)} of ${number(all.length)} shown.`),
  ];
}

/** @param {BlindPeriod[]} blind */
function blindPeriods(blind) {
  const rows = blind.slice(0, ROWS_MAX).map(({ reason, from, to, count }) => ({
    cells: [
      moment(from),
      duration((Date.parse(to) - Date.parse(from)) / 1000),
      [BLINDNESS[reason], " ", h("code", {}, reason)],
      number(count),
    ],
  }));
  return section(
    "Blind periods",
    blind.length > 0 ? table(["From", "For", "Why", "Times"], rows) : h("p.quiet", {}, "None in this period."),
    blind.length > ROWS_MAX && h("p.quiet", {}, `The newest ${ROWS_MAX} are shown.`),
  );
}

/** @type {(coverage: Coverage, status: Status) => HTMLElement} */
function footer({ watching_since: since }, { version, cluster, started, witness }) {
  return h(
    "p.quiet",
    {},
    [`gapwatch ${version}, started `, age(started), ", has watched ", cluster && ["cluster ", name(cluster), " "]],
    ["since ", moment(since), ". "],
    witness
      ? ["The witness last reported ", age(witness.last_report), "."]
      : "With no witness, a client that never connects through gapwatch is in no list.",
  );
}
