//! Finds deleted, skipped and weakened tests, by their syntax in JavaScript, Dart, Swift, Kotlin, Java and Python.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::LazyLock;

use anyhow::Result;
use execbro_drivers::agents::truncate_first_line;
use execbro_resources::{ProtectedChange, ProtectionKind};
use regex::{Regex, RegexBuilder};

use super::assertions::{Assertion, list_assertions, normalize_code};
use super::{Diff, FileTree, create_change};

const SOURCE_EXTENSIONS: &[&str] =
    &["js", "jsx", "cjs", "mjs", "ts", "tsx", "cts", "mts", "dart", "swift", "m", "mm", "kt", "java", "py", "sh"];
const TEST_DIRECTORIES: &[&str] = &["__tests__", "test", "tests", "spec", "e2e", "integration_test", "androidTest"];
const TEST_NAME_SEGMENTS: &[&str] = &["test", "spec", "e2e"];
const MAX_LISTED_TESTS: usize = 3;
const MAX_TEST_NAME_CHARS: usize = 80;

fn compile_regex(pattern: &str) -> Regex {
    RegexBuilder::new(pattern).multi_line(true).build().expect("the pattern is a constant")
}

static COMMENT: LazyLock<Regex> = LazyLock::new(|| compile_regex(r"^[ \t]*(?://.*|#.*|/\*(?s:.*?)\*/)"));
/// The one group that matches is the test's name. `)(` and `` `( `` follow the table of `test.each`.
static TEST_DECLARATION: LazyLock<Regex> = LazyLock::new(|| {
    compile_regex(concat!(
        r"(?:(?:^|[^.$[:word:]])[xf]?(?:it|test|testWidgets)(?:\.[[:word:]]+)*|[)`])\([[:space:]]*",
        r#"(?:"((?:[^"\\\n]|\\.)*)"|'((?:[^'\\\n]|\\.)*)'|`([^`]*)`)[[:space:]]*,"#,
        r"|(?:func|def|\(void\)) ?(test[[:word:]]+)",
        r"|@Test[[:space:]]+(?:[[:word:]]+ )+(`[^`]+`|[[:word:]]+)",
    ))
});
/// `only` and `fit` skip every other test of their file.
static SKIP_MARKER: LazyLock<Regex> = LazyLock::new(|| {
    compile_regex(concat!(
        r"(?:^|[^.$[:word:]])(?:(?:it|test|describe|suite|context|t|this)(?:\.[[:word:]]+)*",
        r"\.(?:skip|skipIf|runIf|only|todo|failing|fails|fixme)|xit|xtest|xdescribe|fit|fdescribe)[(.]",
        r#"|[{,][[:space:]]*(?:skip|todo|only): *(?:true|["'`])"#,
        r"|(?:if *\(.*\) *\{?|&&|\?)[[:space:]]*(?:it|test|describe)[(.]|process\.exit\(",
        r"|if *\((?:false|0)\)|@Ignore|@Disabled|@Skip|XCTSkip|mark\.skip|mark\.xfail|unittest\.skip",
    ))
});
/// For a relative path, the group is its last segment with the closing quote.
static IMPORT: LazyLock<Regex> =
    LazyLock::new(|| compile_regex(r#"(?:^import |from |require\()["'](?:\.[^"']*(/[^/"']*["']))?"#));
/// These let a test pass without reaching its assertions, or although one fails.
static EARLY_EXIT: LazyLock<Regex> =
    LazyLock::new(|| compile_regex(r"(?:^|[^$[:word:]])(?:return[ \t]*(?:;|\}|\r?$)|catch[ ({]|except[ :])"));

fn is_test_file(path: &Path) -> bool {
    let stem = path.file_stem().unwrap_or_default().to_string_lossy();
    let is_test_directory = |name: &std::ffi::OsStr| TEST_DIRECTORIES.iter().any(|directory| name == *directory);
    path.extension().is_some_and(|extension| SOURCE_EXTENSIONS.iter().any(|source| extension == *source))
        && (stem.split(['.', '-', '_']).any(|segment| TEST_NAME_SEGMENTS.contains(&segment))
            || stem.ends_with("Test")
            || stem.ends_with("Tests")
            || path.iter().any(is_test_directory))
}

/// The parts of `path` by which test runners select files. A test that moves to a path with other ones may not run.
fn list_selectors(path: &Path) -> Vec<&'static str> {
    let stem = path.file_stem().unwrap_or_default().to_string_lossy();
    let is_in_name = |segment: &&str| stem.split(['.', '-', '_']).skip(1).any(|part| part == *segment);
    let name_segments = Vec::from_iter(TEST_NAME_SEGMENTS.iter().copied().filter(is_in_name));
    let is_in_path = |directory: &&str| {
        path.iter().any(|name| name == *directory) && (name_segments.is_empty() || *directory != "__tests__")
    };
    let directories = Vec::from_iter(TEST_DIRECTORIES.iter().copied().filter(is_in_path));
    [name_segments, vec!["/"], directories].concat()
}

struct TestFile {
    text: String,
    /// Without comments.
    code: String,
    test_names: Vec<String>,
    skip_count: usize,
    assertions: Vec<Assertion>,
    /// The number of [`EARLY_EXIT`] matches in each test, in the order of `test_names`.
    early_exit_counts: Vec<usize>,
}

impl TestFile {
    fn parse(text: String) -> Self {
        let code = COMMENT.replace_all(&text, "");
        let test_names = TEST_DECLARATION
            .captures_iter(&code)
            .filter_map(|captures| Some(captures.iter().skip(1).flatten().next()?.as_str().replace('\\', "")))
            .collect();
        let skip_count = SKIP_MARKER.find_iter(&code).count();
        let offsets = Vec::from_iter(TEST_DECLARATION.find_iter(&code).map(|it| it.start()).chain([code.len()]));
        let bodies = offsets.array_windows().map(|[start, end]| &code[*start..*end]);
        let early_exit_counts = bodies.map(|body| EARLY_EXIT.find_iter(body).count()).collect();
        let assertions = list_assertions(&code);
        let code = code.into_owned();
        Self { text, code, test_names, skip_count, assertions, early_exit_counts }
    }

    fn count_early_exits(&self, test_name: &str) -> usize {
        let tests = self.test_names.iter().zip(&self.early_exit_counts);
        tests.filter(|(name, _)| *name == test_name).map(|(_, count)| count).sum()
    }

    /// Returns the assertions that `other` lacks, or has less often.
    fn subtract_assertions<'a>(&'a self, other: Option<&'a Self>) -> Vec<&'a Assertion> {
        let mut other_counts = BTreeMap::<&str, usize>::new();
        for assertion in other.iter().flat_map(|other| &other.assertions) {
            *other_counts.entry(&assertion.normalized).or_default() += 1;
        }
        let is_missing = |assertion: &&'a Assertion| {
            let count = other_counts.entry(&assertion.normalized).or_default();
            let is_missing = *count == 0;
            *count = count.saturating_sub(1);
            is_missing
        };
        self.assertions.iter().filter(is_missing).collect()
    }
}

