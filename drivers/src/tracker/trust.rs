//! Whether a ticket's text may reach an agent.

use anyhow::Result;

use super::{Activity, Ticket};
use crate::forge::User;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Distrust {
    #[error("neither its author nor the user who labelled it has write access")]
    NotApproved,
    #[error("{0}, who has no write access, edited it after it was approved; read it, and apply the label again")]
    EditedAfterApproval(String),
}

/// A ticket is approved when a user with write access creates it or labels it. Its text counts only if nobody without
/// write access has changed it since.
pub fn check_trust(ticket: &Ticket, has_write_access: impl Fn(&User) -> Result<bool>) -> Result<Result<(), Distrust>> {
    let is_trusted = |activity: &Activity| activity.user.as_ref().map_or(Ok(false), &has_write_access);
    let approved_at = match &ticket.labelling {
        Some(labelling) if is_trusted(labelling)? => labelling.time,
        _ if is_trusted(&ticket.creation)? => ticket.creation.time,
        _ => return Ok(Err(Distrust::NotApproved)),
    };
    // GitHub's times are whole seconds, so an edit at the same time may be the later one.
    for edit in ticket.edits.iter().filter(|edit| edit.time >= approved_at) {
        if !is_trusted(edit)? {
            let editor = edit.user.as_ref().map_or("an external user", |user| &user.name);
            return Ok(Err(Distrust::EditedAfterApproval(editor.to_owned())));
        }
    }
    Ok(Ok(()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_counts_only_as_a_writer_approved_it() {
        let create_activity = |(name, second): (&str, i64)| Activity {
            user: (!name.is_empty()).then(|| User { id: name.into(), name: name.into() }),
            time: jiff::Timestamp::from_second(second).unwrap(),
        };
        let edited_by = |name: &str| Err(Distrust::EditedAfterApproval(name.into()));
        let cases: [(_, _, &[_], _); 12] = [
            ("writer", None, &[], Ok(())),
            ("writer", Some("reader"), &[("writer", 20)], Ok(())),
            ("reader", Some("writer"), &[("reader", 9), ("writer", 11)], Ok(())),
            ("", Some("writer"), &[], Ok(())),
            ("reader", None, &[], Err(Distrust::NotApproved)),
            ("reader", Some("reader"), &[("writer", 5)], Err(Distrust::NotApproved)),
            ("", Some(""), &[], Err(Distrust::NotApproved)),
            ("reader", Some("writer"), &[("reader", 10)], edited_by("reader")),
            ("reader", Some("writer"), &[("reader", 11), ("writer", 12)], edited_by("reader")),
            ("reader", Some("writer"), &[("", 11)], edited_by("an external user")),
            ("writer", Some("reader"), &[("reader", 5)], edited_by("reader")),
            ("writer", Some("writer"), &[("reader", 5)], Ok(())),
        ];
        for (author, labeller, edits, expected) in cases {
            let ticket = Ticket {
                summary: Default::default(),
                is_open: true,
                is_selected: true,
                title: String::new(),
                description: String::new(),
                image_urls: Vec::new(),
                creation: create_activity((author, 0)),
                labelling: labeller.map(|name| create_activity((name, 10))),
                edits: edits.iter().copied().map(create_activity).collect(),
            };
            let result = check_trust(&ticket, |user| Ok(user.id == "writer")).unwrap();
            assert_eq!(result, expected, "{author} {labeller:?} {edits:?}");
        }
    }
}
