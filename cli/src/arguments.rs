use std::path::PathBuf;

use clap::{Args, Parser, Subcommand, ValueEnum};
use clap_complete::ArgValueCompleter;
use execbro_resources::{AgentType, Delivery, Review, Verify};

use crate::commands::mcp::ToolCommand;
use crate::commands::projects::{ProjectCommand, ReadinessArgs};
use crate::commands::resources::ResourceCommand;
use crate::commands::task_actions::TaskActionCommand;
use crate::completion;

/// Write down a task, walk away, come back to a branch that was proved on a running app.
#[derive(Parser)]
#[command(
    name = "execbro",
    version,
    after_help = "State lives in $EXECBRO_HOME, by default ~/.execbro. To see it work: execbro demo"
)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub fleet: FleetOptions,
}

#[derive(Args, Default)]
#[command(next_help_heading = "Fleet")]
pub struct FleetOptions {
    /// Use the fleet on this Kubernetes API server, instead of this machine's directory
    #[arg(long, global = true, value_name = "FILE", env = "EXECBRO_KUBECONFIG", hide_env_values = true)]
    pub kubeconfig: Option<PathBuf>,
    /// Instead of the kubeconfig's current one
    #[arg(long, global = true, hide = true)]
    pub context: Option<String>,
    /// Instead of the context's
    #[arg(short = 'n', long, global = true, hide = true)]
    pub namespace: Option<String>,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run one task on the repository you are in, follow it and print its report
    Run(RunArgs),
    /// Prove a branch or pull request against its base, with no agent. Exits 1 on a regression
    Verify(crate::commands::verify::VerifyArgs),
    /// Run a task on a scratch copy of the bundled example app
    Demo {
        /// `command` is a bundled script that needs no account; `claude` is the real agent
        #[arg(long, default_value = "command")]
        agent: AgentType,
    },
    /// Run the controller in the foreground
    Controller {
        /// Detach, and exit once there is nothing left to do
        #[arg(long, hide = true)]
        on_demand: bool,
        /// With --kubeconfig: this machine's name in the fleet [default: its host name]
        #[arg(long, value_name = "NAME")]
        host: Option<String>,
    },
    #[command(flatten)]
    Resources(ResourceCommand),
    /// Print the output of a Task's agent, or of one of its helpers
    Logs(LogsArgs),
    #[command(flatten)]
    TaskAction(TaskActionCommand),
    #[command(flatten)]
    SetUp(SetUpCommand),
    /// Add a checkout as a Repo, so that Tasks can be queued on it
    AddRepo {
        /// A directory in the checkout
        #[arg(default_value = ".")]
        path: PathBuf,
    },
    /// Create an empty project directory in one of `repoRoots`, with its Repo
    New {
        name: String,
        /// Which of `repoRoots` [default: the first]
        #[arg(long, value_name = "PATH")]
        root: Option<PathBuf>,
    },
    /// List the agent CLIs' sessions on this machine, which a Task can continue
    Sessions {
        /// Only this agent's
        #[arg(long, value_name = "claude|codex")]
        agent: Option<AgentType>,
        /// How many of the latest
        #[arg(long, default_value_t = 30)]
        limit: usize,
    },
    #[command(flatten)]
    Projects(ProjectCommand),
    /// Check this machine, the settings and every Repo, or else one project, and say how to fix what is wrong
    Doctor {
        #[command(flatten)]
        project: ReadinessArgs,
        /// Instead, build, launch, drive and record the example app on a device, and log every command for a bug report
        #[arg(long, value_name = "NAME", conflicts_with_all = ["path", "json"])]
        device: Option<String>,
        /// The file for that log [default: execbro-doctor.log]
        #[arg(long, value_name = "FILE", requires = "device")]
        output: Option<PathBuf>,
    },
    /// Show what uses disk space, and empty the trash
    Gc {
        /// Also drop the cached dependencies
        #[arg(long)]
        caches: bool,
        /// Also delete the files that Tasks wrote outside git, which are saved in kept/
        #[arg(long)]
        kept: bool,
    },
    /// Serve the web app and the HTTP API
    Dashboard(crate::commands::dashboard::Options),
    /// Keep the controller and the dashboard running across logins and reboots
    Service {
        action: ServiceAction,
        /// With `install`: the controller alone
        #[arg(long)]
        no_dashboard: bool,
    },
    /// Print the script that sets up Tab completion, as in `source <(execbro completion bash)`
    Completion {
        #[arg(value_parser = ["bash", "zsh", "fish"])]
        shell: String,
    },
    #[command(flatten)]
    Tools(ToolCommand),
}

