//! What can happen to a simulated Task.

use std::time::Duration;

use execbro_drivers::runs::Exit;
use execbro_resources::{Action, Reason, Stage};

use super::simulation::Simulation;
use crate::allocator::WaitReason;
use execbro_jobs::{Delivered, Outcome};

#[derive(Debug, Clone, Copy)]
pub enum Event {
    Request(Action),
    Suspend,
    Resume,
    Detach,
    DeleteTask,
    DeleteWorktree,
    Reboot,
    RunSucceeds,
    RunFails,
    /// The run finds an error in the work, or that the remote has new commits.
    RunRejects,
    RunIsKilled,
    DiskFills,
    DevicesBecomeBusy,
    DevicesBecomeFree,
    TimePasses,
}

impl Simulation {
    pub fn apply_event(&mut self, event: Event) {
        match event {
            Event::Request(action) => self.send_request(action),
            Event::Suspend => self.set_suspended(true),
            Event::Resume => self.set_suspended(false),
            Event::Detach => self.is_user_attached = false,
            Event::DeleteTask => self.delete_task(),
            Event::DeleteWorktree => self.delete_worktree(),
            Event::Reboot => self.abandon_runs(),
            Event::RunSucceeds => self.complete_active_run(),
            Event::RunFails => self.end_active_run(Exit::Code(1), Some(Outcome::Failed("Error".to_owned()))),
            Event::RunRejects if self.get_stage() == Stage::Deliver => {
                self.end_active_run(Exit::Code(0), Some(Outcome::Delivered(Delivered::Behind)));
            }
            Event::RunRejects => self.end_active_run(Exit::Code(1), Some(Outcome::Rejected("Error".to_owned()))),
            Event::RunIsKilled => self.end_active_run(Exit::Lost, None),
            Event::DiskFills => self.end_active_run(Exit::OutOfSpace, None),
            Event::DevicesBecomeBusy => {
                self.device_wait =
                    Some(WaitReason { reason: Reason::DeviceInUse, message: String::new(), is_unsatisfiable: false });
            }
            Event::DevicesBecomeFree => self.device_wait = None,
            Event::TimePasses => self.advance_time(Duration::from_secs(20)),
        }
    }

    /// Removes every reason to wait, and runs the Task to its end.
    pub fn run_to_completion(&mut self) {
        self.set_suspended(false);
        self.is_user_attached = false;
        self.device_wait = None;
        self.advance_to(Stage::Done);
    }
}
