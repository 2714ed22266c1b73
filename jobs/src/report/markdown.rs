//! `task-report.md`: the verdict and the evidence first, then the agent's summary and the details.

use std::time::Duration;

use execbro_bridge::remote::write_log::{Activity, read_write_requests};
use execbro_disk::read_json;
use execbro_drivers::secrets::masked;
use execbro_drivers::shell::strip_control_characters;
use execbro_resources::{
    ConditionStatus, ConditionType, HumanDuration, PROOF_DETAILS_FILE, ProofDetails, VerdictKind, Warning,
};

use super::Report;
use super::evidence::Evidence;
use crate::checks::read_failed_checks;
use crate::privacy::redact_private_text;

const MAX_LISTED_REQUEST_COUNT: usize = 30;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Visibility {
    /// For a reader with access to the report directory and this machine.
    Local,
    /// For a pull request or the published copy.
    Published,
}

pub(super) fn round_up_duration(seconds: f64) -> HumanDuration {
    HumanDuration(Duration::from_secs(seconds.ceil() as u64))
}

/// Escapes untrusted `text` as one line that cannot render as a link, an image or HTML.
pub(crate) fn escape_inline(text: &str) -> String {
    masked(text).replace('\n', " ").replace('\\', "\\\\").replace('<', "\\<").replace('[', "\\[")
}

/// Formats untrusted `text` as an indented block, which its content cannot terminate.
pub(super) fn format_code_block(text: &str) -> String {
    text.trim_end().lines().map(|line| format!("    {line}\n")).collect()
}

/// Formats model-generated `text` as a block quote, separate from the recorded data.
pub(super) fn format_quote(text: &str) -> String {
    format!("{}\nWritten by a model from the facts on this page.", render_blockquote(text))
}

/// Lists and emphasis render. Headings, link syntax, images and HTML do not.
pub(crate) fn render_blockquote(text: &str) -> String {
    let render_line = |line: &str| {
        let line = if line.trim_start().starts_with('#') { line.trim_start_matches(['#', ' ']) } else { line };
        format!("> {}\n", escape_inline(line))
    };
    masked(text).trim().replace("\r\n", "\n").replace('\r', "\n").lines().map(render_line).collect()
}

pub(super) fn format_list(lines: impl IntoIterator<Item = String>) -> String {
    lines.into_iter().map(|line| format!("- {}\n", escape_inline(&line))).collect()
}

