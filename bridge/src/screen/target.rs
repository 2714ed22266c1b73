//! Which view of one snapshot a selector means.

use std::sync::LazyLock;

use regex::Regex;

use super::{ElementSelector, HiddenReason, Screen, View, get_overlap_ratio};

#[derive(Debug, Clone, Copy)]
pub enum Selector<'a> {
    TestId(&'a str),
    Text(&'a str),
    Component(&'a str),
    /// A testID if there is one like it, or else text.
    TestIdOrText(&'a str),
    /// Maestro's selector, which matches only what is on the screen without scrolling.
    Element(&'a ElementSelector),
}

impl std::fmt::Display for Selector<'_> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::TestId(id) => write!(formatter, "the testID {id:?}"),
            Self::Text(text) => write!(formatter, "the text {text:?}"),
            Self::Component(name) => write!(formatter, "the component {name}"),
            Self::TestIdOrText(text) => write!(formatter, "the testID or text {text:?}"),
            Self::Element(selector) => selector.fmt(formatter),
        }
    }
}

impl<'a> Selector<'a> {
    pub fn get_text(self) -> Option<&'a str> {
        match self {
            Self::Text(text) | Self::TestIdOrText(text) => Some(text),
            Self::TestId(_) | Self::Component(_) | Self::Element(_) => None,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// Any visible match will do, and the screen must stay as it is.
    Read,
    Tap,
    /// Only a field, or a view that belongs to one, matches.
    Type,
}

#[derive(Debug, Clone, Copy)]
pub struct Query<'a> {
    pub selector: Selector<'a>,
    pub purpose: Purpose,
    /// Among several matches.
    pub index: Option<usize>,
}

/// How well a view matches, best first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    Identifier,
    ExactText,
    /// An option of a closed `<select>`.
    Option,
    PartialText,
    /// An icon's name without the prefix `icon:`.
    IconName,
}

