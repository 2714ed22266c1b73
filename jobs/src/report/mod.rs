//! `reports/<task>/`. Each stage writes its own files, and its failure does not stop the other stages.

mod analysis;
mod chapters;
mod evidence;
mod filmstrip;
mod markdown;

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, anyhow};
use execbro_bridge::remote::call_log;
use execbro_disk::{Durability, Home, failpoint, ignore_missing, write_atomic};
use execbro_drivers::forge::Forge;
use execbro_drivers::shell::{Environment, strip_control_characters};
use execbro_drivers::{git, secrets, tree};
use execbro_resources::{ConditionType, Phase, Reason, ReportStage, Task, TaskSettings, TaskSpec};
use serde_json::{Value, json};
use strum::VariantArray;

use self::analysis::Analysis;
pub(crate) use self::chapters::record_start_time;
pub(crate) use self::markdown::{Visibility, escape_inline, render_blockquote};
use crate::environment::register_task_secrets;
use crate::notification::Notification;
use crate::templates::{self, Template};
use crate::{Outcome, format_owner_id, open_repository};
use crate::{get_agent_cli, read_config};

const TRANSCRIPT_FILE: &str = "transcript.jsonl";
const EXPIRED_MARKER_FILE: &str = ".expired";
const SUMMARY_TIMEOUT: Duration = Duration::from_secs(90);
/// The limit for each string that is sent to a model.
const MAX_MODEL_INPUT_STRING_BYTES: usize = 8_000;

/// The report data of a Task that has ended, or has reached delivery.
pub(crate) struct Report<'a> {
    home: &'a Home,
    task: &'a Task,
    spec: &'a TaskSpec,
    settings: TaskSettings,
    /// `git diff --stat`
    changes: Option<String>,
}

pub(crate) fn write_report(home: &Home, mut task: Task) -> Result<Outcome> {
    task.status.apply_terminal_status();
    let report = Report::new(home, &task);
    let rerun = task.status.progress.rerun.as_ref();
    let is_due = |stage: &&ReportStage| {
        let is_basic = matches!(stage, ReportStage::Outcome | ReportStage::Publish);
        rerun.map_or(is_basic || report.settings.session_report.enabled, |rerun| **stage >= rerun.from)
    };
    if rerun.is_some() && report.directory().join(EXPIRED_MARKER_FILE).exists() {
        let warning = "The report stays as it is, since its transcript is past retentionDays.";
        return Ok(Outcome::Reported { warnings: vec![warning.to_owned()], url: None });
    }
    ignore_missing(fs_err::remove_file(report.directory().join(EXPIRED_MARKER_FILE)))?;
    let mut warnings = Vec::new();
    let mut url = None;
    for stage in ReportStage::VARIANTS.iter().filter(is_due) {
        let stage_result = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| match stage {
            ReportStage::Outcome => report.write_outcome(),
            ReportStage::Analysis => report.save_json("analysis.json", &json!(report.analyze_transcript()?)),
            ReportStage::Report => report.write_tool_review(),
            ReportStage::Filmstrip => filmstrip::write_filmstrip(&report),
            ReportStage::Chapters => chapters::write_chapters(&report.directory(), &report.transcript_path()),
            ReportStage::Publish => report.publish_report().map(|published| url = published),
        }));
        failpoint::record_side_effect(format_args!("report {stage}"));
        match stage_result.unwrap_or_else(|_| Err(anyhow!("it panicked"))) {
            Err(error) if execbro_drivers::host::is_disk_full(home.root()) => return Err(error),
            Err(error) => warnings.push(secrets::masked(&format!("The report's {stage} stage failed: {error:#}"))),
            Ok(()) => {}
        }
    }
    warnings.extend(report.send_notification().err().map(|error| format!("The notification was not sent: {error:#}")));
    Ok(Outcome::Reported { warnings, url })
}

/// Writes `task-report.md` as it is at the delivery gate. It calls no model, and publishes nothing.
pub(crate) fn write_draft_report(home: &Home, mut task: Task) -> Result<Outcome> {
    let status = &mut task.status;
    status.phase = Phase::AwaitingApproval;
    (status.reason, status.message) = status.describe_success("The work is committed");
    let report = Report::new(home, &task);
    report.save_file("task-report.md", &report.render_markdown(Visibility::Local, None))?;
    Ok(Outcome::Done)
}