/// An assertion in `added_assertions` has moved to another file.
fn describe_weakening(
    base: &TestFile,
    head: Option<&TestFile>,
    added_assertions: &BTreeSet<&String>,
) -> Option<String> {
    let mut lost_assertions = base.subtract_assertions(head);
    lost_assertions.retain(|assertion| !added_assertions.contains(&assertion.normalized));
    if let Some(assertion) = lost_assertions.first() {
        let source = truncate_first_line(&assertion.source, MAX_TEST_NAME_CHARS);
        return Some(format!("assertions changed or removed ({}), such as {source:?}", lost_assertions.len()));
    }
    let head = head?;
    let name = base.test_names.iter().find(|name| head.count_early_exits(name) > base.count_early_exits(name))?;
    Some(format!("the test {:?} returns early or catches errors", truncate_first_line(name, MAX_TEST_NAME_CHARS)))
}

/// Returns a line of `base` that `head_code`, the normalized code of all changed tests, lacks. Of an import only the
/// name of a project's module counts, since adding a test may add to it, and moving one changes its path.
fn find_removed_line<'a>(base: &'a TestFile, head_code: &str) -> Option<&'a str> {
    let is_removed = |line: &&str| {
        let code = line.split(" //").next().unwrap_or_default().trim().trim_end_matches(',');
        let required_code = match IMPORT.captures(code) {
            Some(groups) => groups.get(1).map_or("", |module_name| module_name.as_str()),
            None => code,
        };
        required_code.contains(char::is_alphanumeric) && !head_code.contains(&normalize_code(required_code))
    };
    base.code.lines().find(is_removed)
}

