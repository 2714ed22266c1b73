//! Finds a project's running Metro. The port is never guessed: the caller provides it, or one of the project's
//! Operations holds it.

use anyhow::{Result, bail, ensure};
use execbro_drivers::metro::query_project_root;
use url::Url;

use crate::Operations;
use crate::inspect::Workspace;
use crate::response::CodedError;
use crate::toolchain::METRO_PROBE_TIMEOUT;

pub(crate) fn parse_loopback_port(text: &str) -> Result<u16> {
    let url = Url::parse(text).ok().filter(|url| url.scheme() == "http" && execbro_drivers::ports::is_loopback(url));
    let coded_error =
        || CodedError("INVALID_INPUT", format!("{text:?} is not a loopback URL such as http://localhost:8081"));
    Ok(url.and_then(|url| url.port()).ok_or_else(coded_error)?)
}

impl Operations {
    /// The port of the Metro that serves this project.
    pub fn find_dev_server_port(&self, workspace: &Workspace, project: Option<&str>, url: Option<&str>) -> Result<u16> {
        let provided = url.map(parse_loopback_port).transpose()?;
        let project = workspace.select_project(project)?;
        let create_unsupported_error = || CodedError("UNSUPPORTED_OPERATION", format!("{} has no Metro", project.id()));
        ensure!(project.framework.uses_metro(), create_unsupported_error());
        let directory = workspace.get_project_directory(project);
        let active_operations = self.list_active_operations()?;
        let mut planned_commands = active_operations.into_iter().filter_map(|operation| operation.spec.planned);
        let create_needs_server_error = |reason: String| CodedError("NEEDS_SERVER", reason);
        let Some(port) = provided
            .or_else(|| planned_commands.find_map(|planned| planned.port.filter(|_| planned.command.cwd == directory)))
        else {
            bail!(create_needs_server_error(
                "no dev server is known; apply a `start` plan, or give the URL of your own".into()
            ));
        };
        let served_directory = query_project_root(port, METRO_PROBE_TIMEOUT)
            .ok_or_else(|| create_needs_server_error(format!("no Metro answers on port {port}")))?;
        // Older Metro versions do not report their project.
        let is_same_project = served_directory.is_empty()
            || served_directory.canonicalize().is_ok_and(|served_directory| served_directory == directory);
        ensure!(
            is_same_project,
            create_needs_server_error(format!(
                "the Metro on port {port} serves another project, {}",
                served_directory.display()
            ))
        );
        Ok(port)
    }
}
