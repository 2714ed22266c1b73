//! Maestro's element selector, after its `Filters.kt` and `Orchestra.buildFilter`.

use std::fmt;

use regex::{Regex, RegexBuilder};

use super::target::Match;
use super::{Frame, HiddenReason, Purpose, Screen, View, ViewKind};

/// A regular expression that must match a whole value, in any case. One that is not valid is literal text.
#[derive(Debug, Clone)]
pub struct Pattern {
    pub source: String,
    regex: Regex,
}

impl Pattern {
    /// The error names a construct of Java's regular expressions that is not supported.
    pub fn compile(source: &str) -> Result<Self, &'static str> {
        const JAVA_CONSTRUCTS: [&str; 11] =
            ["(?=", "(?!", "(?<=", "(?<!", "(?>", r"\1", r"\2", r"\k<", r"\h", r"\R", r"\p{"];
        let build = |pattern: &str| {
            let mut builder = RegexBuilder::new(&format!(r"\A(?:{pattern})\z"));
            builder.case_insensitive(true).dot_matches_new_line(true).multi_line(true).build()
        };
        let mut parts = source.split(r"\Q");
        let mut pattern = parts.next().unwrap_or_default().to_owned();
        for part in parts {
            let (quoted, rest) = part.split_once(r"\E").unwrap_or((part, ""));
            pattern += &(regex::escape(quoted) + rest);
        }
        // Checked alone first, because the added group would make `a)(b` valid.
        let regex = match Regex::new(&pattern).and_then(|_| build(&pattern)) {
            Ok(regex) => regex,
            Err(_) => match JAVA_CONSTRUCTS.into_iter().find(|construct| source.contains(construct)) {
                Some(construct) => return Err(construct),
                None => build(&regex::escape(source)).map_err(|_| "a text of this length")?,
            },
        };
        Ok(Self { source: source.to_owned(), regex })
    }

    /// The pattern that matches only `text`, in Java's syntax too.
    pub fn escape(text: &str) -> String {
        let escape_character =
            |character: char| r"\.+*?()|[]{}^$".contains(character).then_some('\\').into_iter().chain([character]);
        text.chars().flat_map(escape_character).collect()
    }

    pub fn matches_text(&self, text: &str) -> bool {
        let matches = |candidate: &str| self.source == candidate || self.regex.is_match(candidate);
        !text.trim().is_empty() && (matches(text) || matches(text.replace(['\n', '\u{a0}', '\u{202f}'], " ").trim()))
    }

    fn matches_id(&self, id: &str) -> bool {
        let suffix = id.rsplit('/').next().unwrap_or(id);
        !id.is_empty() && (self.regex.is_match(id) || self.regex.is_match(suffix))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "camelCase")]
pub enum State {
    Enabled,
    Checked,
    Selected,
    Focused,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "camelCase")]
pub enum Relation {
    Above,
    Below,
    LeftOf,
    RightOf,
    ChildOf,
    ContainsChild,
    ContainsDescendants,
}

/// All of its fields must hold.
#[derive(Debug, Clone, Default)]
pub struct ElementSelector {
    pub text: Option<Pattern>,
    pub id: Option<Pattern>,
    pub states: Vec<(State, bool)>,
    pub relations: Vec<(Relation, ElementSelector)>,
    /// Among the matches from top to bottom, then from left to right. A negative one counts from the end.
    pub index: Option<i64>,
}

impl ElementSelector {
    pub fn is_empty(&self) -> bool {
        self.text.is_none() && self.id.is_none() && self.has_only_patterns()
    }

    /// Whether the accessibility tree, which has neither states nor a hierarchy, can evaluate it.
    pub fn has_only_patterns(&self) -> bool {
        self.states.is_empty() && self.relations.is_empty() && self.index.is_none()
    }
}

impl fmt::Display for ElementSelector {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut parts = Vec::from_iter(self.id.iter().map(|id| format!("the id \"{}\"", id.source)));
        parts.extend(self.text.iter().map(|text| format!("the whole text \"{}\"", text.source)));
        parts.extend(self.states.iter().map(|(state, expected)| format!("{state}: {expected}")));
        parts.extend(self.relations.iter().map(|(relation, other)| format!("{relation}: ({other})")));
        parts.extend(self.index.map(|index| format!("index: {index}")));
        formatter.write_str(&parts.join(" and "))
    }
}

fn get_frame(view: &View) -> Frame {
    view.frame.unwrap_or_default()
}

