//! Decides, from a flow's runs so far, which run is needed next or what they show. It does no I/O.
//!
//! A difference between the commits counts only if the final commit ran both before and after the base commit. A clock
//! or a backend that changes in between then also shows as a difference between the runs of one commit.

use execbro_resources::{FlowOrigin, FlowVerdict};
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct RunFailure {
    /// The step's number in each enclosing block, such as `[3, 2]`. Empty for the launch and the sign-in.
    pub position: Vec<usize>,
    pub is_crash: bool,
    pub message: String,
    /// Equal for failures with the same cause.
    pub signature: String,
}

impl RunFailure {
    /// Whether this failure on the final commit is `base_failure`, or a step's failure that comes no earlier.
    fn is_no_worse_than(&self, base_failure: &Self) -> bool {
        if self.is_crash {
            // An exception from a timer or a request surfaces at any step.
            return base_failure.is_crash && self.signature == base_failure.signature;
        }
        self.position >= base_failure.position
    }
}

/// The runs of one flow on one device, oldest first. `None` is a run that passed.
pub(crate) struct Observations<'a> {
    pub origin: FlowOrigin,
    /// False for a Repo flow with an edited subflow or script, of which each commit runs its own version.
    pub is_same_version: bool,
    pub base_runs: Vec<Option<&'a RunFailure>>,
    pub final_runs: Vec<Option<&'a RunFailure>>,
    /// False once the base commit could not be run, for a reason other than its code.
    pub can_run_base: bool,
    /// Whether the last screens differ by more than the runs of one commit do; `None` if one was not captured.
    pub screens_differ: Option<bool>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Decision {
    RunBase,
    RunFinal,
    Conclude(FlowVerdict),
}

pub(crate) fn decide(observations: &Observations<'_>) -> Decision {
    let failures = Vec::from_iter(observations.final_runs.iter().flatten().copied());
    match failures.len() {
        _ if observations.final_runs.is_empty() => Decision::RunFinal,
        0 => decide_passing_flow(observations),
        count if count == observations.final_runs.len() => decide_failing_flow(observations, &failures),
        _ => Decision::Conclude(FlowVerdict::Flaky),
    }
}

fn decide_passing_flow(observations: &Observations<'_>) -> Decision {
    let belongs_to_change = observations.origin.belongs_to_change();
    let base_count = observations.base_runs.len();
    let base_failure_count = observations.base_runs.iter().flatten().count();
    let run_base = match (observations.can_run_base, belongs_to_change) {
        (true, _) => Decision::RunBase,
        (false, true) => Decision::Conclude(FlowVerdict::NotCompared),
        (false, false) => Decision::Conclude(FlowVerdict::Passed),
    };
    if !observations.is_same_version {
        return Decision::Conclude(FlowVerdict::Passed);
    }
    if base_count == 0 {
        return run_base;
    }
    let base_passes = base_failure_count == 0;
    if base_passes && !belongs_to_change {
        Decision::Conclude(FlowVerdict::Passed)
    } else if base_passes && observations.screens_differ == Some(false) {
        Decision::Conclude(FlowVerdict::ShowsNothing)
    } else if base_count < 2 {
        run_base
    } else if !base_passes && base_failure_count < base_count {
        Decision::Conclude(FlowVerdict::Flaky)
    } else if observations.final_runs.len() < 2 {
        Decision::RunFinal
    } else if base_passes && observations.screens_differ.is_none() {
        Decision::Conclude(FlowVerdict::NotCompared)
    } else {
        Decision::Conclude(FlowVerdict::ShowsChange)
    }
}

fn decide_failing_flow(observations: &Observations<'_>, failures: &[&RunFailure]) -> Decision {
    let base_failures = Vec::from_iter(observations.base_runs.iter().flatten());
    let base_count = observations.base_runs.len();
    let is_excused = |failure: &&RunFailure| base_failures.iter().any(|base| failure.is_no_worse_than(base));
    let belongs_to_change = observations.origin.belongs_to_change();
    if !belongs_to_change && base_count >= 2 && failures.iter().any(is_excused) {
        let base_always_fails = base_failures.len() == base_count;
        return Decision::Conclude(if base_always_fails { FlowVerdict::AlreadyFailing } else { FlowVerdict::Flaky });
    }
    let needs_base_run = base_count == 0 || (base_count == 1 && !base_failures.is_empty());
    if failures.len() < 2 {
        Decision::RunFinal
    } else if belongs_to_change || (needs_base_run && !observations.can_run_base) {
        Decision::Conclude(FlowVerdict::Failed)
    } else if needs_base_run {
        Decision::RunBase
    } else if failures.len() < 3 {
        Decision::RunFinal
    } else {
        Decision::Conclude(FlowVerdict::Regression)
    }
}

#[cfg(test)]
mod tests {
    use execbro_resources::FlowOrigin::{Added, Agent, Deleted, Edited, Repo};
    use execbro_resources::FlowVerdict::*;

    use super::*;

