// Loaded into a Task's Metro through NODE_OPTIONS. Metro's cache key covers a module's source and Metro's own options,
// but a transform can inline much more: the app config, environment variables, and any file that a Babel plugin reads.
// Tasks share one cache, so this limits it to the results that are a function of their key:
//
// - A module that reads `process.env` is never cached. That is how the app config and env files are inlined.
// - With a Babel or Metro config, the project's own modules are never cached, because a plugin can read any file.
// - Every key includes the lockfiles and patches, those configs, the project files that they load and
//   the variables that they name.
// - Once one of those files changes, this process no longer uses the cache.

const { AsyncLocalStorage } = require("node:async_hooks");
const { createHash } = require("node:crypto");
const fs = require("node:fs");
const { createRequire } = require("node:module");
const path = require("node:path");

const CONFIG_FILE_NAME = /^(babel\.config\.|\.babelrc|metro\.(config\.|[cm]?[jt]s)|rn-cli\.config\.|\.browserslistrc$)/;
/** These determine the content of `node_modules`, and so of the Babel presets. */
const DEPENDENCY_FILE_NAME =
  /^(package-lock\.json|npm-shrinkwrap\.json|yarn\.lock|pnpm-lock\.yaml|bun\.lockb?|.*\.patch)$/;
/** The two excepted variables are determined by Metro's `dev` and `platform` options, which are in its key. */
const ENVIRONMENT_ACCESS = /\b(?:process\s*\??\.\s*env|import\.meta\.env)\b(?!\.(?:NODE_ENV|EXPO_OS)\b)/;
/** The closing quote is not consumed, so that a literal inside a template literal matches too. */
const STRING_LITERAL = /(?<=(require\s*\(\s*|import\s*\(?\s*|from\s*)?)["'`]([^"'`\s]+)(?=["'`])/g;

/** @typedef {{get(key: Buffer): unknown, set(key: Buffer, value: unknown): unknown, clear(): unknown, name?: string}} Store */
/** @typedef {{digest: Buffer, files: string[], rootFiles: string, hasConfig: boolean}} Inputs */

/** @type {AsyncLocalStorage<{isCacheable: boolean}>} */
const currentTransform = new AsyncLocalStorage();
const appDirectory = process.cwd();
const startTime = Date.now();
/** @type {Inputs | undefined} */
let inputs;
let hasChangedInput = false;

/** @param {string} file */
function isDependency(file) {
  return file.split(path.sep).includes("node_modules");
}

/** Returns the app's directory and its ancestors in the repository. */
function listProjectDirectories() {
  const directories = [appDirectory];
  for (let directory = appDirectory; !fs.existsSync(path.join(directory, ".git")); ) {
    if (directory === path.dirname(directory)) return [appDirectory];
    directory = path.dirname(directory);
    directories.push(directory);
  }
  return directories;
}

/** @param {string} file */
function isConfigFile(file) {
  const name = path.basename(file);
  if (name !== "package.json") return CONFIG_FILE_NAME.test(name);
  return /"(babel|metro|browserslist)"\s*:\s*[{[]/.test(fs.readFileSync(file, "utf8"));
}

/** @param {string} directory */
function listFiles(directory) {
  const stats = fs.statSync(directory, { throwIfNoEntry: false });
  return stats?.isDirectory() ? fs.readdirSync(directory).map((name) => path.join(directory, name)) : [];
}

/** Returns the config files, the lockfiles and the patches of patch-package. */
function listRootFiles() {
  return listProjectDirectories()
    .flatMap((directory) => ["", ".config", "patches"].flatMap((name) => listFiles(path.join(directory, name))))
    .filter((file) => isConfigFile(file) || DEPENDENCY_FILE_NAME.test(path.basename(file)));
}

/** Whether a directory between the app's and `file` has a config of its own, such as a `.babelrc`.
 * @param {string} file @returns {boolean} */
function hasNestedConfig(file) {
  const directory = path.dirname(file);
  if (directory === file || `${appDirectory}${path.sep}`.startsWith(path.join(directory, path.sep))) return false;
  return listFiles(directory).some(isConfigFile) || hasNestedConfig(directory);
}

/** Returns the project files that `source` imports or names in a string, as a Babel config names a plugin.
 * @param {string} file @param {string} source @returns {string[]} */
function findReferencedFiles(file, source) {
  const { resolve } = createRequire(file);
  return [...source.matchAll(STRING_LITERAL)].flatMap(([, importSyntax, specifier]) => {
    try {
      const candidate = path.resolve(path.dirname(file), specifier);
      const stats = fs.statSync(candidate, { throwIfNoEntry: false });
      // A directory that is not imported is a search root, such as `./src`.
      if (stats?.isDirectory() && !importSyntax) return [];
      const target = stats?.isFile() ? candidate : resolve(specifier);
      return path.isAbsolute(target) && !isDependency(target) ? [target] : [];
    } catch {
      return [];
    }
  });
}

/** @returns {Inputs} */
function readInputs() {
  const rootFiles = listRootFiles();
  const files = new Set(rootFiles);
  const hash = createHash("sha256");
  const identifiers = new Set();
  for (const file of files) {
    const content = fs.readFileSync(file);
    hash.update(`${path.relative(appDirectory, file)}\0${content.length}\0`).update(content);
    if (DEPENDENCY_FILE_NAME.test(path.basename(file))) continue;
    const source = content.toString();
    for (const identifier of source.match(/\w+/g) ?? []) identifiers.add(identifier);
    for (const referencedFile of findReferencedFiles(file, source)) files.add(referencedFile);
  }
  // Expo's Babel preset and transformer have switches of their own. Public variables reach only `process.env` reads.
  const isInput = (/** @type {string} */ name) => identifiers.has(name) || /^EXPO_(USE|NO|UNSTABLE)_/.test(name);
  for (const name of Object.keys(process.env).filter(isInput).sort()) hash.update(`${name}=${process.env[name]}\0`);
  const hasConfig = rootFiles.some(isConfigFile);
  return { digest: hash.digest(), files: [...files], rootFiles: rootFiles.join("\0"), hasConfig };
}

/** Whether the inputs are those that this process started with. Workers load configs at any time. */
function areInputsUnchanged() {
  if (hasChangedInput) return false;
  try {
    inputs ??= readInputs();
    hasChangedInput =
      inputs.files.some((file) => fs.statSync(file).ctimeMs > startTime) ||
      listRootFiles().join("\0") !== inputs.rootFiles;
  } catch {
    hasChangedInput = true;
  }
  return !hasChangedInput;
}

/** @param {string} file @param {Buffer | undefined} content Set for a virtual module. */
function isCacheable(file, content) {
  try {
    inputs ??= readInputs();
    if (!isDependency(file) && (inputs.hasConfig || hasNestedConfig(file))) return false;
    return !ENVIRONMENT_ACCESS.test((content ?? fs.readFileSync(file)).toString("latin1"));
  } catch {
    return false;
  }
}

/** @param {Store} store @returns {Store} */
function guardStore(store) {
  const isEnabled = () => currentTransform.getStore()?.isCacheable && areInputsUnchanged();
  const extendKey = (/** @type {Buffer} */ key) =>
    createHash("sha256")
      .update(key)
      .update(/** @type {Inputs} */ (inputs).digest)
      .digest();
  return {
    name: store.name ?? store.constructor.name,
    get: (key) => (isEnabled() ? store.get(extendKey(key)) : null),
    set: (key, value) => (isEnabled() ? store.set(extendKey(key), value) : undefined),
    clear: () => store.clear(),
  };
}

/** @type {Record<string, (original: any) => unknown>} The replacement of each module's default export. */
const PATCHES = {
  "/metro-cache/src/Cache.js": (Cache) =>
    class extends Cache {
      /** @param {Store[]} stores */
      constructor(stores) {
        super(stores.map(guardStore));
      }
    },
  "/metro/src/DeltaBundler/Transformer.js": (Transformer) =>
    class extends Transformer {
      /** @param {string} file @param {unknown} options @param {Buffer | undefined} content @param {unknown[]} rest */
      transformFile(file, options, content, ...rest) {
        const transform = () => super.transformFile(file, options, content, ...rest);
        return currentTransform.run({ isCacheable: isCacheable(file, content) }, transform);
      }
    },
};

const loadModule = require.extensions[".js"];
require.extensions[".js"] = (/** @type {{exports: any}} */ loaded, /** @type {string} */ file) => {
  loadModule(loaded, file);
  const patch = Object.entries(PATCHES).find(([suffix]) => file.endsWith(suffix))?.[1];
  if (!patch) return;
  if (typeof loaded.exports === "function") loaded.exports = patch(loaded.exports);
  else loaded.exports.default = patch(loaded.exports.default);
};
