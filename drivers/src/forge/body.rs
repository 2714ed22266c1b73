//! The checksum that tells whether a user has edited a pull request's body.

/// GitHub's limit is 65,536.
const MAX_BODY_BYTES: usize = 60_000;
const CHECKSUM_PREFIX: &str = "\n\n<!-- execbro ";

/// Truncates `body` to the forges' limit, and appends a hidden checksum line.
pub(super) fn append_checksum(body: &str) -> String {
    let body = &body[..body.floor_char_boundary(MAX_BODY_BYTES)];
    format!("{body}{CHECKSUM_PREFIX}{:.16} -->", crate::compute_fingerprint(body.split_whitespace()))
}

pub(super) fn is_unedited(body: &str) -> bool {
    let body = body.replace('\r', "");
    body.rsplit_once(CHECKSUM_PREFIX).is_some_and(|(text, _)| append_checksum(text) == body.trim_end())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn checksum_detects_edited_body() {
        let body = append_checksum("It works.\n\n- a\n");
        let edited = [body.replace("works", "fails"), format!("{body}\nCloses the ticket."), "Mine".to_owned()];
        assert!(is_unedited(&body) && is_unedited(&format!("{}\r\n", body.replace('\n', "\r\n"))));
        assert_eq!(edited.map(|body| is_unedited(&body)), [false; 3]);
    }
}
