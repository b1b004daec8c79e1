// Consumers that the guard has stopped, the button that lets them go on, and those that have not come back since.

import { get } from "./api.js";
import { h } from "./dom.js";
import { age, name, owned, some, table } from "./parts.js";
import { offsets, plural, visible } from "./words.js";

const ROWS_MAX = 100;
const GAPS_MAX = 6;
const NOT_AUTHORIZED = 29;

/** @type {(status: Status, filter: Record<string, string>) => Promise<Holds>} */
export async function guarded(status, filter) {
  return status.ledger_up ? get("holds", filter) : { holds: [], released: [] };
}

/** @type {(holds: Holds) => Child} */
export const holdsSections = ({ holds, released }) => [
  holds.length > 0 && standingSection(holds),
  released.length > 0 && releasedSection(released),
];

/** @param {Hold[]} holds */
function standingSection(holds) {
  const fatal = holds.find((hold) => hold.error_code !== NOT_AUTHORIZED);
  return h(
    "section.headline.suspect",
    { "aria-label": "Holds" },
    h("h2", {}, `Held by the guard: ${plural(holds.length, "partition")}`),
    h(
      "p",
      {},
      "These consumers were about to skip records, so gapwatch stopped them. ",
      holds.some((hold) => hold.error_code === NOT_AUTHORIZED) && [
        ["Their applications see ", h("strong", {}, "error 29, TOPIC_AUTHORIZATION_FAILED"), ". "],
        "No ACL is wrong: a client library would swallow the real error, OFFSET_OUT_OF_RANGE. ",
      ],
      fatal && `Those named by --hold-fatal get error ${fatal.error_code}, which ends the application. `,
      "Deal with the gap, then release: the consumer resets as it is configured to.",
    ),
    list(holds, ["Since", "Action"], (together) => [age(together[0].time), releaseButton(together)]),
  );
}

/** @param {Hold[]} holds */
function releasedSection(holds) {
  return h(
    "section.headline.suspect",
    { "aria-label": "Released" },
    h("h2", {}, `Released, and not back yet: ${plural(holds.length, "partition")}`),
    h("p", {}, "The gap grows until they read again. If the error has ended an application, start it again."),
    list(holds, ["Released"], ([{ released, time }]) => [age(released ?? time)]),
  );
}

/**
 * One row for each consumer and topic.
 * @type {(holds: Hold[], headings: string[], more: (together: Hold[]) => Child[]) => Child}
 */
function list(holds, headings, more) {
  const all = [...Map.groupBy(holds, (hold) => JSON.stringify([hold.consumer, hold.topic])).values()];
  const rows = all.slice(0, ROWS_MAX).map((together) => ({
    cells: [owned(together[0]), name(together[0].topic), some(together.map(gap), GAPS_MAX), ...more(together)],
  }));
  return [
    table(["Consumer", "Topic", "Gap", ...headings], rows),
    all.length > ROWS_MAX && h("p", {}, `The oldest ${ROWS_MAX} rows are shown. gapwatch holds lists them all.`),
  ];
}

/** @param {Hold} hold */
function gap({ partition, offset, log_start: start, log_end: end }) {
  if (start !== null && offset < start)
    return `offsets ${offsets({ from: offset, to: start })} of partition ${partition}`;
  if (end !== null && offset > end) return `offset ${offset} of partition ${partition}, whose log ends at ${end}`;
  return `partition ${partition} from offset ${offset}, to an end not yet seen`;
}

/** @param {Hold[]} holds of one consumer on one topic */
function releaseButton(holds) {
  const [{ consumer, topic }] = holds;
  const left = holds.reduce((sum, { log_start: start, log_end: end }) => sum + (end ?? 0) - (start ?? end ?? 0), 0);
  const question = [
    `Let ${visible(consumer)} skip this of ${visible(topic)}?`,
    ...holds.slice(0, GAPS_MAX).map((hold) => `  ${gap(hold)}`),
    holds.length > GAPS_MAX && `  and gaps in ${plural(holds.length - GAPS_MAX, "more partition")}`,
    `If it resets to latest, it also skips what the log still has${left > 0 ? `: ${plural(left, "offset")}` : ""}.`,
    "A release cannot be taken back.",
  ];
  const ids = holds.map((hold) => hold.id).join(" ");
  const data = { "data-ids": ids, "data-key": ids, "data-question": question.filter(Boolean).join("\n") };
  return h("button", { type: "button", "data-action": "release", ...data }, "Release");
}
