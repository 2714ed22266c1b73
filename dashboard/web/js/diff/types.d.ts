// The responses of the diff routes.

/** `unavailable` means that no retry can load it. */
type DiffState = "loading" | "loaded" | "failed" | "unavailable";

interface ChangedFile {
  path: string;
  oldPath?: string;
  status: string;
  category: string;
  added: number;
  removed: number;
  binary: boolean;
  modeChange?: string;
}

interface Diff {
  commit: string;
  since: string | null;
  oldRevision: string;
  rebase: { commitCount: number; commits: string[] } | null;
  files: ChangedFile[];
  added: number;
  removed: number;
  leaks: string[];
}

interface DiffToken {
  text: string;
  class?: string;
  changed?: boolean;
}

interface DiffRow {
  kind: "context" | "added" | "removed" | "gap";
  oldLine?: number;
  newLine?: number;
  lineCount?: number;
  noNewline?: boolean;
  tokens: DiffToken[];
}

interface FileDiff {
  old: { size: number; image: string | null } | null;
  new: { size: number; image: string | null } | null;
  binary: boolean;
  rows: DiffRow[];
  nextOffset: number | null;
  rowCount: number;
}

/** What the files of one diff share. */
interface DiffContext {
  taskId: string;
  diff: Diff;
  draft: import("../review/draft.js").ReviewDraft;
  /** By path. */
  unexecutedLines: Map<string, Set<number>>;
  protectedPaths: Set<string>;
  /** The files that have changed since the last review. */
  updatedPaths: Set<string>;
  reportFileResult(path: string, isLoaded: boolean): void;
}
