//! Git configurations with which a worktree would not hold the commit's files.

use std::collections::HashMap;
use std::path::Path;

use anyhow::Result;

use super::filters::FilterCommand;
use super::remote::disable_prompts;
use super::{Checkout, Git};
use crate::diagnostic::{Diagnostic, DiagnosticKind};
use crate::shell::Environment;

/// The shell runs a filter's command, so it may begin with one of these in place of a program.
const SHELL_KEYWORDS: [&str; 9] = ["cd", "exec", "command", "if", "case", "for", "while", "export", "set"];

impl Checkout {
    /// Finds what would prevent a correct checkout of `commit`.
    pub fn diagnose_commit(&self, commit: &str, environment: &Environment) -> Result<Vec<Diagnostic>> {
        let git = disable_prompts(Git::new(self.root(), environment));
        let mut diagnostics = Vec::new();
        let mut reported_filters = Vec::new();
        for filter in self.list_filter_commands()? {
            if let Some(message) = describe_unusable_filter(&filter, environment)
                && !reported_filters.contains(&filter.filter_name)
                && self.is_filter_used(&git, &filter.filter_name, commit)?
            {
                diagnostics.push(Diagnostic::new(DiagnosticKind::GitFilterUnavailable, message));
                reported_filters.push(filter.filter_name);
            }
        }
        if self.repository.config()?.get_bool("core.ignoreCase").unwrap_or(false) {
            diagnostics.extend(find_case_collision(&git.run(["ls-tree", "-r", "-z", commit])?));
        }
        Ok(diagnostics)
    }

    fn is_filter_used(&self, git: &Git, filter_name: &str, commit: &str) -> Result<bool> {
        let attribute = format!("filter={filter_name}");
        let grep_arguments = [
            "grep",
            "--no-color",
            "--no-line-number",
            "--no-column",
            "-h",
            "-F",
            &attribute,
            commit,
            "--",
            "*.gitattributes",
        ];
        let committed_lines = git.run_optional(grep_arguments)?.unwrap_or_default();
        let local_lines = std::fs::read_to_string(self.common_dir().join("info/attributes")).unwrap_or_default();
        let mut lines = committed_lines.lines().chain(local_lines.lines()).filter(|line| !line.starts_with('#'));
        Ok(lines.any(|line| line.split_whitespace().any(|token| token == attribute)))
    }
}

fn describe_unusable_filter(filter: &FilterCommand, environment: &Environment) -> Option<String> {
    let key = &filter.key;
    let arguments = filter.split_arguments();
    if let Some(path) = arguments.iter().find(|argument| argument.trim_start_matches("./").starts_with(".git/")) {
        return Some(format!("{key} names {path}, which a worktree does not have; make that path absolute"));
    }
    let program = arguments.first()?;
    let is_shell_syntax = program.contains(['=', '$', '(', '{', '~', '`', ';']) || SHELL_KEYWORDS.contains(&&**program);
    let is_project_file = program.contains('/') && Path::new(program).is_relative();
    (!is_shell_syntax && !is_project_file && environment.find_program(program).is_none())
        .then(|| format!("{key} runs {program}, which is not on the controller's PATH; install it"))
}

/// One such file overwrites the other, which would be committed as the agent's edit. `listing` is from `ls-tree -r -z`.
fn find_case_collision(listing: &str) -> Option<Diagnostic> {
    let mut files = HashMap::new();
    listing.split('\0').filter_map(|entry| entry.split_once('\t')).find_map(|(object, path)| {
        let (other_object, other_path) = files.insert(path.to_lowercase(), (object, path))?;
        let message = format!(
            "{other_path} and {path} differ only in case, and this file system can hold only one; remove one with `git rm --cached` and commit"
        );
        (other_object != object).then(|| Diagnostic::new(DiagnosticKind::CaseCollision, message))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn case_variants_collide_unless_content_is_equal() {
        let format_listing =
            |object: &str| format!("100644 blob aa\tsrc/Button.tsx\x00100644 blob {object}\tsrc/button.tsx\0");
        assert!(
            find_case_collision(&format_listing("bb"))
                .unwrap()
                .message
                .starts_with("src/Button.tsx and src/button.tsx")
        );
        assert_eq!(find_case_collision(&format_listing("aa")), None);
    }
}
