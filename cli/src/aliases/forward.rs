//! execbro-runner's and RunDocket's programs are `execbro` under another name.

use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

pub fn exec_execbro() -> ExitCode {
    let program = std::env::current_exe()
        .and_then(|executable| executable.canonicalize())
        .unwrap_or_default()
        .with_file_name("execbro");
    let error = Command::new(&program).arg0(env!("CARGO_BIN_NAME")).args(std::env::args_os().skip(1)).exec();
    eprintln!("error: cannot run {}: {error}", program.display());
    ExitCode::FAILURE
}
