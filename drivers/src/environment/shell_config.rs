//! mise and direnv, which configure the user's shell per directory. Both trust a config file by its path, so a
//! worktree's copy is loaded only if it equals the one that the user trusts in the checkout.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use execbro_disk::read_json;
use strum::VariantArray;

use super::dotenv::Variables;
use crate::diagnostic::{Diagnostic, DiagnosticKind};
use crate::shell::{self, Environment};

/// In order of precedence.
pub const MISE_CONFIG_FILES: [&str; 8] = [
    "mise.local.toml",
    ".mise.local.toml",
    "mise.toml",
    ".mise.toml",
    "mise/config.toml",
    ".mise/config.toml",
    ".config/mise.toml",
    ".config/mise/config.toml",
];
pub const DIRENV_CONFIG_FILE: &str = ".envrc";

const MISE_TRUST_VARIABLE: &str = "MISE_TRUSTED_CONFIG_PATHS";
const STATUS_TIMEOUT: Duration = Duration::from_secs(30);
/// An `.envrc` may build a Nix shell.
const EXPORT_TIMEOUT: Duration = Duration::from_mins(10);

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::VariantArray, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
enum Tool {
    Mise,
    Direnv,
}

impl Tool {
    fn config_files(self) -> &'static [&'static str] {
        match self {
            Self::Mise => &MISE_CONFIG_FILES,
            Self::Direnv => &[DIRENV_CONFIG_FILE],
        }
    }

    fn run(self, arguments: &[&str], directory: &Path, timeout: Duration, environment: &Environment) -> Result<String> {
        let mut command = environment.build_command(<&str>::from(self), directory);
        // The controller may have been started in a directory that direnv had loaded.
        for name in ["DIRENV_DIFF", "DIRENV_DIR", "DIRENV_FILE", "DIRENV_WATCHES"] {
            command.env_remove(name);
        }
        shell::run_with_timeout(command.args(arguments).env("MISE_OFFLINE", "1"), "", timeout)
    }

    /// Fails unless the tool loads its config in `directory`, which is in the user's checkout.
    fn check_trust(self, directory: &Path, environment: &Environment) -> Result<()> {
        match self {
            Self::Mise => self.run(&["bin-paths"], directory, STATUS_TIMEOUT, environment).map(drop),
            Self::Direnv => {
                let status = self.run(&["status"], directory, STATUS_TIMEOUT, environment)?;
                // direnv 2.33 replaced the boolean with a number.
                let is_allowed =
                    status.lines().any(|line| ["Found RC allowed true", "Found RC allowed 0"].contains(&line));
                ensure!(is_allowed, "it is not allowed; run `direnv allow` there");
                Ok(())
            }
        }
    }

    /// Whether one of `scripts`, or a shim on `PATH`, runs the tool.
    fn is_required(self, scripts: &[&str], environment: &Environment) -> bool {
        let program = <&str>::from(self);
        let is_shim_directory = |directory: PathBuf| {
            let target = directory.join("node").read_link();
            directory.ends_with("mise/shims") || target.is_ok_and(|target| target.ends_with(program))
        };
        scripts.iter().flat_map(|script| script.split(|c: char| !c.is_alphanumeric())).any(|word| word == program)
            || (self == Self::Mise && std::env::split_paths(&environment.build_search_path()).any(is_shim_directory))
    }
}

/// The config files that the user trusts, each with its tool and its directory relative to the root; outermost first.
pub struct TrustedConfigs(Vec<(Tool, PathBuf)>);

