//! Markdown that an agent wrote, as HTML that can run nothing and load nothing of its choosing.

use pulldown_cmark::{Event, HeadingLevel, Options, Parser, Tag, TagEnd, html};

/// Lowers `level` below the page's own headings.
fn demote_heading(level: HeadingLevel) -> HeadingLevel {
    HeadingLevel::try_from((level as usize + 1).max(3)).unwrap_or(HeadingLevel::H6)
}

/// Adds a blank line before each decision's reason, which Markdown would otherwise join to the last option.
fn separate_decision_reasons(markdown: &str) -> String {
    let mut separated = markdown.to_owned();
    let line_breaks = Parser::new(markdown).into_offset_iter().filter(|(event, _)| *event == Event::SoftBreak);
    for (_, range) in Vec::from_iter(line_breaks).into_iter().rev() {
        let next_line = markdown[range.end..].trim_start_matches(['*', '_']);
        if ["Why ", "Why:", "Reason", "Nothing ", "Unsettled", "Not settled"]
            .iter()
            .any(|start| next_line.starts_with(start))
        {
            separated.insert(range.end, '\n');
        }
    }
    separated
}

/// `resolve_image_url` returns the URL of an allowed image. Other images, and non-HTTP links, are reduced to their
/// text.
pub fn to_html(markdown: &str, resolve_image_url: impl Fn(&str) -> Option<String>) -> String {
    let mut allowed_tag_stack = Vec::new();
    let markdown = separate_decision_reasons(markdown);
    let events = Parser::new_ext(&markdown, Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH);
    let safe_events = events.filter_map(|event| match event {
        Event::Html(text) | Event::InlineHtml(text) => Some(Event::Text(text)),
        Event::Start(Tag::HtmlBlock) => Some(Event::Start(Tag::Paragraph)),
        Event::End(TagEnd::HtmlBlock) => Some(Event::End(TagEnd::Paragraph)),
        Event::Start(Tag::Heading { level, id, classes, attrs }) => {
            Some(Event::Start(Tag::Heading { level: demote_heading(level), id, classes, attrs }))
        }
        Event::End(TagEnd::Heading(level)) => Some(Event::End(TagEnd::Heading(demote_heading(level)))),
        // Alignment would be an inline style, which the page's policy forbids.
        Event::Start(Tag::Table(_)) => Some(Event::Start(Tag::Table(Vec::new()))),
        Event::Start(Tag::Link { ref dest_url, .. }) => {
            let is_web = dest_url.starts_with("https://") || dest_url.starts_with("http://");
            allowed_tag_stack.push(is_web);
            is_web.then_some(event)
        }
        Event::Start(Tag::Image { link_type, dest_url, title, id }) => {
            let image_url = resolve_image_url(&dest_url);
            allowed_tag_stack.push(image_url.is_some());
            Some(Event::Start(Tag::Image { link_type, dest_url: image_url?.into(), title, id }))
        }
        Event::End(TagEnd::Link | TagEnd::Image) => allowed_tag_stack.pop()?.then_some(event),
        other => Some(other),
    });
    let mut text = String::new();
    html::push_html(&mut text, safe_events);
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn html_allows_only_web_links_and_report_images() {
        let render = |markdown| to_html(markdown, |name| (name == "a.png").then(|| "signed".to_owned()));
        let cases = [
            ("<script>x()</script>", "<p>&lt;script&gt;x()&lt;/script&gt;</p>"),
            ("Use <Text onPress=x>", "<p>Use &lt;Text onPress=x&gt;</p>"),
            ("[a](javascript:x()) [b](#/sign-in) <mailto:c>", "<p>a b mailto:c</p>"),
            (
                "[![a](https://example.test/a.png)](https://example.test)",
                "<p><a href=\"https://example.test\">a</a></p>",
            ),
            ("![\"a\"](a.png)", "<p><img src=\"signed\" alt=\"&quot;a&quot;\" /></p>"),
            ("# A", "<h3>A</h3>"),
            (
                "- Up\n- Down\nWhy nothing settles it: x",
                "<ul>\n<li>Up</li>\n<li>Down</li>\n</ul>\n<p>Why nothing settles it: x</p>",
            ),
            ("```\n- a\nWhy not\n```", "<pre><code>- a\nWhy not\n</code></pre>"),
        ];
        for (markdown, expected) in cases {
            assert_eq!(render(markdown).trim(), expected);
        }
    }
}
