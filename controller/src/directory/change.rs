//! Applies changes from commands: each is written to the object's file, and then to its record.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail, ensure};
use execbro_disk::{Durability, Lock, write_atomic};
use execbro_resources::files::{self, Rewrite};
use execbro_resources::{Key, Kind, Manifest};
use jiff::Timestamp;

use super::record::{Lifecycle, Record};
use super::{Directory, SourceFile, watch};
use crate::{ApplyOutcome, Change, ChangeFn, ExistingObject, FileDiagnostic};

/// A change that has been decided on.
struct PlannedChange {
    key_index: usize,
    change: Change,
    /// The file that holds the object.
    file: Option<PathBuf>,
    applied: ApplyOutcome,
}

impl Directory {
    pub(super) fn apply_changes(&self, keys: &[Key], decide: &ChangeFn<'_>) -> Vec<Result<ApplyOutcome>> {
        self.refresh_sources(keys);
        // One batch per file, so that changing all of a file's objects writes it once.
        let mut batches = Vec::<Vec<usize>>::new();
        let mut batch_by_source = HashMap::new();
        for (key_index, key) in keys.iter().enumerate() {
            let source = self.records.read(key).ok().flatten().map(|record| record.source);
            let batch = source.map_or(batches.len(), |source| *batch_by_source.entry(source).or_insert(batches.len()));
            batches.resize(batches.len().max(batch + 1), Vec::new());
            batches[batch].push(key_index);
        }
        let mut outcomes: Vec<Result<ApplyOutcome>> = keys.iter().map(|_| Ok(ApplyOutcome::Unchanged)).collect();
        for batch in batches {
            match self.lock() {
                Ok(lock) => self.apply_batch(&batch, keys, decide, &lock, &mut outcomes),
                Err(error) => batch.iter().for_each(|key_index| outcomes[*key_index] = Err(anyhow!("{error:#}"))),
            }
            self.notify_if_changed(batch.iter().map(|key_index| keys[*key_index].clone()).collect());
        }
        outcomes
    }

    fn apply_batch(
        &self,
        batch: &[usize],
        keys: &[Key],
        decide: &ChangeFn<'_>,
        lock: &Lock,
        outcomes: &mut [Result<ApplyOutcome>],
    ) {
        let mut plans = Vec::new();
        let mut rewrites = HashMap::<PathBuf, Rewrite>::new();
        for &key_index in batch {
            match self.plan_change(key_index, &keys[key_index], decide, lock) {
                Ok(plan) => plans.extend(plan),
                Err(error) => outcomes[key_index] = Err(error),
            }
        }
        for PlannedChange { key_index, change, file, .. } in &plans {
            let content = if let Change::Put(manifest) = change { Some(manifest.clone()) } else { None };
            file.iter().for_each(|file| {
                drop(rewrites.entry(file.clone()).or_default().insert(keys[*key_index].clone(), content.clone()))
            });
        }
        // Files are written first. If a file outlived its record, the object would be recreated.
        let failures: HashMap<&PathBuf, anyhow::Error> = rewrites
            .iter()
            .filter_map(|(file, changes)| Some((file, self.rewrite_source_file(file, changes).err()?)))
            .collect();
        for plan in plans {
            let key_index = plan.key_index;
            let applied = plan.applied;
            outcomes[key_index] = match plan.file.as_ref().and_then(|file| failures.get(file)) {
                Some(error) => Err(anyhow!("cannot change {}: {error:#}", keys[key_index])),
                None => self.commit_change(&keys[key_index], plan, lock).map(|()| applied),
            };
        }
    }

    fn plan_change(
        &self,
        key_index: usize,
        key: &Key,
        decide: &ChangeFn<'_>,
        lock: &Lock,
    ) -> Result<Option<PlannedChange>> {
        self.admit_object(key, lock)?;
        let record = self.records.read(key)?;
        let source_entries = self.refresh_source_entries(key, record.as_ref());
        let mut index = self.index.lock();
        let present_record = record.filter(|record| record.lifecycle == Lifecycle::Present);
        let last_source = present_record.as_ref().map(|record| self.home.root().join(&record.source));
        let file_error = last_source
            .filter(|_| source_entries.is_empty())
            .and_then(|source| index.find_file_error(&source).cloned());
        if let Some(diagnostic) = index.diagnose_duplicate_key(key).or(file_error) {
            bail!("cannot change {key} until its file is fixed: {diagnostic}");
        }
        let file = source_entries.into_iter().next().map(|source_entry| source_entry.path);
        let file_manifest = file.as_ref().and_then(|file| index.get_manifest(key, file)).map(|(manifest, _)| manifest);
        drop(index);
        let uid = present_record.as_ref().map_or_default(|record| record.uid.clone());
        let get_recorded_manifest = || Some(present_record?.into_object(key)?.into_manifest(key.clone()));
        let existing = file_manifest.or_else(get_recorded_manifest).map(|manifest| ExistingObject { manifest, uid });
        let change = decide(key_index, existing.as_ref())?;
        let applied = match (&change, existing) {
            (Change::Put(new), Some(old)) if *new == old.manifest && file.is_some() => return Ok(None),
            (Change::Put(_), Some(_)) => ApplyOutcome::Configured,
            (Change::Put(_), None) => ApplyOutcome::Created,
            (Change::Delete | Change::Withdraw, Some(_)) => ApplyOutcome::Deleted,
            _ => return Ok(None),
        };
        Ok(Some(PlannedChange { key_index, change, file, applied }))
    }

