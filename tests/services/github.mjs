// GitHub, as gh reaches it through `http_unix_socket`.
import { createConnection, findRoute, paginate, redirectToStorage } from "./http.mjs";
import * as state from "./project.mjs";
import { checkRestRequest, executeGraphql, getGitHubSchema, ServiceError } from "./schemas.mjs";

const { project } = state;
const WEB_URL = "https://github.com/team/shop";
const REPOSITORY_ID = 77;
const PERMISSIONS = { bot: "write", writer: "admin", triager: "read", outsider: "read" };

/** @param {string} login */
const toActor = (login) => ({ __typename: "User", id: `user-${login}`, login });
/** @param {string} subject */
const createNotFound = (subject) => new ServiceError(`Could not resolve to ${subject}.`, { type: "NOT_FOUND" });
/** @param {state.Comment} comment */
const toComment = (comment) => ({
  ...comment,
  id: `C_${comment.id}`,
  state: "SUBMITTED",
  author: toActor(comment.author),
});

/** @param {string} oid */
function toCommit(oid) {
  const toContext = ({ id, name, state: result, log, description }) => {
    const conclusion = { passed: "SUCCESS", failed: "FAILURE" }[result];
    if (log === undefined)
      return { __typename: "StatusContext", context: name, state: conclusion ?? "PENDING", description };
    const checkSuite = { workflowRun: { workflow: { name: "CI" } } };
    const status = conclusion ? "COMPLETED" : "IN_PROGRESS";
    return {
      __typename: "CheckRun",
      databaseId: id,
      name,
      status,
      conclusion,
      checkSuite,
      detailsUrl: `${WEB_URL}/runs/${id}`,
    };
  };
  const contexts = state.listChecks(oid).map(toContext);
  const countStates = (typename) => {
    const groups = Map.groupBy(
      contexts.filter((it) => it.__typename === typename),
      (it) => it.state ?? it.conclusion ?? it.status,
    );
    return [...groups].map(([name, members]) => ({ state: name, count: members.length }));
  };
  const listContexts = (parameters) => ({
    ...createConnection(contexts)(parameters),
    checkRunCountsByState: countStates("CheckRun"),
    statusContextCountsByState: countStates("StatusContext"),
  });
  return { __typename: "Commit", oid, statusCheckRollup: contexts.length ? { contexts: listContexts } : null };
}

/** @param {state.Pull} pull @param {(branch: string) => string} resolveBranch */
function toPullRequest(pull, resolveBranch = state.resolveBranch) {
  const headCommit = state.getHeadCommit(pull);
  const toThread = (thread) => ({
    ...thread,
    id: `T_${thread.id}`,
    line: 1,
    comments: createConnection(thread.comments.map(toComment)),
  });
  // Each comment in a thread belongs to a review.
  const allComments = [...pull.reviews, ...pull.threads.flatMap((thread) => thread.comments)];
  return {
    ...pull,
    __typename: "PullRequest",
    id: `PR_${pull.number}`,
    url: `${WEB_URL}/pull/${pull.number}`,
    state: pull.state.toUpperCase(),
    mergeable: () => (state.hasConflict(pull) ? "CONFLICTING" : "MERGEABLE"),
    headRefName: pull.head,
    headRefOid: headCommit,
    headRepositoryOwner: toActor("team"),
    baseRefName: pull.base,
    baseRef: () => ({ target: toCommit(resolveBranch(pull.base)) }),
    commits: createConnection([{ commit: toCommit(headCommit) }]),
    totalCommentsCount: allComments.length,
    reviews: createConnection(allComments),
    reviewThreads: createConnection(pull.threads.map(toThread)),
    latestOpinionatedReviews: createConnection(
      pull.reviews.map((it) => ({ ...toComment(it), state: "CHANGES_REQUESTED" })),
    ),
  };
}

/** @param {state.Issue} issue */
function toIssue(issue) {
  const edits = issue.events
    .filter((it) => it.type === "description")
    .map((it) => ({ editedAt: it.time, editor: toActor(it.actor) }));
  const toEvent = ({ type, actor, label, time }) => ({
    __typename: type === "label" ? "LabeledEvent" : "RenamedTitleEvent",
    createdAt: time,
    actor: toActor(actor),
    label: { name: label },
  });
  return {
    ...issue,
    url: `${WEB_URL}/issues/${issue.number}`,
    state: issue.isOpen ? "OPEN" : "CLOSED",
    body: state.renderDescription(issue, "https://github.com/user-attachments/assets/1234-abcd"),
    author: toActor(issue.author),
    editor: edits.at(-1)?.editor,
    lastEditedAt: edits.at(-1)?.editedAt,
    labels: createConnection(issue.labels.map((name) => ({ name }))),
    userContentEdits: createConnection(edits.toReversed()),
    timelineItems: createConnection(issue.events.filter((it) => it.type !== "description").map(toEvent)),
  };
}

