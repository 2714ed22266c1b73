use std::path::{Path, PathBuf};

use super::*;
use crate::{FileContext, Manifest, TaskSpec};

struct FakeFileContext;

impl FileContext for FakeFileContext {
    fn resolve_path(&self, path: &Path) -> PathBuf {
        Path::new("/folder").join(path)
    }

    fn read(&self, path: &Path) -> Result<Vec<u8>, String> {
        if path == Path::new("p.txt") { Ok(b"From a file".to_vec()) } else { Err("no such file".into()) }
    }
}

const TASK: &str =
    "apiVersion: execbro.dev/v1alpha1\nkind: Task\nmetadata:\n  name: a\nspec:\n  repo: shop\n  prompt: Do it\n";

fn read(name: &str, text: &str) -> Result<Vec<Manifest>, ParseError> {
    parse_manifests(Path::new(name), &decode_text(text.as_bytes()).unwrap(), &FakeFileContext)
}

fn apply_patch(name: &str, text: &str, patch: &str) -> String {
    let mut document = read(name, text).unwrap().pop().unwrap().to_document();
    json_patch::merge(&mut document, &parse_value(patch).unwrap());
    let new = read("a.json", &document.to_string()).unwrap().remove(0);
    let changes = Rewrite::from([(new.key.clone(), Some(new.clone()))]);
    let edited = rewrite_file(Path::new(name), text, &changes, &FakeFileContext).unwrap().unwrap();
    assert_eq!(read(name, &edited).unwrap().pop(), Some(new), "{edited}");
    edited
}