#[derive(Debug, PartialEq)]
pub(super) enum Match<'a> {
    /// Visible, or else a scroll or the keyboard's dismissal makes it so.
    Available(&'a View),
    /// A `<select>` that is available, and the index in its `options`.
    Option(&'a View, usize),
    /// In the order in which `Query::index` counts them.
    Ambiguous(Vec<&'a View>),
    Hidden(&'a View),
    Missing,
}

/// In lower case, with each run of whitespace as one space.
fn normalize_text(text: &str) -> String {
    Vec::from_iter(text.split_whitespace()).join(" ").to_lowercase()
}

/// Whether `character` is a letter, mark or digit, other than one of a script that is written without spaces.
fn is_word_character(character: char) -> bool {
    static PATTERN: LazyLock<Regex> = LazyLock::new(|| {
        let unspaced = r"\p{Han}\p{Hiragana}\p{Katakana}ーｰ\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}";
        Regex::new(&format!(r"[\p{{L}}\p{{M}}\p{{N}}--[{unspaced}\p{{Variation_Selector}}]]")).unwrap()
    });
    PATTERN.is_match(character.encode_utf8(&mut [0; 4]))
}

/// Whether the byte offset `index` of `text` is outside every word, and every number such as `1,250.50`.
fn is_word_boundary(text: &str, index: usize) -> bool {
    let mut before = text[..index].chars().rev();
    let mut after = text[index..].chars();
    let (Some(previous), Some(next)) = (before.next(), after.next()) else { return true };
    let continues_number = |digit: char, separator: char, other: Option<char>| {
        digit.is_numeric() && matches!(separator, '.' | ',') && other.is_some_and(char::is_numeric)
    };
    let is_in_word = is_word_character(previous) && is_word_character(next);
    !(is_in_word || continues_number(previous, next, after.next()) || continues_number(next, previous, before.next()))
}

/// Whether `part` occurs in `text` with a word boundary at both ends.
fn contains_words(text: &str, part: &str) -> bool {
    text.char_indices().any(|(start, _)| {
        text[start..].starts_with(part) && is_word_boundary(text, start) && is_word_boundary(text, start + part.len())
    })
}

impl View {
    fn is_placeholder_hidden(&self) -> bool {
        !self.placeholder.is_empty() && self.value.as_ref().is_some_and(|value| !value.is_empty())
    }

    /// `Purpose::Read` gets only what is displayed. An action may also name its target by text that is not.
    fn get_normalized_texts(&self, purpose: Purpose) -> impl Iterator<Item = String> {
        let is_read = purpose == Purpose::Read;
        let text = self.visible_text.as_deref().filter(|_| is_read).unwrap_or(&self.text);
        let placeholder = if is_read && self.is_placeholder_hidden() { "" } else { &self.placeholder };
        [text, &self.label, placeholder].into_iter().filter(|text| !text.is_empty()).map(normalize_text)
    }

    /// Whether `text` is in the view's text or placeholder, whether displayed or not.
    pub(super) fn contains_text(&self, text: &str) -> bool {
        self.get_normalized_texts(Purpose::Tap).any(|candidate| contains_words(&candidate, &normalize_text(text)))
    }

    pub fn find_option(&self, text: &str) -> Option<usize> {
        self.options.iter().position(|option| normalize_text(option) == normalize_text(text))
    }

    fn get_rank(&self, selector: Selector<'_>, purpose: Purpose) -> Option<Rank> {
        let has_identifier = match selector {
            Selector::TestId(id) | Selector::TestIdOrText(id) => !id.is_empty() && self.test_id == id,
            Selector::Component(name) => self.components.iter().any(|candidate| candidate.eq_ignore_ascii_case(name)),
            Selector::Text(_) | Selector::Element(_) => false,
        };
        if has_identifier {
            return Some(Rank::Identifier);
        }
        let text = Some(normalize_text(selector.get_text()?)).filter(|text| !text.is_empty())?;
        let has_icon = |name: &str| self.icon.as_ref().is_some_and(|icon| icon.eq_ignore_ascii_case(name));
        let ranks = [
            (
                Rank::ExactText,
                self.get_normalized_texts(purpose).any(|candidate| candidate == text)
                    || text.strip_prefix("icon:").is_some_and(has_icon),
            ),
            (Rank::Option, purpose == Purpose::Tap && self.find_option(&text).is_some()),
            (Rank::PartialText, self.get_normalized_texts(purpose).any(|candidate| contains_words(&candidate, &text))),
            (Rank::IconName, purpose == Purpose::Tap && has_icon(&text)),
        ];
        ranks.into_iter().find(|(_, applies)| *applies).map(|(rank, _)| rank)
    }

    fn is_available(&self, purpose: Purpose) -> bool {
        match self.hidden_reason {
            None => self.is_visible(),
            Some(HiddenReason::Keyboard) => purpose != Purpose::Read,
            Some(HiddenReason::Clipped) => purpose != Purpose::Read && self.can_scroll_to,
            Some(HiddenReason::Covered | HiddenReason::Transparent) => false,
        }
    }
}

impl Screen {
    /// The views of the best rank among those that pass `filter`, without any that is inside another.
    pub fn find_matches(&self, selector: Selector<'_>, purpose: Purpose, filter: impl Fn(&View) -> bool) -> Vec<&View> {
        let ranked = self.views.iter().filter_map(|view| Some((view.get_rank(selector, purpose)?, view)));
        let matches_purpose = |view: &View| purpose != Purpose::Type || self.find_field(view).is_some();
        let ranked = Vec::from_iter(ranked.filter(|(_, view)| filter(view) && matches_purpose(view)));
        let best_rank = ranked.iter().map(|(rank, _)| *rank).min();
        let mut best =
            Vec::from_iter(ranked.into_iter().filter(|(rank, _)| Some(*rank) == best_rank).map(|(_, view)| view));
        if purpose == Purpose::Tap && best_rank != Some(Rank::Identifier) {
            // A paragraph's text includes that of its links. If a link matches too, the link is the target.
            let links = Vec::from_iter(best.iter().copied().filter(|view| view.is_control() && !view.text.is_empty()));
            let contains_link =
                |view: &View| links.iter().any(|link| self.get_path(link).skip(1).any(|outer| outer.id == view.id));
            best.retain(|view| view.text.is_empty() || !contains_link(view));
        }
        let is_nested =
            |view: &View| self.get_path(view).skip(1).any(|outer| best.iter().any(|other| other.id == outer.id));
        best.iter().copied().filter(|view| !is_nested(view)).collect()
    }

    /// `preferred_key` is that of the view which an earlier snapshot matched, before a scroll changed the indexes.
    pub(super) fn match_query(&self, query: Query<'_>, preferred_key: Option<u64>) -> Match<'_> {
        let Query { selector, purpose, index } = query;
        if let Selector::Element(selector) = selector {
            return self.match_element(selector, purpose, preferred_key);
        }
        let mut matches = self.find_matches(selector, purpose, |view| view.is_available(purpose));
        matches.sort_by_key(|view| !view.is_visible());
        let get_owner = |view| if purpose == Purpose::Type { self.find_field(view) } else { self.find_control(view) };
        matches.dedup_by_key(|view| get_owner(view).filter(|owner| !self.is_container(owner)).unwrap_or(view).id);
        if matches.is_empty() {
            let hidden = self.find_matches(selector, purpose, |view| view.hidden_reason.is_some());
            return hidden.into_iter().min_by_key(|view| !view.can_scroll_to).map_or(Match::Missing, Match::Hidden);
        }
        let preferred = matches.iter().copied().find(|view| preferred_key.is_some() && view.key == preferred_key);
        let selected = preferred.or_else(|| match index {
            Some(index) => matches.get(index).copied(),
            None if purpose == Purpose::Read => matches.first().copied(),
            None => self.choose_best_match(&matches),
        });
        let Some(view) = selected else { return Match::Ambiguous(matches) };
        match selector.get_text().and_then(|text| view.find_option(text)).filter(|_| purpose == Purpose::Tap) {
            Some(option_index) => Match::Option(view, option_index),
            None => Match::Available(view),
        }
    }

    /// A control precedes a heading with the same text, and a view that can be touched now precedes one that cannot.
    fn choose_best_match<'a>(&'a self, matches: &[&'a View]) -> Option<&'a View> {
        let get_penalty = |view: &View| {
            let has_control = self.find_control(view).is_some_and(|control| !self.is_container(control));
            (!has_control, view.is_blocked, !view.is_visible(), !view.focused || view.options.is_empty())
        };
        let lowest_penalty = matches.iter().map(|view| get_penalty(view)).min()?;
        let mut best = matches.iter().copied().filter(|view| get_penalty(view) == lowest_penalty);
        best.next().filter(|_| best.next().is_none())
    }

    /// Accessibility trees and OCR also report views that are covered, transparent or truncated, and what was typed into a field.
    /// Marks each of those as hidden, going by React's snapshot `react_screen`.
    pub(super) fn hide_views_known_from(&mut self, react_screen: &Self) {
        for view in &mut self.views {
            let text = normalize_text(&view.text);
            let is_related =
                |other: &str| !other.is_empty() && !text.is_empty() && (other.contains(&text) || text.contains(other));
            let has_same_content = |react_view: &View| {
                react_view.get_normalized_texts(Purpose::Tap).any(|candidate| is_related(&candidate))
                    || (!react_view.test_id.is_empty() && react_view.test_id == view.test_id)
            };
            let overlapping = Vec::from_iter(
                react_screen.views.iter().filter(|react_view| get_overlap_ratio(react_view.frame, view.frame) > 0.0),
            );
            let sizeless = react_screen
                .views
                .iter()
                .filter(|react_view| !react_view.is_visible() && react_view.hidden_reason.is_none());
            let mut hidden = overlapping.iter().copied().filter(|react_view| !react_view.is_visible()).chain(sizeless);
            let has_hidden_content = hidden.any(has_same_content);
            // A control's accessible name may come from elsewhere, so only its frame identifies it.
            let controls = Vec::from_iter(
                overlapping.iter().filter(|react_view| react_view.is_control() && react_view.coincides_with(view)),
            );
            let is_hidden_control = !controls.is_empty() && controls.iter().all(|control| !control.is_visible());
            let mut values = overlapping.iter().filter_map(|react_view| react_view.value.as_deref());
            let is_typed =
                !view.is_control() && !text.is_empty() && values.any(|value| normalize_text(value).contains(&text));
            let has_undisplayed_text = overlapping.iter().any(|react_view| {
                (react_view.visible_text.is_some() && is_related(&normalize_text(&react_view.text)))
                    || (react_view.is_placeholder_hidden() && normalize_text(&react_view.placeholder) == text)
            });
            // A browser has a node for each part of a paragraph, and a part must not match as a whole text.
            let is_fragment = !view.is_control()
                && !text.is_empty()
                && overlapping
                    .iter()
                    .map(|react_view| normalize_text(&react_view.text))
                    .any(|whole| whole != text && whole.contains(&text));
            if has_hidden_content || is_hidden_control || is_typed || has_undisplayed_text || is_fragment {
                view.visible_frame = None;
                view.hidden_reason = Some(HiddenReason::Covered);
            }
        }
    }
}
