// Loaded into a Task's Metro through NODE_OPTIONS. A debugger may attach to a native app only after it has
// started, so the probe goes into the bundle, just before the statements that run it. That is after every
// module, so source maps hold; and no file or setting of the project changes.

const { readFileSync } = require("node:fs");
const { join } = require("node:path");

/** @typedef {{getRunModuleStatement: (...words: unknown[]) => string}} Options */

/** @param {(entry: string, modules: unknown, options: Options) => unknown} getAppendScripts @returns {typeof getAppendScripts} */
function withProbe(getAppendScripts) {
  const probe = readFileSync(join(__dirname, "probe.js"), "utf8");
  // Not in a page, a worker or a server bundle, to which no bridge attaches this way.
  const guarded = `if (globalThis.RN$Bridgeless || globalThis.nativeModuleProxy) ${probe};\n`;
  return (entry, modules, options) => {
    const pending = [guarded];
    /** @type {Options["getRunModuleStatement"]} */
    const getRunModuleStatement = (...words) => (pending.pop() ?? "") + options.getRunModuleStatement(...words);
    return getAppendScripts(entry, modules, { ...options, getRunModuleStatement });
  };
}

const load = require.extensions[".js"];
require.extensions[".js"] = (/** @type {{exports: any}} */ loaded, /** @type {string} */ file) => {
  load(loaded, file);
  if (!file.endsWith("/metro/src/lib/getAppendScripts.js")) return;
  if (typeof loaded.exports === "function") loaded.exports = withProbe(loaded.exports);
  else loaded.exports.default = withProbe(loaded.exports.default);
};