    /// `pass`; `stepN` for a failed step; `crashN:CAUSE` for an exception there, where 0 is the launch.
    fn parse_run(run: &str) -> Option<RunFailure> {
        let (location, cause) = run.split_once(':').unwrap_or((run, ""));
        let step: usize = location.trim_start_matches(char::is_alphabetic).parse().ok()?;
        let position = Vec::from_iter((step > 0).then_some(step));
        Some(RunFailure { position, is_crash: run.starts_with("crash"), message: run.into(), signature: cause.into() })
    }

    /// Supplies the runs that `decide` requests, and returns the verdict and their order. The last result of each list
    /// repeats. `error` is a base commit that cannot be run.
    fn simulate(origin: FlowOrigin, base: &str, head: &str, screens_differ: Option<bool>) -> (FlowVerdict, String) {
        let get_result = |results: &str, index: usize| results.split(' ').take(index + 1).last().unwrap().to_owned();
        let mut base_runs = Vec::new();
        let mut final_runs = Vec::new();
        let mut can_run_base = true;
        let mut order = String::new();
        while order.len() < 10 {
            let observations = Observations {
                origin,
                is_same_version: true,
                base_runs: base_runs.iter().map(Option::as_ref).collect(),
                final_runs: final_runs.iter().map(Option::as_ref).collect(),
                can_run_base,
                screens_differ,
            };
            match decide(&observations) {
                Decision::Conclude(verdict) => return (verdict, order),
                Decision::RunFinal => {
                    order.push('F');
                    final_runs.push(parse_run(&get_result(head, final_runs.len())));
                }
                Decision::RunBase => {
                    order.push('B');
                    let result = get_result(base, base_runs.len());
                    can_run_base = result != "error";
                    base_runs.extend(can_run_base.then(|| parse_run(&result)));
                }
            }
        }
        panic!("no verdict after the runs {order}");
    }

    #[test]
    fn flow_verdict_follows_from_both_commits() {
        const SAME: Option<bool> = Some(false);
        const DIFFERENT: Option<bool> = Some(true);
        for (origin, base, head, screens, expected_verdict, expected_order) in [
            (Agent, "step2", "pass", SAME, ShowsChange, "FBBF"),
            (Agent, "crash0:x", "pass", None, ShowsChange, "FBBF"),
            (Agent, "pass", "pass", DIFFERENT, ShowsChange, "FBBF"),
            (Added, "step1", "pass", None, ShowsChange, "FBBF"),
            (Agent, "pass", "pass", SAME, ShowsNothing, "FB"),
            (Agent, "pass", "pass", None, NotCompared, "FBBF"),
            (Agent, "error", "pass", None, NotCompared, "FB"),
            (Agent, "step2 error", "pass", None, NotCompared, "FBB"),
            (Agent, "pass error", "pass", DIFFERENT, NotCompared, "FBB"),
            (Agent, "step2 pass", "pass", DIFFERENT, Flaky, "FBB"),
            (Agent, "step2", "pass step2", None, Flaky, "FBBF"),
            (Agent, "step2", "step2 pass", None, Flaky, "FF"),
            (Agent, "step2", "step2", None, Failed, "FF"),
            (Edited, "step2", "step2", None, Failed, "FF"),
            (Repo, "pass", "pass", DIFFERENT, Passed, "FB"),
            (Repo, "error", "pass", None, Passed, "FB"),
            (Repo, "step2", "pass", None, ShowsChange, "FBBF"),
            (Repo, "pass", "step2", None, Regression, "FFBF"),
            (Deleted, "pass", "step2", None, Regression, "FFBF"),
            (Repo, "pass", "step2 pass", None, Flaky, "FF"),
            // A backend that was down for both runs, and came back for the base commit's.
            (Repo, "pass", "step2 step2 pass", None, Flaky, "FFBF"),
            (Repo, "step2 pass", "step2", None, Flaky, "FFBB"),
            (Repo, "step2 pass", "crash1:x", None, Regression, "FFBBF"),
            (Repo, "step2", "step2", None, AlreadyFailing, "FFBB"),
            (Repo, "crash2:x", "crash3:x", None, AlreadyFailing, "FFBB"),
            (Repo, "step2", "step4", None, AlreadyFailing, "FFBB"),
            (Repo, "crash0:x", "step4", None, AlreadyFailing, "FFBB"),
            (Repo, "step4", "step2", None, Regression, "FFBBF"),
            (Repo, "step2", "crash2:x", None, Regression, "FFBBF"),
            (Repo, "crash2:x", "crash2:y", None, Regression, "FFBBF"),
            (Repo, "error", "step2", None, Failed, "FFB"),
            (Repo, "step2 error", "step2", None, Failed, "FFBB"),
        ] {
            let expected = (expected_verdict, expected_order.to_owned());
            assert_eq!(simulate(origin, base, head, screens), expected, "{origin}: {base:?}, then {head:?}");
        }
    }

    #[test]
    fn edited_subflow_never_shows_the_change() {
        let failure = parse_run("step1");
        let observations = Observations {
            origin: Repo,
            is_same_version: false,
            base_runs: vec![failure.as_ref(); 2],
            final_runs: vec![None; 2],
            can_run_base: true,
            screens_differ: None,
        };
        assert_eq!(decide(&observations), Decision::Conclude(Passed));
    }
}
