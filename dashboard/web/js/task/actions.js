// The buttons that act on a Task.

import { callApi, formatQuery, getRepoPath, getTaskPath } from "../api.js";
import { createButton, createButtonGroup, createField, createOptions, showConfirmDialog } from "../controls.js";
import { createIcon, h, renderIfChanged } from "../dom.js";
import { DELIVERY_LABELS, formatCount, renderAge, renderCommit, renderStrengthBadge } from "../format.js";
import { getLastQueueHash } from "../pages/queue.js";
import { createComposer } from "../review/composer.js";
import { listAvailableDeliveries, renderDeliveryHint } from "../task-form.js";
import { confirmDeletion } from "./deletion.js";

/** @type {Record<string, string>} */
const REQUEST_LABELS = {
  approve: "Your approval",
  reject: "Your request for changes",
  reply: "Your reply",
  cancel: "Your request to cancel",
  retry: "Your request to run it again",
};

/** @param {Detail} detail */
function renderDeliveryQuestion({ card, spec, status }) {
  const [verb, destination] = {
    push: ["Push", ""],
    pullRequest: ["Open a pull request for", ""],
    direct: ["Land", ` on ${status.baseBranch}`],
  }[spec.delivery ?? ""] ?? ["Keep", " on its branch"];
  return [verb, " ", renderCommit(status.approval?.hash), destination, "? ", renderStrengthBadge(card.strength)];
}

/**
 * @param {import("../review/draft.js").ReviewDraft} draft
 * @param {{getState: () => DiffState}} diffView @param {() => Promise<void>} refresh
 */
