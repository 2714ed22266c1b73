//! Whether this machine is ready for a project: its toolchains, logins, dev server and devices.

use std::sync::mpsc::channel;

use anyhow::Result;
use execbro_drivers::native::{Os, PowerState};
use execbro_drivers::projects::{DetectedProject, Framework};
use execbro_resources::OperationType;
use serde::Serialize;
use serde_json::{Value, json};
use strum::VariantArray;

use crate::inspect::{Workspace, build_project_document};
use crate::response::Availability::{self, *};
use crate::response::{Response, Status};
use crate::toolchain::{TOOL_TIMEOUT, Tool, Toolchain};
use crate::{Operations, command_planner, dev_server};

#[derive(Serialize)]
struct Provider {
    id: String,
    kind: &'static str,
    availability: Availability,
    /// The error, with a hint for fixing it.
    reason: Option<String>,
    tools: Vec<Tool>,
    capabilities: Vec<String>,
    details: Value,
}

impl Provider {
    /// The availability is that of the first unavailable tool in `tools`.
    fn from_tools(id: impl Into<String>, kind: &'static str, tools: Vec<Tool>, capabilities: &[&str]) -> Self {
        let unavailable_tool = tools.iter().find(|tool| tool.availability != Available);
        let (availability, reason) =
            unavailable_tool.map_or((Available, None), |tool| (tool.availability, tool.reason.clone()));
        let capabilities = capabilities.iter().map(|name| (*name).to_owned()).collect();
        Self { id: id.into(), kind, availability, reason, tools, capabilities, details: json!({}) }
    }

    fn with_missing_requirement(self, availability: Availability, reason: impl Into<String>) -> Self {
        if self.availability == Available { Self { availability, reason: Some(reason.into()), ..self } } else { self }
    }

    fn format_line(&self) -> String {
        let version = |tool: &Tool| Some(format!("{} {}", tool.name, tool.version.as_ref()?));
        let versions = Vec::from_iter(self.tools.iter().filter_map(version)).join(", ");
        let detail = self.reason.as_ref().and_then(|reason| reason.lines().next()).unwrap_or(&versions);
        format!("{:<13}{:<20}{detail}", self.availability.to_string(), self.id).trim_end().to_owned()
    }
}

fn probe_framework(project: &DetectedProject, toolchain: &Toolchain) -> Provider {
    let tools: &[&str] = match project.framework {
        Framework::Expo => &["node", toolchain.package_manager, "expo"],
        Framework::ReactNative => &["node", toolchain.package_manager, "react-native"],
        Framework::Flutter => &["flutter"],
        Framework::Xcode => &["xcodebuild"],
    };
    let supported =
        OperationType::VARIANTS.iter().filter(|operation| command_planner::supports_operation(project, **operation));
    let provider =
        Provider::from_tools(format!("{}-local", project.framework), "framework", toolchain.probe_tools(tools), &[]);
    Provider { capabilities: supported.map(ToString::to_string).collect(), ..provider }
}

fn probe_devices(os: Os, project: &DetectedProject, toolchain: &Toolchain) -> Provider {
    let (id, tools, hint): (_, &[&str], _) = match os {
        Os::Ios if project.framework == Framework::Xcode => ("ios-simulators", &["xcrun"], "add one in Xcode"),
        Os::Ios => ("ios-simulators", &["xcrun", "xcodebuild", "pod"], "add one in Xcode"),
        Os::Android => ("android-emulators", &["adb", "java"], "add one in Android Studio's Device Manager"),
    };
    let (sender, receiver) = channel();
    std::thread::spawn(move || sender.send(os.discover_devices()));
    let provider = Provider::from_tools(id, "device", toolchain.probe_tools(tools), &[]);
    match receiver.recv_timeout(TOOL_TIMEOUT) {
        Ok(Ok(discovered)) if discovered.is_empty() => {
            provider.with_missing_requirement(Unavailable, format!("there is no device; {hint}"))
        }
        Ok(Ok(discovered)) => {
            let device_documents = discovered
                .iter()
                .map(|one| json!({"id": one.id, "name": one.name, "booted": one.power_state == PowerState::On}));
            Provider { details: json!({"devices": Vec::from_iter(device_documents)}), ..provider }
        }
        Ok(Err(error)) => provider.with_missing_requirement(Unavailable, format!("{error:#}")),
        Err(_) => provider
            .with_missing_requirement(Unverified, "the list of devices did not come in time; try `execbro devices`"),
    }
}

