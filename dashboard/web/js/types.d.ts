// What the pages use of the API's responses. /api/openapi.json has all of it.

type Child = Node | string | number | false | null | undefined | Child[];
type Tone = "good" | "bad" | "warn" | "busy" | "accent" | "plain";
type Strength = "Verified" | "NoVisibleChange" | "Launched" | "Unverified";
type SectionName = "attention" | "running" | "queued" | "ended";

/** What a page gives the router. */
interface Page {
  view: Child;
  /** The one Task whose events it receives. */
  taskId?: string;
  /** By event, what to fetch again. All of them are called when the page opens, and after a lost connection. */
  eventHandlers?: Record<string, () => Promise<void>>;
}

interface Card {
  id: string;
  title: string;
  repo: string;
  host: string | null;
  section: SectionName;
  phase: string;
  reason: string;
  message: string;
  suspended: boolean;
  checksPassed: boolean | null;
  verified: boolean;
  strength: Strength;
  delivered: string | null;
  pullRequest: "Open" | "Merged" | "Closed" | null;
  warnings: number;
  costUsd: number;
  since: string | null;
}

interface SectionPage {
  section: SectionName;
  total: number;
  tasks: Card[];
  previous: string | null;
  next: string | null;
}

interface ClearResult {
  deleted: number;
  skipped: { id: string; reason: string }[];
}

interface Repo {
  name: string;
  registered: boolean;
  featured: boolean;
  baseBranch: string | null;
  problem: string | null;
  agent: string;
  hasOwnAgent: boolean;
  delivery: string | null;
  review: string[];
}

interface RepoList {
  repos: Repo[];
  roots: string[];
  configPath: string;
  configErrors: string[];
  addCommand: string | null;
}

interface BranchList {
  branches: string[];
  taskBranches: string[];
  baseBranch: string | null;
}

interface DeliveryOption {
  delivery: string;
  error: string | null;
}

interface RepoOptions {
  inPlace: boolean;
  deliveries: DeliveryOption[];
  agents: string[];
}

interface Slot {
  id: string;
  platform: string;
  enabled: boolean;
  headless: boolean;
  busy: boolean;
  heldBy: string | null;
  state: string;
  message: string;
}

interface Host {
  id: string;
  online: boolean;
  unschedulable: boolean;
  tasks: string[];
  status: { capacity: number; agents: string[]; slots: { names: string[]; state: string; usable: boolean }[] };
}

interface Device {
  platform: string;
  deviceId: string;
  name: string;
  osVersion: string | null;
  booted: boolean;
  configured: boolean;
}

interface Artifact {
  path: string;
  url: string;
  size: number;
  modified: string;
}

interface Entry {
  kind: string;
  text: string;
  html?: string;
}

interface Activity {
  offset: number;
  nextOffset: number;
  size: number;
  entries: Entry[];
  provisional: Entry[];
  screenshot: string | null;
}

interface Approval {
  gate: "plan" | "delivery";
  hash: string;
}

interface Condition {
  type: string;
  status: string;
  reason: string;
  message: string;
}

interface PendingRequest {
  id: string;
  action: string;
  text: string | null;
  createdAt: string | null;
}

interface Recording {
  path: string;
  proof: boolean;
  commit: string | null;
  result: "passed" | "failed" | null;
  current: boolean;
}

interface Detail {
  uid: string;
  card: Card;
  durationMs: number | null;
  artifacts: Artifact[];
  spec: {
    prompt?: string;
    delivery?: string;
    verifyCommit?: string;
    agent?: { type?: string; model?: string; command?: string[] };
  };
  status: {
    attempt: number;
    message: string;
    branch?: string;
    baseBranch?: string;
    baseCommit?: string;
    commit?: string;
    deliveryURL?: string;
    artifacts?: string;
    approval?: Approval;
    conditions: Condition[];
    checks?: CheckResult[];
    protectedChanges?: ProtectedChange[];
    proof?: { baseCommit?: string; devices: { slot: string }[]; screenshots: string[] };
    devices?: { slot: string }[];
    warnings?: string[];
    saved?: string[];
  };
  steps: { name: string; state: string }[];
  events: { time: string; type: string; reason: string; message: string }[];
  actions: string[];
  html: { plan: string | null; decisions: string | null; report: string | null; summary: string | null };
  pendingRequests: PendingRequest[];
  lastReview: { commit: string; approved: boolean } | null;
  proof: ProofDetails | null;
  recordings: Recording[];
  pullRequestMessage: string | null;
}
