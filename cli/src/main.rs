//! The `execbro` binary: argument parsing and printing. The verbs themselves are in `execbro-client`.

mod arguments;
mod commands;
mod completion;
mod help;
mod input;
mod internal;
mod output;
mod rundocket;
mod runner;

use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;

use clap::Parser;

/// RunDocket's exit code for a usage error.
const USAGE_EXIT_CODE: u8 = 64;

fn get_program_name() -> Option<String> {
    Some(Path::new(&std::env::args_os().next()?).file_name()?.to_str()?.to_owned())
}

/// Dispatches on the program name in `argv[0]`.
fn parse_and_dispatch() -> Result<anyhow::Result<ExitCode>, clap::Error> {
    let mut argv: Vec<OsString> = std::env::args_os().collect();
    match get_program_name().as_deref() {
        _ if argv.get(1).is_some_and(|subcommand| internal::is_internal_command(subcommand)) => {
            return Ok(internal::dispatch(internal::Command::try_parse()?));
        }
        Some("rundocket") => return Ok(rundocket::dispatch(rundocket::Command::try_parse()?)),
        Some("rundocket-mcp") => {
            argv.splice(..1, ["rundocket".into(), "mcp".into()]);
            return Ok(rundocket::dispatch(rundocket::Command::try_parse_from(argv)?));
        }
        Some("execbro-task") => return Ok(runner::dispatch(runner::Command::try_parse()?)),
        Some("execbro-worker") => drop(argv.splice(..1, ["execbro".into(), "controller".into()])),
        Some("execbro-dashboard") => drop(argv.splice(..1, ["execbro".into(), "dashboard".into()])),
        _ if argv.iter().skip(1).all(|argument| ["-h", "--help", "help"].iter().any(|flag| argument == flag)) => {
            help::build_grouped_command().try_get_matches_from(&argv)?;
        }
        _ => {}
    }
    Ok(commands::dispatch(arguments::Arguments::try_parse_from(argv)?))
}

fn main() -> ExitCode {
    completion::handle_completion_request();
    // As in kubectl: 1 for every error, except that `diff` keeps 1 for "they differ" and `verify` for a regression.
    let subcommand = std::env::args_os().nth(1).unwrap_or_default();
    let failure_code = ExitCode::from(if subcommand == "diff" || subcommand == "verify" {
        commands::verify::ERROR_EXIT_CODE
    } else {
        1
    });
    let follows_rundocket = ["inspect", "doctor", "plan", "evidence"].iter().any(|own| subcommand == *own)
        || get_program_name().is_some_and(|name| name.starts_with("rundocket"));
    let outcome = match parse_and_dispatch() {
        Ok(outcome) => outcome,
        Err(usage_error) => {
            let _ = usage_error.print();
            let failure_code = if follows_rundocket { USAGE_EXIT_CODE.into() } else { failure_code };
            return if usage_error.use_stderr() { failure_code } else { ExitCode::SUCCESS };
        }
    };
    outcome.unwrap_or_else(|error| {
        let pipe_closed =
            error.downcast_ref::<std::io::Error>().is_some_and(|error| error.kind() == std::io::ErrorKind::BrokenPipe);
        if pipe_closed {
            return ExitCode::SUCCESS;
        }
        output::print_error(&error);
        failure_code
    })
}
