use std::process::ExitCode;

use anyhow::Result;
use execbro_client::{Client, SelectionResult};
use execbro_resources::{
    ConditionReason, ConditionStatus, Conditions, Host, HostSpec, Key, Object, Reason, Repo, RepoSpec,
    SYNCED_FILE_ANNOTATION, SYNCED_FROM_LABEL, Spec, Summary, Task, TaskSpec, VerdictKind,
};

use super::targets::Targets;
use crate::commands::{warn_about_invalid_files, warn_if_controller_is_down};
use crate::output::{format_age, format_table, print, print_notice, report_errors};

const NO_CONTROLLER_MESSAGE: &str =
    "No controller is running, so nothing moves on. Start one with `execbro controller`.";

pub fn run_describe(client: &Client, targets: &Targets) -> Result<ExitCode> {
    let SelectionResult { items, missing } = client.select_objects(&targets.build_query()?)?;
    let descriptions =
        items.into_iter().map(|(key, object)| render_description(client, &key, object)).collect::<Result<Vec<_>>>()?;
    match (descriptions.is_empty(), missing.is_empty()) {
        (true, true) => print_notice("No resources found"),
        (true, false) => {}
        (false, _) => print(descriptions.join("\n\n\n"))?,
    }
    warn_about_invalid_files(client);
    warn_if_controller_is_down(client);
    Ok(report_errors(missing))
}

