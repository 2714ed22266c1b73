use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

/// The state directory. Every path that two crates share is named here.
///
/// Object names never start with a dot, so dotted entries cannot collide with them.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Home(PathBuf);

impl Home {
    pub const ENV_VARIABLE: &str = "EXECBRO_HOME";

    /// Opens `$EXECBRO_HOME`, or `~/.execbro`.
    pub fn from_env() -> Result<Self> {
        let configured_path = std::env::var_os(Self::ENV_VARIABLE).filter(|value| !value.is_empty());
        Self::open(&expand_tilde(Path::new(&configured_path.unwrap_or_else(|| "~/.execbro".into()))))
    }

    /// Opens a state directory, creating it readable by its owner alone.
    pub fn open(root: &Path) -> Result<Self> {
        let create = || {
            DirBuilder::new().recursive(true).mode(0o700).create(root)?;
            let home = Self(root.canonicalize()?);
            // Only on first use: a missing `resources` directory must not be recreated empty, which would delete every
            // object.
            if !home.status().exists() {
                std::fs::create_dir_all(home.resources())?;
                std::fs::create_dir_all(home.status())?;
            }
            std::fs::create_dir_all(home.generated())?;
            std::fs::create_dir_all(home.locks())?;
            std::io::Result::Ok(home)
        };
        create().with_context(|| format!("cannot open the state directory {}", root.display()))
    }

    pub fn root(&self) -> &Path {
        &self.0
    }

    pub fn resources(&self) -> PathBuf {
        self.0.join("resources")
    }

    pub fn generated(&self) -> PathBuf {
        self.0.join("generated")
    }

    pub fn status(&self) -> PathBuf {
        self.0.join("status")
    }

    /// The JSON Schema of `kind`, for editors. Files that commands write refer to it.
    pub fn schema(&self, kind: &str) -> PathBuf {
        self.0.join("schemas").join(format!("{kind}.json"))
    }

    /// The clones of Repos that have a `url`. They hold the Tasks' branches.
    pub fn clones(&self) -> PathBuf {
        self.0.join("clones")
    }

    /// The read cache for `subject`.
    pub fn index(&self, subject: &str) -> PathBuf {
        self.cache().join("index").join(subject)
    }

    pub fn templates(&self) -> PathBuf {
        self.0.join("templates")
    }

    /// execbro-runner's queue, which is only ever read.
    pub fn legacy_queue(&self) -> PathBuf {
        self.0.join("queue")
    }

    pub fn legacy_worker_pid(&self) -> PathBuf {
        self.0.join("worker.pid")
    }

    /// Records the entries imported from execbro-runner.
    pub fn import_record(&self) -> PathBuf {
        self.status().join("imported.json")
    }

    pub fn config(&self) -> PathBuf {
        self.0.join("config.json")
    }

    pub fn dashboard_token(&self) -> PathBuf {
        self.0.join("dashboard-token")
    }

    /// Has a directory per Task name, with the digests of its secrets and the secrets of its replies and flows.
    pub fn secret_stores(&self) -> PathBuf {
        self.0.join("runs/secrets")
    }

    pub fn last_good_config(&self) -> PathBuf {
        self.cache().join("config.json")
    }

    pub fn worktrees(&self) -> PathBuf {
        self.0.join("worktrees")
    }

    pub fn worktree(&self, task: &str) -> PathBuf {
        self.worktrees().join(task)
    }

    /// Git-ignored files that the agent of `task` created, which cannot be committed.
    pub fn retained_files(&self, task: &str) -> PathBuf {
        self.0.join("kept").join(task)
    }

    pub fn logs(&self) -> PathBuf {
        self.0.join("logs")
    }

    pub fn transcript(&self, task: &str) -> PathBuf {
        self.logs().join(format!("{task}.jsonl"))
    }

    pub fn controller_log(&self) -> PathBuf {
        self.logs().join("controller.log")
    }

    pub fn dashboard_log(&self) -> PathBuf {
        self.logs().join("dashboard.log")
    }