export function createActionBars(draft, diffView, refresh) {
  const decisionBar = createButtonGroup("decision", "Decision");
  const secondaryBar = createButtonGroup("actions", "Actions");
  /** @type {Detail | undefined} */
  let currentDetail;

  /** @param {string} action @param {object} [body] @param {string} [idempotencyKey] */
  async function sendAction(action, body, idempotencyKey) {
    await callApi(getTaskPath(currentDetail?.card.id ?? "", action), "POST", body, idempotencyKey);
    await refresh();
  }
  const composer = createComposer(draft, sendAction);

  /** @param {PendingRequest} request */
  function renderPendingRequest({ id, action, text, createdAt }) {
    const label = REQUEST_LABELS[action] ?? `Your request to ${action}`;
    const withdrawRequest = async () => {
      await callApi(`requests/${id}`, "DELETE").finally(refresh);
      if (text) draft.setText([text, draft.text].filter(Boolean).join("\n\n"));
    };
    const description = h(
      "p",
      {},
      `${label} waits for the controller.`,
      h("small", {}, renderAge(createdAt), text && ` · ${text}`),
    );
    const button = createButton({ "aria-label": `Withdraw ${label.toLowerCase()}` }, withdrawRequest, "Withdraw");
    return h("div", { class: "pending-request" }, description, button);
  }

  /** @param {Detail} detail @param {Approval} approval */
  function renderGate(detail, { gate, hash }) {
    const commentCount = draft.listComments().length;
    const approve = () => sendAction("approve", { hash });
    const body = h("p", {}, `You have ${formatCount(commentCount, "unsent comment")}, which the agent will not get.`);
    const confirmApproval = () =>
      showConfirmDialog({ title: "Approve anyway?", body, confirmLabel: "Approve" }, approve);
    const diffState = gate === "plan" ? "loaded" : diffView.getState();
    // With the hash in its id, the keyboard's focus does not carry over to a commit that has not been read.
    const approveButton = createButton(
      { id: `approve-${hash}`, class: "primary", disabled: diffState === "loading" || diffState === "failed" },
      commentCount > 0 ? confirmApproval : approve,
      createIcon("check"),
      gate === "plan" ? "Approve plan" : "Approve work",
    );
    const countLabel = commentCount > 0 && h("span", { class: "counter", "aria-hidden": "true" }, commentCount);
    const rejectButton = createButton({ id: "reject" }, composer.open, "Request changes", countLabel);
    const question = gate === "plan" ? "Go ahead with this plan?" : renderDeliveryQuestion(detail);
    const message = diffState === "failed" ? "Approving needs the diff, which did not load." : question;
    return [h("p", {}, message), h("div", { class: "buttons" }, rejectButton, approveButton)];
  }

  /** @param {Detail} detail */
  function renderDecision(detail) {
    const { card, status, actions, pendingRequests } = detail;
    if (pendingRequests.length > 0) return pendingRequests.map(renderPendingRequest);
    if (status.approval && actions.includes("approve")) return renderGate(detail, status.approval);
    if (!actions.includes("reply")) return null;
    /** @param {string} message @param {string} label */
    const renderPrompt = (message, label) => [
      h("p", {}, message),
      h("div", { class: "buttons" }, createButton({ id: "answer", class: "primary" }, composer.open, label)),
    ];
    if (card.reason === "NeedsDecisions") return renderPrompt("Your answer continues the same session.", "Answer");
    const commentCount = draft.listComments().length;
    return (
      commentCount > 0 && renderPrompt(`${formatCount(commentCount, "comment")} not sent yet.`, "Send to the agent")
    );
  }

  /** @param {Detail} detail */
  async function confirmDelivery({ card, status }) {
    /** @type {RepoOptions} */
    const { deliveries } = await callApi(
      getRepoPath(card.repo, `options${formatQuery({ baseBranch: status.baseBranch })}`),
    );
    const modes = listAvailableDeliveries(deliveries).filter((mode) => mode !== "branch");
    const select = h(
      "select",
      { name: "delivery", required: true },
      createOptions(modes.map((mode) => [mode, DELIVERY_LABELS[mode]])),
    );
    const body = createField("How?", select, renderDeliveryHint(deliveries));
    showConfirmDialog({ title: "Deliver the work", body, confirmLabel: "Deliver" }, (values) =>
      sendAction("deliver", Object.fromEntries(values)),
    );
  }

  /** @param {Detail} detail */
  function renderSecondaryButtons(detail) {
    const { card, actions } = detail;
    const confirmRerun = () => {
      const body = h("p", {}, "It starts afresh on a new branch. The old branch stays.");
      showConfirmDialog({ title: "Run it again?", body, confirmLabel: "Run again" }, () => sendAction("rerun"));
    };
    const confirmCancellation = () => {
      const body = h("p", {}, "Its work stays on its branch.");
      const options = { title: "Cancel this task?", body, confirmLabel: "Cancel task", isDestructive: true };
      showConfirmDialog(options, () => sendAction("cancel"));
    };
    const leavePage = () => {
      draft.clear();
      location.assign(getLastQueueHash());
    };
    /** @type {[action: string, label: string, onPress: () => unknown][]} */
    const buttons = [
      ["reply", "Reply", composer.open],
      ["suspend", "Suspend", () => sendAction("suspend")],
      ["resume", "Resume", () => sendAction("resume")],
      ["deliver", "Deliver", () => confirmDelivery(currentDetail ?? detail)],
      ["rebase", "Rebase", () => sendAction("rebase")],
      ["rerun", "Run again", confirmRerun],
      ["cancel", "Cancel", confirmCancellation],
      ["delete", "Delete", () => confirmDeletion(card.id, leavePage)],
    ];
    // The decision bar has its own button for a reply.
    const hasDecision = actions.includes("approve") || card.reason === "NeedsDecisions";
    return buttons
      .filter(([action]) => actions.includes(action) && !(action === "reply" && hasDecision))
      .map(([action, label, onPress]) => createButton({ id: `do-${action}`, class: "small" }, onPress, label));
  }

  function render() {
    const detail = currentDetail;
    if (!detail) return;
    const { card, status, actions, pendingRequests } = detail;
    const decisionInputs = [actions, status.approval, card.reason, card.strength, pendingRequests];
    renderIfChanged(decisionBar, [decisionInputs, diffView.getState(), draft.listComments().length], () =>
      renderDecision(detail),
    );
    renderIfChanged(secondaryBar, [actions, card.reason === "NeedsDecisions"], () => renderSecondaryButtons(detail));
  }

  /** @param {Detail} detail */
  function update(detail) {
    currentDetail = detail;
    composer.update(detail);
    render();
  }

  draft.addEventListener("change", render);
  return { decisionBar, secondaryBar, composer: composer.element, render, update };
}