impl Screen {
    pub(super) fn match_element(
        &self,
        selector: &ElementSelector,
        purpose: Purpose,
        preferred_key: Option<u64>,
    ) -> Match<'_> {
        let is_available = |view: &View| {
            view.is_visible() || (purpose != Purpose::Read && view.hidden_reason == Some(HiddenReason::Keyboard))
        };
        let select_among = |selector: &ElementSelector, filter: &dyn Fn(&View) -> bool| {
            self.select_elements(selector, &Vec::from_iter(self.views.iter().filter(|view| filter(view))))
        };
        // Dismissing the keyboard shows more matches, which changes the indexes.
        let preferred = self.views.iter().find(|view| preferred_key.is_some() && view.key == preferred_key);
        let visible = || select_among(selector, &View::is_visible).into_iter().next();
        let available = || select_among(selector, &is_available).into_iter().next();
        if let Some(view) = preferred.filter(|view| is_available(view)).or_else(visible).or_else(available) {
            return Match::Available(view);
        }
        if let Some(text) = selector.text.as_ref().filter(|_| purpose == Purpose::Tap && selector.id.is_none()) {
            // The options of a `<select>` are outside the page, so the focus stands for its open list.
            let open_select = self.views.iter().find(|view| view.focused && view.is_visible());
            let option = open_select.and_then(|select| {
                Some(Match::Option(select, select.options.iter().position(|option| text.matches_text(option))?))
            });
            if let Some(option) = option {
                return option;
            }
        }
        let hidden = select_among(selector, &|view| view.hidden_reason.is_some());
        hidden.into_iter().next().filter(|_| selector.has_only_patterns()).map_or(Match::Missing, Match::Hidden)
    }

    /// The visible views that `selector` matches, the one that it means first.
    pub fn find_elements(&self, selector: &ElementSelector) -> Vec<&View> {
        self.select_elements(selector, &Vec::from_iter(self.views.iter().filter(|view| view.is_visible())))
    }

    /// The texts that a selector's `text` is compared with: the text, a field's value and hint, and the label.
    pub fn list_element_texts(&self, view: &View) -> Vec<String> {
        let value = view.value.clone().filter(|_| view.kind != ViewKind::Switch).unwrap_or_default();
        let mut label = view.label.clone();
        if label.is_empty() && view.kind == ViewKind::Button && !self.is_container(view) {
            // iOS labels a button with the texts inside it.
            let content = self.get_content(view).filter(|inner| inner.is_visible());
            label = Vec::from_iter(content.map(|inner| inner.text.trim()).filter(|text| !text.is_empty())).join(", ");
        }
        let texts = [view.text.clone(), value, view.placeholder.clone(), label];
        texts.into_iter().filter(|text| !text.trim().is_empty()).collect()
    }

    fn has_state(&self, view: &View, state: State) -> bool {
        // The text of a button has the button's state, as on iOS, where they are one element.
        let control = self.find_control(view).filter(|control| !self.is_container(control));
        let has_flag = |get_flag: fn(&View) -> bool| get_flag(view) || control.is_some_and(get_flag);
        match state {
            State::Enabled => !has_flag(|view| view.disabled),
            State::Checked => has_flag(|view| view.checked),
            State::Selected => has_flag(|view| view.selected),
            State::Focused => view.focused,
        }
    }

    fn is_inside(&self, view: &View, ancestor: &View) -> bool {
        self.get_path(view).skip(1).any(|outer| outer.id == ancestor.id)
    }

    fn select_elements<'a>(&'a self, selector: &ElementSelector, candidates: &[&'a View]) -> Vec<&'a View> {
        let mut scope = candidates.to_vec();
        for (_, parent_selector) in selector.relations.iter().filter(|(relation, _)| *relation == Relation::ChildOf) {
            let parent = self.select_elements(parent_selector, &scope).into_iter().next();
            scope.retain(|view| parent.is_some_and(|parent| view.id == parent.id || self.is_inside(view, parent)));
        }
        let has_own_fields = |view: &&View| {
            let has_text = |text: &Pattern| self.list_element_texts(view).iter().any(|own| text.matches_text(own));
            selector.id.as_ref().is_none_or(|id| id.matches_id(&view.test_id))
                && selector.text.as_ref().is_none_or(has_text)
                && selector.states.iter().all(|(state, expected)| self.has_state(view, *state) == *expected)
        };
        let mut matches = Vec::from_iter(scope.iter().copied().filter(has_own_fields));
        if selector.id.is_some() || selector.text.is_some() || !selector.states.is_empty() {
            let ancestors = matches.iter().flat_map(|view| self.get_path(view).skip(1).map(|outer| outer.id));
            let ancestor_ids = std::collections::HashSet::<usize>::from_iter(ancestors);
            matches.retain(|view| !ancestor_ids.contains(&view.id));
        }
        for (relation, other_selector) in
            selector.relations.iter().filter(|(relation, _)| *relation != Relation::ChildOf)
        {
            let others = self.select_elements(other_selector, &scope);
            matches.retain(|view| others.iter().any(|other| self.has_relation(view, *relation, other)));
        }
        let Some(index) = selector.index else {
            matches.sort_by_cached_key(|view| self.find_control(view).is_none_or(|control| self.is_container(control)));
            return matches;
        };
        matches.sort_by_key(|view| (get_frame(view)[1].round() as i64, get_frame(view)[0].round() as i64));
        let index = if index < 0 { index + matches.len() as i64 } else { index };
        Vec::from_iter(usize::try_from(index).ok().and_then(|index| matches.get(index).copied()))
    }

    fn has_relation(&self, view: &View, relation: Relation, other: &View) -> bool {
        let [left, top, ..] = get_frame(view).map(f64::round);
        let [other_left, other_top, ..] = get_frame(other).map(f64::round);
        match relation {
            Relation::Above => top < other_top,
            Relation::Below => top > other_top,
            Relation::LeftOf => left < other_left,
            Relation::RightOf => left > other_left,
            Relation::ChildOf => self.is_inside(view, other),
            Relation::ContainsDescendants => self.is_inside(other, view),
            // React Native removes the views that only lay out their children, so Maestro never sees those.
            Relation::ContainsChild => {
                let is_layout_only =
                    |outer: &View| outer.kind == ViewKind::View && outer.test_id.is_empty() && outer.label.is_empty();
                let parent = self.get_path(other).skip(1).find(|outer| outer.id == view.id || !is_layout_only(outer));
                parent.is_some_and(|parent| parent.id == view.id)
                    && (other.parent == Some(view.id) || !is_layout_only(view))
            }
        }
    }
}
