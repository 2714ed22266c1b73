use std::io::{BufRead, BufReader, Write};

use serde_json::json;

use super::command::{Command, Condition};
use super::execution::{Execution, StepExecutor};
use super::export::Resolution;
use super::result::StepError;
use super::script::ScriptEngine;
use super::*;
use crate::screen::resolver::Target;
use crate::screen::tests::create_screen;
use crate::screen::{ElementSelector, Purpose};

struct Workspace(tempfile::TempDir);

impl Workspace {
    fn new(files: &[(&str, &str)]) -> Self {
        let workspace = Self(tempfile::tempdir().unwrap());
        files.iter().for_each(|(name, text)| workspace.write_file(name, text));
        workspace
    }

    fn write_file(&self, name: &str, text: &str) {
        let file = self.0.path().join(name);
        fs_err::create_dir_all(file.parent().unwrap()).unwrap();
        fs_err::write(file, text).unwrap();
    }

    fn load_flow(&self, name: &str) -> Result<Flow> {
        Flow::load(&self.0.path().join(name), Some(self.0.path()))
    }

    fn list_flow_names(&self) -> Vec<String> {
        let flows = discover_flows(self.0.path(), self.0.path()).unwrap();
        flows.into_iter().map(|entry| entry.flow.map_or_else(|_| "invalid".to_owned(), |flow| flow.name)).collect()
    }

    fn create_agent_flow(&self, steps: Value) -> Result<Flow> {
        Flow::from_agent_steps("a".into(), Vec::new(), serde_json::from_value(steps).unwrap(), self.0.path(), None)
    }
}

fn add_header(commands: &str) -> String {
    format!("appId: shop\n---\n{commands}")
}

fn load_commands(commands: &str) -> Result<Flow> {
    Workspace::new(&[("a.yaml", &add_header(commands))]).load_flow("a.yaml")
}

/// Records what is typed. Only the text "Home" is visible.
#[derive(Default)]
struct RecordingExecutor {
    typed_texts: Vec<String>,
}

impl StepExecutor for RecordingExecutor {
    fn get_platform(&self) -> Platform {
        Platform::Android
    }

