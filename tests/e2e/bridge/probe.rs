//! The shipped probe, skills and tool reference.

use execbro_bridge::{build_probe_source, tools};

use crate::support::*;

#[test]
fn hermes_compiles_probe() {
    let env = TestEnvironment::new();
    let directory = if cfg!(target_os = "macos") { "osx-bin" } else { "linux64-bin" };
    let hermesc = tool_path(&format!("app/node_modules/hermes-compiler/hermesc/{directory}/hermesc"));
    let compile = |source: &str| {
        write_file(&env.root.join("probe.js"), source);
        let arguments = ["-emit-binary", "-Wno-undefined-variable", "-Werror", "-out", "probe.hbc", "probe.js"];
        Output::from_command(env.create_command(&hermesc).args(arguments), "")
    };
    let source = build_probe_source(true);
    compile(&source).expect_success();
    compile("await 1").expect_failure();
    assert!(source.is_ascii());
    // This Hermes version accepts this syntax, but the version in older apps does not.
    let unsupported_syntax = regex::Regex::new(r#"(?m)^\s*class |async (function \w|\()|^\s*await |= await "#).unwrap();
    assert_eq!(unsupported_syntax.find(&source).map(|found| found.as_str()), None);
}

#[test]
fn sweep_blocks_writes_except_to_loopback() {
    let env = TestEnvironment::new();
    let allowed_requests = [
        ["GET", "https://api.test/orders", ""],
        ["POST", "http://localhost:3000/orders", ""],
        ["PUT", "http://127.0.0.1/orders", ""],
        ["DELETE", "http://[::1]:3000/orders", ""],
        ["POST", "https://api.test/graphql", r#"{"query": "query Orders($id: ID) { orders { id } }"}"#],
    ];
    let blocked_requests = [
        ["POST", "https://api.test/orders", r#"{"query": "milk"}"#],
        ["delete", "https://localhost.api.test/orders", ""],
        ["PATCH", "https://localhost@api.test/orders", ""],
        ["POST", "https://api.test/batch", r#"[{"query": "{ cart }"}, {"query": "mutation { pay }"}]"#],
    ];
    write_file(&env.root.join("probe.js"), &build_probe_source(false));
    let requests = serde_json::json!([&allowed_requests[..], &blocked_requests[..]].concat()).to_string();
    let mut command = env.create_command("node");
    command.arg(project_path("tests/e2e/bridge/blocked-writes.mjs")).arg(env.root.join("probe.js")).arg(requests);
    let sent_urls: Vec<String> =
        serde_json::from_str(&Output::from_command(&mut command, "").expect_success()).unwrap();
    assert_eq!(sent_urls, allowed_requests.map(|request| request[1]));
}

#[test]
fn skills_and_reference_match_registered_tools() {
    let env = TestEnvironment::new();
    let directory = std::path::PathBuf::from(env.run_execbro(&["skill", "path"]).expect_success());
    let [tasks, debug] = ["execbro-tasks", "execbro-debug"].map(|name| {
        let skill = read_file(directory.join(name).join("SKILL.md"));
        assert!(skill.starts_with(&format!("---\nname: {name}\ndescription: ")));
        skill
    });
    let extract_names = |pattern: &str, text: &str| {
        Vec::from_iter(regex::Regex::new(pattern).unwrap().captures_iter(text).map(|matched| matched[1].to_owned()))
    };
    for command in extract_names(r"[`\n]execbro (\w+)", &tasks) {
        env.run_execbro(&[&command, "--help"]).expect_success();
    }
    let tool_names = Vec::from_iter(
        tools::list_available_tools(true).chain(tools::list_available_tools(false)).map(|tool| tool.name),
    );
    for tool in extract_names(r"`([a-z]+_[a-z_]+)`", &debug) {
        assert!(tool_names.contains(&tool.as_str()), "{tool}");
    }
    let reference = read_file(project_path("docs/tools.md"));
    tool_names.iter().for_each(|tool| assert_contains(&reference, &format!("`{tool}`")));
}
