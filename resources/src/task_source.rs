//! A tracker's tickets, or a schedule, as a source of Tasks.

use std::path::PathBuf;
use std::time::Duration;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::table::{PrinterColumn, Tabular, format_condition_status};
use crate::{
    Columns, ConditionType, Conditions, FileContext, HumanDuration, Kind, Object, PendingRequest, Schedule, Spec,
    TaskSpec,
};

/// A label on a Task that a TaskSource created. Its value is the TaskSource's name.
pub const TASK_SOURCE_LABEL: &str = "execbro.dev/task-source";

pub type TaskSource = Object<TaskSourceSpec, TaskSourceStatus>;

/// Creates one Task for each ticket, or for each tick of a schedule.
#[serde_with::apply(Option => #[serde(skip_serializing_if = "Option::is_none")])]
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct TaskSourceSpec {
    /// GitHub issues, read with `gh`.
    pub github: Option<ForgeIssues>,
    /// GitLab issues, read with `GITLAB_TOKEN`.
    pub gitlab: Option<ForgeIssues>,
    /// Linear issues, read with `LINEAR_API_KEY`.
    pub linear: Option<LinearIssues>,
    /// Jira issues, read with `JIRA_BASE_URL` and `JIRA_API_TOKEN`; for Cloud also `JIRA_EMAIL`.
    pub jira: Option<JiraIssues>,
    /// The URL of one ticket, whose text you vouch for.
    pub ticket: Option<String>,
    /// A cron expression, such as `0 2 * * 1`.
    pub schedule: Option<String>,
    /// The time zone of `schedule`, such as `Europe/Paris`. Default: UTC.
    pub time_zone: Option<String>,
    /// How often to poll the tracker. Default: `1m`.
    pub interval: Option<HumanDuration>,
    /// No Task is created while this many have not ended. Default: 3.
    pub max_active_tasks: Option<u32>,
    /// How many ended Tasks of `schedule` are retained. Default: 10.
    pub max_ended_tasks: Option<u32>,
    /// A dotenv file with the tracker's token. Default: the Repo's `envFile`.
    pub env_file: Option<PathBuf>,
    /// Create no Tasks. The tickets of existing Tasks are still updated.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub suspend: bool,
    /// The spec of each Task. A ticket is added to its prompt as quoted data.
    pub template: TaskSpec,
}

#[serde_with::skip_serializing_none]
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ForgeIssues {
    /// An open issue must have all of them.
    pub labels: Vec<String>,
    /// Such as `team/shop`. Default: the project of the Repo's remote.
    pub project: Option<String>,
}

#[serde_with::skip_serializing_none]
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct LinearIssues {
    /// An open issue must have all of them.
    pub labels: Vec<String>,
    /// A team's key, such as `ENG`. Default: any team.
    pub team: Option<String>,
    /// A project's name. Default: any project, or none.
    pub project: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct JiraIssues {
    /// Selects the issues. Those whose status is in the category Done are left out.
    pub jql: String,
}

/// The ticket that a Task is for.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct TicketReference {
    /// Its page, to which the pull request refers.
    pub url: String,
    /// The URLs of its images, which are downloaded for the agent from the ticket's tracker.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub images: Vec<String>,
    /// A dotenv file with the tracker's token. Default: the Repo's `envFile`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub env_file: Option<PathBuf>,
}

