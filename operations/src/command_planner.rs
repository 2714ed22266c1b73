//! The command for each operation on each kind of project.

use std::cell::RefCell;
use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};
use execbro_drivers::metro::EXPO_FLAG_VARIABLES;
use execbro_drivers::packages::read_manifest;
use execbro_drivers::projects::{DetectedProject, Framework};
use execbro_resources::OperationType::{self, Build, Launch, Logs, Start, Test};
use execbro_resources::{OutputFormat, Platform};

use crate::Operations;
use crate::device::Device;
use crate::plan::{LogSource, Parameters};
use crate::response::CodedError;
use crate::toolchain::Toolchain;

/// The port that React Native's debug builds connect to by default.
const METRO_PORT: u16 = 8081;

pub(crate) struct CommandPlan {
    /// The program, followed by the tools that it depends on.
    pub tools: Vec<&'static str>,
    pub args: Vec<String>,
    pub env: BTreeMap<String, String>,
    pub output_format: OutputFormat,
    /// The port that it serves on.
    pub port: Option<u16>,
}

impl CommandPlan {
    fn new(tools: &[&'static str], args: &[&str], output_format: OutputFormat) -> Self {
        let args = args.iter().map(|argument| (*argument).to_owned()).collect();
        Self { tools: tools.to_vec(), args, env: BTreeMap::new(), output_format, port: None }
    }

    fn with_option(mut self, flag: &str, value: Option<impl ToString>) -> Self {
        self.args.extend(value.into_iter().flat_map(|value| [flag.to_owned(), value.to_string()]));
        self
    }

    fn with_port(self, flag: &str, port: u16) -> Self {
        Self { port: Some(port), ..self.with_option(flag, Some(port)) }
    }

    fn with_env<'a>(mut self, names: impl IntoIterator<Item = &'a str>, value: &str) -> Self {
        self.env.extend(names.into_iter().map(|name| (name.to_owned(), value.to_owned())));
        self
    }

    fn with_build_tools(mut self, platform: Platform) -> Self {
        self.tools.extend(match platform {
            Platform::Ios => Some("xcodebuild"),
            Platform::Android => Some("java"),
            Platform::Web => None,
        });
        // Without these, CocoaPods aborts on Ruby 3.4.
        self.with_env(["LANG", "LC_ALL"].into_iter().filter(|_| platform == Platform::Ios), "en_US.UTF-8")
    }
}

pub(crate) fn supports_operation(project: &DetectedProject, operation: OperationType) -> bool {
    match (project.framework, operation) {
        (_, Test) => true,
        (Framework::Flutter, _) if !project.is_app => false,
        (Framework::Flutter, Start) => project.platforms.contains(&"web"),
        (Framework::Xcode, Start) => false,
        (Framework::Xcode, Launch | Logs) => project.platforms.contains(&"ios") || project.platforms.is_empty(),
        _ => true,
    }
}

/// Builds a `CommandPlan`, recording the defaults that it chose and the inputs that the caller must provide.
pub(crate) struct CommandPlanner<'a> {
    pub operations: &'a Operations,
    pub project: &'a DetectedProject,
    pub toolchain: &'a Toolchain,
    pub inputs: RefCell<ResolvedInputs>,
}

#[derive(Default)]
pub(crate) struct ResolvedInputs {
    pub parameters: Parameters,
    pub device: Option<Device>,
    /// Each missing input, with a hint.
    pub missing_inputs: BTreeMap<&'static str, String>,
}

