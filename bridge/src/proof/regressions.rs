//! The failures that go back to the agent, and their record across fix rounds.

use std::path::Path;

use execbro_resources::{FlowComparison, FlowOrigin, ProofDetails, Regression, RouteComparison, RouteVerdict};

/// The bridge truncates an error at 6000 characters.
const MAX_FEEDBACK_CHARS: usize = 5400;
const MAX_DESCRIBED_REGRESSIONS: usize = 6;

/// Returns the flows and routes of `details` that fail its proof.
pub(super) fn list_regressions(details: &ProofDetails) -> Vec<Regression> {
    let from_flow = |flow: &FlowComparison| {
        let failure = flow.final_failure.as_ref().map_or("", |failure| &failure.message);
        let context = match flow.origin {
            FlowOrigin::Agent => String::new(),
            FlowOrigin::Added | FlowOrigin::Edited => {
                format!("Your version of the Repo's flow {} must pass.\n", flow.name)
            }
            FlowOrigin::Repo => format!(
                "The Repo's flow {} fails. {} If the task changes that behaviour, edit the flow.\n",
                flow.name, flow.explanation
            ),
            FlowOrigin::Deleted => format!(
                "The Repo's flow {} is deleted or disabled, so the base commit's version ran, and fails. {} If the task \
                 changes that behaviour, restore the flow and edit it.\n",
                flow.name, flow.explanation
            ),
        };
        Regression {
            subject: format!("flow {}", flow.name),
            device: flow.device.clone(),
            commit: details.commit.clone(),
            message: context + failure,
            images: flow.images.clone(),
        }
    };
    let from_route = |route: &RouteComparison| Regression {
        subject: format!("route {}", route.route),
        device: route.device.clone(),
        commit: details.commit.clone(),
        message: route.explanation.clone(),
        images: route.images.clone(),
    };
    let flows = details.flows.iter().filter(|flow| flow.verdict.is_blocking()).map(from_flow);
    let routes = details.routes.iter().filter(|route| route.verdict == RouteVerdict::Regression).map(from_route);
    flows.chain(routes).collect()
}

/// Sorts the failures of the `previous` proofs that `details` does not have into the fixed and the unchecked.
pub(super) fn carry_over_regressions(previous: ProofDetails, details: &mut ProofDetails) {
    let is_absent = |regression: &Regression| {
        let is_same =
            |current: &Regression| current.subject == regression.subject && current.device == regression.device;
        // A failure of the same commit was not fixed by any change.
        regression.commit != details.commit && !details.regressions.iter().any(is_same)
    };
    let mut fixed = Vec::from_iter(previous.fixed_regressions.into_iter().filter(is_absent));
    let mut unchecked = [previous.unchecked_regressions, previous.regressions].concat();
    unchecked.retain(is_absent);
    let has_run_to_end = details.coverage.is_some();
    if has_run_to_end {
        fixed.append(&mut unchecked);
    }
    details.fixed_regressions = fixed;
    details.unchecked_regressions = unchecked;
}

/// Describes `regressions` for the agent, with the paths of their images.
pub(super) fn format_feedback(regressions: &[Regression], report_directory: &Path) -> String {
    let (described, others) = regressions.split_at(regressions.len().min(MAX_DESCRIBED_REGRESSIONS));
    let format_regression = |regression: &Regression| {
        let images = [("Before", &regression.images.before), ("After", &regression.images.after)];
        let image_lines = images.into_iter().filter_map(|(label, image)| {
            Some(format!("\n{label}: {}", report_directory.join(image.as_ref()?).display()))
        });
        let image_lines = String::from_iter(image_lines);
        let max_chars = (MAX_FEEDBACK_CHARS / described.len()).saturating_sub(image_lines.len());
        format!("{:.max_chars$}{image_lines}", regression.message)
    };
    let mut paragraphs = Vec::from_iter(described.iter().map(format_regression));
    if !others.is_empty() {
        let subjects = Vec::from_iter(others.iter().map(|regression| regression.subject.as_str()));
        paragraphs.push(format!("These fail too: {}.", subjects.join(", ")));
    }
    paragraphs.join("\n\n")
}

#[cfg(test)]
mod tests {
    use execbro_resources::LineCoverage;

    use super::*;

    fn create_details(commit: &str, subjects: &[&str]) -> ProofDetails {
        let regressions = subjects.iter().map(|subject| Regression {
            subject: (*subject).into(),
            device: "browser".into(),
            commit: commit.into(),
            message: "x".repeat(5000),
            images: Default::default(),
        });
        let coverage = (subjects != ["launch"]).then_some(LineCoverage::Measured(Vec::new()));
        ProofDetails { commit: commit.into(), regressions: regressions.collect(), coverage, ..ProofDetails::default() }
    }

    #[test]
    fn regression_is_fixed_once_a_later_commit_lacks_it() {
        let mut previous = create_details("a", &["flow cart", "route /help"]);
        let rounds: [(_, &[_], &[_]); 5] = [
            ("a", &["flow cart", "route /help"], &[]),
            ("b", &["route /help"], &["flow cart"]),
            ("c", &["launch"], &["flow cart"]),
            ("d", &[], &["flow cart", "route /help", "launch"]),
            ("d", &[], &["flow cart", "route /help", "launch"]),
        ];
        for (commit, subjects, expected) in rounds {
            let mut details = create_details(commit, subjects);
            carry_over_regressions(previous, &mut details);
            assert_eq!(Vec::from_iter(details.fixed_regressions.iter().map(|fixed| fixed.subject.as_str())), expected);
            previous = details;
        }
    }

    #[test]
    fn feedback_names_every_regression_within_the_limit() {
        let details = create_details("a", &["a", "b", "c", "d", "e", "f", "route /g", "route /h"]);
        let feedback = format_feedback(&details.regressions, Path::new("/report"));
        assert!(feedback.len() < 6000 && feedback.ends_with("These fail too: route /g, route /h."), "{feedback}");
    }
}