    fn run_shorthand(&mut self, _: &str, step: &FlowStep) -> Result<()> {
        self.typed_texts.extend(step.r#type.clone());
        Ok(())
    }

    fn run_command(&mut self, command: Command, _: bool, copied_text: &mut Option<String>) -> Result<StepStatus> {
        match command.action {
            Action::InputText(text) => self.typed_texts.push(text),
            Action::SetClipboard(text) => *copied_text = Some(text),
            Action::Assert { condition, .. } => {
                anyhow::ensure!(self.check_screen(&condition)?, StepError::Assertion("it is false".into()))
            }
            Action::Back => {
                anyhow::bail!(execbro_drivers::metro::AppError("The app threw:\nError: a\n    at b.js:1".into()))
            }
            Action::HideKeyboard => anyhow::bail!("adb is gone"),
            _ => {}
        }
        Ok(StepStatus::Passed)
    }

    fn check_screen(&mut self, condition: &Condition) -> Result<bool> {
        let is_visible = |selector: &ElementSelector| selector.text.as_ref().unwrap().matches_text("Home");
        Ok(condition.visible.iter().all(is_visible) && !condition.not_visible.iter().any(is_visible))
    }

    fn record_script_run(&mut self) {}

    fn finish_step(&mut self) -> Result<()> {
        Ok(())
    }
}

fn run_flow(flow: &Flow) -> (Vec<String>, Vec<StepResult>, Option<FlowFailure>) {
    let mut executor = RecordingExecutor::default();
    let scripts = ScriptEngine::for_repository(Platform::Android, [("USER".to_owned(), "ann".to_owned())].into());
    let (steps, failure) = Execution::new(&mut executor, scripts).run("The flow", &flow.block);
    (executor.typed_texts, steps, failure)
}

#[test]
fn invalid_flows_name_the_file_line_and_step() {
    for (commands, expected) in [
        ("- back\n- tapOn:\n", "step 2 (a.yaml:4): `tapOn` needs a selector or a `point`"),
        ("- tapOn:\n  id: a\n", "step 1 (a.yaml:3): a step has one command, but this has `tapOn` and `id`"),
        (
            "- repeat:\n    times: 2\n    commands:\n      - eraseText: many\n",
            "step 1.1 (a.yaml:6): `charactersToErase` must be",
        ),
        ("- repeat: {commands: [back]}", "`repeat` never ends"),
        ("- tapOn: {point: '150%,5%'}", "`point` must be a point"),
        ("- runFlow: b.yaml", "step 1 (a.yaml:3): cannot read b.yaml"),
        ("- runFlow: a.yaml", "the subflows form a cycle: a.yaml -> a.yaml"),
        ("- runScript: /etc/hosts", "/etc/hosts is outside the repository"),
        ("- back\n- tapOn: 'a\n", "a.yaml:4:"),
        ("tapOn: a", "a.yaml:3: expected a list of commands"),
    ] {
        let message = format!("{:#}", load_commands(commands).unwrap_err());
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn exponentially_many_subflows_are_refused() {
    let workspace = Workspace::new(&[("15.yaml", &add_header("- back"))]);
    for level in 0..15 {
        workspace
            .write_file(&format!("{level}.yaml"), &add_header(&format!("- runFlow: {}.yaml\n", level + 1).repeat(9)));
    }
    assert!(workspace.load_flow("0.yaml").unwrap_err().to_string().contains("limit of 5000 steps"));
}

#[test]
fn unsupported_features_are_listed_by_name_and_platform() {
    let commands = "\
- setLocation: {latitude: 1, longitude: 2}
- addMedia: [a.png]
- tapOn: {css: .a}
- assertVisible: {text: a, below: {traits: square}}
- launchApp: {arguments: {a: 1}}
- launchApp: com.apple.Preferences
- assertVisible: (?!a).*
- inputText: ${faker.name().firstName()}
- pressKey: Volume Up
- runFlow: {when: {platform: iOS}, commands: [clearKeychain]}
- launchApp: shop
";
    let flow = load_commands(commands).unwrap();
    let everywhere = [
        "a.yaml:3: `setLocation`",
        "a.yaml:4: `addMedia`",
        "a.yaml:5: `css` in `tapOn`",
        "a.yaml:6: `traits` in `below`",
        "a.yaml:7: `arguments` in `launchApp`",
        "a.yaml:8: `launchApp` of another app (com.apple.Preferences)",
        "a.yaml:9: `(?!` in a regular expression",
        "a.yaml:10: `faker` in JavaScript",
    ];
    assert_eq!(flow.list_unsupported(Platform::Android), everywhere);
    assert_eq!(flow.list_unsupported(Platform::Web)[8..], ["a.yaml:11: `pressKey: volume up` on web"]);
    assert!(flow.list_unsupported(Platform::Ios)[9].starts_with("a.yaml:12: `clearKeychain` on ios"));
}

#[test]
fn scalars_keep_their_spelling_with_a_bom_and_crlf() {
    let text = "\u{feff}# A comment\r\n---\r\nappId: a\r\n---\r\n- inputText: 1.10\r\n- inputText: 007\r\n- inputText: No\r\n- inputText: 5\r\n- inputText: \\${USER}\r\n";
    let (typed_texts, steps, _) = run_flow(&Workspace::new(&[("a.yml", text)]).load_flow("a.yml").unwrap());
    assert_eq!(typed_texts, ["1.10", "007", "No", "5", "${USER}"]);
    assert_eq!(steps[1].location.as_deref(), Some("a.yml:6"));
}

#[test]
fn hooks_conditions_loops_and_variables_follow_maestro() {
    let main = "\
appId: shop
env: {GREETING: 'hello ${USER}', COUNT: 2}
onFlowStart: [inputText: start]
onFlowComplete: [inputText: complete]
---
- runFlow: {file: shared/b.yaml, env: {USER: bob}}
- inputText: ${USER}
- runFlow: {when: {platform: iOS}, commands: [inputText: ios]}
- runFlow: {when: {visible: Ho.*, notVisible: Cart, true: yes}, commands: [inputText: visible]}
- repeat: {times: '${COUNT}', commands: [inputText: again]}
- assertVisible: {text: Cart, optional: true}
- retry: {maxRetries: 9, commands: [inputText: attempt, assertVisible: Cart]}
- inputText: unreached
";
    let workspace =
        Workspace::new(&[("a.yaml", main), ("shared/b.yaml", &add_header("- inputText: ${GREETING}, ${USER}"))]);
    let (typed_texts, steps, failure) = run_flow(&workspace.load_flow("a.yaml").unwrap());
    let expected = "start|hello ann, bob|ann|visible|again|again|attempt|attempt|attempt|attempt|complete";
    assert_eq!(typed_texts.join("|"), expected);
    let list_numbers =
        |status| Vec::from_iter(steps.iter().filter(|step| step.status == status).map(|step| step.number.as_str()));
    assert_eq!(list_numbers(StepStatus::Skipped), ["3"]);
    assert_eq!(list_numbers(StepStatus::Warned), ["6", "7.2", "7.2", "7.2"]);
    assert_eq!(list_numbers(StepStatus::Failed), ["7", "7.2"]);
    let expected =
        "The flow failed at step 7.2 (a.yaml:12), assertVisible: \"Cart\": it is false\nSkipped on android: step 3.";
    assert_eq!(failure.unwrap().message, expected);
}

#[test]
fn failures_have_a_kind_and_a_stable_signature() {
    let get_failure = |commands: &str| run_flow(&load_commands(commands).unwrap()).2.unwrap();
    let assertion = get_failure("- assertVisible: Cart");
    assert_eq!(assertion.kind, FailureKind::Assertion);
    assert_eq!(assertion.signature, get_failure("\n\n- assertVisible: Cart").signature);
    assert_ne!(assertion.signature, get_failure("- scroll\n- assertVisible: Cart").signature);
    // Neither `optional` nor `retry` hides a crash or a broken device.
    let crash = get_failure("- retry: {commands: [back: {optional: true}]}");
    assert_eq!((crash.kind, crash.signature.as_str()), (FailureKind::AppCrash, "The app threw: Error: a"));
    assert_eq!(get_failure("- hideKeyboard: {optional: true}").kind, FailureKind::Infrastructure);
    assert_eq!(get_failure("- eraseText: ${USER}").kind, FailureKind::Flow);
    let endless = get_failure("- repeat: {while: {true: yes}, commands: []}");
    assert!(endless.message.contains("limit of 1000 iterations"), "{}", endless.message);
    let nested = get_failure("- repeat: {times: 999, commands: [repeat: {times: 999, commands: [pasteText]}]}");
    assert!(nested.message.contains("limit of 10000 steps"), "{}", nested.message);
}

#[test]
fn scripts_share_output_and_can_make_http_requests() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let server = std::thread::spawn(move || {
        let (mut stream, _) = listener.accept().unwrap();
        let lines = BufReader::new(&stream).lines().map(Result::unwrap).take_while(|line| !line.is_empty());
        let head = Vec::from_iter(lines).join("\n");
        stream.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 8\r\n\r\n{\"id\":7}").unwrap();
        head
    });
    let commands = format!(
        "\
- runScript: {{file: a.js, env: {{API: 'http://{address}'}}}}
- evalScript: ${{output.count = 0}}
- repeat: {{while: {{true: '${{output.count < 2}}'}}, commands: [evalScript: '${{output.count++}}']}}
- setClipboard: copied
- inputText: ${{output.user.id}} ${{output.count}} ${{API || 'unset'}} ${{maestro.platform}} ${{maestro.copiedText}}
- assertTrue: ${{output.count == 3}}
"
    );
    let script = "const response = http.get(API + '/user', {headers: {Name: USER}});\nconsole.log('a');\noutput.user = json(response.body);";
    let workspace = Workspace::new(&[("a.yaml", &add_header(&commands)), ("a.js", script)]);
    let (typed_texts, _, failure) = run_flow(&workspace.load_flow("a.yaml").unwrap());
    let message = failure.unwrap().message;
    assert!(message.ends_with("the condition evaluated to \"false\""), "{message}");
    assert_eq!(typed_texts, ["7 2 unset android copied"]);
    assert!(server.join().unwrap().contains("name: ann"));
}

#[test]
fn scripts_have_only_maestros_globals_and_a_timeout() {
    let mut engine = ScriptEngine::for_agent(Platform::Web, [("PIN".to_owned(), "4711".to_owned())].into());
    let globals = "${[typeof process, typeof require, typeof fetch, typeof PATH, typeof PIN]}";
    assert_eq!(engine.interpolate_text(globals).unwrap(), ["undefined"; 5].join(","));
    assert_eq!(engine.interpolate_text("[secret:PIN] ${'[secr' + 'et:PIN]'}").unwrap(), "4711 [secret:PIN]");
    let error = engine.interpolate_text("${http.get('')}").unwrap_err();
    assert!(error.to_string().contains("cannot make HTTP requests"), "{error}");
    engine.timeout = Duration::from_millis(100);
    assert_eq!(FailureKind::from_error(&engine.evaluate("for (;;);", "a.js").unwrap_err()), FailureKind::Flow);
}

#[test]
fn fingerprint_covers_subflows_and_scripts_but_not_the_directory() {
    let main = add_header("- runFlow: b.yaml");
    let subflow = add_header("- runScript: c.js");
    let get_fingerprint = |script: &str| {
        Workspace::new(&[("a.yaml", &main), ("b.yaml", &subflow), ("c.js", script)])
            .load_flow("a.yaml")
            .unwrap()
            .fingerprint
    };
    assert_eq!(get_fingerprint("1"), get_fingerprint("1"));
    assert_ne!(get_fingerprint("1"), get_fingerprint("2"));
}

#[test]
fn workspace_selects_flows_by_layout_globs_and_tags() {
    let plain = add_header("- back");
    let workspace = Workspace::new(&[
        ("flows/a.yaml", &add_header("- runFlow: parts/login.yaml")),
        ("flows/b.yml", "appId: a\ntags: [slow]\n---\n- back"),
        ("flows/parts/login.yaml", &plain),
        ("shared/unused.yaml", &plain),
        ("config.yaml", "platform: [ios]"),
        ("ci.yaml", "includeTags: [slow]"),
    ]);
    assert_eq!(workspace.list_flow_names(), ["a", "b"]);
    workspace.write_file("top.yaml", "- back");
    assert_eq!(workspace.list_flow_names(), ["invalid"]);
    workspace.write_file("config.yaml", "flows: ['**/*', '!shared/*']\nexecutionOrder: {flowsOrder: [login]}");
    assert_eq!(workspace.list_flow_names(), ["login", "a", "b"]);
    workspace.write_file("config.yaml", "flows: flows/*\nexcludeTags: slow");
    assert_eq!(workspace.list_flow_names(), ["a"]);
    workspace.write_file("config.yaml", "flows: flows/*\nincludeTags: [slow]");
    assert_eq!(workspace.list_flow_names(), ["b"]);
}

#[test]
fn agent_flow_needs_a_final_assertion_and_no_secrets() {
    let workspace = Workspace::new(&[("secret.yaml", &add_header("- inputText: '[secret:A]'"))]);
    for (last_step, expected) in [
        (json!({"tap": "a"}), "its last step must be expect"),
        (json!({"assertVisible": {"text": "a", "optional": true}}), "its last step"),
        (json!({"extendedWaitUntil": {"visible": {"text": "a", "optional": "true"}}}), "its last step"),
        (json!({"assertVisible": ".*"}), "its last step"),
        (json!({"assertTrue": "${true}"}), "its last step"),
        (json!({"runFlow": {"when": {"visible": "a"}, "commands": [{"expect": "a"}]}}), "its last step"),
        (json!({"assertVisible": "${'[secret:A]'}"}), "only the Repo's signIn"),
        (json!({"runFlow": "secret.yaml"}), "only the Repo's signIn"),
        (json!({"runFlow": "/etc/hosts"}), "outside the repository"),
        (json!({"runScript": "a.js"}), "cannot use runScript"),
        (json!({"travel": {}}), "step 2: `travel`"),
        (json!({"type": "a"}), "step 2: `type` and `into` go together"),
    ] {
        let message = workspace.create_agent_flow(json!(["back", last_step])).unwrap_err().to_string();
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn agent_flow_is_stored_with_its_subflows() {
    let workspace = Workspace::new(&[
        ("shared/a.yaml", "appId: a\nenv: {B: b}\n---\n- runFlow: b.yaml"),
        ("shared/b.yaml", &add_header("- inputText: ${A}${B}")),
    ]);
    let steps = json!([
        {"runFlow": {"file": "shared/a.yaml", "env": {"A": "a"}}},
        {"repeat": {"times": 2, "commands": [{"type": "${A}", "into": "name"}]}},
        {"assertVisible": "Home"},
    ]);
    let flow = workspace.create_agent_flow(steps).unwrap();
    let restored = Workspace::new(&[("a.json", &flow.to_json().unwrap().to_string())]).load_flow("a.json").unwrap();
    assert_eq!(restored.fingerprint, flow.fingerprint);
    assert_eq!(run_flow(&restored).0, ["ab", "${A}", "${A}"]);
}

#[test]
fn export_spells_out_how_each_target_was_found() {
    let screen = create_screen(json!([
        {"kind": "text", "text": "Sign in"},
        {"kind": "button", "text": "Sign in"},
        {"kind": "input", "testID": "note.input", "value": "old"},
        {"kind": "text", "text": "Total: $5 (net)"},
    ]));
    let steps = json!([
        {"tap": "sign in"}, {"type": "${a} [secret:PIN]", "into": "note.input"}, {"expect": "$5 (net)"},
        {"launchApp": {}}, {"expectNo": "Hi [secret:USER]"},
    ]);
    let flow = Flow::from_stored(serde_json::from_value(json!({"name": "a", "steps": steps})).unwrap()).unwrap();
    let targets = [("sign in", Purpose::Tap, 1), ("note.input", Purpose::Type, 2), ("$5 (net)", Purpose::Read, 3)];
    let resolutions = targets.map(|(text, purpose, id)| {
        let target = Target { screen: screen.clone(), view: screen.views[id].clone(), option_index: None };
        (id.to_string(), Resolution::from_target(text, purpose, &screen, &target).unwrap())
    });
    let result = FlowResult {
        outcome: FlowOutcome::Passed,
        steps: Vec::new(),
        screenshots: Vec::new(),
        resolutions: resolutions.into(),
    };
    let yaml = flow.export_maestro(Some("com.shop"), &result).unwrap();
    let documents = execbro_resources::files::parse_located_documents(&yaml).unwrap();
    assert_eq!(documents[0].to_json(), json!({"appId": "com.shop", "name": "a"}));
    let expected = json!([
        "launchApp",
        {"tapOn": {"text": "sign in", "index": 1}},
        {"tapOn": {"id": r"note\.input"}}, "eraseText", {"inputText": r"\${a} ${PIN}"},
        {"assertVisible": r".*\$5 \(net\).*"},
        "launchApp",
        {"assertNotVisible": {"id": r"Hi \Q${USER}\E"}}, {"assertNotVisible": r".*\bHi \Q${USER}\E.*"},
    ]);
    assert_eq!(documents[1].to_json(), expected);
    let unresolved = flow.export_maestro(None, &FlowResult { resolutions: BTreeMap::new(), ..result }).unwrap();
    for text in [yaml, unresolved] {
        assert!(
            Workspace::new(&[("a.yaml", &text)])
                .load_flow("a.yaml")
                .unwrap()
                .list_unsupported(Platform::Web)
                .is_empty()
        );
    }
}

#[test]
fn selectors_follow_maestros_rules() {
    let screen = create_screen(json!([
        {"kind": "text", "text": "Add"},
        {"testID": "app:id/row", "frame": [0, 20, 100, 60]},
        {"kind": "button", "parent": 1, "testID": "add", "disabled": true},
        {"kind": "text", "parent": 2, "text": "Add"},
        {"kind": "text", "text": "116 items\nleft"},
        {"kind": "input", "placeholder": "Name", "value": "C++ (Ann", "focused": true},
        {"kind": "switch", "label": "Sound", "value": "true", "checked": true},
        {"kind": "text", "text": "Covered", "hiddenReason": "covered"},
        {"kind": "text", "text": "Below", "hiddenReason": "clipped", "canScrollTo": true},
        {"kind": "text", "text": "Hello\u{a0}Expo"},
    ]));
    for (selector, expected_id) in [
        (json!("Hello Expo"), Some(9)),
        (json!("add"), Some(3)),
        (json!({"text": "Add", "index": 0}), Some(0)),
        (json!({"text": "Add", "index": -1}), Some(3)),
        (json!({"text": "Add", "index": 2}), None),
        (json!({"text": "Add", "enabled": true}), Some(0)),
        (json!({"id": "add", "text": "Add"}), Some(2)),
        (json!({"id": "add", "text": "Name"}), None),
        (json!({"id": "row"}), Some(1)),
        (json!({"id": "ro"}), None),
        (json!("6 items.*"), None),
        (json!("116 items"), None),
        (json!("116 ITEMS left"), Some(4)),
        (json!(r"\d+ items.*|other"), Some(4)),
        (json!("c++ (ann"), Some(5)),
        (json!(r"\QC++ (\E.*"), Some(5)),
        (json!({"text": "Name", "focused": true}), Some(5)),
        (json!({"checked": true}), Some(6)),
        (json!("true"), None),
        (json!("Covered"), None),
        (json!("Below"), None),
        (json!({"text": "Add", "above": {"id": "row"}}), Some(0)),
        (json!({"text": "Add", "below": "Name"}), None),
        (json!({"text": "Add", "childOf": {"id": "row"}, "index": 0}), Some(3)),
        (json!({"containsChild": {"id": "add"}}), Some(1)),
        (json!({"id": "row", "containsDescendants": ["Add", "Name"]}), None),
    ] {
        let matches = screen.find_elements(&fields::parse_selector("tapOn", &selector).unwrap());
        assert_eq!(matches.first().map(|view| view.id), expected_id, "{selector}");
    }
}
