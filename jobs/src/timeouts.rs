//! How long each job may run.

use std::time::Duration;

use execbro_drivers::runs::SERVICE_TIMEOUT;
use execbro_resources::Task;

use super::{DeviceJob, Job};

const MIN_SAVE_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_SAVE_TIMEOUT: Duration = Duration::from_mins(10);
/// Added to a Task's `timeout` for its jobs, so that the Task's own limit applies first while a controller runs.
const TASK_TIMEOUT_MARGIN: Duration = Duration::from_mins(1);
/// As [`TASK_TIMEOUT_MARGIN`], for the runs that last while the Task's clock is stopped or its `timeout` is raised.
const SERVICE_TIMEOUT_MARGIN: Duration = Duration::from_hours(24);

/// Returns the timeout of the agent, Metro and the bridge of `task`.
pub(crate) fn compute_service_timeout(task: &Task) -> Duration {
    task.spec.timeout().0.saturating_add(SERVICE_TIMEOUT_MARGIN)
}

fn compute_save_timeout(task: &Task) -> Duration {
    task.spec.timeout().0.clamp(MIN_SAVE_TIMEOUT, MAX_SAVE_TIMEOUT)
}

impl Job {
    pub(super) fn get_timeout(&self) -> Duration {
        match self {
            Self::Prepare(task)
            | Self::Update(task)
            | Self::Commit(task)
            | Self::Checks(task)
            | Self::ResolveBuilds(task)
            | Self::PrewarmBundles(task)
            | Self::BaseMetro(task)
            | Self::BaseBuild(task)
            | Self::LaunchApp(task, _)
            | Self::Deliver(task) => task.spec.timeout().0.saturating_add(TASK_TIMEOUT_MARGIN),
            Self::Bridge(task) => compute_service_timeout(task),
            Self::Snapshot(task) | Self::Save(task) => compute_save_timeout(task),
            Self::FindEdits(..) => Duration::from_secs(30),
            Self::Preflight(_) | Self::DraftReport(_) => Duration::from_mins(5),
            Self::Device(_, DeviceJob::Release { .. } | DeviceJob::ShutDown { .. }) => Duration::from_mins(10),
            Self::Checkpoint(..) | Self::DeleteCheckpoints => Duration::from_mins(15),
            Self::SyncTickets(_) | Self::PollPullRequests(_) => Duration::from_mins(15),
            Self::Report(_) => Duration::from_mins(30),
            Self::CleanCaches(_) => Duration::from_hours(1),
            // It may have to clone.
            Self::Sync(..) => Duration::from_hours(2),
            Self::Build(..) => Duration::from_hours(4),
            // A boot becomes the emulator, and has a deadline of its own. An Operation can be a development server.
            Self::RecordBrowser(..)
            | Self::RunOperation(..)
            | Self::Device(_, DeviceJob::Watch { .. } | DeviceJob::Boot { .. } | DeviceJob::Record { .. }) => {
                SERVICE_TIMEOUT
            }
        }
    }
}
