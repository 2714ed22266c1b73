//! The sections of `task-report.md` that compare the final commit with the base commit.

use std::path::Path;

use execbro_resources::{
    CheckOutcome, CheckResult, ComparisonImages, FlowComparison, FlowFailure, FlowVerdict, HIDDEN_FAILURES_NOTE,
    LineCoverage, ProofDetails, Regression, RouteVerdict,
};

use super::markdown::{escape_inline, format_code_block, format_list};
use crate::checks::FailedCheck;

/// The limit for each list, which keeps a pull request's body within the forges' size limits.
const MAX_LISTED_COUNT: usize = 30;

pub(super) struct Evidence<'a> {
    /// Empty if the final commit has no proof.
    pub proof: ProofDetails,
    pub checks: &'a [CheckResult],
    /// The failures that went back to the agent.
    pub failed_checks: Vec<FailedCheck>,
    /// The report directory. `None` for a published report, which has no images, steps or command output.
    pub directory: Option<&'a Path>,
    /// Applied to each text from the app, the agent or a check before it is escaped.
    pub redact: &'a dyn Fn(&str) -> String,
}

impl Evidence<'_> {
    /// The change's own flows, and the Repo flows and routes that look different or fail.
    pub fn render_before_and_after(&self) -> String {
        if self.directory.is_none() {
            return String::new();
        }
        let mut flows = Vec::from_iter(self.proof.flows.iter().filter(|flow| {
            flow.origin.belongs_to_change() || flow.verdict.is_blocking() || flow.images.difference.is_some()
        }));
        flows.sort_by_key(|flow| (!flow.origin.belongs_to_change(), flow.verdict));
        let routes = self.proof.routes.iter().filter(|route| route.verdict != RouteVerdict::AlreadyFailing);
        let routes = routes.filter_map(|route| {
            let images = Some(self.render_images(&route.images)).filter(|images| !images.is_empty())?;
            let heading = format!("Route {} on {}: {}", route.route, route.device, describe_route(route.verdict));
            Some(join_blocks([format!("### {}", escape_inline(&heading)), images]))
        });
        join_blocks(flows.into_iter().map(|flow| self.render_flow(flow)).chain(routes))
    }

    fn render_flow(&self, flow: &FlowComparison) -> String {
        let heading = format!("Flow {} on {}: {}", flow.name, flow.device, flow.verdict.describe());
        let failures = [("base commit", &flow.base_failure), ("final commit", &flow.final_failure)];
        let describe_failures_at = |step_index: Option<usize>| {
            let describe_failure = |(commit, failure): &(&str, &Option<FlowFailure>)| {
                let failure = failure.as_ref().filter(|failure| failure.step_index == step_index)?;
                Some(format!(" **Fails on the {commit}:** {}", escape_inline(get_first_line(&failure.message))))
            };
            String::from_iter(failures.iter().filter_map(describe_failure))
        };
        let steps = flow.steps.iter().enumerate().map(|(index, step)| {
            format!("{}. {}{}\n", index + 1, escape_inline(step), describe_failures_at(Some(index)))
        });
        join_blocks([
            format!("### {}", escape_inline(&heading)),
            self.render_images(&flow.images),
            format!("Result: {}{}", escape_inline(&flow.explanation), describe_failures_at(None)),
            steps.collect(),
        ])
    }

    /// Returns a table of the images that exist.
    fn render_images(&self, images: &ComparisonImages) -> String {
        let Some(directory) = self.directory else { return String::new() };
        let labelled = [("Before", &images.before), ("After", &images.after), ("Difference", &images.difference)];
        let mut rows = ["|".to_owned(), "|".to_owned(), "|".to_owned()];
        for (label, path) in labelled {
            let Some(path) = path.as_ref().filter(|path| directory.join(path).is_file()) else { continue };
            rows[0] += &format!(" {label} |");
            rows[1] += "---|";
            rows[2] += &format!(" ![{label}](<{}>) |", path.display());
        }
        if rows[0] == "|" { String::new() } else { rows.join("\n") }
    }

    /// One line for each flow and for each route that changed. Failures have their own sections.
    pub fn render_results(&self) -> String {
        let flows = self.proof.flows.iter().filter(|flow| flow.verdict.has_passed());
        let mut flows = Vec::from_iter(flows);
        flows.sort_by_key(|flow| flow.verdict);
        let flows =
            flows.iter().map(|flow| format!("Flow {} on {}: {}", flow.name, flow.device, flow.verdict.describe()));
        let routes = self.proof.routes.iter().filter(|route| {
            matches!(
                route.verdict,
                RouteVerdict::Changed | RouteVerdict::Added | RouteVerdict::Removed | RouteVerdict::Fixed
            )
        });
        let routes =
            routes.map(|route| format!("Route {} on {}: {}", route.route, route.device, describe_route(route.verdict)));
        let console_errors = self.proof.routes.iter().flat_map(|route| {
            let errors = route.new_console_errors.iter().map(|error| get_first_line(error));
            errors.map(|error| format!("Route {} on {} logs a new error: {error}", route.route, route.device))
        });
        self.format_limited_list(flows) + &self.format_limited_list(routes) + &self.format_limited_list(console_errors)
    }

    pub fn render_regressions(&self) -> String {
        join_blocks(self.proof.regressions.iter().take(MAX_LISTED_COUNT).map(|it| self.render_regression(it)))
    }

    pub fn render_fixed_regressions(&self) -> String {
        let is_fixed = |failed: &&FailedCheck| {
            let is_accepted = |outcome| matches!(outcome, CheckOutcome::Passed | CheckOutcome::AlreadyFailing);
            self.checks.iter().any(|result| result.command == failed.command && is_accepted(result.outcome))
        };
        let checks = self.failed_checks.iter().filter(is_fixed).map(|failed| {
            let heading = format!("The check {} failed on {:.10}", failed.command, failed.commit);
            self.render_check_output(&heading, &failed.output)
        });
        let regressions = self.proof.fixed_regressions.iter().map(|regression| self.render_regression(regression));
        join_blocks(regressions.chain(checks).take(MAX_LISTED_COUNT))
    }

    fn render_regression(&self, regression: &Regression) -> String {
        let Regression { subject, device, commit, message, images } = regression;
        let heading = format!("The {subject} failed on {commit:.10}, on {device}");
        let message = if self.directory.is_some() { message } else { get_first_line(message) };
        join_blocks([
            self.format_subheading(&heading),
            format_code_block(&(self.redact)(message)),
            self.render_images(images),
        ])
    }

    fn render_check_output(&self, heading: &str, output: &str) -> String {
        join_blocks([self.format_subheading(heading), self.directory.map_or_default(|_| format_code_block(output))])
    }

    pub fn render_already_failing(&self) -> String {
        let flows = self.proof.flows.iter().filter(|flow| flow.verdict == FlowVerdict::AlreadyFailing);
        let flows = flows.map(|flow| {
            let cause = flow.final_failure.as_ref().map_or_default(|it| format!(" {}", get_first_line(&it.message)));
            format!("Flow {} on {}: {}{cause}", flow.name, flow.device, flow.explanation)
        });
        let routes = self.proof.routes.iter().filter(|route| route.verdict == RouteVerdict::AlreadyFailing);
        let routes = routes
            .map(|route| format!("Route {} on {}: {}", route.route, route.device, get_first_line(&route.explanation)));
        let checks = self.checks.iter().filter(|result| result.outcome == CheckOutcome::AlreadyFailing).map(|result| {
            let heading = format!("The check {} still fails", result.command);
            let note = format!("The base commit has each of its failures too. {HIDDEN_FAILURES_NOTE}");
            join_blocks([self.render_check_output(&heading, &result.output), note])
        });
        join_blocks([self.format_limited_list(flows.chain(routes))].into_iter().chain(checks))
    }

    /// The changed lines that did not run, and all else that the proof did not establish.
    pub fn render_gaps(&self) -> String {
        let proof = &self.proof;
        let coverage = match &proof.coverage {
            None => Vec::new(),
            Some(LineCoverage::Unavailable(cause)) => vec![format!("Line coverage is unknown: {cause}")],
            Some(LineCoverage::Measured(files)) => {
                let executed_count: usize = files.iter().map(|file| file.executed_lines.len()).sum();
                let total_count = executed_count + files.iter().map(|file| file.unexecuted_lines.len()).sum::<usize>();
                let summary = format!("Changed lines that the proof executed: {executed_count} of {total_count}");
                let unexecuted = files.iter().filter(|file| !file.unexecuted_lines.is_empty()).map(|file| {
                    format!("Not executed: {}:{}", file.path.display(), format_line_ranges(&file.unexecuted_lines))
                });
                (total_count > 0).then_some(summary).into_iter().chain(unexecuted).collect()
            }
        };
        let flows = proof
            .flows
            .iter()
            .filter(|flow| matches!(flow.verdict, FlowVerdict::Flaky | FlowVerdict::NotRun | FlowVerdict::NotCompared));
        let flows = flows.map(|flow| {
            format!("Flow {} on {}: {}. {}", flow.name, flow.device, flow.verdict.describe(), flow.explanation)
        });
        let retired_flows = proof.retired_flows.iter().map(|flow| {
            let retirement = flow.retirement.to_string().to_lowercase();
            format!("The agent's flow {} was {retirement}; its last result: {}", flow.name, flow.verdict.describe())
        });
        let exceptions = proof.exceptions.iter().map(|exception| {
            format!(
                "While the agent drove the final code on {}: {}",
                exception.device,
                get_first_line(&exception.message)
            )
        });
        let routes = proof.routes.iter().filter(|it| matches!(it.verdict, RouteVerdict::Flaky | RouteVerdict::Skipped));
        let routes = routes.map(|route| {
            let verdict = describe_route(route.verdict);
            format!("Route {} on {}: {verdict}. {}", route.route, route.device, get_first_line(&route.explanation))
        });
        let notices = proof.limitations.iter().cloned().chain(exceptions).chain(flows).chain(retired_flows);
        self.format_limited_list(coverage) + &self.format_limited_list(notices) + &self.format_limited_list(routes)
    }

    fn format_subheading(&self, text: &str) -> String {
        format!("### {}", escape_inline(&(self.redact)(text)))
    }

    fn format_limited_list(&self, lines: impl IntoIterator<Item = String>) -> String {
        let mut lines = lines.into_iter();
        let listed = Vec::from_iter(lines.by_ref().take(MAX_LISTED_COUNT).map(|line| (self.redact)(&line)));
        let omitted_count = lines.count();
        format_list(
            listed.into_iter().chain((omitted_count > 0).then(|| format!("{omitted_count} more, in proof.json"))),
        )
    }
}

