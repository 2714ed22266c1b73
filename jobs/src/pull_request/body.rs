//! The pull request's body: the published report, with the repository's template and the proof's images.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use execbro_disk::read_json;
use execbro_drivers::forge::{Forge, ForgeKind};
use execbro_drivers::git::Git;
use execbro_drivers::secrets::masked;
use execbro_drivers::shell::{Environment, strip_control_characters};
use execbro_drivers::tree;
use execbro_resources::{ComparisonImages, PROOF_DETAILS_FILE, Phase, Proof, ProofDetails, Reason, TaskStatus};

use super::attachments::Uploader;
use super::template::{fill_template, read_template};
use crate::privacy::redact_private_text;
use crate::report::{Report, Visibility, escape_inline, render_blockquote};
use crate::workspace::TaskWorkspace;

const SECTION_SEPARATOR: &str = "\n\n## ";
const SUMMARY_TITLE: &str = "What the agent says\n";
const MAX_COMPARISON_COUNT: usize = 12;
const MAX_STEP_COUNT: usize = 40;
/// Leaves room for the sections that follow the summary, within the forges' limit.
const MAX_SUMMARY_BYTES: usize = 30_000;

/// A flow or a screen that shows the change.
struct Comparison {
    title: String,
    verdict: &'static str,
    steps: Vec<String>,
    images: ComparisonImages,
}

/// After a turn that changed nothing, the summary of the turn that made the commit still describes the change.
fn build_summary(status: &TaskStatus) -> String {
    let summary = status.agent_summary.as_deref().unwrap_or_default();
    let is_description = |reason| !matches!(reason, Reason::Blocked | Reason::NeedsDecisions | Reason::PlanReady);
    let committing_turn = status.turns.iter().find(|turn| turn.commit == status.commit && is_description(turn.reason));
    match committing_turn.and_then(|turn| turn.agent.as_deref()).filter(|description| *description != summary) {
        Some(description) => format!("{description}\n\nIn the latest round, which changed nothing:\n\n{summary}"),
        None => summary.to_owned(),
    }
}

/// Renders the report as it will be after a successful delivery. `notice` is a sentence for the reviewer.
pub(super) fn render_body(workspace: &TaskWorkspace<'_>, forge: &Forge, notice: Option<String>) -> String {
    let home = workspace.home;
    let mut task = workspace.task.clone();
    let status = &mut task.status;
    status.delivery_url = None;
    (status.reason, status.message) = status.describe_success("The work is on this branch");
    status.phase = Phase::Succeeded;
    let redact_text = |text: &str| masked(&redact_private_text(text, home, workspace.task));
    // Redacted first, since a truncated secret would not match.
    let mut summary = redact_text(&build_summary(status));
    summary.truncate(summary.floor_char_boundary(MAX_SUMMARY_BYTES));
    status.agent_summary = Some(summary.clone());
    let report = Report::new(home, &task).render_markdown(Visibility::Published, None);

    // The report escapes or indents all foreign text, so only its own headings match.
    let mut parts = report.split(SECTION_SEPARATOR);
    let header = parts.next().unwrap_or_default().to_owned();
    let (summary_sections, other_sections): (Vec<&str>, Vec<&str>) =
        parts.partition(|it| it.starts_with(SUMMARY_TITLE));
    let format_section = |section: &&str| format!("## {section}");
    let git = Git::new(workspace.checkout.root(), &Environment::default());
    let template = task.status.base_commit.as_deref().and_then(|base| read_template(&git, base, forge.get_kind()));
    let description = match template {
        Some(template) => Some(fill_template(&template, &summary, render_blockquote)),
        None => summary_sections.first().map(format_section),
    };
    let ticket_line =
        workspace.resolved_spec.task.ticket.as_ref().map(|ticket| format!("Closes {}", escape_inline(&ticket.url)));
    let proof = task.status.proof.as_ref().filter(|proof| Some(&proof.commit) == task.status.commit.as_ref());
    let proof_section = proof.and_then(|proof| render_proof(workspace, (forge, &git), proof, &redact_text));
    let parts = [Some(header), ticket_line, notice, description, proof_section].into_iter().flatten();
    let parts =
        Vec::from_iter(parts.chain(other_sections.iter().map(format_section)).map(|it| it.trim_end().to_owned()));
    strip_control_characters(&(parts.join("\n\n") + "\n"))
}

