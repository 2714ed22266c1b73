//! What a Task's bridge keeps for its proofs.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use execbro_resources::ObservedException;
use jiff::Timestamp;
use parking_lot::Mutex;

use super::early::EarlyProofState;
use crate::app::{App, DeviceState};
use crate::bridge::Bridge;
use crate::launch::LaunchRequest;
use crate::sources::symbolicate_error;

/// Fast Refresh may run a mix of old and new modules for this long after an edit.
const REFRESH_DELAY: Duration = Duration::from_secs(2);
const MAX_EXCEPTIONS: usize = 10;
const MAX_EXCEPTION_CHARS: usize = 1500;

#[derive(Default)]
pub(crate) struct ProofSession {
    /// The latest launch, and when it ended, or else began.
    pub launch: Mutex<Option<(Arc<LaunchRequest>, Instant)>>,
    /// Whether the app has started on the Task's worktree.
    pub has_launched: AtomicBool,
    /// Holds the journal of the base commit's apps, which the agent's tools do not show.
    pub base_device_state: Arc<DeviceState>,
    pub(super) early_state: Mutex<EarlyProofState>,
    /// As `base_device_state`, for the early proofs.
    pub early_device_state: Arc<DeviceState>,
    /// The app of the latest early proof.
    pub early_app: Mutex<Option<Arc<App>>>,
    /// Ends the background run that is in progress.
    is_background_cancelled: Mutex<Arc<AtomicBool>>,
    base_bridge: OnceLock<Box<Bridge>>,
    /// When each proof began and ended. The app's other exceptions are from the agent's use of it.
    pub(super) proof_periods: Mutex<Vec<(Timestamp, Timestamp)>>,
}

impl ProofSession {
    /// Returns the flag that [`Bridge::cancel_background_run`] sets.
    pub(super) fn begin_background_run(&self) -> Arc<AtomicBool> {
        let is_cancelled = Arc::<AtomicBool>::default();
        self.is_background_cancelled.lock().clone_from(&is_cancelled);
        is_cancelled
    }
}

impl Bridge {
    /// Returns the bridge that runs the base commit. It has its own call lock, so it can run beside the agent's calls.
    pub(super) fn get_base_bridge(&self) -> &Self {
        self.proof_session.base_bridge.get_or_init(|| Box::new(self.create_sibling()))
    }

    pub(super) fn cancel_background_run(&self) {
        self.proof_session.is_background_cancelled.lock().store(true, Ordering::Relaxed);
    }

    /// Lists what the app threw outside the proofs, after `last_edit_at`.
    pub(super) fn list_agent_exceptions(&self, last_edit_at: Timestamp) -> Vec<ObservedException> {
        let proof_periods = self.proof_session.proof_periods.lock().clone();
        let is_from_agent = |time: Timestamp| !proof_periods.iter().any(|(start, end)| (*start..=*end).contains(&time));
        let mut exceptions = Vec::<ObservedException>::new();
        for app in self.apps() {
            let errors = app.journal().app_errors.clone();
            let errors =
                errors.iter().filter(|error| error.time > last_edit_at + REFRESH_DELAY && is_from_agent(error.time));
            for error in errors {
                let headline = self.redactor.redact(error.data.lines().next().unwrap_or_default());
                let is_listed = exceptions.iter().any(|listed| listed.message.starts_with(&headline));
                if !is_listed && exceptions.len() < MAX_EXCEPTIONS {
                    let message = symbolicate_error(app.port, &error.data);
                    let message = self.redactor.redact_and_truncate(&message, MAX_EXCEPTION_CHARS);
                    exceptions.push(ObservedException { device: app.name.clone(), message });
                }
            }
        }
        exceptions
    }
}
