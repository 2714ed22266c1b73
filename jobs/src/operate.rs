//! Runs a plan's command, and parses its output.

use std::collections::BTreeMap;
use std::io::{BufReader, BufWriter, Read, Write};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Command, ExitStatus, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use execbro_disk::{Durability, Home, failpoint, read_json, write_json};
use execbro_drivers::metro::REMOVED_VARIABLES;
use execbro_drivers::native::{self, Os};
use execbro_drivers::ports::add_ipv4_preference;
use execbro_drivers::projects::compute_source_fingerprint;
use execbro_drivers::secrets::masked;
use execbro_drivers::shell::Environment;
use execbro_drivers::{secrets, tree};
use execbro_resources::{CommandLine, OperationSpec, OperationType, OutputFormat, PlannedCommand, Platform};
use parking_lot::Mutex;
use serde_json::json;

use super::Outcome;
use super::output::{Excerpt, for_each_line};
use crate::signals::Parser;

/// Beyond this size, only the last lines are appended to the log.
const MAX_LOG_BYTES: usize = 32 << 20;
/// For a stream that a surviving child process keeps open.
const OUTPUT_DRAIN_TIMEOUT: Duration = Duration::from_secs(1);

struct OutputCollector {
    parser: Parser,
    /// Standard output, and standard error.
    streams: [Excerpt; 2],
    log: BufWriter<std::io::Stdout>,
}

impl OutputCollector {
    fn count_bytes(&self) -> usize {
        self.streams.iter().map(|stream| stream.total_bytes).sum()
    }

    fn handle_line(&mut self, stream: usize, line: &str, bytes: usize) {
        let is_logged = self.count_bytes() < MAX_LOG_BYTES;
        self.parser.parse_line(line);
        self.streams[stream].push_line(line, bytes);
        if is_logged {
            let truncation_notice = if self.count_bytes() < MAX_LOG_BYTES {
                ""
            } else {
                "[The log is full. `execbro evidence --json` has the last lines.]\n"
            };
            let _ = write!(self.log, "{}\n{truncation_notice}", masked(line));
        }
    }

    fn save_output(&self, file: &Path) -> Result<()> {
        let [stdout, stderr] = self.streams.each_ref().map(Excerpt::to_json);
        write_json(file, &json!({"stdout": stdout, "stderr": stderr}), Durability::Unsynced)
    }
}

pub(super) fn run_operation(home: &Home, name: &str, spec: &OperationSpec, run_directory: &Path) -> Result<Outcome> {
    let planned = spec.planned.as_ref().context("the Operation has no plan")?;
    let env_directories = [spec.worktree.clone(), spec.worktree.join(&spec.app_dir)];
    env_directories
        .iter()
        .flat_map(|directory| tree::list_children(directory))
        .for_each(|file| secrets::register_env_file(&file));
    // The Operation may have waited for its device, or be restarting after a reboot.
    ensure!(
        spec.r#type == OperationType::Logs
            || compute_source_fingerprint(&spec.worktree, &spec.app_dir, &planned.excluded_directories).value
                == planned.source,
        "STALE_PLAN: the source changed before the command could start; plan again"
    );
    let simulator = planned.device.as_deref().filter(|_| spec.platform == Some(Platform::Ios));
    if let Some(id) = simulator.filter(|_| planned.slot.is_none() && spec.r#type != OperationType::Logs) {
        Os::Ios.open_device(id).boot(false, Duration::from_mins(10))?;
    }
    let parser = Parser::new(planned.output_format)?;
    let log = BufWriter::new(std::io::stdout());
    let collector = Arc::new(Mutex::new(OutputCollector { parser, streams: Default::default(), log }));
    let variables = read_json(&home.operation_environment(name))?.context("only `apply --plan` can start a plan")?;
    let status = run_and_collect_output(
        &mut build_command(spec, planned, &variables)?,
        &collector,
        run_directory,
        &home.operation_output(name),
    )?;

    let mut collector = collector.lock();
    if collector.count_bytes() >= MAX_LOG_BYTES {
        collector.streams.iter().for_each(|stream| print!("{}", stream.render_tail()));
    }
    if let (true, OutputFormat::XcodeLaunch, Some(id)) = (status.success(), planned.output_format, simulator) {
        let (app, app_id) = native::xcode_product(&mut build_command(spec, planned, &variables)?)?;
        let controls = Os::Ios.create_controls(id);
        controls.install_app(&app)?;
        controls.launch_app(&app_id, None)?;
        collector.parser.record_milestone("installed", &format!("{app_id} is installed and launched"));
    }
    let signals = planned.output_format.completion_criteria();
    if let Some(last) = signals.completion.filter(|_| signals.completes_on_exit && status.success()) {
        collector.parser.record_milestone(last, "it exited with code 0");
    }
    collector.parser.save_output(run_directory)?;
    Ok(Outcome::Exited { code: status.code(), signal: status.signal() })
}

