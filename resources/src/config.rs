use std::collections::BTreeMap;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use serde_json::Value;

use crate::Platform;

/// `config.json`. Every key is optional.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Config {
    pub metro_port_range: PortRange,
    pub max_device_free_tasks: usize,
    pub default_device: BTreeMap<Platform, String>,
    pub shutdown_device_after_task: bool,
    /// Whether the proof may run in a second browser before the agent has finished.
    pub prove_early: bool,
    pub max_cache_gb: f64,
    pub min_free_disk_gb: f64,
    pub notifications: Notifications,
    /// The Chrome or Chromium executable, if it is not in a default location.
    pub browser_path: Option<PathBuf>,
    /// Directories whose git checkouts the dashboard lists, and in which new projects are created.
    pub repo_roots: Vec<PathBuf>,
    pub dashboard: Dashboard,
    pub fleet: Fleet,
    /// Days after which an ended Task's large files are removed.
    pub retention_days: Option<f64>,
    /// execbro-runner's setting. Each entry is imported once, as a resource.
    pub slots: Vec<Value>,
    pub repos: Vec<Value>,
    #[serde(flatten)]
    pub task: TaskSettings,
    /// Warnings about keys in the file that have no effect.
    #[serde(skip)]
    pub ignored_key_warnings: Vec<String>,
}

/// The settings that a Task keeps from the moment it starts.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct TaskSettings {
    pub deferred_provision_wait_sec: u64,
    pub cleanup_worktree: CleanupWorktree,
    pub stuck_timeout_minutes: f64,
    pub retry_provisioner: u32,
    pub max_fix_rounds: u32,
    pub push_on_done: bool,
    pub readiness_timeouts: ReadinessTimeouts,
    pub session_report: SessionReport,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct SessionReport {
    /// If false, only the outcome is written and published, and no model is called.
    pub enabled: bool,
    pub video: Video,
    pub model: Option<String>,
    /// A git URL.
    pub publish_to: Option<String>,
}

