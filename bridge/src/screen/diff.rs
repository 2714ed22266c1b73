//! What an action changed on the screen.

use super::{Screen, View};

/// More than a phone's screen usually shows, so that a new screen is listed whole.
const MAX_ADDITION_COUNT: usize = 80;
/// Removals are listed only while the total is below this.
const MAX_LINE_COUNT: usize = 30;

impl Screen {
    /// The new route, then new views, changed views and removed views; empty if nothing has changed.
    pub fn describe_changes_since(&self, before: &Self) -> Vec<String> {
        let mut removed = Vec::from_iter(before.get_listed_views().map(|view| (view, before.format_caption(view))));
        let mut added: Vec<&View> = Vec::new();
        let mut moved: Vec<(&View, &View)> = Vec::new();
        for view in self.get_listed_views() {
            let caption = self.format_caption(view);
            match removed.iter().position(|(_, old_caption)| *old_caption == caption) {
                Some(index) => moved.push((removed.remove(index).0, view)),
                None => added.push(view),
            }
        }
        // A view that was listed before with another caption has only changed.
        added.sort_by_key(|view| view.key.is_some() && removed.iter().any(|(old, _)| old.key == view.key));
        let round_frame = |view: &View| view.frame.map(|frame| frame.map(f64::round));
        moved.retain(|(old, new)| round_frame(old) != round_frame(new));

        let route = self.route.as_ref().filter(|_| self.route != before.route);
        let mut lines = Vec::from_iter(route.map(|route| format!("route: {}", route.name)));
        if self.keyboard.is_some() != before.keyboard.is_some() {
            lines.push(format!("The keyboard is now {}.", if self.keyboard.is_some() { "shown" } else { "hidden" }));
        }
        let addition_count = added.len().min(MAX_ADDITION_COUNT);
        let removal_count = removed.len().min(MAX_LINE_COUNT.saturating_sub(addition_count));
        lines.extend(added[..addition_count].iter().map(|view| format!("+ {}", self.format_row(view))));
        lines.extend(removed[..removal_count].iter().map(|(_, caption)| format!("- {caption}")));
        let counts = [(addition_count, added.len(), "additions"), (removal_count, removed.len(), "removals")];
        let omissions =
            Vec::from_iter(counts.into_iter().filter(|(listed_count, total_count, _)| listed_count < total_count).map(
                |(listed_count, total_count, noun)| format!("{} of {total_count} {noun}", total_count - listed_count),
            ));
        if !omissions.is_empty() {
            lines.push(format!("Not listed: {}. get_screen_state lists the whole screen.", omissions.join(" and ")));
        }
        if let Some((_, first)) = moved.first().filter(|_| lines.is_empty()) {
            lines.push(format!(
                "No element appeared or disappeared, but {} changed position or size. The first is now {}",
                moved.len(),
                self.format_row(first)
            ));
        }
        lines
    }
}
