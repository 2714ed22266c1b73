// JSON values in web storage. Storage that is full or corrupt only loses the draft.

/** @param {Storage} storage @param {string} key @returns {any} */
export function readStoredValue(storage, key) {
  try {
    return JSON.parse(storage.getItem(key) ?? "null");
  } catch {
    return null;
  }
}

/** `null` removes the key. @param {Storage} storage @param {string} key @param {unknown} value */
export function writeStoredValue(storage, key, value) {
  try {
    if (value === null) storage.removeItem(key);
    else storage.setItem(key, JSON.stringify(value));
  } catch (error) {
    console.warn(`cannot store ${key}`, error);
  }
}
