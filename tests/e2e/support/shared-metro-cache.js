// Loaded into every Node of a lab. Gives a Task's Metro the modules that other tests have had transformed
// and compiled already.

const { mkdirSync, readdirSync, rmSync, symlinkSync } = require("node:fs");
const { getCompileCacheDir } = require("node:module");
const { basename } = require("node:path");

const { EXECBRO_HOME, TMPDIR, SHARED_METRO_CACHE } = process.env;
if (TMPDIR?.startsWith(`${EXECBRO_HOME}/cache/metro/`)) {
  linkDirectory(SHARED_METRO_CACHE, `${TMPDIR}/metro-cache`);
  // Node has created this directory, and reads each file by its path when it loads the module.
  const compileCache = getCompileCacheDir();
  if (compileCache?.includes(".execbro-compiled") && readdirSync(compileCache).length === 0) {
    rmSync(compileCache, { recursive: true, force: true });
    linkDirectory(`${SHARED_METRO_CACHE}-${basename(compileCache)}`, compileCache);
  }
}

/** @param {string} target @param {string} link */
function linkDirectory(target, link) {
  mkdirSync(target, { recursive: true });
  try {
    symlinkSync(target, link);
  } catch (error) {
    if (error.code !== "EEXIST") throw error;
  }
}
