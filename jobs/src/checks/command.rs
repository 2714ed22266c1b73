//! Runs one check, and keeps its output if it fails.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::LazyLock;

use anyhow::Result;
use execbro_drivers::environment::credentials::list_mentioned_variables;
use execbro_drivers::shell::{self, CommandError, Environment, strip_control_characters};
use regex::Regex;

use super::comparison::FailureOutput;

/// A longer output is not compared.
const MAX_OUTPUT_BYTES: usize = 32 << 20;

/// The errors of npm, pnpm, Yarn, bun and make.
static MISSING_SCRIPT: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r#"Missing script: |Command "[^"]+" not found|Couldn't find a script named|Script not found "|No rule to make target"#;
    Regex::new(pattern).expect("the pattern is a constant")
});

pub(super) struct CheckFailure {
    pub error: CommandError,
    /// With secrets masked. It is empty if it exceeds `MAX_OUTPUT_BYTES`.
    complete_output: String,
}

impl CheckFailure {
    /// Whether the check lacked a program, a script or one of the `withheld` variables. It then fails alike on every
    /// commit, without having examined any.
    pub fn is_unrunnable(&self, withheld: &BTreeSet<String>) -> bool {
        let output = &self.complete_output;
        matches!(self.error.status.code(), Some(126 | 127))
            || MISSING_SCRIPT.is_match(output)
            || !list_mentioned_variables(output, withheld).is_empty()
    }

    pub fn parse_output(&self, root: &Path) -> FailureOutput<'_> {
        FailureOutput::parse(&self.complete_output, self.error.status.code(), root)
    }
}

/// Returns `None` if `script` passes, and an error if it cannot start or is killed.
pub(super) fn run_check(script: &str, environment: &Environment, root: &Path) -> Result<Option<CheckFailure>> {
    let mut output = Some(String::new());
    let result = shell::run_observed(environment.build_command("sh", root).args(["-c", script]), script, |line| {
        output.take_if(|output| output.len() + line.len() > MAX_OUTPUT_BYTES);
        output.iter_mut().for_each(|output| output.push_str(line));
    });
    let Err(error) = result else { return Ok(None) };
    let error = error.downcast::<CommandError>()?;
    if error.was_killed() {
        return Err(error.into());
    }
    Ok(Some(CheckFailure { error, complete_output: strip_control_characters(&output.unwrap_or_default()) }))
}
