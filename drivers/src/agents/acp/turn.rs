//! One run of an agent: its sandbox, its process, the client, and the result.

use std::os::unix::process::ExitStatusExt;
use std::pin::pin;
use std::process::{Command, ExitCode, ExitStatus};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result};
use execbro_disk::Home;
use futures::StreamExt;
use futures::channel::mpsc::UnboundedSender;
use futures::future::{Either, select};
use signal_hook::consts::SIGTERM;
use signal_hook::iterator::Signals;

use super::client::TurnClient;
use super::mcp_relay::start_relay;
use super::presets::Preset;
use super::process::{AgentProcess, Interruption};
use super::recorder::{Recorder, SharedRecorder};
use super::sandbox::Sandbox;
use crate::agents::{AgentResult, Invocation};
use crate::runs::Exit;

/// Runs the agent that `command_line` starts, with this process's stdin as the prompt and its stdout as the transcript.
pub(super) fn run_turn(
    home: &Home,
    invocation: &Invocation,
    mut command_line: Vec<String>,
    preset: Option<&'static Preset>,
) -> Result<ExitCode> {
    let prompt = std::io::read_to_string(std::io::stdin())?;
    let model_flag = preset.and_then(|preset| preset.model_flag);
    command_line.extend(model_flag.zip(invocation.model.as_ref()).map(|(flag, model)| format!("{flag}={model}")));
    let relay_directory = invocation.run_directory.join("mcp");
    let create_sandbox = |confinement| Sandbox::create(home, invocation, confinement, preset);
    let mut sandbox = invocation.confinement.as_ref().map(create_sandbox).transpose()?;
    let recorder = SharedRecorder::new(Recorder::new(sandbox.as_ref().map(|it| it.writable_directories.clone())));
    let mcp_server = start_relay(&relay_directory, home.bin().join("execbro"), recorder.clone())?;
    let mut command = match &mut sandbox {
        Some(sandbox) => {
            sandbox.writable_directories.push(relay_directory);
            sandbox.build_command(invocation, &command_line)?
        }
        None => build_unconfined_command(&command_line)?,
    };
    command.envs(preset.map_or_default(|preset| preset.variables).iter().copied());

    let (interruptions, mut interruption_receiver) = futures::channel::mpsc::unbounded();
    let is_terminated = watch_for_termination(interruptions.clone())?;
    let telemetry_hosts = preset.map_or_default(|preset| preset.telemetry_hosts);
    let (process, transport) = AgentProcess::spawn(command, telemetry_hosts, recorder.clone(), interruptions.clone())?;
    let client = TurnClient {
        invocation,
        prompt,
        mcp_server,
        model: invocation.model.as_deref().filter(|_| model_flag.is_none()),
        mode: preset.and_then(|preset| preset.mode),
        recorder: recorder.clone(),
        interruptions,
    };
    let result =
        match futures::executor::block_on(select(pin!(client.run_turn(transport)), interruption_receiver.next())) {
            Either::Left((result, _)) => result,
            Either::Right((Some(Interruption::BudgetSpent), _)) => Some(AgentResult::BudgetSpent),
            Either::Right((Some(Interruption::ProtocolViolation(cause)), _)) => Some(AgentResult::Failed(cause)),
            Either::Right((Some(Interruption::Exited) | None, _)) => None,
        };
    if is_terminated.load(Ordering::Relaxed) {
        recorder.update(|recorder| recorder.end_transcript(None));
        drop(sandbox);
        signal_hook::low_level::emulate_default_handler(SIGTERM)?;
        return Ok(Exit::KILLED_CODE.into());
    }
    let has_result = result.is_some();
    recorder.update(|recorder| {
        let result = result.map(|result| explain_denied_hosts(result, recorder));
        recorder.end_transcript(result);
    });
    let exit_status = process.shut_down();
    Ok(if has_result { ExitCode::SUCCESS } else { report_early_exit(exit_status) })
}

/// Interrupts the turn on SIGTERM, so that its last text is recorded and its temporary directory removed. Returns a flag
/// that is set before the agent's own exit on that signal can be seen.
fn watch_for_termination(interruptions: UnboundedSender<Interruption>) -> Result<Arc<AtomicBool>> {
    let is_terminated = Arc::new(AtomicBool::new(false));
    signal_hook::flag::register(SIGTERM, is_terminated.clone())?;
    let mut signals = Signals::new([SIGTERM])?;
    std::thread::spawn(move || signals.forever().try_for_each(|_| interruptions.unbounded_send(Interruption::Exited)));
    Ok(is_terminated)
}

fn build_unconfined_command(command_line: &[String]) -> Result<Command> {
    let (program, arguments) = command_line.split_first().context("agent.command is empty")?;
    let mut command = Command::new(program);
    command.args(arguments);
    Ok(command)
}

/// If the sandbox has denied a host and the model has not responded, a retry would be denied as well.
fn explain_denied_hosts(result: AgentResult, recorder: &Recorder) -> AgentResult {
    match result {
        AgentResult::Failed(cause) | AgentResult::Unavailable(cause)
            if !recorder.has_model_response() && !recorder.denied_hosts.is_empty() =>
        {
            let hosts = Vec::from_iter(recorder.denied_hosts.iter().map(String::as_str)).join(", ");
            AgentResult::InvalidRequest(format!(
                "{cause}\nThe sandbox denied connections to {hosts}. Add the model's host to `agent.allowDomains`."
            ))
        }
        result => result,
    }
}

/// Returns the exit code for an agent that stopped before the end of its turn. `status` is `None` if it still runs.
fn report_early_exit(status: Option<ExitStatus>) -> ExitCode {
    let exit = status.map(|status| Exit::from_status(status.code(), status.signal()));
    let description = exit.as_ref().map_or_else(|| "closed its stdout".to_owned(), Exit::to_string);
    eprintln!("error: the agent {description} before the end of its turn");
    match exit {
        Some(Exit::Lost) => Exit::KILLED_CODE.into(),
        Some(Exit::Code(code @ 1..=255)) => (code as u8).into(),
        _ => ExitCode::FAILURE,
    }
}
