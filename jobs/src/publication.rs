//! The commit message and the pull request's title: the agent's, or else the Task's title.

use execbro_drivers::git::CommitRequest;
use execbro_drivers::secrets::masked;

use super::workspace::TaskWorkspace;
use crate::privacy::redact_local_paths;

impl TaskWorkspace<'_> {
    pub fn build_commit_request(&self) -> CommitRequest {
        let status = &self.task.status;
        let message = self.select_public_text(status.progress.agent.finish.commit_message.as_deref());
        CommitRequest { message, turn_index: status.turns.len() }
    }

    pub fn build_pull_request_title(&self) -> String {
        self.select_public_text(self.task.status.progress.agent.finish.title.as_deref())
    }

    fn select_public_text(&self, agent_text: Option<&str>) -> String {
        redact_local_paths(&agent_text.map_or_else(|| self.format_title(), masked), self.home, self.task)
    }
}
