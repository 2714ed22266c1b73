//! How the simulated jobs and the simulated agent end.

use std::time::Duration;

use execbro_drivers::git::CollectionResult;
use execbro_drivers::runs::{Exit, RunState};
use execbro_resources::{Action, CleanupWorktree, Delivery, RemoteBranch, Stage, Workspace};

use super::simulation::{BASE_COMMIT, Simulation};
use crate::task::observe::EndedRun;
use crate::task::run_name::RunKind;
use execbro_jobs::{Delivered, Outcome, Prepared, Updated};

impl Simulation {
    /// Returns the name of the run that the Task waits for.
    pub fn find_active_run(&self) -> Option<String> {
        let find_run = |kind| {
            let mut runs = self.runs.iter();
            runs.find(|(_, run)| run.kind == kind && run.state == RunState::Alive && !run.is_stop_requested)
        };
        let kinds = [RunKind::Launch, RunKind::BaseMetro, RunKind::Stage(self.get_stage())];
        kinds.into_iter().find_map(find_run).map(|(name, _)| name.clone())
    }

    pub fn end_active_run(&mut self, exit: Exit, outcome: Option<Outcome>) {
        if let Some(name) = self.find_active_run() {
            self.runs.get_mut(&name).unwrap().end(EndedRun { exit, outcome, stderr_tail: "Output".to_owned() });
        }
    }

    /// Ends the active run as it ends when nothing goes wrong.
    pub fn complete_active_run(&mut self) {
        let Some(run) = self.find_active_run().map(|name| &self.runs[&name]) else { return };
        let outcome = match run.kind {
            RunKind::Launch if run.stage == Stage::Proof => Some(Outcome::Proved(execbro_bridge::Evidence::default())),
            RunKind::Launch => Some(Outcome::Launched(Vec::new())),
            _ => self.run_stage_job(run.stage),
        };
        self.end_active_run(Exit::Code(0), outcome);
    }

    /// Completes runs, approves and lets backoffs expire until the Task is in `stage`.
    pub fn advance_to(&mut self, stage: Stage) {
        for _ in 0..200 {
            self.settle();
            let is_gate_closed = stage == Stage::Approval && self.task.status.approval.is_none();
            if (self.get_stage() == stage && !is_gate_closed) || self.is_removed {
                return;
            }
            if self.task.status.approval.is_some() {
                self.send_request(Action::Approve);
            } else if self.find_active_run().is_some() {
                self.complete_active_run();
            } else {
                self.advance_time(Duration::from_mins(5));
            }
        }
        panic!("the Task does not reach the {stage} stage: {}", self.describe());
    }

    fn run_stage_job(&mut self, stage: Stage) -> Option<Outcome> {
        let branch = "task/t".to_owned();
        let base_commit = BASE_COMMIT.to_owned();
        Some(match stage {
            Stage::Agent => return None,
            Stage::Prepare => {
                self.git.worktree_exists = true;
                let workspace = Workspace { app_dir: Some(".".into()), ..Workspace::default() };
                let prepared = Prepared { worktree: "/worktree".into(), branch, base_commit, ..Prepared::default() };
                Outcome::Prepared(Box::new(Prepared { workspace, ..prepared }))
            }
            Stage::Save => {
                let has_writers = self.runs.values().filter(|run| run.has_processes()).count() > 1;
                assert!(!has_writers, "the work is saved while another run may write");
                let removes_worktree =
                    self.task.is_deleting() || self.settings.cleanup_worktree == CleanupWorktree::Always;
                self.git.worktree_exists &= !removes_worktree;
                match self.task.status.branch {
                    Some(_) => self.commit_work(),
                    None => Outcome::Done,
                }
            }
            Stage::Approval => Outcome::Done,
            Stage::Report => Outcome::Reported { warnings: Vec::new(), url: None },
            _ if !self.git.worktree_exists => Outcome::Failed("The worktree does not exist".to_owned()),
            Stage::Update => Outcome::Updated(Box::new(Updated { branch, base_commit, ..Updated::default() })),
            Stage::Commit => self.commit_work(),
            Stage::Checks => {
                self.git.checked_commits.insert(self.git.get_head());
                self.describe_branch()
            }
            Stage::Deliver => {
                Outcome::Delivered(match self.task.status.progress.resolved_spec.as_ref()?.task.delivery {
                    None | Some(Delivery::Branch) => Delivered::KeptOnBranch,
                    Some(Delivery::Direct) => Delivered::FastForwarded,
                    Some(_) => Delivered::Pushed(
                        RemoteBranch { branch, commit: self.git.get_head(), is_shared: false },
                        Ok(None),
                    ),
                })
            }
            Stage::Queued | Stage::Proof | Stage::Done => panic!("the {stage} stage has no job"),
        })
    }

    fn commit_work(&mut self) -> Outcome {
        self.git.commit_count += u32::from(std::mem::take(&mut self.git.has_uncommitted_work));
        self.describe_branch()
    }

    fn describe_branch(&self) -> Outcome {
        Outcome::OnBranch {
            protected_changes: None,
            checks: Vec::new(),
            collected: CollectionResult { commit: self.git.get_head(), ..CollectionResult::default() },
            changed: self.git.commit_count > 0,
            worktree_removed: !self.git.worktree_exists,
        }
    }
}
