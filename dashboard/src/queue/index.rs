//! Every Task, sorted and already in JSON, so that a page costs the same however many there are.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;

use execbro_client::{Bucket, Client};
use execbro_resources::{Phase, SYNCED_FROM_LABEL, Task};
use jiff::Timestamp;
use serde_json::value::{RawValue, to_raw_value};

use super::card::{Card, Rank, Section};
use super::filter::{ResultFilter, TaskFilter, build_search_text};

/// Contains a digest of the `Idempotency-Key` header of the request that created the Task.
pub const IDEMPOTENCY_KEY_ANNOTATION: &str = "execbro.dev/idempotency-key";

pub struct Row {
    pub rank: Rank,
    pub repo: String,
    pub host: Option<String>,
    pub phase: Phase,
    pub cost_usd: f64,
    pub is_synced: bool,
    pub ended_at: Option<Timestamp>,
    pub depends_on: Vec<String>,
    pub idempotency_key: Option<String>,
    pub results: &'static [ResultFilter],
    pub search_text: String,
    /// Of every attempt.
    branches: Vec<String>,
    pub card: Box<RawValue>,
    pub descriptor: Box<RawValue>,
    groups: [TaskGroup; 2],
}

impl Row {
    pub fn from_task(task: &Task, client: &Client) -> serde_json::Result<Self> {
        Ok(Self {
            rank: Rank::from_task(task),
            repo: task.spec.repo.clone(),
            host: task.status.placement.host.clone(),
            phase: task.status.phase,
            cost_usd: task.status.spend.cost_usd,
            is_synced: task.metadata.labels.contains_key(SYNCED_FROM_LABEL),
            ended_at: task.status.ended_at,
            depends_on: task.spec.depends_on.clone(),
            idempotency_key: task.metadata.annotations.get(IDEMPOTENCY_KEY_ANNOTATION).cloned(),
            results: ResultFilter::list_for_task(task),
            search_text: build_search_text(task),
            branches: task.status.branch.iter().chain(&task.status.earlier_branches).cloned().collect(),
            card: to_raw_value(&Card::from_task(task, client))?,
            descriptor: to_raw_value(&client.build_descriptor(task))?,
            groups: [TaskGroup::Section(Section::from_task(task)), TaskGroup::Bucket(Bucket::from_task(task))],
        })
    }

    /// Two keys per group: one for all repos, and one for this row's repo.
    fn index_keys(&self) -> impl Iterator<Item = (TaskGroup, Option<String>)> {
        self.groups.into_iter().flat_map(|group| [(group, None), (group, Some(self.repo.clone()))])
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum TaskGroup {
    Section(Section),
    Bucket(Bucket),
}

#[derive(Default)]
pub struct TaskIndex {
    by_name: HashMap<String, Arc<Row>>,
    sorted: BTreeMap<(TaskGroup, Option<String>), BTreeMap<Rank, Arc<Row>>>,
}

impl TaskIndex {
    /// `None` removes the Task.
    pub fn put(&mut self, name: &str, row: Option<Row>) {
        if let Some(old) = self.by_name.remove(name) {
            old.index_keys().for_each(|index_key| drop(self.sorted.entry(index_key).or_default().remove(&old.rank)));
        }
        let Some(row) = row.map(Arc::new) else { return };
        row.index_keys().for_each(|index_key| {
            drop(self.sorted.entry(index_key).or_default().insert(row.rank.clone(), row.clone()))
        });
        self.by_name.insert(name.to_owned(), row);
    }

    pub fn get_group_rows(&self, group: TaskGroup, repo: Option<&str>) -> impl ExactSizeIterator<Item = &Arc<Row>> {
        self.sorted.get(&(group, repo.map(String::from))).map_or_default(BTreeMap::values)
    }

    /// Returns the rows that match `filter` and are at the indexes in `range`, and the number of all matching rows.
    pub fn select_rows(&self, group: TaskGroup, filter: &TaskFilter, range: Range<usize>) -> (Vec<Arc<Row>>, usize) {
        let rows = self.get_group_rows(group, filter.repo.as_deref());
        if !filter.needs_scan() {
            let total = rows.len();
            return (rows.skip(range.start).take(range.len()).cloned().collect(), total);
        }
        let matching_rows = Vec::from_iter(rows.filter(|row| filter.matches_row(row)));
        let total = matching_rows.len();
        (matching_rows.into_iter().skip(range.start).take(range.len()).cloned().collect(), total)
    }

    /// Returns the branches that were created for the Tasks of `repo`.
    pub fn list_branches(&self, repo: &str) -> HashSet<String> {
        self.iter_rows().filter(|row| row.repo == repo).flat_map(|row| row.branches.clone()).collect()
    }

    pub fn iter_rows(&self) -> impl Iterator<Item = &Arc<Row>> {
        self.by_name.values()
    }
}