const graphqlRoot = {
  viewer: toActor("bot"),
  repository({ owner, name }) {
    if (`${owner}/${name}` !== "team/shop") throw createNotFound("a Repository");
    const commits = new Map();
    const resolveBranch = (branch) => commits.getOrInsertComputed(branch, state.resolveBranch);
    return {
      id: "R_1",
      databaseId: REPOSITORY_ID,
      name,
      owner: toActor(owner),
      viewerPermission: "WRITE",
      defaultBranchRef: { name: "main" },
      object: ({ expression }) =>
        toCommit(expression.startsWith("refs/heads/") ? resolveBranch(expression.slice(11)) : expression),
      issue({ number }) {
        if (!state.findIssue(number)) throw createNotFound("an Issue");
        return toIssue(state.findIssue(number));
      },
      pullRequest({ number }) {
        if (!state.findPull(number)) throw createNotFound("a PullRequest");
        return toPullRequest(state.findPull(number), resolveBranch);
      },
      pullRequests({ headRefName, states, ...page }) {
        const isMatch = (pull) => pull.head === headRefName && (states?.includes(pull.state.toUpperCase()) ?? true);
        return createConnection(project.pulls.filter(isMatch).map((pull) => toPullRequest(pull)))(page);
      },
    };
  },
  createPullRequest: ({ input }) => ({
    pullRequest: toPullRequest(
      state.createPull({ title: input.title, body: input.body, head: input.headRefName, base: input.baseRefName }),
    ),
  }),
  updatePullRequest: ({ input }) => ({
    pullRequest: toPullRequest(
      state.actions.updatePull({ number: Number(input.pullRequestId.slice(3)), body: input.body }),
    ),
  }),
  addPullRequestReviewThreadReply({ input }) {
    const isTarget = (thread) => `T_${thread.id}` === input.pullRequestReviewThreadId;
    const pull = project.pulls.find((it) => it.threads.some(isTarget));
    return { comment: toComment(state.addComment(pull, pull.threads.find(isTarget).comments, "bot", input.body)) };
  },
};

/** @param {state.Comment | undefined} comment */
const toRestComment = (comment) =>
  comment && {
    id: comment.id,
    body: comment.body,
    user: { login: comment.author },
    created_at: comment.createdAt,
    updated_at: comment.updatedAt,
  };

/** @type {import("./http.mjs").Routes} */
const restRoutes = {
  "GET /repos/{owner}/{repo}": () => ({ body: { id: REPOSITORY_ID, private: project.isPrivate } }),
  "GET /repos/{owner}/{repo}/issues"(_, request) {
    const issues = project.issues.filter((it) =>
      state.isSelected(it, request.url.searchParams.get("labels").split(",")),
    );
    const toEntry = ({ number, updatedAt }) => ({
      number,
      html_url: `${WEB_URL}/issues/${number}`,
      updated_at: updatedAt,
    });
    // The list has labelled pull requests too.
    return paginate([{ number: 500, pull_request: {} }, ...issues.map(toEntry)], request);
  },
  "GET /repos/{owner}/{repo}/issues/{issue_number}/comments": ({ issue_number }, request) =>
    state.findIssue(issue_number) && paginate(state.findIssue(issue_number).comments.map(toRestComment), request),
  "POST /repos/{owner}/{repo}/issues/{issue_number}/comments": ({ issue_number }, { body }) => ({
    status: 201,
    body: toRestComment(state.actions.commentOnIssue({ number: issue_number, author: "bot", body: body.body })),
  }),
  "PATCH /repos/{owner}/{repo}/issues/comments/{comment_id}"({ comment_id }, { body }) {
    const comment = toRestComment(state.changeComment(comment_id, body.body));
    return comment && { body: comment };
  },
  "DELETE /repos/{owner}/{repo}/issues/comments/{comment_id}": ({ comment_id }) =>
    state.changeComment(comment_id) && { status: 204 },
  "GET /repos/{owner}/{repo}/collaborators/{username}/permission": ({ username }) =>
    PERMISSIONS[username] && { body: { permission: PERMISSIONS[username] } },
  "GET /repos/{owner}/{repo}/actions/jobs/{job_id}/logs": ({ job_id }) => redirectToStorage(`/logs/${job_id}`),
  "POST /repos/{owner}/{repo}/statuses/{sha}"({ sha }, { body }) {
    const result = body.state === "success" ? "passed" : "failed";
    state.actions.addChecks({
      checks: [{ commit: sha, name: body.context, state: result, description: body.description }],
    });
    return { status: 201, body: { state: body.state, context: body.context } };
  },
};

/** The log of a job whose last step printed `output` and failed. @param {string} output */
export function formatActionsLog(output) {
  const lines = ["##[group]Run npm ci", "added 900 packages", "##[group]Run npm test", `\x1b[31m${output}\x1b[0m`];
  lines.push("##[error]Process completed with exit code 1.", "Post job cleanup.");
  return `\ufeff${lines.map((line) => `2027-01-08T10:00:00.1234567Z ${line}\n`).join("")}`;
}

/** @param {import("./http.mjs").Request} request @returns {import("./http.mjs").Response} */
export function handleRequest(request) {
  const { method, url, headers, body, bytes } = request;
  if (headers.authorization !== `token ghp_${state.TOKEN}`)
    return { status: 401, body: { message: "Bad credentials" } };
  if (url.host === "github.com" && url.pathname === "/user-attachments/assets/1234-abcd")
    return redirectToStorage("/image");
  if (url.host === "uploads.github.com") {
    const isValid = headers["content-length"] && url.searchParams.get("repository_id") === String(REPOSITORY_ID);
    if (!isValid || url.pathname !== "/user-attachments/assets") return { status: 404, body: { message: "Not Found" } };
    const number = project.uploads.push({ name: url.searchParams.get("name"), size: bytes.length });
    return { status: 201, body: { url: `https://github.com/user-attachments/assets/upload-${number}` } };
  }
  if (url.pathname === "/graphql") return executeGraphql(getGitHubSchema(), graphqlRoot, body);
  const { template, respond } = findRoute(restRoutes, request);
  const checkResponse = checkRestRequest(method, template, url.searchParams, body);
  const isKnownRepository = `${url.pathname}/`.startsWith("/repos/team/shop/");
  const response = (isKnownRepository && respond()) || { status: 404, body: { message: "Not Found" } };
  return { ...response, body: checkResponse(response.status ?? 200, response.body) };
}
