//! Forwarding a tool call to a Task's bridge.

use std::net::TcpStream;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use execbro_bridge::remote::{self, call_log};
use execbro_bridge::tools::ToolResponse;
use execbro_client::Client;
use execbro_resources::{AgentType, ConditionReason, ConditionStatus, ConditionType, Stage, Task};
use serde_json::Value;

/// A start may include a native build.
const APP_START_TIMEOUT: Duration = Duration::from_mins(30);
const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// Who calls a Task's tool.
#[derive(Clone, Copy, PartialEq)]
pub enum Caller {
    Agent,
    User,
}

/// Calls one of the bridge's tools on a Task's own devices, once the controller has finished starting the app.
pub fn call_task_tool(
    client: &Client,
    task_name: &str,
    caller: Caller,
    tool: &str,
    arguments: Value,
) -> Result<ToolResponse> {
    let task = client.get_task(task_name)?;
    let call = || {
        wait_for_app(client, task.clone())?;
        remote::call_tool(&client.home, &task.metadata.uid, tool, arguments.clone())
    };
    let spec = task.status.progress.resolved_spec.as_ref().map_or(&task.spec, |resolved_spec| &resolved_spec.task);
    if caller == Caller::Agent
        && task.status.progress.stage() == Stage::Agent
        && spec.agent().agent_type() == AgentType::Command
    {
        Ok(call_log::record_call(&client.home, task.name(), tool, &arguments, call))
    } else {
        call()
    }
}

fn wait_for_app(client: &Client, mut task: Task) -> Result<()> {
    let start_time = Instant::now();
    while is_app_starting(client, &task)? && client.is_controller_running() {
        ensure!(
            start_time.elapsed() < APP_START_TIMEOUT,
            "the app of the Task {} is still starting after {} minutes",
            task.name(),
            APP_START_TIMEOUT.as_secs() / 60
        );
        std::thread::sleep(POLL_INTERVAL);
        task = client.get_task(task.name())?;
    }
    Ok(())
}

fn is_app_starting(client: &Client, task: &Task) -> Result<bool> {
    let status = &task.status;
    let is_app_managed =
        status.progress.state.app().is_some() && matches!(status.progress.stage(), Stage::Agent | Stage::Proof);
    let Some(ready) = status.conditions.get(ConditionType::DevicesReady).filter(|_| is_app_managed) else {
        return Ok(false);
    };
    if ready.status != ConditionStatus::True {
        return Ok(ready.has_reason(ConditionReason::Starting));
    }
    // Metro or the bridge has exited, and the controller is about to record that and restart it.
    let is_metro_down = status.metro_port.is_some_and(|port| TcpStream::connect(("127.0.0.1", port)).is_err());
    Ok(status.progress.is_timer_running && (is_metro_down || !remote::is_listening(&client.home, &task.metadata.uid)?))
}
