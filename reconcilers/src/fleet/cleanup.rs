//! Deleting the checkpoints that no host needs any more. Each request is a file, which outlives its Task and a restart.

use std::time::{Duration, Instant};

use anyhow::Result;
use execbro_controller::Requeue;
use execbro_disk::{Durability, write_json};
use execbro_drivers::runs::RunState;
use execbro_drivers::tree;
use execbro_jobs::get_checkout_path;
use execbro_jobs::{self as jobs, CheckpointCleanup, Job, Outcome};
use execbro_resources::{MIRROR_LABEL, RepoSpec, Task, TaskSpec, TaskStatus};

use super::Member;
use super::checkpoint::format_ref_prefix;
use crate::{ReconcileKey, converge, housekeeping};

const RUN_NAME: &str = "delete-checkpoints";
const RETRY_DELAY: Duration = Duration::from_mins(5);

impl Member {
    /// Call it before `status` is recorded for `task`.
    pub(super) fn update_cleanup_request(&self, task: &Task, copy: &Task, status: &TaskStatus) -> Result<()> {
        if !status.is_complete() {
            return tree::remove(&CheckpointCleanup::get_path(&self.local.home, &task.metadata.uid));
        }
        if task.status.is_complete() {
            return Ok(());
        }
        let is_on_remote_branch = status.is_delivered_beyond_branch();
        // The branch could be squashed and deleted before a dependent starts.
        let has_dependents = self
            .cluster
            .cache
            .lock()
            .tasks
            .values()
            .any(|other| other.depends_on.iter().any(|name| name == task.name()));
        let retained = status.placement.checkpoint.as_ref().filter(|_| !is_on_remote_branch || has_dependents);
        self.request_cleanup(copy, status.placement.epoch, retained.map(|checkpoint| checkpoint.r#ref.clone()))
    }

    /// If this host has a copy of a deleted Task `name`, requests the deletion of all its checkpoints. `current` is the
    /// fleet's Task of that name.
    pub(super) fn request_cleanup_if_deleted(&self, name: &str, current: Option<&Task>) -> Result<()> {
        let current_uid = current.map(|task| &task.metadata.uid);
        match self.local.store.find::<TaskSpec>(name)? {
            Some(copy) if copy.metadata.labels.get(MIRROR_LABEL) != current_uid && !copy.is_deleting() => {
                self.delete_secrets(&copy)?;
                self.request_cleanup(&copy, u32::MAX, None)
            }
            _ => Ok(()),
        }
    }

    fn request_cleanup(&self, copy: &Task, max_epoch: u32, retained_ref: Option<String>) -> Result<()> {
        let Some(uid) = copy.metadata.labels.get(MIRROR_LABEL).filter(|_| self.is_copy(&copy.key(), &copy.metadata))
        else {
            return Ok(());
        };
        let home = &self.local.home;
        let repo = match &copy.status.progress.resolved_spec {
            Some(resolved_spec) => Some(resolved_spec.repo.clone()),
            None => self.local.store.find::<RepoSpec>(&copy.spec.repo)?.map(|repo| repo.spec),
        };
        let Some(repo) = repo else { return Ok(()) };
        let ref_prefix = format_ref_prefix(copy.name(), uid);
        let request =
            CheckpointCleanup { clone_path: get_checkout_path(&repo, home), ref_prefix, max_epoch, retained_ref };
        fs_err::create_dir_all(CheckpointCleanup::get_directory(home))?;
        write_json(&CheckpointCleanup::get_path(home, uid), &request, Durability::Unsynced)?;
        self.cluster.queue.add(ReconcileKey::Housekeeping);
        Ok(())
    }

    /// Runs the job while there are requests.
    pub(super) fn run_cleanup(&self) -> Result<Requeue> {
        let runs = self.cluster.runs.list_run_states(housekeeping::OWNER)?;
        let mut failed_at = self.cleanup_failed_at.lock();
        let has_requests = !CheckpointCleanup::list_paths(&self.local.home).is_empty();
        let delay = match runs.get(RUN_NAME) {
            Some(RunState::Ended(_)) => {
                let outcome = jobs::read_outcome(&self.cluster.runs.get_run(housekeeping::OWNER, RUN_NAME));
                if let Some(Outcome::Failed(cause)) = &outcome {
                    tracing::warn!("checkpoints could not be deleted: {cause}");
                }
                *failed_at = (outcome != Some(Outcome::Done)).then(Instant::now);
                Some(Duration::ZERO)
            }
            Some(_) => None,
            None => failed_at.and_then(|time| RETRY_DELAY.checked_sub(time.elapsed())).filter(|_| has_requests),
        };
        let is_desired = delay.is_none() && (has_requests || runs.contains_key(RUN_NAME));
        let steps = converge::plan_steps(Vec::from_iter(is_desired.then(|| (RUN_NAME.to_owned(), ()))), &runs);
        converge::apply_steps(&self.cluster, (housekeeping::OWNER, &ReconcileKey::Housekeeping), steps, |run, ()| {
            Job::DeleteCheckpoints.into_process_spec(&*self.cluster, run, run.file_path("log"))
        })?;
        Ok(delay.map_or(Requeue::Idle, Requeue::After))
    }
}