/// The one field of a [`TaskSourceSpec`] that says where its Tasks come from.
#[derive(Debug, Clone, Copy)]
pub enum Trigger<'a> {
    GitHub(&'a ForgeIssues),
    GitLab(&'a ForgeIssues),
    Linear(&'a LinearIssues),
    Jira(&'a JiraIssues),
    Ticket(&'a str),
    Schedule(&'a str),
}

impl TaskSourceSpec {
    pub fn get_trigger(&self) -> Result<Trigger<'_>, String> {
        let triggers = [
            self.github.as_ref().map(Trigger::GitHub),
            self.gitlab.as_ref().map(Trigger::GitLab),
            self.linear.as_ref().map(Trigger::Linear),
            self.jira.as_ref().map(Trigger::Jira),
            self.ticket.as_deref().map(Trigger::Ticket),
            self.schedule.as_deref().map(Trigger::Schedule),
        ];
        match Vec::from_iter(triggers.into_iter().flatten())[..] {
            [trigger] => Ok(trigger),
            _ => Err("set exactly one of spec.github, gitlab, linear, jira, ticket and schedule".into()),
        }
    }

    /// `None` for a tracker.
    pub fn parse_schedule(&self) -> Result<Option<Schedule>, String> {
        self.schedule.as_deref().map(|expression| Schedule::parse(expression, self.time_zone.as_deref())).transpose()
    }

    pub fn get_interval(&self) -> Duration {
        self.interval.map_or(Duration::from_mins(1), |interval| interval.0)
    }

    pub fn get_max_active_tasks(&self) -> usize {
        self.max_active_tasks.unwrap_or(3) as usize
    }

    pub fn get_max_ended_tasks(&self) -> usize {
        self.max_ended_tasks.unwrap_or(10) as usize
    }
}

fn validate_labels(field: &str, labels: &[String]) -> Result<(), String> {
    if labels.is_empty() || labels.iter().any(|label| label.trim().is_empty() || label.contains(',')) {
        return Err(format!("spec.{field}.labels needs at least one label, and none that is blank or has a comma"));
    }
    Ok(())
}

fn validate_forge_issues(field: &str, issues: &ForgeIssues, max_segment_count: usize) -> Result<(), String> {
    let is_valid_segment = |segment: &str| {
        !segment.trim_matches('.').is_empty()
            && segment.chars().all(|it| it.is_ascii_alphanumeric() || "._-".contains(it))
    };
    let is_valid_project = |project: &String| {
        (2..=max_segment_count).contains(&project.split('/').count()) && project.split('/').all(is_valid_segment)
    };
    if !issues.project.iter().all(is_valid_project) {
        return Err(format!("spec.{field}.project must be a path such as team/shop"));
    }
    validate_labels(field, &issues.labels)
}

impl Spec for TaskSourceSpec {
    type Status = TaskSourceStatus;
    const KIND: &'static Kind = &Kind::new::<Self>(["TaskSource", "tasksource", "tasksources", "ts"]);

    fn resolve(&mut self, file_context: &dyn FileContext) -> Result<(), String> {
        self.env_file = self.env_file.as_deref().map(|path| file_context.resolve_path(path));
        self.template.resolve(file_context).map_err(|cause| format!("spec.template: {cause}"))
    }

    fn validate(&self) -> Result<(), String> {
        match self.get_trigger()? {
            Trigger::GitHub(issues) => validate_forge_issues("github", issues, 2)?,
            Trigger::GitLab(issues) => validate_forge_issues("gitlab", issues, usize::MAX)?,
            Trigger::Linear(issues) => validate_labels("linear", &issues.labels)?,
            Trigger::Jira(issues) if issues.jql.trim().is_empty() => return Err("spec.jira.jql is empty".into()),
            Trigger::Ticket(url) if !url.starts_with("http") => return Err("spec.ticket is not a URL".into()),
            Trigger::Jira(_) | Trigger::Ticket(_) => {}
            Trigger::Schedule(_) => drop(self.parse_schedule()?),
        }
        let template = &self.template;
        let is_schedule = self.schedule.is_some();
        let has_fixed_branch = template.branch.as_ref().is_some_and(|branch| !branch.contains("{name}"));
        let has_many_tasks = self.ticket.is_none();
        let rules = [
            (!is_schedule && self.time_zone.is_some(), "spec.timeZone needs spec.schedule"),
            (!is_schedule && self.max_ended_tasks.is_some(), "spec.maxEndedTasks needs spec.schedule"),
            (is_schedule && self.interval.is_some(), "spec.interval is for a tracker, and spec.schedule has none"),
            (is_schedule && self.env_file.is_some(), "spec.envFile is for a tracker, and spec.schedule has none"),
            (self.max_active_tasks == Some(0), "spec.maxActiveTasks must be at least 1; spec.suspend pauses a source"),
            (template.ticket.is_some(), "spec.template.ticket is set by the source; remove it"),
            (template.prompt_file.is_some(), "kubectl cannot read spec.template.promptFile; use `execbro apply`"),
            (has_many_tasks && has_fixed_branch, "spec.template.branch must contain {name}"),
            (has_many_tasks && template.agent().session.is_some(), "spec.template.agent.session belongs in one Task"),
        ];
        if let Some((_, message)) = rules.iter().find(|(is_violated, _)| *is_violated) {
            return Err((*message).to_owned());
        }
        let prompt = if is_schedule { template.prompt.clone() } else { Some("The ticket".to_owned()) };
        TaskSpec { prompt, ..template.clone() }.validate().map_err(|cause| format!("spec.template: {cause}"))
    }
}

#[serde_with::apply(
    Option => #[serde(skip_serializing_if = "Option::is_none")],
    Vec => #[serde(skip_serializing_if = "Vec::is_empty")],
)]
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct TaskSourceStatus {
    /// The `metadata.generation` that this status describes.
    pub observed_generation: u64,
    /// How many of its Tasks have not ended.
    pub active_tasks: usize,
    /// How many tickets wait because of `maxActiveTasks` or `suspend`.
    pub waiting_tickets: usize,
    /// The tickets that have a Task, until both have ended.
    pub tickets: Vec<TicketStatus>,
    /// The selected tickets that get no Task.
    pub skipped: Vec<SkippedTicket>,
    /// The last tick that got a Task.
    #[schemars(with = "Option<String>")]
    pub last_schedule_time: Option<Timestamp>,
    /// The next tick.
    #[schemars(with = "Option<String>")]
    pub next_schedule_time: Option<Timestamp>,
    /// `Synced`: whether the source works, or why not.
    pub conditions: Conditions,
    /// The controller's internal state. Its fields may change between versions.
    #[schemars(with = "serde_json::Map<String, serde_json::Value>")]
    pub progress: TaskSourceProgress,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct TicketStatus {
    /// The ticket's id in the tracker's API.
    pub id: String,
    /// The ticket's page.
    pub url: String,
    /// The name of its Task.
    pub task: String,
    /// The controller's internal state. Its fields may change between versions.
    #[schemars(with = "serde_json::Map<String, serde_json::Value>")]
    pub progress: TicketProgress,
}

#[serde_with::apply(_ => #[serde(skip_serializing_if = "crate::is_default")])]
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct TicketProgress {
    pub comment_id: Option<String>,
    /// Identifies the text that the comment has.
    pub comment_digest: String,
    /// The `comment_digest` of the last question that was answered.
    pub answered_digest: String,
    /// The comments that answered it.
    pub answer_ids: Vec<String>,
    /// The Task was cancelled because the ticket was closed or lost its label.
    pub is_withdrawn: bool,
    /// The comment says that the Task was deleted.
    pub is_released: bool,
    /// The last poll did not list the ticket.
    pub is_unlisted: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SkippedTicket {
    /// The ticket's page.
    pub url: String,
    /// Why it gets no Task.
    pub message: String,
    /// The ticket is examined again once its version differs from this.
    pub version: String,
}

#[serde_with::apply(_ => #[serde(skip_serializing_if = "crate::is_default")])]
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct TaskSourceProgress {
    /// The expression and time zone that `next_schedule_time` is from.
    pub schedule: String,
    pub pending_requests: Vec<PendingRequest>,
}

impl Tabular for TaskSourceSpec {
    const COLUMNS: Columns =
        Columns { default: &["FROM", "REPO", "SYNCED", "REASON", "ACTIVE", "WAITING", "SKIPPED"], wide: &["MESSAGE"] };
    const PRINTER_COLUMNS: &[PrinterColumn] = &[
        PrinterColumn::Field("Repo", ".spec.template.repo"),
        PrinterColumn::ConditionStatus("Synced", ConditionType::Synced),
        PrinterColumn::Field("Active", ".status.activeTasks"),
        PrinterColumn::Field("Waiting", ".status.waitingTickets"),
        PrinterColumn::ConditionMessage(ConditionType::Synced),
    ];

    fn build_cells(TaskSource { spec, status, .. }: TaskSource) -> Vec<String> {
        let origin = spec.get_trigger().map_or("", |trigger| match trigger {
            Trigger::GitHub(_) => "github",
            Trigger::GitLab(_) => "gitlab",
            Trigger::Linear(_) => "linear",
            Trigger::Jira(_) => "jira",
            Trigger::Ticket(_) => "ticket",
            Trigger::Schedule(_) => "schedule",
        });
        let synced = status.conditions.get(ConditionType::Synced);
        vec![
            origin.to_owned(),
            spec.template.repo.clone(),
            format_condition_status(&status.conditions, ConditionType::Synced),
            synced.map_or_default(|condition| condition.reason.clone()),
            status.active_tasks.to_string(),
            status.waiting_tickets.to_string(),
            status.skipped.len().to_string(),
            synced.map_or_default(|condition| condition.message.clone()),
        ]
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn invalid_source_is_rejected_with_its_field() {
        let issues = json!({"labels": ["execbro"]});
        let scheduled = json!({"repo": "shop", "prompt": "Update"});
        for (mut spec, expected) in [
            (json!({"github": issues}), None),
            (json!({"gitlab": {"labels": ["a b"], "project": "a/b/c.d"}}), None),
            (json!({"schedule": "0 2 * * MON", "timeZone": "Europe/Paris", "template": scheduled}), None),
            (json!({}), Some("set exactly one of")),
            (json!({"github": issues, "linear": issues}), Some("set exactly one of")),
            (json!({"github": {"labels": []}}), Some("spec.github.labels")),
            (json!({"linear": {"labels": ["a,b"]}}), Some("spec.linear.labels")),
            (json!({"github": {"labels": ["a"], "project": "a/b/c"}}), Some("spec.github.project")),
            (json!({"gitlab": {"labels": ["a"], "project": "a/.."}}), Some("spec.gitlab.project")),
            (json!({"jira": {"jql": " "}}), Some("spec.jira.jql")),
            (json!({"github": issues, "maxActiveTasks": 0}), Some("spec.maxActiveTasks")),
            (json!({"github": issues, "timeZone": "UTC"}), Some("spec.timeZone needs")),
            (json!({"github": issues, "template": {}}), Some("spec.template: `repo` is missing")),
            (json!({"github": issues, "template": {"repo": "shop", "branch": "a"}}), Some("spec.template.branch")),
            (json!({"schedule": "0 2 * * 1"}), Some("spec.template: the prompt is empty")),
            (json!({"schedule": "weekly", "template": scheduled}), Some("spec.schedule: \"weekly\" is not")),
            (
                json!({"schedule": "0 0 30 2 *", "template": scheduled}),
                Some("spec.schedule: \"0 0 30 2 *\" matches no"),
            ),
            (
                json!({"schedule": "@daily", "timeZone": "Paris", "template": scheduled}),
                Some("spec.timeZone: \"Paris\""),
            ),
        ] {
            spec.as_object_mut().unwrap().entry("template").or_insert(json!({"repo": "shop"}));
            let error = serde_json::from_value::<TaskSourceSpec>(spec.clone()).unwrap().validate().err();
            let is_expected =
                error.as_deref().zip(expected).map_or(error.as_deref() == expected, |(a, b)| a.starts_with(b));
            assert!(is_expected, "{spec}: {error:?}");
        }
    }
}
