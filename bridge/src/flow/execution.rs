//! The control flow of a run: hooks, conditions, loops, variables and results, after Maestro's `Orchestra.kt`.

use std::time::Instant;

use anyhow::{Result, bail};
use execbro_resources::{FlowStep, Platform};
use serde_json::Value;

use super::command::{Action, Command, Condition, is_truthy, parse_command, parse_condition};
use super::fields::SyntaxError;
use super::loader::parse_count;
use super::result::{FailureKind, FlowFailure, StepError, StepResult, StepStatus};
use super::script::ScriptEngine;
use super::step::{Block, Step, StepKind, Variables};

const MAX_ITERATION_COUNT: u32 = 1000;
const MAX_EXECUTED_STEP_COUNT: usize = 10_000;
/// Maestro's own limit.
const MAX_RETRY_COUNT: u32 = 3;

/// What the steps do to the app.
pub(super) trait StepExecutor {
    fn get_platform(&self) -> Platform;
    /// `step` may have secret handles.
    fn run_shorthand(&mut self, number: &str, step: &FlowStep) -> Result<()>;
    /// `copied_text` is Maestro's own clipboard.
    fn run_command(
        &mut self,
        command: Command,
        is_optional: bool,
        copied_text: &mut Option<String>,
    ) -> Result<StepStatus>;
    /// Waits for the `visible` and `not_visible` of `condition`, and returns whether they came true.
    fn check_screen(&mut self, condition: &Condition) -> Result<bool>;
    /// A script's requests may change what the app shows, so a script counts as an input.
    fn record_script_run(&mut self);
    /// Called after each step. Fails if the app has crashed, or the run has timed out or been cancelled.
    fn finish_step(&mut self) -> Result<()>;
}

/// An error, with the index in `Execution::results` of the innermost step that had it.
pub(super) struct Interruption {
    pub error: anyhow::Error,
    pub result_index: Option<usize>,
}

impl From<anyhow::Error> for Interruption {
    fn from(error: anyhow::Error) -> Self {
        Self { error, result_index: None }
    }
}

impl From<SyntaxError> for Interruption {
    fn from(error: SyntaxError) -> Self {
        anyhow::Error::from(StepError::Flow(error.to_string())).into()
    }
}

impl Interruption {
    fn is_assertion(&self) -> bool {
        FailureKind::from_error(&self.error) == FailureKind::Assertion
    }
}

pub(super) struct Execution<'a> {
    executor: &'a mut dyn StepExecutor,
    scripts: ScriptEngine,
    results: Vec<StepResult>,
    /// The numbers of the steps that were skipped because they are for another platform.
    other_platform_steps: Vec<String>,
}

impl<'a> Execution<'a> {
    pub fn new(executor: &'a mut dyn StepExecutor, scripts: ScriptEngine) -> Self {
        Self { executor, scripts, results: Vec::new(), other_platform_steps: Vec::new() }
    }

    /// `title` is the subject of the failure's message.
    pub fn run(mut self, title: &str, block: &Block) -> (Vec<StepResult>, Option<FlowFailure>) {
        let failure = self.run_block(block, &Vec::new()).err().map(|Interruption { error, result_index }| {
            let step = result_index.map(|index| self.results[index].clone());
            let position = step.as_ref().map_or_else(
                || "before its first step".to_owned(),
                |step| {
                    let location = step.location.as_ref().map_or_default(|location| format!(" ({location})"));
                    format!("at step {}{location}, {}", step.number, step.description)
                },
            );
            let mut failure = FlowFailure::from_error(&format!("{title} failed {position}"), step, &error);
            if failure.kind == FailureKind::Assertion && !self.other_platform_steps.is_empty() {
                let platform = self.executor.get_platform();
                failure.message += &format!("\nSkipped on {platform}: step {}.", self.other_platform_steps.join(", "));
            }
            failure
        });
        (self.results, failure)
    }

    /// Calls `action` with the variables `env`, each list of which can refer to those before it.
    fn with_variables<T>(
        &mut self,
        env: &[&Variables],
        action: impl FnOnce(&mut Self) -> Result<T, Interruption>,
    ) -> Result<T, Interruption> {
        let outer_variables = self.scripts.variables.clone();
        let define = |variables: &&Variables| {
            let evaluate =
                |(name, template): &(String, String)| Ok((name.clone(), self.scripts.interpolate_text(template)?));
            let values = variables.iter().map(evaluate).collect::<Result<Vec<_>>>()?;
            self.scripts.variables.extend(values);
            anyhow::Ok(())
        };
        let result = env.iter().try_for_each(define).map_err(Interruption::from).and_then(|()| action(self));
        self.scripts.variables = outer_variables;
        result
    }

    fn run_block(&mut self, block: &Block, env: &Variables) -> Result<(), Interruption> {
        self.with_variables(&[env, &block.env], |execution| {
            let result = execution.run_steps(&block.on_start).and_then(|()| execution.run_steps(&block.steps));
            let completion_result = execution.run_steps(&block.on_complete);
            result.and(completion_result)
        })
    }

    fn run_steps(&mut self, steps: &[Step]) -> Result<(), Interruption> {
        steps.iter().try_for_each(|step| self.run_step(step))
    }

