//! This machine, as the dashboard sees it.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use execbro_bridge::tools::strip_app_data_tags;
use execbro_client::Client;
use execbro_dashboard::{DiscoveredDeviceInfo, Entry, EntryKind, Machine, Redact, Repository};
use execbro_disk::expand_tilde;
use execbro_drivers::agents::{Event, describe_call_without_prefix, for_each_event_in_line};
use execbro_drivers::git::{Checkout, Git, UnversionedDirectory};
use execbro_drivers::native::PowerState;
use execbro_drivers::secrets::{Redactor, SecretMatch};
use execbro_drivers::shell::{Environment, strip_control_characters};
use execbro_jobs::blocking::{check_remote, load_redactor, open_repository};
use execbro_jobs::{get_checkout_path, get_current_config, list_installed_agents, open_checkout, read_config};
use execbro_resources::{AgentType, Config, Delivery, DeviceSlotSpec, Platform, RepoSpec, Task, TaskSpec};

use super::devices;

pub(super) struct LocalMachine(pub Client);

impl LocalMachine {
    /// Returns `repo` as its Tasks see it: a Repo with a `url` has the path of its clone, and is fetched.
    fn resolve_spec(&self, repo: &RepoSpec) -> RepoSpec {
        RepoSpec { path: self.get_checkout_path(repo), fetch: repo.fetch || repo.url.is_some(), ..repo.clone() }
    }
}

/// Returns what a terminal shows of `line`, in which each carriage return starts a replacement.
fn apply_carriage_returns(line: &str) -> &str {
    line.rsplit('\r').find(|segment| !strip_control_characters(segment).trim().is_empty()).unwrap_or_default()
}

impl Machine for LocalMachine {
    fn get_config(&self) -> Config {
        get_current_config(&self.0.home)
    }

    fn list_config_diagnostics(&self) -> Vec<String> {
        let config = match read_config(&self.0.home) {
            Ok(config) => config,
            Err(error) => return vec![format!("{error:#}")],
        };
        let missing_roots = config.repo_roots.iter().filter(|root| !expand_tilde(root).is_dir());
        let root_errors =
            missing_roots.map(|root| format!("repoRoots lists {}, which is not a directory", root.display()));
        // The notes on imported `slots` and `repos` report no mistake.
        let imported_key_count = [&config.slots, &config.repos].iter().filter(|entries| !entries.is_empty()).count();
        let key_errors = config.ignored_key_warnings.iter().rev().skip(imported_key_count).rev().cloned();
        key_errors.chain(root_errors).map(|message| format!("{}: {message}", self.0.home.config().display())).collect()
    }

    fn start_controller(&self) -> Result<()> {
        super::controller::ensure_running(&self.0)
    }

    fn discover_devices(&self, platform: Platform) -> Result<Vec<DiscoveredDeviceInfo>> {
        // This machine may not be a member of the fleet.
        if self.0.is_fleet_client() {
            return Ok(Vec::new());
        }
        let describe_device = |devices::DeviceEntry { platform, device, slot }| {
            let slot = slot.filter(|slot| !slot.is_deleting()).map(|slot| slot.metadata.name);
            DiscoveredDeviceInfo {
                platform,
                device_id: device.id,
                name: device.name,
                os_version: device.os_version,
                booted: device.power_state == PowerState::On,
                configured: slot.is_some(),
                slot,
            }
        };
        let slots = self.0.store.list_typed::<DeviceSlotSpec>()?;
        Ok(devices::discover_platform_devices(&self.0, platform, slots)?.into_iter().map(describe_device).collect())
    }

    fn list_agents(&self) -> Vec<String> {
        // A fleet's agents are on its hosts.
        let agents =
            if self.0.is_fleet_client() { vec![AgentType::Claude, AgentType::Codex] } else { list_installed_agents() };
        agents.iter().map(AgentType::to_string).collect()
    }

    fn add_slot(&self, device: &DiscoveredDeviceInfo) -> Result<String> {
        devices::add_slot(&self.0, device.platform, (&device.device_id, &device.name), true)
    }

    fn get_checkout_path(&self, repo: &RepoSpec) -> PathBuf {
        get_checkout_path(repo, &self.0.home)
    }

    fn list_branches(&self, repo: &RepoSpec) -> Result<Vec<String>> {
        let path = self.get_checkout_path(repo);
        if UnversionedDirectory::is_unversioned(&path) || (repo.url.is_some() && !path.exists()) {
            return Ok(Vec::new());
        }
        // In a clone that execbro manages, the user's branches are the remote's.
        let prefix = if repo.url.is_some() { "refs/remotes/origin/" } else { "refs/heads/" };
        let git = Git::new(Checkout::open(&path)?.root(), &Environment::default());
        let ref_list = git.run(["for-each-ref", "--sort=-committerdate", "--format=%(refname)", prefix])?;
        let names = ref_list.lines().filter_map(|line| line.strip_prefix(prefix));
        Ok(names.filter(|name| *name != "HEAD").map(String::from).collect())
    }

    fn is_unversioned(&self, repo: &RepoSpec) -> bool {
        repo.url.is_none() && UnversionedDirectory::is_unversioned(&self.get_checkout_path(repo))
    }