fn build_command(
    spec: &OperationSpec,
    planned: &PlannedCommand,
    caller_variables: &BTreeMap<String, String>,
) -> Result<Command> {
    let CommandLine { executable, args, cwd, env } = &planned.command;
    let variables = caller_variables.iter().map(|(name, value)| (name.clone(), value.into())).collect();
    let mut command = Environment { variables, tool_dirs: spec.tool_dirs.clone(), ..Environment::default() }
        .build_command(executable, cwd);
    // The `EXECBRO_` variables identify the run's processes.
    let is_inherited =
        |name: &str| caller_variables.contains_key(name) || name == "PATH" || name.starts_with("EXECBRO_");
    for (name, _) in std::env::vars_os().filter(|(name, _)| !name.to_str().is_some_and(is_inherited)) {
        command.env_remove(name);
    }
    for name in REMOVED_VARIABLES {
        command.env_remove(name);
    }
    let serial = || {
        let running =
            native::list_running_emulators()?.into_iter().find(|(name, _)| Some(name) == planned.device.as_ref());
        let hint =
            "DEVICE_UNAVAILABLE: the emulator is off; start it, or give it a slot with `execbro devices --enable`";
        running.map(|(_, serial)| serial).context(hint)
    };
    for argument in args {
        command.arg(if argument == CommandLine::SERIAL_PLACEHOLDER { serial()? } else { argument.clone() });
    }
    command.envs(env);
    if planned.output_format == OutputFormat::Metro {
        command.env("NODE_OPTIONS", add_ipv4_preference(caller_variables.get("NODE_OPTIONS").map(Into::into)));
    }
    Ok(command)
}

fn run_and_collect_output(
    command: &mut Command,
    shared: &Arc<Mutex<OutputCollector>>,
    run_directory: &Path,
    output: &Path,
) -> Result<ExitStatus> {
    let spawned = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
    let mut child = spawned.with_context(|| format!("cannot run {}", command.get_program().display()))?;
    shared.lock().parser.output.pid = Some(child.id());
    shared.lock().parser.record_milestone("starting", "the command runs");
    failpoint::record_side_effect(format_args!("command started"));
    let pipes: [Box<dyn Read + Send>; 2] =
        [Box::new(child.stdout.take().context("no stdout")?), Box::new(child.stderr.take().context("no stderr")?)];
    let read = |(stream, pipe)| {
        let shared = shared.clone();
        let pipe = BufReader::with_capacity(64 << 10, pipe);
        std::thread::spawn(move || for_each_line(pipe, |line, bytes| shared.lock().handle_line(stream, line, bytes)))
    };
    let readers = Vec::from_iter(pipes.into_iter().enumerate().map(read));
    let mut ended = None::<(ExitStatus, Instant)>;
    let mut saved_bytes = None;
    loop {
        ended = ended.or(child.try_wait()?.map(|status| (status, Instant::now())));
        let is_drained = readers.iter().all(|reader| reader.is_finished());
        let last = ended.filter(|(_, since)| is_drained || since.elapsed() > OUTPUT_DRAIN_TIMEOUT);
        let mut collector = shared.lock();
        // Save the output first, so that a reader that observes a milestone also finds its line.
        if saved_bytes.replace(collector.count_bytes()) != Some(collector.count_bytes()) {
            collector.save_output(output)?;
            collector.log.flush()?;
        }
        collector.parser.save_output(run_directory)?;
        drop(collector);
        match last {
            Some((status, _)) => return Ok(status),
            None => std::thread::sleep(Duration::from_millis(if is_drained { 5 } else { 100 })),
        }
    }
}
