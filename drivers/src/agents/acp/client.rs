//! The client's side of one turn of the protocol.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use agent_client_protocol::schema::ProtocolVersion;
use agent_client_protocol::v1::ConnectionTo;
use agent_client_protocol::v1::schema::{
    AgentCapabilities, CancelNotification, ContentBlock, Implementation, InitializeRequest, LoadSessionRequest,
    McpServer, NewSessionRequest, PermissionOption, PermissionOptionKind, PromptRequest, RequestPermissionOutcome,
    RequestPermissionRequest, RequestPermissionResponse, ResumeSessionRequest, SelectedPermissionOutcome,
    SessionConfigOption, SessionId, SessionModeState, SessionNotification, SetSessionModeRequest, StopReason,
    SystemPrompt,
};
use agent_client_protocol::{Agent, Client, ConnectTo, Error, is_incoming_transport_closed};
use futures::channel::mpsc::UnboundedSender;

use super::errors::{classify_error, describe_error};
use super::process::Interruption;
use super::recorder::{Recorder, SharedRecorder};
use super::session_options::build_model_request;
use super::usage::UsageTracker;
use crate::agents::{AgentResult, DeniedOperation, Invocation};

/// Long enough for `npx` to download an agent.
const INITIALIZE_TIMEOUT: Duration = Duration::from_secs(120);

pub(super) struct TurnClient<'a> {
    pub invocation: &'a Invocation,
    pub prompt: String,
    pub mcp_server: McpServer,
    /// `None` if the command line selects it.
    pub model: Option<&'a str>,
    pub mode: Option<&'a str>,
    pub recorder: SharedRecorder,
    pub interruptions: UnboundedSender<Interruption>,
}

struct OpenSession {
    id: SessionId,
    modes: Option<SessionModeState>,
    options: Option<Vec<SessionConfigOption>>,
}

/// Why a turn has no response to its prompt.
enum TurnError {
    Protocol(Error),
    Result(AgentResult),
}

impl From<Error> for TurnError {
    fn from(error: Error) -> Self {
        Self::Protocol(error)
    }
}

