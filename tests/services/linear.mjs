// Linear's GraphQL API.
import { createConnection, origins } from "./http.mjs";
import * as state from "./project.mjs";
import { executeGraphql, getLinearSchema, ServiceError } from "./schemas.mjs";

const IMAGE_PATH = "/uploads/workspace/1234-abcd";

/** @param {string} name */
const toUser = (name) => ({
  id: name,
  name,
  active: true,
  app: false,
  guest: !state.isWriter(name),
  isMe: name === "bot",
});
/** @param {string} entity */
const createNotFound = (entity) =>
  new ServiceError(`Entity not found: ${entity}`, { extensions: { code: "INPUT_ERROR" } });

/** @param {state.Comment} comment */
const toComment = (comment) => ({
  ...comment,
  id: String(comment.id),
  user: toUser(comment.author),
  editedAt: comment.updatedAt === comment.createdAt ? null : comment.updatedAt,
});

/** @param {state.IssueEvent} event */
const toHistoryEntry = ({ type, actor, label, time }) => ({
  createdAt: time,
  updatedAt: time,
  actor: toUser(actor),
  addedLabels: label && [{ name: label }],
  updatedDescription: type === "description" || null,
  toTitle: type === "title" ? "b" : null,
});

/** Its connections list the newest first. @param {state.Issue} issue */
const toIssue = (issue) => ({
  ...issue,
  id: `uuid-${issue.number}`,
  identifier: `ENG-${issue.number}`,
  url: `https://linear.app/team/issue/ENG-${issue.number}/title`,
  description: state.renderDescription(issue, `${origins.service}${IMAGE_PATH}`) || null,
  state: { type: issue.isOpen ? "unstarted" : "completed" },
  team: { key: "ENG" },
  creator: toUser(issue.author),
  labels: createConnection(issue.labels.map((name) => ({ name }))),
  history: createConnection(issue.events.map(toHistoryEntry).toReversed()),
  comments: createConnection(issue.comments.map(toComment).toReversed()),
});

/** @param {any} filter @param {any} value @returns {boolean} */
function matchesFilter(filter, value) {
  const operators = {
    and: (operand) => operand.every((it) => matchesFilter(it, value)),
    some: (operand) => value({}).nodes.some((it) => matchesFilter(operand, it)),
    nin: (operand) => !operand.includes(value),
    eqIgnoreCase: (operand) => operand.toLowerCase() === value?.toLowerCase(),
  };
  return Object.entries(filter).every(
    ([key, operand]) => operators[key]?.(operand) ?? matchesFilter(operand, value?.[key]),
  );
}

/** @param {string} id */
function requireIssue(id) {
  const issue = state.findIssue(id.split("-")[1]);
  if (!issue) throw createNotFound("Issue");
  return issue;
}

/** @param {string} id @param {string} [body] */
function changeComment(id, body) {
  if (!state.changeComment(id, body)) throw createNotFound("Comment");
  return { success: true };
}

const root = {
  issues: ({ filter, ...page }) =>
    createConnection(
      state.project.issues
        .map(toIssue)
        .filter((it) => matchesFilter(filter, it))
        .toReversed(),
    )(page),
  issue: ({ id }) => toIssue(requireIssue(id)),
  user: ({ id }) => toUser(id),
  commentCreate: ({ input }) => ({
    comment: toComment(
      state.actions.commentOnIssue({ number: requireIssue(input.issueId).number, author: "bot", body: input.body }),
    ),
  }),
  commentUpdate: ({ id, input }) => changeComment(id, input.body),
  commentDelete: ({ id }) => changeComment(id),
};

/** @param {import("./http.mjs").Request} request @returns {import("./http.mjs").Response} */
export function handleRequest({ url, headers, body }) {
  // A personal key has no `Bearer` prefix.
  if (headers.authorization !== state.TOKEN)
    return { status: 401, body: { errors: [{ message: "Authentication required" }] } };
  return url.pathname === IMAGE_PATH ? { body: state.IMAGE } : executeGraphql(getLinearSchema(), root, body);
}
