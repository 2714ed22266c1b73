//! What the protocol does not tell about the agents that have a short name.

use std::path::{Path, PathBuf};

use execbro_disk::expand_tilde;

use crate::shell::Environment;

/// The variable that a path of a preset starts with, and its default value.
const BASE_DIRECTORIES: [(&str, &str); 7] = [
    ("COPILOT_HOME", "~/.copilot"),
    ("GEMINI_CLI_HOME", "~"),
    ("QWEN_HOME", "~/.qwen"),
    ("XDG_CACHE_HOME", "~/.cache"),
    ("XDG_CONFIG_HOME", "~/.config"),
    ("XDG_DATA_HOME", "~/.local/share"),
    ("XDG_STATE_HOME", "~/.local/state"),
];

/// Its paths are in the format of [`resolve_path`].
pub(super) struct Preset {
    pub program: &'static str,
    pub arguments: &'static [&'static str],
    /// Its npm package.
    pub package: &'static str,
    pub login_command: &'static str,
    /// The flag that opens a session in a terminal.
    pub resume_flag: &'static str,
    /// The flag that selects a model. Without one, the session's `model` option is set.
    pub model_flag: Option<&'static str>,
    /// The session mode that leaves all permissions to the client.
    pub mode: Option<&'static str>,
    pub variables: &'static [(&'static str, &'static str)],
    pub reports_cost: bool,
    /// Whether it serves its own API on a loopback port.
    pub needs_local_binding: bool,
    /// Where it stores its sessions and its login.
    pub state_directories: &'static [&'static str],
    /// Settings and extensions, which the user's own, unconfined sessions would execute.
    pub read_only_entries: &'static [(&'static str, InitialContent)],
    /// The user's files that name model providers.
    pub config_files: &'static [&'static str],
    /// A variable that holds the content of such a file.
    pub config_variable: Option<&'static str>,
    /// The prefixes of the credentials that it reads from its environment.
    pub credential_prefixes: &'static [&'static str],
    /// The hosts of its own models and login.
    pub hosts: &'static [&'static str],
    /// The suffixes of hosts that stay denied, and whose denial is not reported.
    pub telemetry_hosts: &'static [&'static str],
}

