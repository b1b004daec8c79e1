// The API's answers, as far as the page reads them. `openapi.json` has them whole.

type Verdict = "loss" | "suspect" | "notice";
type Child = Node | string | null | undefined | false | Child[];
type Acknowledgement = { time: string; note: string };
type Who = { group: string; client_id: string; client_host: string };
type Counts = { records_min: number; records_max: number };
type Written = { after: string | null; before: string | null };

interface Finding extends Who, Counts, Written {
  id: string;
  aliases: string[];
  time: string;
  kind: string;
  verdict: Verdict;
  recoverable: boolean;
  withdrawn: boolean;
  principal: string | null;
  isolation: string;
  topic: string;
  partition: number;
  from: number;
  to: number | null;
  log_start: number | null;
  log_end: number | null;
  records_saved: number;
  occurrences: number;
  summary: string;
  evidence: string[];
}

interface Incident extends Counts, Written {
  id: string;
  title: string;
  verdict: Verdict;
  kinds: string[];
  topic: string;
  time: string;
  last_time: string;
  findings: number;
  partitions: number[];
  consumers: (Who & Counts)[];
  records_recoverable: number;
  state: "open" | "acknowledged" | "ignored";
  acknowledgement: Acknowledgement | null;
}

type Stretch = { from: number; to: number; records: number; aborted: number };
type Picture = { stretches: Stretch[]; log_start: number | null; log_end: number | null; position: number | null };

/** A consumer's position, or a group's commit. */
interface Standing extends Partial<Who> {
  group: string;
  topic: string;
  partition: number;
  lag_records: number | null;
  headroom_offsets: number | null;
  seconds_left: number | null;
  seen: string;
  risk: "stranded" | "overrun" | "close" | "behind" | "unknown" | "caught_up";
}

type Hold = Who & { id: string; time: string; topic: string; partition: number; offset: number; error_code: number };
type Reader = Who & { topics: string[]; partitions: number; seen: string };
type BlindPeriod = { reason: string; from: string; to: string; count: number };
type Coverage = { watched: Reader[]; bypassing: Reader[]; blind: BlindPeriod[]; truncated: boolean };

interface Status {
  version: string;
  cluster: string | null;
  started: string;
  now: string;
  ready: boolean;
  switches: { tracking: boolean; hand_back: boolean };
  ledger_up: boolean;
  store_writable: boolean;
  shared_store_up: boolean | null;
  bootstrap: string;
  upstream_tls: boolean;
  reads_need_token: boolean;
}

/** What follows the `#` of the address. */
type Route = { path: string; query: URLSearchParams };
type View = { title: string; content: Child };
