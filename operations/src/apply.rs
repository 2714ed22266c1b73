//! From a plan to its Operation.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use execbro_disk::{Durability, write_json};
use execbro_drivers::metro::Metro;
use execbro_drivers::{ports, secrets};
use execbro_resources::{Manifest, OperationSpec, OperationType};

use crate::Operations;
use crate::inspect::Workspace;
use crate::response::{CodedError, Response};
use crate::toolchain::METRO_PROBE_TIMEOUT;

/// On an Operation: its plan's document, for the evidence.
pub(crate) const PLAN_ANNOTATION: &str = "execbro.dev/plan";

/// The controller's environment comes from whichever shell started it, possibly for another project.
fn collect_caller_environment() -> BTreeMap<String, String> {
    let variables =
        std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
    variables
        .filter(|(name, _)| !name.starts_with("EXECBRO_") && !secrets::is_execbro_or_agent_credential(name))
        .collect()
}

impl Operations {
    /// If `workspace` is set, the plan must belong to that workspace.
    pub fn apply_plan(&self, workspace: Option<&Path>, plan_id: &str, is_approved: bool) -> Result<Response> {
        ensure!(!execbro_client::is_inside_task(), "a Task's agent cannot apply plans; `provision` starts its app");
        let plan_request = self.load_plan_request(plan_id)?;
        ensure!(
            workspace.map(Workspace::resolve_root).transpose()?.is_none_or(|root| root == plan_request.root),
            CodedError("PLAN_NOT_FOUND", format!("{plan_id} is for another workspace"))
        );
        ensure!(
            is_approved || plan_request.operation == OperationType::Logs,
            CodedError(
                "NEEDS_APPROVAL",
                format!("a {} plan runs the project's code; read it, then approve it", plan_request.operation)
            )
        );
        let create_stale_error =
            |reason: String| CodedError("STALE_PLAN", format!("{reason} since the plan was made; plan again"));
        let plan = self.rebuild_plan(&plan_request).map_err(|error| create_stale_error(format!("{error:#},")))?;
        ensure!(plan.id == plan_id, create_stale_error("the source, the toolchain or the device has changed".into()));
        let mut spec = plan.spec.map_err(|blocked_reason| CodedError("EXECUTION_UNAVAILABLE", blocked_reason))?;
        self.resolve_port_conflict(&mut spec)?;

        let name = format!("{}-{:.8}", spec.r#type, uuid::Uuid::new_v4().simple().to_string());
        let mut manifest = Manifest::new(&name, &spec).map_err(|cause| anyhow!(cause))?;
        manifest.annotations.insert(PLAN_ANNOTATION.into(), plan.response.document.to_string());
        write_json(&self.client.home.operation_environment(&name), &collect_caller_environment(), Durability::Synced)?;
        ensure!(self.client.store.create(&manifest)?, "operation/{name} exists; apply again");
        (self.start_controller)(&self.client)?;
        let text = format!("operation.execbro.dev/{name} created");
        Ok(Response { text, ..self.build_run_response(&self.client.get_operation(&name)?) })
    }

    /// A launch may share the port with its own project's Metro. On another's, the app would run the wrong code.
    fn resolve_port_conflict(&self, spec: &mut OperationSpec) -> Result<()> {
        let planned = spec.planned.as_mut().context("the plan has no command")?;
        let Some(port) = planned.port else { return Ok(()) };
        if spec.r#type == OperationType::Launch
            && (Metro { app: planned.command.cwd.clone(), port }).is_ready(METRO_PROBE_TIMEOUT)
        {
            planned.port = None;
            return Ok(());
        }
        let mut active_operations = self.list_active_operations()?.into_iter();
        let holder =
            active_operations.find(|other| other.spec.planned.as_ref().is_some_and(|other| other.port == Some(port)));
        let holder = holder.map(|other| other.key().to_string());
        let holder = holder.or_else(|| (!ports::is_free(port)).then(|| "another program".to_owned()));
        holder.map_or(Ok(()), |holder| {
            Err(CodedError("PORT_IN_USE", format!("{holder} has port {port}; plan with another")).into())
        })
    }
}