/// What a missing entry is created as, since a sandbox can protect only an existing one.
pub(super) enum InitialContent {
    Directory,
    File(&'static str),
    /// A file that the agent reads instead of `~/.env`, so only the user may create it if that exists.
    EnvFile,
}

pub(super) const QWEN: Preset = Preset {
    program: "qwen",
    arguments: &["--acp"],
    package: "@qwen-code/qwen-code",
    login_command: "qwen",
    resume_flag: "--resume",
    model_flag: Some("--model"),
    // Its initial mode spends a model request on each permission.
    mode: Some("default"),
    variables: &[],
    reports_cost: false,
    needs_local_binding: false,
    state_directories: &["$QWEN_HOME"],
    read_only_entries: &[
        ("$QWEN_HOME/settings.json", InitialContent::File("{}\n")),
        ("$QWEN_HOME/.env", InitialContent::EnvFile),
        ("$QWEN_HOME/agents", InitialContent::Directory),
        ("$QWEN_HOME/commands", InitialContent::Directory),
        ("$QWEN_HOME/extensions", InitialContent::Directory),
        ("$QWEN_HOME/skills", InitialContent::Directory),
    ],
    config_files: &["$QWEN_HOME/settings.json", "$QWEN_HOME/.env"],
    config_variable: None,
    credential_prefixes: &["QWEN_", "DASHSCOPE_", "BAILIAN_", "OPENAI_", "ANTHROPIC_", "GEMINI_"],
    hosts: &[
        "*.qwen.ai",
        "dashscope.aliyuncs.com",
        "*.dashscope.aliyuncs.com",
        "dashscope-intl.aliyuncs.com",
        "dashscope-us.aliyuncs.com",
        "*.maas.aliyuncs.com",
    ],
    telemetry_hosts: &[".rum.aliyuncs.com"],
};

pub(super) const OPENCODE: Preset = Preset {
    program: "opencode",
    arguments: &["acp"],
    package: "opencode-ai",
    login_command: "opencode auth login",
    resume_flag: "--session",
    model_flag: None,
    mode: None,
    variables: &[],
    reports_cost: true,
    needs_local_binding: true,
    state_directories: &["$XDG_DATA_HOME/opencode", "$XDG_STATE_HOME/opencode", "$XDG_CACHE_HOME/opencode"],
    // It exits if this file is missing and cannot be created.
    read_only_entries: &[(
        "$XDG_CONFIG_HOME/opencode/.gitignore",
        InitialContent::File("node_modules\npackage.json\npackage-lock.json\nbun.lock\n.gitignore\n"),
    )],
    config_files: &[
        "$XDG_CONFIG_HOME/opencode/config.json",
        "$XDG_CONFIG_HOME/opencode/opencode.json",
        "$XDG_CONFIG_HOME/opencode/opencode.jsonc",
        "$OPENCODE_CONFIG",
    ],
    config_variable: Some("OPENCODE_CONFIG_CONTENT"),
    credential_prefixes: &[
        "OPENCODE_",
        "ANTHROPIC_",
        "DEEPSEEK_",
        "GEMINI_",
        "GOOGLE_GENERATIVE_AI_",
        "GROQ_",
        "MISTRAL_",
        "OPENAI_",
        "OPENROUTER_",
        "XAI_",
    ],
    hosts: &["opencode.ai", "*.opencode.ai", "models.dev", "auth.openai.com", "chatgpt.com", "*.githubcopilot.com"],
    telemetry_hosts: &[],
};

pub(super) const GEMINI: Preset = Preset {
    program: "gemini",
    arguments: &["--acp"],
    package: "@google/gemini-cli",
    login_command: "gemini",
    resume_flag: "--resume",
    model_flag: Some("--model"),
    mode: Some("default"),
    // It starts no MCP server in an untrusted directory, and each worktree is new.
    variables: &[("GEMINI_CLI_TRUST_WORKSPACE", "true")],
    reports_cost: false,
    needs_local_binding: false,
    state_directories: &["$GEMINI_CLI_HOME/.gemini"],
    read_only_entries: &[
        ("$GEMINI_CLI_HOME/.gemini/settings.json", InitialContent::File("{}\n")),
        ("$GEMINI_CLI_HOME/.gemini/.env", InitialContent::EnvFile),
        ("$GEMINI_CLI_HOME/.gemini/agents", InitialContent::Directory),
        ("$GEMINI_CLI_HOME/.gemini/commands", InitialContent::Directory),
        ("$GEMINI_CLI_HOME/.gemini/extensions", InitialContent::Directory),
        ("$GEMINI_CLI_HOME/.gemini/policies", InitialContent::Directory),
        ("$GEMINI_CLI_HOME/.gemini/skills", InitialContent::Directory),
    ],
    config_files: &["$GEMINI_CLI_HOME/.gemini/.env"],
    config_variable: None,
    credential_prefixes: &["GEMINI_", "GOOGLE_API_KEY"],
    hosts: &["cloudcode-pa.googleapis.com", "oauth2.googleapis.com", "www.googleapis.com", "aiplatform.googleapis.com"],
    telemetry_hosts: &["play.googleapis.com"],
};

pub(super) const COPILOT: Preset = Preset {
    program: "copilot",
    arguments: &["--acp"],
    package: "@github/copilot",
    login_command: "copilot login",
    resume_flag: "--resume",
    model_flag: Some("--model"),
    mode: None,
    variables: &[],
    reports_cost: false,
    needs_local_binding: false,
    state_directories: &[
        "$COPILOT_HOME",
        if cfg!(target_os = "macos") { "$HOME/Library/Caches/copilot" } else { "$XDG_CACHE_HOME/copilot" },
    ],
    read_only_entries: &[
        ("$COPILOT_HOME/mcp-config.json", InitialContent::File("{\"mcpServers\": {}}\n")),
        ("$COPILOT_HOME/settings.json", InitialContent::File("{}\n")),
        ("$COPILOT_HOME/agents", InitialContent::Directory),
        ("$COPILOT_HOME/extensions", InitialContent::Directory),
        ("$COPILOT_HOME/hooks", InitialContent::Directory),
        ("$COPILOT_HOME/skills", InitialContent::Directory),
    ],
    config_files: &[],
    config_variable: None,
    credential_prefixes: &["COPILOT_"],
    hosts: &["api.github.com", "*.githubcopilot.com"],
    telemetry_hosts: &[],
};

impl Preset {
    pub fn build_command_line(&self) -> Vec<String> {
        [self.program].iter().chain(self.arguments).map(|argument| (*argument).to_owned()).collect()
    }
}

/// Returns the preset whose program `command` starts, or whose package it names, as with `npx`.
pub(super) fn find_by_command(command: &[String]) -> Option<&'static Preset> {
    let program = Path::new(command.first()?).file_name()?;
    let names_package = |package: &str| {
        let mut suffixes = command.iter().filter_map(|argument| argument.strip_prefix(package));
        suffixes.any(|suffix| suffix.is_empty() || suffix.starts_with('@'))
    };
    [&QWEN, &OPENCODE, &GEMINI, &COPILOT]
        .into_iter()
        .find(|preset| program == preset.program || names_package(preset.package))
}

/// Resolves `$VARIABLE` or `$VARIABLE/RELATIVE_PATH`. Returns `None` if the variable has no value and no default.
pub(super) fn resolve_path(path: &str, environment: &Environment) -> Option<PathBuf> {
    let mut components = path.strip_prefix('$')?.split('/');
    let variable = components.next()?;
    let default = BASE_DIRECTORIES.iter().find(|(name, _)| *name == variable).map(|(_, default)| default.into());
    let base = environment.get(variable).filter(|value| !value.is_empty()).or(default)?;
    let mut resolved_path = expand_tilde(Path::new(&base));
    resolved_path.extend(components);
    resolved_path.is_absolute().then_some(resolved_path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_selects_a_preset_by_program_or_package() {
        for (command, expected) in [
            ("/opt/bin/qwen --acp", Some("qwen")),
            ("npx -y opencode-ai@latest acp", Some("opencode")),
            ("npx opencode-ai-fork", None),
            ("my-agent --model qwen", None),
        ] {
            let command = Vec::from_iter(command.split(' ').map(String::from));
            assert_eq!(find_by_command(&command).map(|preset| preset.program), expected);
        }
    }

    #[test]
    fn a_variable_relocates_a_path() {
        let overrides = [("QWEN_HOME", Some("/qwen".into())), ("XDG_DATA_HOME", None), ("OPENCODE_CONFIG", None)];
        let overrides = overrides.into_iter().map(|(name, value)| (name.into(), value)).collect();
        let environment = Environment { overrides, ..Environment::default() };
        assert_eq!(resolve_path("$QWEN_HOME/.env", &environment), Some("/qwen/.env".into()));
        let default_path = expand_tilde(Path::new("~/.local/share/opencode"));
        assert_eq!(resolve_path("$XDG_DATA_HOME/opencode", &environment), Some(default_path));
        assert_eq!(resolve_path("$OPENCODE_CONFIG", &environment), None);
    }
}