    fn find_base_branch(&self, repo: &RepoSpec) -> Option<String> {
        let (checkout, base) =
            open_checkout(&self.resolve_spec(repo), repo.base_branch.as_deref(), &self.0.home).ok()?;
        checkout.map(|_| base)
    }

    fn check_delivery(&self, repo: &RepoSpec, base: Option<&str>, delivery: Delivery) -> Result<()> {
        let spec = self.resolve_spec(repo);
        // Only its host can tell what a Repo allows that is not cloned here.
        if delivery == Delivery::Branch || self.0.is_fleet_client() || (repo.url.is_some() && !spec.path.exists()) {
            return Ok(());
        }
        let (checkout, base) = open_checkout(&spec, base.or(repo.base_branch.as_deref()), &self.0.home)?;
        let checkout = checkout.context("the directory has no git")?;
        if delivery == Delivery::Direct && !spec.fetch {
            ensure!(checkout.find_branch_tip(&base).is_some(), "{base} is not a local branch");
        }
        let env_file = spec.env_file.as_deref().map(expand_tilde).filter(|path| path.is_file());
        let environment = Environment::load(env_file.as_deref(), &[])?.with_credentials();
        let task = TaskSpec { delivery: Some(delivery), ..TaskSpec::default() }.with_defaults(&spec);
        Ok(check_remote(&checkout, &spec, &task, "NAME", &base, &environment)?)
    }

    fn open_repository(&self, task: &Task) -> Result<Box<dyn Repository>> {
        let task = self.0.get_local_task(task)?;
        let resolved_spec =
            task.status.progress.resolved_spec.as_ref().with_context(|| format!("{} did not run here", task.key()))?;
        Ok(Box::new(TaskRepository(open_repository(resolved_spec, &self.0.home)?)))
    }

    fn parse_entries(&self, task: &Task, line: &str) -> Vec<Entry> {
        let mut entries = Vec::new();
        let mut add = |kind, text: &str| {
            let lines = Vec::from_iter(
                text.split('\n').map(|line| if line.contains('\r') { apply_carriage_returns(line) } else { line }),
            );
            entries.push(Entry { kind, text: strip_control_characters(&lines.join("\n")) });
        };
        for_each_event_in_line(line, super::logs::get_transcript_format(task), &mut |_, event| match event {
            Event::AssistantText(text) => add(EntryKind::AssistantText, text),
            Event::PlainOutput(text) => add(EntryKind::PlainOutput, text),
            Event::Call { tool, input, .. } => {
                add(EntryKind::Call, &describe_call_without_prefix(&tool, input));
            }
            Event::Result { text, is_error, images, .. } => {
                let text = strip_app_data_tags(&text);
                add(if is_error { EntryKind::Error } else { EntryKind::Result }, &text);
                for image in images.iter().filter(|image| ["image/png", "image/jpeg"].contains(&image.media_type)) {
                    add(EntryKind::Screenshot, &format!("data:{};base64,{}", image.media_type, image.base64));
                }
            }
        });
        entries.retain(|entry| !entry.text.trim().is_empty());
        entries
    }

    fn load_redactor(&self, task: &Task) -> Box<dyn Redact> {
        let task = self.0.get_local_task(task).unwrap_or_else(|_| task.clone());
        Box::new(TaskRedactor(load_redactor(&self.0.home, &task)))
    }
}

struct TaskRepository(Checkout);

impl Repository for TaskRepository {
    fn run_diff(&self, options: &[&str], old_revision: &str, new_revision: &str) -> Result<String> {
        self.0.diff_commits(options, old_revision, new_revision)
    }

    fn resolve_commit_id(&self, prefix: &str) -> Option<String> {
        self.0.resolve_commit_id(prefix)
    }

    fn read_blob(&self, revision: &str) -> Result<Vec<u8>> {
        self.0.read_blob(revision)
    }

    fn list_commits(&self, tip: &str, excluded: &str) -> Result<Vec<String>> {
        self.0.list_commits(&[tip.to_owned()], &[excluded.to_owned()])
    }

    fn describe_commit(&self, commit: &str) -> Result<String> {
        self.0.describe_commit(commit)
    }

    fn merge_trees(&self, first_commit: &str, second_commit: &str) -> Result<String> {
        self.0.merge_trees(first_commit, second_commit)
    }
}

struct TaskRedactor(Redactor);

impl Redact for TaskRedactor {
    fn has_secrets(&self) -> bool {
        !self.0.is_empty()
    }

    fn redact_partial_line(&self, line: &str) -> String {
        self.0.redact_partial_line(line)
    }

    fn redact(&self, text: &str) -> String {
        self.0.redact(text)
    }

    fn redact_diff(&self, diff: &str) -> (String, BTreeSet<String>) {
        let mut leaks = BTreeSet::new();
        let redact_line = |line: &str| {
            self.0.replace_matches(line, |SecretMatch { name, blocks_commit, .. }| {
                if *blocks_commit && line.starts_with('+') {
                    leaks.insert((*name).to_owned());
                    format!("[LEAK: the value of {name}]")
                } else {
                    format!("[redacted: the value of {name}]")
                }
            })
        };
        (diff.split_inclusive('\n').map(redact_line).collect(), leaks)
    }
}
