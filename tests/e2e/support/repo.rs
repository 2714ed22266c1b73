use std::path::PathBuf;

use serde_json::{Value, json};

use super::{Output, TestEnvironment, merge_json, write_file};

/// The user's checkout.
pub struct Repo {
    pub path: PathBuf,
}

impl TestEnvironment {
    /// Creates a checkout with one commit of `files`, at `code/<name>` in the test environment's home.
    pub fn create_checkout(&self, name: &str, files: &[(&str, &str)]) -> Repo {
        let path = self.root.join("home/code").join(name);
        write_file(&path.join("README.md"), "A shop\n");
        files.iter().for_each(|(name, content)| write_file(&path.join(name), content));
        self.run_shell(
            &path,
            "git init -q && git add -A && git -c user.name=Test -c user.email=test@example.test commit -qm start",
        );
        Repo { path }
    }

    /// Makes new repositories use SHA-256 ids and the reftable format.
    pub fn use_new_git_formats(&mut self) {
        self.set_variable("GIT_DEFAULT_HASH", "sha256").set_variable("GIT_DEFAULT_REF_FORMAT", "reftable");
    }

    /// Creates a checkout, and applies it as the Repo `shop`.
    pub fn create_repo_with(&self, files: &[(&str, &str)], spec: Value) -> Repo {
        let repo = self.create_checkout("shop", files);
        self.apply_resource("Repo", "shop", merge_json(json!({"path": repo.path}), &spec));
        repo
    }

    pub fn create_repo(&self) -> Repo {
        self.create_repo_with(&[], json!({}))
    }

    #[track_caller]
    pub fn run_git(&self, repo: &Repo, arguments: &str) -> String {
        self.run_shell(&repo.path, &format!("git {arguments}"))
    }

    /// Returns the content of `file` at `revision`, or `None`.
    pub fn read_file_at(&self, repo: &Repo, revision: &str, file: &str) -> Option<String> {
        let output = Output::from_command(
            self.create_command("git").args(["show", &format!("{revision}:{file}")]).current_dir(&repo.path),
            "",
        );
        (output.code == Some(0)).then(|| output.expect_success())
    }

    /// Returns the user's git state that must never change.
    pub fn capture_user_state(&self, repo: &Repo) -> String {
        self.run_shell(&repo.path, "git rev-parse HEAD main; git status --porcelain --branch; git stash list; git worktree list; cat .git/config; find .git -name '*.lock'")
    }
}
