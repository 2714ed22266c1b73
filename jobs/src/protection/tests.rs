use std::collections::BTreeMap;

use execbro_resources::ProtectionKind::{Check, Ci, Custom, Flow, Hook, Test};
use serde_json::json;

use super::*;

type Files = BTreeMap<&'static str, String>;

impl FileTree for Files {
    fn list_paths(&self) -> Vec<&Path> {
        self.keys().map(|path| Path::new(*path)).collect()
    }

    fn read_text(&self, path: &Path) -> Result<Option<String>> {
        Ok(self.get(path.to_str().unwrap()).cloned())
    }
}

/// An edit with empty text deletes the file.
fn find_kinds(repo: Value, base: &[(&'static str, &str)], edits: &[(&'static str, &str)]) -> Vec<ProtectionKind> {
    let convert = |(path, text): &(&'static str, &str)| (*path, (*text).to_owned());
    let base = Files::from_iter(base.iter().map(convert));
    let mut head = base.clone();
    head.extend(edits.iter().map(convert));
    head.retain(|_, text| !text.is_empty());
    let diff =
        Diff { base: &base, head: &head, changed_paths: edits.iter().map(|(path, _)| Path::new(*path)).collect() };
    let changes = find_protected_changes(&diff, &serde_json::from_value(repo).unwrap(), Some(Path::new("tools/hooks")));
    changes.unwrap().into_iter().map(|change| change.kind).collect()
}

#[test]
fn default_and_custom_patterns_protect_paths_and_a_negation_exempts_them() {
    let repo = json!({"flows": "./e2e/flows", "protectedPaths": ["src/payments/", "!.github/workflows/docs.yml"]});
    for (path, expected) in [
        (".github/workflows/ci.yml", Some(Ci)),
        (".gitlab-ci.yml", Some(Ci)),
        ("apps/mobile/.eas/workflows/release.yml", Some(Ci)),
        (".husky/pre-commit", Some(Hook)),
        ("lefthook.yml", Some(Hook)),
        ("tools/hooks/pre-push", Some(Hook)),
        ("apps/mobile/.maestro/login.yaml", Some(Flow)),
        ("e2e/flows/login.yaml", Some(Flow)),
        ("src/payments/card.ts", Some(Custom)),
        (".github/workflows/docs.yml", None),
        (".github/ISSUE_TEMPLATE/bug.md", None),
        ("tsconfig.json", None),
        ("src/App.tsx", None),
    ] {
        assert_eq!(find_kinds(repo.clone(), &[], &[(path, "x")]), Vec::from_iter(expected), "{path}");
    }
    assert_eq!(find_kinds(json!({"protectedPaths": ["!**"]}), &[], &[(".github/workflows/ci.yml", "x")]), []);
}

#[test]
fn the_inputs_of_a_check_are_followed_through_scripts() {
    let manifest = json!({"scripts": {
        "verify": "run-s lint:* && CI=1 ./scripts/types.sh",
        "lint:code": "eslint --config=conf/lint.js src/index.ts",
        "format": "prettier --check .",
    }});
    let manifest = manifest.to_string();
    let base = [
        ("app/package.json", manifest.as_str()),
        ("app/scripts/types.sh", "#!/bin/sh\n# jest\ntsc -p conf/types.json\nnode \"$(dirname \"$0\")/size.js\""),
    ];
    for check in ["cd app && npm run verify", "yarn workspace app verify", "sh -c 'pnpm --filter app verify'"] {
        for (path, is_protected) in [
            ("app/scripts/types.sh", true),
            ("app/scripts/size.js", true),
            ("app/conf/lint.js", true),
            ("app/conf/types.json", true),
            ("app/tsconfig.json", true),
            ("app/.eslintignore", true),
            ("app/src/index.ts", false),
            ("app/jest.config.js", false),
            ("app/.prettierrc", false),
        ] {
            let kinds = find_kinds(json!({"checks": [check]}), &base, &[(path, "x")]);
            assert_eq!(kinds, Vec::from_iter(is_protected.then_some(Check)), "{check}: {path}");
        }
    }
    let repo = json!({"checks": ["grep -c x work.txt", "test -f work.txt", "prettier --check . work.txt"]});
    assert_eq!(find_kinds(repo, &[], &[("work.txt", "x")]), []);
}

#[test]
fn only_the_parts_of_a_manifest_that_checks_or_hooks_use_are_protected() {
    let base = json!({"scripts": {"test": "jest", "start": "expo start"}, "jest": {}, "dependencies": {}});
    for (key, value, expected) in [
        ("scripts", json!({"test": "true", "start": "expo start"}), Some(Check)),
        ("scripts", json!({"test": "jest", "pretest": "rm -r __tests__"}), Some(Check)),
        ("scripts", json!({}), Some(Check)),
        ("jest", json!({"testPathIgnorePatterns": ["cart"]}), Some(Check)),
        ("lint-staged", json!({}), Some(Hook)),
        ("scripts", json!({"test": "jest", "prepare": "git config core.hooksPath none"}), Some(Hook)),
        ("scripts", json!({"test": "jest", "start": "expo start --web", "web": "expo"}), None),
        ("dependencies", json!({"zod": "4"}), None),
    ] {
        let mut head = base.clone();
        head[key] = value;
        let edits = [("package.json", &*format!("{head:#}"))];
        let kinds = find_kinds(json!({"checks": ["npm test"]}), &[("package.json", &base.to_string())], &edits);
        assert_eq!(kinds, Vec::from_iter(expected), "{head}");
    }
}

#[test]
fn deleted_and_skipped_tests_are_found_and_moved_ones_are_not() {
    const PATH: &str = "src/cart.test.ts";
    const ADDS: &str = "it('adds', () => {});\n";
    const SUMS: &str = "test.each([1])(\"sums %s\", () => {});\n";
    let original = format!("{ADDS}{SUMS}");
    let find = |edits: &[(&'static str, &str)]| find_kinds(json!({}), &[(PATH, &original)], edits);
    for text in [
        String::new(),
        ADDS.to_owned(),
        format!("// {ADDS}{SUMS}"),
        format!("/*\n{ADDS}*/\n{SUMS}"),
        original.replace("it(", "it.skip("),
        original.replace("it(", "it.only("),
        original.replace("it(", "xit("),
        original.replace("it(", "if (false) it("),
        original.replace("'adds',", "'adds', { skip: true },"),
        format!("describe.skip('cart', () => {{\n{original}}});"),
    ] {
        assert_eq!(find(&[(PATH, &text)]), [Test], "{text}");
    }
    assert_eq!(find(&[(PATH, ""), ("src/cart.ts.disabled", &original)]), [Test]);
    for unselected_path in ["src/cart.spec.ts", "__tests__/cart.ts", "e2e/cart.test.ts"] {
        assert_eq!(find(&[(PATH, ""), (unselected_path, &original)]), [Test], "{unselected_path}");
    }
    assert_eq!(find(&[(PATH, ADDS), ("__tests__/sums.test.ts", SUMS)]), []);
    assert_eq!(find(&[(PATH, ""), ("src/basket.test.ts", &original)]), []);
    assert_eq!(find(&[(PATH, &format!("{}it('is new', () => {{}});", original.replace('\'', "\"")))]), []);

    for (path, base, head) in [
        ("ios/CartTests.swift", "func testAdd() {}\nfunc testSum() {}", "func testAdd() {}"),
        ("android/CartTest.kt", "@Test\nfun adds() {}", "@Ignore @Test\nfun adds() {}"),
        ("test/cart_test.dart", "testWidgets('adds', (t) {});", "testWidgets('adds', (t) {}, skip: true);"),
        ("tests/smoke.sh", "grep -q total cart.txt", ""),
    ] {
        assert_eq!(find_kinds(json!({}), &[(path, base)], &[(path, head)]), [Test], "{path}");
    }
}

#[test]
fn weakened_assertions_are_found_and_reformatted_ones_are_not() {
    const PATH: &str = "src/cart.test.ts";
    const TOTAL: &str = "expect(total([1, 2])).toBe(3);";
    let original =
        format!("import assert from 'assert';\nit('adds', () => {{\n  {TOTAL}\n  assert.equal(name, 'a');\n}});\n");
    let find = |edits: &[(&'static str, &str)]| find_kinds(json!({}), &[(PATH, &original)], edits);
    for replacement in [
        "",
        "// expect(total([1, 2])).toBe(3);",
        "expect(total([1, 2])).toBeDefined();",
        "expect(total([1, 2])).toBe(4);",
        "expect(total([1, 2])).not.toBe(3);",
        "expect(3).toBe(3);",
        "return;\n  expect(total([1, 2])).toBe(3);",
        "try { expect(total([1, 2])).toBe(3); } catch {}",
    ] {
        assert_eq!(find(&[(PATH, &original.replace(TOTAL, replacement))]), [Test], "{replacement}");
    }
    assert_eq!(find(&[(PATH, &original.replace("'a'", "name"))]), [Test]);
    for text in [
        original.replace(TOTAL, "expect(\n    total([1, 2,]),\n  )\n    .toBe(3) // The sum"),
        original.replace('\'', "\"").replace('\n', "\r\n"),
        original.replace(TOTAL, &format!("render();\n  {TOTAL}\n  expect(count).toBe(2);")),
        original.replace("'assert'", "'node:assert/strict'"),
        format!("{original}it('fails', () => {{ try {{ total(); }} catch {{ return; }} }});"),
    ] {
        assert_eq!(find(&[(PATH, &text)]), [], "{text}");
    }
    let snapshot = "// Jest Snapshot v1\n\nexports[`cart 1`] = `3`;\n";
    let added_snapshot = format!("{snapshot}\nexports[`new 1`] = `4`;\n");
    for (path, base, head, expected) in [
        ("__snapshots__/cart.test.ts.snap", snapshot, &*snapshot.replace("`3`", "`4`"), Some(Test)),
        ("__snapshots__/cart.test.ts.snap", snapshot, &added_snapshot, None),
        ("ios/CartTests.swift", "func testAdd() { XCTAssertEqual(sum, 3) }", "func testAdd() {}", Some(Test)),
        ("test_cart.py", "def test_add():\n  assert sum == 3", "def test_add():\n  assert sum", Some(Test)),
    ] {
        assert_eq!(find_kinds(json!({}), &[(path, base)], &[(path, head)]), Vec::from_iter(expected), "{head}");
    }
}

#[test]
fn any_removed_code_of_a_test_is_found() {
    const PATH: &str = "src/sum.test.js";
    let original = "const { add } = require('./sum');\nconst cases = [\n  [1, 2, 3],\n  [2, 2, 4],\n];\n\
                    test('adds', () => {\n  for (const [a, b, sum] of cases) assert.equal(add(a, b), sum);\n});\n";
    for (old_text, new_text, is_protected) in [
        ("  [1, 2, 3],\n", "", true),
        ("2, 3]", "2, 2]", true),
        ("test(", "if (process.env.RUN_SLOW) test(", true),
        ("const cases", "process.exit(0);\nconst cases", true),
        ("require('./sum')", "{ add: (a, b) => a + b }", true),
        ("{ add } = require('./", "{ add, subtract } = require('../src/", false),
        ("4],\n]", "4],\n  [0, 0, 0]]", false),
    ] {
        let kinds = find_kinds(json!({}), &[(PATH, original)], &[(PATH, &original.replace(old_text, new_text))]);
        assert_eq!(kinds, Vec::from_iter(is_protected.then_some(Test)), "{new_text}");
    }
}
