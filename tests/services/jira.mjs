// Version 2 of Jira's REST API, written from its documentation. Cloud and Data Center differ in login, users and search.
import { findRoute, origins, redirectToStorage } from "./http.mjs";
import * as state from "./project.mjs";

const { project } = state;
const isCloud = process.argv[2] === "jira-cloud";
const AUTHORIZATION = isCloud ? `Basic ${btoa(`bot@example.test:${state.TOKEN}`)}` : `Bearer ${state.TOKEN}`;
const FIRST_ID = 10_000;

/** @param {string} name */
const toUser = (name) => ({ displayName: name, ...(isCloud ? { accountId: `557058:${name}` } : { name }) });
/** @param {string} time */
const formatTime = (time) => time.replace("Z", ".000+0000");
/** @param {string} id */
const findIssue = (id) => state.findIssue(id.startsWith("SHOP-") ? id.slice(5) : Number(id) - FIRST_ID);
/** @param {state.Comment} comment */
const toComment = ({ id, author, body, createdAt, updatedAt }) => ({
  id: String(id),
  author: toUser(author),
  body,
  created: formatTime(createdAt),
  updated: formatTime(updatedAt),
});

/** @param {state.IssueEvent} event */
const toHistoryEntry = ({ type, actor, label, time }) => ({
  author: toUser(actor),
  created: formatTime(time),
  items: [{ field: { label: "labels", title: "summary" }[type] ?? type, fromString: "", toString: label ?? "b" }],
});

/** @param {state.Issue} issue */
function toIssue(issue) {
  const creation = { author: toUser(issue.author), created: formatTime(issue.createdAt) };
  const attachment = {
    ...creation,
    mimeType: "image/png",
    content: `${origins.service}/rest/api/2/attachment/content/1`,
  };
  const fields = {
    summary: issue.title,
    description: state.renderDescription(issue, "screen.png") || null,
    status: { statusCategory: { key: issue.isOpen ? "new" : "done" } },
    creator: creation.author,
    created: creation.created,
    updated: formatTime(issue.updatedAt),
    attachment: issue.hasImage ? [attachment] : [],
  };
  // Cloud has only the latest entries.
  const histories = issue.events.map(toHistoryEntry).slice(isCloud ? -project.pageSize : 0);
  return {
    id: String(FIRST_ID + issue.number),
    key: `SHOP-${issue.number}`,
    fields,
    changelog: { total: issue.events.length, histories },
  };
}

/** Evaluates the conjunctions that the tests use, and throws for any other query. @param {string} jql */
function searchIssues(jql) {
  const terms = jql.replace(/ ORDER BY created ASC$/, "").split(" AND ");
  const matchesTerm = (issue, term) => {
    const [, label, id] = term.match(/^\(labels = (\w+)\)$|^id = (\d+)$|^statusCategory != Done$/);
    if (label) return issue.labels.includes(label);
    return id ? issue === findIssue(id) : issue.isOpen;
  };
  return project.issues.filter((issue) => terms.every((term) => matchesTerm(issue, term))).map(toIssue);
}

/** @param {string} key @param {unknown[]} items @param {import("./http.mjs").Request} request */
function paginateByOffset(key, items, { url }) {
  const startAt = Number(url.searchParams.get("startAt") ?? 0);
  return { body: { startAt, total: items.length, [key]: items.slice(startAt, startAt + project.pageSize) } };
}

/** @type {import("./http.mjs").Routes} */
const routes = {
  "GET /rest/api/2/myself": () => ({ body: toUser("bot") }),
  "GET /rest/api/2/search": (_, request) =>
    isCloud
      ? { status: 410, body: { errorMessages: ["The requested API has been removed."] } }
      : paginateByOffset("issues", searchIssues(request.url.searchParams.get("jql")), request),
  "GET /rest/api/2/search/jql"(_, { url }) {
    const issues = searchIssues(url.searchParams.get("jql"));
    const end = Number(url.searchParams.get("nextPageToken") ?? 0) + project.pageSize;
    const isLast = end >= issues.length;
    return (
      isCloud && {
        body: {
          issues: issues.slice(end - project.pageSize, end),
          isLast,
          nextPageToken: isLast ? undefined : String(end),
        },
      }
    );
  },
  "GET /rest/api/2/issue/{id}": ({ id }) => findIssue(id) && { body: toIssue(findIssue(id)) },
  "GET /rest/api/2/issue/{id}/changelog": ({ id }, request) =>
    isCloud && paginateByOffset("values", findIssue(id).events.map(toHistoryEntry), request),
  "GET /rest/api/2/issue/{id}/comment": ({ id }, request) =>
    paginateByOffset("comments", findIssue(id).comments.map(toComment), request),
  "POST /rest/api/2/issue/{id}/comment": ({ id }, { body }) => ({
    status: 201,
    body: toComment(state.actions.commentOnIssue({ number: findIssue(id).number, author: "bot", body: body.body })),
  }),
  "PUT /rest/api/2/issue/{id}/comment/{commentId}"({ commentId }, { body }) {
    const comment = state.changeComment(commentId, body.body);
    return comment && { body: toComment(comment) };
  },
  "DELETE /rest/api/2/issue/{id}/comment/{commentId}": ({ commentId }) =>
    state.changeComment(commentId) && { status: 204 },
  "GET /rest/api/2/user/assignable/search"(_, { url: { searchParams } }) {
    if (!searchParams.get("issueKey")?.startsWith("SHOP-")) return undefined;
    // Data Center matches a prefix of any of a user's names, so it also returns a writer for the outsider.
    const isMatch = (user) => !isCloud || user.accountId === searchParams.get("accountId");
    return { body: state.USERS.filter(state.isWriter).map(toUser).filter(isMatch) };
  },
  "GET /rest/api/2/attachment/content/1": () => (isCloud ? redirectToStorage("/image") : { body: state.IMAGE }),
};

/** @param {import("./http.mjs").Request} request @returns {import("./http.mjs").Response} */
export function handleRequest(request) {
  if (request.headers.authorization !== AUTHORIZATION) {
    // A rejected login searches as an anonymous user.
    const isSearch = request.url.pathname.includes("/search");
    return isSearch
      ? { body: { issues: [], isLast: true, total: 0 } }
      : { status: 401, body: { errorMessages: ["Unauthorized"] } };
  }
  return findRoute(routes, request).respond() || { status: 404, body: { errorMessages: ["It does not exist."] } };
}
