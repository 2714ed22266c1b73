use std::collections::BTreeMap;

use anyhow::Result;

/// The secrets of each Task's replies and flows, which a fleet's hosts share. Calls block, and always ask the server.
pub trait SharedSecrets: Send + Sync {
    /// Returns no values if none are stored for the Task `task_uid`.
    fn read_secrets(&self, task_uid: &str) -> Result<BTreeMap<String, String>>;

    /// Replaces the values of the Task with this name and uid. They are deleted with that Task.
    fn write_secrets(&self, task_name: &str, task_uid: &str, values: &BTreeMap<String, String>) -> Result<()>;

    fn delete_secrets(&self, task_uid: &str) -> Result<()>;
}
