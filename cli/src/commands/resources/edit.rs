//! `edit` and `patch`. An edit is applied as a patch, so only the fields that the user modified change.

use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::{Context, Error, Result, anyhow, bail, ensure};
use clap::{Args, ValueEnum};
use execbro_client::{Client, SelectionResult};
use execbro_controller::{ApplyOutcome, SourceFile};
use execbro_resources::files::{self, Format};
use execbro_resources::{Key, Manifest};

use super::targets::{DryRun, Targets};
use crate::commands::warn_if_controller_is_down;
use crate::output::{print, print_notice, report_errors};

const EDITOR_HEADER: &str =
    "# Edit the object below; comments made here are not saved. An empty or unchanged file cancels.\n";

#[derive(Args)]
pub struct EditArgs {
    #[command(flatten)]
    targets: Targets,
    /// The format to edit it in
    #[arg(short, long, value_name = "FORMAT", default_value = "yaml", value_parser = ["yaml", "json"])]
    output: String,
}

#[derive(Args)]
pub struct PatchArgs {
    #[command(flatten)]
    targets: Targets,
    /// The patch, in JSON or YAML, such as '{"spec":{"timeout":"4h"}}'
    #[arg(short, long, required_unless_present = "patch_file", conflicts_with = "patch_file")]
    patch: Option<String>,
    /// A file that holds the patch
    #[arg(long, value_name = "PATH")]
    patch_file: Option<PathBuf>,
    /// A merge patch (RFC 7386), or a list of JSON patch steps (RFC 6902)
    #[arg(long, value_enum, default_value = "merge")]
    r#type: PatchType,
    #[command(flatten)]
    dry_run: DryRun,
}

#[derive(Clone, Copy, ValueEnum)]
enum PatchType {
    #[value(alias = "strategic")]
    Merge,
    Json,
}

pub fn run_patch(client: &Client, arguments: &PatchArgs) -> Result<ExitCode> {
    let text = match &arguments.patch_file {
        Some(file) => SourceFile::new(file).read_text()?,
        None => arguments.patch.clone().unwrap_or_default(),
    };
    let value = files::parse_value(&text).map_err(|error| anyhow!("the patch is not JSON or YAML: {error}"))?;
    let patch = match arguments.r#type {
        PatchType::Merge => execbro_client::Patch::Merge(value),
        PatchType::Json => execbro_client::Patch::Json(value),
    };
    for_each_target(client, &arguments.targets, |key| {
        let is_unchanged = client.patch(key, &patch, arguments.dry_run.is_enabled())? == ApplyOutcome::Unchanged;
        let suffix = if is_unchanged { " (no change)" } else { "" };
        Ok(print(format_args!("{} patched{suffix}{}", key.qualified_name(), arguments.dry_run.suffix()))?)
    })
}

pub fn run_edit(client: &Client, arguments: &EditArgs) -> Result<ExitCode> {
    for_each_target(client, &arguments.targets, |key| edit_object(client, key, &arguments.output))
}

fn for_each_target(client: &Client, targets: &Targets, change: impl Fn(&Key) -> Result<()>) -> Result<ExitCode> {
    let query = targets.build_query()?;
    ensure!(query.is_specific(), "name what to change, or pass -l");
    let SelectionResult { items, missing: mut errors } = client.select_summaries(&query)?;
    ensure!(!items.is_empty() || !errors.is_empty(), "no matching resources found");
    errors.extend(items.iter().filter_map(|(key, _)| change(key).err()));
    warn_if_controller_is_down(client);
    Ok(report_errors(errors))
}

fn edit_object(client: &Client, key: &Key, extension: &str) -> Result<()> {
    let original = client.require_object(key)?.into_manifest(key.clone());
    client.check_editable(&original)?;
    let file =
        tempfile::Builder::new().prefix("execbro-edit-").suffix(&format!(".{extension}")).tempfile()?.into_temp_path();
    let format = Format::from_path(&file).unwrap_or(Format::Yaml);
    let mut text = files::render_document(&original.to_document(), format).map_err(Error::msg)?;
    if format == Format::Yaml {
        text.insert_str(0, EDITOR_HEADER);
    }
    let mut last_error = None::<Error>;
    loop {
        fs_err::write(&file, &text)?;
        let saved = run_editor(&file).and_then(|()| Ok(SourceFile::new(&file).read_text()?));
        let is_cancelled = !saved.as_ref().is_ok_and(|saved| *saved != text && !is_blank(saved));
        match (saved, last_error.take()) {
            (Ok(saved), _) if !is_cancelled => text = saved,
            (Ok(saved), _) if is_blank(&saved) => break,
            (Err(error), _) | (_, Some(error)) => {
                print_notice(format_args!("A copy of your changes has been stored to {:?}", file.keep()?));
                bail!("Edit cancelled, no valid changes were saved. {error:#}");
            }
            (Ok(_), None) => break,
        }
        match save_edits(client, &original, &text) {
            Ok(ApplyOutcome::Unchanged) => break,
            Ok(_) => return Ok(print(format_args!("{} edited", key.qualified_name()))?),
            Err(error) => {
                let retained_lines =
                    text.lines().filter(|line| !line.starts_with("# error: ")).map(|line| format!("{line}\n"));
                text = retained_lines
                    .chain(format!("{error:#}").lines().map(|line| format!("# error: {line}\n")))
                    .collect();
                last_error = Some(error);
            }
        }
    }
    print_notice("Edit cancelled, no changes made.");
    Ok(())
}

fn is_blank(text: &str) -> bool {
    text.lines().all(|line| line.trim().is_empty() || line.starts_with('#'))
}

fn save_edits(client: &Client, original: &Manifest, text: &str) -> Result<ApplyOutcome> {
    let edited = SourceFile::new(Path::new("edit.yaml")).parse(text);
    let edited = edited
        .map_err(|diagnostic| anyhow!("line {}: {}", diagnostic.position.unwrap_or((1, 1)).0, diagnostic.message))?;
    let [edited] = edited.as_slice() else { bail!("the file must hold one object") };
    let patch = files::compute_merge_patch(&original.to_document(), &edited.to_document());
    client.patch(&original.key, &execbro_client::Patch::Merge(patch), false)
}

fn run_editor(file: &Path) -> Result<()> {
    let configured_editor = ["KUBE_EDITOR", "VISUAL", "EDITOR"]
        .iter()
        .find_map(|name| std::env::var(name).ok().filter(|value| !value.is_empty()));
    let editor = configured_editor.unwrap_or_else(|| "vi".to_owned());
    // As git does: the setting is a shell command, and the file is its argument.
    let status = Command::new("sh")
        .args(["-c", &format!("{editor} \"$@\""), "sh"])
        .arg(file)
        .status()
        .context("cannot run sh")?;
    ensure!(status.success(), "the editor {editor:?} failed; set EDITOR to another");
    Ok(())
}
