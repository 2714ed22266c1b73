//! Seeded changes to the test apps, each run as a Task whose verdict is compared with the expected one.

mod case;

use std::path::PathBuf;

use execbro_resources::{LineCoverage, PROOF_DETAILS_FILE, ProofDetails, TaskStatus};
use serde_json::{Value, json};

use self::case::{Case, Edit, Suite};
use crate::support::*;

const SUITE_NAMES: [&str; 3] = ["tabs", "router", "navigation"];
const BROKEN_BRANCH: &str = "broken";

/// A suite's repository, with a branch for each base and a patch for each case.
struct Corpus {
    env: TestEnvironment,
    suite: Suite,
    repo: Repo,
}

impl Corpus {
    fn create(suite_name: &str) -> Self {
        let suite = Suite::load(suite_name);
        let env = TestEnvironment::new();
        let repo = env.create_app_checkout(&suite.app);
        let corpus = Self { env, suite, repo };
        corpus.commit_edit(&corpus.suite.base, "main");
        corpus.commit_edit(&corpus.suite.broken_base, BROKEN_BRANCH);
        corpus.env.run_git(&corpus.repo, "checkout -q main");
        corpus
    }

    fn commit_edit(&self, edit: &Edit, branch: &str) {
        edit.apply_to(&self.repo.path);
        self.env.run_shell(
            &self.repo.path,
            &format!("git checkout -qB {branch}; git add -A; git commit -qm base --allow-empty"),
        );
    }

    /// Returns the path of the patch.
    fn write_patch(&self, case: &Case) -> PathBuf {
        let patch = self.env.root.join(format!("{}.patch", case.name));
        self.env.run_git(&self.repo, &format!("checkout -q {}", get_base_branch(case)));
        case.change.apply_to(&self.repo.path);
        let script =
            format!("git add -A; git diff --cached >'{}'; git reset -q --hard; git checkout -q main", patch.display());
        self.env.run_shell(&self.repo.path, &script);
        patch
    }

    fn start_controller(&mut self, slot_spec: Value) {
        self.env.warm_cache_for(&self.suite.app);
        self.env.update_config(json!({"maxFixRounds": 0, "readinessTimeouts": {"metroReadySec": 200}}));
        self.env.update_config(json!({"proveEarly": read_idle_seconds().is_some()}));
        self.env.apply_resource("Repo", "shop", json!({"path": self.repo.path, "checks": self.suite.checks}));
        self.env.apply_resource("DeviceSlot", "device", slot_spec);
        self.env.start_controller();
    }

    /// Returns a description of the result if it is wrong.
    fn run_case(&self, case: &Case, run_number: usize) -> Option<String> {
        let task = format!("{}-{run_number}", case.name);
        let mut script = format!("git apply '{}'", self.write_patch(case).display());
        if let Some(steps) = &case.flow {
            let input = json!({"name": "change", "steps": steps}).to_string();
            script += &format!("\nexecbro provision\nexecbro tool submit_flow {}", shell_words::quote(&input));
        }
        if let Some(seconds) = read_idle_seconds().filter(|_| case.flow.is_some()) {
            script += &format!("\nsleep {seconds}");
        }
        self.env.apply_task(&task, &script, json!({"baseBranch": get_base_branch(case)}));
        let status = wait_until(&format!("{task} is complete"), || {
            Some(self.env.get_status(&task)).filter(TaskStatus::is_complete)
        });
        let details: ProofDetails = execbro_disk::read_json(&self.env.home().report(&task).join(PROOF_DETAILS_FILE))
            .unwrap()
            .unwrap_or_default();
        let mismatches = list_mismatches(case, &status, &details);
        println!("{task}: {}", if mismatches.is_empty() { "correct".into() } else { mismatches.join("; ") });
        (!mismatches.is_empty())
            .then(|| format!("{task}: {}\n{}\n{}", mismatches.join("; "), status.message, json!(details)))
    }
}

/// With `CORPUS_IDLE_SECONDS`, each agent waits that long after its flow, so that the proof runs early.
fn read_idle_seconds() -> Option<u32> {
    Some(std::env::var("CORPUS_IDLE_SECONDS").ok()?.parse().expect("CORPUS_IDLE_SECONDS is a number"))
}

fn get_base_branch(case: &Case) -> &'static str {
    if case.on_broken_base { BROKEN_BRANCH } else { "main" }
}