impl<'a> Report<'a> {
    pub fn new(home: &'a Home, task: &'a Task) -> Self {
        register_task_secrets(home, task);
        let status = &task.status;
        let resolved_spec = task.status.progress.resolved_spec.as_ref();
        let stat = |resolved_spec| {
            open_repository(resolved_spec, home)
                .ok()?
                .diff_commits(
                    &["--stat=100", "--stat-count=200"],
                    status.base_commit.as_ref()?,
                    status.commit.as_ref()?,
                )
                .ok()
        };
        Self {
            home,
            task,
            spec: resolved_spec.map_or(&task.spec, |resolved_spec| &resolved_spec.task),
            settings: resolved_spec.map_or_else(
                || read_config(home).unwrap_or_default().task,
                |resolved_spec| resolved_spec.settings.clone(),
            ),
            changes: resolved_spec.and_then(stat).filter(|stat| !stat.is_empty()),
        }
    }

    fn directory(&self) -> PathBuf {
        self.home.report(self.task.name())
    }

    fn transcript_path(&self) -> PathBuf {
        self.directory().join(TRANSCRIPT_FILE)
    }

    fn analyze_transcript(&self) -> Result<Analysis> {
        Analysis::from_transcript(&self.transcript_path())
    }

    fn save_file(&self, name: &str, text: &str) -> Result<()> {
        write_atomic(&self.directory().join(name), secrets::masked(text).as_bytes(), Durability::Synced)
    }

    fn save_json(&self, name: &str, value: &Value) -> Result<()> {
        self.save_file(name, &format!("{value:#}\n"))
    }

    /// The outcome is written before the model is called, and does not depend on the model's response.
    fn write_outcome(&self) -> Result<()> {
        let log = self.home.transcript(self.task.name());
        let collect_result = self.collect_transcript(&log);
        let report_data = self.build_outcome_json();
        self.save_json("outcome.json", &report_data)?;
        self.save_file("task-report.md", &self.render_markdown(Visibility::Local, None))?;
        if let Some(summary) = self.generate_summary(templates::TASK_REPORT, report_data) {
            self.save_file("task-report.md", &self.render_markdown(Visibility::Local, Some(&summary)))?;
        }
        collect_result
    }

    /// Links or copies the transcript into the report directory, and masks secrets in every log.
    fn collect_transcript(&self, log: &Path) -> Result<()> {
        crate::mask_logs(self.home, self.task)?;
        if log.exists() {
            ignore_missing(fs_err::remove_file(self.transcript_path()))?;
            let calls = call_log::get_path(self.home, self.task.name());
            if calls.exists() {
                let mut merged = std::io::BufWriter::new(fs_err::File::create(self.transcript_path())?);
                return call_log::merge_into_transcript(log, &calls, &mut merged);
            }
            fs_err::hard_link(log, self.transcript_path())
                .or_else(|_| fs_err::copy(log, self.transcript_path()).map(drop))?;
        }
        Ok(fs_err::OpenOptions::new().create(true).append(true).open(self.transcript_path()).map(drop)?)
    }

    fn build_outcome_json(&self) -> Value {
        let task = self.task;
        let status = &self.task.status;
        let mut report_data =
            json!({"task": task.name(), "uid": task.metadata.uid, "repo": self.spec.repo, "title": self.spec.title()});
        if let (Some(report_data), Value::Object(mut fields)) = (report_data.as_object_mut(), json!(status)) {
            fields.retain(|field, _| !["progress", "observedGeneration", "devices"].contains(&field.as_str()));
            report_data.extend(fields);
        }
        report_data["verified"] = status.conditions.is_true(ConditionType::Verified).into();
        report_data["changes"] = self.changes.clone().into();
        report_data["erroredToolCalls"] = json!(self.analyze_transcript().unwrap_or_default().errors);
        report_data["prompt"] = self.spec.prompt().into();
        report_data
    }

    fn write_tool_review(&self) -> Result<()> {
        let analysis = self.analyze_transcript()?;
        self.save_file("report.md", &analysis.render_markdown(None))?;
        let summary =
            (analysis.tool_calls > 0).then(|| self.generate_summary(templates::ANALYSIS, json!(analysis))).flatten();
        summary.map_or(Ok(()), |summary| self.save_file("report.md", &analysis.render_markdown(Some(&summary))))
    }