    fn commit_change(&self, key: &Key, plan: PlannedChange, lock: &Lock) -> Result<()> {
        let lifecycle = match plan.change {
            Change::Put(manifest) => {
                plan.file.map_or_else(|| self.save_new_manifest(&manifest), |_| Ok(()))?;
                return self.admit_object(key, lock);
            }
            Change::Withdraw => Lifecycle::SourceRemoved(Timestamp::now()),
            _ => Lifecycle::Deleted(Timestamp::now()),
        };
        if plan.file.is_none() {
            watch::request_relist(&self.home)?;
        }
        let is_present = |record: &Record| record.lifecycle == Lifecycle::Present;
        self.records
            .read(key)?
            .filter(is_present)
            .map_or(Ok(()), |record| self.records.write(key, record.with_lifecycle(lifecycle)))
    }

    fn rewrite_source_file(&self, path: &Path, changes: &Rewrite) -> Result<()> {
        let file = SourceFile::new(path);
        let rewritten = files::rewrite_file(path, &file.read_text()?, changes, &file)
            .map_err(|cause| FileDiagnostic::new(path, cause))?;
        let Some(text) = rewritten else {
            fs_err::remove_file(path)?;
            self.index.lock().refresh(path);
            return Ok(());
        };
        let has_crlf = fs_err::read(path)?.windows(2).any(|pair| pair == b"\r\n");
        self.save_file(path, &if has_crlf { text.replace('\n', "\r\n") } else { text })
    }

    fn save_new_manifest(&self, manifest: &Manifest) -> Result<()> {
        let key = &manifest.key;
        let mut text = files::to_yaml(&manifest.to_document()).map_err(anyhow::Error::msg)?;
        let is_generated = key.kind.generated
            || manifest.synced_from().is_some()
            || manifest.is_mirror()
            || manifest.labels.contains_key(execbro_resources::TASK_SOURCE_LABEL);
        if !is_generated {
            if !self.home.schema(key.kind.singular).exists() {
                self.write_schema(key.kind)?;
            }
            let schema = self.home.schema(key.kind.singular).display().to_string().replace(char::is_control, "");
            text.insert_str(0, &format!("# yaml-language-server: $schema={schema}\n"));
        }
        let directory = if is_generated { self.home.generated() } else { self.home.resources() }.join(key.kind.plural);
        // A file with that name may contain other objects, or a user's unfinished edits.
        let numbered_names = (2..).map(|number| format!("{}_{number}.yaml", key.name));
        let mut paths =
            [format!("{}.yaml", key.name)].into_iter().chain(numbered_names).map(|name| directory.join(name));
        self.save_file(&paths.find(|path| path.symlink_metadata().is_err()).unwrap_or_default(), &text)
    }

    pub(super) fn write_schema(&self, kind: &Kind) -> Result<()> {
        let path = self.home.schema(kind.singular);
        let text = format!("{:#}\n", kind.schema().as_value());
        if std::fs::read_to_string(&path).is_ok_and(|stored| stored == text) {
            return Ok(());
        }
        write_atomic(&path, text.as_bytes(), Durability::Unsynced)
    }

    fn save_file(&self, path: &Path, text: &str) -> Result<()> {
        ensure!(
            text.len() as u64 <= files::MAX_BYTES,
            "{} would be {}",
            path.display(),
            files::format_size_limit_error()
        );
        // Writes to a symbolic link's target instead of replacing the link.
        write_atomic(&path.canonicalize().unwrap_or_else(|_| path.to_owned()), text.as_bytes(), Durability::Synced)?;
        self.index.lock().refresh_changed(&[path.to_owned()].into());
        Ok(())
    }
}