impl Report<'_> {
    pub fn render_markdown(&self, visibility: Visibility, summary: Option<&str>) -> String {
        let status = &self.task.status;
        let is_local = visibility == Visibility::Local;
        // Before any escaping, which would hide a match.
        let redact =
            |text: &str| if is_local { text.to_owned() } else { redact_private_text(text, self.home, self.task) };
        let message =
            redact(status.message.strip_prefix(&status.describe_protected_changes()).unwrap_or(&status.message));
        let (headline, details) = message.split_once('\n').unwrap_or((&message, ""));
        let directory = self.directory();
        let evidence = Evidence {
            proof: self.read_proof_details(),
            checks: &status.checks,
            failed_checks: read_failed_checks(&directory),
            directory: is_local.then_some(&directory),
            redact: &redact,
        };
        let before_and_after = evidence.render_before_and_after();
        // A published report starts with the list of protected changes instead.
        let protected_notice =
            Some(status.describe_protected_changes()).filter(|notice| is_local && !notice.is_empty());
        let protected_notice =
            protected_notice.map_or_default(|notice| format!("**{}** ", escape_inline(notice.trim_end())));
        let outcome =
            format!("**{}** ({}). {protected_notice}{}", status.phase, status.reason, escape_inline(headline));
        let screenshots = status.proof.iter().flat_map(|proof| &proof.screenshots);
        let screenshots = screenshots.filter(|_| is_local && !before_and_after.contains("!["));
        let images = screenshots
            .filter_map(|path| Some(format!("![The app on the final commit]({})\n", path.file_name()?.display())));
        let header = [
            format!("# {}", escape_inline(&self.spec.title())),
            if is_local { String::new() } else { self.render_protected_changes() },
            outcome,
            format_code_block(details),
            format_list(self.format_proof_lines().iter().map(|line| redact(line))),
            images.collect(),
        ];

        let verdict = |kind| {
            status
                .verdict
                .as_ref()
                .filter(|verdict| verdict.kind == kind)
                .map(|verdict| format_code_block(&redact(&verdict.text)))
        };
        let late_verdict_notice = status.verdict.iter().filter(|verdict| verdict.after_edits);
        let late_verdict_notice = late_verdict_notice.map(|_| {
            "The verdict was declared after the first edit, so it explains the work rather than plans it.".to_owned()
        });
        // The other warnings are about this machine, and quote its paths and its commands' output.
        let warnings =
            status.warnings.iter().filter(|warning| is_local || **warning == Warning::MissingFinish.to_string());
        let denials = status.denied.iter().filter(|_| is_local);
        let plan = status.plan.as_deref().map(|plan| format_code_block(&redact(plan)));
        let saved_ref_notices = status
            .saved
            .iter()
            .filter(|_| is_local)
            .map(|name| format!("Work that is not on the branch is saved as {name}"));
        let worktree_notice = status
            .worktree
            .iter()
            .filter(|_| is_local)
            .map(|path| format!("The worktree is kept at {}", path.display()));
        let mut leading_sections = [
            ("Regressions", evidence.render_regressions()),
            ("Before and after", before_and_after),
            ("Flows and routes", evidence.render_results()),
            ("Fixed on the way", evidence.render_fixed_regressions()),
            ("Protected changes", if is_local { self.format_protected_changes() } else { String::new() }),
            ("Already failing", evidence.render_already_failing()),
            ("Coverage of the proof", evidence.render_gaps()),
            ("What the agent says", render_blockquote(&redact(status.agent_summary.as_deref().unwrap_or_default()))),
        ];
        // The agent's summary is the first section of a pull request.
        if !is_local {
            leading_sections.rotate_right(1);
        }
        let sections = [
            ("Decisions required", verdict(VerdictKind::NeedsDecisions).unwrap_or_default()),
            ("Changes", format_code_block(self.changes.as_deref().unwrap_or_default())),
            (
                "Worth knowing",
                format_list(
                    late_verdict_notice.chain(warnings.cloned()).chain(saved_ref_notices).chain(worktree_notice),
                ),
            ),
            ("Denied to the agent", format_list(denials.map(|denial| format!("{}. {}", denial.action, denial.hint)))),
            ("Requests that write", if is_local { format_list(self.list_write_requests()) } else { String::new() }),
            ("Cost and time", format_list(self.format_cost_lines())),
            ("In short", summary.map_or_default(format_quote)),
            ("The agent's plan", Vec::from_iter(plan.into_iter().chain(verdict(VerdictKind::Proceed))).join("\n\n")),
            ("Earlier turns", if is_local { self.format_turns() } else { String::new() }),
        ];
        let sections = leading_sections
            .into_iter()
            .chain(sections)
            .filter(|(_, body)| !body.is_empty())
            .flat_map(|(title, body)| [format!("## {title}"), body]);
        let parts: Vec<String> = header
            .into_iter()
            .chain(sections)
            .filter(|part| !part.is_empty())
            .map(|part| part.trim_end().to_owned())
            .collect();
        strip_control_characters(&masked(&(parts.join("\n\n") + "\n")))
    }

    /// Returns the default if the Task's commit has no proof.
    fn read_proof_details(&self) -> ProofDetails {
        let details: Option<ProofDetails> = read_json(&self.directory().join(PROOF_DETAILS_FILE)).ok().flatten();
        details.filter(|details| Some(&details.commit) == self.task.status.commit.as_ref()).unwrap_or_default()
    }

    fn format_protected_changes(&self) -> String {
        let changes = self.task.status.protected_changes.iter();
        format_list(changes.map(|change| format!("{}: {}", change.path, change.description)))
    }

    fn render_protected_changes(&self) -> String {
        let lines = Some(self.format_protected_changes()).filter(|lines| !lines.is_empty());
        lines.map_or_default(|lines| format!("**Protected files changed.** Review them first:\n\n{lines}"))
    }

    pub(super) fn format_proof_lines(&self) -> Vec<String> {
        let status = &self.task.status;
        let mut lines =
            vec![format!("Task: {}, attempt {}, on repo {}", self.task.name(), status.attempt, self.spec.repo)];
        if let (Some(branch), Some(commit), Some(base)) = (&status.branch, &status.commit, &status.base_commit) {
            lines.push(format!("Branch: {branch} at {commit:.10}, from {base:.10}"));
        }
        if status
            .progress
            .resolved_spec
            .as_ref()
            .is_some_and(|resolved_spec| !resolved_spec.dependency_commits.is_empty())
        {
            lines.push(
                "It builds on its dependencies' commits, which the branch has too and the changes below leave out."
                    .into(),
            );
        }
        for (label, kind) in [("Checks passed", ConditionType::ChecksPassed), ("Verified", ConditionType::Verified)] {
            let condition = status.conditions.get(kind);
            let result_text = match condition.map(|entry| entry.status) {
                Some(ConditionStatus::True) => "yes",
                Some(ConditionStatus::False) => "no",
                _ => "not run",
            };
            let reason =
                condition.and_then(|entry| entry.message.lines().next()).unwrap_or("The task ended before that.");
            lines.push(format!("{label}: {result_text}. {}", reason.trim_end_matches(':')));
        }
        lines
    }

    fn list_write_requests(&self) -> Vec<String> {
        let requests = read_write_requests(&self.directory());
        let mut lines = Vec::new();
        for (activity, label) in
            [(Activity::Agent, "While the agent drove the app"), (Activity::Proof, "During the proof")]
        {
            let mut matching = requests.iter().filter(|request| request.activity == activity);
            lines.extend(matching.by_ref().take(MAX_LISTED_REQUEST_COUNT).map(|request| {
                let noun = if request.count == 1 { "time" } else { "times" };
                format!("{label}: {} {} ({} {noun})", request.method, request.url, request.count)
            }));
            let omitted_count = matching.count();
            lines.extend((omitted_count > 0).then(|| format!("{label}: {omitted_count} more, in write-requests.json")));
        }
        lines
    }

    fn format_cost_lines(&self) -> Vec<String> {
        let status = &self.task.status;
        let mut spent = Vec::from_iter(status.time_spent.iter().filter(|(_, seconds)| **seconds >= 0.5));
        spent.sort_by(|a, b| b.1.total_cmp(a.1));
        let parts: Vec<String> = spent
            .into_iter()
            .map(|(activity, seconds)| format!("{activity} {}", round_up_duration(seconds.round())))
            .collect();
        let lines = [
            status.spend.format_summary().map(|summary| format!("Cost: {summary}")),
            Some(format!("Work time: {}", round_up_duration(status.work_seconds))),
            (!parts.is_empty()).then(|| format!("Where the time went: {}", parts.join(", "))),
        ];
        lines.into_iter().flatten().collect()
    }

    fn format_turns(&self) -> String {
        let turn = |(index, turn): (usize, &execbro_resources::Turn)| {
            let commit = turn.commit.as_ref().map_or_default(|commit| format!(" at {commit:.10}"));
            let agent =
                turn.agent.as_ref().map_or_default(|text| format!("The agent:\n\n{}\n", format_code_block(text)));
            format!(
                "### Turn {}: {}{commit}\n\n{agent}The reply:\n\n{}\n",
                index + 1,
                turn.reason,
                format_code_block(&turn.reply)
            )
        };
        self.task.status.turns.iter().enumerate().map(turn).collect()
    }
}