impl TurnClient<'_> {
    /// Returns `None` if the agent closed its output during the turn.
    pub async fn run_turn(&self, transport: impl ConnectTo<Client> + 'static) -> Option<AgentResult> {
        let has_rejected_call = Arc::new(AtomicBool::new(false));
        let rejection_flag = has_rejected_call.clone();
        let update_recorder = self.recorder.clone();
        let permission_recorder = self.recorder.clone();
        let interruptions = self.interruptions.clone();
        let budget_usd = self.invocation.budget_usd;
        let allowed_servers = self.invocation.confinement.as_ref().map(|_| self.invocation.mcp_servers.clone());
        let outcome = Client
            .v1()
            .on_receive_notification(
                async move |notification: SessionNotification, connection: ConnectionTo<Agent>| {
                    let cost_usd = update_recorder.update(|recorder| {
                        recorder.apply_update(notification.update);
                        recorder.usage.get_run_cost_usd()
                    });
                    if budget_usd.is_some_and(|budget| cost_usd >= budget) {
                        connection.send_notification(CancelNotification::new(notification.session_id))?;
                        let _ = interruptions.unbounded_send(Interruption::BudgetSpent);
                    }
                    Ok(())
                },
                agent_client_protocol::on_receive_notification!(),
            )
            .on_receive_request(
                async move |request: RequestPermissionRequest, responder, _connection| {
                    let is_allowed = permission_recorder
                        .update(|recorder| authorize_call(&request, allowed_servers.as_deref(), recorder));
                    rejection_flag.fetch_or(!is_allowed, Ordering::Relaxed);
                    responder.respond(RequestPermissionResponse::new(select_option(&request.options, is_allowed)))
                },
                agent_client_protocol::on_receive_request!(),
            )
            .connect_with(transport, async |connection: ConnectionTo<Agent>| Ok(self.send_prompt(&connection).await))
            .await;
        Some(match outcome.unwrap_or_else(|error| Err(error.into())) {
            // Some agents cancel their turn at a rejected call. They are then asked to call `finish`.
            Ok(reason)
                if reason == StopReason::EndTurn
                    || (reason == StopReason::Cancelled && has_rejected_call.load(Ordering::Relaxed)) =>
            {
                AgentResult::Done(self.recorder.update(Recorder::complete_turn))
            }
            Ok(reason) => AgentResult::Failed(format!(
                "It stopped before the end of its turn, with the reason {}.",
                serde_json::json!(reason)
            )),
            Err(TurnError::Protocol(error)) if is_incoming_transport_closed(&error) => return None,
            Err(TurnError::Protocol(error)) => classify_error(&error),
            Err(TurnError::Result(result)) => result,
        })
    }

    async fn send_prompt(&self, connection: &ConnectionTo<Agent>) -> Result<StopReason, TurnError> {
        let capabilities = self.initialize_agent(connection).await?;
        let previous_session = self.invocation.session.as_deref().filter(|_| self.invocation.resume);
        let mut prompt = self.prompt.clone();
        let mut system_prompt = None;
        if capabilities.session_capabilities.system_prompt.is_some() {
            system_prompt = Some(SystemPrompt::new(vec![ContentBlock::from(self.invocation.system_prompt.clone())]));
        } else if previous_session.is_none() {
            prompt = format!("<instructions>\n{}\n</instructions>\n\n{prompt}", self.invocation.system_prompt);
        }
        let session = match previous_session {
            Some(id) => self.reopen_session(connection, &capabilities, SessionId::new(id), system_prompt).await?,
            None => self.create_session(connection, system_prompt).await?,
        };
        self.configure_session(connection, &session).await?;
        let is_resumable = capabilities.load_session || capabilities.session_capabilities.resume.is_some();
        let usage = UsageTracker::new(self.invocation.previous_usage, previous_session.is_some());
        self.recorder.update(|recorder| recorder.start_turn(is_resumable.then(|| session.id.to_string()), usage));
        let request = PromptRequest::new(session.id, vec![ContentBlock::from(prompt)]);
        Ok(connection.send_request(request).block_task().await?.stop_reason)
    }

    async fn initialize_agent(&self, connection: &ConnectionTo<Agent>) -> Result<AgentCapabilities, TurnError> {
        let (_timer_guard, timer_cancellation) = std::sync::mpsc::channel::<()>();
        let interruptions = self.interruptions.clone();
        std::thread::spawn(move || {
            if timer_cancellation.recv_timeout(INITIALIZE_TIMEOUT) == Err(std::sync::mpsc::RecvTimeoutError::Timeout) {
                let message = format!(
                    "It did not respond to `initialize` within {} s. Its command must start the Agent Client Protocol on stdin and stdout.",
                    INITIALIZE_TIMEOUT.as_secs()
                );
                let _ = interruptions.unbounded_send(Interruption::ProtocolViolation(message));
            }
        });
        let client_info = Implementation::new("execbro", env!("CARGO_PKG_VERSION"));
        let request = InitializeRequest::new(ProtocolVersion::V1).client_info(client_info);
        let response = connection.send_request(request).block_task().await?;
        if response.protocol_version != ProtocolVersion::V1 {
            let message = format!(
                "It requires protocol version {}, and execbro implements version 1.",
                response.protocol_version
            );
            return Err(TurnError::Result(AgentResult::Failed(message)));
        }
        Ok(response.agent_capabilities)
    }

    async fn create_session(
        &self,
        connection: &ConnectionTo<Agent>,
        system_prompt: Option<SystemPrompt>,
    ) -> Result<OpenSession, Error> {
        let request = NewSessionRequest::new(&self.invocation.worktree).mcp_servers(vec![self.mcp_server.clone()]);
        let response = connection.send_request(request.system_prompt(system_prompt)).block_task().await?;
        Ok(OpenSession { id: response.session_id, modes: response.modes, options: response.config_options })
    }

    async fn reopen_session(
        &self,
        connection: &ConnectionTo<Agent>,
        capabilities: &AgentCapabilities,
        id: SessionId,
        system_prompt: Option<SystemPrompt>,
    ) -> Result<OpenSession, TurnError> {
        let worktree = &self.invocation.worktree;
        let servers = vec![self.mcp_server.clone()];
        let response = if capabilities.session_capabilities.resume.is_some() {
            let request =
                ResumeSessionRequest::new(id.clone(), worktree).mcp_servers(servers).system_prompt(system_prompt);
            connection
                .send_request(request)
                .block_task()
                .await
                .map(|response| (response.modes, response.config_options))
        } else if capabilities.load_session {
            let request =
                LoadSessionRequest::new(id.clone(), worktree).mcp_servers(servers).system_prompt(system_prompt);
            connection
                .send_request(request)
                .block_task()
                .await
                .map(|response| (response.modes, response.config_options))
        } else {
            return Err(TurnError::Result(AgentResult::SessionMissing));
        };
        match response {
            Ok((modes, options)) => Ok(OpenSession { id, modes, options }),
            Err(error) if is_incoming_transport_closed(&error) => Err(error.into()),
            Err(error) => Err(TurnError::Result(match classify_error(&error) {
                // opencode reports an unknown session as an internal error.
                AgentResult::Failed(_) | AgentResult::InvalidRequest(_) => {
                    eprintln!("warning: the agent cannot open the session {id}: {}", describe_error(&error));
                    AgentResult::SessionMissing
                }
                result => result,
            })),
        }
    }

    async fn configure_session(
        &self,
        connection: &ConnectionTo<Agent>,
        session: &OpenSession,
    ) -> Result<(), TurnError> {
        let mut modes = session.modes.iter().flat_map(|modes| &modes.available_modes);
        if let Some(mode) = modes.find(|mode| self.mode == Some(mode.id.to_string().as_str())) {
            connection
                .send_request(SetSessionModeRequest::new(session.id.clone(), mode.id.clone()))
                .block_task()
                .await?;
        }
        if let Some(model) = self.model {
            let request = build_model_request(&session.id, session.options.as_deref().unwrap_or_default(), model)
                .map_err(|error| TurnError::Result(AgentResult::InvalidRequest(error.to_string())))?;
            connection.send_request(request).block_task().await?;
        }
        Ok(())
    }
}

