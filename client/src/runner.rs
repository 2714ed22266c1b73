//! execbro-runner's view of Tasks: four buckets, `clean`, and retry under a new id.

use std::collections::BTreeMap;

use anyhow::{Result, anyhow, ensure};
use execbro_disk::ignore_missing;
use execbro_resources::{
    IMPORTED_ANNOTATION, ImportedState, Manifest, Metadata, PROMPT_FILE_ANNOTATION, Phase, RETRY_OF_ANNOTATION,
    RepoSpec, Summary, Task, TaskSpec, slugify_name,
};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::Client;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Bucket {
    Inbox,
    Running,
    Done,
    Failed,
}

impl Bucket {
    pub const ALL: [Self; 4] = [Self::Inbox, Self::Running, Self::Done, Self::Failed];

    pub fn from_task(task: &Task) -> Self {
        match task.status.phase {
            Phase::Succeeded => Self::Done,
            Phase::Failed | Phase::Cancelled => Self::Failed,
            _ if task.status.started_at.is_some() => Self::Running,
            _ => Self::Inbox,
        }
    }
}

/// For an imported Task, the creation time in execbro-runner.
pub fn get_creation_time(task: &Task) -> Option<Timestamp> {
    ImportedState::from_metadata(&task.metadata)
        .and_then(|imported_state| imported_state.created_at)
        .or(task.metadata.creation_timestamp)
}

impl Client {
    /// execbro-runner's descriptor, with our phase and reason added.
    pub fn build_descriptor(&self, task: &Task) -> Value {
        let spec = &task.spec;
        let status = &task.status;
        let bucket = Bucket::from_task(task);
        let path = self
            .store
            .find::<RepoSpec>(&spec.repo)
            .ok()
            .flatten()
            .map(|repo| repo.status.path.unwrap_or(repo.spec.path));
        let mut descriptor = json!({
            "id": task.name(),
            "title": spec.title(),
            "promptFile": task.metadata.annotations.get(PROMPT_FILE_ANNOTATION),
            "repo": path.map_or_else(|| json!(spec.repo), |path| json!(path)),
            "baseBranch": status.base_branch.as_ref().or(spec.base_branch.as_ref()),
            "devices": spec.devices,
            "dependsOn": spec.depends_on,
            "createdAt": get_creation_time(task),
            "status": if bucket == Bucket::Inbox { "queued".to_owned() } else { bucket.to_string() },
            "parallel": spec.parallel,
            "forceRebuild": spec.force_rebuild,
            "forceDevice": spec.force_device,
            "eagerDevice": spec.eager,
            "claudeSessionId": status.session_id,
            "assignedMetroPort": status.metro_port,
            "assignedSlotIds": Vec::from_iter(status.devices.iter().map(|device| &device.slot)),
            "retryOf": task.metadata.annotations.get(RETRY_OF_ANNOTATION),
            "resolution": status.resolution,
            "branch": status.branch,
            "phase": status.phase,
            "reason": status.reason,
            "message": status.message,
        });
        descriptor.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| !value.is_null()));
        descriptor
    }

    /// Queues a Task as `YYYY-MM-DD-HHMMSS-<hint>`, and returns that name.
    pub fn submit_with_timestamp(&self, hint: &str, metadata: &Metadata, spec: &TaskSpec) -> Result<String> {
        let stem = format!("{}-{}", Timestamp::now().strftime("%Y-%m-%d-%H%M%S"), slugify_name(hint, 60));
        for name in execbro_resources::generate_numbered_names(&stem) {
            if self.store.create(
                &Manifest::new(&name, spec).map_err(|cause| anyhow!(cause))?.with_labels_of(metadata).without_source(),
            )? {
                return Ok(name);
            }
        }
        unreachable!("the names never run out")
    }

    /// Deletes the Task, which stops it and saves its work, and removes an ended one's log. The branch stays.
    pub fn clean_task(&self, task: &Task) -> Result<()> {
        self.clean_tasks(std::slice::from_ref(task)).remove(0)
    }

    /// As [`Self::clean_task`] for each of `tasks`, in one write to the store.
    pub fn clean_tasks(&self, tasks: &[Task]) -> Vec<Result<()>> {
        let identify_task =
            |task: &Task| (task.key(), Summary { uid: task.metadata.uid.clone(), ..Summary::default() });
        let results = self.delete(&Vec::from_iter(tasks.iter().map(identify_task)), false);
        let remove_log = |(task, result): (&Task, Result<_>)| {
            result?;
            if task.status.is_complete() {
                ignore_missing(std::fs::remove_file(self.home.transcript(task.name())))?;
            }
            Ok(())
        };
        tasks.iter().zip(results).map(remove_log).collect()
    }

    /// Queues a failed Task again under a new name, which is returned, and removes the original with its log and report.
    pub fn retry_as_new(&self, task: &Task) -> Result<String> {
        ensure!(
            Bucket::from_task(task) == Bucket::Failed,
            "{} has not failed, so there is nothing to retry",
            task.key()
        );
        self.check_editable(
            &Manifest::new(task.name(), &task.spec).map_err(|cause| anyhow!(cause))?.with_labels_of(&task.metadata),
        )?;
        let mut annotations: BTreeMap<String, String> = task.metadata.annotations.clone();
        annotations.remove(IMPORTED_ANNOTATION);
        annotations.insert(RETRY_OF_ANNOTATION.to_owned(), task.name().to_owned());
        let metadata = Metadata { annotations, labels: task.metadata.labels.clone(), ..Metadata::default() };
        let hint = task.name().trim_start_matches(|c: char| c.is_ascii_digit() || c == '-');
        let name = self.submit_with_timestamp(hint, &metadata, &task.spec)?;
        self.clean_task(task)?;
        ignore_missing(std::fs::remove_dir_all(self.home.report(task.name())))?;
        Ok(name)
    }
}