    /// Returns a model's summary of `report_data`, or `None` if the call fails or is not worth its cost or latency.
    fn generate_summary(&self, instructions: Template, mut report_data: Value) -> Option<String> {
        let status = &self.task.status;
        let agent = self.spec.agent();
        let settings = &self.settings.session_report;
        let rerun = status.progress.rerun.as_ref();
        let is_stopped = status.phase == Phase::Cancelled
            || matches!(status.reason, Reason::BudgetSpent | Reason::ProviderUnavailable);
        let is_requested = rerun.is_some() || (settings.enabled && status.progress.agent.has_run && !is_stopped);
        let cli =
            get_agent_cli(agent.agent_type()).filter(|_| is_requested && status.progress.resolved_spec.is_some())?;
        // `sessionReport.model` is execbro-runner's key, so its value is a Claude model.
        let default_model = (cli == execbro_drivers::agents::Cli::Claude)
            .then(|| settings.model.clone().unwrap_or_else(|| "sonnet".into()));
        let model = rerun.and_then(|rerun| rerun.model.clone()).or(default_model).or(agent.model);
        truncate_strings(&mut report_data);
        let response = instructions.load_text(self.home).and_then(|text| {
            cli.request_completion(model.as_deref(), &text, &report_data.to_string(), SUMMARY_TIMEOUT)
        });
        response
            .inspect_err(|error| println!("The report has no prose: {error:#}"))
            .ok()
            .map(|summary| strip_control_characters(&summary))
    }

    fn publish_report(&self) -> Result<Option<String>> {
        let status = &self.task.status;
        let awaits_approval = status.needs_delivery_approval(self.spec);
        let Some(url) = self.settings.session_report.publish_to.as_ref().filter(|_| !awaits_approval) else {
            return Ok(None);
        };
        let path = format!("{}/{}-{:.8}.md", self.spec.repo, self.task.name(), self.task.metadata.uid);
        let branch = git::publish_file(self.home, url, &path, &self.render_markdown(Visibility::Published, None))?;
        let without_login =
            || format!("{}#{branch}:{path}", url.rsplit_once('@').map_or(url.as_str(), |(_, location)| location));
        Ok(Some(
            Forge::from_remote_url(url, &Environment::default())
                .map_or_else(without_login, |forge| forge.format_file_url(&branch, &path)),
        ))
    }

    /// Notifies once per completion, except for a completion that the user requested.
    fn send_notification(&self) -> Result<()> {
        let status = &self.task.status;
        let marker = self.directory().join(".notified");
        let completion_id = format!("{} ended {}", format_owner_id(self.task), status.ended_at.unwrap_or_default());
        if status.phase == Phase::Cancelled
            || status.progress.rerun.is_some()
            || std::fs::read_to_string(&marker).is_ok_and(|notified_id| notified_id == completion_id)
        {
            return Ok(());
        }
        write_atomic(&marker, completion_id.as_bytes(), Durability::Synced)?;
        Notification::from_task(self.task).send(&crate::settings::get_current_config(self.home))
    }
}

fn truncate_strings(value: &mut Value) {
    match value {
        Value::String(text) => {
            *text = secrets::masked(text);
            text.truncate(text.floor_char_boundary(MAX_MODEL_INPUT_STRING_BYTES));
        }
        Value::Array(items) => items.iter_mut().for_each(truncate_strings),
        Value::Object(fields) => fields.values_mut().for_each(truncate_strings),
        _ => {}
    }
}

/// Removes an ended Task's large files. The files that record its run and outcome are retained.
pub(crate) fn remove_large_artifacts(directory: &Path) -> Result<()> {
    let is_retained = |path: &PathBuf| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        name.starts_with('.') || name.ends_with(".md") || name.ends_with(".json") || name == "flows"
    };
    let large_artifacts: Vec<PathBuf> =
        tree::list_children(directory).into_iter().filter(|path| !is_retained(path)).collect();
    if !large_artifacts.is_empty() {
        fs_err::write(directory.join(EXPIRED_MARKER_FILE), "")?;
    }
    large_artifacts.iter().try_for_each(|path| tree::remove(path))
}

/// Removes the report's transcript. The next report restores it.
pub(crate) fn withdraw_transcript(home: &Home, task: &str) -> Result<()> {
    if home.transcript(task).exists() {
        ignore_missing(fs_err::remove_file(home.report(task).join(TRANSCRIPT_FILE)))?;
    }
    Ok(())
}
