//! Reports, notifications and templates.

use std::path::Path;
use std::process::Stdio;

use execbro_drivers::{tree, web};
use execbro_resources::Phase;
use serde_json::{Value, json};
use tiny_http::{Header, Response, Server};

use crate::support::*;

const REPORT_FILES: [&str; 6] =
    ["outcome.json", "task-report.md", "transcript.jsonl", "analysis.json", "report.md", "filmstrip.html"];
const MARKUP: &str = "<img src=x onerror=\"document.title='run'\"> [a](javascript:x)";

/// Opens `page` in Chromium, with the files in `directory` beside it, and returns the path that it requests under
/// /result/.
fn evaluate_in_browser(env: &TestEnvironment, directory: &Path, page: &str) -> String {
    let server = Server::http("127.0.0.1:0").unwrap();
    let template = web::build_browser_command(&web::find_browser(None).unwrap(), &env.root.join("viewer"), true);
    let mut command = env.create_command(template.get_program());
    command
        .args(template.get_args().filter(|argument| *argument != "about:blank"))
        .arg(format!("http://{}/", server.server_addr()));
    let mut browser = command.stderr(Stdio::null()).spawn().unwrap();
    let result = loop {
        let request = server.recv_timeout(std::time::Duration::from_mins(5)).unwrap().expect("the page never answered");
        let name = request.url()[1..].to_owned();
        if let Some(result) = name.strip_prefix("result/") {
            break percent_encoding::percent_decode_str(result).decode_utf8_lossy().into_owned();
        }
        let kind = [(".mp4", "video/mp4"), (".vtt", "text/vtt")]
            .into_iter()
            .find(|(extension, _)| name.ends_with(extension))
            .map_or("text/html", |(_, kind)| kind);
        let body = if name.is_empty() { page.into() } else { std::fs::read(directory.join(name)).unwrap_or_default() };
        let _ =
            request.respond(Response::from_data(body).with_header(Header::from_bytes("content-type", kind).unwrap()));
    };
    browser.kill().and_then(|()| browser.wait()).unwrap();
    result
}

