// GitLab's REST API, written from its documentation.
import { findRoute, origins, paginate } from "./http.mjs";
import * as state from "./project.mjs";

const { project } = state;
const PROJECT_ID = 7;
const UPLOAD_PATH = "/uploads/66dbcd21ec5d24ed6ea225176098d52b/screen.png";
const ACCESS_LEVELS = { bot: 30, writer: 40, triager: 20 };

/** @param {string} username */
const toUser = (username) => ({ id: state.USERS.indexOf(username) + 1, username });
/** @param {state.Comment} comment */
const toNote = ({ id, author, body, createdAt, updatedAt }) => ({
  id,
  body,
  author: toUser(author),
  system: false,
  created_at: createdAt,
  updated_at: updatedAt,
});

/** GitLab executes each line of a description or a note that starts with a slash. @param {string} text */
function rejectQuickActions(text) {
  if (/^\/[a-z]/m.test(text)) throw new Error(`a quick action in ${text}`);
  return text;
}

/** @param {state.Issue} issue */
const toIssue = (issue) => ({
  iid: issue.number,
  title: issue.title,
  description: state.renderDescription(issue, UPLOAD_PATH) || null,
  state: issue.isOpen ? "opened" : "closed",
  labels: issue.labels,
  author: toUser(issue.author),
  web_url: `${origins.service}/team/shop/-/issues/${issue.number}`,
  created_at: issue.createdAt,
  updated_at: issue.updatedAt,
});

/** @param {state.Pull} pull */
function toMergeRequest(pull) {
  const sha = state.getHeadCommit(pull);
  const hasConflict = state.hasConflict(pull);
  return {
    iid: pull.number,
    sha,
    state: pull.state === "open" ? "opened" : pull.state,
    description: pull.body,
    web_url: `${origins.service}/team/shop/-/merge_requests/${pull.number}`,
    source_project_id: PROJECT_ID,
    target_project_id: PROJECT_ID,
    target_branch: pull.base,
    has_conflicts: hasConflict,
    detailed_merge_status: hasConflict ? "conflict" : "draft_status",
    head_pipeline: state.listChecks(sha).length ? { project_id: PROJECT_ID, sha } : null,
    user_notes_count: pull.reviews.length + pull.threads.flatMap((thread) => thread.comments).length,
    updated_at: pull.updatedAt,
  };
}