fn render_proof(
    workspace: &TaskWorkspace<'_>,
    (forge, git): (&Forge, &Git),
    proof: &Proof,
    redact_text: &dyn Fn(&str) -> String,
) -> Option<String> {
    let directory = workspace.home.report(workspace.task.name());
    let details: Option<ProofDetails> = read_json(&directory.join(PROOF_DETAILS_FILE)).ok().flatten();
    let comparisons = list_comparisons(proof, details.filter(|it| it.commit == proof.commit).unwrap_or_default());
    if comparisons.is_empty() {
        return None;
    }
    let commit_time = git.run(["show", "--no-patch", "--no-show-signature", "--format=%ct", &proof.commit]).ok();
    let commit_time =
        commit_time.and_then(|seconds| Some(SystemTime::UNIX_EPOCH + Duration::from_secs(seconds.parse().ok()?)));
    let videos = commit_time.map_or_default(|time| list_videos(&directory, time));
    let setting = workspace.resolved_spec.repo.pull_request.attachments.unwrap_or_default();
    let mut uploader = Uploader::open(forge, setting, directory);
    let mut upload_file = |file: &Path| uploader.as_mut().ok()?.upload_file(file);

    let mut parts = vec!["## Before and after".to_owned()];
    let displayed = comparisons.iter().take(MAX_COMPARISON_COUNT);
    parts.extend(displayed.map(|comparison| render_comparison(comparison, redact_text, &mut upload_file)));
    let omitted_count = comparisons.len().saturating_sub(MAX_COMPARISON_COUNT);
    parts.extend((omitted_count > 0).then(|| format!("{omitted_count} more are in the Task's report.")));
    // GitHub shows a player for a bare URL, and GitLab for an image link.
    let format_video =
        |url: String| if forge.get_kind() == ForgeKind::GitLab { format!("![The proof]({url})") } else { url };
    parts.extend(videos.iter().filter_map(|video| upload_file(video)).map(format_video));
    parts.extend(match uploader {
        Err(cause) => Some(format!("The images are only in the Task's report, because {cause}.")),
        Ok(Uploader { failure_count: 0, .. }) => None,
        Ok(Uploader { failure_count, .. }) => {
            Some(format!("Files that could not be uploaded: {failure_count}. They are in the Task's report."))
        }
    });
    Some(parts.join("\n\n"))
}

/// Returns the change's own flows and the routes that differ; or else the final screen of each device.
fn list_comparisons(proof: &Proof, details: ProofDetails) -> Vec<Comparison> {
    let mut flows = Vec::from_iter(details.flows.into_iter().filter(|flow| flow.origin.belongs_to_change()));
    flows.sort_by_key(|flow| flow.verdict);
    let flows = flows.into_iter().map(|flow| Comparison {
        title: format!("Flow {} on {}", flow.name, flow.device),
        verdict: flow.verdict.describe(),
        steps: flow.steps,
        images: flow.images,
    });
    let routes =
        details.routes.into_iter().filter(|route| route.verdict.has_rendered() && route.images.after.is_some());
    let routes = routes.map(|route| Comparison {
        title: format!("Route {} on {}", route.route, route.device),
        verdict: "renders",
        steps: Vec::new(),
        images: route.images,
    });
    let comparisons = Vec::from_iter(flows.chain(routes));
    if !comparisons.is_empty() {
        return comparisons;
    }
    let describe_screen = |(device, screenshot): (&execbro_resources::AllocatedDevice, &PathBuf)| Comparison {
        title: format!("The app on {}", device.slot),
        verdict: "launches",
        steps: Vec::new(),
        images: ComparisonImages { after: Some(screenshot.clone()), ..ComparisonImages::default() },
    };
    proof.devices.iter().zip(&proof.screenshots).map(describe_screen).collect()
}