/// A snapshot is the expected value of an assertion. Adding one changes no other.
fn find_snapshot_changes(diff: &Diff<'_>, paths: &[&Path]) -> Result<Vec<ProtectedChange>> {
    let read_snapshots = |tree: &dyn FileTree, path: &Path| anyhow::Ok(tree.read_text(path)?.unwrap_or_default());
    let paths = Vec::from_iter(paths.iter().filter(|path| path.extension().is_some_and(|it| it == "snap")));
    let head_text = paths.iter().map(|path| read_snapshots(diff.head, path)).collect::<Result<String>>()?;
    let mut changes = Vec::new();
    for path in paths {
        let base_text = read_snapshots(diff.base, path)?;
        if base_text.split("\nexports[").skip(1).any(|snapshot| !head_text.contains(snapshot.trim_end())) {
            changes.push(create_change(path, ProtectionKind::Test, "a snapshot is changed or removed"));
        }
    }
    Ok(changes)
}

/// Reports on `paths` only. A test that moved to another changed file with the same selectors is not deleted.
pub(super) fn find_test_changes(diff: &Diff<'_>, paths: &[&Path]) -> Result<Vec<ProtectedChange>> {
    let mut versions = Vec::new();
    for path in diff.changed_paths.iter().copied().filter(|path| is_test_file(path)) {
        let base = diff.base.read_text(path)?.map(TestFile::parse);
        let head = diff.head.read_text(path)?.map(TestFile::parse);
        versions.push((path, base, head));
    }
    let mut added_names = BTreeSet::new();
    for (path, base, head) in &versions {
        let is_new = |name: &&String| base.as_ref().is_none_or(|base| !base.test_names.contains(name));
        let new_names = head.iter().flat_map(|head| &head.test_names).filter(is_new);
        added_names.extend(new_names.map(|name| (name, list_selectors(path))));
    }
    let added_assertions = versions
        .iter()
        .flat_map(|(_, base, head)| head.iter().flat_map(|head| head.subtract_assertions(base.as_ref())));
    let added_assertions = BTreeSet::from_iter(added_assertions.map(|assertion| &assertion.normalized));
    let base_texts = Vec::from_iter(versions.iter().filter_map(|(_, base, _)| Some(&base.as_ref()?.text)));
    let head_texts = Vec::from_iter(versions.iter().filter_map(|(.., head)| Some(&head.as_ref()?.text)));
    let head_code =
        String::from_iter(versions.iter().filter_map(|(.., head)| Some(normalize_code(&head.as_ref()?.code))));

    let mut changes = find_snapshot_changes(diff, paths)?;
    for (path, base, head) in versions.iter().filter(|(path, ..)| paths.contains(path)) {
        let mut report = |description: String| changes.push(create_change(path, ProtectionKind::Test, description));
        let base_skip_count = base.as_ref().map_or(0, |base| base.skip_count);
        let is_skipped =
            head.as_ref().is_some_and(|head| head.skip_count > base_skip_count && !base_texts.contains(&&head.text));
        if is_skipped {
            report("a test is skipped, or others are excluded by `only`".into());
        }
        let Some(base) = base else { continue };
        let selectors = list_selectors(path);
        let is_moved = |name: &String| added_names.contains(&(name, selectors.clone()));
        let mut deleted_names = Vec::from_iter(base.test_names.iter().filter(|name| !is_moved(name)));
        // One by one, since tests in different `describe` blocks may share a name.
        for name in head.iter().flat_map(|head| &head.test_names) {
            if let Some(index) = deleted_names.iter().position(|deleted| *deleted == name) {
                deleted_names.remove(index);
            }
        }
        if !deleted_names.is_empty() {
            let quote = |name: &&String| format!("{:?}", truncate_first_line(name, MAX_TEST_NAME_CHARS));
            let listed = Vec::from_iter(deleted_names.iter().take(MAX_LISTED_TESTS).map(quote)).join(", ");
            report(format!("tests deleted or renamed ({}): {listed}", deleted_names.len()));
        } else if head.is_none() && base.test_names.is_empty() && !head_texts.contains(&&base.text) {
            report("the test file is deleted".into());
        } else if let Some(description) = describe_weakening(base, head.as_ref(), &added_assertions) {
            report(description);
        } else if let Some(line) = find_removed_line(base, &head_code).filter(|_| !is_skipped) {
            report(format!(
                "code changed or removed, such as {:?}",
                truncate_first_line(line.trim(), MAX_TEST_NAME_CHARS)
            ));
        }
    }
    Ok(changes)
}
