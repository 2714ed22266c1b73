//! The repository's pull request template, and where the agent's summary goes in it.

use execbro_drivers::forge::ForgeKind;
use execbro_drivers::git::Git;

const GITHUB_PATHS: [&str; 3] =
    [".github/pull_request_template.md", "pull_request_template.md", "docs/pull_request_template.md"];
const GITLAB_PATHS: [&str; 1] = [".gitlab/merge_request_templates/default.md"];
/// The words of a heading that asks for a description of the change.
const SUMMARY_WORDS: [&str; 6] = ["summary", "description", "describe", "overview", "what", "changes"];

/// Reads it from `base_commit`, because it is published without the escaping that the agent's text gets.
pub(super) fn read_template(git: &Git, base_commit: &str, forge_kind: ForgeKind) -> Option<String> {
    let candidates = if forge_kind == ForgeKind::GitLab { &GITLAB_PATHS[..] } else { &GITHUB_PATHS };
    let directories = [".", ".github/", "docs/", ".gitlab/merge_request_templates/"];
    let listing = git.run(["ls-tree", "--name-only", "-z", base_commit, "--"].into_iter().chain(directories)).ok()?;
    let path =
        candidates.iter().find_map(|candidate| listing.split('\0').find(|it| it.eq_ignore_ascii_case(candidate)))?;
    let text = git.run(["cat-file", "blob", &format!("{base_commit}:{path}")]).ok()?;
    Some(text.trim_start_matches('\u{feff}').replace("\r\n", "\n")).filter(|text| !text.trim().is_empty())
}

/// A heading with the lines up to the next one. The text before the first heading has an empty title.
#[derive(Default)]
struct Section {
    /// In lower case, without punctuation.
    title: String,
    heading: String,
    content: String,
}

fn split_sections(markdown: &str) -> Vec<Section> {
    let mut sections = vec![Section::default()];
    let mut is_in_fence = false;
    let mut is_in_comment = false;
    for line in markdown.lines() {
        is_in_fence ^= !is_in_comment && (line.trim_start().starts_with("```") || line.trim_start().starts_with("~~~"));
        let is_heading = line.starts_with('#') && line.trim_start_matches('#').starts_with(' ');
        if is_heading && !is_in_fence && !is_in_comment {
            let words = line.split(|character: char| !character.is_alphanumeric()).filter(|word| !word.is_empty());
            let title = Vec::from_iter(words).join(" ").to_lowercase();
            sections.push(Section { title, heading: format!("{line}\n"), content: String::new() });
        } else if let Some(section) = sections.last_mut() {
            section.content += &format!("{line}\n");
        }
        if !is_in_fence && (line.contains("<!--") || line.contains("-->")) {
            is_in_comment = line.rfind("<!--") > line.rfind("-->");
        }
    }
    sections
}

/// Puts each section of `summary` below the template's heading of the same title, and the rest below the heading that
/// asks for a summary, or else at the top. The template's own text stays, so that no checkbox is ticked.
pub(super) fn fill_template(template: &str, summary: &str, render_text: impl Fn(&str) -> String) -> String {
    let sections = split_sections(template);
    let asks_for_summary = |section: &Section| section.title.split(' ').any(|word| SUMMARY_WORDS.contains(&word));
    let default_index = sections.iter().position(asks_for_summary).unwrap_or(0);
    let mut insertions = vec![String::new(); sections.len()];
    for Section { title, heading, content } in split_sections(summary) {
        match sections.iter().position(|section| !title.is_empty() && section.title == title) {
            Some(index) => insertions[index] += &content,
            None => insertions[default_index] += &(heading + &content),
        }
    }
    let render_section = |(section, insertion): (Section, String)| {
        let insertion = if insertion.trim().is_empty() { String::new() } else { render_text(&insertion) };
        [section.heading, insertion, section.content]
    };
    let parts = Vec::from_iter(sections.into_iter().zip(insertions).flat_map(render_section));
    Vec::from_iter(parts.iter().map(|part| part.trim_matches('\n')).filter(|part| !part.is_empty())).join("\n\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn summary_goes_below_the_matching_headings() {
        let template = "<!--\n## Summary\n-->\n## Type\n- [ ] Fix\n## What changed?\n<!-- Say it -->\n## Test plan:\n";
        for (template, summary, expected) in [
            (
                template,
                "Adds it.\n### Test Plan\nRan it.\n## Notes\n```\n# Type\n```",
                "<!--\n## Summary\n-->\n\n## Type\n\n- [ ] Fix\n\n## What changed?\n\n\
                 [Adds it.\n## Notes\n```\n# Type\n```]\n\n<!-- Say it -->\n\n## Test plan:\n\n[Ran it.]",
            ),
            ("## Checklist\n- [ ] Tested\n", "Adds it.", "[Adds it.]\n\n## Checklist\n\n- [ ] Tested"),
            ("Thanks!\n## Summary\n", "", "Thanks!\n\n## Summary"),
        ] {
            assert_eq!(fill_template(template, summary, |text| format!("[{}]", text.trim())), expected);
        }
    }
}
