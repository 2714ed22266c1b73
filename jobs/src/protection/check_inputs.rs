//! Follows the Repo's check commands through package scripts and shell scripts to the inputs that define them.
//! It over-approximates: a script name counts in every package.json of the repository.

use std::collections::BTreeSet;
use std::path::{Component, Path, PathBuf};

use anyhow::Result;
use serde_json::Value;

use super::patterns::{CHECK_TOOLS, CheckTool};
use super::{FileTree, MANIFEST_FILE};

/// After one of these, any argument may name a package script.
const SCRIPT_RUNNERS: &[&str] =
    &["npm", "pnpm", "yarn", "bun", "turbo", "nx", "lerna", "run-s", "run-p", "npm-run-all", "concurrently", "--run"];
/// After one of these, the next argument that is not an option is a file that it executes.
const INTERPRETERS: &[&str] = &[
    "sh",
    "bash",
    "zsh",
    "source",
    ".",
    "node",
    "tsx",
    "ts-node",
    "bun",
    "zx",
    "python",
    "python3",
    "ruby",
    "exec",
    "env",
    "time",
    "if",
    "then",
    "else",
    "do",
    "!",
    "cross-env",
];
const CONFIG_OPTIONS: &[&str] = &["--config", "--project", "--ignore-path", "--require", "--import"];
/// These name a configuration file only after a known tool: `grep -c` does not.
const SHORT_CONFIG_OPTIONS: &[&str] = &["-c", "-p"];

#[derive(Default)]
pub(super) struct CheckInputs {
    pub tools: BTreeSet<&'static CheckTool>,
    /// Relative to the repository's root.
    pub files: BTreeSet<PathBuf>,
    /// A trailing `*` matches any suffix.
    script_patterns: BTreeSet<String>,
}

pub(super) fn list_script_names(manifest: &Value) -> impl Iterator<Item = &str> {
    manifest["scripts"].as_object().into_iter().flat_map(|scripts| scripts.keys()).map(String::as_str)
}

fn resolve_path(directory: &Path, word: &str) -> PathBuf {
    let mut path = directory.to_owned();
    for component in Path::new(word).components() {
        match component {
            Component::Normal(name) => path.push(name),
            Component::ParentDir => drop(path.pop()),
            _ => {}
        }
    }
    path
}

fn get_parent(path: &Path) -> &Path {
    path.parent().unwrap_or(Path::new(""))
}

fn is_shell_script(path: &Path, text: &str) -> bool {
    let first_line = text.lines().next().unwrap_or_default();
    path.extension().is_some_and(|extension| extension == "sh")
        || path.ends_with("Makefile")
        || (first_line.starts_with("#!") && first_line.contains("sh"))
}

impl CheckInputs {
    pub fn collect(checks: &[String], base: &dyn FileTree) -> Result<Self> {
        let mut inputs = Self::default();
        checks.iter().for_each(|check| inputs.scan_script(check, Path::new("")));
        if checks.is_empty() {
            return Ok(inputs);
        }
        let mut package_scripts = Vec::new();
        for path in base.list_paths().into_iter().filter(|path| path.ends_with(MANIFEST_FILE)) {
            let manifest = base.read_json(path)?;
            for name in list_script_names(&manifest) {
                let script = manifest["scripts"][name].as_str().unwrap_or_default();
                package_scripts.push((name.to_owned(), script.to_owned(), get_parent(path)));
            }
        }
        let mut scanned_files = BTreeSet::new();
        loop {
            if let Some(index) = package_scripts.iter().position(|(name, ..)| inputs.uses_script(name)) {
                let (_, script, directory) = package_scripts.swap_remove(index);
                inputs.scan_script(&script, directory);
                continue;
            }
            let Some(path) = inputs.files.difference(&scanned_files).next().cloned() else { return Ok(inputs) };
            if let Some(script) = base.read_text(&path)?.filter(|text| is_shell_script(&path, text)) {
                // Its relative paths start at the working directory, or at its own after `dirname "$0"`.
                get_parent(&path).ancestors().for_each(|directory| inputs.scan_script(&script, directory));
            }
            scanned_files.insert(path);
        }
    }

    /// Package managers also run a script's `pre` and `post` scripts.
    pub fn uses_script(&self, name: &str) -> bool {
        let candidates = [Some(name), name.strip_prefix("pre"), name.strip_prefix("post")];
        candidates.into_iter().flatten().any(|name| {
            let matches = |pattern: &String| {
                pattern
                    .split_once('*')
                    .map_or(pattern == name, |(prefix, _)| !prefix.is_empty() && name.starts_with(prefix))
            };
            self.script_patterns.iter().any(matches)
        })
    }

    fn scan_script(&mut self, script: &str, directory: &Path) {
        let mut directory = directory.to_owned();
        let lines = script.lines().filter(|line| !line.trim_start().starts_with('#'));
        for command in lines.flat_map(|line| line.split([';', '&', '|', '(', ')', '`'])) {
            let message = Vec::from_iter(command.split_whitespace().map(|word| word.trim_matches(['"', '\'', '@'])));
            match message.as_slice() {
                ["cd", target] if !target.contains('$') => directory = resolve_path(&directory, target),
                message => self.scan_command(message, &directory),
            }
        }
    }

    fn scan_command(&mut self, message: &[&str], directory: &Path) {
        let mut expects_file = true;
        let mut follows_runner = false;
        let mut follows_tool = false;
        for (index, word) in message.iter().copied().enumerate() {
            let program = word.rsplit('/').next().unwrap_or(word).split('@').next().unwrap_or(word);
            if let Some(tool) = CHECK_TOOLS.iter().find(|tool| tool.programs.contains(&program)) {
                self.tools.insert(tool);
                follows_tool = true;
            }
            if program == "make" {
                self.files.insert(directory.join("Makefile"));
            }
            if word.starts_with('-') {
                let (option, value) =
                    word.split_once('=').unwrap_or((word, message.get(index + 1).copied().unwrap_or_default()));
                if CONFIG_OPTIONS.contains(&option) || (follows_tool && SHORT_CONFIG_OPTIONS.contains(&option)) {
                    self.add_file(value, directory);
                }
            } else if !word.contains('=') {
                if expects_file {
                    self.add_file(word, directory);
                }
                if follows_runner {
                    let name = word.strip_prefix("npm:").unwrap_or(word);
                    self.script_patterns.insert(if name == "t" { "test" } else { name }.to_owned());
                }
                expects_file = INTERPRETERS.contains(&program) && (expects_file || program != ".");
            }
            follows_runner |= SCRIPT_RUNNERS.contains(&program);
        }
    }

    fn add_file(&mut self, word: &str, directory: &Path) {
        // `$ROOT/scripts/check.sh` is taken as `scripts/check.sh`.
        let word = word.split_once('/').filter(|(prefix, _)| prefix.starts_with('$')).map_or(word, |(_, path)| path);
        self.files.insert(resolve_path(directory, word));
    }
}