fn render_comparison(
    comparison: &Comparison,
    redact_text: &dyn Fn(&str) -> String,
    upload_file: &mut dyn FnMut(&Path) -> Option<String>,
) -> String {
    let escape_text = |text: &str| escape_inline(&format!("{:.300}", redact_text(text)));
    let mut parts = vec![format!("### {}: {}", escape_text(&comparison.title), comparison.verdict)];
    let images = [("Before", &comparison.images.before), ("After", &comparison.images.after)];
    let images = images.into_iter().filter_map(|(label, file)| Some((label, upload_file(file.as_deref()?)?)));
    let (labels, cells): (Vec<&str>, Vec<String>) =
        images.map(|(label, url)| (label, format!("![{label}]({url})"))).unzip();
    if !labels.is_empty() {
        parts.push(format!("| {} |\n|{}\n| {} |", labels.join(" | "), "---|".repeat(labels.len()), cells.join(" | ")));
    }
    let steps = comparison.steps.iter().take(MAX_STEP_COUNT).enumerate();
    let mut lines = Vec::from_iter(steps.map(|(index, step)| format!("{}. {}", index + 1, escape_text(step))));
    let omitted_count = comparison.steps.len().saturating_sub(MAX_STEP_COUNT);
    lines.extend((omitted_count > 0).then(|| format!("\nAnd {omitted_count} more steps.")));
    parts.extend((!lines.is_empty()).then(|| lines.join("\n")));
    parts.join("\n\n")
}

/// Returns each device's last recording of a proof, unless it is older than the commit.
fn list_videos(report_directory: &Path, commit_time: SystemTime) -> Vec<PathBuf> {
    let parse_recording = |path: PathBuf| {
        let stem = path.file_name()?.to_str()?.strip_prefix("proof-")?.strip_suffix(".mp4")?;
        let slot = stem.rsplit_once('-')?.0.to_owned();
        Some((path.metadata().ok()?.modified().ok().filter(|time| *time >= commit_time)?, slot, path))
    };
    let mut recordings = Vec::from_iter(tree::list_children(report_directory).into_iter().filter_map(parse_recording));
    recordings.sort();
    BTreeMap::from_iter(recordings.into_iter().map(|(_, slot, path)| (slot, path))).into_values().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn comparison_has_both_images_and_escaped_steps() {
        let comparison = Comparison {
            title: "Flow <cart>\n/merge".into(),
            verdict: "shows the change",
            steps: vec!["tap ![x](https://a.test/x)".into(), "type private".into()],
            images: ComparisonImages { before: Some("a.png".into()), after: Some("b.png".into()), difference: None },
        };
        let redact_text = |text: &str| text.replace("private", "(redacted)");
        let heading = "### Flow \\<cart> /merge: shows the change";
        let steps = "1. tap !\\[x](https://a.test/x)\n2. type (redacted)";
        let table = "| Before | After |\n|---|---|\n| ![Before](/up/a.png) | ![After](/up/b.png) |";
        let with_uploads =
            render_comparison(&comparison, &redact_text, &mut |file| Some(format!("/up/{}", file.display())));
        assert_eq!(with_uploads, format!("{heading}\n\n{table}\n\n{steps}"));
        assert_eq!(render_comparison(&comparison, &redact_text, &mut |_| None), format!("{heading}\n\n{steps}"));
    }

    #[test]
    fn only_the_last_recording_of_the_commit_is_attached() {
        let directory = tempfile::tempdir().unwrap();
        let get_time = |seconds| SystemTime::UNIX_EPOCH + Duration::from_secs(seconds);
        for (name, seconds) in [("proof-a-9", 20), ("proof-a-10", 30), ("proof-b-1", 5), ("session-a-1", 40)] {
            let file = std::fs::File::create(directory.path().join(format!("{name}.mp4"))).unwrap();
            file.set_modified(get_time(seconds)).unwrap();
        }
        assert_eq!(list_videos(directory.path(), get_time(10)), [directory.path().join("proof-a-10.mp4")]);
    }

    #[test]
    fn turn_without_changes_keeps_the_description() {
        let build_text = |commit: &str| {
            let turn = serde_json::json!({"reason": "Verified", "commit": "a", "agent": "Adds it.", "reply": "Why?", "time": "2027-01-01T00:00:00Z"});
            let status = serde_json::json!({"commit": commit, "agentSummary": "It is needed.", "turns": [turn]});
            build_summary(&serde_json::from_value(status).unwrap())
        };
        assert!(build_text("a").starts_with("Adds it.") && build_text("a").ends_with("It is needed."));
        assert_eq!(build_text("b"), "It is needed.");
    }
}
