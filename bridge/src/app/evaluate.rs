//! Evaluating a caller's code in the app.

use std::process::Command;
use std::sync::LazyLock;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use execbro_drivers::metro::query_project_root;
use execbro_drivers::shell::{Environment, run_with_timeout};
use execbro_resources::Platform;
use regex::Regex;
use serde_json::{Value, json};

use super::{App, AppTarget, ManagedDevice};
use crate::cdp::CDP_CALL_TIMEOUT;

/// Code that Hermes may evaluate wrongly or reject: a lexical declaration in a block or a loop, a class, or async code.
static NEEDS_TRANSPILING: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?s)(\{|\bfor\b).*\b(let|const)\b|\b(class|async|for\s+await)\b").expect("a valid pattern")
});

impl App {
    /// The value of the last expression of `code`.
    pub fn evaluate(&self, code: &str, await_promise: bool, timeout: Duration) -> Result<Value> {
        let needs_transpiling = self.platform != Platform::Web && NEEDS_TRANSPILING.is_match(code);
        let code = if needs_transpiling { self.transpile_code(code)? } else { code.to_owned() };
        self.call_probe_with_timeout("evaluate", json!({"code": code, "awaitPromise": await_promise}), timeout)
    }

    fn transpile_code(&self, code: &str) -> Result<String> {
        let run_babel = || {
            let app_directory = match &self.target {
                AppTarget::Managed(ManagedDevice { metro: Some(metro), .. }) => Some(metro.app.clone()),
                _ => query_project_root(self.port, CDP_CALL_TIMEOUT).filter(|directory| directory.is_dir()),
            };
            let environment = Environment::default();
            let mut node = Command::new(environment.find_program("node").context("node is not on PATH")?);
            node.current_dir(app_directory.with_context(|| format!("no Metro on port {} names its app", self.port))?);
            node.args(["--eval", include_str!("../../transpile.cjs")]).env_remove("NODE_OPTIONS");
            anyhow::Ok(serde_json::from_str::<Result<String, String>>(&run_with_timeout(
                &mut node,
                code,
                CDP_CALL_TIMEOUT,
            )?)?)
        };
        let result = run_babel().context(
            "Hermes evaluates block-scoped variables, classes and async functions correctly only after the app's \
             Babel has compiled them, and Babel could not be run",
        )?;
        result.map_err(|syntax_error| anyhow!(syntax_error))
    }
}
