// Transforms the named files of the project in the current directory with a real Metro, and prints the results as JSON.
// An argument that starts with `!` is a shell command, which runs between two transforms.

const { execSync } = require("node:child_process");
const { createHash } = require("node:crypto");
const { readFileSync } = require("node:fs");
const path = require("node:path");

const { getDefaultConfig, mergeConfig } = require("metro-config");
const { FileStore } = require("metro-cache");
const Transformer = require("metro/private/DeltaBundler/Transformer").default;

async function main() {
  const config = mergeConfig(await getDefaultConfig(process.cwd()), {
    maxWorkers: 1,
    cacheStores: [new FileStore({ root: path.resolve("../metro-cache") })],
  });
  const getOrComputeSha1 = async (file) => ({ sha1: createHash("sha1").update(readFileSync(file)).digest("hex") });
  const transformer = new Transformer(config, { getOrComputeSha1 });
  const results = [];
  for (const argument of process.argv.slice(2)) {
    if (argument.startsWith("!")) execSync(argument.slice(1));
    else {
      const { output } = await transformer.transformFile(path.resolve(argument), { dev: true, type: "module" });
      results.push(/<(.*)>/.exec(output[0].data.code)[1]);
    }
  }
  console.log(JSON.stringify(results));
  await transformer.end();
}

main();
