//! Snapshots of an app's data on a simulator or emulator. The keychain, the keystore and shared storage are not in them.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::Os;
use super::adb::Adb;
use super::android::Emulator;
use super::ios::run_simctl;
use super::tool;
use crate::tree;

const TRANSFER_TIMEOUT: Duration = Duration::from_mins(5);
/// The entries of an app's data directory that belong to the system.
const SYSTEM_ENTRIES: [&str; 3] = [".com.apple.mobile_container_manager.metadata.plist", "lib", "code_cache"];
const ANDROID_ARCHIVE_FILE: &str = "data.tar";

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct AppDataSnapshot {
    pub os: Os,
    /// The UDID or the AVD name.
    pub device: String,
    pub app_id: String,
    /// It exists only when the snapshot is complete.
    pub directory: PathBuf,
}

impl AppDataSnapshot {
    /// Stops the installed app and copies its data into `directory`, unless that exists.
    pub fn save(&self) -> Result<()> {
        if self.directory.exists() {
            return Ok(());
        }
        let partial_directory = self.directory.with_added_extension("partial");
        tree::remove(&partial_directory)?;
        fs_err::create_dir_all(&partial_directory)?;
        self.os.create_controls(&self.device).terminate_app(&self.app_id)?;
        match self.os {
            Os::Ios => copy_entries(&self.open_ios_container()?, &partial_directory)?,
            Os::Android => self.pull_android_data(&partial_directory.join(ANDROID_ARCHIVE_FILE))?,
        }
        Ok(fs_err::rename(partial_directory, &self.directory)?)
    }

    /// Stops the app and replaces its data with the snapshot.
    pub fn restore(&self) -> Result<()> {
        ensure!(self.directory.is_dir(), "there is no snapshot of the data of {}", self.app_id);
        self.os.create_controls(&self.device).terminate_app(&self.app_id)?;
        match self.os {
            Os::Ios => {
                let container = self.open_ios_container()?;
                list_app_entries(&container).try_for_each(|entry| tree::remove(&entry))?;
                copy_entries(&self.directory, &container)
            }
            Os::Android => self.push_android_data(&self.directory.join(ANDROID_ARCHIVE_FILE)),
        }
    }

    /// Returns the app's data container, whose files are then current.
    fn open_ios_container(&self) -> Result<PathBuf> {
        let output = run_simctl(&["get_app_container", &self.device, &self.app_id, "data"])?.into_stdout()?;
        let container = PathBuf::from(output.trim());
        ensure!(container.is_absolute() && container.is_dir(), "simctl names no data container of {}", self.app_id);
        // The daemon caches NSUserDefaults. If it cannot be restarted, the other data is still copied.
        run_simctl(&["spawn", &self.device, "launchctl", "kickstart", "-k", "system/com.apple.cfprefsd.xpc.daemon"])?;
        Ok(container)
    }

    /// Writes no `archive` if the app has no data.
    fn pull_android_data(&self, archive: &Path) -> Result<()> {
        let adb = Emulator(self.device.clone()).require_adb()?;
        let entries = self.list_android_entries(&adb)?;
        if !entries.is_empty() {
            fs_err::write(archive, self.run_as_app(&adb, &["tar", "-cf", "-"], &entries, b"")?)?;
        }
        Ok(())
    }

    fn push_android_data(&self, archive: &Path) -> Result<()> {
        let content = archive.exists().then(|| fs_err::read(archive)).transpose()?;
        let adb = Emulator(self.device.clone()).require_adb()?;
        let entries = self.list_android_entries(&adb)?;
        if !entries.is_empty() {
            self.run_as_app(&adb, &["rm", "-rf"], &entries, b"")?;
        }
        content.map_or(Ok(()), |content| self.run_as_app(&adb, &["tar", "-xf", "-"], &[], &content).map(drop))
    }

    /// Each entry starts with `./`, so that no command takes it for an option.
    fn list_android_entries(&self, adb: &Adb) -> Result<Vec<String>> {
        let listing = String::from_utf8(self.run_as_app(adb, &["ls", "-1A"], &[], b"")?)?;
        let names = listing.lines().filter(|name| !name.is_empty() && !SYSTEM_ENTRIES.contains(name));
        Ok(names.map(|name| format!("./{name}")).collect())
    }

    /// Runs `command` with `paths` in the app's data directory, and returns its standard output.
    fn run_as_app(&self, adb: &Adb, command: &[&str], paths: &[String], input: &[u8]) -> Result<Vec<u8>> {
        let mut arguments = [&["run-as", self.app_id.as_str()], command].concat();
        arguments.extend(paths.iter().map(String::as_str));
        let mut output = tool::run_with_input(&mut adb.build_shell_command(&arguments), input, TRANSFER_TIMEOUT)?;
        // The app's data must not be in an error message.
        let stdout = std::mem::take(&mut output.stdout);
        output.into_stdout().map(|_| stdout)
    }
}

fn list_app_entries(directory: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    tree::list_children(directory).into_iter().filter(|entry| !SYSTEM_ENTRIES.iter().any(|name| entry.ends_with(name)))
}

fn copy_entries(from: &Path, to: &Path) -> Result<()> {
    list_app_entries(from).try_for_each(|entry| tree::copy(&entry, &to.join(entry.strip_prefix(from)?)))
}
