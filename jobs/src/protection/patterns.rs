//! The paths that are protected by default, as gitignore patterns.

pub(super) const CI_PATTERNS: &[&str] = &[
    "/.github/workflows/",
    "/.github/actions/",
    "/.gitea/workflows/",
    "/.forgejo/workflows/",
    "*.gitlab-ci.yml",
    "/.gitlab/**/*.yml",
    "/.gitlab/**/*.yaml",
    "/.circleci/",
    "/.buildkite/",
    "/.semaphore/",
    "/.woodpecker*",
    "/.ci/",
    "**/.eas/workflows/",
    "**/.eas/build/",
    "ci_scripts/",
    ".cirrus.yml",
    ".drone.yml",
    ".travis.yml",
    "Jenkinsfile",
    "appveyor.yml",
    "azure-pipelines*",
    "bitbucket-pipelines.yml",
    "bitrise.yml",
    "codemagic.yaml",
];

/// Git's hooks, and the agent CLIs' settings, which can define hooks too.
pub(super) const HOOK_PATTERNS: &[&str] = &[
    ".husky/",
    ".huskyrc*",
    "husky.config.*",
    ".githooks/",
    ".lefthook*",
    "lefthook*.yml",
    "lefthook*.yaml",
    "lefthook*.toml",
    "lefthook*.json",
    ".pre-commit-config.yaml",
    ".commitlintrc*",
    "commitlint.config.*",
    ".lintstagedrc*",
    "lint-staged.config.*",
    ".simple-git-hooks.*",
    "simple-git-hooks.*",
    "/.claude/settings*.json",
    "/.claude/hooks/",
    "/.codex/config.toml",
    "/.codex/hooks.json",
    "/.mcp.json",
];

pub(super) const HOOK_MANIFEST_KEYS: &[&str] =
    &["commitlint", "husky", "lint-staged", "pre-commit", "simple-git-hooks"];

/// The package scripts that an install runs.
pub(super) const INSTALL_SCRIPTS: [&str; 4] = ["preinstall", "install", "postinstall", "prepare"];
/// In lowercase. One of [`INSTALL_SCRIPTS`] that contains one of these installs hooks.
pub(super) const HOOK_INSTALLER_WORDS: &[&str] = &["husky", "hook", "pre-commit"];

pub(super) const FLOW_PATTERNS: &[&str] = &[".maestro/"];

/// A program that a check may run, with the configuration that it reads implicitly.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct CheckTool {
    pub programs: &'static [&'static str],
    pub config_patterns: &'static [&'static str],
    /// Top-level keys of package.json.
    pub manifest_keys: &'static [&'static str],
}

const fn define_tool(
    programs: &'static [&'static str],
    config_patterns: &'static [&'static str],
    manifest_keys: &'static [&'static str],
) -> CheckTool {
    CheckTool { programs, config_patterns, manifest_keys }
}

pub(super) const CHECK_TOOLS: &[CheckTool] = &[
    define_tool(&["npm", "pnpm", "yarn", "bun"], &[".npmrc", ".yarnrc", ".yarnrc.yml", "bunfig.toml"], &[]),
    define_tool(
        &["jest", "react-scripts"],
        &["jest.config.*", "jest.*.config.*", "jest.setup*", "jest-setup*", "jestSetup*", "setupTests.*"],
        &["jest"],
    ),
    define_tool(&["vitest"], &["vitest.config.*", "vitest.workspace.*", "vitest.setup.*", "vite.config.*"], &[]),
    define_tool(&["mocha"], &[".mocharc*"], &["mocha"]),
    define_tool(&["ava"], &["ava.config.*"], &["ava"]),
    define_tool(&["c8", "nyc"], &[".c8rc*", ".nycrc*"], &["c8", "nyc"]),
    define_tool(&["detox"], &[".detoxrc*", "detox.config.*"], &["detox"]),
    define_tool(&["playwright"], &["playwright.config.*"], &[]),
    // `expo lint` runs ESLint.
    define_tool(
        &["eslint", "expo"],
        &["eslint.config.*", ".eslintrc*", ".eslintignore", "eslint-suppressions.json"],
        &["eslintConfig", "eslintIgnore"],
    ),
    define_tool(&["tsc", "tsgo"], &["tsconfig*.json", "jsconfig.json"], &[]),
    define_tool(&["prettier"], &[".prettierrc*", "prettier.config.*", ".prettierignore"], &["prettier"]),
    define_tool(&["biome"], &["biome.json", "biome.jsonc"], &[]),
    define_tool(&["oxlint"], &[".oxlintrc*", "oxlint.config.*"], &[]),
    define_tool(&["stylelint"], &[".stylelintrc*", "stylelint.config.*", ".stylelintignore"], &["stylelint"]),
    define_tool(&["flow"], &[".flowconfig"], &[]),
    define_tool(&["knip"], &["knip.*", ".knip.*"], &["knip"]),
    define_tool(&["turbo"], &["turbo.json", "turbo.jsonc"], &[]),
    define_tool(&["nx"], &["nx.json", "project.json"], &["nx"]),
    define_tool(&["make"], &["Makefile", "makefile", "GNUmakefile", "*.mk"], &[]),
    define_tool(&["just"], &["justfile", "Justfile"], &[]),
    define_tool(&["flutter", "dart"], &["analysis_options.yaml", "dart_test.yaml"], &[]),
    define_tool(&["swiftlint"], &[".swiftlint.yml"], &[]),
    define_tool(&["xcodebuild"], &["*.xctestplan", "*.xcscheme"], &[]),
    define_tool(&["pytest"], &["pytest.ini", "conftest.py"], &[]),
];
