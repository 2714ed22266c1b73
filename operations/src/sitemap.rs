//! Expo Router's routes, which are its files.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use serde_json::json;
use walkdir::WalkDir;

use crate::inspect::Workspace;
use crate::response::{CodedError, Response, Status};

/// Returns the route of `file`, relative to `app/`; `None` for a layout, a special file or a file that is not a route.
fn derive_route(file: &Path) -> Option<String> {
    let is_code = ["js", "jsx", "ts", "tsx"].contains(&file.extension()?.to_str()?);
    let stem = file.file_stem()?.to_str()?;
    let platforms = [".ios", ".android", ".native", ".web"];
    let name = platforms.iter().find_map(|platform| stem.strip_suffix(platform)).unwrap_or(stem);
    if !is_code || name == "_layout" || name.starts_with('+') || name.ends_with(".d") {
        return None;
    }
    let directories = file
        .parent()?
        .iter()
        .filter_map(|directory| directory.to_str())
        .filter(|directory| !directory.starts_with('('));
    let parts = directories.chain(Some(name.trim_end_matches("+api")).filter(|name| *name != "index"));
    Some(format!("/{}", Vec::from_iter(parts).join("/")))
}

pub fn build_sitemap(workspace: &Workspace, project: Option<&str>) -> Result<Response> {
    let project = workspace.get_project_directory(workspace.select_project(project)?);
    let uses_router = execbro_drivers::packages::read_manifest(&project)["dependencies"].get("expo-router").is_some();
    let directory =
        ["src/app", "app"].map(|name| project.join(name)).into_iter().find(|app| uses_router && app.is_dir());
    let directory =
        directory.ok_or_else(|| CodedError("UNSUPPORTED_OPERATION", "the project does not use Expo Router".into()))?;
    let mut routes = BTreeMap::<String, Vec<_>>::new();
    for entry in WalkDir::new(&directory).sort_by_file_name() {
        let file = entry?.into_path();
        if let Some(route) = derive_route(file.strip_prefix(&directory)?).filter(|_| file.is_file()) {
            routes.entry(route).or_default().push(file.strip_prefix(&project)?.to_owned());
        }
    }
    let text = Vec::from_iter(routes.keys().cloned()).join("\n");
    let routes = Vec::from_iter(routes.iter().map(|(path, files)| json!({"path": path, "files": files})));
    Ok(Response::new("sitemap.v1", Status::Verified, json!({"routes": routes}), text))
}
