//! Locating execbro's own binary across upgrades, which may remove a versioned directory.

use std::io::Read;
use std::path::{Path, PathBuf};

/// Returns the `execbro` programs on `PATH`, in order.
fn list_programs_on_path() -> impl Iterator<Item = PathBuf> {
    which::which_all("execbro").into_iter().flatten()
}

/// Returns a path of the running binary that survives an upgrade: a link to it on `PATH`, else its own.
pub fn find_stable_path() -> std::io::Result<PathBuf> {
    let own_path = std::env::current_exe()?.canonicalize()?;
    let is_own = |path: &PathBuf| path.is_absolute() && path.canonicalize().is_ok_and(|target| target == own_path);
    let link =
        list_programs_on_path().filter(is_own).find(|path| *path != own_path && !path.ends_with("runs/bin/execbro"));
    Ok(link.unwrap_or(own_path))
}

/// Returns the binary that has replaced a removed one: the path that this process was started by, else one on `PATH`.
pub fn find_replacement() -> Option<PathBuf> {
    let invoked_path = std::env::args_os().next().map(PathBuf::from).filter(|path| path.ends_with("execbro"));
    invoked_path.into_iter().chain(list_programs_on_path()).find(|path| path.is_absolute() && is_binary(path))
}

/// Whether `program` is beside `executable`, or is a launcher of the npm package that has it. Both paths are canonical.
pub fn is_same_installation(program: &Path, executable: &Path) -> bool {
    let npm_package = program.ancestors().nth(2).filter(|package| package.ends_with("execbro-cli"));
    let node_modules = npm_package.and_then(Path::parent);
    program.parent() == executable.parent() || node_modules.is_some_and(|directory| executable.starts_with(directory))
}

/// The Node program that was also named `execbro` is a script.
fn is_binary(path: &Path) -> bool {
    let mut magic = [0; 2];
    std::fs::File::open(path).and_then(|mut file| file.read_exact(&mut magic)).is_ok() && magic != *b"#!"
}
