//! Supplies the base commit's app to a Task's bridge. Its files are in the bridge's run directory and its processes are
//! the bridge's children, so they all end with that run.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use execbro_bridge::{BaseApp, BaseProvider, BundleError, ManagedBrowser, Runtime};
use execbro_disk::{Home, failpoint};
use execbro_drivers::metro::{AppError, Metro};
use execbro_drivers::native::Os;
use execbro_drivers::native::app_data::AppDataSnapshot;
use execbro_drivers::native::build::Artifact;
use execbro_drivers::trash::Trash;
use execbro_drivers::{git, secrets, web};
use execbro_resources::{Platform, Task};
use parking_lot::Mutex;

use super::base_build::{build_base_app, create_base_spec};
use crate::child_metro::{ChildMetro, find_free_port};
use crate::commit_checkout::CommitCheckout;
use crate::device_claim::{DeviceClaim, LaunchedApp};
use crate::native_build::find_cached_build;
use crate::workspace::{TaskWorkspace, get_resolved_spec};

pub(crate) struct TaskBaseProvider {
    home: Home,
    task: Task,
    directory: PathBuf,
    /// The commit whose files have been exported.
    exported_commit: Mutex<Option<String>>,
    running_base: Mutex<Option<RunningBase>>,
    /// By the DeviceSlot's name.
    browsers: Mutex<BTreeMap<String, ManagedBrowser>>,
    /// The builds by commit and system. It is locked during a build.
    builds: Mutex<BTreeMap<(String, Os), Artifact>>,
}

struct RunningBase {
    commit: String,
    metro: ChildMetro,
    checkout: Arc<CommitCheckout>,
}

impl TaskBaseProvider {
    pub fn new(home: &Home, task: &Task, directory: PathBuf) -> Self {
        Self {
            home: home.clone(),
            task: task.clone(),
            directory,
            exported_commit: Mutex::default(),
            running_base: Mutex::default(),
            browsers: Mutex::default(),
            builds: Mutex::default(),
        }
    }

    fn get_install_timeout(&self) -> Result<Duration> {
        Ok(Duration::from_secs(get_resolved_spec(&self.task)?.settings.readiness_timeouts.app_install_sec))
    }

    /// Returns the checkout of `commit` and its Metro, which are reused while that Metro answers.
    fn start_metro(&self, workspace: &TaskWorkspace<'_>, commit: &str) -> Result<(Arc<CommitCheckout>, Metro)> {
        let mut running_base = self.running_base.lock();
        let timeout = Duration::from_secs(workspace.resolved_spec.settings.readiness_timeouts.metro_ready_sec);
        let is_reusable = |base: &RunningBase| base.commit == commit && base.metro.metro.is_ready(timeout);
        let base = match running_base.take().filter(is_reusable) {
            Some(base) => base,
            None => {
                println!("Preparing the base commit {commit:.10}, for comparison.");
                // A build may still use the previous checkout, which is removed when it is dropped.
                let directory = self.directory.join(format!("checkout-{}", jiff::Timestamp::now().as_millisecond()));
                let checkout = CommitCheckout::prepare(workspace, commit, &directory)?;
                let metro = ChildMetro::start_in_checkout(workspace, &checkout, find_free_port()?)?;
                RunningBase { commit: commit.to_owned(), metro, checkout: Arc::new(checkout) }
            }
        };
        let base = running_base.insert(base);
        Ok((base.checkout.clone(), base.metro.metro.clone()))
    }

    /// Returns the DevTools port of a browser like that of `slot`.
    fn start_browser(&self, slot: &str, debug_port: u16) -> Result<u16> {
        let mut browsers = self.browsers.lock();
        let browser = match browsers.remove(slot).filter(|browser| web::query_headless(browser.debug_port).is_ok()) {
            Some(browser) => browser,
            None => {
                let program =
                    web::find_browser(crate::settings::get_current_config(&self.home).browser_path.as_deref())?;
                let profile = self.directory.join(format!("browser-{slot}"));
                execbro_drivers::tree::remove(&profile)?;
                ManagedBrowser::start_with_profile(&program, &profile, web::query_headless(debug_port)?)?
            }
        };
        Ok(browsers.entry(slot.to_owned()).or_insert(browser).debug_port)
    }

