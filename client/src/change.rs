//! Commands that modify resource files. None modifies a synced Task, whose file is in git.

use std::cell::RefCell;
use std::collections::HashSet;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use execbro_controller::{ApplyOutcome, Change, ExistingObject, SourceFile};
use execbro_resources::{KINDS, Key, Manifest, SYNCED_FILE_ANNOTATION, SYNCED_FROM_LABEL, Summary, Task};
use serde_json::{Value, json};

use crate::{Client, Selector};

pub enum Patch {
    /// RFC 7386
    Merge(Value),
    /// RFC 6902
    Json(Value),
}

/// What `apply` would do to one object.
pub struct Preview {
    pub before: Option<Manifest>,
    pub after: Manifest,
}

impl Preview {
    fn new(existing: Option<&ExistingObject>, desired: Manifest) -> Result<Self> {
        existing.map_or(Ok(()), |old| reject_mirror(&old.manifest))?;
        let before = existing.map(|old| old.manifest.clone());
        let mut after = desired.without_source();
        if let Some(old) = before.as_ref().filter(|old| old.synced_from().is_some()) {
            ensure!(old.clone().without_source() == after, format_synced_error(old, "Change"));
            after = old.clone();
        }
        Ok(Self { before, after })
    }

    pub fn outcome(&self) -> ApplyOutcome {
        match &self.before {
            None => ApplyOutcome::Created,
            Some(before) if *before == self.after => ApplyOutcome::Unchanged,
            Some(_) => ApplyOutcome::Configured,
        }
    }
}

fn reject_mirror(manifest: &Manifest) -> Result<()> {
    ensure!(
        !manifest.is_mirror(),
        "{} is this host's copy of the fleet's; add --kubeconfig to change that",
        manifest.key
    );
    Ok(())
}

fn format_synced_error(manifest: &Manifest, verb: &str) -> String {
    let key = &manifest.key;
    let repo = manifest.synced_from().unwrap_or_default();
    let file = manifest.annotations.get(SYNCED_FILE_ANNOTATION).map_or("its file", String::as_str);
    format!(
        "{key} is synced from {file} of repo/{repo}. {verb} that file and push; `execbro cancel` and `retry` work here"
    )
}

impl Patch {
    fn apply_to(&self, old: &Manifest) -> Result<Manifest> {
        let mut document = old.to_document();
        match self {
            Self::Merge(patch) => {
                ensure!(patch.is_object(), "a merge patch is an object, such as {{\"spec\":{{\"suspend\":true}}}}");
                json_patch::merge(&mut document, patch);
                if patch["spec"]["promptFile"].is_string() && patch["spec"]["prompt"].is_null() {
                    document["spec"]["prompt"] = Value::Null;
                }
            }
            Self::Json(patch) => {
                let operations: json_patch::Patch = serde_json::from_value(patch.clone()).context(
                    "a JSON patch is a list, such as [{\"op\":\"add\",\"path\":\"/spec/suspend\",\"value\":true}]",
                )?;
                json_patch::patch(&mut document, &operations)?;
            }
        }
        let parsed = SourceFile::new(Path::new("patch.json")).parse(&document.to_string());
        let new = parsed.map_err(|diagnostic| anyhow!("{} would be invalid: {}", old.key, diagnostic.message))?.pop();
        new.filter(|new| new.key == old.key).context("an object's kind and name cannot be changed")
    }
}

impl Client {
    /// Creates each object or replaces its spec, labels and annotations. A failure affects only its own object.
    pub fn apply(&self, manifests: &[Manifest], dry_run: bool) -> Vec<Result<Preview>> {
        let keys: Vec<Key> = manifests.iter().map(|manifest| manifest.key.clone()).collect();
        let get_stored_object = |manifest: &Manifest| self.store.get(&manifest.key).ok().flatten();
        let is_stale = |manifest: &Manifest| {
            manifest.origin.is_known()
                && get_stored_object(manifest).is_some_and(|current| {
                    manifest.origin.is_older_than(&current.metadata) && current.spec != manifest.spec
                })
        };
        let stale_flags: Vec<bool> = manifests.iter().map(is_stale).collect();
        self.replace_objects(&keys, dry_run, |index, _| {
            serde_json::from_value(manifests[index].spec["action"].clone()).map_or(Ok(()), crate::requests::authorize_action)?;
            ensure!(!stale_flags[index], "{}: the object has been modified since this copy was taken; get it again, or remove metadata.generation", keys[index]);
            Ok(manifests[index].clone())
        })
    }

