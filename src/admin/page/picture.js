// A partition as one consumer met it. Not to scale: thirty lost offsets must show among a billion.

import { h } from "./dom.js";
import { plural } from "./words.js";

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
  const ranges = findings.map((finding) => ({
    from: finding.from,
    to: finding.to ?? Math.max(end ?? 0, finding.from + 1),
    tone: tone(finding),
  }));
  const edges = [stretches[0]?.from, start, position, end, ...ranges.flatMap(({ from, to }) => [from, to])];
  const cuts = [...new Set(edges.filter((edge) => typeof edge === "number"))].sort((a, b) => a - b);
  const columns = cuts.map((from, index) => {
    const to = cuts[index + 1];
    const labels = pins.filter(([, offset]) => offset === from).map(([label]) => label);
    const edge = [h("div.pin", {}, labels.join(", ")), h("div.offset", {}, String(from))];
    if (to === undefined) return h("div.segment.last", {}, edge);
    const range = ranges.find((range) => range.from <= from && to <= range.to);
    return column({ from, to, tone: range?.tone ?? background(from, to, picture) }, edge, stretches);
  });
  return h(
    "figure",
    {},
    h("div.partition", {}, columns),
    h(
      "figcaption.quiet",
      {},
      "Not to scale. Delivered offsets are those that gapwatch saw served. ",
      stretches.some(hasMarkers) && [
        h("span.marker.key"),
        " Transaction markers, and aborted or compacted records: no loss.",
      ],
    ),
  );
}

/** @param {Finding} finding */
function tone({ verdict, recoverable, withdrawn }) {
  if (verdict === "notice" || withdrawn) return "noted";
  if (verdict === "suspect") return "doubtful";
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
