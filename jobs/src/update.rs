//! Integrates upstream changes: teammates' commits, a merge of the branch, or new commits on the base.

use anyhow::{Context, Result, ensure};
use execbro_disk::Home;
use execbro_drivers::git::Updater;
use execbro_drivers::outage::Outage;
use execbro_drivers::shell::Environment;
use execbro_resources::{Delivery, RemoteBranch, Task};
use serde::{Deserialize, Serialize};

use super::Outcome;
use super::rebase::rebase_branch;
use super::workspace::{TaskWorkspace, format_owner_id};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Updated {
    pub branch: String,
    pub base_commit: String,
    pub pushed: Option<RemoteBranch>,
    /// A description of the merged commits, and the conflicting files that the agent must resolve.
    pub conflict: Option<(String, Vec<String>)>,
    pub warnings: Vec<String>,
    #[serde(default)]
    pub excluded_commits: Vec<String>,
}

pub(super) fn update_branch(home: &Home, task: &Task) -> Result<Outcome> {
    let workspace = TaskWorkspace::open(home, task)?;
    let progress = &task.status.progress;
    let worktree = workspace.get_worktree(workspace.branch()?);
    let environment = workspace.load_environment()?;
    let collector = workspace.create_collector(&worktree, &environment)?;
    let updater = Updater::new(&worktree, &environment)?;
    let save = || collector.save(&format!("Unfinished: {}", workspace.format_title())).map(drop);
    updater.begin(&format!("{} update {}", format_owner_id(task), progress.generations.update), save)?;

    let branch = workspace.branch()?.to_owned();
    let base_commit = workspace.base_commit()?.to_owned();
    let mut state = Updated {
        branch,
        base_commit,
        pushed: progress.branch.remote.clone(),
        conflict: None,
        warnings: Vec::new(),
        excluded_commits: Vec::new(),
    };
    let base_branch = task.status.base_branch.as_deref().context("the Task has no base branch")?;
    let RemoteState { base, is_base_fetched, pushed_tip: remote_tip } =
        fetch_remote_state(&workspace, base_branch, &environment)?;
    let tip = || workspace.checkout.resolve_commit(workspace.branch()?);
    if !progress.agent.is_finished && was_merged(&workspace, (&tip()?, remote_tip.as_deref()), &base, &environment)? {
        let owner = format!("{} update {}", format_owner_id(task), progress.generations.update);
        (state.branch, state.base_commit) =
            workspace.checkout.claim_branch(&workspace.render_branch(), &owner, || Ok(base.clone()))?;
        state.pushed = None;
        updater.force_checkout(&state.branch)?;
    } else {
        if let (Some(pushed), Some(remote_tip)) = (&mut state.pushed, remote_tip)
            && remote_tip != pushed.commit
        {
            let merge_description = format!("the commits that others pushed to {}", pushed.branch);
            // A merge would restore the commits that a force-push removed.
            let contains_commit = |commit: &str, ancestor: &str| workspace.checkout.is_ancestor(ancestor, commit);
            let was_rewritten = !contains_commit(&remote_tip, &pushed.commit)?;
            if was_rewritten && contains_commit(&tip()?, &pushed.commit)? {
                ensure!(
                    updater.rebase(&pushed.commit, &remote_tip)?,
                    "someone has rewritten {}, and the newer commits on {} conflict with that; rebase it yourself",
                    pushed.branch,
                    state.branch
                );
            }
            // The remote branch may contain a newer base, whose changes are not this Task's.
            if let Some(fork) = workspace.checkout.find_merge_base(&remote_tip, &base)
                && contains_commit(&fork, &state.base_commit)?
            {
                state.base_commit = fork;
            }
            let files = updater.merge(&remote_tip, &format!("Merge {merge_description}"))?;
            state.conflict = (!files.is_empty()).then_some((merge_description, files));
            pushed.commit = remote_tip;
            pushed.is_shared = true;
        }
        // The recorded commit too, since a repeated job finds the branch already rebased.
        let mut needs_rebase = progress.branch.rebase_requested;
        for commit in task.status.commit.iter().cloned().chain([tip()?]).filter(|_| is_base_fetched) {
            needs_rebase =
                needs_rebase || workspace.has_unpublished_base(&commit, std::slice::from_ref(&base), &environment)?;
        }
        if needs_rebase && state.conflict.is_none() && !workspace.checkout.is_ancestor(&tip()?, &base)? {
            rebase_branch(&workspace, &updater, base, &mut state, &environment)?;
        }
    }
    if !progress.agent.is_finished && state.conflict.is_none() {
        let refreshed = super::finish::refresh_dependencies(&workspace, &worktree, false);
        state.warnings.extend(
            refreshed.err().map(|error| format!("The dependencies could not be brought up to date: {error:#}")),
        );
    }
    Ok(Outcome::Updated(Box::new(state)))
}

