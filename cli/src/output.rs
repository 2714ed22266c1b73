//! Results go to stdout, progress and errors to stderr. Control characters are stripped, so agent output cannot control
//! the terminal.

use std::fmt::Display;
use std::io::Write;
use std::process::ExitCode;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use execbro_client::NotFound;
use execbro_drivers::shell::strip_control_characters;
use jiff::Timestamp;
use tabwriter::TabWriter;

pub fn print(text: impl Display) -> std::io::Result<()> {
    writeln!(std::io::stdout(), "{}", strip_control_characters(&text.to_string()))
}

pub fn print_notice(text: impl Display) {
    let _ = writeln!(std::io::stderr(), "{}", strip_control_characters(&text.to_string()));
}

pub fn print_error(error: &anyhow::Error) {
    // Scripts written for kubectl match this prefix.
    let kind = if error.is::<NotFound>() { "Error from server (NotFound)" } else { "error" };
    print_notice(format_args!("{kind}: {error:#}"));
}

/// Prints the `errors` that a command continued past, and returns its exit code.
pub fn report_errors(errors: impl IntoIterator<Item = anyhow::Error>) -> ExitCode {
    if errors.into_iter().inspect(print_error).count() == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// Columns as kubectl sets them. Only a row's last cell may have several lines.
pub fn format_table(rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut text = String::new();
    for row in rows {
        for (column, cell) in row.iter().enumerate() {
            text += if column > 0 { "\t" } else { "" };
            if cell.contains(['\t', '\n']) {
                text += &cell.replace('\t', " ").replace('\n', &format!("\n{}", "\t".repeat(column)));
            } else {
                text += cell;
            }
        }
        text.push('\n');
    }
    let mut columns = TabWriter::new(Vec::new()).padding(3).minwidth(3);
    let _ = columns.write_all(text.as_bytes());
    let aligned = columns.into_inner().unwrap_or_default();
    String::from_utf8_lossy(&aligned).lines().map(str::trim_end).collect::<Vec<_>>().join("\n")
}

/// A table printed incrementally. Each row is aligned with the widest cells so far.
#[derive(Default)]
pub struct StreamingTable(Vec<String>);

impl StreamingTable {
    pub fn print(&mut self, rows: Vec<Vec<String>>) -> std::io::Result<()> {
        for row in &rows {
            self.0.resize(self.0.len().max(row.len()), String::new());
            self.0
                .iter_mut()
                .zip(row)
                .filter(|(widest, cell)| cell.len() > widest.len())
                .for_each(|(widest, cell)| widest.clone_from(cell));
        }
        let text = format_table(std::iter::once(self.0.clone()).chain(rows));
        text.split_once('\n').map_or(Ok(()), |(_, visible_rows)| print(visible_rows))
    }
}

/// `42s`, `7m`, `5h`, `12d`, from seconds since the epoch.
pub fn format_age(epoch_seconds: i64) -> String {
    match (Timestamp::now().as_second() - epoch_seconds).max(0) {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7_200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3_600),
        seconds => format!("{}d", seconds / 86_400),
    }
}

pub fn format_bytes(byte_count: u64) -> String {
    humansize::format_size(byte_count, humansize::DECIMAL.decimal_places(1))
}

/// `EXECBRO_LOG` is the filter. The default omits libraries' lines, since their failures come back as errors.
pub fn init_logging() {
    let log = tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false).log_internal_errors(false);
    let default_filter = Targets::new().with_target("execbro", tracing::Level::INFO);
    let setting = std::env::var("EXECBRO_LOG").ok().filter(|setting| !setting.is_empty());
    let filter = match setting.as_deref().map(str::parse::<Targets>) {
        Some(Ok(filter)) => filter,
        Some(Err(error)) => {
            print_notice(format_args!("warning: EXECBRO_LOG is not a filter such as `execbro=debug`: {error}"));
            default_filter
        }
        None => default_filter,
    };
    log.with_max_level(tracing::Level::TRACE).finish().with(filter).init();
}
