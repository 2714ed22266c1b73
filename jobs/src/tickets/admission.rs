//! Whether a selected ticket gets a Task, and with which text.

use anyhow::Result;
use execbro_drivers::secrets::masked;
use execbro_drivers::shell::strip_control_characters;
use execbro_drivers::tracker::{Tracker, check_trust};
use execbro_resources::TicketStatus;

use super::comment::{Claim, TicketComments};
use super::{TicketContent, TicketSync};

/// After this many failures, the cause is the token and not a ticket.
pub(super) const MAX_ERROR_COUNT: usize = 3;
const MAX_DESCRIPTION_BYTES: usize = 100_000;
const MAX_IMAGE_COUNT: usize = 20;

pub(super) enum Admission {
    Admitted {
        comment_id: Option<String>,
        content: TicketContent,
    },
    Skipped(String),
    /// The list was stale.
    NotSelected,
}

/// `tracked` is set for a ticket that was withdrawn, and so already has the source's comment.
pub(super) fn admit_ticket(
    tracker: &dyn Tracker,
    sync: &TicketSync,
    ticket_id: &str,
    tracked: Option<&TicketStatus>,
) -> Result<Admission> {
    let Some(ticket) = tracker.get_ticket(ticket_id)?.filter(|ticket| ticket.is_selected) else {
        return Ok(Admission::NotSelected);
    };
    // A user who names one ticket approves it, as one who labels it does.
    let is_named = sync.source.ticket.is_some();
    if !is_named && let Err(distrust) = check_trust(&ticket, |user| tracker.has_write_access(ticket_id, user))? {
        return Ok(Admission::Skipped(distrust.to_string()));
    }
    if ticket.description.len() > MAX_DESCRIPTION_BYTES {
        return Ok(Admission::Skipped(format!(
            "its description is longer than the limit of {MAX_DESCRIPTION_BYTES} bytes"
        )));
    }
    let comments = TicketComments { tracker, ticket_id, owner_id: &sync.owner_id };
    let comment_id = match tracked {
        Some(tracked) => tracked.progress.comment_id.clone(),
        None => match comments.claim_ticket(is_named)? {
            Claim::Acquired(comment_id) => Some(comment_id),
            Claim::Taken => {
                let message = "it has had a Task, as execbro's comment on it says; for another, delete that comment";
                return Ok(Admission::Skipped(message.to_owned()));
            }
        },
    };
    let description = remove_hidden_text(&ticket.description);
    // Jira's attachments are not in the description.
    let is_hidden = |url: &String| ticket.description.contains(url) && !description.contains(url);
    let image_urls = ticket.image_urls.iter().filter(|url| !is_hidden(url)).take(MAX_IMAGE_COUNT).cloned().collect();
    let content = TicketContent {
        title: masked(&remove_invisible_characters(&ticket.title)),
        description: masked(&description),
        image_urls,
    };
    Ok(Admission::Admitted { comment_id, content })
}

/// Removes control characters, Unicode tags and direction overrides.
fn remove_invisible_characters(text: &str) -> String {
    let is_invisible = |character| matches!(character, '\u{e0000}'..='\u{e01ef}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{200b}' | '\u{feff}');
    strip_control_characters(&text.replace("\r\n", "\n").replace('\r', "\n")).replace(is_invisible, "")
}

/// Removes what the user who approved `markdown` did not see: HTML comments outside code, and invisible characters.
fn remove_hidden_text(markdown: &str) -> String {
    let markdown = remove_invisible_characters(markdown);
    let parser = pulldown_cmark::Parser::new(&markdown).into_offset_iter();
    let html_ranges = parser.filter_map(|(event, range)| match event {
        pulldown_cmark::Event::Start(pulldown_cmark::Tag::HtmlBlock) | pulldown_cmark::Event::InlineHtml(_) => {
            Some(range)
        }
        _ => None,
    });
    let mut visible_text = String::new();
    let mut offset = 0;
    for range in html_ranges {
        while let Some(start) = markdown.get(offset.max(range.start)..range.end).and_then(|html| html.find("<!--")) {
            let start = offset.max(range.start) + start;
            visible_text += &markdown[offset..start];
            offset = markdown[start..].find("-->").map_or(markdown.len(), |length| start + length + "-->".len());
        }
    }
    visible_text + &markdown[offset..]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_that_the_approver_did_not_see_is_removed() {
        for (markdown, expected) in [
            ("Fix <!-- hidden --> it\r\n\r\n<!--\r\n\r\nhidden\r\n-->\r\nnow", "Fix  it\n\n\nnow"),
            ("<div>a<!-- b -->c<!-- d --></div>", "<div>ac</div>"),
            ("Use `<!-- a -->`\n\n```html\n<!-- b -->\n```", "Use `<!-- a -->`\n\n```html\n<!-- b -->\n```"),
            ("Shown\n\n<!-- never closed\n\nhidden", "Shown\n\n"),
            ("\u{feff}é\u{e0041}\u{202e}\x1b[8m!", "é!"),
        ] {
            assert_eq!(remove_hidden_text(markdown), expected);
        }
    }
}
