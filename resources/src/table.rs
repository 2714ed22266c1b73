//! How each kind appears in the tables of `execbro get` and `kubectl get`.

use crate::{
    ConditionType, Conditions, DeviceSlot, DeviceSlotSpec, Host, HostSpec, Object, Operation, OperationSpec, Repo,
    RepoSpec, Request, RequestSpec, Spec, Task, TaskSpec,
};

pub(crate) trait Tabular: Spec {
    /// The columns of `execbro get`.
    const COLUMNS: Columns;
    /// The columns of `kubectl get`.
    const PRINTER_COLUMNS: &[PrinterColumn];

    /// Returns one cell for each of `COLUMNS`, the default ones first.
    fn build_cells(object: Object<Self, Self::Status>) -> Vec<String>;

    /// Whether a starting controller does not need to reconcile the object.
    fn is_quiescent(_object: &Object<Self, Self::Status>) -> bool {
        false
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Columns {
    pub default: &'static [&'static str],
    /// Those that `-o wide` adds.
    pub wide: &'static [&'static str],
}

#[derive(Debug)]
pub(crate) enum PrinterColumn {
    /// A header and a JSONPath.
    Field(&'static str, &'static str),
    /// A header, and the condition whose status it shows.
    ConditionStatus(&'static str, ConditionType),
    /// A condition's message, with the header `Message`.
    ConditionMessage(ConditionType),
}

impl PrinterColumn {
    pub(crate) fn to_header_and_path(&self) -> (&'static str, String) {
        let format_path = |condition, field| format!(".status.conditions[?(@.type==\"{condition}\")].{field}");
        match *self {
            Self::Field(header, path) => (header, path.to_owned()),
            Self::ConditionStatus(header, condition) => (header, format_path(condition, "status")),
            Self::ConditionMessage(condition) => ("Message", format_path(condition, "message")),
        }
    }
}

pub(crate) fn format_condition_status(conditions: &Conditions, condition: ConditionType) -> String {
    conditions.get(condition).map_or_default(|entry| entry.status.to_string())
}

impl Tabular for TaskSpec {
    const COLUMNS: Columns = Columns {
        default: &["PHASE", "REASON", "CHECKS", "VERIFIED", "BRANCH", "DELIVERED"],
        wide: &["REPO", "COST", "MESSAGE"],
    };
    const PRINTER_COLUMNS: &[PrinterColumn] = &[
        PrinterColumn::Field("Phase", ".status.phase"),
        PrinterColumn::Field("Reason", ".status.reason"),
        PrinterColumn::ConditionStatus("Checks", ConditionType::ChecksPassed),
        PrinterColumn::ConditionStatus("Verified", ConditionType::Verified),
        PrinterColumn::Field("Branch", ".status.branch"),
        PrinterColumn::Field("Host", ".status.host"),
        PrinterColumn::Field("Message", ".status.message"),
    ];

    fn build_cells(task: Task) -> Vec<String> {
        let phase = if task.is_deleting() { "Terminating".to_owned() } else { task.status.phase.to_string() };
        let Task { spec, status, .. } = task;
        let delivered = status.delivery_reason().unwrap_or_default().to_owned();
        let host_prefix = status.placement.host.map_or_default(|host| host + ":");
        vec![
            phase,
            status.reason.to_string(),
            format_condition_status(&status.conditions, ConditionType::ChecksPassed),
            format_condition_status(&status.conditions, ConditionType::Verified),
            status.branch.map_or_default(|branch| format!("{host_prefix}{branch}")),
            delivered,
            spec.repo,
            format!("${:.2}", status.spend.cost_usd),
            status.message,
        ]
    }

    fn is_quiescent(task: &Task) -> bool {
        task.is_quiescent()
    }
}

impl Tabular for RepoSpec {
    const COLUMNS: Columns = Columns { default: &["READY", "BASE", "PATH"], wide: &["SYNCED", "COMMIT", "MESSAGE"] };
    const PRINTER_COLUMNS: &[PrinterColumn] = &[
        PrinterColumn::ConditionStatus("Ready", ConditionType::Ready),
        PrinterColumn::Field("Base", ".status.baseBranch"),
        PrinterColumn::Field("URL", ".spec.url"),
        PrinterColumn::ConditionMessage(ConditionType::Ready),
    ];

