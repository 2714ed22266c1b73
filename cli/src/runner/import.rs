//! Imports execbro-runner's slots, repos and queue. Each entry is imported once, and none of execbro-runner's files is
//! deleted.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Context, Error, Result, anyhow, ensure};
use execbro_client::Client;
use execbro_controller::SourceFile;
use execbro_disk::{Durability, Home, Lock, expand_tilde, read_json, write_json};
use execbro_drivers::git::{Checkout, CollectionScope, Collector, Git, Worktree};
use execbro_drivers::shell::Environment;
use execbro_drivers::{runs, tree};
use execbro_jobs::read_config;
use execbro_resources::{
    DeviceSelector, DeviceSlotSpec, IMPORTED_ANNOTATION, ImportedState, Manifest, PROMPT_FILE_ANNOTATION, Phase,
    RETRY_OF_ANNOTATION, Reason, RepoSpec, Task, TaskSpec, TerminalStatus, Verify, slugify_name,
};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Descriptor {
    id: String,
    prompt_file: PathBuf,
    repo: PathBuf,
    base_branch: String,
    created_at: Timestamp,
    /// Written before the file is moved, so it is more recent than the bucket.
    status: String,
    #[serde(flatten)]
    extra_fields: Value,
}

/// A pid alone gets reused, but a process that is older than the file is the one that wrote it.
pub fn ensure_legacy_worker_stopped(home: &Home) -> Result<()> {
    let file = home.legacy_worker_pid();
    let text = std::fs::read_to_string(&file).unwrap_or_default();
    let Some(pid) = text.split(|c: char| !c.is_ascii_digit()).find_map(|token| token.parse::<u32>().ok()) else {
        return Ok(());
    };
    let modified_at = fs_err::metadata(&file)?.modified()?.duration_since(UNIX_EPOCH)?.as_secs();
    let is_alive = runs::get_start_time(pid).is_some_and(|started| started <= modified_at + 2);
    ensure!(
        !is_alive,
        "execbro-runner's worker is running (pid {pid}, from {}); stop it first, and its launchd job if it has one",
        file.display()
    );
    Ok(())
}

fn read_descriptors(home: &Home, imported_ids: &BTreeSet<String>) -> Vec<Result<Descriptor>> {
    let files = ["inbox", "running", "done", "failed"]
        .iter()
        .flat_map(|bucket| tree::list_children(&home.legacy_queue().join(bucket)));
    let is_new = |file: &PathBuf| {
        file.extension().is_some_and(|extension| extension == "json")
            && !imported_ids.contains(&format!("task {}", file.file_stem().unwrap_or_default().display()))
    };
    let read = |file: PathBuf| {
        serde_json::from_str(&SourceFile::new(&file).read_text()?)
            .with_context(|| format!("{} is not brought over", file.display()))
    };
    files.filter(is_new).map(read).collect()
}

pub fn list_descriptor_errors(home: &Home) -> Vec<Error> {
    read_descriptors(home, &BTreeSet::new()).into_iter().filter_map(Result::err).collect()
}

/// Returns the errors of entries that failed to import. The next call retries them.
pub fn import_runner_state(client: &Client) -> Vec<Error> {
    let mut errors = Vec::new();
    let outcome = import_all(client, &mut errors);
    errors.extend(outcome.err());
    errors
}

