// The four questions at the top of an incident.

import { h } from "./dom.js";
import { age, moment, name, owned, some, who } from "./parts.js";
import { capital, duration, isOfWriter, number, plural, records, secondsSince } from "./words.js";

/** @type {(question: string, answer: Child, detail: Child) => HTMLElement} */
const answer = (question, text, detail) =>
  h("div.card", {}, h("dt", {}, question), h("dd", {}, h("strong", {}, text), h("div.quiet", {}, detail)));

/** @type {(incident: Incident, findings: Finding[], status: Status) => HTMLElement} */
export function answers(incident, findings, status) {
  const { verdict, kinds } = incident;
  return h(
    "dl.answers",
    {},
    whom(incident, findings),
    counted(incident, findings),
    kinds.includes("blocked") && waiting(findings),
    verdict !== "notice" && answer("Can it be had back?", ...recovery(incident, status)),
    !kinds.includes("blocked") && answer("When they were written", ...written(incident)),
  );
}

/** @type {(incident: Incident, findings: Finding[]) => HTMLElement} */
function whom({ consumers, consumer_count: count, kinds }, findings) {
  const isWriter = isOfWriter(findings[0]);
  const question = kinds.includes("blocked") ? "Whose transaction" : isWriter ? "Who wrote them" : "Who";
  if (count > 1)
    return answer(question, plural(count, isWriter ? "producer" : "consumer"), some(consumers.map(who), 4));
  const [part] = consumers;
  const { client_id: client, client_host: host, principal } = part;
  const { transactional_id: transaction, acks } = findings[0];
  const facts = [
    part.group && part.group !== part.consumer && who({ group: part.group, consumer: part.group }),
    host && part.consumer !== `${client}@${host}` && who({ ...part, group: "", consumer: `${client}@${host}` }),
    principal && ["as ", name(principal)],
    transaction && ["transactional id ", name(transaction)],
    acks !== null && `with acks=${acks < 0 ? "all" : acks}`,
  ];
  return answer(question, owned(part), some(facts.filter(Boolean), facts.length));
}

/** @type {(incident: Incident, findings: Finding[]) => HTMLElement} */
function counted(incident, findings) {
  const { verdict, kinds, state, records_new: fresh, records_max: all } = incident;
  const saved = findings.reduce((sum, finding) => sum + finding.records_saved, 0);
  const notice = kinds.includes("blocked") ? "Waiting" : kinds.includes("rejected") ? "Refused" : "Concerned";
  return answer({ loss: "Lost", suspect: "Perhaps lost", notice }[verdict], capital(records(incident)), [
    state === "open" && fresh > 0 && fresh < all && h("div.fresh", {}, `${number(fresh)} not acknowledged.`),
    saved > 0 && `The guard saved up to ${plural(saved, "record")} more. `,
    incident.unit === "deliveries" && "A record that two consumers missed is two deliveries. ",
    incident.records_min < all && "Offsets that gapwatch never saw may have been markers.",
  ]);
}

/** @param {Finding[]} findings */
function waiting(findings) {
  const open = findings.filter((finding) => finding.ended === null);
  const readers = [...new Set(findings.flatMap((finding) => finding.readers))];
  const text = open.length > 0 ? "Still open" : ["Ended ", age(findings[0].ended ?? "")];
  return answer("The transaction", text, readers.length > 0 && ["Held up: ", some(readers.map(name), 6)]);
}

/** @type {(incident: Incident, status: Status) => [Child, Child]} */
function recovery(incident, status) {
  const { records_recoverable: back, records_recoverable_when_found: then, log_seen_at: seen, kinds } = incident;
  if (back === 0) {
    if (then > 0)
      return ["Not any more", `The log had up to ${number(then)} when this was found. They have since left it.`];
    const isGone = kinds.some((kind) => ["expired", "vanished", "truncated"].includes(kind));
    return isGone
      ? ["Not from Kafka", "The log no longer has them."]
      : ["Not as far as seen", "The log was not seen to hold them."];
  }
  if (seen === null || secondsSince(seen) > status.stale_after_seconds) {
    const when = seen === null ? "when this was found" : age(seen);
    return ["Unknown: try now", [`The log had up to ${number(back)} `, when, ", and has not been seen since."]];
  }
  const left = incident.seconds_left;
  return [
    h("span.recoverable", {}, back === incident.records_max ? "Yes" : `Partly: up to ${number(back)}`),
    [
      back < then && `${number(then - back)} more have left the log since. `,
      left === null && "They are in the log now. The time left is unknown.",
      left === 0 && h("span.fresh", {}, "Retention is taking them now."),
      left !== null && left > 0 && ["Retention reaches them in ", h("span.fresh", {}, `about ${duration(left)}`), "."],
    ],
  ];
}

/** @type {(incident: Incident) => [Child, Child]} */
function written({ replay_from: from, replay_until: until }) {
  /** @type {(word: string, time: Child) => HTMLElement} */
  const end = (word, time) => h("div", {}, h("span.quiet", {}, word), time);
  return [
    h("div.window", {}, end("from ", from ? moment(from) : "the beginning"), end("until ", moment(until))),
    "A replay of this window covers them all.",
  ];
}
