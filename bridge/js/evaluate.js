// Running an agent's code. The engine's own compiler is the parser.

const BINDINGS = ["store", "router", "require", "global"];

/** @param {string} body @returns {Function} */
function compile(body) {
  // An inner function, so that the code may declare these names itself.
  return new Function(...BINDINGS, `return (${body})();`);
}

/** The code as a function that returns its last expression. @param {string} code @param {string} keyword */
function compileReturning(code, keyword) {
  const source = code.replace(/[\s;]+$/, "");
  const build = (/** @type {string} */ body) => tryCall(() => compile(`${keyword} () {${body}\n}`));
  const ends = [0];
  source.replace(/[;}\n]/g, (mark, at) => String(ends.push(at + mark.length)));
  const lastStatement = ends
    .filter((end, index) => end === 0 || index > ends.length - 300)
    .find((end) => {
      const head = source.slice(0, end);
      // A bracket too many compiles only inside a comment.
      return build(`return (${source.slice(end)}\n)`) && build(head) && !build(`${head} )`);
    });
  if (lastStatement === undefined) return build(source);
  return build(`${source.slice(0, lastStatement)};return (${source.slice(lastStatement)}\n)`);
}

/** @param {string} name @returns {unknown} */
function findWebExport(name) {
  const exported = findModule(
    (path) => path.includes("/react-native-web/") && path.endsWith(`/exports/${name}/index.js`),
  );
  return exported?.default || exported;
}

/** A module of the bundle, by its package's name or the end of its path. @param {string} name */
function requireByName(name) {
  const moduleName = name.replace(/^\.?\//, "").replace(/\.[jt]sx?$/, "");
  const stem = (/** @type {string} */ path) => path.replace(/(\.(ios|android|native|web))?\.[cm]?[jt]sx?$/, "");
  if (isWeb && moduleName === "react-native") {
    // A web bundle has only the parts that the app imports, and no index of them.
    return new Proxy({}, { get: (_target, part) => findWebExport(String(part)) });
  }
  const isEntry = (/** @type {string} */ path) =>
    /^((lib|dist|build|src|module|commonjs)\/)*index$/.test(stem(path).split(`/node_modules/${moduleName}/`)[1] || "");
  const moduleExports = findModule(isEntry) || findModule((path) => stem(path).endsWith(`/${moduleName}`));
  if (!moduleExports) throw new Error(`the bundle has no module ${name}`);
  return moduleExports;
}

methods.evaluate = (input) => {
  const program = compileReturning(input.code, "function") || compileReturning(input.code, "async function");
  if (!program && /\b(await|async)\b/.test(input.code) && !tryCall(() => compile("async function () {}"))) {
    throw new Error("this JavaScript engine cannot compile async code; use .then()");
  }
  // Compiled once more for the engine's own words about what is wrong.
  const run = program || compile(`function () {${input.code}\n}`);
  const router = tryCall(() => findExpoRouter() || findNavigationContainer());
  const result = run(tryCall(listReduxStores)?.[0], router, requireByName, host);
  if (typeof result?.then !== "function") return toPlainData(result, 8);
  return input.awaitPromise ? result.then((/** @type {unknown} */ value) => toPlainData(value, 8)) : "[promise]";
};