impl CommandPlanner<'_> {
    fn get_parameters(&self) -> Parameters {
        self.inputs.borrow().parameters.clone()
    }

    fn record_missing_input(&self, input: &'static str, hint: impl Into<String>) -> String {
        self.inputs.borrow_mut().missing_inputs.insert(input, hint.into());
        format!("<{input}>")
    }

    fn resolve_port(&self) -> u16 {
        *self.inputs.borrow_mut().parameters.port.get_or_insert(METRO_PORT)
    }

    fn resolve_platform(&self) -> Result<Platform> {
        let supported_platforms: Vec<Platform> =
            self.project.platforms.iter().filter_map(|name| name.parse().ok()).collect();
        let supported_platforms =
            if self.project.framework == Framework::Xcode { vec![Platform::Ios] } else { supported_platforms };
        let names = Vec::from_iter(supported_platforms.iter().map(ToString::to_string)).join(", ");
        let platform = match (self.get_parameters().platform, supported_platforms.as_slice()) {
            (Some(provided), _) if supported_platforms.contains(&provided) => provided,
            (Some(provided), _) => {
                bail!(CodedError("INVALID_INPUT", format!("the project is not for {provided}, but for: {names}")))
            }
            (None, [single]) => *single,
            (None, _) => {
                self.record_missing_input("platform", format!("one of {names}"));
                return Ok(Platform::Ios);
            }
        };
        Ok(*self.inputs.borrow_mut().parameters.platform.insert(platform))
    }

    fn resolve_device(&self) -> Result<(Platform, Device)> {
        let platform = self.resolve_platform()?;
        ensure!(platform != Platform::Web, CodedError("INVALID_INPUT", "the web has no device; plan `start`".into()));
        let has_platform = self.get_parameters().platform.is_some();
        let device =
            has_platform.then(|| self.operations.resolve_device(platform, self.get_parameters().device_id.as_deref()));
        let Some(device) = device.transpose()?.flatten() else {
            let is_required = self.get_parameters().device_id.is_none() && has_platform;
            let id = if is_required {
                self.record_missing_input("deviceId", "`execbro devices` lists them")
            } else {
                "<deviceId>".into()
            };
            return Ok((platform, Device { id, ..Device::default() }));
        };
        let mut inputs = self.inputs.borrow_mut();
        inputs.parameters.device_id = Some(device.id.clone());
        Ok((platform, inputs.device.insert(device).clone()))
    }

    pub fn plan_command(&self, operation: OperationType) -> Result<CommandPlan> {
        let framework = self.project.framework;
        let create_unsupported_error = |reason: String| CodedError("UNSUPPORTED_OPERATION", reason);
        ensure!(
            supports_operation(self.project, operation),
            create_unsupported_error(format!("{} has no {operation}", self.project.id()))
        );
        match (framework, operation) {
            (_, Logs) => self.plan_logs_command(),
            (Framework::Expo | Framework::ReactNative, Test) => {
                let has_script = read_manifest(&self.toolchain.directory)["scripts"]["test"].is_string();
                ensure!(has_script, create_unsupported_error("package.json has no `test` script".into()));
                let command_plan =
                    CommandPlan::new(&[self.toolchain.package_manager, "node"], &["run", "test"], OutputFormat::Tests);
                // Or Jest would wait for edits.
                Ok(command_plan.with_env(["CI"], "1"))
            }
            (Framework::Expo, _) => Ok(self.plan_expo_command(operation)?.with_env(EXPO_FLAG_VARIABLES, "1")),
            (Framework::ReactNative, _) => self.plan_react_native_command(operation),
            (Framework::Flutter, _) => self.plan_flutter_command(operation),
            (Framework::Xcode, _) => self.plan_xcode_command(operation),
        }
    }

    fn plan_expo_command(&self, operation: OperationType) -> Result<CommandPlan> {
        const TOOLS: &[&str] = &["expo", "node"];
        if operation == Start {
            return Ok(CommandPlan::new(TOOLS, &["start", "--localhost"], OutputFormat::Metro)
                .with_port("--port", self.resolve_port()));
        }
        let (platform, device) = self.resolve_device()?;
        let provided = self.get_parameters();
        let mut command_plan =
            CommandPlan::new(TOOLS, &[&format!("run:{platform}"), "--device", &device.id], OutputFormat::ExpoRun)
                .with_build_tools(platform)
                .with_option("--scheme", provided.scheme.filter(|_| platform == Platform::Ios))
                .with_option(
                    if platform == Platform::Ios { "--configuration" } else { "--variant" },
                    provided.configuration,
                );
        if operation == Launch {
            return Ok(command_plan.with_port("--port", self.resolve_port()));
        }
        command_plan.args.push("--no-bundler".into());
        Ok(command_plan)
    }

    fn plan_react_native_command(&self, operation: OperationType) -> Result<CommandPlan> {
        const TOOLS: &[&str] = &["react-native", "node"];
        if operation == Start {
            let command_plan =
                CommandPlan::new(TOOLS, &["start", "--host", "127.0.0.1", "--no-interactive"], OutputFormat::Metro);
            return Ok(command_plan.with_port("--port", self.resolve_port()));
        }
        let platform = self.resolve_platform()?;
        let provided = self.get_parameters();
        let command_plan = match operation {
            Launch => {
                let (_, device) = self.resolve_device()?;
                let subcommand = format!("run-{platform}");
                CommandPlan::new(TOOLS, &[&subcommand, "--no-packager"], OutputFormat::ReactNativeRun)
                    .with_option(
                        if platform == Platform::Ios { "--udid" } else { "--device" },
                        Some(device.address(platform)),
                    )
                    .with_option("--port", Some(self.resolve_port()))
            }
            _ => CommandPlan::new(TOOLS, &[&format!("build-{platform}")], OutputFormat::Build),
        };
        let scheme = provided.scheme.filter(|_| platform == Platform::Ios);
        Ok(command_plan
            .with_build_tools(platform)
            .with_option("--scheme", scheme)
            .with_option("--mode", provided.configuration))
    }

    fn plan_flutter_command(&self, operation: OperationType) -> Result<CommandPlan> {
        let provided = self.get_parameters();
        let mode = provided.configuration.as_deref().unwrap_or("debug").to_lowercase();
        let is_mode = ["debug", "profile", "release"].contains(&mode.as_str());
        ensure!(is_mode, CodedError("INVALID_INPUT", "Flutter's configurations are debug, profile and release".into()));
        let mode = format!("--{mode}");
        let flutter = |args: &[&str], output_format| CommandPlan::new(&["flutter"], args, output_format);
        Ok(match operation {
            Test => flutter(&["test"], OutputFormat::FlutterTest),
            Start => {
                flutter(&["run", &mode, "-d", "web-server", "--web-hostname", "127.0.0.1"], OutputFormat::FlutterRun)
                    .with_port("--web-port", self.resolve_port())
            }
            Launch => {
                let (platform, device) = self.resolve_device()?;
                flutter(&["run", &mode, "-d", device.address(platform)], OutputFormat::FlutterRun)
                    .with_build_tools(platform)
            }
            _ => {
                let platform = self.resolve_platform()?;
                let target: &[&str] = match platform {
                    Platform::Ios if mode == "--debug" => &["ios", "--simulator"],
                    Platform::Ios => &["ios", "--no-codesign"],
                    Platform::Android => &["apk"],
                    Platform::Web => &["web"],
                };
                flutter(&[&["build"], target, &[&mode]].concat(), OutputFormat::FlutterBuild).with_build_tools(platform)
            }
        }
        .with_option("--flavor", provided.scheme))
    }

    fn plan_xcode_command(&self, operation: OperationType) -> Result<CommandPlan> {
        let provided = self.get_parameters();
        let evidence = &self.project.evidence;
        if provided.platform.is_some() {
            self.resolve_platform()?;
        }
        let mut shared_schemes = Vec::from_iter(evidence.iter().flat_map(|entry| entry.detail.split_terminator(", ")));
        shared_schemes.dedup();
        let scheme = match (provided.scheme, shared_schemes.as_slice()) {
            (Some(scheme), _) => scheme,
            (None, [single]) => self.inputs.borrow_mut().parameters.scheme.insert((*single).to_owned()).clone(),
            (None, []) => self.record_missing_input("scheme", "`xcodebuild -list` shows them"),
            (None, schemes) => self.record_missing_input("scheme", format!("one of {}", schemes.join(", "))),
        };
        // A simulator that the destination names is claimed too.
        let parts = provided.destination.iter().flat_map(|destination| destination.split(','));
        let named_device =
            parts.filter_map(|part| part.split_once('=')).find(|(key, _)| ["id", "name"].contains(&key.trim()));
        if let Some((_, name)) = named_device.filter(|_| provided.device_id.is_none()) {
            self.inputs.borrow_mut().parameters.device_id = Some(name.trim().to_owned());
        }
        let is_for_ios = supports_operation(self.project, Launch);
        let destination = match provided.destination.clone() {
            Some(destination) if operation != Launch && (named_device.is_none() || operation == Build) => {
                Some(destination)
            }
            None if operation == Build => is_for_ios.then(|| "generic/platform=iOS Simulator".to_owned()),
            None if !is_for_ios => Some(self.record_missing_input("destination", "such as platform=macOS")),
            provided_destination => {
                let (_, device) = self.resolve_device()?;
                let is_reachable = operation != Launch || device.is_virtual || device.id.starts_with('<');
                ensure!(is_reachable, CodedError("INVALID_INPUT", format!("there is no simulator {:?}", device.id)));
                Some(provided_destination.filter(|_| !device.is_virtual).unwrap_or_else(|| format!("id={}", device.id)))
            }
        };
        let container = evidence[0].path.file_name().unwrap_or_default().to_string_lossy();
        let output_format = if operation == Launch { OutputFormat::XcodeLaunch } else { OutputFormat::Build };
        let initial_arguments = [&format!("-{}", self.project.mode), &*container, "-scheme", &scheme];
        let mut command_plan = CommandPlan::new(&["xcodebuild"], &initial_arguments, output_format)
            .with_option("-configuration", provided.configuration)
            .with_option("-destination", destination);
        command_plan.args.push(if operation == Test { "test" } else { "build" }.into());
        Ok(command_plan)
    }

    fn plan_logs_command(&self) -> Result<CommandPlan> {
        let provided = self.get_parameters();
        let has_metro = self.project.framework.uses_metro();
        let platform = match provided.source {
            Some(LogSource::NativeIos) => Some(Platform::Ios),
            Some(LogSource::NativeAndroid) => Some(Platform::Android),
            source if has_metro && (source.is_some() || provided.device_id.is_none()) => {
                return Ok(CommandPlan::new(
                    &["execbro"],
                    &["console", &self.resolve_port().to_string()],
                    OutputFormat::Logs,
                ));
            }
            Some(_) => bail!(CodedError("INVALID_INPUT", "the project has no JavaScript console".into())),
            None => provided.platform,
        };
        self.inputs.borrow_mut().parameters.platform = platform;
        let (platform, device) = self.resolve_device()?;
        let address = device.address(platform);
        Ok(match platform {
            _ if self.project.framework == Framework::Flutter && provided.source.is_none() => {
                CommandPlan::new(&["flutter"], &["logs", "-d", address], OutputFormat::Logs)
            }
            Platform::Android => CommandPlan::new(&["adb"], &["-s", address, "logcat", "-T", "1"], OutputFormat::Logs),
            _ => CommandPlan::new(
                &["xcrun"],
                &["simctl", "spawn", address, "log", "stream", "--style", "compact"],
                OutputFormat::Logs,
            )
            .with_option("--predicate", Some(execbro_drivers::native::IOS_APP_LOG_PREDICATE)),
        })
    }
}
