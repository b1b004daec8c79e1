// Consumers that the guard has stopped, and the button that lets them go on.

import { get } from "./api.js";
import { h } from "./dom.js";
import { age, consumerKey, name, some, table, who } from "./parts.js";
import { plural } from "./words.js";

const ROWS_MAX = 100;
const NOT_AUTHORIZED = 29;

/** @type {(status: Status) => Promise<Hold[]>} */
export async function standingHolds(status) {
  return status.ledger_up ? (await get("holds")).holds : [];
}

/** @type {(holds: Hold[]) => Child} */
export function holdsSection(holds) {
  if (holds.length === 0) return null;
  /** @type {Map<string, Hold[]>} */
  const together = new Map();
  for (const hold of holds) {
    const key = consumerKey(hold) + hold.topic;
    together
      .set(key, together.get(key) ?? [])
      .get(key)
      ?.push(hold);
  }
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
    table(
      ["Consumer", "Topic", "Partition at offset", "Since", "Action"],
      [...together.values()].slice(0, ROWS_MAX).map(row),
    ),
    together.size > ROWS_MAX && h("p", {}, `The oldest ${ROWS_MAX} rows are shown. gapwatch holds lists them all.`),
  );
}

/** @param {Hold[]} holds of one consumer on one topic, oldest first */
function row(holds) {
  const [first] = holds;
  const ids = holds.map((hold) => hold.id).join(" ");
  return {
    cells: [
      who(first),
      name(first.topic),
      some(
        holds.map((hold) => `${hold.partition} at ${hold.offset}`),
        6,
      ),
      age(first.time),
      h("button", { type: "button", "data-action": "release", "data-ids": ids, "data-key": ids }, "Release"),
    ],
  };
}
