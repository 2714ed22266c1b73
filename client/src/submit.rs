//! Queueing work without any set-up.

use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use execbro_disk::expand_tilde;
use execbro_resources::{
    DeviceSlotSpec, Manifest, Metadata, Platform, RepoSpec, Spec, TaskSpec, slugify_name, validate_name,
};

use crate::Client;

impl Client {
    pub fn create<S: Spec>(&self, name: &str, spec: &S) -> Result<bool> {
        self.store.create(&Manifest::new(name, spec).map_err(|cause| anyhow!(cause))?)
    }

    /// The name of the Repo for `spec.path`, made from `spec` if there is none yet.
    pub fn ensure_repo(&self, spec: &RepoSpec) -> Result<String> {
        ensure!(!self.is_fleet_client(), "a fleet cannot use {}; apply a Repo with a `url`", spec.path.display());
        let has_same_path = |other: &RepoSpec| {
            other.url.is_none()
                && (other.path == spec.path
                    || expand_tilde(&other.path).canonicalize().is_ok_and(|path| path == spec.path))
        };
        let stem = slugify_name(&spec.path.file_name().unwrap_or_default().to_string_lossy(), 60);
        for name in execbro_resources::generate_numbered_names(&stem).take(1000) {
            if let Some(repo) = self.store.list_typed::<RepoSpec>()?.iter().find(|repo| has_same_path(&repo.spec)) {
                return Ok(repo.name().to_owned());
            }
            if self.create(&name, spec)? {
                return Ok(name);
            }
        }
        bail!("every Repo name like {stem} is taken")
    }

    /// Creates an empty project directory under `root`, one of `repoRoots`, and returns the name of its Repo.
    pub fn create_project(&self, root: &Path, name: &str) -> Result<String> {
        validate_name(name).map_err(|cause| anyhow!(cause))?;
        let path =
            expand_tilde(root).canonicalize().with_context(|| format!("cannot open {}", root.display()))?.join(name);
        // An agent's sandbox can leave an empty `.git` directory, as in /tmp.
        let is_checkout = |directory: &Path| directory.join(".git").is_file() || directory.join(".git/HEAD").exists();
        let is_in_checkout = path.ancestors().any(is_checkout);
        ensure!(
            !is_in_checkout || path.exists(),
            "{} is inside a git checkout, so a new project does not belong there",
            root.display()
        );
        ensure!(path.symlink_metadata().is_err(), "{} already exists; choose another name", path.display());
        std::fs::create_dir(&path).with_context(|| format!("cannot make {}", path.display()))?;
        self.ensure_repo(&RepoSpec { path, ..RepoSpec::default() })
    }

    /// Adds a browser slot where there are no slots at all.
    pub fn ensure_device(&self) -> Result<()> {
        if !self.is_fleet_client() && self.store.list_summaries(DeviceSlotSpec::KIND)?.is_empty() {
            self.create("browser", &DeviceSlotSpec::new(Platform::Web, None))?;
        }
        Ok(())
    }

    /// Queues a new Task, and returns its name. Without one in `metadata` it is named after `hint`.
    pub fn submit_task(&self, metadata: &Metadata, hint: &str, spec: &TaskSpec) -> Result<String> {
        loop {
            let suffix = uuid::Uuid::new_v4().simple().to_string();
            let provided_name = Some(metadata.name.clone()).filter(|name| !name.is_empty());
            let name = provided_name.unwrap_or_else(|| format!("{}-{suffix:.4}", slugify_name(hint, 36)));
            let manifest = Manifest::new(&name, spec).map_err(|cause| anyhow!(cause))?;
            if self.store.create(&manifest.with_labels_of(metadata).without_source())? {
                return Ok(name);
            }
            ensure!(
                metadata.name.is_empty(),
                "task/{name} already exists; choose another name, or `execbro retry {name}`"
            );
        }
    }
}