impl SessionReport {
    pub fn should_record(&self, platform: Platform) -> bool {
        self.enabled
            && (self.video == Video::All || format!("{:?}", self.video).eq_ignore_ascii_case(&platform.to_string()))
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Dashboard {
    pub bind: String,
    pub port: u16,
    /// The dashboard's external URL, which notifications link to.
    pub public_url: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Fleet {
    /// What the controller's `--kubeconfig` and `--host` default to.
    pub kubeconfig: Option<PathBuf>,
    pub host: Option<String>,
    /// Seconds without a heartbeat after which this host's Tasks are reassigned.
    pub grace_seconds: u16,
    pub checkpoint_seconds: u16,
}

/// Which devices' screens are recorded.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Video {
    #[default]
    All,
    Ios,
    Android,
    Web,
    Off,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct PortRange {
    pub from: u16,
    pub to: u16,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum CleanupWorktree {
    Always,
    OnSuccess,
    Never,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ReadinessTimeouts {
    pub device_boot_sec: u64,
    pub metro_ready_sec: u64,
    pub app_install_sec: u64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Notifications {
    #[serde(alias = "macos")]
    pub desktop: bool,
    pub slack_webhook: Option<String>,
}

fn find_unknown_keys(provided: &Value, schema: &Value, key_prefix: &str, warnings: &mut Vec<String>) {
    let (Value::Object(provided), Value::Object(schema)) = (provided, schema) else { return };
    for (key, value) in provided.iter().filter(|(key, _)| (key_prefix, key.as_str()) != ("notifications.", "macos")) {
        match schema.get(key) {
            Some(nested_schema) => find_unknown_keys(value, nested_schema, &format!("{key_prefix}{key}."), warnings),
            None => {
                let suggestion = crate::find_closest_match(key, schema.keys().map(String::as_str));
                let hint = suggestion.map_or_default(|suggestion| format!("; did you mean `{suggestion}`?"));
                warnings.push(format!("the unknown key `{key_prefix}{key}` has no effect{hint}"));
            }
        }
    }
}

impl Config {
    pub fn parse(bytes: &[u8]) -> Result<Self, String> {
        let text = crate::files::decode_text(bytes)?;
        let value: serde_json::Value = serde_json::from_str(&text).map_err(|error| error.to_string())?;
        let mut config: Self = serde_path_to_error::deserialize(&value).map_err(|error| error.to_string())?;
        let schema = serde_json::json!(config);
        find_unknown_keys(&value, &schema, "", &mut config.ignored_key_warnings);
        for (key, kind, entries) in [("slots", "DeviceSlot", &config.slots), ("repos", "Repo", &config.repos)] {
            let warning =
                format!("each of `{key}` is brought over once as a {kind}; after that, editing it here has no effect");
            config.ignored_key_warnings.extend((!entries.is_empty()).then_some(warning));
        }
        let PortRange { from, to } = config.metro_port_range;
        let rules = [
            (from > 0 && from <= to, "metroPortRange needs 0 < from <= to"),
            (config.max_device_free_tasks > 0, "maxDeviceFreeTasks must be at least 1"),
            (config.task.stuck_timeout_minutes > 0.0, "stuckTimeoutMinutes must be more than 0"),
            (config.retention_days.is_none_or(|days| days > 0.0), "retentionDays must be more than 0"),
            (config.fleet.grace_seconds > 0, "fleet.graceSeconds must be at least 1"),
            (config.fleet.checkpoint_seconds > 0, "fleet.checkpointSeconds must be at least 1"),
            (config.max_cache_gb >= 0.0, "maxCacheGb cannot be negative"),
            (config.min_free_disk_gb >= 0.0, "minFreeDiskGb cannot be negative"),
        ];
        rules.iter().find(|(is_satisfied, _)| !is_satisfied).map_or(Ok(()), |(_, rule)| Err((*rule).to_owned()))?;
        Ok(config)
    }

    pub fn max_cache_bytes(&self) -> u64 {
        (self.max_cache_gb * 1e9) as u64
    }

    pub fn min_free_disk_bytes(&self) -> u64 {
        (self.min_free_disk_gb * 1e9) as u64
    }
}

impl Default for Config {
    fn default() -> Self {
        Self {
            metro_port_range: PortRange { from: 8090, to: 8099 },
            max_device_free_tasks: 2,
            default_device: BTreeMap::new(),
            shutdown_device_after_task: false,
            prove_early: true,
            max_cache_gb: 20.0,
            min_free_disk_gb: 2.0,
            notifications: Notifications::default(),
            browser_path: None,
            repo_roots: Vec::new(),
            dashboard: Dashboard::default(),
            fleet: Fleet::default(),
            retention_days: None,
            slots: Vec::new(),
            repos: Vec::new(),
            ignored_key_warnings: Vec::new(),
            task: TaskSettings::default(),
        }
    }
}

impl Default for TaskSettings {
    fn default() -> Self {
        Self {
            deferred_provision_wait_sec: 900,
            cleanup_worktree: CleanupWorktree::Always,
            stuck_timeout_minutes: 30.0,
            retry_provisioner: 2,
            max_fix_rounds: 2,
            push_on_done: false,
            readiness_timeouts: ReadinessTimeouts::default(),
            session_report: SessionReport::default(),
        }
    }
}

impl Default for ReadinessTimeouts {
    fn default() -> Self {
        Self { device_boot_sec: 600, metro_ready_sec: 60, app_install_sec: 300 }
    }
}

impl Default for Notifications {
    fn default() -> Self {
        Self { desktop: true, slack_webhook: None }
    }
}

impl Default for SessionReport {
    fn default() -> Self {
        Self { enabled: true, video: Video::All, model: None, publish_to: None }
    }
}

impl Default for Dashboard {
    fn default() -> Self {
        Self { bind: "127.0.0.1".into(), port: 8770, public_url: None }
    }
}

impl Default for Fleet {
    fn default() -> Self {
        Self { kubeconfig: None, host: None, grace_seconds: 300, checkpoint_seconds: 60 }
    }
}