/// Those that `execbro-task` has too.
#[derive(Subcommand)]
pub enum SetUpCommand {
    /// Add DeviceSlots for this machine's simulators, emulators and browser
    Init {
        /// Do not ask first
        #[arg(short, long)]
        yes: bool,
    },
    /// List this machine's devices, or switch one's slot on or off
    Devices {
        /// Let Tasks use this device: a UDID, a name or a slot
        #[arg(long, value_name = "DEVICE", conflicts_with = "disable")]
        enable: Option<String>,
        /// Keep this device for yourself
        #[arg(long, value_name = "DEVICE")]
        disable: Option<String>,
    },
    /// Show which prompt templates are current, stale, customized or missing
    Templates {
        /// Take the packaged ones. Yours are saved as .bak
        #[arg(long)]
        refresh: bool,
    },
}

#[derive(Args)]
pub struct RunArgs {
    /// What to do, a file that says it, or the URL of an issue on GitHub, GitLab, Linear or Jira
    #[arg(value_name = "PROMPT|FILE|ISSUE-URL")]
    pub prompt: String,
    /// The checkout to work on [default: the one that holds FILE, else the current one]
    #[arg(long, value_name = "PATH")]
    pub repo: Option<PathBuf>,
    /// The Task's name [default: made from the prompt]
    #[arg(long)]
    pub name: Option<String>,
    /// claude, codex, qwen, opencode, gemini, copilot, or acp with a COMMAND [default: the Repo's, else claude]
    #[arg(long, value_name = "NAME")]
    pub agent: Option<AgentType>,
    /// A session of that agent to continue
    #[arg(long, value_name = "ID")]
    pub session: Option<String>,
    /// Wait for your approval at these gates
    #[arg(long, value_name = "plan,delivery", value_delimiter = ',')]
    pub review: Vec<Review>,
    /// What happens to the finished branch
    #[arg(long, value_name = "branch|push|pullRequest|direct")]
    pub delivery: Option<Delivery>,
    /// The agent's model
    #[arg(long)]
    pub model: Option<String>,
    /// When the commit is proved on a device; `required` fails without a proof
    #[arg(long, value_name = "auto|onRequest|required")]
    pub verify: Option<Verify>,
    /// Queue the task and return at once
    #[arg(short, long)]
    pub detach: bool,
    /// A program to run as the agent, with the prompt on its standard input unless `--agent acp` is given
    #[arg(last = true, value_name = "COMMAND")]
    pub command: Vec<String>,
}

#[derive(Args)]
pub struct LogsArgs {
    /// The Task's name, or operation/NAME
    #[arg(add = ArgValueCompleter::new(completion::complete_task_names))]
    pub task: String,
    /// Keep printing until the Task is complete
    #[arg(short, long)]
    pub follow: bool,
    /// Start with only this many of the last lines; -1 means all
    #[arg(long, value_name = "LINES", allow_negative_numbers = true)]
    pub tail: Option<i64>,
    /// Print the agent's events as they were written
    #[arg(long)]
    pub raw: bool,
    /// Whose output to print
    #[arg(short = 'c', long, alias = "container", value_enum, default_value_t = LogSource::Agent)]
    pub source: LogSource,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum LogSource {
    Agent,
    Install,
    Metro,
    App,
    Build,
    Checks,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum ServiceAction {
    Install,
    Status,
    Uninstall,
}