impl TrustedConfigs {
    /// Compares the configs in `root`, on the way to `package_directory`, with those in `checkout_root`. An untrusted
    /// config is skipped, as in the user's shell, unless one of `scripts` or a shim would fail without it.
    pub fn find(
        root: &Path,
        checkout_root: &Path,
        package_directory: &Path,
        scripts: &[&str],
        environment: &Environment,
    ) -> Result<Self, Diagnostic> {
        let mut configs = Vec::new();
        let directories = Vec::from_iter(package_directory.ancestors());
        for tool in Tool::VARIANTS {
            let program = <&str>::from(tool);
            for directory in directories.iter().rev() {
                let mut files = Vec::from_iter(tool.config_files().iter().map(|name| directory.join(name)));
                files.retain(|file| root.join(file).is_file());
                if files.is_empty() || environment.find_program(program).is_none() {
                    continue;
                }
                let is_modified = |file: &&PathBuf| {
                    std::fs::read(root.join(file)).ok() != std::fs::read(checkout_root.join(file)).ok()
                };
                let checkout_directory = checkout_root.join(directory);
                let message = match (tool.check_trust(&checkout_directory, environment), files.iter().find(is_modified))
                {
                    (Ok(()), None) => {
                        configs.push((*tool, directory.to_path_buf()));
                        continue;
                    }
                    (Ok(()), Some(file)) => format!(
                        "the base commit's {} differs from the one that {program} trusts in {}; commit that one, or \
                         check out the base commit's and trust it",
                        file.display(),
                        checkout_root.display()
                    ),
                    (Err(_), _) if !tool.is_required(scripts, environment) => continue,
                    (Err(error), _) => {
                        format!("{program} does not load {}: {error:#}", checkout_root.join(&files[0]).display())
                    }
                };
                let message = Vec::from_iter(message.split_whitespace()).join(" ");
                return Err(Diagnostic::new(DiagnosticKind::ToolConfigUnusable, message));
            }
        }
        Ok(Self(configs))
    }

    /// Trusts the copies of the configs in `worktree`, and returns the variables that they set.
    pub fn activate(&self, worktree: &Path, environment: &Environment) -> Result<Variables> {
        let mut variables = Variables::new();
        for (tool, directory) in &self.0 {
            if *tool == Tool::Direnv {
                tool.run(&["allow"], &worktree.join(directory), STATUS_TIMEOUT, environment)?;
                continue;
            }
            let inherited = environment.get(MISE_TRUST_VARIABLE);
            let paths = inherited.iter().flat_map(std::env::split_paths).chain([worktree.to_owned()]);
            variables.insert(MISE_TRUST_VARIABLE.into(), std::env::join_paths(paths)?.to_string_lossy().into_owned());
        }
        self.export_variables(worktree, variables, environment)
    }

    /// Adds to `variables` those that the configs in `root` set. The tools must already trust them.
    pub fn export_variables(
        &self,
        root: &Path,
        mut variables: Variables,
        environment: &Environment,
    ) -> Result<Variables> {
        for tool in Tool::VARIANTS {
            let Some((_, directory)) = self.0.iter().rfind(|(config_tool, _)| config_tool == tool) else { continue };
            let mut environment = environment.clone();
            apply_variables(variables.clone(), &mut environment);
            let arguments = if *tool == Tool::Mise { ["env", "--json"] } else { ["export", "json"] };
            let output = tool.run(&arguments, &root.join(directory), EXPORT_TIMEOUT, &environment)?;
            let exported: BTreeMap<String, Option<String>> = serde_json::from_str(&output)
                .with_context(|| format!("`{} {}` printed invalid JSON", <&str>::from(tool), arguments.join(" ")))?;
            let exported = exported.into_iter().filter(|(name, _)| !name.starts_with("DIRENV_"));
            variables.extend(exported.filter_map(|(name, value)| Some((name, value?))));
        }
        Ok(variables)
    }
}

/// Adds exported `variables` to `environment`. Those that locate programs apply to the agent too; the others are
/// treated like the `envFile`'s, which take precedence.
pub fn apply_variables(variables: Variables, environment: &mut Environment) {
    for (name, value) in variables {
        if ["PATH", MISE_TRUST_VARIABLE].contains(&name.as_str()) {
            environment.overrides.insert(name, Some(value.into()));
        } else if !environment.variables.contains_key(&name) {
            environment.add_variable(name, value);
        }
    }
}

/// The file that stores the exported variables of `worktree`. It is outside the worktree, where no agent can write.
pub fn get_variables_path(worktree: &Path) -> PathBuf {
    let mut name = OsStr::new(".").to_owned();
    name.push(worktree.file_name().unwrap_or_default());
    worktree.with_file_name(name).with_added_extension("variables")
}

/// Stores `variables` in a file that only the user can read.
pub fn save_variables(worktree: &Path, variables: &Variables) -> Result<()> {
    let path = get_variables_path(worktree);
    if variables.is_empty() {
        return crate::tree::remove(&path);
    }
    let mut file = tempfile::NamedTempFile::new_in(worktree.parent().context("the worktree has no parent")?)?;
    file.write_all(&serde_json::to_vec(variables)?)?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    Ok(())
}

pub fn load_variables(worktree: &Path) -> Result<Variables> {
    Ok(read_json(&get_variables_path(worktree))?.unwrap_or_default())
}
