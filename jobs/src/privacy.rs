//! Keeps replies, denied commands and local paths out of text that other people read.

use std::cmp::Reverse;
use std::path::Path;
use std::sync::LazyLock;

use execbro_disk::{Home, expand_tilde};
use execbro_resources::Task;
use regex::Regex;

const REDACTED: &str = "(redacted)";
/// A shorter line, such as "Add a test", can appear in the agent's text by coincidence.
const MIN_LINE_CHARS: usize = 24;
const MIN_TOKEN_CHARS: usize = 8;

/// Ticket ids, issue numbers, versions, dates and source files, which commit messages commonly need.
static PUBLIC_TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    let source_file = r"[[:word:]./-]+\.(?:[cm]?[jt]sx?|json|md|ya?ml|swift|kt|dart|txt|png|svg)(?::[0-9]+)?";
    let pattern = format!(r"^(?:[A-Z]+-[0-9]+|#[0-9]+|(?:@?[a-z/-]+@|v)?[0-9]+(?:[.-][0-9]+){{2}}|{source_file})$");
    Regex::new(&pattern).expect("the pattern is a constant")
});

static SECRET_HANDLE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\[secret:([[:word:]]+)\]").expect("the pattern is a constant"));

/// Whether `token` may be a password, a key or an account name.
fn is_sensitive_token(token: &str) -> bool {
    let is_mixed = token.contains(|character: char| character.is_ascii_digit() || "@$%!*+^~".contains(character));
    token.chars().count() >= MIN_TOKEN_CHARS && is_mixed && !PUBLIC_TOKEN.is_match(token)
}

fn split_fragments(reply: &str) -> impl Iterator<Item = &str> {
    let lines = reply.lines().map(str::trim).filter(|line| line.chars().count() >= MIN_LINE_CHARS);
    let message = reply.split(|character: char| character.is_whitespace() || "\"'`=,;()<>".contains(character));
    lines.chain(message.map(|word| word.trim_end_matches(['.', ':', '?', '!'])).filter(|word| is_sensitive_token(word)))
}

/// The parts of the Task's replies and rejections that the agent must not repeat in public, longest first.
pub fn list_reply_fragments(task: &Task) -> Vec<String> {
    // A stored reply has `[secret:NAME]` where the agent's redacted text has `$NAME`.
    let replies = Vec::from_iter(task.status.turns.iter().map(|turn| SECRET_HANDLE.replace_all(&turn.reply, "$$${1}")));
    let mut fragments = Vec::from_iter(replies.iter().flat_map(|reply| split_fragments(reply)).map(String::from));
    let title = task.spec.title();
    fragments.retain(|fragment| !title.contains(fragment));
    fragments.sort_by_key(|fragment| Reverse(fragment.len()));
    fragments
}

/// Makes paths in the worktree and the checkout relative, and names the state and home directories symbolically.
pub(crate) fn redact_local_paths(text: &str, home: &Home, task: &Task) -> String {
    let checkout =
        task.status.progress.resolved_spec.as_ref().map(|resolved_spec| expand_tilde(&resolved_spec.repo.path));
    let directories = [
        (Some(home.worktree(task.name())), "."),
        (checkout, "."),
        (Some(home.root().to_owned()), "$EXECBRO_HOME"),
        (Some(expand_tilde(Path::new("~"))), "~"),
    ];
    let mut text = text.to_owned();
    for (directory, replacement) in directories {
        let Some(directory) = directory else { continue };
        for path in directory.canonicalize().into_iter().chain([directory]) {
            text = replace_path(&text, path.to_string_lossy().trim_end_matches('/'), replacement);
        }
    }
    text
}

/// Replaces `path` only where it starts a path and ends at a component's end: `/app` is not in `src/app` or `/apple`.
fn replace_path(text: &str, path: &str, replacement: &str) -> String {
    let is_name_character = |character: char| character.is_alphanumeric() || "_-".contains(character);
    let mut result = String::new();
    let mut offset = 0;
    for (index, _) in text.match_indices(path).filter(|_| !path.is_empty()) {
        let end = index + path.len();
        if !text[..index].ends_with(is_name_character) && !text[end..].starts_with(is_name_character) {
            result += &text[offset..index];
            result += replacement;
            offset = end;
        }
    }
    result + &text[offset..]
}

/// For the agent's or a tool's text in a pull request or a published report.
pub(crate) fn redact_private_text(text: &str, home: &Home, task: &Task) -> String {
    let denied_commands = task.status.denied.iter().filter_map(|denial| denial.action.strip_prefix("Bash"));
    let denied_commands = denied_commands
        .map(|command| command.trim_start_matches([':', ' ']))
        .filter(|command| command.chars().count() >= MIN_TOKEN_CHARS);
    let fragments = denied_commands.map(String::from).chain(list_reply_fragments(task));
    let text = fragments.fold(text.to_owned(), |text, fragment| text.replace(&fragment, REDACTED));
    redact_local_paths(&text, home, task)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fragments_are_long_lines_and_credential_like_tokens() {
        let reply = "Sign in as ann@example.com with made-up-99, and fix the cart\nPIN=\"12345678\".\nEuros.";
        let expected = [reply.lines().next().unwrap(), "ann@example.com", "made-up-99", "12345678"];
        assert_eq!(Vec::from_iter(split_fragments(reply)), expected);
        for token in
            ["SHOP-1234", "v10.12.3", "2027-01-08", "src/Button2.tsx:14", "expo@59.0.1", "internationalization"]
        {
            assert!(!is_sensitive_token(token), "{token}");
        }
    }

    #[test]
    fn a_path_is_replaced_only_as_a_whole() {
        let text = "/app/a.ts, src/app/b.ts, /apple, file:///app and `/app`";
        assert_eq!(replace_path(text, "/app", "."), "./a.ts, src/app/b.ts, /apple, file://. and `.`");
        assert_eq!(replace_path(text, "", "~"), text);
    }
}
