//! execbro's one comment on a ticket. Its last line is a footer, which makes it the claim on the ticket too: the
//! earliest such comment wins, whichever host wrote it.

use anyhow::Result;
use execbro_disk::{Home, failpoint};
use execbro_drivers::api::ignore_not_found;
use execbro_drivers::forge::Comment;
use execbro_drivers::secrets::masked;
use execbro_drivers::shell::strip_control_characters;
use execbro_drivers::tracker::Tracker;

use super::{TicketAnswer, TicketReport};
use crate::privacy::redact_private_text;

const CLAIM_TEXT: &str = "execbro is queueing a Task for this ticket.";
/// Jira's limit for a comment is 32,767 characters.
const MAX_QUESTION_CHARS: usize = 20_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
enum FooterKind {
    /// No Task exists yet.
    Claim,
    Status,
    /// The Task was deleted.
    Released,
}

/// Plain words, because Linear and Jira show or rewrite HTML comments.
#[derive(Debug, PartialEq)]
struct Footer {
    kind: FooterKind,
    owner_id: String,
    digest: String,
}

impl Footer {
    fn parse(body: &str) -> Option<Self> {
        let words =
            Vec::from_iter(body.trim_end().lines().last()?.strip_prefix("(execbro ")?.strip_suffix(')')?.split(' '));
        let [kind, owner_id, digest] = words[..] else { return None };
        Some(Self { kind: kind.parse().ok()?, owner_id: owner_id.to_owned(), digest: digest.to_owned() })
    }
}

pub(super) enum Claim {
    /// With the comment's id.
    Acquired(String),
    Taken,
}

pub(super) struct TicketComments<'a> {
    pub tracker: &'a dyn Tracker,
    pub ticket_id: &'a str,
    pub owner_id: &'a str,
}

impl TicketComments<'_> {
    fn append_footer(&self, text: &str, kind: FooterKind, digest: &str) -> String {
        format!("{text}\n\n(execbro {kind} {} {digest})", self.owner_id)
    }

    /// Returns the id and footer of the earliest comment of execbro's. Anyone can write a footer, so its author counts.
    fn find_first_comment(&self) -> Result<Option<(String, Footer)>> {
        for Comment { id, author, body, .. } in self.tracker.list_comments(self.ticket_id)? {
            if let Some((footer, author)) = Footer::parse(&body).zip(author)
                && (self.tracker.is_own_user(&author)? || self.tracker.has_write_access(self.ticket_id, &author)?)
            {
                return Ok(Some((id, footer)));
            }
        }
        Ok(None)
    }

    /// Creates the comment, and deletes it again if it is not the earliest. Returns the earliest.
    fn create_comment(&self, body: &str) -> Result<(String, Option<Footer>)> {
        let created_id = self.tracker.create_comment(self.ticket_id, body)?;
        failpoint::record_side_effect(format_args!("ticket comment created"));
        match self.find_first_comment()?.filter(|(first_id, _)| *first_id != created_id) {
            Some((first_id, footer)) => {
                self.tracker.delete_comment(self.ticket_id, &created_id)?;
                Ok((first_id, Some(footer)))
            }
            None => Ok((created_id, Footer::parse(body))),
        }
    }

    /// With `may_reclaim`, a ticket whose Task was deleted is free again.
    pub fn claim_ticket(&self, may_reclaim: bool) -> Result<Claim> {
        let body = self.append_footer(CLAIM_TEXT, FooterKind::Claim, "0");
        let (comment_id, footer) = match self.find_first_comment()? {
            Some((comment_id, footer)) => (comment_id, Some(footer)),
            None => self.create_comment(&body)?,
        };
        Ok(match footer {
            Some(Footer { kind: FooterKind::Claim, owner_id, .. }) if owner_id == self.owner_id => {
                Claim::Acquired(comment_id)
            }
            Some(Footer { kind: FooterKind::Released, .. }) if may_reclaim => {
                self.tracker.update_comment(self.ticket_id, &comment_id, &body)?;
                Claim::Acquired(comment_id)
            }
            _ => Claim::Taken,
        })
    }

    /// Makes the comment say `report`, and returns its id. `None` if the ticket no longer exists.
    pub fn write_report(&self, home: &Home, comment_id: Option<&str>, report: &TicketReport) -> Result<Option<String>> {
        let question = report.question.as_ref().map_or_default(|(text, task)| {
            let text = strip_control_characters(&masked(&redact_private_text(text, home, task)));
            format!("\n\n{}", self.tracker.format_literal(&format!("{text:.MAX_QUESTION_CHARS$}")))
        });
        let kind = if report.is_task_deleted { FooterKind::Released } else { FooterKind::Status };
        let body = self.append_footer(&format!("{}{question}", report.text), kind, &report.digest);
        // An update moves the time from which comments are answers, so a question that is already posted is left alone.
        if let Some(comment_id) = comment_id.filter(|_| report.question.is_none())
            && self.update_comment(comment_id, &body)?
        {
            return Ok(Some(comment_id.to_owned()));
        }
        let Some(first_comment) = ignore_not_found(self.find_first_comment())? else { return Ok(None) };
        let existing_id = match first_comment {
            Some((first_id, footer)) if footer.digest == report.digest => return Ok(Some(first_id)),
            Some((first_id, _)) => Some(first_id),
            None => comment_id.map(String::from),
        };
        if let Some(existing_id) = existing_id
            && self.update_comment(&existing_id, &body)?
        {
            return Ok(Some(existing_id));
        }
        let (first_id, footer) = self.create_comment(&body)?;
        if footer.is_some_and(|footer| footer.digest != report.digest) {
            self.update_comment(&first_id, &body)?;
        }
        Ok(Some(first_id))
    }

    /// Returns `false` if a user has deleted the comment.
    fn update_comment(&self, comment_id: &str, body: &str) -> Result<bool> {
        let exists = ignore_not_found(self.tracker.update_comment(self.ticket_id, comment_id, body))?.is_some();
        failpoint::record_side_effect(format_args!("ticket comment updated"));
        Ok(exists)
    }

    /// Returns what users with write access have written since the comment `question_id` got the report `digest`.
    pub fn list_answers(&self, question_id: &str, digest: &str, excluded_ids: &[String]) -> Result<Vec<TicketAnswer>> {
        let comments = ignore_not_found(self.tracker.list_comments(self.ticket_id))?.unwrap_or_default();
        let is_question =
            |it: &&Comment| it.id == question_id && Footer::parse(&it.body).is_some_and(|it| it.digest == digest);
        let Some(asked_at) = comments.iter().find(is_question).map(|question| question.updated_at) else {
            return Ok(Vec::new());
        };
        let mut answers = Vec::new();
        for Comment { id, author, body, created_at, .. } in comments {
            let is_new = created_at >= asked_at && !excluded_ids.contains(&id);
            if let Some(author) = author.filter(|_| is_new && Footer::parse(&body).is_none() && !body.trim().is_empty())
                && self.tracker.has_write_access(self.ticket_id, &author)?
            {
                answers.push(TicketAnswer { comment_id: id, author: author.name, text: masked(&body) });
            }
        }
        Ok(answers)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn footer_counts_only_as_the_last_line() {
        let expected = Footer { kind: FooterKind::Status, owner_id: "1a".into(), digest: "2b".into() };
        assert_eq!(Footer::parse("Done.\r\n\r\n(execbro status 1a 2b)\r\n"), Some(expected));
        for body in ["> (execbro status 1a 2b)", "(execbro status 1a 2b)\nEuros.", "(execbro is great here)", ""] {
            assert_eq!(Footer::parse(body), None, "{body}");
        }
    }
}
