//! Which files of a directory are flows, after Maestro's `WorkspaceExecutionPlanner.kt`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use execbro_resources::files::{Format, parse_value};
use globset::GlobBuilder;
use serde_json::Value;

use super::Flow;
use super::fields::Fields;
use super::loader::Loader;

#[derive(Debug)]
pub struct DiscoveredFlow {
    pub file: PathBuf,
    pub flow: Result<Flow>,
}

#[derive(Debug, Clone, Default)]
pub struct TagFilter {
    /// If it is not empty, a flow needs one of these.
    pub included: Vec<String>,
    pub excluded: Vec<String>,
}

/// A workspace's `config.yaml`.
#[derive(Default)]
struct Config {
    patterns: Option<Vec<String>>,
    tags: TagFilter,
    order: Vec<String>,
}

/// The flows of `directory`, in the order in which they run. No file outside `root` is read.
pub fn discover_flows(directory: &Path, root: &Path) -> Result<Vec<DiscoveredFlow>> {
    discover_tagged_flows(directory, Some(root), &TagFilter::default())
}

/// As [`discover_flows`], with `tags` added to those of the workspace. `path` may also be one flow's file.
pub fn discover_tagged_flows(path: &Path, root: Option<&Path>, tags: &TagFilter) -> Result<Vec<DiscoveredFlow>> {
    let load = |file: PathBuf| DiscoveredFlow { flow: Flow::load(&file, root), file };
    if !path.is_dir() {
        return Ok(Vec::from_iter(path.exists().then(|| load(path.to_owned()))));
    }
    if let Some(root) = root {
        ensure!(path.canonicalize()?.starts_with(root.canonicalize()?), "{} is outside the repository", path.display());
    }
    let mut config = read_config(path, root)?;
    config.tags.included.extend_from_slice(&tags.included);
    config.tags.excluded.extend_from_slice(&tags.excluded);
    let mut flows = Vec::from_iter(select_files(path, config.patterns.as_deref())?.into_iter().map(load));
    if config.patterns.is_none() {
        let subflows =
            flows.iter().filter_map(|entry| entry.flow.as_ref().ok()).flat_map(|flow| &flow.source_files[1..]);
        let subflows = Vec::from_iter(subflows.cloned());
        // Maestro runs every top-level file. Any other is a flow only if no flow includes it.
        flows.retain(|entry| {
            entry.file.parent() == Some(path) || !entry.file.canonicalize().is_ok_and(|file| subflows.contains(&file))
        });
    }
    let TagFilter { included, excluded } = &config.tags;
    flows.retain(|entry| {
        entry.flow.as_ref().ok().is_none_or(|flow| {
            let has_any = |tags: &[String]| flow.tags.iter().any(|tag| tags.contains(tag));
            (included.is_empty() || has_any(included)) && !has_any(excluded)
        })
    });
    flows.sort_by_key(|entry| {
        let position =
            entry.flow.as_ref().ok().and_then(|flow| config.order.iter().position(|name| *name == flow.name));
        position.unwrap_or(usize::MAX)
    });
    Ok(flows)
}

fn read_config(directory: &Path, root: Option<&Path>) -> Result<Config> {
    let mut files = ["config.yaml", "config.yml"].into_iter().map(|name| directory.join(name));
    let Some(file) = files.find(|file| file.exists()) else { return Ok(Config::default()) };
    let mut loader = Loader::new(root)?;
    let (file, text) = loader.read_text(&file)?;
    let name = loader.format_path(&file);
    let value = parse_value(&text).map_err(|error| anyhow!("{name}:{error}"))?;
    // Maestro ignores unknown fields here too.
    let parse = || {
        let mut fields = Fields::new("the configuration", &value, None)?;
        let included = fields.take_texts("includeTags")?.unwrap_or_default();
        let excluded = fields.take_texts("excludeTags")?.unwrap_or_default();
        let order = Fields::new("executionOrder", &value["executionOrder"], None)?.take_texts("flowsOrder")?;
        anyhow::Ok(Config {
            patterns: fields.take_texts("flows")?,
            tags: TagFilter { included, excluded },
            order: order.unwrap_or_default(),
        })
    };
    parse().context(name)
}

/// Whether `file` is a workspace configuration under another name: one document, with no field of a flow's header.
fn is_configuration(file: &Path) -> bool {
    let text = Loader::new(None).and_then(|mut loader| loader.read_text(file)).map_or_default(|(_, text)| text);
    let has_no_header = |value: Value| value.is_object() && value.get("appId").is_none() && value.get("url").is_none();
    !text.contains("\n---") && parse_value(&text).is_ok_and(has_no_header)
}

fn select_files(directory: &Path, patterns: Option<&[String]>) -> Result<Vec<PathBuf>> {
    let walker = walkdir::WalkDir::new(directory).sort_by_file_name().into_iter();
    let mut files = Vec::new();
    for entry in walker.filter_entry(|entry| {
        entry.depth() == 0 || !["node_modules", ".git"].iter().any(|name| entry.file_name() == *name)
    }) {
        let file = entry?.into_path();
        let is_yaml = Format::from_path(&file) == Some(Format::Yaml) && !file.is_dir();
        if is_yaml && file.file_stem().is_some_and(|stem| stem != "config") && !is_configuration(&file) {
            files.push(file);
        }
    }
    let filter_files = |patterns: &[String]| -> Result<Vec<PathBuf>> {
        let mut selected = Vec::new();
        for file in &files {
            let relative_path = file.strip_prefix(directory)?;
            let mut is_included = false;
            let mut is_excluded = false;
            for pattern in patterns {
                match pattern.strip_prefix('!') {
                    Some(pattern) => is_excluded |= matches_glob(pattern, relative_path)?,
                    None => is_included |= matches_glob(pattern, relative_path)?,
                }
            }
            selected.extend((is_included && !is_excluded).then(|| file.clone()));
        }
        Ok(selected)
    };
    if let Some(patterns) = patterns {
        let selected = filter_files(patterns)?;
        ensure!(
            !selected.is_empty(),
            "`flows` in the config.yaml of {} matches no file: {}",
            directory.display(),
            patterns.join(", ")
        );
        return Ok(selected);
    }
    // Maestro's default is `*`. A workspace without top-level flows is run as `maestro test .maestro/flows`.
    for pattern in ["*", "flows/**"] {
        let selected = filter_files(&[pattern.to_owned()])?;
        if !selected.is_empty() {
            return Ok(selected);
        }
    }
    Ok(files)
}

/// In Java's globs `**` crosses directories wherever it stands, and each `/` must be in the path.
fn matches_glob(pattern: &str, relative_path: &Path) -> Result<bool> {
    let crosses_directories = pattern.contains("**");
    let glob =
        GlobBuilder::new(pattern).literal_separator(!crosses_directories).build().context("`flows` in config.yaml")?;
    let is_deep_enough = pattern.contains('{') || relative_path.components().count() > pattern.matches('/').count();
    Ok(is_deep_enough && glob.compile_matcher().is_match(relative_path))
}
