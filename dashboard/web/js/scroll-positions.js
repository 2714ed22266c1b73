// Scroll positions by URL. The browser cannot restore them, because a page loads its content after the navigation.

import { readStoredValue, writeStoredValue } from "./storage.js";

const STORAGE_KEY = "execbro-scroll-positions";
const MAX_ENTRY_COUNT = 50;

/** @returns {Map<string, number>} */
const readPositions = () => new Map(readStoredValue(sessionStorage, STORAGE_KEY) ?? []);

/** @param {string} url */
export function saveScrollPosition(url) {
  const positions = readPositions();
  const { hash } = new URL(url);
  positions.delete(hash);
  positions.set(hash, scrollY);
  writeStoredValue(sessionStorage, STORAGE_KEY, [...positions].slice(-MAX_ENTRY_COUNT));
}

/** @param {string} url */
export const getSavedScrollPosition = (url) => readPositions().get(new URL(url).hash) ?? 0;
