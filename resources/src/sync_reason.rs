//! The condition `Synced` of a TaskSource or a PullRequest.

use jiff::Timestamp;

use crate::{ConditionStatus, ConditionType, Conditions};

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::EnumString, strum::IntoStaticStr)]
pub enum SyncReason {
    Synced,
    Scheduled,
    Suspended,
    WaitingForTask,
    Polling,
    /// An outage or a rate limit.
    Unavailable,
    /// No poll succeeds until a user acts.
    PollFailed,
    TicketFailed,
    RepoNotFound,
    Invalid,
}

impl Conditions {
    pub fn get_sync_reason(&self) -> Option<SyncReason> {
        self.get(ConditionType::Synced)?.reason.parse().ok()
    }

    pub fn set_sync_reason(&mut self, reason: SyncReason, message: &str, now: Timestamp) {
        use SyncReason::*;
        let status = match reason {
            Synced | Scheduled | Suspended | WaitingForTask => ConditionStatus::True,
            Polling => ConditionStatus::Unknown,
            Unavailable | PollFailed | TicketFailed | RepoNotFound | Invalid => ConditionStatus::False,
        };
        self.set(ConditionType::Synced, status, <&str>::from(reason), message, now);
    }
}
