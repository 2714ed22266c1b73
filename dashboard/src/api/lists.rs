//! Pages of Tasks.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use axum::Json;
use execbro_client::Bucket;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::{Map, Value};

use crate::endpoint::ApiRequest;
use crate::queue::{Card, ResultFilter, Row, Section, TaskFilter, TaskGroup};
use crate::{ApiResult, Dashboard};

const DEFAULT_PAGE_SIZE: u32 = 50;

#[derive(Deserialize, JsonSchema)]
pub struct ListQuery {
    /// Only this Repo's Tasks.
    repo: Option<String>,
    /// Only Tasks that have each of these words in their title, prompt, id or branches, in any case.
    q: Option<String>,
    /// Only Tasks that ended with this result.
    result: Option<ResultFilter>,
    /// The number of Tasks to skip at the start of each list.
    #[serde(default)]
    offset: u32,
    /// The maximum length of each list. Default: 50.
    limit: Option<u32>,
}

impl ListQuery {
    fn build_filter(&self) -> TaskFilter {
        TaskFilter::new(self.repo.as_deref(), self.q.as_deref(), self.result)
    }

    fn get_page_range(&self) -> Range<usize> {
        self.offset as usize..self.offset as usize + self.limit.unwrap_or(DEFAULT_PAGE_SIZE) as usize
    }
}

fn serialize_cards<S: Serializer>(rows: &[Arc<Row>], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(rows.iter().map(|row| &row.card))
}

fn serialize_descriptors<S: Serializer>(rows: &[Arc<Row>], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(rows.iter().map(|row| &row.descriptor))
}

#[derive(Serialize, JsonSchema)]
pub struct SectionPage {
    section: Section,
    total: usize,
    #[serde(serialize_with = "serialize_cards")]
    #[schemars(with = "Vec<Card>")]
    tasks: Vec<Arc<Row>>,
    /// The id of the Task before this page.
    previous: Option<String>,
    /// The id of the Task after this page.
    next: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct Sections {
    sections: [SectionPage; 4],
    /// The first few errors in resource files and in config.json.
    problems: Vec<String>,
}

pub fn list_sections(
    dashboard: &Dashboard,
    ApiRequest { query, .. }: ApiRequest<ListQuery>,
) -> ApiResult<Json<Sections>> {
    let task_index = dashboard.queue.task_index.read();
    let filter = query.build_filter();
    let range = query.get_page_range();
    let build_page = |section| {
        let range_with_neighbors = range.start.saturating_sub(1)..range.end + 1;
        let (mut tasks, total) = task_index.select_rows(TaskGroup::Section(section), &filter, range_with_neighbors);
        let next = tasks.pop_if(|_| total > range.end).map(|row| row.rank.name.clone());
        let previous = (range.start > 0 && !tasks.is_empty()).then(|| tasks.remove(0).rank.name.clone());
        SectionPage { section, total, tasks, previous, next }
    };
    let sections = [Section::Attention, Section::Running, Section::Queued, Section::Ended].map(build_page);
    Ok(Json(Sections { sections, problems: dashboard.queue.diagnostics.read().clone() }))
}

/// execbro-runner's descriptors, with `phase`, `reason` and `message` added.
#[derive(Serialize, JsonSchema)]
pub struct Descriptors(
    #[serde(serialize_with = "serialize_descriptors")]
    #[schemars(with = "Vec<Map<String, Value>>")]
    Vec<Arc<Row>>,
);

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Buckets {
    inbox: Descriptors,
    running: Descriptors,
    done: Descriptors,
    failed: Descriptors,
    /// By bucket.
    totals: BTreeMap<String, usize>,
    /// The `offset` of the next page, if any bucket has more.
    next_offset: Option<u64>,
}

pub fn list_buckets(
    dashboard: &Dashboard,
    ApiRequest { query, .. }: ApiRequest<ListQuery>,
) -> ApiResult<Json<Buckets>> {
    let task_index = dashboard.queue.task_index.read();
    let filter = query.build_filter();
    let mut totals = BTreeMap::new();
    let [inbox, running, done, failed] = Bucket::ALL.map(|bucket| {
        let (rows, total) = task_index.select_rows(TaskGroup::Bucket(bucket), &filter, query.get_page_range());
        totals.insert(bucket.to_string(), total);
        Descriptors(rows)
    });
    let end = query.get_page_range().end as u64;
    let next_offset = totals.values().any(|total| *total as u64 > end && query.limit != Some(0)).then_some(end);
    Ok(Json(Buckets { inbox, running, done, failed, totals, next_offset }))
}