struct RemoteState {
    /// The base's commit now.
    base: String,
    /// Whether `base` is the remote's commit and not the local one.
    is_base_fetched: bool,
    /// The commit of the Task's branch on the remote.
    pushed_tip: Option<String>,
}

fn fetch_remote_state(
    workspace: &TaskWorkspace<'_>,
    base_branch: &str,
    environment: &Environment,
) -> Result<RemoteState> {
    let checkout = &workspace.checkout;
    let progress = &workspace.task.status.progress;
    let pushed = progress.branch.remote.as_ref();
    let fetched = if workspace.resolved_spec.repo.fetch {
        checkout.fetch_if_exists(workspace.home, base_branch, environment)?
    } else if pushed.is_some() && workspace.resolved_spec.task.delivery != Some(Delivery::Direct) {
        checkout.fetch_base_branch(workspace.home, base_branch, environment)?
    } else if workspace.publishes_only_own_commits() {
        match workspace.fetch_published_base(environment) {
            Err(error) if error.is::<Outage>() && progress.branch.rebase_requested => return Err(error),
            // The delivery reports a remote or a base that cannot be used.
            result => result.ok(),
        }
    } else {
        None
    };
    let is_base_fetched = fetched.is_some();
    let base = match fetched.map_or_else(|| checkout.resolve_commit(base_branch), Ok) {
        // Only a rebase needs a base that has since been deleted.
        Err(_) if !progress.branch.rebase_requested => workspace.base_commit()?.to_owned(),
        resolved => resolved?,
    };
    let fetch =
        |pushed: &RemoteBranch| checkout.fetch_pushed_branch(workspace.home, base_branch, &pushed.branch, environment);
    Ok(RemoteState { base, is_base_fetched, pushed_tip: pushed.map(fetch).transpose()?.flatten() })
}

fn was_merged(
    workspace: &TaskWorkspace<'_>,
    (tip, remote_tip): (&str, Option<&str>),
    base: &str,
    environment: &Environment,
) -> Result<bool> {
    let checkout = &workspace.checkout;
    let status = &workspace.task.status;
    let latest = remote_tip.filter(|remote_tip| checkout.is_ancestor(tip, remote_tip).unwrap_or(false)).unwrap_or(tip);
    if checkout.has_same_tree(workspace.base_commit()?, latest)? {
        return Ok(false);
    }
    if checkout.is_merged(latest, base)? {
        return Ok(true);
    }
    // Only the forge can identify a squash merge that was edited afterwards.
    let Some(pushed) = &status.progress.branch.remote else { return Ok(false) };
    let Some(forge) = checkout.find_forge(workspace.get_base_branch()?, environment) else { return Ok(false) };
    let requests = match forge.list_pull_requests(&pushed.branch) {
        Err(error) if error.is::<Outage>() && workspace.resolved_spec.task.delivery == Some(Delivery::PullRequest) => {
            return Err(error);
        }
        result => result.unwrap_or_default(),
    };
    let mut merged_commits = requests.into_iter().filter_map(|request| request.merged_commit);
    Ok(merged_commits.any(|commit| checkout.is_ancestor(latest, &commit).unwrap_or(false)))
}
