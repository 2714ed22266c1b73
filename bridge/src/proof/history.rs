//! The record of the flows that the agent submitted, in which a replaced or withdrawn flow stays.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use execbro_disk::{Durability, read_json, write_json};
use execbro_resources::{FlowComparison, FlowRetirement, RetiredFlow};
use serde::{Deserialize, Serialize};

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct FlowHistory {
    /// The fingerprint and the latest result of each submitted flow, by name.
    submitted: BTreeMap<String, (String, FlowComparison)>,
    pub retired: Vec<RetiredFlow>,
}

fn get_history_path(report_directory: &Path) -> PathBuf {
    report_directory.join("flow-history.json")
}

impl FlowHistory {
    pub fn load(report_directory: &Path) -> Self {
        read_json(&get_history_path(report_directory)).ok().flatten().unwrap_or_default()
    }

    pub fn save(&self, report_directory: &Path) -> Result<()> {
        write_json(&get_history_path(report_directory), self, Durability::Unsynced)
    }

    /// Records a run of the flow with `fingerprint`, and retires another flow of that name.
    pub fn record_result(&mut self, fingerprint: &str, result: &FlowComparison) {
        if self.submitted.get(&result.name).is_some_and(|(previous, _)| previous != fingerprint) {
            self.retire_flow(&result.name, FlowRetirement::Replaced);
        }
        self.submitted.insert(result.name.clone(), (fingerprint.to_owned(), result.clone()));
    }

    pub fn retire_flow(&mut self, name: &str, retirement: FlowRetirement) {
        let Some((_, result)) = self.submitted.remove(name) else { return };
        let FlowComparison { name, steps, verdict, explanation, final_failure, .. } = result;
        let explanation = final_failure.map_or(explanation, |failure| failure.message);
        self.retired.push(RetiredFlow { name, retirement, steps, verdict, explanation });
    }
}
