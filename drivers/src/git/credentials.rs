//! Finding secrets in the work: in any file, binary, compressed and Git LFS ones too, in file names and in commit messages.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{Cursor, Write};
use std::path::Path;

use anyhow::{Result, ensure};
use git2::Oid;

use super::checkout::parse_object_id;
use super::{Checkout, CollectionScope, CommitRejectedError, Git};
use crate::secrets::{self, ArchiveLimitError, Redactor, Sensitivity, find_tokens, visit_decoded_text};
use crate::shell::Environment;

const LFS_POINTER_PREFIX: &str = "version https://git-lfs.github.com/spec/v1\n";

pub struct Credential {
    pub name: String,
    /// The files of the last commit that have it in their content or path. Empty if only the history has it.
    pub files: Vec<String>,
}

impl Checkout {
    /// Fails with [`CommitRejectedError`] if pushing `commit` would publish a secret.
    pub fn refuse_credentials(&self, commit: &str, scope: &CollectionScope) -> Result<()> {
        let credentials = self.find_credentials(commit, scope)?;
        let describe_credential = |Credential { name, files }: &Credential| {
            let location = if files.is_empty() { "a path or an earlier commit".to_owned() } else { files.join(", ") };
            format!("The work holds the value of {name}, a credential, in {location}.\n")
        };
        let descriptions = BTreeSet::from_iter(credentials.iter().map(describe_credential));
        let advice = "Take it out, and have the code read it from the environment. If a value is no secret, the user \
                      can add its name to the Repo's `publicEnv`.";
        ensure!(descriptions.is_empty(), CommitRejectedError(String::from_iter(descriptions) + advice));
        Ok(())
    }

    /// Returns the secrets that pushing `commit` would publish. This process redacts the detected tokens from then on.
    /// Fails with [`CommitRejectedError`] if an archive is too large to scan.
    pub fn find_credentials(&self, commit: &str, scope: &CollectionScope) -> Result<Vec<Credential>> {
        let scanner = Scanner::new();
        let git = Git::new(self.root(), &Environment::default());
        let shared_commits = scope.list_shared_commits();
        // The files that contain each value.
        let mut occurrences = BTreeMap::<Finding, BTreeSet<String>>::new();
        let mut published_findings = BTreeSet::new();
        for line in git.run(scope.build_unshared_range_arguments(&["rev-list", "--objects"], commit))?.lines() {
            let (id, path) = line.split_once(' ').unwrap_or((line, ""));
            // The name of an object of the last commit is its path in that commit.
            let Ok(id) = parse_object_id(id) else { continue };
            let mut findings =
                self.scan_object(&scanner, id).map_err(|error| match error.is::<ArchiveLimitError>() {
                    true => {
                        CommitRejectedError(format!("{path} cannot be scanned for secrets: {error}. Remove it.")).into()
                    }
                    false => error,
                })?;
            scanner.scan_text(path.as_bytes(), &mut findings);
            if findings.is_empty() {
                continue;
            }
            // `git grep` does not decode the earlier version of an archive or of a UTF-16 file.
            for earlier_id in shared_commits.iter().filter_map(|shared_commit| self.find_blob(shared_commit, path)) {
                published_findings.extend(self.scan_object(&scanner, earlier_id).unwrap_or_default());
            }
            let is_current_file = self.find_blob(commit, path) == Some(id);
            for finding in findings {
                occurrences.entry(finding).or_default().extend(is_current_file.then(|| path.to_owned()));
            }
        }
        let mut credentials = Vec::new();
        for (finding, files) in occurrences {
            if !published_findings.contains(&finding) && !is_published(&git, &finding.value, &shared_commits)? {
                let value = String::from_utf8_lossy(&finding.value);
                secrets::lock_redactor().add_value(&finding.name, &value, Sensitivity::Secret);
                let files = files.iter().map(|file| secrets::masked(file)).collect();
                credentials.push(Credential { name: finding.name, files });
            }
        }
        Ok(credentials)
    }

    fn find_blob(&self, commit: &str, path: &str) -> Option<Oid> {
        let tree = self.repository.revparse_single(commit).ok()?.peel_to_tree().ok()?;
        let entry = tree.get_path(Path::new(path)).ok()?;
        (entry.kind() == Some(git2::ObjectType::Blob)).then(|| entry.id())
    }

    fn scan_object(&self, scanner: &Scanner, id: Oid) -> Result<BTreeSet<Finding>> {
        let mut findings = BTreeSet::new();
        let objects = self.repository.odb()?;
        let object = objects.read(id)?;
        let scan_text = |text: &[u8]| scanner.scan_text(text, &mut findings);
        match self.open_lfs_object(object.data()) {
            Some(file) => visit_decoded_text(file, scan_text)?,
            None => visit_decoded_text(Cursor::new(object.data()), scan_text)?,
        }
        Ok(findings)
    }

    /// Opens the content that `blob` points to, if it is a Git LFS pointer.
    fn open_lfs_object(&self, blob: &[u8]) -> Option<File> {
        let fields = str::from_utf8(blob.strip_prefix(LFS_POINTER_PREFIX.as_bytes())?).ok()?;
        let id = fields.lines().find_map(|line| line.strip_prefix("oid sha256:"))?;
        hex::decode(id).ok()?;
        let storage = self.common_dir().join(self.get_config("lfs.storage").as_deref().unwrap_or("lfs"));
        File::open(storage.join("objects").join(id.get(..2)?).join(id.get(2..4)?).join(id)).ok()
    }
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Finding {
    name: String,
    value: Vec<u8>,
}

struct Scanner {
    redactor: Redactor,
    commit_blockers: Redactor,
}

impl Scanner {
    fn new() -> Self {
        let redactor = secrets::lock_redactor().clone();
        Self { commit_blockers: redactor.select_commit_blockers(), redactor }
    }

    fn scan_text(&self, text: &[u8], findings: &mut BTreeSet<Finding>) {
        for secret_match in self.commit_blockers.find_matches(text) {
            findings.insert(Finding { name: secret_match.name.to_owned(), value: text[secret_match.range].to_vec() });
        }
        for (name, token) in find_tokens(text) {
            // For a value of an env file, its variable decides.
            if self.redactor.find_matches(token.as_bytes()).is_empty() && !self.redactor.is_allowed_in_commits(&name) {
                findings.insert(Finding { name, value: token.into_bytes() });
            }
        }
    }
}

/// Whether one of `commits` has `value` in the content or the path of a file.
fn is_published(git: &Git, value: &[u8], commits: &[&str]) -> Result<bool> {
    // In a file, since every user can read a command's arguments.
    let mut pattern = tempfile::NamedTempFile::new()?;
    pattern.write_all(value)?;
    let grep_arguments = ["grep", "--quiet", "--fixed-strings", "-f", &pattern.path().to_string_lossy()];
    if git.run_predicate([&grep_arguments, commits, &["--"]].concat())? {
        return Ok(true);
    }
    for commit in commits {
        if memchr::memmem::find(git.run(["ls-tree", "-r", "-z", "--name-only", commit])?.as_bytes(), value).is_some() {
            return Ok(true);
        }
    }
    Ok(false)
}
