//! The duration and peak memory of a full report from a 500 MB transcript.

use std::io::Write;
use std::time::Instant;

use crate::measure::read_memory_megabytes;
use crate::support::{TestEnvironment, read_file, wait_until, write_file};
use serde_json::json;

const TRANSCRIPT_BYTES: u64 = 500_000_000;

pub fn bench_report() {
    let env = TestEnvironment::with_running_controller();
    let repo = env.create_repo_with(&[(".gitignore", ".env\n")], json!({}));
    write_file(&repo.path.join(".env"), "KEY=planted-secret\n");
    env.apply_task("a", "touch a", json!({}));
    env.wait_for_success("a");
    let mut transcript = std::fs::File::create(env.home().transcript("a")).unwrap();
    let output = "a line of output\n".repeat(200);
    let image = "A".repeat(600_000);
    let mut call_count = 0;
    while transcript.metadata().unwrap().len() < TRANSCRIPT_BYTES {
        call_count += 1;
        let image_content = json!([{"type": "image", "source": {"media_type": "image/png", "data": if call_count % 100 == 0 { &*image } else { "" }}}]);
        let content = if call_count % 100 == 0 { image_content } else { json!(output) };
        let call = json!({"type": "assistant", "message": {"content": [{"type": "tool_use", "id": call_count.to_string(), "name": "Bash", "input": {"command": "ls"}}]}});
        let result = json!({"type": "user", "message": {"content": [{"type": "tool_result", "tool_use_id": call_count.to_string(), "content": content}]}});
        transcript.write_all(format!("{call}\n{result}\n").as_bytes()).unwrap();
    }

    let started_at = Instant::now();
    let mut peak_megabytes = 0.0;
    let mut command =
        env.create_execbro_command().args(["report", "a"]).stdout(std::process::Stdio::null()).spawn().unwrap();
    let job = env.wait_for_process("execbro job").pid;
    wait_until("the report is written", || {
        peak_megabytes = read_memory_megabytes(job, "VmHWM").unwrap_or(peak_megabytes);
        command.try_wait().unwrap()
    });
    let elapsed = started_at.elapsed().as_secs_f64();
    assert!(read_file(env.home().report("a").join("analysis.json")).contains(&format!("\"toolCalls\": {call_count}")));
    println!(
        "a report from {} MB with {call_count} tool calls: {elapsed:.1} s, at most {peak_megabytes:.0} MB of memory",
        TRANSCRIPT_BYTES / 1_000_000
    );
}