    pub fn reports(&self) -> PathBuf {
        self.0.join("reports")
    }

    pub fn report(&self, task: &str) -> PathBuf {
        self.reports().join(task)
    }

    pub fn task_report(&self, task: &str) -> PathBuf {
        self.report(task).join("task-report.md")
    }

    /// The output of one of a Task's helpers, such as `metro` or `checks`.
    pub fn task_log(&self, task: &str, source: &str) -> PathBuf {
        self.report(task).join("logs").join(format!("{source}.log"))
    }

    /// Contains one directory of supervised runs per owner.
    pub fn runs(&self) -> PathBuf {
        self.0.join("runs/owners")
    }

    /// The runs that the controller has as a member of a fleet.
    pub fn fleet_runs(&self) -> PathBuf {
        self.0.join("runs/fleet")
    }

    /// Distinguishes this state directory from another that uses the same host name.
    pub fn host_identity(&self) -> PathBuf {
        self.0.join("host-identity")
    }

    pub fn ledger(&self) -> PathBuf {
        self.0.join("runs/ledger.json")
    }

    /// Contains `execbro`, and is prepended to every agent's `PATH`.
    pub fn bin(&self) -> PathBuf {
        self.0.join("runs/bin")
    }

    fn locks(&self) -> PathBuf {
        self.0.join("runs/locks")
    }

    pub fn lock(&self, name: &str) -> PathBuf {
        self.locks().join(name)
    }

    pub fn controller_lock(&self) -> PathBuf {
        self.lock("controller")
    }

    /// Held by `execbro attach` while a user is attached to the Task's session.
    pub fn attach_lock(&self, uid: &str) -> PathBuf {
        self.lock(&format!("attach-{uid}"))
    }

    pub fn cache(&self) -> PathBuf {
        self.0.join("cache")
    }

    pub fn metro_caches(&self) -> PathBuf {
        self.cache().join("metro")
    }

    /// Prewarmed checkouts, by repository.
    pub fn checkouts(&self) -> PathBuf {
        self.cache().join("checkouts")
    }

    /// What flows and routes showed on base commits.
    pub fn base_evidence(&self) -> PathBuf {
        self.cache().join("base-evidence")
    }

    /// Native builds, by key.
    pub fn builds(&self) -> PathBuf {
        self.cache().join("builds")
    }

    /// Records which app a Task launched on the device of `slot`, until the device is cleaned up.
    pub fn launched_app(&self, slot: &str) -> PathBuf {
        self.0.join("runs/launched").join(format!("{slot}.json"))
    }

    pub fn operation_log(&self, operation: &str) -> PathBuf {
        self.logs().join("operations").join(format!("{operation}.log"))
    }

    /// The head and tail of each output stream of `operation`.
    pub fn operation_output(&self, operation: &str) -> PathBuf {
        self.operation_log(operation).with_extension("json")
    }

    /// The environment of the process that applied `operation`, stored until the Operation ends.
    pub fn operation_environment(&self, operation: &str) -> PathBuf {
        self.0.join("runs/environments").join(operation)
    }

    pub fn plans(&self) -> PathBuf {
        self.cache().join("plans")
    }

    /// Touched each time that `retentionDays` has been applied.
    pub fn last_expiry_marker(&self) -> PathBuf {
        self.cache().join("expired")
    }

    /// Exists while no controller runs because the last one had nothing left to do.
    pub fn idle_exit_marker(&self) -> PathBuf {
        self.cache().join("idle-exit")
    }

    pub fn trash(&self) -> PathBuf {
        self.cache().join("trash")
    }

    pub fn demos(&self) -> PathBuf {
        self.0.join("demo")
    }
}

/// Reads a leading `~` as the user's home directory.
pub fn expand_tilde(path: &Path) -> PathBuf {
    match (path.strip_prefix("~"), std::env::home_dir()) {
        (Ok(relative_path), Some(home)) => home.join(relative_path),
        _ => path.to_owned(),
    }
}
