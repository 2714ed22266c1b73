//! Testing whether this process can read a user's path. macOS grants access per program, and blocks the read while
//! its consent dialog is open.

use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::mpsc;
use std::time::Duration;

use crate::diagnostic::{Diagnostic, DiagnosticKind};

const ACCESS_TIMEOUT: Duration = Duration::from_secs(5);

/// The directories that macOS protects, relative to the home directory, with the name of each grant.
const PROTECTED_DIRECTORIES: [(&str, &str); 6] = [
    ("Documents", "Documents Folder"),
    ("Desktop", "Desktop Folder"),
    ("Downloads", "Downloads Folder"),
    ("Library/Mobile Documents", "iCloud Drive"),
    ("Library/CloudStorage", "cloud storage provider"),
    ("/Volumes", "Removable Volumes or Network Volumes"),
];

/// Reads `path`, then calls `open`, on a thread that is abandoned after a timeout. Errors other than a denial are left
/// to the code that uses the path.
pub fn check_access(path: &Path, open: fn(&Path)) -> Result<(), Diagnostic> {
    let (sender, receiver) = mpsc::channel();
    let thread_path = path.to_owned();
    std::thread::spawn(move || {
        let result = read_path(&thread_path).map(|()| open(&thread_path));
        sender.send(result)
    });
    let (kind, cause) = match receiver.recv_timeout(ACCESS_TIMEOUT) {
        Ok(Err(error)) if error.kind() == ErrorKind::PermissionDenied => {
            (DiagnosticKind::AccessDenied, format!("failed: {error}"))
        }
        Ok(_) => return Ok(()),
        Err(_) => (DiagnosticKind::AccessTimedOut, format!("did not finish within {} s", ACCESS_TIMEOUT.as_secs())),
    };
    let home_directory = std::env::home_dir().filter(|_| cfg!(target_os = "macos"));
    let hint = home_directory.and_then(|home_directory| describe_privacy_grant(path, &home_directory));
    let hint = hint.as_deref().unwrap_or("check its permissions, and that its volume is mounted");
    Err(Diagnostic::new(kind, format!("reading {} {cause}; {hint}", path.display())))
}

fn read_path(path: &Path) -> io::Result<()> {
    if path.metadata()?.is_dir() {
        path.read_dir()?.next().transpose().map(drop)
    } else if crate::environment::dotenv::is_named_pipe(path) {
        // Reading it would consume what its writer sends.
        Ok(())
    } else {
        std::fs::read(path).map(drop)
    }
}

/// Returns the remedy for a `path` that macOS protects.
fn describe_privacy_grant(path: &Path, home_directory: &Path) -> Option<String> {
    // The default file system of macOS is case-insensitive.
    let lowercase = |path: &Path| path.as_os_str().to_ascii_lowercase();
    let (_, grant) = PROTECTED_DIRECTORIES
        .iter()
        .find(|(directory, _)| Path::new(&lowercase(path)).starts_with(lowercase(&home_directory.join(directory))))?;
    let executable = std::env::current_exe().unwrap_or_else(|_| "execbro".into());
    Some(format!(
        "macOS requires a privacy grant, and a service does not inherit the terminal's. In System Settings > Privacy & \
         Security, allow \"{grant}\" for execbro under Files & Folders, or add {} to Full Disk Access; or move the path \
         out of that directory",
        executable.display()
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn protected_directory_error_names_privacy_grant() {
        let describe = |path: &str| describe_privacy_grant(Path::new(path), Path::new("/Users/ann"));
        for (path, expected) in [
            ("/Users/ann/Documents/GitHub/shop", "Documents Folder"),
            ("/Users/ann/desktop/shop", "Desktop Folder"),
            ("/Users/ann/Downloads/shop/.env", "Downloads Folder"),
            ("/Volumes/Work/shop", "Removable Volumes"),
        ] {
            let hint = describe(path).unwrap();
            assert!(hint.contains(expected) && hint.contains("Full Disk Access"), "{hint}");
        }
        assert_eq!(describe("/Users/ann/code/Documents"), None);
        assert_eq!(describe("/Users/ann/Documents2/shop"), None);
    }
}