fn probe_eas(toolchain: &Toolchain) -> Provider {
    let mut tools = toolchain.probe_tools(&["eas"]);
    let response = tools[0].path.as_ref().map(|eas| toolchain.run_tool(eas, "whoami"));
    tools[0].authenticated = response.and_then(|response| match response {
        Ok(_) => Some(true),
        Err(error) => format!("{error:#}").contains("Not logged in").then_some(false),
    });
    let is_logged_in = tools[0].authenticated;
    let provider = Provider::from_tools("expo-eas-cli", "cloud", tools, &[]);
    match is_logged_in {
        Some(true) => provider,
        Some(false) => provider.with_missing_requirement(NeedsAuth, "nobody is logged in; run `eas login`"),
        None => provider.with_missing_requirement(Unverified, "the login could not be checked; run `eas whoami`"),
    }
}

impl Operations {
    /// `VERIFIED` means only that every check ran.
    pub fn check_readiness(
        &self,
        workspace: &Workspace,
        project_id: Option<&str>,
        dev_server_url: Option<&str>,
    ) -> Result<Response> {
        dev_server_url.map(dev_server::parse_loopback_port).transpose()?;
        let project = workspace.select_project(project_id)?;
        let toolchain = &Toolchain::from_project(workspace, project);
        let probe_bridge = || {
            let provider = Provider::from_tools(
                "expo-mcp-local",
                "framework",
                Vec::new(),
                &["screenshot", "find_view", "collect_logs"],
            );
            match self.find_dev_server_port(workspace, project_id, dev_server_url) {
                Ok(port) => {
                    Provider { details: json!({"devServerUrl": format!("http://127.0.0.1:{port}")}), ..provider }
                }
                Err(error) => provider.with_missing_requirement(NeedsServer, error.to_string()),
            }
        };
        let mut providers =
            vec![Provider::from_tools("rundocket-core", "core", Vec::new(), &["inspect", "plan", "evidence"])];
        std::thread::scope(|scope| {
            let mut probes = vec![scope.spawn(|| probe_framework(project, toolchain))];
            probes.extend(project.framework.uses_metro().then(|| scope.spawn(probe_bridge)));
            probes.extend((project.framework == Framework::Expo).then(|| scope.spawn(|| probe_eas(toolchain))));
            let systems = Os::ALL.into_iter().filter(|os| project.platforms.contains(&os.name()));
            probes.extend(systems.map(|os| scope.spawn(move || probe_devices(os, project, toolchain))));
            providers.extend(probes.into_iter().filter_map(|probe| probe.join().ok()));
        });

        let systems = Vec::from_iter(providers.iter().filter(|provider| provider.kind == "device"));
        let unavailable_system =
            systems.first().filter(|_| systems.iter().all(|system| system.availability != Available));
        let capability = |provider: &Provider, name: &String| {
            let needs_device = ["build", "launch"].contains(&name.as_str()) && provider.availability == Available;
            let Provider { availability, reason, .. } =
                unavailable_system.filter(|_| needs_device).map_or(provider, |system| system);
            let is_mutating = ["start", "build", "test", "launch"].contains(&name.as_str());
            let risk = if is_mutating { "local_mutation" } else { "read_only" };
            json!({"name": name, "availability": availability, "risk": risk, "reason": reason})
        };
        let capabilities = providers.iter().flat_map(|one| one.capabilities.iter().map(|name| capability(one, name)));
        let body = json!({
            "workspace": workspace.to_document(),
            "selectedProject": build_project_document(project),
            "providers": providers,
            "capabilities": Vec::from_iter(capabilities),
            "diagnostics": [],
        });
        let text =
            Vec::from_iter([project.id()].into_iter().chain(providers.iter().map(Provider::format_line))).join("\n");
        Ok(Response::new("doctor.v1", Status::Verified, body, text))
    }
}
