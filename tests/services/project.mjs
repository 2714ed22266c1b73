// The state of the project `team/shop`, which every service presents in its own form, and what its users do.
import { spawnSync } from "node:child_process";

/**
 * @typedef {{id: number, author: string, body: string, createdAt: string, updatedAt: string}} Comment
 * @typedef {{type: "label" | "description" | "title", actor: string, label?: string, time: string}} IssueEvent
 * @typedef {{number: number, title: string, body: string, author: string, labels: string[], isOpen: boolean,
 *   hasImage: boolean, events: IssueEvent[], comments: Comment[], createdAt: string, updatedAt: string}} Issue
 * @typedef {{id: number, path: string, isResolved: boolean, comments: Comment[]}} Thread
 * @typedef {{number: number, title: string, body: string, head: string, base: string, commit?: string,
 *   state: "open" | "merged" | "closed", threads: Thread[], reviews: Comment[], updatedAt: string}} Pull
 * @typedef {{id: number, commit: string, name: string, state: "passed" | "failed" | "pending", log?: string,
 *   description?: string}} Check
 */

export const TOKEN = "made-up-token-8f3a";
/** The token's account is `bot`. `triager` may label, and `outsider` may only comment. */
export const USERS = ["bot", "writer", "triager", "outsider"];
/** @param {string} user */
export const isWriter = (user) => ["bot", "writer"].includes(user);
export const IMAGE = Buffer.from("\x89PNG\r\n\x1a\nticket image", "latin1");
/** A description has this where its image is. */
const IMAGE_PLACEHOLDER = "IMAGE-URL";

export const project = {
  /** @type {Issue[]} */ issues: [],
  /** @type {Pull[]} */ pulls: [],
  /** @type {Check[]} */ checks: [],
  /** @type {{name: string, size: number}[]} */ uploads: [],
  isPrivate: false,
  pageSize: 100,
};

let lastId = 1000;
let lastSecond = 0;
export const generateId = () => ++lastId;

/** Whole seconds, as on GitHub, and never the same twice. */
export function getTime() {
  lastSecond = Math.max(lastSecond + 1, Math.floor(Date.now() / 1000));
  return new Date(lastSecond * 1000).toISOString().replace(".000", "");
}

/** @param {string[]} parameters */
function runGit(...parameters) {
  return spawnSync("git", ["-C", process.env.REMOTE_DIRECTORY, ...parameters], { encoding: "utf8" });
}

/** @param {string} branch */
export const resolveBranch = (branch) =>
  runGit("rev-parse", "--quiet", "--verify", `refs/heads/${branch}`).stdout.trim();
/** @param {Pull} pull */
export const getHeadCommit = (pull) => pull.commit ?? resolveBranch(pull.head);
/** @param {Pull} pull */
export const hasConflict = (pull) =>
  !pull.commit && runGit("merge-tree", "--write-tree", pull.base, pull.head).status === 1;
/** @param {string} commit */
export const listChecks = (commit) => project.checks.filter((check) => check.commit === commit);
/** @param {string | number} number */
export const findIssue = (number) => project.issues.find((issue) => issue.number === Number(number));
/** @param {string | number} number */
export const findPull = (number) => project.pulls.find((pull) => pull.number === Number(number));
/** @param {Issue} issue @param {string} imageUrl */
export const renderDescription = (issue, imageUrl) => issue.body.replace(IMAGE_PLACEHOLDER, imageUrl);
/** @param {Issue} issue @param {string[]} labels */
export const isSelected = (issue, labels) => issue.isOpen && labels.every((label) => issue.labels.includes(label));

/** @param {{updatedAt: string}} parent @param {Comment[]} comments @param {string} author @param {string} body */
export function addComment(parent, comments, author, body) {
  parent.updatedAt = getTime();
  const comment = { id: generateId(), author, body, createdAt: parent.updatedAt, updatedAt: parent.updatedAt };
  comments.push(comment);
  return comment;
}

/** Edits an issue's comment, or deletes it if `body` is missing. @param {string | number} id @param {string} [body] */
export function changeComment(id, body) {
  for (const issue of project.issues) {
    const comment = issue.comments.find((it) => it.id === Number(id));
    if (!comment) continue;
    issue.updatedAt = getTime();
    if (body === undefined) issue.comments.splice(issue.comments.indexOf(comment), 1);
    return Object.assign(comment, { body, updatedAt: issue.updatedAt });
  }
}

/** @param {Partial<Pull>} fields @returns {Pull} */
export function createPull(fields) {
  const pull = {
    number: 501 + project.pulls.length,
    state: "open",
    threads: [],
    reviews: [],
    updatedAt: getTime(),
    ...fields,
  };
  project.pulls.push(pull);
  return pull;
}

/** What the tests call, each with one object of arguments. */
export const actions = {
  configure: (settings) => Object.assign(project, settings),
  createIssue({ author, title, body = "", labelledBy }) {
    const number = project.issues.length + 1;
    const createdAt = getTime();
    const hasImage = body.includes(IMAGE_PLACEHOLDER);
    const lists = { labels: [], events: [], comments: [] };
    project.issues.push({
      number,
      title,
      body,
      author,
      isOpen: true,
      hasImage,
      ...lists,
      createdAt,
      updatedAt: createdAt,
    });
    if (labelledBy) actions.labelIssue({ number, actor: labelledBy });
    return number;
  },
  labelIssue({ number, actor }) {
    const issue = actions.updateIssue({ number, labels: ["execbro"] });
    issue.events.push({ type: "label", actor, label: "execbro", time: issue.updatedAt });
  },
  editIssue({ number, actor, ...fields }) {
    const issue = actions.updateIssue({ number, ...fields });
    issue.events.push({ type: fields.title ? "title" : "description", actor, time: issue.updatedAt });
  },
  updateIssue: ({ number, ...fields }) => Object.assign(findIssue(number), fields, { updatedAt: getTime() }),
  commentOnIssue: ({ number, author, body }) => addComment(findIssue(number), findIssue(number).comments, author, body),
  deleteComment: ({ id }) => changeComment(id),
  createPulls: ({ count, commit }) =>
    Array.from({ length: count }, () => createPull({ head: "a", base: "main", commit })),
  updatePull: ({ number, ...fields }) => Object.assign(findPull(number), fields, { updatedAt: getTime() }),
  /** Each of `checks` is for the last commit of its `branch`, unless it has a `commit`. */
  addChecks({ checks }) {
    project.checks.push(
      ...checks.map((it) => ({ id: generateId(), commit: it.commit ?? resolveBranch(it.branch), ...it })),
    );
  },
  /** Each of `threads` has comments as pairs of an author and a body. `changeRequests` are such pairs too. */
  review({ number, threads = [], changeRequests = [] }) {
    const pull = findPull(number);
    for (const { comments, isResolved = false } of threads) {
      const thread = { id: generateId(), path: "work.txt", isResolved, comments: [] };
      pull.threads.push(thread);
      for (const [author, body] of comments) addComment(pull, thread.comments, author, body);
    }
    for (const [author, body] of changeRequests) addComment(pull, pull.reviews, author, body);
  },
};
