//! Which version of each of the Repo's flows the proof runs. The base commit decides what must keep passing.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use execbro_resources::{FlowOrigin, Platform};

use crate::flow::{Flow, discover_flows};

/// A flow of one checkout.
#[derive(Clone)]
pub(crate) struct RepoFlow {
    /// Relative to the flow directory.
    name: String,
    file: PathBuf,
    content: Vec<u8>,
    /// The error is why it cannot be parsed.
    flow: Result<Flow, String>,
}

pub(crate) struct PlannedFlow {
    pub name: String,
    pub file: PathBuf,
    pub origin: FlowOrigin,
    /// The version for the final commit, or why it cannot be run.
    pub flow: Result<Flow, String>,
    /// The version for the base commit, if a subflow or a script differs.
    pub base_flow: Option<Flow>,
}

/// Reads the flows of `directory`, which is relative to the checkout at `root`.
pub(crate) fn read_repo_flows(root: &Path, directory: &Path) -> Result<Vec<RepoFlow>> {
    let directory = root.join(directory);
    let flows = discover_flows(&directory, root)?.into_iter().map(|discovered| {
        let relative_path = discovered.file.strip_prefix(&directory).ok().filter(|path| !path.is_empty());
        let name = relative_path.map_or(discovered.file.file_name().unwrap_or_default(), Path::as_os_str);
        RepoFlow {
            name: name.to_string_lossy().into_owned(),
            content: std::fs::read(&discovered.file).unwrap_or_default(),
            flow: discovered.flow.map_err(|error| format!("It cannot be parsed: {error:#}")),
            file: discovered.file,
        }
    });
    Ok(flows.collect())
}

impl RepoFlow {
    fn plan(&self, origin: FlowOrigin, platform: Platform) -> PlannedFlow {
        let flow = self.flow.clone().and_then(|flow| match flow.list_unsupported(platform) {
            unsupported if unsupported.is_empty() => Ok(flow),
            unsupported => Err(describe_unsupported(&unsupported)),
        });
        PlannedFlow { name: self.name.clone(), file: self.file.clone(), origin, flow, base_flow: None }
    }
}

pub(crate) fn describe_unsupported(unsupported: &[String]) -> String {
    format!("execbro does not support {}.", unsupported.join("; "))
}

/// Returns the base commit's flows in their order, and then those that the final commit adds.
pub(crate) fn plan_repo_flows(base: &[RepoFlow], head: &[RepoFlow], platform: Platform) -> Vec<PlannedFlow> {
    let mut head_flows = BTreeMap::from_iter(head.iter().map(|flow| (&flow.name, flow)));
    let mut planned = Vec::new();
    for base_flow in base {
        let original = base_flow.plan(FlowOrigin::Deleted, platform);
        let Some(head_flow) = head_flows.remove(&base_flow.name) else {
            planned.push(original);
            continue;
        };
        let origin = if head_flow.content == base_flow.content { FlowOrigin::Repo } else { FlowOrigin::Edited };
        let mut current = head_flow.plan(origin, platform);
        match (&original.flow, &current.flow) {
            // An edit that keeps the flow from running disables it.
            (Ok(_), Err(_)) => planned.push(original),
            (Ok(old), Ok(new)) if origin == FlowOrigin::Repo && old.get_fingerprint() != new.get_fingerprint() => {
                current.base_flow = Some(old.clone());
            }
            (Err(_), Ok(_)) => current.origin = FlowOrigin::Edited,
            _ => {}
        }
        planned.push(current);
    }
    planned.extend(head_flows.values().map(|flow| flow.plan(FlowOrigin::Added, platform)));
    planned
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_flows(files: &[(&str, &str)]) -> Vec<RepoFlow> {
        let root = tempfile::tempdir().unwrap();
        for (name, steps) in files {
            let file = root.path().join(".maestro").join(name);
            std::fs::create_dir_all(file.parent().unwrap()).unwrap();
            std::fs::write(file, format!("appId: shop\n---\n{steps}\n")).unwrap();
        }
        read_repo_flows(root.path(), Path::new(".maestro")).unwrap()
    }

    #[test]
    fn base_commit_flows_cannot_be_deleted_or_disabled() {
        let base = create_flows(&[
            ("broken.yaml", "- tapOn: A"),
            ("deleted.yaml", "- tapOn: A"),
            ("edited.yaml", "- tapOn: A"),
            ("nested.yaml", "- runFlow: shared/open.yaml"),
            ("shared/open.yaml", "- tapOn: A"),
            ("unchanged.yaml", "- tapOn: A"),
            ("unsupported.yaml", "- assertWithAI: It is pretty"),
        ]);
        let head = create_flows(&[
            ("added.yaml", "- tapOn: A"),
            ("broken.yaml", "- assertWithAI: It is pretty"),
            ("edited.yaml", "- tapOn: B"),
            ("nested.yaml", "- runFlow: shared/open.yaml"),
            ("shared/open.yaml", "- tapOn: B"),
            ("unchanged.yaml", "- tapOn: A"),
            ("unsupported.yaml", "- assertWithAI: It is pretty"),
        ]);
        let planned = plan_repo_flows(&base, &head, Platform::Web);
        let describe = |flow: &PlannedFlow| {
            let version = if flow.base_flow.is_some() { "two versions" } else { "runs" };
            format!("{} {} {}", flow.name, flow.origin, if flow.flow.is_ok() { version } else { "not run" })
        };
        let expected = [
            "broken.yaml Deleted runs",
            "broken.yaml Edited not run",
            "deleted.yaml Deleted runs",
            "edited.yaml Edited runs",
            "nested.yaml Repo two versions",
            "unchanged.yaml Repo runs",
            "unsupported.yaml Repo not run",
            "added.yaml Added runs",
        ];
        assert_eq!(Vec::from_iter(planned.iter().map(describe)), expected);
        assert!(planned[6].flow.as_ref().is_err_and(|cause| cause.contains("assertWithAI")));
    }
}