    fn find_build(&self, commit: &str, checkout: &CommitCheckout, os: Os, can_build: bool) -> Result<Artifact> {
        const NOT_BUILT_MESSAGE: &str = "its native app is not built yet";
        let builds =
            if can_build { Some(self.builds.lock()) } else { self.builds.try_lock_for(Duration::from_secs(20)) };
        let mut builds = builds.context(NOT_BUILT_MESSAGE)?;
        let key = (commit.to_owned(), os);
        if let Some(artifact) = builds.get(&key).filter(|artifact| artifact.file.exists()) {
            return Ok(artifact.clone());
        }
        let spec =
            create_base_spec(&self.task, checkout, if os == Os::Ios { Platform::Ios } else { Platform::Android })?;
        let artifact = match find_cached_build(&self.home, &spec)? {
            Some(artifact) => artifact,
            None if !can_build => bail!(NOT_BUILT_MESSAGE),
            None => build_base_app(&self.home, &spec, &self.directory)?,
        };
        builds.insert(key, artifact.clone());
        Ok(artifact)
    }

    fn create_base_app(&self, commit: &str, slot: &str, runtime: &Runtime, can_build: bool) -> Result<BaseApp> {
        let workspace = TaskWorkspace::open(&self.home, &self.task)?;
        let (checkout, metro) = self.start_metro(&workspace, commit)?;
        let (os, runtime) = match runtime {
            Runtime::Browser { debug_port } => {
                let missing_packages = metro.list_missing_web_packages();
                anyhow::ensure!(missing_packages.is_empty(), "it lacks {}", missing_packages.join(", "));
                (None, Runtime::Browser { debug_port: self.start_browser(slot, *debug_port)? })
            }
            Runtime::Native { os, id, .. } => {
                let artifact = self.find_build(commit, &checkout, *os, can_build)?;
                (Some(*os), Runtime::Native { os: *os, id: id.clone(), artifact, data_snapshot: None })
            }
        };
        let bundle_error = match metro.build_bundles(os, self.get_install_timeout()?) {
            Ok(()) => None,
            Err(error) => {
                let AppError(message) = error.downcast::<AppError>()?;
                let edited_files = git::list_edits_since(&workspace.path, commit).unwrap_or_default();
                Some(BundleError {
                    concerns_change: concerns_files(&message, &edited_files),
                    message: secrets::masked(&message),
                })
            }
        };
        Ok(BaseApp { metro, runtime, bundle_error })
    }
}

impl BaseProvider for TaskBaseProvider {
    fn export_files(&self, commit: &str) -> Result<PathBuf> {
        let root = self.directory.join("files");
        let mut exported_commit = self.exported_commit.lock();
        if exported_commit.as_deref() != Some(commit) {
            *exported_commit = None;
            Trash(self.home.trash()).move_to_trash(&root)?;
            let workspace = TaskWorkspace::open(&self.home, &self.task)?;
            workspace.checkout.export_commit(commit, &root, &workspace.load_environment()?.with_credentials())?;
            *exported_commit = Some(commit.to_owned());
        }
        Ok(root)
    }

    fn prepare_app(&self, commit: &str, slot: &str, runtime: &Runtime, can_build: bool) -> Result<BaseApp> {
        let base_app = self.create_base_app(commit, slot, runtime, can_build);
        failpoint::record_side_effect(format_args!("base prepared"));
        base_app.map_err(|error| anyhow::Error::msg(secrets::masked(&format!("{error:#}"))))
    }

    fn activate_app(
        &self,
        slot: &str,
        runtime: &Runtime,
        port: u16,
        must_install: bool,
    ) -> Result<Option<AppDataSnapshot>> {
        let Runtime::Native { os, id, artifact, .. } = runtime else { return Ok(None) };
        if must_install {
            os.open_device(id).install(artifact, self.get_install_timeout()?)?;
        }
        let app = LaunchedApp { os: *os, device: id.clone(), app_id: artifact.id.clone(), port };
        DeviceClaim { home: &self.home, slot }.save_data(&app)
    }
}

/// Whether the bundle error `message` names one of `edited_files`, or one of them configures every bundle.
fn concerns_files(message: &str, edited_files: &[PathBuf]) -> bool {
    let words = Vec::from_iter(message.split(|c: char| !c.is_alphanumeric() && !"_-".contains(c)));
    edited_files.iter().any(|file| {
        let name = file.file_name().unwrap_or_default().to_string_lossy();
        let stem = Path::new(&*name).file_prefix().unwrap_or_default().to_string_lossy();
        name == "package.json" || name.contains(".config.") || words.contains(&&*stem) || message.contains(&*name)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn base_bundle_error_counts_only_if_the_change_concerns_it() {
        let message = "The bundle does not build: Unable to resolve module ./generated/prices from /base/src/Cart.tsx";
        for (file, expected) in [
            ("src/Cart.tsx", true),
            ("src/generated/prices.web.ts", true),
            ("package.json", true),
            ("metro.config.js", true),
            ("src/Orders.tsx", false),
            ("src/Car.tsx", false),
        ] {
            assert_eq!(concerns_files(message, &[file.into()]), expected, "{file}");
        }
    }
}
