// `node packaging/build.mjs DIRECTORY DOWNLOAD_URL` turns the release archives in DIRECTORY into npm tarballs and a
// Homebrew formula, which it writes there. The formula downloads the archives from DOWNLOAD_URL. Nothing is published.
import { execFileSync } from "node:child_process";
import { hash } from "node:crypto";
import fs from "node:fs";
import os from "node:os";
import path from "node:path";

/** @typedef {{file: string, version: string, platform: "darwin" | "linux", architecture: "arm64" | "x64"}} Archive */

const PACKAGE_NAME = "execbro-cli";
const DESCRIPTION = "Unattended coding agents for React Native apps";
const ARCHIVE_PATTERN = /^execbro-v(?<version>.+)-(?<cpu>aarch64|x86_64)-(?<system>apple-darwin|unknown-linux-gnu)\.tar\.gz$/;

/** @param {string} directory @returns {Archive[]} */
function listArchives(directory) {
  return fs.readdirSync(directory).flatMap((name) => {
    const groups = ARCHIVE_PATTERN.exec(name)?.groups;
    if (!groups) return [];
    const platform = groups.system === "apple-darwin" ? "darwin" : "linux";
    const architecture = groups.cpu === "aarch64" ? "arm64" : "x64";
    return [{ file: path.resolve(directory, name), version: groups.version, platform, architecture }];
  });
}

/** @param {string} packageDirectory @param {object} manifest @param {string} outputDirectory */
function packDirectory(packageDirectory, manifest, outputDirectory) {
  const content = JSON.stringify({ description: DESCRIPTION, license: "MIT", ...manifest }, null, 2);
  fs.writeFileSync(path.join(packageDirectory, "package.json"), content);
  execFileSync("npm", ["pack", "--silent", "--pack-destination", outputDirectory], { cwd: packageDirectory });
}

/** @param {Archive[]} archives @param {string} outputDirectory */
function buildNpmPackages(archives, outputDirectory) {
  using scratch = fs.mkdtempDisposableSync(path.join(os.tmpdir(), PACKAGE_NAME));
  const { version } = archives[0];
  /** @type {Record<string, string>} */
  const optionalDependencies = {};
  let packageDirectory = "";
  for (const { file, platform, architecture } of archives) {
    const name = `${PACKAGE_NAME}-${platform}-${architecture}`;
    packageDirectory = path.join(scratch.path, name);
    fs.mkdirSync(packageDirectory);
    execFileSync("tar", ["-xzf", file, "--strip-components=1", "-C", packageDirectory]);
    const libc = platform === "linux" ? ["glibc"] : undefined;
    packDirectory(packageDirectory, { name, version, os: [platform], cpu: [architecture], libc }, outputDirectory);
    optionalDependencies[name] = version;
  }
  // The main package has the same files as a platform's, with the launcher in place of each program.
  /** @type {Record<string, string>} */
  const bin = {};
  for (const program of fs.readdirSync(path.join(packageDirectory, "bin"))) {
    bin[program] = `bin/${program}`;
    fs.copyFileSync(path.join(import.meta.dirname, "launcher.sh"), path.join(packageDirectory, bin[program]));
  }
  packDirectory(packageDirectory, { name: PACKAGE_NAME, version, bin, optionalDependencies }, outputDirectory);
}

/** @param {Archive[]} archives @param {string} downloadUrl @returns {string} */
function formatHomebrewFormula(archives, downloadUrl) {
  const systems = [...Map.groupBy(archives, (archive) => archive.platform)].map(([platform, variants]) => {
    const downloads = variants.map(
      ({ file, architecture }) => `    on_${architecture === "arm64" ? "arm" : "intel"} do
      url "${downloadUrl}/${path.basename(file)}"
      sha256 "${hash("sha256", fs.readFileSync(file))}"
    end\n`,
    );
    return `  on_${platform === "darwin" ? "macos" : "linux"} do\n${downloads.join("")}  end\n`;
  });
  return `class Execbro < Formula
  desc "${DESCRIPTION}"
  homepage "${downloadUrl.split("/releases/")[0]}"
  version "${archives[0].version}"
  license "MIT"

${systems.join("\n")}
  def install
    bin.install Dir["bin/*"]
  end

  test do
    assert_match version.to_s, shell_output("#{bin}/execbro --version")
  end
end
`;
}

const [directory, downloadUrl] = process.argv.slice(2);
if (!downloadUrl) throw new Error("usage: node packaging/build.mjs DIRECTORY DOWNLOAD_URL");
const archives = listArchives(directory);
if (new Set(archives.map((archive) => archive.version)).size !== 1) {
  throw new Error(`${directory} must have the release archives of exactly one version`);
}
buildNpmPackages(archives, path.resolve(directory));
fs.writeFileSync(path.join(directory, "execbro.rb"), formatHomebrewFormula(archives, downloadUrl));