fn list_mismatches(case: &Case, status: &TaskStatus, details: &ProofDetails) -> Vec<String> {
    let subjects = Vec::from_iter(details.regressions.iter().map(|regression| regression.subject.as_str()));
    let verdict = if subjects.is_empty() || status.phase == execbro_resources::Phase::Succeeded {
        status.reason.to_string()
    } else {
        format!("Regression in {}", subjects.join(", "))
    };
    let mut mismatches =
        Vec::from_iter((verdict != case.verdict).then(|| format!("{verdict}, expected {}", case.verdict)));
    for (route, expected) in &case.routes {
        let actual = details.routes.iter().find(|result| result.route == *route).map(|result| result.verdict);
        mismatches
            .extend((actual != Some(*expected)).then(|| format!("route {route} is {actual:?}, expected {expected}")));
    }
    if let Some(expected) = &case.unexecuted_lines {
        let files = if let Some(LineCoverage::Measured(files)) = &details.coverage { files.as_slice() } else { &[] };
        let lines = files
            .iter()
            .flat_map(|file| file.unexecuted_lines.iter().map(|line| format!("{}:{line}", file.path.display())));
        let actual = Vec::from_iter(lines);
        mismatches.extend((actual != *expected).then(|| format!("unexecuted lines {actual:?}, expected {expected:?}")));
    }
    mismatches
}

/// Runs the selected cases of a suite `run_count` times, on one controller and so with one cache of base evidence.
fn assert_correct_verdicts(suite_name: &str, run_count: usize, is_selected: impl Fn(&Case) -> bool) {
    let mut corpus = Corpus::create(suite_name);
    corpus.start_controller(json!({"platform": "web"}));
    let cases = Vec::from_iter(corpus.suite.list_cases().filter(|case| is_selected(case)));
    assert!(!cases.is_empty(), "no case of the suite {suite_name} is selected");
    let runs = (1..=run_count).flat_map(|run_number| cases.iter().map(move |case| (case, run_number)));
    let failures = Vec::from_iter(runs.filter_map(|(case, run_number)| corpus.run_case(case, run_number)));
    assert!(
        failures.is_empty(),
        "{} of {} results are wrong:\n{}",
        failures.len(),
        run_count * cases.len(),
        failures.join("\n\n")
    );
}

#[test]
fn corpus_is_balanced_and_every_change_applies() {
    let mut good_count = 0;
    let mut faulty_count = 0;
    for suite_name in SUITE_NAMES {
        let corpus = Corpus::create(suite_name);
        for case in corpus.suite.list_cases() {
            assert_ne!(read_file(corpus.write_patch(case)), "", "{} changes nothing", case.name);
        }
        good_count += corpus.suite.good.len();
        faulty_count += corpus.suite.faulty.len();
    }
    assert!(good_count >= 15 && good_count == faulty_count, "{good_count} good and {faulty_count} faulty cases");
}

#[test]
fn clock_animation_and_random_data_are_no_visible_change() {
    assert_correct_verdicts("tabs", 1, |case| case.name == "unreachable-feature");
}

mod long {
    use super::*;

    /// `CORPUS_RUNS` is the number of runs, and `CORPUS_CASES` a comma-separated list of the cases to run.
    fn run_suite(suite_name: &str) {
        let run_count = std::env::var("CORPUS_RUNS").map_or(1, |count| count.parse().expect("CORPUS_RUNS is a number"));
        let selection = std::env::var("CORPUS_CASES").ok();
        assert_correct_verdicts(suite_name, run_count, |case| {
            selection.as_ref().is_none_or(|names| names.split(',').any(|name| name == case.name))
        });
    }

    #[test]
    fn app_without_router_gets_no_wrong_verdict() {
        run_suite("tabs");
    }

    #[test]
    fn expo_router_app_gets_no_wrong_verdict() {
        run_suite("router");
    }

    #[test]
    fn react_navigation_app_gets_no_wrong_verdict() {
        run_suite("navigation");
    }

    #[test]
    fn sweep_finds_a_crash_in_a_nested_navigator_on_ios() {
        let mut corpus = Corpus::create("navigation");
        let _hardware = corpus.env.install_fake_hardware();
        corpus.start_controller(json!({"platform": "ios", "deviceId": IPHONE}));
        let case = corpus.suite.list_cases().find(|case| case.name == "crash-in-nested-stack").unwrap();
        corpus.run_case(case, 1).inspect(|failure| panic!("{failure}"));
    }
}
