// The evidence in a Task's detail.

interface CheckResult {
  command: string;
  outcome: string;
  output?: string;
}

interface ProtectedChange {
  path: string;
  kind: string;
  description: string;
}

/** Paths of artifacts. */
interface ComparisonImages {
  before?: string;
  after?: string;
  difference?: string;
}

interface FlowFailure {
  stepIndex?: number;
  message: string;
}

interface FlowComparison {
  name: string;
  origin: string;
  device: string;
  verdict: string;
  explanation: string;
  steps: string[];
  baseFailure?: FlowFailure;
  finalFailure?: FlowFailure;
  images: ComparisonImages;
}

interface RouteComparison {
  route: string;
  device: string;
  verdict: string;
  explanation: string;
  newConsoleErrors: string[];
  images: ComparisonImages;
}

interface Regression {
  subject: string;
  device: string;
  commit: string;
  message: string;
  images: ComparisonImages;
}

interface Coverage {
  measured?: { path: string; executedLines: number[]; unexecutedLines: number[] }[];
  unavailable?: string;
}

interface ProofDetails {
  flows: FlowComparison[];
  routes: RouteComparison[];
  regressions: Regression[];
  fixedRegressions: Regression[];
  retiredFlows: { name: string; retirement: string; steps: string[]; verdict: string; explanation: string }[];
  writes: { method: string; url: string; count: number }[];
  exceptions: { device: string; message: string }[];
  coverage: Coverage | null;
  limitations: string[];
}

interface CommentLocation {
  path: string;
  line?: number;
  removed: boolean;
  revision: string;
}

interface LineComment extends CommentLocation {
  text: string;
}