#[test]
fn equivalent_encodings_parse_to_same_object() {
    let expected = read("a.yaml", TASK).unwrap();
    let json = r#"{"apiVersion":"execbro.dev/v1alpha1","kind":"Task","metadata":{"name":"a"},
	"spec":{"prompt":"Do it","repo":"shop","eager":false}}"#;
    for (name, text) in [
        ("a.YML", format!("\u{feff}{}", TASK.replace('\n', "\r\n"))),
        ("a.yaml", format!("# note\n---\n---\n{TASK}---\n# nothing\n")),
        ("a.json", json.to_owned()),
        ("a.json", format!(r#"{{"apiVersion": "v1", "kind": "List", "items": [{json}]}}"#)),
        ("a.yaml", TASK.replace('\n', "\r")),
        ("a.yaml", format!("%YAML 1.2\n---\n{TASK}...\n")),
        ("Á.MD", "\n--- \nrepo: shop\n---\nDo it".to_owned()),
        ("A.md", "---\r\nrepo: shop\r\n---\r\n\r\nDo it\r\n".to_owned()),
    ] {
        assert_eq!(read(name, &text), Ok(expected.clone()), "{text}");
    }
}

#[test]
fn errors_report_line_and_cause() {
    for (from, to, expected) in [
        ("prompt:", "promt:", "15:3: unknown field `promt`; did you mean `prompt`?"),
        ("kind: Task", "kind: task", "10:1: unknown kind `task`; did you mean `Task`?"),
        ("Do it", "''", "15:1: task/a: the prompt is empty"),
        ("prompt: Do it", "promptFile: gone.md", "15:1: task/a: spec.promptFile: no such file"),
        ("name: a", "name: ../a", "12:1: \"../a\" is not a valid name"),
        ("Do it", "x\n  agent: {session: x}", "16:1: task/a: spec.agent.session is not"),
        ("Do it", "x\n  timeout: 5", "is not a length of time"),
        ("Do it", "x\n  review: plan", "`review` must be a list, as in `review: [one, another]`"),
        ("Do it", "Fix: the cart", "needs quotes around it"),
        ("name: a", "name: first", "12:1: task/first appears twice"),
    ] {
        let text = format!("{}---\n{}", TASK.replace("name: a", "name: first"), TASK.replace(from, to));
        let error = read("a.yaml", &text).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn edge_case_prompts_round_trip() {
    for prompt in ["no", "1.10", " lead\n---\n\ttab: x\n\n", "a\r\nb", "# é\u{1b}[0m\u{85}", &"long word ".repeat(99)]
    {
        let spec = TaskSpec { repo: "123".into(), prompt: Some(prompt.into()), ..TaskSpec::default() };
        let manifest = Manifest::new("0123", &spec).unwrap();
        for (name, format) in [("a.yaml", Format::Yaml), ("a.json", Format::Json)] {
            assert_eq!(
                read(name, &render_document(&manifest.to_document(), format).unwrap()),
                Ok(vec![manifest.clone()]),
                "{name}"
            );
        }
    }
}

#[test]
fn boolean_patch_preserves_comments_and_other_documents() {
    let target_document = TASK.replace("prompt: Do it", "promptFile: p.txt # why");
    let other = format!("# other\n{}", TASK.replace("name: a", "name: b"));
    for (name, text) in
        [("a.yaml", format!("{other}---\n{target_document}")), ("a.md", "---\nrepo: shop # why\n---\nDo it\n".into())]
    {
        let edited = apply_patch(name, &text, "spec: {suspend: true}");
        assert_eq!(edited.replace("  suspend: true\n", "").replace("suspend: true\n", ""), text);
        assert_eq!(apply_patch(name, &edited, "spec: {suspend: null}"), edited.replace("true", "false"));
    }
}

#[test]
fn field_patch_preserves_comment_positions() {
    let block = "# top\napiVersion: execbro.dev/v1alpha1\nkind: Task\nmetadata:\n  name: a # named\n  labels:\n    team: x # ours\nspec:\n  # above\n  repo: shop # which\n  prompt: |\n    Do it\n  agent:\n    model: big # costly\n  timeout: 1h # long\n# end\n";
    let flow = "# top\napiVersion: execbro.dev/v1alpha1\nkind: Task\nmetadata: {name: a} # named\nspec: {repo: shop, prompt: Do it, agent: {model: big}} # which\n";
    let markdown = "---\nrepo: shop # which\n# above\nagent: {model: big} # costly\n---\n\nDo it\n";
    for (name, text) in [("a.yaml", block), ("a.yaml", flow), ("a.md", markdown)] {
        for patch in [
            "spec: {timeout: 5m}",
            "spec: {budgetUsd: 1.5}",
            "spec: {title: 'no: #1, [really]'}",
            r#"spec: {prompt: "Two\n\n  lines # here"}"#,
            "spec: {agent: {model: '123', allowDomains: [a.test, b.test]}}",
            "spec: {devices: [{platform: ios}, {platform: web, deviceId: x}]}",
            "metadata: {labels: {team: 'true', a.test/b: c}, annotations: {note: hi}}",
        ] {
            let edited = apply_patch(name, text, patch);
            for line in text.lines().filter(|line| line.contains('#')) {
                let (code, comment) = line.split_once('#').unwrap();
                let start = code.split_inclusive(':').next().unwrap_or_default();
                let is_same_line = |other: &str| other.starts_with(start) && other.ends_with(&format!("#{comment}"));
                assert!(edited.lines().any(is_same_line), "{patch} moved {line:?}:\n{edited}");
            }
        }
    }
}

#[test]
fn patch_preserves_prompt_file_unless_prompt_changes() {
    let json = r#"{"apiVersion":"execbro.dev/v1alpha1","kind":"Task","metadata":{"name":"a"},"spec":{"promptFile":"p.txt","repo":"shop"}}"#;
    for (name, text) in [("a.json", json), ("a.md", "---\nrepo: shop\npromptFile: p.txt\n---\n")] {
        assert!(apply_patch(name, text, "spec: {suspend: true}").contains("p.txt"));
        assert!(!apply_patch(name, text, "spec: {prompt: New}").contains("p.txt"));
    }
}

#[test]
fn patching_aliased_value_preserves_comments() {
    let text = TASK.replace("repo: shop", "repo: &word shop # why\n  title: *word");
    assert!(apply_patch("a.yaml", &text, "spec: {repo: other}").contains("# why"));
}

#[test]
fn removing_object_preserves_other_documents() {
    let other = TASK.replace("name: a", "name: b");
    let changes = Rewrite::from([(read("a.yaml", TASK).unwrap().remove(0).key, None)]);
    let remove = |text: &str| rewrite_file(Path::new("a.yaml"), text, &changes, &FakeFileContext);
    assert_eq!(remove(&format!("{other}---\n{TASK}")), Ok(Some(other)));
    assert_eq!(remove(TASK), Ok(None));
}

#[test]
fn large_change_replaces_document_and_keeps_comments() {
    let format_labels =
        |value| format!("{{{}}}", String::from_iter((0..500).map(|index| format!("l{index}: {value}, "))));
    let text = TASK.replace("name: a\n", &format!("name: a # mine\n  labels: {}\n", format_labels("old")));
    let edited = apply_patch("a.yaml", &text, &format!("metadata: {{labels: {}}}", format_labels("new")));
    assert!(edited.starts_with("# mine\n"), "{edited:.100}");
}

#[test]
fn exceeded_limit_is_named_in_error() {
    let levels = (1..12).map(|level| format!("  l{level}: &l{level} [{}]\n", format!("*l{},", level - 1).repeat(9)));
    let long_scalar = "x".repeat(1 << 20);
    for (status, expected) in [
        (format!("  l0: &l0 [x]\n{}", String::from_iter(levels)), "aliases expand to more than the limit"),
        (format!("  a: &a {long_scalar}\n  b: [{}]", "*a,".repeat(5000)), "aliases expand to more than the limit"),
        (format!("  a: {}{}", "[".repeat(40), "]".repeat(40)), "nested deeper than the limit of 32"),
        (format!("  a: [{}]", "x,".repeat(MAX_OBJECT_VALUES)), "more than the limit of 200000 keys and values"),
        (format!("  a: {}", "[".repeat(1_000_000)), "nested deeper than the limit of 32"),
    ] {
        let error = read("a.yaml", &format!("{TASK}status:\n{status}\n")).unwrap_err().to_string();
        assert!(error.contains(expected), "{error:.300}");
    }
}

#[test]
fn temporary_files_are_not_resources() {
    for name in [
        ".a.yaml.swp",
        "a.yaml~",
        "#a.yaml#",
        ".#a.yaml",
        "~$a.md",
        "a.yaml.bak",
        "a.yaml.orig",
        "ReadMe.md",
        "a.sync-conflict-20270101-A.yaml",
        "a (Sam's conflicted copy 2027-01-01).md",
        "a_LOCAL_123.yaml",
        "4913",
        "sedX1b2c3",
    ] {
        assert!(!is_resource(Path::new(name)), "{name}");
    }
    for name in ["a.YML", "Fix the Café.md", "use_local_2.md"] {
        assert!(is_resource(Path::new(name)), "{name}");
    }
}

fn parse_task_spec(name: &str, text: &str) -> TaskSpec {
    serde_json::from_value(read(name, text).unwrap()[0].to_document()["spec"].take()).unwrap()
}

#[test]
fn list_items_preserve_scalar_text() {
    for scalar in ["1.10", "2.0", "1e3", "0x1F", "007", "1_000", "true", "123456789012345678901234567890"] {
        let task =
            format!("{TASK}  title: é\n  baseBranch: {scalar}\n  priority: -3\n  budgetUsd: 1.50\n  eager: true\n");
        let list = format!("kind: List\nitems:\n- {}", task.replace('\n', "\n  "));
        assert_eq!(parse_task_spec("a.yaml", &list).base_branch.as_deref(), Some(scalar));
        assert_eq!(read("a.yaml", &list), read("a.yaml", &task));
    }
    let task = TASK.replace("Do it", r#""a\e[1m \x7f \u0085 \u2028 \uFEFF 😀\n\tb""#);
    let list = format!("kind: List\nitems:\n- {}", task.replace('\n', "\n  "));
    assert_eq!(read("a.yaml", &list), read("a.yaml", &task));
}

#[test]
fn title_preserves_text_and_strips_escape_codes() {
    for (field, expected) in [
        (r##"title: "#123 crash""##, "#123 crash"),
        (r##"title: "# of items is wrong""##, "# of items is wrong"),
        (r#"title: "\e[31mRed\e[0m\tbutton""#, "Red button"),
    ] {
        assert_eq!(parse_task_spec("a.yaml", &format!("{TASK}  {field}\n")).title(), expected);
    }
    for (prompt, expected) in [("## Fix the cart", "Fix the cart"), ("#123 crash", "#123 crash"), ("#\nFix", "Fix")] {
        assert_eq!(parse_task_spec("a.md", &format!("---\nrepo: shop\n---\n{prompt}")).title(), expected);
    }
}

#[test]
fn ambiguous_values_are_rejected() {
    let list = format!("kind: List\nitems:\n- {}", TASK.replace('\n', "\n  "));
    for (name, text) in [
        ("a.yaml", TASK.replace("Do it", "Fix issue #123 in the cart")),
        ("a.yaml", TASK.replace("Do it", "Écris le bouton\n    en #ff0000")),
        ("a.yaml", list.replace("Do it", "Fix issue #123")),
        ("a.yaml", format!("{TASK}  title: #123 crash\n")),
        ("a.md", "---\nrepo: shop\ntitle: Order #12\n---\nDo it".to_owned()),
        ("a.yaml", format!("{TASK}  timeout: 1M\n")),
        ("a.yaml", format!("{TASK}  timeout: 1h 30M\n")),
    ] {
        let result = read(name, &text);
        assert!(result.as_ref().is_err_and(|error| error.message.contains("is ambiguous")), "{text}: {result:?}");
    }
}

#[test]
fn unambiguous_comments_are_accepted() {
    for (value, expected) in [
        ("Do it # later", "Do it"),
        ("'Fix #1' #later", "Fix #1"),
        ("Use C#", "Use C#"),
        ("|\n    title: a #1\n#later", "title: a #1\n"),
        (">-\n    Fix #1\n  #later", "Fix #1"),
        ("Do it\n  #title: x\n  timeout: 1m #short\n  agent:\n    type: codex #cheap", "Do it"),
    ] {
        assert_eq!(parse_task_spec("a.yaml", &TASK.replace("Do it", value)).prompt(), expected);
    }
}
