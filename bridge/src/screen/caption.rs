//! Which views the screen state lists, and the line for each.

use serde_json::Value;

use super::{HiddenReason, Screen, View, ViewKind, get_centre};

/// A pressable with more texts than this is a container, and its texts are listed separately.
const MAX_BUTTON_TEXT_COUNT: usize = 8;

impl Screen {
    /// The views inside `control` that belong to no other control.
    pub(super) fn get_content<'a>(&'a self, control: &'a View) -> impl Iterator<Item = &'a View> {
        let belongs_to_control = |inner: &&View| {
            self.get_path(inner).find(|outer| outer.is_control()).is_some_and(|outer| outer.id == control.id)
        };
        self.get_descendants(control).filter(belongs_to_control)
    }

    /// A pressable around a form or a whole screen, such as one that dismisses the keyboard.
    pub(super) fn is_container(&self, control: &View) -> bool {
        self.get_descendants(control).any(|inner| inner.is_field() || inner.kind == ViewKind::Scroll)
            || self.get_content(control).filter(|inner| !inner.text.trim().is_empty()).count() > MAX_BUTTON_TEXT_COUNT
    }

    /// A library may put a control's testID on a view that fills the control, or on one that the control fills.
    fn get_test_id<'a>(&'a self, view: &'a View) -> &'a str {
        if !view.is_control() && view.has_library_test_id {
            return "";
        }
        if !view.is_control() || !view.test_id.is_empty() {
            return &view.test_id;
        }
        let mut related =
            self.get_content(view).chain(self.get_path(view).skip(1).take_while(|outer| !outer.is_control()));
        related
            .find(|other| !other.test_id.is_empty() && !self.has_library_test_id(other) && self.is_wrapper(other))
            .map_or("", |other| &other.test_id)
    }

    /// A plain view with the frame of its control.
    fn is_wrapper(&self, view: &View) -> bool {
        view.kind == ViewKind::View
            && self
                .find_control(view)
                .is_some_and(|control| control.coincides_with(view) && !self.is_container(control))
    }

    /// A library also derives a wrapper's testID from that of its content, as `save-container` from `save`.
    fn has_library_test_id(&self, view: &View) -> bool {
        let is_base = |base: &str| {
            !base.is_empty() && view.test_id.strip_prefix(base).is_some_and(|suffix| suffix.starts_with('-'))
        };
        view.has_library_test_id || self.get_descendants(view).any(|inner| is_base(&inner.test_id))
    }

    /// Describes the kind and content of `view`, without its position.
    pub fn format_caption(&self, view: &View) -> String {
        let includes_content = view.kind == ViewKind::Button && !self.is_container(view);
        let content = self.get_content(view).take_while(|_| includes_content);
        let content = content.filter(|inner| {
            (!inner.text.is_empty() || inner.icon.is_some()) && inner.hidden_reason != Some(HiddenReason::Transparent)
        });
        let mut parts = Vec::from_iter(content);
        // A button whose edge alone is in view is still named by its text.
        if parts.iter().any(|part| part.is_visible()) {
            parts.retain(|part| part.is_visible());
        }
        parts.insert(0, view);
        let mut texts = Vec::from_iter(parts.iter().map(|part| part.text.trim()).filter(|text| !text.is_empty()));
        // A span with a testID repeats a part of its paragraph.
        texts.dedup_by(|next, previous| !view.text.is_empty() && previous.contains(*next));
        let text = texts.join(" ");
        let mut icons = Vec::from_iter(parts.iter().filter_map(|part| part.icon.as_deref()));
        icons.dedup();

        let mut tokens = vec![format!("{:?}", view.kind).to_lowercase()];
        let flags = [
            (view.is_blocked, "blocked"),
            (view.disabled, "disabled"),
            (view.focused, "focused"),
            (view.animated, "animated"),
        ];
        tokens.extend(flags.into_iter().filter(|(is_set, _)| *is_set).map(|(_, flag)| flag.to_owned()));
        tokens.extend(Some(self.get_test_id(view)).filter(|id| !id.is_empty()).map(|id| format!("#{id}")));
        tokens.extend(icons.iter().map(|icon| format!("icon:{icon}")));
        tokens.extend((!view.options.is_empty()).then(|| format!("options {}", Value::from(view.options.clone()))));
        let label = if view.label == text { "" } else { &view.label };
        let value = view.value.as_deref().unwrap_or_default();
        let strings = [("label ", label), ("placeholder ", &view.placeholder), ("value ", value), ("", &text)];
        let non_empty_strings = strings.into_iter().filter(|(_, string)| !string.is_empty());
        tokens.extend(non_empty_strings.map(|(name, string)| format!("{name}{}", Value::from(string))));
        tokens.join(" ")
    }