fn import_all(client: &Client, errors: &mut Vec<Error>) -> Result<()> {
    let home = &client.home;
    let config = read_config(&client.home).unwrap_or_default();
    if config.slots.is_empty() && config.repos.is_empty() && !home.legacy_queue().exists() {
        return Ok(());
    }
    let _lock = Lock::acquire(&home.lock("import"))?;
    let previously_imported: BTreeSet<String> = read_json(&home.import_record())?.unwrap_or_default();
    let mut tasks: Vec<Descriptor> = read_descriptors(home, &previously_imported)
        .into_iter()
        .filter_map(|result| result.map_err(|error| errors.push(error)).ok())
        .collect();
    // After a crash one id can be in two buckets; the most advanced status takes precedence.
    tasks.sort_by_key(|task| (task.created_at, task.status == "queued", task.status == "running"));

    // Importing is idempotent, so a crash before `imported_ids` is written is harmless.
    let mut imported_ids = previously_imported.clone();
    let mut import_once =
        |entry_id: String, import: &dyn Fn() -> Result<()>| match (!imported_ids.contains(&entry_id)).then(import) {
            Some(Err(error)) => errors.push(error.context(format!("the {entry_id} is not brought over"))),
            _ => drop(imported_ids.insert(entry_id)),
        };
    config
        .slots
        .iter()
        .for_each(|slot| import_once(format!("slot {}", slot["deviceId"]), &|| import_slot(client, slot)));
    config.repos.iter().for_each(|repo| import_once(format!("repo {}", repo["name"]), &|| import_repo(client, repo)));
    tasks.iter().for_each(|task| import_once(format!("task {}", task.id), &|| import_task(client, task)));
    if imported_ids == previously_imported {
        Ok(())
    } else {
        write_json(&home.import_record(), &imported_ids, Durability::Synced)
    }
}

fn import_slot(client: &Client, slot: &Value) -> Result<()> {
    let spec = DeviceSlotSpec {
        enabled: slot["enabled"] != false,
        headless: slot["headless"] != false,
        ..DeviceSlotSpec::new(
            serde_json::from_value(slot["platform"].clone())?,
            slot["deviceId"].as_str().map(String::from),
        )
    };
    let slots = client.store.list_typed::<DeviceSlotSpec>()?;
    if slots.iter().all(|other| other.spec.device_id != spec.device_id) {
        // In the order of their ids, which is the order that they are tried in.
        let mut names = (slot["id"].as_u64().unwrap_or(1)..).map(|id| format!("slot-{id:02}"));
        client.create(&names.find(|name| slots.iter().all(|other| other.name() != name)).unwrap_or_default(), &spec)?;
    }
    Ok(())
}

fn canonicalize_path(path: &Path) -> PathBuf {
    expand_tilde(path).canonicalize().unwrap_or_else(|_| path.to_owned())
}

fn import_repo(client: &Client, repo: &Value) -> Result<()> {
    let (name, path) = repo["name"].as_str().zip(repo["path"].as_str()).context("it needs a name and a path")?;
    let spec = RepoSpec { path: canonicalize_path(Path::new(path)), ..RepoSpec::default() };
    if client.create(&slugify_name(name, 60), &spec)? { Ok(()) } else { client.ensure_repo(&spec).map(drop) }
}

