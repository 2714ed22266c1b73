//! Delivers exactly the checked commit to the Task's delivery target.

use anyhow::{Context, Result};
use execbro_disk::Home;
use execbro_drivers::diagnostic::{Diagnostic, DiagnosticKind};
use execbro_drivers::git::{Checkout, FastForwardResult, PushResult};
use execbro_drivers::outage::Outage;
use execbro_drivers::shell::Environment;
use execbro_resources::{Delivery, RemoteBranch, RepoSpec, Task, TaskSpec};
use serde::{Deserialize, Serialize};

use super::Outcome;
use super::workspace::TaskWorkspace;
use crate::pull_request::publish_pull_request;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Delivered {
    /// Pushed to the remote, with the page URL or the error from opening the pull request.
    Pushed(RemoteBranch, Result<Option<String>, String>),
    /// To the remote, but an outage kept the pull request from being opened.
    PushedDuringOutage(RemoteBranch, Outage),
    #[serde(rename = "Landed")]
    FastForwarded,
    /// The commit remains on the Task's branch.
    #[serde(rename = "Stays")]
    KeptOnBranch,
    /// Upstream commits must be integrated first.
    Behind,
}

/// Fails where the configuration rules out fetching `base` for `repo`, or the delivery of `task`, which has the Repo's
/// defaults filled in. It sends no request.
pub fn check_remote(
    checkout: &Checkout,
    repo: &RepoSpec,
    task: &TaskSpec,
    task_name: &str,
    base: &str,
    environment: &Environment,
) -> Result<(), Diagnostic> {
    let check = || {
        if repo.fetch {
            checkout.require_remote(base)?;
        }
        if matches!(task.delivery, Some(Delivery::Push | Delivery::PullRequest)) {
            checkout.check_push_target(base, &task.render_branch(task_name), environment)?;
        }
        if task.delivery == Some(Delivery::PullRequest) {
            checkout.require_forge(base, environment)?;
        }
        Ok(())
    };
    check().map_err(|error| Diagnostic::from_error(DiagnosticKind::RemoteUnusable, error))
}

/// Fails if the delivery of `task` needs a forge, and that does not accept the login.
pub(super) fn check_login(checkout: &Checkout, task: &TaskSpec, base: &str, environment: &Environment) -> Result<()> {
    if task.delivery == Some(Delivery::PullRequest) {
        checkout.require_forge(base, environment)?.check_login(&task.render_branch("execbro-login-check"))?;
    }
    Ok(())
}

pub(super) fn deliver_commit(home: &Home, task: &Task) -> Result<Outcome> {
    let workspace = TaskWorkspace::open(home, task)?;
    let status = &task.status;
    let worktree = workspace.get_worktree(workspace.branch()?);
    let environment = workspace.load_environment()?;
    let (base, commit) =
        status.base_branch.as_deref().zip(status.commit.as_deref()).context("the Task has no commit")?;
    if workspace.checkout.find_branch_tip(worktree.branch).as_deref() != Some(commit)
        || !worktree.relink()?
        || !workspace.is_at_commit(commit)?
    {
        return Ok(Outcome::CommitChanged);
    }
    let delivery_mode = workspace.resolved_spec.task.delivery.unwrap_or(Delivery::Branch);
    // The checks' own fixes, and a commit of the user's, have not passed the commit job.
    if delivery_mode != Delivery::Branch {
        workspace.checkout.refuse_credentials(commit, &workspace.build_scope()?)?;
        workspace.reject_user_commits(commit, &environment)?;
    }
    let delivered = match delivery_mode {
        Delivery::Branch => Delivered::KeptOnBranch,
        Delivery::Direct => {
            let fast_forward_result = match workspace.resolved_spec.repo.fetch {
                true => worktree.fast_forward_remote((base, workspace.base_commit()?), commit, &environment)?,
                false => {
                    workspace.checkout.fast_forward(home, (base, workspace.base_commit()?), commit, &environment)?
                }
            };
            match fast_forward_result {
                FastForwardResult::Done => Delivered::FastForwarded,
                FastForwardResult::Behind => Delivered::Behind,
                FastForwardResult::Blocked(reason) => {
                    return Ok(Outcome::Blocked(format!("Cannot fast-forward {base} yet: {reason}")));
                }
            }
        }
        Delivery::Push | Delivery::PullRequest => {
            if workspace.has_unpublished_base(commit, &[], &environment)? {
                // The update stage moves the Task's commits onto the remote's base, so that must exist.
                return workspace.fetch_published_base(&environment).map(|_| Outcome::Delivered(Delivered::Behind));
            }
            let previous_push = status.progress.branch.remote.as_ref();
            let previous_ref = previous_push.map(|pushed| (pushed.branch.as_str(), pushed.commit.as_str()));
            let push_name = workspace.select_push_name()?;
            let worktree = workspace.get_worktree(&push_name);
            let PushResult::Done(branch) =
                worktree.push((base, workspace.base_commit()?), commit, previous_ref, &environment)?
            else {
                return Ok(Outcome::Delivered(Delivered::Behind));
            };
            let target_branch = workspace.checkout.find_pull_request_base(base);
            let page_url = match delivery_mode {
                Delivery::Push => Ok(workspace
                    .checkout
                    .find_forge(base, &environment)
                    .map(|forge| forge.format_compare_url(&target_branch, &branch))),
                _ => workspace
                    .checkout
                    .require_forge(base, &environment)
                    .and_then(|forge| publish_pull_request(&workspace, &forge, (&target_branch, &branch)))
                    .map(Some),
            };
            let pushed = RemoteBranch {
                branch,
                commit: commit.to_owned(),
                is_shared: previous_push.is_some_and(|pushed| pushed.is_shared),
            };
            match page_url.map_err(anyhow::Error::downcast::<Outage>) {
                Ok(page_url) => Delivered::Pushed(pushed, Ok(page_url)),
                Err(Ok(outage)) => Delivered::PushedDuringOutage(pushed, outage),
                Err(Err(error)) => Delivered::Pushed(pushed, Err(format!("{error:#}"))),
            }
        }
    };
    Ok(Outcome::Delivered(delivered))
}
