// A partition as one consumer met it. Not to scale: thirty lost offsets must show among a billion.

import { h } from "./dom.js";
import { isOfWriter, plural } from "./words.js";

/** @typedef {{ from: number, to: number, tone: string }} Segment */

/** @type {Record<string, string>} */
const TONES = {
  delivered: "delivered",
  unseen: "not seen",
  unread: "not read yet",
  lost: "lost",
  skipped: "recoverable",
  doubtful: "perhaps lost",
  noted: "moved over",
  vanished: "vanished",
  waiting: "waiting",
  written: "written",
};

/** @type {(findings: Finding[], picture: Picture) => HTMLElement} */
export function draw(findings, picture) {
  const { stretches, position } = picture;
  const newest = findings.reduce((a, b) => (Date.parse(a.time) >= Date.parse(b.time) ? a : b));
  const start = picture.log_start ?? newest.log_start;
  const end = picture.log_end ?? newest.log_end;
  /** @type {[string, number | null][]} */
  const pins = [
    ["log start", start],
    ["position", position],
    ["log end", end],
  ];
  const ranges = findings.flatMap((finding) => {
    const { from, gone_below: gone } = finding;
    const to = finding.to ?? Math.max(end ?? 0, from + 1);
    // What has left the log since the finding can no longer be recovered.
    const cut = finding.recoverable ? Math.min(Math.max(gone ?? from, from), to) : from;
    const parts = [
      { from, to: cut, tone: tone({ ...finding, recoverable: false }) },
      { from: cut, to, tone: tone(finding) },
    ];
    return parts.filter((part) => part.from < part.to);
  });
  const isAboutWrites = isOfWriter(findings[0]);
  const edges = [stretches[0]?.from, start, position, end, ...ranges.flatMap(({ from, to }) => [from, to])];
  const cuts = [...new Set(edges.filter((edge) => typeof edge === "number"))].sort((a, b) => a - b);
  const columns = cuts.map((from, index) => {
    const to = cuts[index + 1];
    const labels = pins.filter(([, offset]) => offset === from).map(([label]) => label);
    const edge = [h("div.pin", {}, labels.join(", ")), h("div.offset", {}, String(from))];
    if (to === undefined) return h("div.segment.last", {}, edge);
    const range = ranges.find((range) => range.from <= from && to <= range.to);
    const seen = background(from, to, picture);
    return column(
      { from, to, tone: range?.tone ?? (isAboutWrites && seen === "delivered" ? "written" : seen) },
      edge,
      stretches,
    );
  });
  return h(
    "figure",
    {},
    h("div.partition", {}, columns),
    h(
      "figcaption.quiet",
      {},
      "Not to scale. ",
      !isAboutWrites && "Delivered means that it has passed them with no finding. ",
      stretches.some(hasMarkers) && [
        h("span.marker.key"),
        " Transaction markers, and aborted or compacted records: no loss.",
      ],
    ),
  );
}

/** @param {Finding} finding */
function tone({ kind, verdict, recoverable, withdrawn }) {
  if (kind === "blocked") return "waiting";
  if (verdict === "notice" || withdrawn) return "noted";
  if (verdict === "suspect") return "doubtful";
  if (kind === "vanished") return "vanished";
  return recoverable ? "skipped" : "lost";
}

/** @type {(from: number, to: number, picture: Picture) => string} */
function background(from, to, { stretches, position }) {
  if (position !== null && from >= position) return "unread";
  return stretches.some((stretch) => stretch.from < to && from < stretch.to) ? "delivered" : "unseen";
}

/** @param {Stretch} stretch */
const hasMarkers = ({ from, to, records }) => records < to - from;

/** @type {(segment: Segment, edge: Child, stretches: Stretch[]) => HTMLElement} */
function column({ from, to, tone }, edge, stretches) {
  const size = to - from;
  const inside = stretches.filter((stretch) => stretch.from < to && from < stretch.to);
  /** @type {(classes: string, left: number, right: number) => HTMLElement} */
  const piece = (classes, left, right) => {
    const [a, b] = [Math.max(left, from), Math.min(right, to)];
    return h(`span.${classes}`, { style: `--at: ${(100 * (a - from)) / size}%; --size: ${(100 * (b - a)) / size}%` });
  };
  const gaps = [{ to: from }, ...inside]
    .map((stretch, index) => ({ from: stretch.to, to: inside[index]?.from ?? to }))
    .filter((gap) => tone === "delivered" && gap.from < gap.to);
  const unseen = gaps.reduce((sum, gap) => sum + gap.to - gap.from, 0);
  const marked = inside.filter(hasMarkers);
  return h(
    `div.segment.${tone}`,
    { style: `flex-grow: ${(1 + Math.log10(size)).toFixed(2)}` },
    edge,
    h(
      "div.bar",
      {},
      gaps.map((gap) => piece("gap", gap.from, gap.to)),
      marked.map((stretch) => piece(stretch.records > 0 ? "marker.mixed" : "marker", stretch.from, stretch.to)),
    ),
    h(
      "div.caption",
      {},
      h("strong", {}, TONES[tone]),
      h("div.quiet", {}, plural(size - unseen, "offset"), unseen > 0 && `, ${unseen} not seen`),
    ),
  );
}
