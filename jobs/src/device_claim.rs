//! What a Task has changed on its simulator or emulator, recorded first so that releasing the device can undo it.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use execbro_disk::{Durability, Home, failpoint, read_json, write_json};
use execbro_drivers::native::Os;
use execbro_drivers::native::app_data::AppDataSnapshot;
use execbro_drivers::native::build::Artifact;
use execbro_drivers::tree;
use serde::{Deserialize, Serialize};

/// An app that is pinned to a Metro's port.
#[derive(Serialize, Deserialize)]
pub(crate) struct LaunchedApp {
    pub os: Os,
    pub device: String,
    pub app_id: String,
    pub port: u16,
}

pub(crate) struct DeviceClaim<'a> {
    pub home: &'a Home,
    pub slot: &'a str,
}

impl DeviceClaim<'_> {
    /// Has the records of the base commit's apps, and the snapshots.
    fn get_directory(&self) -> PathBuf {
        self.home.launched_app(self.slot).with_extension("claim")
    }

    fn get_snapshot(&self, app: &LaunchedApp) -> AppDataSnapshot {
        let directory = self.get_directory().join("data").join(&app.app_id);
        AppDataSnapshot { os: app.os, device: app.device.clone(), app_id: app.app_id.clone(), directory }
    }

    /// Installs the Task's app. Returns the data that it had at the claim, or `None` if that cannot be read.
    pub fn install_app(
        &self,
        app: &LaunchedApp,
        artifact: &Artifact,
        timeout: Duration,
    ) -> Result<Option<AppDataSnapshot>> {
        write_json(&self.home.launched_app(self.slot), app, Durability::Unsynced)?;
        app.os.open_device(&app.device).install(artifact, timeout)?;
        failpoint::record_side_effect(format_args!("app installed"));
        self.save_data(app)
    }

    /// Records an app that is installed and about to start, and returns its data as [`Self::install_app`] does.
    pub fn save_data(&self, app: &LaunchedApp) -> Result<Option<AppDataSnapshot>> {
        let record = self.get_directory().join("apps").join(format!("{}-{}.json", app.app_id, app.port));
        write_json(&record, app, Durability::Unsynced)?;
        let snapshot = self.get_snapshot(app);
        // A later attempt would save data that the Task has changed.
        let failure_marker = snapshot.directory.with_added_extension("failed");
        if !failure_marker.exists()
            && let Err(error) = snapshot.save()
        {
            eprintln!("warning: the data of {} cannot be saved: {error:#}", app.app_id);
            fs_err::write(&failure_marker, "")?;
        }
        Ok(snapshot.directory.exists().then_some(snapshot))
    }

    /// Stops and unpins every recorded app, and restores its data.
    pub fn release(&self) -> Result<()> {
        let mut records = tree::list_children(&self.get_directory().join("apps"));
        records.push(self.home.launched_app(self.slot));
        let apps = records.iter().filter_map(|record| read_json::<LaunchedApp>(record).ok().flatten());
        let mut apps = Vec::from_iter(apps);
        apps.dedup_by(|left, right| left.app_id == right.app_id && left.port == right.port);
        let unpin = |app: &LaunchedApp| app.os.open_device(&app.device).release_app(&app.app_id, app.port);
        let unpin_results = Vec::from_iter(apps.iter().map(unpin));
        apps.iter().try_for_each(|app| self.restore_data(&self.get_snapshot(app)))?;
        // Regardless of the results: a user may later run the same app.
        tree::remove(&self.get_directory())?;
        tree::remove(&self.home.launched_app(self.slot))?;
        unpin_results.into_iter().collect()
    }

    /// Consumes `snapshot`. Whichever of the two states is not on the device afterwards is kept, since a user may have
    /// run the app before a stopped controller released the device.
    fn restore_data(&self, snapshot: &AppDataSnapshot) -> Result<()> {
        if !snapshot.directory.exists() {
            return Ok(());
        }
        let kept_directory = self.home.retained_files(".app-data").join(self.slot);
        let replaced =
            AppDataSnapshot { directory: snapshot.directory.with_added_extension("replaced"), ..snapshot.clone() };
        match replaced.save().and_then(|()| snapshot.restore()) {
            Ok(()) => {
                let destination = kept_directory.join("replaced").join(&snapshot.app_id);
                tree::remove(&destination)?;
                tree::move_path(&replaced.directory, &destination)?;
                // A rename is atomic, so a repeated release never restores a part of the snapshot.
                tree::move_path(&snapshot.directory, &replaced.directory)
            }
            Err(error) => {
                let name = format!("{}-{}", snapshot.app_id, jiff::Timestamp::now().as_millisecond());
                let destination = kept_directory.join("unrestored").join(name);
                eprintln!("warning: the app's data cannot be restored, and is in {}: {error:#}", destination.display());
                tree::move_path(&snapshot.directory, &destination)
            }
        }
    }
}
