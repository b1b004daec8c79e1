// The API's answers, by the names that the page uses. `scripts/lint` makes "gapwatch-api" from the Rust types.

type Api = import("gapwatch-api").components["schemas"];

type BlindPeriod = Api["BlindPeriod"];
type ChangingIds = Api["ChangingIds"];
type Coverage = Api["Coverage"];
type Detail = Api["IncidentDetail"];
type Finding = Api["Finding"];
type Hold = Api["Hold"];
type Holds = Api["Holds"];
type Incident = Api["Incident"];
type Incidents = Api["Incidents"];
type Note = Api["Note"];
type Part = Api["Part"];
type Picture = Api["Picture"];
type Reader = Api["Reader"];
type Risk = Api["Risk"];
type Status = Api["Status"];
type Stretch = Api["Stretch"];
type Trace = Api["Traced"];
type Unit = Api["Unit"];

type Who = Pick<Part, "consumer" | "owner" | "group" | "client_id" | "client_host">;
type Counts = Pick<Part, "records_min" | "records_max">;
type Ranking = Omit<Api["Groups"], "groups">;
/** A consumer's position, or a group's commit. */
type Standing = (Api["Consumer"] | Api["Group"]) & Partial<Who>;

type Child = Node | string | null | undefined | false | Child[];
/** What follows the `#` of the address. */
type Route = { path: string; query: URLSearchParams };
type View = { title: string; content: Child };
