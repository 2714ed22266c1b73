//! Telling a transient failure of the network or of a server from an error that a retry would repeat.

use regex::Regex;
use serde::{Deserialize, Serialize};

use crate::shell::CommandError;
use crate::timeout::TimedOut;

/// A transport error, a rate limit or a server error.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Outage {
    pub message: String,
    /// From the server's `Retry-After` header.
    pub retry_after_seconds: Option<u64>,
}

/// The program whose output is classified.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Client {
    Git,
    Gh,
    PackageManager,
}

/// The lines that git, ssh and git-lfs write. Any other line may be a hook's.
const GIT_LINE: &str =
    r"^(fatal: |error: |remote: |ssh: |kex_exchange_|client_loop: |Connection |Timeout, |batch response: )";
/// An HTTP status as git, gh, npm, pnpm, Yarn 1, later Yarns and Bun print it.
const HTTP_STATUS: &str = r#"(?:returned error: |HTTP |code E|ERR_PNPM_FETCH_|Request failed \\?"|Response Code: |GET \S+ - )([0-9]{3})(?-u:\b)"#;
const SERVER_ERROR: &str = "(?i)rate limit|too many requests|internal server error|bad gateway|service unavailable";
/// These can be followed by a message about the closed connection.
const PERMANENT_ERROR: &str =
    "(?i)permission denied|authentication failed|host key verification failed|repository not found";
const TRANSPORT_ERROR: &str = concat!(
    "(?i)could not resolve (host|proxy)|(failed|unable|couldn't|could not) (to )?connect|error connecting to|dial tcp",
    "|connection ?(refused|reset|closed|timed out)|operation (timed out|too slow)|network is (unreachable|down)",
    "|no route to host|empty reply from server|not responding|broken pipe|(early|unexpected) eof|unexpected disconnect",
    "|recv failure|ssl_error_syscall|(i/o|handshake|ssl connection) timeout|deadline exceeded|socket hang up",
    r"|(?-u:\b)(ECONNREFUSED|ECONNRESET|ENOTFOUND|EAI_AGAIN|E(SOCKET)?TIMEDOUT|ENETUNREACH|EHOSTUNREACH|ERR_SOCKET_TIMEOUT)(?-u:\b)",
);

pub(crate) fn is_transient_status(status: u16) -> bool {
    matches!(status, 408 | 429 | 500..=599)
}

impl Outage {
    pub fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), retry_after_seconds: None }
    }
}

impl Client {
    /// Returns an [`Outage`] if `error`, from a request of this program, is one, and otherwise `error`.
    pub(crate) fn classify_error(self, error: anyhow::Error) -> anyhow::Error {
        let is_outage = match error.downcast_ref::<CommandError>() {
            Some(command_error) => !command_error.was_killed() && self.is_outage(&command_error.output),
            None => error.is::<TimedOut>(),
        };
        if is_outage { Outage::new(format!("{error:#}")).into() } else { error }
    }

    fn is_outage(self, output: &str) -> bool {
        let compile = |pattern: &str| Regex::new(pattern).expect("the pattern is a valid constant");
        let git_line = compile(GIT_LINE);
        let is_relevant = |line: &&str| match self {
            Self::Git => git_line.is_match(line),
            Self::Gh => true,
            // A warning is about a request that was retried.
            Self::PackageManager => !line.to_lowercase().contains("warn"),
        };
        let text = Vec::from_iter(output.lines().filter(is_relevant)).join("\n");
        if compile(SERVER_ERROR).is_match(&text) {
            return true;
        }
        match compile(HTTP_STATUS).captures(&text).and_then(|captures| captures[1].parse().ok()) {
            Some(status) if status >= 400 => is_transient_status(status),
            _ => compile(TRANSPORT_ERROR).is_match(&text) && !compile(PERMANENT_ERROR).is_match(&text),
        }
    }
}

/// Parses a `Retry-After` header, which is a number of seconds or an HTTP date.
pub(crate) fn parse_retry_after(value: &str, now: jiff::Timestamp) -> Option<u64> {
    value.trim().parse().ok().or_else(|| {
        let date = jiff::fmt::rfc2822::parse(value.trim()).ok()?;
        now.duration_until(date.timestamp()).as_secs().try_into().ok()
    })
}

#[cfg(test)]
mod tests {
    use super::Client::{Gh, Git, PackageManager};
    use super::*;

    #[test]
    fn transport_errors_rate_limits_and_server_errors_are_outages() {
        for (client, output) in [
            (Git, "fatal: unable to access 'https://a.test/b/': Could not resolve host: a.test"),
            (Git, "fatal: unable to access 'https://a.test/b/': The requested URL returned error: 503"),
            (Git, "error: RPC failed; HTTP 429 curl 22\nfatal: the remote end hung up unexpectedly"),
            (Git, "ssh: connect to host a.test port 22: Network is unreachable\nfatal: Could not read from remote"),
            (Git, "Timeout, server a.test not responding."),
            (Git, "remote: Internal Server Error\n ! [remote rejected] a -> a (Internal Server Error)"),
            (Gh, "error connecting to api.github.com\ncheck your internet connection or https://githubstatus.com"),
            (Gh, "HTTP 403: API rate limit exceeded for user ID 1."),
            (Gh, "HTTP 504: We couldn't respond to your request in time."),
            (PackageManager, "npm error code ECONNREFUSED"),
            (PackageManager, "npm error code E502"),
            (PackageManager, " ERR_PNPM_FETCH_503  GET https://a.test/b"),
            (PackageManager, r#"error Error: https://a.test/b: Request failed "500 Oops""#),
            (PackageManager, "➤ YN0035: │   Response Code: 504 (Gateway Timeout)"),
            (PackageManager, "error: ConnectionRefused downloading package manifest b"),
        ] {
            assert!(client.is_outage(output), "{output}");
        }
    }

    #[test]
    fn rejections_and_the_output_of_hooks_are_not_outages() {
        for (client, output) in [
            (Git, "git@a.test: Permission denied (publickey).\nfatal: Could not read from remote repository."),
            (Git, "error: RPC failed; HTTP 413 curl 22\nfatal: early EOF"),
            (Git, "fatal: unable to access 'https://a.test/b/': The requested URL returned error: 403"),
            (Git, "  test failed: connection refused, HTTP 500\nerror: failed to push some refs to 'a.test:b'"),
            (Gh, "HTTP 401: Bad credentials (https://api.github.com/graphql)"),
            (PackageManager, "npm error code E404"),
            (PackageManager, "npm warn fetch failed with ECONNRESET, retrying\nnpm error code ERESOLVE"),
        ] {
            assert!(!client.is_outage(output), "{output}");
        }
    }

    #[test]
    fn retry_after_is_seconds_or_a_date() {
        let now = "2026-10-21T07:27:00Z".parse().unwrap();
        let values = ["120", "Wed, 21 Oct 2026 07:28:00 GMT", "Wed, 21 Oct 2026 07:00:00 GMT", "soon"];
        assert_eq!(values.map(|value| parse_retry_after(value, now)), [Some(120), Some(60), None, None]);
    }
}
