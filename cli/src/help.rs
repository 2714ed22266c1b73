//! The top-level `--help`. clap has no headings for subcommands, so this renders the command list.

use std::fmt::Write;

use clap::{Command, CommandFactory};

use crate::arguments::Arguments;

const GROUPS: [(&str, &[&str]); 8] = [
    ("Getting started", &["demo", "init", "add-repo", "run", "verify", "dashboard", "doctor"]),
    ("Viewing Tasks and other resources", &["get", "describe", "logs", "events", "wait", "report", "explain"]),
    ("Changing resources", &["apply", "diff", "edit", "patch", "delete"]),
    ("Reviewing a Task", &["approve", "reject", "reply", "rebase", "deliver", "replay"]),
    ("Controlling a Task", &["cancel", "retry", "suspend", "resume", "attach"]),
    ("Projects, without a Task", &["new", "inspect", "plan", "evidence"]),
    ("This machine", &["service", "controller", "devices", "sessions", "templates", "gc", "completion"]),
    ("For agents", &["provision", "rebuild", "verdict", "finish", "mcp", "tool", "skill"]),
];

/// Returns the grammar of `execbro`, with its commands listed by group.
pub fn build_grouped_command() -> Command {
    let command = Arguments::command();
    let header_style = command.get_styles().get_header();
    let mut command_list = String::new();
    for (heading, names) in GROUPS {
        let _ = writeln!(command_list, "{header_style}{heading}:{header_style:#}");
        for subcommand in names.iter().filter_map(|name| command.find_subcommand(name)) {
            let about = subcommand.get_about().map_or_default(ToString::to_string);
            let _ = writeln!(command_list, "  {:<12}{about}", subcommand.get_name());
        }
        command_list.push('\n');
    }
    let options_heading = format!("{header_style}Options:{header_style:#}");
    let template = format!(
        "{{about}}\n\n{{usage-heading}} {{usage}}\n\n{command_list}{options_heading}\n{{options}}{{after-help}}"
    );
    command.help_template(template)
}