/// The sandbox limits what a call can do, so only a tool of an MCP server that is not among `allowed_servers` is
/// denied. `allowed_servers` is `None` if the agent is not confined.
fn authorize_call(
    request: &RequestPermissionRequest,
    allowed_servers: Option<&[String]>,
    recorder: &mut Recorder,
) -> bool {
    let Some(operation) = recorder.apply_call_update(request.tool_call.clone()) else { return true };
    let is_denied = matches!(
        (&operation, allowed_servers),
        (DeniedOperation::McpTool { server, .. }, Some(servers)) if !servers.contains(server)
    );
    if is_denied {
        recorder.record_denial(operation);
    }
    !is_denied
}

/// Prefers a choice that the agent does not store in the user's settings.
fn select_option(options: &[PermissionOption], is_allowed: bool) -> RequestPermissionOutcome {
    let kinds: &[PermissionOptionKind] = match is_allowed {
        true => &[PermissionOptionKind::AllowOnce, PermissionOptionKind::AllowAlways],
        false => &[PermissionOptionKind::RejectOnce],
    };
    let option = kinds.iter().find_map(|kind| options.iter().find(|option| option.kind == *kind));
    option.map_or(RequestPermissionOutcome::Cancelled, |option| {
        RequestPermissionOutcome::Selected(SelectedPermissionOutcome::new(option.option_id.clone()))
    })
}
