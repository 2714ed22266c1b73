//! Reads resources from the files and directories that a user specifies.

use std::collections::HashSet;
use std::path::Path;

use anyhow::{Result, bail, ensure};
use execbro_controller::{SourceFile, list_resource_files};
use execbro_resources::Manifest;

/// Reads every manifest in the file or directory tree `path`. Any error fails the whole read, so that nothing is partly
/// applied.
pub fn read_manifests(path: &Path) -> Result<Vec<Manifest>> {
    ensure!(path.exists(), "the path {:?} does not exist", path.display().to_string());
    let paths =
        if path.is_dir() { list_resource_files(path).collect::<Result<_, _>>()? } else { vec![path.to_owned()] };
    let mut manifests = Vec::new();
    let mut diagnostics = Vec::new();
    let mut prompt_files = HashSet::new();
    for file in paths.iter().map(|path| SourceFile::new(path)) {
        match file.read_manifests() {
            Ok(file_manifests) => manifests.extend(file_manifests),
            Err(diagnostic) => diagnostics.push(diagnostic),
        }
        prompt_files.extend(file.into_inputs().into_iter().skip(1).map(|(path, _)| path));
    }
    diagnostics.retain(|diagnostic| !prompt_files.contains(&diagnostic.path));
    if !diagnostics.is_empty() {
        bail!("{}", diagnostics.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n"));
    }
    let mut seen_keys = HashSet::new();
    if let Some(duplicate) = manifests.iter().find(|manifest| !seen_keys.insert(&manifest.key)) {
        bail!("{} is in more than one file under {}", duplicate.key, path.display());
    }
    ensure!(!manifests.is_empty(), "no objects passed: {} holds no resources", path.display());
    Ok(manifests)
}

/// Parses YAML or JSON from standard input. Relative paths resolve against the current directory.
pub fn read_manifests_from_text(bytes: &[u8]) -> Result<Vec<Manifest>> {
    let text = execbro_resources::files::decode_text(bytes).map_err(anyhow::Error::msg)?;
    let manifests = SourceFile::new(Path::new("STDIN"))
        .parse(&text)
        .map_err(|diagnostic| execbro_controller::FileDiagnostic { path: "STDIN".into(), ..diagnostic })?;
    ensure!(!manifests.is_empty(), "no objects passed: standard input holds no resources");
    Ok(manifests)
}