/** @type {import("./http.mjs").Routes} */
const projectRoutes = {
  "GET ": () => ({
    body: {
      id: PROJECT_ID,
      visibility: project.isPrivate ? "private" : "public",
      enforce_auth_checks_on_uploads: true,
    },
  }),
  "GET /members/all/{id}"({ id }) {
    const level = ACCESS_LEVELS[state.USERS[Number(id) - 1]];
    return level && { body: { access_level: level } };
  },
  "GET /issues": (_, request) =>
    paginate(
      project.issues
        .filter((it) => state.isSelected(it, request.url.searchParams.get("labels").split(",")))
        .map(toIssue),
      request,
    ),
  "GET /issues/{iid}": ({ iid }) => state.findIssue(iid) && { body: toIssue(state.findIssue(iid)) },
  "GET /issues/{iid}/resource_label_events"({ iid }, request) {
    const toEvent = ({ actor, label, time }) => ({
      action: "add",
      user: toUser(actor),
      label: { name: label },
      created_at: time,
    });
    return paginate(
      state
        .findIssue(iid)
        .events.filter((it) => it.type === "label")
        .map(toEvent),
      request,
    );
  },
  "GET /issues/{iid}/notes"({ iid }, request) {
    const { events, comments } = state.findIssue(iid);
    const toSystemNote = ({ type, actor, time }) => {
      const body = type === "title" ? "changed title from **a** to **b**" : "changed the description";
      return { ...toNote({ id: 1, author: actor, body, createdAt: time, updatedAt: time }), system: true };
    };
    const notes = [...events.filter((it) => it.type !== "label").map(toSystemNote), ...comments.map(toNote)];
    notes.sort((a, b) => a.created_at.localeCompare(b.created_at));
    return paginate(request.url.searchParams.get("sort") === "asc" ? notes : notes.toReversed(), request);
  },
  "POST /issues/{iid}/notes": ({ iid }, { body }) => ({
    status: 201,
    body: toNote(state.actions.commentOnIssue({ number: iid, author: "bot", body: rejectQuickActions(body.body) })),
  }),
  "PUT /issues/{iid}/notes/{id}"({ id }, { body }) {
    const comment = state.changeComment(id, rejectQuickActions(body.body));
    return comment && { body: toNote(comment) };
  },
  "DELETE /issues/{iid}/notes/{id}": ({ id }) => state.changeComment(id) && { status: 204 },
  [`GET ${UPLOAD_PATH}`]: () => ({ body: state.IMAGE }),
  "POST /uploads"(_, { headers, bytes }) {
    const [, part] = bytes.toString("latin1").split(`--${headers["content-type"].split("boundary=")[1]}`);
    const [head] = part.split("\r\n\r\n", 1);
    const name = head.match(/name="file"; filename="(.*)"/)[1];
    const number = project.uploads.push({ name, size: part.length - head.length - "\r\n\r\n\r\n".length });
    return { status: 201, body: { url: `/uploads/upload-${number}/${name}` } };
  },
  "GET /merge_requests": (_, request) =>
    paginate(
      project.pulls.filter((it) => it.head === request.url.searchParams.get("source_branch")).map(toMergeRequest),
      request,
    ),
  "POST /merge_requests"(_, { body }) {
    const fields = {
      title: body.title,
      body: rejectQuickActions(body.description),
      head: body.source_branch,
      base: body.target_branch,
    };
    return { status: 201, body: toMergeRequest(state.createPull(fields)) };
  },
  "GET /merge_requests/{iid}": ({ iid }) => state.findPull(iid) && { body: toMergeRequest(state.findPull(iid)) },
  "PUT /merge_requests/{iid}": ({ iid }, { body }) => ({
    body: toMergeRequest(state.actions.updatePull({ number: Number(iid), body: rejectQuickActions(body.description) })),
  }),
  "GET /merge_requests/{iid}/reviewers": ({ iid }, request) =>
    paginate(
      state.findPull(iid).reviews.map((it) => ({ user: toUser(it.author), state: "requested_changes" })),
      request,
    ),
  "GET /merge_requests/{iid}/discussions"({ iid }, request) {
    const { threads, reviews } = state.findPull(iid);
    const toDiscussion = ({ id, path, isResolved, comments }) => ({
      id: `d${id}`,
      notes: comments.map((it) => ({
        ...toNote(it),
        resolvable: true,
        resolved: isResolved,
        position: { new_path: path, new_line: 1 },
      })),
    });
    const toPlainComment = (it) => ({
      id: `d${it.id}`,
      individual_note: true,
      notes: [{ ...toNote(it), resolvable: false }],
    });
    return paginate([...threads.map(toDiscussion), ...reviews.map(toPlainComment)], request);
  },
  "POST /merge_requests/{iid}/discussions/{id}/notes"({ iid, id }, { body }) {
    const pull = state.findPull(iid);
    const thread = pull.threads.find((it) => `d${it.id}` === id);
    return { status: 201, body: toNote(state.addComment(pull, thread.comments, "bot", rejectQuickActions(body.body))) };
  },
  "GET /repository/branches/{name}": ({ name }) => ({
    body: { commit: { id: state.resolveBranch(decodeURIComponent(name)) } },
  }),
  "GET /repository/commits/{sha}/statuses"({ sha }, request) {
    const statuses = { passed: "success", failed: "failed", pending: "running" };
    const toStatus = ({ id, name, state: result, description }) => ({
      id,
      name,
      status: statuses[result],
      allow_failure: false,
      description,
    });
    return paginate(state.listChecks(sha).map(toStatus), request);
  },
  "GET /jobs/{id}/trace"({ id }) {
    const log = project.checks.find((check) => check.id === Number(id))?.log;
    return (
      log && {
        body: Buffer.from(`section_start:1:step_script\r\x1b[0K$ npm test\n${log}\nERROR: Job failed: exit code 1\n`),
      }
    );
  },
  "POST /statuses/{sha}"({ sha }, { body }) {
    if (!["success", "failed"].includes(body.state))
      return { status: 400, body: { error: "state does not have a valid value" } };
    const result = body.state === "success" ? "passed" : "failed";
    state.actions.addChecks({
      checks: [{ commit: sha, name: body.name, state: result, description: body.description }],
    });
    return { status: 201, body: { status: body.state } };
  },
};

const routes = Object.fromEntries([
  ["GET /api/v4/user", () => ({ body: toUser("bot") })],
  ...Object.entries(projectRoutes).map(([key, handle]) => [
    key.replace(" ", " /api/v4/projects/{project}"),
    (parameters, request) =>
      ["team%2Fshop", String(PROJECT_ID)].includes(parameters.project) && handle(parameters, request),
  ]),
]);

/** @param {import("./http.mjs").Request} request @returns {import("./http.mjs").Response} */
export function handleRequest(request) {
  if (request.headers["private-token"] !== state.TOKEN) return { status: 401, body: { message: "401 Unauthorized" } };
  return findRoute(routes, request).respond() || { status: 404, body: { message: "404 Not found" } };
}
