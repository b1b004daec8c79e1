// What to do about an incident, with the commands that do it.

import { h } from "./dom.js";
import { command, section } from "./parts.js";
import { adminAddress, line } from "./shell.js";
import { ADVICE } from "./words.js";

/** @type {(incident: Incident, findings: Finding[], chosen: Finding, status: Status) => HTMLElement} */
export function nextSteps(incident, findings, chosen, status) {
  const needsLogin = status.upstream_tls || findings.some((finding) => finding.principal);
  const login = { "command-config": needsLogin && "client.properties" };
  // Those records are in the log too, but nobody has missed them, and `recover` refuses.
  const isMissed = incident.kinds.some((kind) => !["rewind", "blocked"].includes(kind));
  const steps = [
    incident.records_recoverable > 0 && isMissed && recovering(incident, { bootstrap: status.bootstrap, ...login }),
    ...incident.kinds.map((kind) => ADVICE[kind]),
    chosen.kind === "blocked" && !chosen.ended && aborting(chosen, { "bootstrap-server": status.bootstrap, ...login }),
    incident.consumer_count === 1 && [
      "Give its owner the whole account.",
      command(line(`gapwatch explain ${chosen.id}`, { admin: adminAddress() })),
    ],
  ];
  return section(
    "What to do next",
    h(
      "ol.steps",
      {},
      steps.map((step) => step && h("li", {}, step)),
    ),
    needsLogin && h("p.quiet", {}, "Put your Kafka login in ", h("code", {}, "client.properties"), "."),
    status.reads_need_token && h("p.quiet", {}, "The commands read the admin token from GAPWATCH_ADMIN_TOKEN."),
  );
}

/** @type {(incident: Incident, brokers: Record<string, string | false>) => Child} */
function recovering({ id, consumers, consumer_count: count }, brokers) {
  const consumer = count === 1 ? consumers[0].consumer : undefined;
  const whose = consumer === undefined ? "" : `-${consumer.replace(/[^\w.-]+/g, "_").slice(0, 60)}`;
  const flags = { consumer, admin: adminAddress(), ...brokers, output: `recovered-${id}${whose}.jsonl` };
  return [
    count === 1 ? "Save the records that are still in the log. " : "Save what any of them missed, each record once. ",
    ["This moves no offsets, and goes on where it stopped. ", h("code", {}, "--to-topic NAME"), " in place of "],
    [h("code", {}, "--output"), " writes them to a topic."],
    command(line(`gapwatch recover ${id}`, flags)),
  ];
}

/** @type {(finding: Finding, brokers: Record<string, string | false>) => Child} */
function aborting({ topic, partition, from }, brokers) {
  const tool = line("kafka-transactions.sh", brokers);
  return [
    "If this lists the transaction, its coordinator has forgotten it:",
    command(line(`${tool} find-hanging`, { topic, partition })),
    "Only then abort it. A live transaction would be left half committed.",
    command(line(`${tool} abort`, { topic, partition, "start-offset": from })),
  ];
}