    fn run_step(&mut self, step: &Step) -> Result<(), Interruption> {
        let index = self.results.len();
        if index >= MAX_EXECUTED_STEP_COUNT {
            let error = StepError::Flow(format!("it ran more than the limit of {MAX_EXECUTED_STEP_COUNT} steps"));
            return Err(Interruption { error: error.into(), result_index: Some(index - 1) });
        }
        self.results.push(StepResult {
            number: step.number.clone(),
            description: step.description.clone(),
            location: step.location.clone(),
            status: StepStatus::Failed,
            duration_ms: 0,
        });
        let started_at = Instant::now();
        let mut result = self.execute_step(step);
        // An exception from the app is more informative than the step's own failure.
        let has_crashed = result
            .as_ref()
            .is_err_and(|interruption| FailureKind::from_error(&interruption.error) == FailureKind::AppCrash);
        if !has_crashed && let Err(error) = self.executor.finish_step() {
            let result_index = result.err().and_then(|interruption| interruption.result_index);
            result = Err(Interruption { error, result_index });
        }
        self.results[index].duration_ms = started_at.elapsed().as_millis() as u64;
        match result {
            Ok(status) => self.results[index].status = status,
            Err(interruption) if step.is_optional && interruption.is_assertion() => self.downgrade_failures(index),
            Err(Interruption { error, result_index }) => {
                return Err(Interruption { error, result_index: result_index.or(Some(index)) });
            }
        }
        Ok(())
    }

    fn downgrade_failures(&mut self, first_index: usize) {
        let failed = self.results[first_index..].iter_mut().filter(|result| result.status == StepStatus::Failed);
        failed.for_each(|result| result.status = StepStatus::Warned);
    }

    fn execute_step(&mut self, step: &Step) -> Result<StepStatus, Interruption> {
        match &step.kind {
            StepKind::Shorthand(shorthand) => self.executor.run_shorthand(&step.number, shorthand)?,
            StepKind::Command { name, arguments } => {
                let command = parse_command(name, &self.scripts.interpolate(arguments)?)?;
                if let Action::Assert { condition: Condition { script_result: Some(result), .. }, .. } = &command.action
                {
                    check_truth(result)?;
                } else {
                    let status = self.executor.run_command(command, step.is_optional, &mut self.scripts.copied_text)?;
                    if status == StepStatus::Skipped {
                        self.record_platform_skip(step);
                    }
                    return Ok(status);
                }
            }
            StepKind::Script { condition, .. } | StepKind::Subflow { condition, .. }
                if !self.check_condition(step, condition)? =>
            {
                return Ok(StepStatus::Skipped);
            }
            StepKind::Script { env, file_name, source, .. } => {
                self.with_variables(&[env], |execution| Ok(execution.scripts.evaluate(source, file_name)?))?;
                self.executor.record_script_run();
            }
            StepKind::Subflow { env, block, .. } => self.run_block(block, env)?,
            StepKind::Repeat { condition, times, block } => return self.run_repeat(step, condition, times, block),
            StepKind::Retry { max_retries, env, block } => {
                let retry_count = parse_count("maxRetries", &self.scripts.interpolate(max_retries)?)?.unwrap_or(1);
                for _ in 0..retry_count.min(MAX_RETRY_COUNT) {
                    let first_index = self.results.len();
                    match self.run_block(block, env) {
                        Err(interruption) if interruption.is_assertion() => self.downgrade_failures(first_index),
                        result => return result.map(|()| StepStatus::Passed),
                    }
                }
                self.run_block(block, env)?;
            }
            StepKind::Unsupported(feature) => return Err(SyntaxError::Unsupported(feature.clone()).into()),
        }
        Ok(StepStatus::Passed)
    }

    fn run_repeat(
        &mut self,
        step: &Step,
        condition: &Value,
        times: &Value,
        block: &Block,
    ) -> Result<StepStatus, Interruption> {
        let times = parse_count("times", &self.scripts.interpolate(times)?)?;
        let mut iteration_count = 0;
        while times.is_none_or(|times| iteration_count < times) && self.check_condition(step, condition)? {
            if iteration_count == MAX_ITERATION_COUNT {
                let error = StepError::Flow(format!(
                    "`repeat` did not end within the limit of {MAX_ITERATION_COUNT} iterations"
                ));
                return Err(anyhow::Error::from(error).into());
            }
            self.run_block(block, &Vec::new())?;
            iteration_count += 1;
        }
        Ok(if iteration_count == 0 { StepStatus::Skipped } else { StepStatus::Passed })
    }

    fn record_platform_skip(&mut self, step: &Step) {
        if !self.other_platform_steps.contains(&step.number) {
            self.other_platform_steps.push(step.number.clone());
        }
    }

    fn check_condition(&mut self, step: &Step, condition: &Value) -> Result<bool, Interruption> {
        let condition = parse_condition(&self.scripts.interpolate(condition)?)?;
        if condition.platform.is_some_and(|platform| platform != self.executor.get_platform()) {
            self.record_platform_skip(step);
            return Ok(false);
        }
        Ok(condition.script_result.as_deref().is_none_or(is_truthy) && self.executor.check_screen(&condition)?)
    }
}

fn check_truth(result: &str) -> Result<()> {
    if !is_truthy(result) {
        bail!(StepError::Assertion(format!("the condition evaluated to {result:?}")));
    }
    Ok(())
}
