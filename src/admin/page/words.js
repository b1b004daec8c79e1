// Numbers, times and explanations, as the page says them.

/** By how much this browser's clock is behind gapwatch's. */
let skew = 0;

/** @param {string} now */
export function setClock(now) {
  skew = Date.parse(now) - Date.now();
}

/** @param {number} value */
export const number = (value) => value.toLocaleString("en-US");

/** @type {(count: number, one: string, many?: string) => string} */
export const plural = (count, one, many = `${one}s`) => `${number(count)} ${count === 1 ? one : many}`;

/** @param {string} text */
export const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);

/** @type {(counts: Counts & { unit?: Unit }) => string} */
export function records({ records_min: min, records_max: max, unit }) {
  if (max === 0) return "no count";
  const most = unit === "deliveries" ? plural(max, "delivery", "deliveries") : plural(max, "record");
  return min === max ? most : `${min === 0 ? "up" : number(min)} to ${most}`;
}

/** @type {(range: { from: number, to: number | null }) => string} */
export const offsets = ({ from, to }) =>
  to === null ? `${from} onwards` : to === from ? "none" : to === from + 1 ? `${from}` : `${from} to ${to - 1}`;

/**
 * Its `consumer` is a producer.
 * @param {{ kind: Api["Kind"] }} finding
 */
export const isOfWriter = ({ kind }) => ["vanished", "rejected", "blocked"].includes(kind);

/** @param {number} seconds */
export function duration(seconds) {
  if (seconds < 90) return `${Math.max(0, Math.round(seconds))} s`;
  if (seconds < 90 * 60) return `${Math.round(seconds / 60)} min`;
  if (seconds < 48 * 3600) return `${Math.round(seconds / 3600)} h`;
  return `${number(Math.round(seconds / 86400))} days`;
}

/** @param {string} time */
export const secondsSince = (time) => (Date.now() + skew - Date.parse(time)) / 1000;

/** @param {string} time */
export function ago(time) {
  const seconds = secondsSince(time);
  return seconds < 5 ? "just now" : `${duration(seconds)} ago`;
}

/** @param {string} time in RFC 3339, as gapwatch writes it */
export const utc = (time) => time.replace("T", " ").replace(/(\.\d+)?Z$/, " UTC");

/**
 * Spells out the characters that would hide in a name or reorder its neighbours.
 * @param {string} text
 */
export const visible = (text) =>
  text.replace(/[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu, (found) => `\\u{${found.codePointAt(0)?.toString(16)}}`);

/**
 * What to do about each kind of finding, beside recovering what can be.
 * @type {Record<Api["Kind"], string>}
 */
export const ADVICE = {
  expired:
    "Deleted records are no longer in Kafka. Replay their time window from the producer's source, a mirror or a " +
    "backup. If the consumer is still behind, raise the topic's retention now.",
  reset_skip:
    "The consumer reset its position beyond records that the log still had. With auto.offset.reset=earliest it " +
    "would have read them.",
  unreachable:
    "The leader refuses offsets between its own log start and end. Look for tiered storage errors in its log, and " +
    "do not reset the consumer: the records may come back once the broker is mended.",
  hole:
    "The broker left offsets out of an answer. On a compacted topic that is normal: declare it with --compacted. " +
    "Otherwise look for a lost segment file, and for another replica that still has it.",
  truncated:
    "Records that had been served left the log, and their offsets are being reused. Look for an unclean leader " +
    "election. The consumer may have acted on records that no longer exist, and missed those in their place.",
  recreated:
    "The topic has a new id. Find out who deleted it. A consumer that kept its old offset passed over the first " +
    "records of the new topic, and what it had not read of the old one is gone.",
  jump: "The position moved forward with no reset. Ask the consumer's owner whether the seek or commit was meant.",
  past_end:
    "The position is beyond the end of the log. The offset may come from another cluster, or from before a restore.",
  rewind:
    "A client outside the group moved its commit back, so the group reads these records again. The evidence names " +
    "that client. A mirror's offset sync is a usual cause.",
  vanished:
    "The broker acknowledged these records, and they left the log before every replica had them. The producer must " +
    "write them again from its source. Prevent it with acks=all, min.insync.replicas=2 and no unclean elections.",
  rejected:
    "The broker refused these records for good, so they are in no log. Check that the producer's application saw " +
    "the error and kept them. The evidence names the error.",
  blocked:
    "An open transaction keeps read_committed consumers from everything after its first offset. If its producer " +
    "still runs, stop or restart it: the transaction is then aborted.",
};

/**
 * Why traffic passed unobserved.
 * @type {Record<Api["Unobserved"], string>}
 */
export const BLINDNESS = {
  queue_full: "Tracking fell behind the traffic",
  unreadable: "A message could not be read",
  unsupported_version: "A client used a protocol version that gapwatch does not know",
  too_large: "A message was too large to account for",
  legacy_format: "Records were in message format 0 or 1",
  unknown_topic_id: "A topic id had not been named yet",
  unknown_session: "A fetch session began before gapwatch saw it",
  ledger_full: "The ledger was at one of its limits",
  ledger_panic: "The ledger failed and was rebuilt",
  tracking_off: "Tracking was switched off",
  bypass: "A group fetched round the proxy",
  restart: "gapwatch was stopped",
  crash: "gapwatch was killed",
};
