// Reads code on stdin and prints JSON with code that Hermes evaluates as the language specifies. Hermes gives evaluated
// code no scope per loop iteration, and older versions have no classes or async arrows. Runs in the app's directory,
// with the Babel that builds the app.

const { readFileSync } = require("node:fs");
const { createRequire } = require("node:module");

/** Each is a dependency of the app or of an earlier one. With pnpm, Babel is visible only from them. */
const BABEL_DEPENDENTS = ["expo", "babel-preset-expo", "react-native", "@react-native/babel-preset"];
const OPTIONAL_TRANSFORMS = ["async-generator-functions", "async-to-generator", "class-properties", "classes"];
const OPTIONS = { babelrc: false, configFile: false, browserslistConfigFile: false, sourceType: "script" };

const resolutionBases = [`${process.cwd()}/package.json`];

/** @param {string} name @returns {string | undefined} */
function resolvePackage(name) {
  for (const base of resolutionBases) {
    try {
      return createRequire(base).resolve(name);
    } catch {}
  }
}

/** @param {string} name @returns {string} */
function resolveRequiredPackage(name) {
  const path = resolvePackage(name);
  if (path) return path;
  console.error(`${name} is not installed in ${process.cwd()}`);
  process.exit(1);
}

/** @param {any} babel @param {string} code @returns {any} */
function parseCode(babel, code) {
  const parserOpts = { allowAwaitOutsideFunction: true, allowReturnOutsideFunction: true };
  const options = { ...OPTIONS, parserOpts, highlightCode: false, filename: "expression" };
  try {
    // So that `{a: 1}` is an object, not a block.
    return babel.parseSync(`(${code}\n)`, options);
  } catch {
    return babel.parseSync(code, options);
  }
}

/** Makes the program the call of a function that returns its last expression. @param {any} babel @param {any} file */
function wrapInFunction({ types, traverse }, file) {
  let isAsync = false;
  traverse(file, {
    "AwaitExpression|ForOfStatement": (/** @type {any} */ path) => {
      isAsync ||= (path.isAwaitExpression() || path.node.await) && !path.getFunctionParent();
    },
  });
  const statements = file.program.body.filter((/** @type {unknown} */ node) => !types.isEmptyStatement(node));
  if (types.isExpressionStatement(statements.at(-1)))
    statements.push(types.returnStatement(statements.pop().expression));
  const wrapper = types.functionExpression(null, [], types.blockStatement(statements), false, isAsync);
  file.program.body = [types.expressionStatement(types.callExpression(wrapper, []))];
}

for (const name of BABEL_DEPENDENTS) {
  const path = resolvePackage(`${name}/package.json`) ?? resolvePackage(name);
  if (path) resolutionBases.push(path);
}
const babel = require(resolveRequiredPackage("@babel/core"));
const plugins = OPTIONAL_TRANSFORMS.flatMap((name) => resolvePackage(`@babel/plugin-transform-${name}`) ?? []);
plugins.push(resolveRequiredPackage("@babel/plugin-transform-block-scoping"));
try {
  const file = parseCode(babel, readFileSync(0, "utf8"));
  wrapInFunction(babel, file);
  const { ast } = babel.transformFromAstSync(file, undefined, { ...OPTIONS, plugins, ast: true, code: false });
  // Again, around the helpers that Babel has added, so that the result is one expression.
  wrapInFunction(babel, ast);
  const { code } = babel.transformFromAstSync(ast, undefined, { ...OPTIONS, comments: false });
  console.log(JSON.stringify({ Ok: code }));
} catch (error) {
  console.log(JSON.stringify({ Err: String(error).replace(`${process.cwd()}/expression: `, "") }));
}
