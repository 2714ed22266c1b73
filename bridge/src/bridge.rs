//! The apps that the tools can reach, and what is shared between them.

use std::collections::{BTreeMap, VecDeque};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use execbro_disk::Home;
use execbro_drivers::native::Os;
use execbro_resources::{FlowStep, Platform};
use parking_lot::Mutex;

use crate::app::App;
use crate::flow::{FlowSecrets, secret_names};
use crate::proof::{BaseProvider, ProofSession, WorktreeProvider};
use crate::redaction::Redactor;
use crate::screenshot::Screenshot;

/// What a Task's bridge is bound to. Its devices come with each launch.
pub struct TaskScope {
    pub worktree: PathBuf,
    /// The directory for flows, screenshots and logs.
    pub report_directory: PathBuf,
    pub sign_in: Vec<FlowStep>,
    /// The Repo's env file.
    pub variables: BTreeMap<String, String>,
    pub flow_secrets: FlowSecrets,
    /// The timeout for a native app to connect to its Metro.
    pub connect_timeout: Duration,
    pub base_provider: Box<dyn BaseProvider>,
    /// `None` if the proof may not run early.
    pub worktree_provider: Option<Box<dyn WorktreeProvider>>,
    /// The directory of the base commits' evidence, which all Tasks share.
    pub evidence_cache: PathBuf,
}

#[derive(Clone)]
pub(crate) enum BridgeScope {
    Task(Arc<TaskScope>),
    /// With the values that a replayed sign-in may type.
    Standalone(Home, BTreeMap<String, String>),
}

pub struct Bridge {
    pub(crate) scope: BridgeScope,
    pub(crate) redactor: Arc<Redactor>,
    pub(crate) apps: Mutex<Vec<Arc<App>>>,
    /// The latest screenshots, each with its number and what it shows.
    pub(crate) screenshots: Mutex<VecDeque<(usize, String, Screenshot)>>,
    pub(crate) proof_session: ProofSession,
    /// Serializes calls, since concurrent input on one screen would conflict.
    call_lock: Mutex<()>,
    is_cancelled: Mutex<Arc<AtomicBool>>,
}

pub(crate) fn to_platform(os: Os) -> Platform {
    match os {
        Os::Ios => Platform::Ios,
        Os::Android => Platform::Android,
    }
}

impl Bridge {
    /// For any MCP client. It connects to nothing until it is asked to.
    pub fn standalone(home: Home, sign_in_secrets: BTreeMap<String, String>) -> Self {
        let redactor = Redactor::default();
        sign_in_secrets.iter().for_each(|(name, value)| redactor.register_secret(name, value));
        Self::new(BridgeScope::Standalone(home, sign_in_secrets), redactor.into())
    }

    pub fn for_task(task: TaskScope) -> Self {
        let redactor = Redactor::default();
        redactor.register_variables(&task.variables);
        // These are secret even when they are short.
        let typed_secrets = secret_names(&task.sign_in).filter_map(|name| task.variables.get_key_value(name));
        typed_secrets
            .filter(|(_, value)| (4..8).contains(&value.len()))
            .for_each(|(name, value)| redactor.register_secret(name, value));
        Self::new(BridgeScope::Task(Arc::new(task)), redactor.into())
    }

    /// Returns a bridge with the same scope and secrets, and with apps and calls of its own.
    pub(crate) fn create_sibling(&self) -> Self {
        Self::new(self.scope.clone(), self.redactor.clone())
    }

    fn new(scope: BridgeScope, redactor: Arc<Redactor>) -> Self {
        let (apps, screenshots, proof_session, call_lock, is_cancelled) = Default::default();
        Self { scope, redactor, apps, screenshots, proof_session, call_lock, is_cancelled }
    }

    /// Returns the value of each `[secret:NAME]` that a flow file may contain.
    pub(crate) fn load_flow_secrets(&self) -> BTreeMap<String, String> {
        match &self.scope {
            BridgeScope::Task(task) => task.flow_secrets.load_values(),
            BridgeScope::Standalone(_, secrets) => secrets.clone(),
        }
    }

    pub(crate) fn task(&self) -> Option<&TaskScope> {
        if let BridgeScope::Task(task) = &self.scope { Some(task) } else { None }
    }

    pub(crate) fn require_task(&self) -> Result<&TaskScope> {
        self.task().context("this bridge does not belong to a Task")
    }

    pub(crate) fn apps(&self) -> Vec<Arc<App>> {
        self.apps.lock().clone()
    }

    pub(crate) fn connect_timeout(&self) -> Duration {
        self.task().map_or(Duration::from_mins(1), |task| task.connect_timeout)
    }

    /// Runs `operation` while holding `call_lock`. Its waits end early when `is_cancelled` is set.
    pub(crate) fn run_exclusive<T>(
        &self,
        is_cancelled: Arc<AtomicBool>,
        operation: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let _guard = self.call_lock.lock();
        *self.is_cancelled.lock() = is_cancelled;
        self.sleep_unless_cancelled(Duration::ZERO).and_then(|()| operation())
    }

    /// Returns the flag that cancels the current call.
    pub(crate) fn get_cancel_flag(&self) -> Arc<AtomicBool> {
        self.is_cancelled.lock().clone()
    }

    pub(crate) fn sleep_unless_cancelled(&self, duration: Duration) -> Result<()> {
        ensure!(!self.is_cancelled.lock().load(Ordering::Relaxed), "nobody waits for the answer any more");
        std::thread::sleep(duration);
        Ok(())
    }
}