    pub fn format_row(&self, view: &View) -> String {
        let (x, y) = view.point.or(view.frame.map(get_centre)).unwrap_or_default();
        format!("({x:.0}, {y:.0}) {}", self.format_caption(view))
    }

    /// Whether the view has a line of its own when it is visible. A button's line includes its text and icons.
    fn is_significant(&self, view: &View) -> bool {
        if !matches!(view.kind, ViewKind::Text | ViewKind::View | ViewKind::Image) {
            return true;
        }
        let has_content = !view.text.trim().is_empty() || view.icon.is_some();
        let is_button_content = || {
            let control = self.get_path(view).find(|outer| outer.is_control());
            control.is_some_and(|control| control.kind == ViewKind::Button && !self.is_container(control))
        };
        let is_named = || !view.label.is_empty() || (!view.test_id.is_empty() && !self.has_library_test_id(view));
        (has_content && !is_button_content()) || (is_named() && !self.is_wrapper(view))
    }

    /// The visible views that the screen state lists.
    pub fn get_listed_views(&self) -> impl Iterator<Item = &View> {
        self.views.iter().filter(|view| view.is_visible() && self.is_significant(view))
    }

    pub fn format_rows(&self) -> Vec<String> {
        self.get_listed_views().map(|view| self.format_row(view)).collect()
    }

    /// One sentence on the controls and texts that a user could bring into view; `None` if there are none.
    pub fn describe_unlisted_views(&self) -> Option<String> {
        let describe = |reason: HiddenReason, explanation: &str| {
            let hidden = self.views.iter().filter(|view| view.hidden_reason == Some(reason));
            let reachable = hidden.filter(|view| reason != HiddenReason::Clipped || view.can_scroll_to);
            let count = reachable
                .filter(|view| (view.is_control() || !view.text.is_empty()) && self.is_significant(view))
                .count();
            (count > 0).then(|| format!("{count} {} {explanation}", if count == 1 { "element" } else { "elements" }))
        };
        let parts = [
            describe(HiddenReason::Clipped, "scrolled out of view (tap and input_text scroll to their target)"),
            describe(HiddenReason::Keyboard, "under the keyboard"),
            describe(HiddenReason::Covered, "behind another screen, a modal or an overlay"),
        ];
        let parts = Vec::from_iter(parts.into_iter().flatten());
        (!parts.is_empty()).then(|| format!("Not visible, so not listed: {}.", parts.join("; ")))
    }

    /// Why `view` cannot be seen or touched, as a predicate.
    pub fn explain_obstruction(&self, view: &View) -> String {
        let obstruction = view.obstruction.and_then(|id| self.views.get(id)).map_or_else(
            || "another view".to_owned(),
            |obstruction| {
                // An overlay is usually a nameless view, which its first text identifies.
                let first_text =
                    self.get_descendants(obstruction).find(|inner| inner.is_visible() && !inner.text.is_empty());
                let content = first_text
                    .filter(|_| !obstruction.is_control())
                    .map(|inner| format!(" that contains {:?}", inner.text));
                format!("the {}{}", self.format_caption(obstruction), content.unwrap_or_default())
            },
        );
        match view.hidden_reason {
            None if view.is_visible() => format!("is visible, but {obstruction} intercepts every touch on it"),
            None => "has no size".into(),
            Some(HiddenReason::Transparent) => "is transparent".into(),
            Some(HiddenReason::Keyboard) => "is under the keyboard".into(),
            Some(HiddenReason::Covered) => format!("is covered by {obstruction}"),
            Some(HiddenReason::Clipped) if view.can_scroll_to => {
                let (x, y) = view.frame.map_or_default(get_centre);
                let scroll_view =
                    self.get_path(view).find(|outer| outer.kind == ViewKind::Scroll && outer.is_visible());
                let [left, top, width, height] =
                    scroll_view.and_then(|outer| outer.visible_frame).unwrap_or([0.0, 0.0, self.size.0, self.size.1]);
                let directions =
                    [(y > top + height, "up"), (y < top, "down"), (x > left + width, "left"), (x < left, "right")];
                let direction = directions.into_iter().find(|(applies, _)| *applies).map_or("up", |(_, name)| name);
                format!("is scrolled out of view; a swipe {direction} moves toward it")
            }
            Some(HiddenReason::Clipped) => "is off the screen or clipped, and no scrolling reaches it".into(),
        }
    }
}
