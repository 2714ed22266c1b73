//! Detects the projects in a workspace, and selects one.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use execbro_disk::expand_tilde;
use execbro_drivers::projects::{DetectedProject, detect_projects, find_markers};
use execbro_resources::OperationType;
use serde_json::{Value, json};
use strum::VariantArray;

use crate::command_planner;
use crate::response::{CodedError, Response, Status};

pub const MAX_DEPTH: u8 = 12;
const DEFAULT_DEPTH: u8 = 4;

pub struct Workspace {
    pub root: PathBuf,
    pub(crate) projects: Vec<DetectedProject>,
}

impl Workspace {
    pub fn open(path: &Path, max_depth: Option<u8>) -> Result<Self> {
        let root = Self::resolve_root(path)?;
        let depth = max_depth.unwrap_or(DEFAULT_DEPTH);
        ensure!(depth <= MAX_DEPTH, CodedError("INVALID_INPUT", format!("the depth is at most {MAX_DEPTH}")));
        Ok(Self { projects: detect_projects(&root, &find_markers(&root, depth.into())), root })
    }

    pub(crate) fn resolve_root(path: &Path) -> Result<PathBuf> {
        let root = expand_tilde(path).canonicalize().ok().filter(|root| root.is_dir());
        Ok(root.ok_or_else(|| CodedError("WORKSPACE_NOT_FOUND", format!("there is no folder {}", path.display())))?)
    }

    /// Returns the top-level projects. Libraries are excluded if there is an app.
    fn list_candidates(&self) -> Vec<&DetectedProject> {
        let primary = || self.projects.iter().filter(|project| project.owner.is_none());
        let has_app = primary().any(|project| project.is_app);
        primary().filter(|project| project.is_app == has_app).collect()
    }

    /// The project with this id, or else the only one.
    pub(crate) fn select_project(&self, id: Option<&str>) -> Result<&DetectedProject> {
        let join_ids =
            |projects: Vec<&DetectedProject>| Vec::from_iter(projects.into_iter().map(DetectedProject::id)).join(", ");
        match (id, self.list_candidates().as_slice()) {
            (_, []) => bail!(CodedError("UNSUPPORTED_WORKSPACE", self.format_no_project_error())),
            (None, [single_project]) => Ok(single_project),
            (None, ambiguous_projects) => bail!(CodedError(
                "NEEDS_PROJECT",
                format!("there are several projects, so name one: {}", join_ids(ambiguous_projects.to_vec()))
            )),
            (Some(id), _) => Ok(self.projects.iter().find(|project| project.id() == id).ok_or_else(|| {
                let available_ids = join_ids(self.projects.iter().collect());
                CodedError("PROJECT_NOT_FOUND", format!("there is no project {id}; there is {available_ids}"))
            })?),
        }
    }

    fn format_no_project_error(&self) -> String {
        format!("there is no Expo, React Native, Flutter or Xcode project in {}", self.root.display())
    }

    pub(crate) fn get_project_directory(&self, project: &DetectedProject) -> PathBuf {
        self.root.join(&project.root).components().collect()
    }

    pub(crate) fn to_document(&self) -> Value {
        json!({"root": self.root})
    }
}

pub(crate) fn build_project_document(project: &DetectedProject) -> Value {
    let capabilities =
        OperationType::VARIANTS.iter().filter(|operation| command_planner::supports_operation(project, **operation));
    json!({
        "id": project.id(),
        "kind": project.framework,
        "adapter": project.framework,
        "role": if project.owner.is_some() { "embedded" } else { "primary" },
        "ownerProjectId": project.owner,
        "root": project.display_root(),
        "mode": project.mode,
        "confidence": if project.is_app { "high" } else { "medium" },
        "platforms": project.platforms,
        "capabilities": Vec::from_iter(capabilities),
        "evidence": project.evidence,
    })
}

pub fn inspect_workspace(workspace: &Workspace) -> Response {
    let selected = workspace.select_project(None);
    let coded_error = selected.as_ref().err().and_then(|error| error.downcast_ref::<CodedError>());
    let (status, selection) = match coded_error {
        None => (Status::Verified, "selected"),
        Some(CodedError("NEEDS_PROJECT", _)) => (Status::NeedsInput, "needs_input"),
        Some(_) => (Status::Unverified, "unsupported"),
    };
    let format_line = |project: &DetectedProject| {
        let role = project.owner.as_ref().map_or_default(|owner| format!(", embedded in {owner}"));
        format!("{} ({}{role}): {}", project.id(), project.mode, project.platforms.join(", "))
    };
    let id = selected.as_ref().ok().map(|project| project.id());
    let diagnostics = coded_error.iter();
    let conclusion = coded_error.map_or_else(
        || format!("Selected: {}", id.as_deref().unwrap_or_default()),
        |selection_error| selection_error.1.clone(),
    );
    let body = json!({
        "workspace": workspace.to_document(),
        "selection": {
            "status": selection,
            "selectedProjectId": id,
            "candidateProjectIds": Vec::from_iter(workspace.list_candidates().into_iter().map(DetectedProject::id)),
        },
        "projects": Vec::from_iter(workspace.projects.iter().map(build_project_document)),
        "diagnostics": Vec::from_iter(diagnostics.map(|CodedError(code, message)| json!({"code": code, "message": message}))),
    });
    let text = Vec::from_iter(workspace.projects.iter().map(format_line).chain([conclusion])).join("\n");
    Response::new("inspect.v1", status, body, text)
}
