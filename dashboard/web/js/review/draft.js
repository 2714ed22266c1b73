// The unsent message and line comments for one Task. They are in localStorage, so they survive a reload.

import { generateId } from "../api.js";
import { readStoredValue, writeStoredValue } from "../storage.js";

/** @typedef {{text: string, comments: LineComment[], idempotencyKey: string}} DraftContent */

/** Dispatches `change` after each edit. */
export class ReviewDraft extends EventTarget {
  #storageKey;
  /** @type {DraftContent} */
  #content = { text: "", comments: [], idempotencyKey: "" };

  /** @param {string} taskUid */
  constructor(taskUid) {
    super();
    this.#storageKey = `execbro-review-${taskUid}`;
    this.#content = readStoredValue(localStorage, this.#storageKey) ?? this.#content;
  }

  get text() {
    return this.#content.text;
  }

  /** It changes with the content, so that only an identical request counts as a repetition. */
  get idempotencyKey() {
    return this.#content.idempotencyKey;
  }

  listComments() {
    return this.#content.comments;
  }

  /** @param {(content: DraftContent) => Partial<DraftContent>} computeChanges */
  #update(computeChanges) {
    // Another tab may have added comments.
    const stored = readStoredValue(localStorage, this.#storageKey) ?? this.#content;
    this.#content = { ...stored, ...computeChanges(stored), idempotencyKey: generateId() };
    const isEmpty = this.#content.text === "" && this.#content.comments.length === 0;
    writeStoredValue(localStorage, this.#storageKey, isEmpty ? null : this.#content);
    this.dispatchEvent(new Event("change"));
  }

  /** @param {string} text */
  setText(text) {
    this.#update(() => ({ text }));
  }

  /** Adds or replaces the comment at its location. A blank text removes it. @param {LineComment} comment */
  saveComment(comment) {
    this.#update(({ comments }) => {
      const index = comments.findIndex((other) => getLocationKey(other) === getLocationKey(comment));
      const replacement = comment.text.trim() ? [comment] : [];
      return { comments: index < 0 ? [...comments, ...replacement] : comments.toSpliced(index, 1, ...replacement) };
    });
  }

  /** @param {CommentLocation} location */
  findComment(location) {
    return this.#content.comments.find((comment) => getLocationKey(comment) === getLocationKey(location));
  }

  clear() {
    this.#update(() => ({ text: "", comments: [] }));
  }
}

/** @param {CommentLocation} location */
export const getLocationKey = ({ revision, path, line }) => `${revision}:${path}:${line}`;

/** @param {CommentLocation} location */
export const formatLocation = ({ path, line }) => (line ? `${path}:${line}` : path);