fn render_description(client: &Client, key: &Key, object: Object) -> Result<String> {
    let conditions: Conditions = serde_json::from_value(object.status["conditions"].clone()).unwrap_or_default();
    let metadata = &object.metadata;
    let labels = metadata.labels.iter().map(|(label, value)| format!("{label}={value}"));
    let source = match (metadata.labels.get(SYNCED_FROM_LABEL), metadata.annotations.get(SYNCED_FILE_ANNOTATION)) {
        (Some(repo), Some(file)) => Some(format!("{file} of repo/{repo}")),
        _ => client.store.get_source_path(key).map(|file| file.display().to_string()),
    };
    let mut fields = vec![("Name", key.name.clone()), ("Labels", join_lines(labels)), ("Source", join_lines(source))];
    if key.kind == TaskSpec::KIND {
        fields.extend(collect_task_fields(client, &object.into_typed()?));
    } else if key.kind == RepoSpec::KIND {
        fields.extend(collect_repo_fields(client, &object.into_typed()?));
    } else {
        if key.kind == HostSpec::KIND {
            fields.extend(collect_host_fields(object.clone().into_typed()?));
        }
        let columns = key.kind.columns();
        fields.extend(
            [columns.default, columns.wide].concat().into_iter().zip(Summary::from_object(key.kind, object)?.cells),
        );
    }
    let fields = fields.into_iter().filter(|(_, value)| !value.is_empty());
    let mut description = format_table(
        fields.map(|(label, value)| vec![format!("{}{}:", &label[..1], label[1..].to_lowercase()), value]),
    );

    let conditions = conditions
        .iter()
        .map(|entry| [entry.r#type.to_string(), entry.status.to_string(), entry.reason.clone(), entry.message.clone()]);
    description += &render_section("Conditions", ["Type", "Status", "Reason", "Message"], conditions.collect());
    let events = client
        .store
        .list_events(key)?
        .into_iter()
        .map(|event| [event.r#type.to_string(), event.reason, format_age(event.time.as_second()), event.message]);
    description += &render_section("Events", ["Type", "Reason", "Age", "Message"], events.collect());
    Ok(description)
}

fn render_section(title: &str, header: [&str; 4], rows: Vec<[String; 4]>) -> String {
    if rows.is_empty() {
        return String::new();
    }
    let first_lines =
        rows.iter().map(|row| row.iter().map(|cell| cell.lines().next().unwrap_or_default().to_owned()).collect());
    let body = format_table(std::iter::once(header.map(String::from).to_vec()).chain(first_lines));
    format!("\n{title}:\n  {}", body.replace('\n', "\n  "))
}

fn join_lines(items: impl IntoIterator<Item = String>) -> String {
    items.into_iter().collect::<Vec<_>>().join("\n")
}

fn collect_repo_fields(client: &Client, Repo { spec, status, .. }: &Repo) -> Vec<(&'static str, String)> {
    let failed_condition = status
        .conditions
        .iter()
        .find(|condition| condition.status != ConditionStatus::True || condition.has_reason(ConditionReason::NoFolder));
    let explanation = match failed_condition {
        _ if spec.tasks_from.is_some() && !client.is_controller_running() => Some(NO_CONTROLLER_MESSAGE.to_owned()),
        _ => failed_condition.map(|condition| format!("{}: {}", condition.reason, condition.message)),
    };
    let sync = status.sync.clone().filter(|sync| !sync.commit.is_empty());
    vec![
        ("Why", join_lines(explanation)),
        ("Url", join_lines(spec.url.clone())),
        ("Path", status.path.as_ref().unwrap_or(&spec.path).display().to_string()),
        ("Base", join_lines(status.base_branch.clone())),
        ("Checks", join_lines(spec.checks.clone())),
        (
            "Synced",
            join_lines(sync.iter().map(|sync| format!("{} {:.10}, Tasks: {}", sync.branch, sync.commit, sync.tasks))),
        ),
        ("Refused files", join_lines(sync.iter().flat_map(|sync| &sync.errors).map(ToString::to_string))),
    ]
}

fn collect_task_fields(client: &Client, task: &Task) -> Vec<(&'static str, String)> {
    let status = &task.status;
    let (headline, details) = status.message.split_once('\n').unwrap_or((&status.message, ""));
    let explanation = match status.reason {
        _ if !status.is_complete() && !client.is_controller_running() => NO_CONTROLLER_MESSAGE.to_owned(),
        Reason::New => "It has only just arrived.".to_owned(),
        reason => format!("{reason}: {headline}"),
    };
    let spec = status.progress.resolved_spec.as_ref().map_or(&task.spec, |resolved_spec| &resolved_spec.task);
    let text = |value: &Option<String>| value.clone().unwrap_or_default();
    let screenshots = status.proof.iter().flat_map(|proof| &proof.screenshots);
    vec![
        ("Title", spec.title()),
        ("Repo", spec.repo.clone()),
        ("Phase", status.phase.to_string()),
        ("Why", explanation),
        ("Details", details.trim().to_owned()),
        ("Host", text(&status.placement.host)),
        ("Attempt", status.current_attempt().to_string()),
        ("Base", format!("{} {:.10}", text(&status.base_branch), text(&status.base_commit)).trim().to_owned()),
        (
            "Branch",
            join_lines(
                status.branch.iter().map(|branch| format!("{branch} {:.10}", text(&status.commit)).trim().to_owned()),
            ),
        ),
        (
            "Checkpoint",
            join_lines(status.placement.checkpoint.iter().map(|it| format!("{} {:.10}", it.r#ref, it.commit))),
        ),
        (
            "Protected changes",
            join_lines(
                status.protected_changes.iter().map(|change| format!("{}: {}", change.path, change.description)),
            ),
        ),
        ("Earlier branches", join_lines(status.earlier_branches.clone())),
        ("Also saved", join_lines(status.saved.clone())),
        ("Worktree", join_lines(status.worktree.iter().map(|path| path.display().to_string()))),
        ("Session", text(&status.session_id)),
        ("Devices", join_lines(status.devices.iter().map(|device| format!("{} ({})", device.slot, device.platform)))),
        ("Metro port", join_lines(status.metro_port.map(|port| port.to_string()))),
        ("Cost", join_lines(status.spend.format_summary())),
        ("Delivery", text(&status.delivery_url)),
        ("Published", text(&status.report_url)),
        ("Plan", text(&status.plan)),
        (
            "Decisions",
            join_lines(
                status
                    .verdict
                    .iter()
                    .filter(|verdict| verdict.kind == VerdictKind::NeedsDecisions)
                    .map(|verdict| verdict.text.trim().to_owned()),
            ),
        ),
        ("Screenshot", join_lines(screenshots.map(|path| path.display().to_string()))),
        ("Report", join_lines(client.get_report_location(task).filter(|_| status.is_complete()))),
        ("Warnings", join_lines(status.warnings.clone())),
        ("Denied", join_lines(status.denied.iter().map(|denial| format!("{}. {}", denial.action, denial.hint)))),
    ]
}

fn collect_host_fields(Host { status, .. }: Host) -> [(&'static str, String); 2] {
    let slots = status.slots.iter().map(|slot| {
        let holder = slot.holder.as_ref().map_or_default(|holder| format!(", held by {holder}"));
        format!("{} ({}): {}{holder}", slot.names.first().map_or("", String::as_str), slot.platform, slot.state)
    });
    [
        ("Slots", join_lines(slots)),
        ("Repos", join_lines(status.repos.iter().map(|(name, state)| format!("{name}: {state}")))),
    ]
}