#[test]
fn session_produces_complete_redacted_report() {
    let mut env = TestEnvironment::new();
    let model = env.start_model(json!([
        Model::call_bash("echo API_KEY=planted-secret; false"),
        Model::call_mcp_tool("claude", "execbro", "verdict", json!({"verdict": "proceed", "text": "Paint the header."})),
        Model::call_mcp_tool("claude", "execbro", "provision", json!({})),
        Model::call_bash(&set_accent_color_script("#c2185b")),
        Model::call_mcp_tool("claude", "execbro", "provision", json!({})),
        {"text": format!("Painted, with planted-secret. {MARKUP}")},
    ]));
    model.set_summary(&format!("# Verified: no\nThe header is magenta. {MARKUP}"));
    let repo = env.create_example_repo(json!({}));
    env.enable_recordings();
    write_file(&repo.path.join(".git/info/exclude"), ".env\n");
    write_file(&repo.path.join(".env"), "API_KEY=planted-secret\n");
    env.start_controller();
    env.apply_claude_task("a", json!({"title": "Make the header magenta"}));
    assert_eq!(env.wait_for_success("a").warnings, [""; 0]);

    let directory = env.home().report("a");
    let report = env.read_report("a");
    tree::remove(Path::new(concat!(env!("CARGO_TARGET_TMPDIR"), "/report"))).unwrap();
    tree::copy(&directory, Path::new(concat!(env!("CARGO_TARGET_TMPDIR"), "/report"))).unwrap();
    let order = [
        "**Succeeded** (Launched)",
        "- Verified: yes",
        "proof-browser.png",
        "## Changes",
        "- Cost: $",
        "Where the time went: ",
        "> Verified: no",
        "Paint the header.",
    ];
    assert!(order.map(|part| report.find(part).unwrap_or_else(|| panic!("no {part} in {report}"))).is_sorted());
    assert_contains(&report, "> The header is magenta. \\<img");
    assert_eq!(env.run_shell(&directory, "grep -rl planted-secret . || true"), "");
    for request in model.get_summary_requests() {
        assert!(
            request["tools"].as_array().is_none_or(Vec::is_empty) && !request.to_string().contains("planted-secret")
        );
    }
    let analysis: Value = serde_json::from_str(&read_file(directory.join("analysis.json"))).unwrap();
    assert_eq!([&analysis["toolCalls"], &analysis["toolErrors"], &analysis["screenshots"]], [6, 1, 2]);
    assert_contains(&read_file(directory.join("report.md")), "| mcp__execbro__provision | 2 | 0 |");

    let page = r#"<iframe src=filmstrip.html width=390></iframe>
        <video muted autoplay src=session-browser-1.mp4><track default kind=chapters src=session-browser-1.chapters.vtt></video>
        <script>onload = () => { const [video, strip] = [document.querySelector("video"), frames[0].document];
          video.playbackRate = 4; video.loop = true;
          video.ontimeupdate = () => video.currentTime > 0.4 && video.textTracks[0].cues?.length && fetch("/result/" + encodeURIComponent(JSON.stringify([
            video.videoWidth, [...video.textTracks[0].cues].slice(0, 3).map((cue) => cue.text.split(" ")[0]),
            strip.title, [...strip.images].map((image) => image.naturalWidth > 0), strip.documentElement.scrollWidth <= 390, strip.body.innerText.includes("<img src=x"),
          ]))) }</script>"#;
    let observed: Value = serde_json::from_str(&evaluate_in_browser(&env, &directory, page)).unwrap();
    assert_eq!(
        observed,
        json!([390, ["The", "Bash", "provision"], "Make the header magenta", [true, true, true], true, true])
    );
}

#[test]
fn report_stages_fail_and_rerun_independently() {
    let mut env = TestEnvironment::new();
    let model = env.start_model(json!([Model::call_bash("touch a"), {"text": "Done."}]));
    env.create_repo();
    env.start_controller();
    env.apply_claude_task("a", json!({}));
    env.wait_for_success("a");
    assert!(!model.get_summary_requests().is_empty() && !env.read_report("a").contains("## In short"));

    let directory = env.home().report("a");
    let malformed_lines =
        format!("{{\"type\":\"novel\"}}\n{{\"type\":\"assistant\",\"mess\n{}\n\u{0}\n", "x".repeat(25 << 20));
    write_file(&env.home().transcript("a"), &(malformed_lines + &read_file(env.home().transcript("a"))));
    env.run_shell(
        &directory,
        "rm analysis.json filmstrip.html report.md; mkdir -p analysis.json/in-the-way; echo mine >task-report.md",
    );
    model.set_summary("Fine.");
    let rerun_output = env.run_execbro(&["report", "a", "--from", "analysis", "--model", "claude-opus-4-1"]);
    assert_contains(&rerun_output.stderr, "The report's analysis stage failed");
    assert_eq!(rerun_output.expect_success(), "mine");
    assert_contains(&read_file(directory.join("report.md")), "| Bash | 1 | 0 |");
    assert_contains(&read_file(directory.join("filmstrip.html")), "Bash touch a");
    assert_contains(model.get_summary_requests().last().unwrap()["model"].as_str().unwrap(), "opus");
    tree::remove(&directory.join("analysis.json")).unwrap();
    assert_contains(&env.run_execbro(&["report", "a"]).expect_success(), "> Fine.");
    assert_eq!(
        (env.wait_for_success("a").warnings.len(), read_file(env.marker_path("notifications")).lines().count()),
        (0, 1)
    );
}

