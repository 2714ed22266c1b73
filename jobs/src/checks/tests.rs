//! `fixtures/` has the output of TypeScript 7.1, ESLint 10, Prettier 3, Biome 2, Jest 30 and Node.js 26 on three
//! commits. `same` moves the failures of `base` by nine lines, fixes one type error and adds passing tests. `new` also
//! adds one failure for each tool, where possible with the message of an existing one.

use std::path::Path;

use execbro_drivers::shell::strip_control_characters;

use super::comparison::{Comparison, FailureOutput};

fn compare_outputs(base_output: &str, output: &str, root: &str) -> Comparison {
    let base = FailureOutput::parse(base_output, Some(1), Path::new("/checkouts/base")).compute_signature();
    FailureOutput::parse(output, Some(1), Path::new(root)).compare_with_base(&base)
}

fn compare_fixtures(tool: &str, commit: &str) -> Comparison {
    let read_fixture = |commit| {
        let path = format!("{}/src/checks/fixtures/{tool}.{commit}.txt", env!("CARGO_MANIFEST_DIR"));
        strip_control_characters(&fs_err::read_to_string(path).unwrap())
    };
    compare_outputs(&read_fixture("base"), &read_fixture(commit), &format!("/checkouts/{commit}"))
}

#[test]
fn moved_failures_are_already_failing() {
    for tool in ["tsc", "tsc-pretty", "eslint", "prettier", "biome", "jest", "node", "tap"] {
        assert_eq!(compare_fixtures(tool, "same"), Comparison::AlreadyFailing, "{tool}");
    }
}

#[test]
fn only_new_failures_are_reported() {
    for (tool, expected_texts, old_text) in [
        ("tsc", &["cart.ts(11,14)"][..], "old.ts"),
        ("tsc-pretty", &["cart.ts:11:14", "const count"], "old.ts"),
        ("eslint", &["src/cart.js", "12:31"], "no-unused-vars"),
        ("prettier", &["new.mjs"], "ugly.mjs"),
        ("biome", &["cart.js:12:31", "new.mjs"], "noUnusedVariables"),
        ("jest", &["FAIL jest/cart.test.js", "● removes", "Received: 2", "cart.test.js:16:17"], "● adds"),
        ("node", &["✖ removes", "2 == 3"], "✖ adds"),
        ("tap", &["not ok 4 - removes"], "- adds"),
    ] {
        let Comparison::NewFailures(lines) = compare_fixtures(tool, "new") else { panic!("{tool} hides a failure") };
        assert!(expected_texts.iter().all(|text| lines.contains(text)) && !lines.contains(old_text), "{tool}: {lines}");
    }
}

#[test]
fn changed_failures_are_new() {
    for (base_output, output) in [
        ("  ● adds\n    Received: 2", "  ● adds\n    Received: 5"),
        ("  ● waits\n    Received: \"2 s\"", "  ● waits\n    Received: \"5 s\""),
        ("  ● formats\n    Received: \"10:00:00\"", "  ● formats\n    Received: \"11:00:00\""),
        ("a.js\n  1:1  error  x\nb.js\n  1:1  error  y", "a.js\n  1:1  error  y\nb.js\n  1:1  error  x"),
        ("a.js format\nDiagnostics not shown: 3.", "a.js format\nDiagnostics not shown: 4."),
        ("FAIL a.js\n  missing key: one", "FAIL a.js\n  missing key: one\n  missing key: two"),
        ("error: one", "PASS a.test.js\nerror: two"),
        ("3 translations are missing", "4 translations are missing"),
    ] {
        assert!(
            matches!(compare_outputs(base_output, output, "/checkouts/new"), Comparison::NewFailures(_)),
            "{output}"
        );
    }
}

#[test]
fn irrelevant_differences_are_ignored() {
    let failure = "FAIL a.test.js\n  ● adds\n    Received: 2\n";
    for (base_output, output) in [
        ("error: one\nerror: two".to_owned(), "error: two\nerror: one".to_owned()),
        ("> shop@1.0.0 test\nfailed in 1.5s".into(), "> shop@1.1.0 test\nfailed in 12.25s".into()),
        (
            "ui:test: cache bypass, force executing 0123456789abcdef\nerror: one".into(),
            "ui:test: cache bypass, force executing fedcba9876543210\nerror: one".into(),
        ),
        ("[10:00:01] error: one".into(), "[10:07:45] error: one".into()),
        (failure.into(), format!("{failure}Summary of all failing tests\n{failure}Test Suites: 21 passed")),
        (failure.into(), failure.replace("  ●", "  a new describe block\n    ✓ passes\n    ✕ adds (3 ms)\n\n  ●")),
        (
            failure.into(),
            format!("  console.error\n    Warning: an update\n\n{failure} a.js | 80 | 50 | 100 | 80 | 12-14"),
        ),
    ] {
        assert_eq!(compare_outputs(&base_output, &output, "/checkouts/new"), Comparison::AlreadyFailing, "{output}");
    }
}

#[test]
fn output_that_names_no_failure_is_inconclusive() {
    let banner = "\n> shop@1.0.0 lint\n> grep -q x a && grep -q y b\n";
    for (base_output, output) in [("", ""), (banner, banner), ("step 1\nstep 2\nerror: one", "step 1")] {
        assert_eq!(compare_outputs(base_output, output, "/checkouts/new"), Comparison::Inconclusive, "{output}");
    }
    let base = FailureOutput::parse("error: one", Some(1), Path::new("/checkouts/base")).compute_signature();
    let output = FailureOutput::parse("error: one", Some(2), Path::new("/checkouts/new"));
    assert_eq!(output.compare_with_base(&base), Comparison::Inconclusive);
}

#[test]
fn root_that_npm_has_redacted_is_normalized() {
    let base_root = Path::new("/runs/4fb3cb85-7d68-4719-9a14-6ddadfce5cae/source");
    let base = FailureOutput::parse("npm error path /runs/***/source/ui", Some(1), base_root).compute_signature();
    let output = FailureOutput::parse("npm error path /worktree/ui", Some(1), Path::new("/worktree"));
    assert_eq!(output.compare_with_base(&base), Comparison::AlreadyFailing);
}
