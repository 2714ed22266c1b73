//! Runs shell command lines as a user would.

use std::io::{BufRead, BufReader, Lines};
use std::process::{Child, ChildStdout, Stdio};

use super::{Output, TestEnvironment};

/// A Task on the Repo `shop`. `labels` and `spec` are YAML flow entries, such as `team: orders`.
pub fn format_task_yaml(name: &str, labels: &str, spec: &str) -> String {
    format!(
        "---\napiVersion: execbro.dev/v1alpha1\nkind: Task\nmetadata: {{name: {name}, labels: {{{labels}}}}}\nspec: {{repo: shop, prompt: Do {name}, {spec}}}\n"
    )
}

/// The output of a long-running command.
pub struct OutputStream(Child, Lines<BufReader<ChildStdout>>);

impl OutputStream {
    /// Returns every line up to and including the next one that contains `expected`.
    pub fn read_until(&mut self, expected: &str) -> String {
        let mut text = String::new();
        loop {
            let line = self.1.next().unwrap_or_else(|| panic!("no {expected:?} in:\n{text}")).unwrap();
            text += &format!("{line}\n");
            if line.contains(expected) {
                return text;
            }
        }
    }
}

impl Drop for OutputStream {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

impl TestEnvironment {
    /// Runs a shell line in which `execbro` is the built binary.
    pub fn run_command_line(&self, line: &str) -> Output {
        let link = self.root.join("bin/execbro");
        let _ = std::os::unix::fs::symlink(env!("CARGO_BIN_EXE_execbro"), link);
        Output::from_command(self.create_command("bash").args(["-c", line]), "")
    }

    /// Returns each of `lines` with its output and exit code, with nondeterministic values replaced.
    pub fn record_session(&self, lines: &str) -> String {
        let mut text = String::new();
        for line in lines.lines().map(str::trim).filter(|line| !line.is_empty()) {
            let Output { code, stdout, stderr } = self.run_command_line(line);
            let errors: String = stderr.lines().map(|line| format!("! {line}\n")).collect();
            let code = code.filter(|code| *code != 0).map_or_default(|code| format!("[exit {code}]\n"));
            text += &format!(
                "$ {line}\n{stdout}{}{errors}{code}\n",
                if stdout.ends_with('\n') || stdout.is_empty() { "" } else { "\n" }
            );
        }
        self.normalize_output(&text)
    }

    pub fn normalize_output(&self, text: &str) -> String {
        let replacements = [
            (r"\d{4}-\d\d-\d\dT[\d:.]+Z", "[time]"),
            (r"[0-9a-f]{8}-[0-9a-f-]{27}", "[uid]"),
            (r"\b\d{16}\b", "[version]"),
            (r"\b[0-9a-f]{10}([0-9a-f]{30})?\b", "[commit]"),
            (r"(?m)(^|  )\d+[sm]( +|$)", "$1[age]  "),
            (r"  (AGE|Age) +", "  $1    "),
            (r"execbro-edit-\w+", "execbro-edit"),
            (r"(?m) +$", ""),
        ];
        let replace = |text: String, (pattern, replacement): &(&str, &str)| {
            regex::Regex::new(pattern).unwrap().replace_all(&text, *replacement).into_owned()
        };
        replacements.iter().fold(text.replace(self.root.to_str().unwrap(), "[lab]"), replace)
    }

    pub fn stream_output(&self, arguments: &[&str]) -> OutputStream {
        let mut child =
            self.create_execbro_command().args(arguments).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let lines = BufReader::new(child.stdout.take().unwrap()).lines();
        OutputStream(child, lines)
    }
}