fn import_task(client: &Client, descriptor: &Descriptor) -> Result<()> {
    let name = slugify_name(&descriptor.id, 100);
    let prompt = SourceFile::new(&descriptor.prompt_file).read_text().ok().filter(|text| !text.trim().is_empty());
    let ending = |phase, reason, message: &str| Some(TerminalStatus { phase, reason, message: message.to_owned() });
    let mut imported_state = ImportedState {
        created_at: Some(descriptor.created_at),
        session_id: descriptor.extra_fields["claudeSessionId"].as_str().map(String::from),
        ..ImportedState::default()
    };
    imported_state.terminal_status = match descriptor.status.as_str() {
        "done" => ending(Phase::Succeeded, Reason::Imported, "It was done in execbro-runner."),
        "failed" => ending(Phase::Failed, Reason::Imported, "It failed in execbro-runner."),
        "queued" | "running" if prompt.is_some() => None,
        "queued" | "running" => ending(
            Phase::Failed,
            Reason::PromptMissing,
            &format!("Its prompt file {} is gone.", descriptor.prompt_file.display()),
        ),
        other => return Err(anyhow!("its status {other:?} is unknown")),
    };
    let branch = format!("task/{}", descriptor.id);
    if let Some((checkout, tip)) = Checkout::open(&descriptor.repo)
        .ok()
        .and_then(|checkout| checkout.find_branch_tip(&branch).map(|tip| (checkout, tip)))
    {
        let git = Git::new(checkout.root(), &Environment::default());
        let base =
            git.run(["merge-base", "--end-of-options", &descriptor.base_branch, &tip]).unwrap_or_else(|_| tip.clone());
        if descriptor.status == "running" {
            save_uncommitted_edits(
                &Worktree {
                    home: &client.home,
                    checkout: &checkout,
                    path: &client.home.worktree(&descriptor.id),
                    branch: &branch,
                },
                &name,
                &base,
            )?;
        }
        imported_state.commit = checkout.find_branch_tip(&branch);
        imported_state.base_commit = Some(base);
        imported_state.branch = Some(branch);
    } else if imported_state.terminal_status.is_none() {
        imported_state.session_id = None;
    }

    let selector = |selector: &Value| {
        Some(DeviceSelector {
            platform: selector["platform"].as_str()?.parse().ok()?,
            device_id: selector["deviceId"].as_str().map(String::from),
        })
    };
    let list = |field: &str| descriptor.extra_fields[field].as_array().cloned().unwrap_or_default();
    let spec = TaskSpec {
        repo: client.ensure_repo(&RepoSpec { path: canonicalize_path(&descriptor.repo), ..RepoSpec::default() })?,
        prompt: Some(prompt.unwrap_or_else(|| format!("Do what {} says.", descriptor.prompt_file.display()))),
        base_branch: Some(descriptor.base_branch.clone()),
        devices: list("devices").iter().filter_map(selector).collect(),
        depends_on: list("dependsOn").iter().filter_map(|id| Some(slugify_name(id.as_str()?, 100))).collect(),
        parallel: descriptor.extra_fields["parallel"] == true,
        force_rebuild: descriptor.extra_fields["forceRebuild"] == true,
        force_device: descriptor.extra_fields["forceDevice"] == true,
        eager: descriptor.extra_fields["eagerDevice"] == true,
        verify: Some(Verify::OnRequest),
        ..TaskSpec::default()
    };
    let mut manifest = Manifest::new(&name, &spec).map_err(Error::msg)?;
    manifest.annotations = [
        (IMPORTED_ANNOTATION.to_owned(), json!(imported_state).to_string()),
        (PROMPT_FILE_ANNOTATION.to_owned(), descriptor.prompt_file.display().to_string()),
    ]
    .into();
    manifest
        .annotations
        .extend(descriptor.extra_fields["retryOf"].as_str().map(|id| (RETRY_OF_ANNOTATION.to_owned(), id.to_owned())));
    client.store.create(&manifest).map(drop)
}

/// Commits an interrupted agent's edits to its branch, and detaches the worktree so that execbro can check out the
/// branch.
fn save_uncommitted_edits(worktree: &Worktree<'_>, name: &str, base: &str) -> Result<()> {
    let environment = Environment::default();
    if worktree.path.exists() {
        let private_files = execbro_drivers::git::find_included_files(
            worktree.checkout.root(),
            &RepoSpec::default().include_patterns(),
        )?;
        let task = name.to_owned();
        let base = base.to_owned();
        let shared = Vec::new();
        let prepared = Vec::new();
        Collector::new(
            worktree,
            &environment,
            CollectionScope {
                local_base: None,
                task,
                last_commit: base.clone(),
                base,
                other_shared_commits: shared,
                private_files,
                setup_paths: prepared,
                setup_finished_at: SystemTime::now(),
            },
        )?
        .save("Unfinished in execbro-runner")?;
        Git::new(worktree.path, &environment).run(["update-ref", "--no-deref", "HEAD", "HEAD"])?;
    }
    Ok(())
}

/// Removes the worktree that execbro-runner left for a Task, once its edits are on its branch.
pub(super) fn remove_legacy_worktree(client: &Client, task: &Task) -> Result<()> {
    let status = &task.status;
    let is_untouched =
        status.progress.resolved_spec.is_none() && ImportedState::from_metadata(&task.metadata).is_some();
    let Some((branch, base)) = status.branch.as_ref().zip(status.base_commit.as_ref()).filter(|_| is_untouched) else {
        return Ok(());
    };
    let path = client.home.worktree(branch.trim_start_matches("task/"));
    let Some(repo) = client.store.find::<RepoSpec>(&task.spec.repo)?.filter(|_| path.exists()) else { return Ok(()) };
    let checkout = Checkout::open(&expand_tilde(&repo.spec.path))?;
    let worktree = Worktree { home: &client.home, checkout: &checkout, path: &path, branch };
    save_uncommitted_edits(&worktree, task.name(), base)?;
    worktree.remove()
}