    /// Patches the current object atomically, so that concurrent patches all apply.
    pub fn patch(&self, key: &Key, patch: &Patch, dry_run: bool) -> Result<ApplyOutcome> {
        ensure!(!self.require_object(key)?.is_deleting(), "{key} is being deleted");
        let apply_patch = |_, old: Option<&ExistingObject>| {
            patch.apply_to(&old.with_context(|| format!("{key} was deleted"))?.manifest)
        };
        Ok(self.replace_objects(std::slice::from_ref(key), dry_run, apply_patch).remove(0)?.outcome())
    }

    fn replace_objects(
        &self,
        keys: &[Key],
        dry_run: bool,
        desired: impl Fn(usize, Option<&ExistingObject>) -> Result<Manifest>,
    ) -> Vec<Result<Preview>> {
        let previews: Vec<RefCell<Option<Preview>>> = keys.iter().map(|_| RefCell::default()).collect();
        let outcomes = self.store.change_objects(keys, &|index, existing| {
            let preview = Preview::new(existing, desired(index, existing)?)?;
            let change = if dry_run { Change::Keep } else { Change::Put(preview.after.clone()) };
            previews[index].replace(Some(preview));
            Ok(change)
        });
        let to_preview_result = |(outcome, preview): (Result<ApplyOutcome>, RefCell<Option<Preview>>)| {
            outcome.and_then(|_| preview.into_inner().context("the store skipped an object"))
        };
        outcomes.into_iter().zip(previews).map(to_preview_result).collect()
    }

    /// Fails for an object that only a push can change.
    pub fn check_editable(&self, manifest: &Manifest) -> Result<()> {
        ensure!(manifest.synced_from().is_none(), format_synced_error(manifest, "Change"));
        reject_mirror(manifest)
    }

    /// Begins deleting each object that still has this uid.
    pub fn delete(&self, objects: &[(Key, Summary)], dry_run: bool) -> Vec<Result<ApplyOutcome>> {
        let keys: Vec<Key> = objects.iter().map(|(key, _)| key.clone()).collect();
        self.store.change_objects(
            &keys,
            &|index, existing| match existing.filter(|old| old.uid == objects[index].1.uid) {
                Some(old) if old.manifest.synced_from().is_some() => {
                    bail!(format_synced_error(&old.manifest, "Remove"))
                }
                Some(old) if !dry_run => reject_mirror(&old.manifest).map(|()| Change::Delete),
                _ => Ok(Change::Keep),
            },
        )
    }

    /// Returns the objects that match `selector` and are not in `retained`. As in kubectl, only objects that `apply`
    /// may have created qualify: never a synced Task, nor a file that a user placed elsewhere.
    pub fn list_prunable(&self, selector: &Selector, retained: &[Manifest]) -> Result<Vec<(Key, Summary)>> {
        let retained = retained.iter().map(|manifest| &manifest.key).collect::<HashSet<_>>();
        let mut prunable_objects = Vec::new();
        for kind in KINDS.into_iter().filter(|kind| !kind.generated) {
            let directory = self.home.resources().join(kind.plural);
            let is_applied = |file: &Path| {
                file.parent() == Some(&directory) && file.extension().is_some_and(|extension| extension == "yaml")
            };
            for summary in self.store.list_summaries(kind)? {
                let key = Key { kind, name: summary.name.clone() };
                let is_candidate = selector.matches(&summary.labels)
                    && [SYNCED_FROM_LABEL, execbro_resources::TASK_SOURCE_LABEL]
                        .iter()
                        .all(|label| !summary.labels.contains_key(*label));
                if is_candidate
                    && !summary.is_deleting
                    && !retained.contains(&key)
                    && self.store.get_source_path(&key).is_none_or(|file| is_applied(&file))
                {
                    prunable_objects.push((key, summary));
                }
            }
        }
        Ok(prunable_objects)
    }

    pub fn set_suspended(&self, task: &Task, suspend: bool) -> Result<ApplyOutcome> {
        ensure!(!task.status.phase.has_ended() && !task.is_deleting(), "{} has already ended", task.key());
        self.patch(&task.key(), &Patch::Merge(json!({"spec": {"suspend": suspend}})), false)
    }
}