#[test]
fn finished_tasks_report_notify_once_and_expire() {
    let mut env = TestEnvironment::new();
    let slack = RecordingServer::start(|_, _| (200, json!("ok")));
    env.update_config(json!({"notifications": {"slackWebhook": format!("{}/hook", slack.url)}, "dashboard": {"publicUrl": "https://mini.test"}, "retryProvisioner": 0}));
    let repo = env.create_repo_with(&[], json!({"setup": ["test ! -e $LAB/marks/broken # <!channel>"]}));
    env.start_controller();
    env.apply_task("fine", "echo words; touch a", json!({}));
    env.wait_for_success("fine");
    env.create_marker("broken");
    env.apply_task("early", "true", json!({}));
    env.wait_for_completion("early", Phase::Failed);
    assert!(
        ["fine", "early"].iter().all(|task| REPORT_FILES.iter().all(|file| env
            .home()
            .report(task)
            .join(file)
            .exists()))
    );

    env.run_shell(&env.home().report("fine"), "touch -t 202001010000 outcome.json");
    env.update_config(json!({"retentionDays": 30}));
    env.simulate_reboot();
    wait_until("the old bulk is gone", || env.home().last_expiry_marker().exists().then_some(()));
    assert_eq!(
        REPORT_FILES.map(|file| env.home().report("fine").join(file).exists()),
        [true, true, false, true, true, false]
    );
    assert!(!env.home().transcript("fine").exists() && env.home().report("early").join("filmstrip.html").exists());
    assert_contains(&env.run_command_line("execbro report fine 2>&1").expect_success(), "past retentionDays");
    assert!(env.wait_for_success("fine").branch.is_some_and(|branch| env.read_file_at(&repo, &branch, "a").is_some()));
    let messages: Vec<String> =
        slack.get_posted_bodies().iter().map(|message| message["text"].as_str().unwrap().to_owned()).collect();
    assert!(
        messages.len() == 2
            && messages[0].starts_with("fine succeeded (Unverified)\n")
            && messages[0].ends_with("https://mini.test/#/tasks/fine"),
        "{messages:?}"
    );
    assert_contains(&messages[1], "&lt;!channel&gt;");
    assert_eq!(
        ["fine succeeded", "early failed"]
            .map(|words| read_file(env.marker_path("notifications")).matches(words).count()),
        [1, 1]
    );
}

#[test]
fn template_refresh_preserves_user_edits() {
    let mut env = TestEnvironment::new();
    let model = env.start_model(json!([{"text": "Done."}]));
    let directory = env.home().templates();
    write_file(
        &directory.join("agent-preamble.md"),
        "\u{feff}/clear {{worktreePath}} on {{platform}}, {{unknown}}\r\n",
    );
    write_file(&directory.join("verification-suffix-single.md"), "old");
    write_file(
        &directory.join(".shipped.json"),
        r#"{"verification-suffix-single.md": "cba06b5736faf67e54b07b561eae94395e774c517a7d910a54369e1263ccfbd4"}"#,
    );
    let states =
        |env: &TestEnvironment| env.run_command_line("execbro templates | awk '{printf $2 \" \"}'").expect_success();
    assert_eq!(states(&env), "customized missing stale missing missing missing");
    env.create_repo();
    env.start_controller();
    env.apply_claude_task("a", json!({"prompt": "Keep {{platform}}", "devices": [{"platform": "web"}]}));
    env.wait_for_success("a");
    let expected = format!(
        "/clear {} on web, {{{{unknown}}}}\\n\\n<task>\\nKeep {{{{platform}}}}\\n</task>\\n\\nIf your change",
        env.home().worktree("a").display()
    );
    assert_contains(&model.get_last_conversation(), &expected);
    assert_eq!(states(&env), "customized current current current current current");
    assert_contains(
        &env.run_execbro(&["templates", "--refresh"]).expect_success(),
        "yours is saved as agent-preamble.md.bak",
    );
    assert!(
        read_file(directory.join("agent-preamble.md.bak")).contains("/clear") && !states(&env).contains("customized")
    );
}
