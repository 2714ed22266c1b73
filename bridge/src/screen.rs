//! One snapshot of the screen, from React's tree or from the accessibility tree. Frames are in a screenshot's pixels.
//!
//! `js/visibility.js` decides what is visible, `target` which view a selector means, and `resolver` how to reach it.

mod caption;
mod diff;
mod element_selector;
mod overlay;
pub mod resolver;
mod target;
#[cfg(test)]
pub(crate) mod tests;

use anyhow::Result;
use execbro_drivers::native::controls::{Controls, Element, Point, read_png_size};
use serde::Deserialize;
use serde_json::{Value, json};

pub use self::element_selector::{ElementSelector, Pattern, Relation, State};
use self::overlay::NativeOverlay;
pub use self::target::{Purpose, Query, Selector};
use crate::app::App;
use crate::screenshot::compute_scale_factor;

/// Left, top, width and height.
pub type Frame = [f64; 4];

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ViewKind {
    Button,
    Input,
    Switch,
    Select,
    Scroll,
    Modal,
    Image,
    Text,
    #[default]
    View,
}

/// Why a view that is laid out is not visible.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum HiddenReason {
    Transparent,
    /// Outside the screen, or outside an ancestor that clips its children.
    Clipped,
    Covered,
    /// Covered only by the soft keyboard.
    Keyboard,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct View {
    /// Its index in `Screen::views`, which lists parents before their children.
    pub id: usize,
    /// Identifies a React view across snapshots.
    pub key: Option<u64>,
    /// `None` for a root, a modal and a portal's content.
    pub parent: Option<usize>,
    pub depth: usize,
    pub kind: ViewKind,
    /// Those for which it is the first view, outermost first.
    pub components: Vec<String>,
    pub text: String,
    /// `text` with an ellipsis for each run of clipped, covered or transparent words; `None` if none is known to be.
    pub visible_text: Option<String>,
    /// The name of the icon that it draws.
    pub icon: Option<String>,
    #[serde(rename = "testID")]
    pub test_id: String,
    /// Whether a library generated `test_id`, as a default or from the app's testID.
    pub has_library_test_id: bool,
    pub label: String,
    pub placeholder: String,
    pub value: Option<String>,
    /// The enabled options of a `<select>`.
    pub options: Vec<String>,
    pub disabled: bool,
    pub focused: bool,
    pub checked: bool,
    pub selected: bool,
    /// The number of characters that a field accepts.
    pub max_length: Option<usize>,
    /// A field with `selectTextOnFocus`.
    pub selects_on_focus: bool,
    /// Moved by a native animation, which measuring does not see.
    pub animated: bool,
    pub frame: Option<Frame>,
    /// The unclipped part of `frame`; `None` unless the view is visible.
    pub visible_frame: Option<Frame>,
    /// A visible point of it, from which a touch reaches its control if any does.
    pub point: Option<Point>,
    /// The id of the control that a touch at `point` reaches.
    pub receiver: Option<usize>,
    /// Visible, but `obstruction` intercepts every touch on it.
    pub is_blocked: bool,
    /// The id of the view that covers or blocks it.
    pub obstruction: Option<usize>,
    pub hidden_reason: Option<HiddenReason>,
    /// Inside a scroll view that a user can scroll.
    pub can_scroll_to: bool,
    pub is_virtualized_list: bool,
    /// While the soft keyboard is shown, a ScrollView around it captures a tap in order to dismiss the keyboard.
    pub tap_dismisses_keyboard: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
pub enum Source {
    #[default]
    React,
    Accessibility,
    Ocr,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Screen {
    pub views: Vec<View>,
    pub size: (f64, f64),
    /// The soft keyboard's frame, while it is shown.
    pub keyboard: Option<Frame>,
    /// Whether focusing a field can show a soft keyboard.
    pub has_soft_keyboard: bool,
    /// The app's window is a part of the screen, and frames are relative to the window.
    pub is_windowed: bool,
    pub native_overlay: Option<NativeOverlay>,
    pub route: Option<Route>,
    /// A screenshot's pixels per pixel of the device.
    #[serde(rename = "shrink")]
    pub scale_factor: f64,
    /// The device's pixels per point, which only React's tree reports.
    pub pixel_ratio: Option<f64>,
    pub source: Source,
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
pub struct Route {
    pub name: String,
    pub params: Option<Value>,
    pub history: Vec<String>,
}

impl Route {
    /// Removes the root navigator that Expo Router adds to every route, and empty `params`.
    fn normalize(self) -> Self {
        Self {
            name: self.name.strip_prefix("__root > ").unwrap_or(&self.name).to_owned(),
            params: self.params.filter(|params| *params != json!({})),
            history: self.history,
        }
    }
}

pub fn get_centre([left, top, width, height]: Frame) -> Point {
    (left + width / 2.0, top + height / 2.0)
}

pub fn get_area([_, _, width, height]: Frame) -> f64 {
    width * height
}

pub fn contains_point([left, top, width, height]: Frame, (x, y): Point) -> bool {
    (left..=left + width).contains(&x) && (top..=top + height).contains(&y)
}

/// The area that two frames share, as a fraction of the larger one's.
fn get_overlap_ratio(first: Option<Frame>, second: Option<Frame>) -> f64 {
    let Some((first, second)) = first.zip(second) else { return 0.0 };
    let get_length = |axis: usize| {
        let end = f64::min(first[axis] + first[axis + 2], second[axis] + second[axis + 2]);
        (end - f64::max(first[axis], second[axis])).max(0.0)
    };
    get_length(0) * get_length(1) / get_area(first).max(get_area(second)).max(1.0)
}

pub fn describe_frame(frame: Frame) -> String {
    let [left, top, width, height] = frame;
    let (x, y) = get_centre(frame);
    format!("({x:.0}, {y:.0}) {width:.0}x{height:.0} from ({left:.0}, {top:.0})")
}

impl View {
    pub fn is_visible(&self) -> bool {
        self.visible_frame.is_some()
    }

    /// Whether it reacts to a touch.
    pub fn is_control(&self) -> bool {
        matches!(self.kind, ViewKind::Button | ViewKind::Input | ViewKind::Switch | ViewKind::Select)
    }

    pub fn is_field(&self) -> bool {
        matches!(self.kind, ViewKind::Input | ViewKind::Select)
    }

    /// Whether the two have about the same frame.
    fn coincides_with(&self, other: &Self) -> bool {
        get_overlap_ratio(self.frame, other.frame) >= 0.85
    }
}

impl Screen {
    /// From React's tree, unless a dialog or another app covers the app.
    pub fn from_app(app: &App) -> Result<Self> {
        if app.has_open_dialog() {
            return Self::from_accessibility(&*app.get_controls()?);
        }
        Self::from_react(app)?.apply_native_overlay(app)
    }

    /// From React's tree, whatever covers the app. The probe knows its views by their ids.
    pub fn from_react(app: &App) -> Result<Self> {
        let mut screen: Self = serde_json::from_value(app.call_probe("screen", json!({}))?)?;
        screen.route = screen.route.map(Route::normalize);
        Ok(screen.scale_to_screenshot())
    }

    pub fn from_accessibility(controls: &dyn Controls) -> Result<Self> {
        Ok(Self::from_elements(
            controls.list_elements()?,
            read_png_size(&controls.capture_screenshot()?)?,
            Source::Accessibility,
        ))
    }

    /// `size` is the screen's, in the device's pixels.
    pub fn from_elements(elements: Vec<Element>, size: (f64, f64), source: Source) -> Self {
        const KINDS: [(&str, ViewKind); 5] = [
            ("button", ViewKind::Button),
            ("field", ViewKind::Input),
            ("edit", ViewKind::Input),
            ("textbox", ViewKind::Input),
            ("switch", ViewKind::Switch),
        ];
        let create_view = |(id, element): (usize, Element)| {
            let role = element.role.to_lowercase();
            let point = Some(get_centre(element.frame))
                .filter(|point| get_area(element.frame) > 0.0 && contains_point([0.0, 0.0, size.0, size.1], *point));
            View {
                id,
                kind: KINDS.iter().find(|(part, _)| role.contains(part)).map_or(ViewKind::Text, |(_, kind)| *kind),
                text: element.label,
                test_id: element.id,
                value: Some(element.value).filter(|value| !value.is_empty()),
                frame: Some(element.frame),
                visible_frame: point.and(Some(element.frame)),
                point,
                hidden_reason: point.is_none().then_some(HiddenReason::Clipped),
                ..View::default()
            }
        };
        let labelled_elements =
            elements.into_iter().filter(|element| [&element.label, &element.id, &element.value] != [""; 3]);
        Self { views: labelled_elements.enumerate().map(create_view).collect(), size, source, ..Self::default() }
            .scale_to_screenshot()
    }

    fn scale_to_screenshot(mut self) -> Self {
        let scale_factor = compute_scale_factor(self.size);
        let scale_frame = |frame: Option<Frame>| frame.map(|frame| frame.map(|length| length * scale_factor));
        for view in &mut self.views {
            view.frame = scale_frame(view.frame);
            view.visible_frame = scale_frame(view.visible_frame);
            view.point = view.point.map(|(x, y)| (x * scale_factor, y * scale_factor));
        }
        Self {
            size: (self.size.0 * scale_factor, self.size.1 * scale_factor),
            keyboard: scale_frame(self.keyboard),
            scale_factor,
            ..self
        }
    }

    /// `view` and its ancestors, innermost first.
    fn get_path<'a>(&'a self, view: &'a View) -> impl Iterator<Item = &'a View> {
        std::iter::successors(Some(view), |view| self.views.get(view.parent?))
    }

    fn get_descendants<'a>(&'a self, view: &'a View) -> impl Iterator<Item = &'a View> {
        let subtree = self.views[view.id + 1..].iter().take_while(|other| other.depth > view.depth);
        subtree.filter(|other| self.get_path(other).any(|ancestor| ancestor.id == view.id))
    }

    /// The control that `view` belongs to: itself, one that fills it, or the nearest one around it.
    pub fn find_control<'a>(&'a self, view: &'a View) -> Option<&'a View> {
        // A link that wraps onto a second line has the frame of its paragraph, but not all of its text.
        let has_all_text = |inner: &View| view.text.is_empty() || view.text.trim() == inner.text.trim();
        let fills_view = |inner: &&View| inner.is_control() && inner.coincides_with(view) && has_all_text(inner);
        let find_filling_control = || self.get_descendants(view).find(fills_view);
        Some(view)
            .filter(|view| view.is_control())
            .or_else(find_filling_control)
            .or_else(|| self.get_path(view).find(|outer| outer.is_control()))
    }

    /// The control inside the plain view `view`, if `view` has no text, icon, image or control outside it.
    fn find_wrapped_control<'a>(&'a self, view: &'a View) -> Option<&'a View> {
        let has_content = |inner: &&View| {
            inner.is_control() || inner.kind == ViewKind::Image || !inner.text.is_empty() || inner.icon.is_some()
        };
        let mut content = std::iter::once(view).chain(self.get_descendants(view)).filter(has_content);
        let control = content.next().filter(|first| first.is_control() && !self.is_container(first))?;
        content.all(|inner| self.get_path(inner).any(|outer| outer.id == control.id)).then_some(control)
    }

    /// The control inside the plain view `view` that a touch at its `point` would press, unless it is the view's own.
    fn find_inner_receiver<'a>(&'a self, view: &'a View) -> Option<&'a View> {
        let receiver = self.get_descendants(view).find(|inner| Some(inner.id) == view.receiver)?;
        let is_own_control =
            view.is_control() || self.find_control(view).is_some_and(|control| control.id == receiver.id);
        (!is_own_control && receiver.kind != ViewKind::Input).then_some(receiver)
    }

    /// The field that `view` belongs to: itself, the only one inside it, or the one that it is the floating label of.
    pub fn find_field<'a>(&'a self, view: &'a View) -> Option<&'a View> {
        let mut fields = std::iter::once(view).chain(self.get_descendants(view)).filter(|inner| inner.is_field());
        let find_labelled_field =
            || self.views.get(view.receiver?).filter(|receiver| view.kind == ViewKind::Text && receiver.is_field());
        fields.next().filter(|_| fields.next().is_none()).or_else(find_labelled_field)
    }
}