fn describe_route(verdict: RouteVerdict) -> &'static str {
    match verdict {
        RouteVerdict::Unchanged => "unchanged",
        RouteVerdict::Changed => "looks different",
        RouteVerdict::Added => "added",
        RouteVerdict::Removed => "removed",
        RouteVerdict::Fixed => "fixed",
        RouteVerdict::NotCompared => "not compared",
        RouteVerdict::Skipped => "not opened",
        RouteVerdict::Flaky => "flaky",
        RouteVerdict::AlreadyFailing => "already failing",
        RouteVerdict::Regression => "regression",
    }
}

fn get_first_line(text: &str) -> &str {
    text.trim().lines().next().unwrap_or_default()
}

fn join_blocks(blocks: impl IntoIterator<Item = String>) -> String {
    let blocks = blocks.into_iter().filter(|block| !block.is_empty());
    Vec::from_iter(blocks.map(|block| block.trim_end().to_owned())).join("\n\n")
}

/// Formats ascending line numbers as `1-3, 7`.
fn format_line_ranges(lines: &[u32]) -> String {
    let ranges = lines.chunk_by(|line, next_line| line + 1 == *next_line).map(|range| match range {
        [first, .., last] => format!("{first}-{last}"),
        _ => range[0].to_string(),
    });
    Vec::from_iter(ranges).join(", ")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn render_sections(directory: Option<&Path>) -> String {
        let images = json!({"before": "before 1.png", "after": "after.png", "difference": "missing.png"});
        let proof = json!({
            "flows": [
                {"name": "old", "origin": "Repo", "device": "web", "verdict": "AlreadyFailing", "explanation": "No Pay button.", "steps": [], "images": {}},
                {"name": "<b>cart", "origin": "Agent", "device": "web", "verdict": "ShowsChange", "explanation": "It fails before.",
                 "steps": ["tap Cart", "see [Total](x)"], "images": images,
                 "baseFailure": {"stepIndex": 1, "isCrash": false, "message": "not found\nthe screen"}},
            ],
            "fixedRegressions": [{"subject": "route /help", "device": "web", "commit": "abc", "message": "TypeError: private\n  at x", "images": {}}],
            "coverage": {"measured": [{"path": "src/cart.ts", "executedLines": [1], "unexecutedLines": [3, 4, 5, 9]}]},
        });
        let create_result =
            |command: &str, outcome| CheckResult { command: command.into(), outcome, output: "TS2322".into() };
        let create_failure =
            |command: &str| FailedCheck { command: command.into(), commit: "abc".into(), output: "● adds".into() };
        let evidence = Evidence {
            proof: serde_json::from_value(proof).unwrap(),
            checks: &[
                create_result("tsc", CheckOutcome::AlreadyFailing),
                create_result("jest", CheckOutcome::Passed),
                create_result("eslint", CheckOutcome::Failed),
            ],
            failed_checks: vec![create_failure("jest"), create_failure("eslint")],
            directory,
            redact: &|text| text.replace("private", "(redacted)"),
        };
        join_blocks([
            evidence.render_before_and_after(),
            evidence.render_results(),
            evidence.render_fixed_regressions(),
            evidence.render_already_failing(),
            evidence.render_gaps(),
        ])
    }

    #[test]
    fn local_report_has_images_steps_and_output() {
        let directory = tempfile::tempdir().unwrap();
        ["before 1.png", "after.png"].iter().for_each(|name| fs_err::write(directory.path().join(name), "").unwrap());
        let text = render_sections(Some(directory.path()));
        for expected in [
            "### Flow \\<b>cart on web: shows the change\n\n| Before | After |\n|---|---|\n| ![Before](<before 1.png>) |",
            "1. tap Cart\n2. see \\[Total](x) **Fails on the base commit:** not found\n",
            "### The route /help failed on abc, on web",
            "### The check jest failed on abc\n\n    ● adds",
            "- Flow old on web: No Pay button.\n\n### The check tsc still fails\n\n    TS2322",
            "executed: 1 of 5\n- Not executed: src/cart.ts:3-5, 9",
        ] {
            assert!(text.contains(expected), "no {expected} in {text}");
        }
        assert!(!text.contains("eslint"), "{text}");
    }

    #[test]
    fn published_report_has_only_redacted_verdicts() {
        let text = render_sections(None);
        assert!(text.contains("cart on web: shows the change") && text.contains("The check tsc still fails"), "{text}");
        for local_text in ["![", "tap Cart", "TS2322", "● adds", "private"] {
            assert!(!text.contains(local_text), "{local_text} in {text}");
        }
    }
}