    fn build_cells(Repo { spec, status, .. }: Repo) -> Vec<String> {
        // The first condition that is not `True`, or else the last condition.
        let failed_condition = status.conditions.iter().find(|entry| entry.status != crate::ConditionStatus::True);
        let message = failed_condition.or(status.conditions.iter().last()).map(|entry| entry.message.clone());
        vec![
            format_condition_status(&status.conditions, ConditionType::Ready),
            status.base_branch.unwrap_or_default(),
            spec.url.unwrap_or_else(|| spec.path.display().to_string()),
            format_condition_status(&status.conditions, ConditionType::Synced),
            status.sync.map_or_default(|sync| format!("{:.10}", sync.commit)),
            message.unwrap_or_default(),
        ]
    }
}

impl Tabular for DeviceSlotSpec {
    const COLUMNS: Columns = Columns { default: &["PLATFORM", "ENABLED", "STATE", "HOLDER"], wide: &["MESSAGE"] };
    const PRINTER_COLUMNS: &[PrinterColumn] = &[
        PrinterColumn::Field("Platform", ".spec.platform"),
        PrinterColumn::Field("Host", ".spec.host"),
        PrinterColumn::Field("State", ".status.state"),
        PrinterColumn::Field("Holder", ".status.holder"),
        PrinterColumn::Field("Message", ".status.message"),
    ];

    fn build_cells(DeviceSlot { spec, status, .. }: DeviceSlot) -> Vec<String> {
        let holder = status.holder.unwrap_or_default();
        vec![spec.platform.to_string(), spec.enabled.to_string(), status.state.to_string(), holder, status.message]
    }
}

impl Tabular for OperationSpec {
    const COLUMNS: Columns = Columns { default: &["TYPE", "PLATFORM", "PHASE", "MILESTONE"], wide: &["MESSAGE"] };
    const PRINTER_COLUMNS: &[PrinterColumn] = &[
        PrinterColumn::Field("Type", ".spec.type"),
        PrinterColumn::Field("Phase", ".status.phase"),
        PrinterColumn::Field("Message", ".status.message"),
    ];

    fn build_cells(Operation { spec, mut status, .. }: Operation) -> Vec<String> {
        let last_milestone = status.milestones.pop().map_or_default(|last| last.name);
        let platform = spec.platform.map_or_default(|platform| platform.to_string());
        vec![spec.r#type.to_string(), platform, status.phase.to_string(), last_milestone, status.message]
    }
}

impl Tabular for HostSpec {
    const COLUMNS: Columns =
        Columns { default: &["STATE", "CAPACITY", "PLATFORMS", "AGENTS"], wide: &["VERSION", "MESSAGE"] };
    const PRINTER_COLUMNS: &[PrinterColumn] = &[
        PrinterColumn::ConditionStatus("Ready", ConditionType::Ready),
        PrinterColumn::Field("Capacity", ".status.capacity"),
        PrinterColumn::Field("Platforms", ".status.platforms"),
        PrinterColumn::Field("Agents", ".status.agents"),
        PrinterColumn::ConditionMessage(ConditionType::Ready),
    ];

    fn build_cells(Host { spec, status, .. }: Host) -> Vec<String> {
        let state = match (status.is_online(), spec.unschedulable) {
            (false, _) => "Offline",
            (true, true) => "Unschedulable",
            (true, false) => "Online",
        };
        vec![
            state.to_owned(),
            status.capacity.to_string(),
            Vec::from_iter(status.platforms.iter().map(ToString::to_string)).join(","),
            Vec::from_iter(status.agents.iter().map(ToString::to_string)).join(","),
            status.version,
            status.conditions.get(ConditionType::Ready).map_or_default(|ready| ready.message.clone()),
        ]
    }
}

impl Tabular for RequestSpec {
    const COLUMNS: Columns = Columns { default: &["TASK", "ACTION", "PHASE"], wide: &["MESSAGE"] };
    const PRINTER_COLUMNS: &[PrinterColumn] = &[
        PrinterColumn::Field("Task", ".spec.task"),
        PrinterColumn::Field("Action", ".spec.action"),
        PrinterColumn::Field("Phase", ".status.phase"),
        PrinterColumn::Field("Message", ".status.message"),
    ];

    fn build_cells(Request { spec, status, .. }: Request) -> Vec<String> {
        vec![spec.task, spec.action.to_string(), status.phase.to_string(), status.message]
    }
}
