//! The comparison of the final commit's sweeps with the base commit's.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use anyhow::Result;
use regex::Regex;

use super::links::Link;
use super::run::{MAX_SWEEP_DURATION, MAX_VISIT_COUNT};
use super::{Outcome, ParameterUse, Route, RouteState, Router, Sweep, Visit};
use crate::capture::{ScreenCapture, compare_screens};

/// The `route` of a finding about the time before the first visit.
const LAUNCH_LABEL: &str = "launch";
const MAX_SIGNATURE_CHARACTERS: usize = 200;

/// An origin, a query, an absolute directory, or a word with a digit: each differs between two runs of one error.
static VARIABLE_TEXT_REGEX: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"https?://[^/\s]+|\?[^\s]+|(?:^|[\s(])/[^\s]+/|[A-Za-z0-9-]*[0-9][A-Za-z0-9-]*")
        .expect("a valid pattern")
});

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FindingKind {
    /// It throws something that it does not throw on the base commit.
    NewException,
    NewRouteThrows,
    /// It cannot be reached although the change did not remove it, or something still links to it.
    Gone,
    /// The change removes it, and nothing links to it.
    Removed,
    Added,
    Redirected,
    NewConsoleError,
    AlreadyFailing,
    Fixed,
    NeedsParameters,
    Flaky,
    ScreenDiffers,
    /// The final commit's sweep reached a limit first.
    NotVisited,
    /// The base commit's sweep reached a limit first.
    NotCompared,
}

impl FindingKind {
    pub fn is_regression(self) -> bool {
        matches!(self, Self::NewException | Self::NewRouteThrows | Self::Gone)
    }
}

/// PNG files' content. Each is `None` if there is no such screen.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct RouteImages {
    pub before: Option<Vec<u8>>,
    pub after: Option<Vec<u8>>,
    pub difference: Option<Vec<u8>>,
}

/// A route has at most one finding besides those of the kind `NewConsoleError`, and none if it is unchanged.
#[derive(Debug, Clone, PartialEq)]
pub struct RouteFinding {
    /// A URL, or the names of a screen and its navigators, such as `Home > Feed`.
    pub route: String,
    pub kind: FindingKind,
    /// A sentence about the route; for `NewConsoleError`, the logged text.
    pub message: String,
    pub images: RouteImages,
}

/// One route in all sweeps of one commit. `records` is empty if the commit lacks the route.
struct RouteHistory<'a> {
    records: Vec<&'a Route>,
}

struct Comparison<'a> {
    base_sweeps: &'a [&'a Sweep],
    final_sweeps: &'a [&'a Sweep],
}

type Verdict = Option<(FindingKind, String)>;

/// The part of an error message that is equal in every run that has the error.
pub(super) fn compute_signature(message: &str) -> String {
    let first_line = message.lines().find(|line| !line.trim().is_empty()).unwrap_or_default();
    VARIABLE_TEXT_REGEX.replace_all(first_line, "#").chars().take(MAX_SIGNATURE_CHARACTERS).collect()
}

fn contains_message(messages: &[String], message: &str) -> bool {
    let signature = compute_signature(message);
    messages.iter().any(|other| compute_signature(other) == signature)
}

/// Returns the findings, regressions first. A failure counts only if every visit on the final commit has it.
pub fn compare_sweeps(base_sweeps: &[&Sweep], final_sweeps: &[&Sweep]) -> Result<Vec<RouteFinding>> {
    let comparison = Comparison { base_sweeps, final_sweeps };
    let launch_errors = Vec::from_iter(final_sweeps.iter().map(|sweep| sweep.launch_console_errors.as_slice()));
    let mut findings = comparison.find_console_errors(LAUNCH_LABEL, &launch_errors);
    for route in list_distinct_routes(final_sweeps) {
        findings.extend(comparison.compare_route(route)?);
    }
    for route in list_distinct_routes(base_sweeps) {
        if find_history(final_sweeps, route, base_sweeps).records.is_empty() {
            let (kind, message) = comparison.classify_missing_route(route);
            let before = route.get_visit().and_then(|visit| Some(visit.capture.as_ref()?.png.clone()));
            let images = RouteImages { before, ..RouteImages::default() };
            findings.push(RouteFinding { route: route.format_label(), kind, message, images });
        }
    }
    findings.sort_by_key(|finding| !finding.kind.is_regression());
    Ok(findings)
}

fn list_routes<'a>(sweeps: &'a [&'a Sweep]) -> impl Iterator<Item = &'a Route> {
    sweeps.iter().flat_map(|sweep| &sweep.routes)
}

/// Omits a navigator that one sweep did not open, if another has its screens.
fn list_distinct_routes<'a>(sweeps: &'a [&'a Sweep]) -> Vec<&'a Route> {
    let mut paths = BTreeSet::new();
    let is_superseded =
        |route: &Route| route.get_visit().is_none() && list_routes(sweeps).any(|other| route.contains(other));
    list_routes(sweeps).filter(|route| !is_superseded(route) && paths.insert(&route.path)).collect()
}

/// Finds `route`, which is from `own_sweeps`, in `sweeps`: at the same path, moved, or as a navigator's first screen.
fn find_history<'a>(sweeps: &'a [&'a Sweep], route: &Route, own_sweeps: &[&Sweep]) -> RouteHistory<'a> {
    let has_moved = |other: &Route| {
        other.format_name() == route.format_name() && !list_routes(own_sweeps).any(|own| own.path == other.path)
    };
    let is_related = |other: &Route| other.contains(route) || (route.contains(other) && other.get_visit().is_some());
    let criteria: [&dyn Fn(&Route) -> bool; 3] = [&|other| other.path == route.path, &has_moved, &is_related];
    let counterpart = criteria.iter().find_map(|criterion| list_routes(sweeps).find(|other| criterion(other)));
    RouteHistory {
        records: list_routes(sweeps)
            .filter(|other| counterpart.is_some_and(|found| found.path == other.path))
            .collect(),
    }
}

impl<'a> RouteHistory<'a> {
    fn list_visits(&self) -> impl Iterator<Item = &'a Visit> {
        self.records.iter().filter_map(|route| route.get_visit())
    }

    fn list_rendered_visits(&self) -> impl Iterator<Item = &'a Visit> {
        self.list_visits().filter(|visit| visit.outcome == Outcome::Rendered)
    }

    fn has_rendered(&self) -> bool {
        self.list_rendered_visits().next().is_some()
    }

    fn list_captures(&self) -> Vec<&'a ScreenCapture> {
        self.list_rendered_visits().filter_map(|visit| visit.capture.as_ref()).collect()
    }

    fn has_exception(&self, exception: &str) -> bool {
        self.list_visits().any(|visit| contains_message(visit.get_exceptions(), exception))
    }

    fn get_screenshot(&self) -> Option<Vec<u8>> {
        self.list_visits().find_map(|visit| Some(visit.capture.as_ref()?.png.clone()))
    }
}

impl Visit {
    fn get_exceptions(&self) -> &[String] {
        match &self.outcome {
            Outcome::Threw { exceptions, .. } | Outcome::Flaky { exceptions } => exceptions,
            Outcome::Rendered | Outcome::Redirected { .. } | Outcome::NotFound => &[],
        }
    }

    /// `None` unless it threw repeatedly.
    fn get_parameter_use(&self) -> Option<ParameterUse> {
        if let Outcome::Threw { parameter_use, .. } = self.outcome { Some(parameter_use) } else { None }
    }
}

impl Comparison<'_> {
    fn compare_route(&self, route: &Route) -> Result<Vec<RouteFinding>> {
        let label = route.format_label();
        let base = find_history(self.base_sweeps, route, self.final_sweeps);
        let current = find_history(self.final_sweeps, route, self.final_sweeps);
        let mut verdict = self.classify_route(route, &base, &current);
        let mut images = RouteImages::default();
        let captures = [base.list_captures(), current.list_captures()];
        if verdict.is_none()
            && !captures.iter().any(Vec::is_empty)
            && let Some(difference) = compare_screens(&captures[0], &captures[1])?
        {
            verdict =
                Some((FindingKind::ScreenDiffers, format!("The screen differs: {}.", difference.changes.join("; "))));
            images.difference = Some(difference.image);
        }
        let console_errors =
            Vec::from_iter(current.list_rendered_visits().map(|visit| visit.console_errors.as_slice()));
        let mut findings = self.find_console_errors(&label, &console_errors);
        if let Some((kind, message)) = verdict {
            if kind.is_regression()
                || matches!(kind, FindingKind::ScreenDiffers | FindingKind::Added | FindingKind::Fixed)
            {
                images.before = base.get_screenshot();
                images.after = current.get_screenshot();
            }
            findings.insert(0, RouteFinding { route: label, kind, message, images });
        }
        Ok(findings)
    }

    /// React logs many errors once per run, on whichever route comes first, so the base commit's routes are pooled.
    fn find_console_errors(&self, label: &str, errors_by_visit: &[&[String]]) -> Vec<RouteFinding> {
        let base_visits = list_routes(self.base_sweeps).filter_map(Route::get_visit);
        let launch_errors = self.base_sweeps.iter().flat_map(|sweep| &sweep.launch_console_errors);
        let base_errors =
            Vec::from_iter(base_visits.flat_map(|visit| &visit.console_errors).chain(launch_errors).cloned());
        let Some(first_errors) = errors_by_visit.first().filter(|_| !self.base_sweeps.is_empty()) else {
            return Vec::new();
        };
        let create_finding = |error: &String| RouteFinding {
            route: label.to_owned(),
            kind: FindingKind::NewConsoleError,
            message: error.clone(),
            images: RouteImages::default(),
        };
        first_errors.iter().filter(|error| !contains_message(&base_errors, error)).map(create_finding).collect()
    }

    fn classify_route(&self, route: &Route, base: &RouteHistory<'_>, current: &RouteHistory<'_>) -> Verdict {
        let Some(visit) = current.list_visits().next() else { return classify_unvisited_route(current) };
        if current.list_visits().all(|visit| visit.get_parameter_use().is_some()) {
            return Some(self.classify_exceptions(route, visit, base, current));
        }
        if let Some(exception) = current.list_visits().find_map(|visit| visit.get_exceptions().first()) {
            return Some((FindingKind::Flaky, format!("It threw on only some visits: {exception}")));
        }
        if base.records.is_empty() {
            return Some(if self.base_sweeps.is_empty() {
                (FindingKind::NotCompared, "The base commit was not swept.".into())
            } else {
                (FindingKind::Added, "The route is new.".into())
            });
        }
        let Some(base_visit) = base.list_visits().next() else {
            return Some((FindingKind::NotCompared, "The base commit's sweep did not visit it.".into()));
        };
        if !current.has_rendered() {
            return classify_redirect(route, &visit.outcome, base);
        }
        match base_visit.get_exceptions().first() {
            _ if base.has_rendered() => None,
            Some(exception) => Some((FindingKind::Fixed, format!("It no longer throws: {exception}"))),
            None => Some((FindingKind::Fixed, "It renders, and the base commit does not show it.".into())),
        }
    }

    fn classify_exceptions(
        &self,
        route: &Route,
        visit: &Visit,
        base: &RouteHistory<'_>,
        current: &RouteHistory<'_>,
    ) -> (FindingKind, String) {
        let exceptions = visit.get_exceptions();
        let first_exception = exceptions.first().map_or("", String::as_str);
        if self.lacks_only_parameters(route, visit, base) {
            return (
                FindingKind::NeedsParameters,
                format!("It needs parameters, and throws without them: {first_exception}"),
            );
        }
        let is_new = |exception: &&String| !base.has_exception(exception) && !self.has_exception_moved(exception);
        let is_new_in_every_visit =
            current.list_visits().all(|other| other.get_exceptions().iter().any(|text| is_new(&text)));
        let Some(exception) = exceptions.iter().find(is_new).filter(|_| is_new_in_every_visit) else {
            return (FindingKind::AlreadyFailing, format!("It also throws on the base commit: {first_exception}"));
        };
        let file = route.file.as_ref().map_or_default(|file| format!(" ({file})"));
        let subject = format!("{}{file}", route.format_label());
        if base.records.is_empty() && !self.base_sweeps.is_empty() {
            (FindingKind::NewRouteThrows, format!("The new route {subject} throws: {exception}"))
        } else if base.list_visits().next().is_some() {
            (
                FindingKind::NewException,
                format!("The route {subject} throws what it does not throw on the base commit: {exception}"),
            )
        } else if route.import_distance.is_some() {
            (
                FindingKind::NewException,
                format!("The route {subject} depends on a changed file, and throws: {exception}"),
            )
        } else {
            (FindingKind::NotCompared, format!("It was not visited on the base commit, and throws: {exception}"))
        }
    }

    fn lacks_only_parameters(&self, route: &Route, visit: &Visit, base: &RouteHistory<'_>) -> bool {
        let uses_parameters =
            |visit: &Visit| visit.get_parameter_use().is_some_and(|usage| usage != ParameterUse::None);
        let has_link_without_parameters = self.list_links(route).any(|link| !link.has_parameters);
        let is_about_missing_value = || {
            visit
                .get_exceptions()
                .iter()
                .all(|text| ["undefined", "null"].iter().any(|word| compute_signature(text).contains(word)))
        };
        match visit.get_parameter_use() {
            None | Some(ParameterUse::None) => false,
            _ if has_link_without_parameters => false,
            _ if base.list_visits().any(uses_parameters) => true,
            _ if route.is_entry => false,
            Some(ParameterUse::Required) => true,
            Some(ParameterUse::Read) => {
                !base.has_rendered() && (is_about_missing_value() || self.list_links(route).next().is_some())
            }
        }
    }

    /// A late exception of the start screen is attributed to the first route visited, which depends on the change. It
    /// has moved if a route that the change does not affect has lost it.
    fn has_exception_moved(&self, exception: &str) -> bool {
        list_routes(self.base_sweeps).any(|route| {
            let current = find_history(self.final_sweeps, route, self.base_sweeps);
            route.get_visit().is_some_and(|visit| contains_message(visit.get_exceptions(), exception))
                && current.has_rendered()
                && current.records.iter().all(|record| record.import_distance.is_none())
        })
    }

    fn list_links<'a>(&'a self, route: &'a Route) -> impl Iterator<Item = &'a Link> {
        self.final_sweeps.first().into_iter().flat_map(|sweep| &sweep.links).filter(|link| link.leads_to(route))
    }

    /// For a route of the base commit that no sweep of the final commit found.
    fn classify_missing_route(&self, route: &Route) -> (FindingKind, String) {
        let label = route.format_label();
        let name = route.format_name();
        let mut registrations = self.final_sweeps.iter().flat_map(|sweep| &sweep.registrations);
        let registration = registrations.find(|other| route.router == Router::ReactNavigation && other.name == name);
        let has_unopened_route = list_distinct_routes(self.final_sweeps).iter().any(|other| {
            let history = find_history(self.final_sweeps, other, self.final_sweeps);
            history.list_visits().next().is_none()
        });
        if registration.is_some() && has_unopened_route {
            return (FindingKind::NotVisited, "It may be in a navigator that the sweep did not open.".into());
        }
        let is_broken = |link: &&Link| !list_routes(self.final_sweeps).any(|other| link.leads_to(other));
        if let Some(link) = self.list_links(route).find(is_broken) {
            return (FindingKind::Gone, format!("The route {label} is gone, but {} still links to it.", link.location));
        }
        match registration.filter(|registration| !registration.is_file_changed) {
            Some(registration) => (
                FindingKind::Gone,
                format!("The route {label} is gone, although {} still registers it.", registration.file),
            ),
            None if route.router == Router::ExpoRouter && list_routes(self.final_sweeps).next().is_none() => {
                (FindingKind::Gone, format!("The route {label} is gone, because the app mounts no router."))
            }
            None => (FindingKind::Removed, "The change removes the route, and nothing links to it.".into()),
        }
    }
}

fn classify_unvisited_route(current: &RouteHistory<'_>) -> Verdict {
    current.records.iter().find_map(|route| match route.state {
        RouteState::Dynamic => Some((FindingKind::NeedsParameters, "It has a dynamic segment.".into())),
        RouteState::Pending => {
            let minutes = MAX_SWEEP_DURATION.as_secs() / 60;
            Some((
                FindingKind::NotVisited,
                format!("The sweep stops after {MAX_VISIT_COUNT} routes or {minutes} minutes."),
            ))
        }
        RouteState::Excluded | RouteState::Visited(_) => None,
    })
}

/// For a route that the final commit leaves, or does not open.
fn classify_redirect(route: &Route, outcome: &Outcome, base: &RouteHistory<'_>) -> Verdict {
    let effect = match outcome {
        Outcome::Redirected { destination: Some(destination) } => format!("redirects to {destination}"),
        Outcome::NotFound => "ends on the page for an unmatched route".into(),
        _ => "does not open".into(),
    };
    let is_not_found = *outcome == Outcome::NotFound;
    let has_same_outcome = |visit: &Visit| match (&visit.outcome, outcome) {
        // Whether a redirect has an effect depends on the route that was shown before.
        (Outcome::Redirected { destination: old }, Outcome::Redirected { destination: new }) => {
            old == new || old.is_none() || new.is_none()
        }
        (old, new) => old == new,
    };
    if base.list_visits().any(has_same_outcome) {
        return None;
    }
    // A change to the route's own file or to a layout can add a redirect on purpose.
    let is_deliberate = route.import_distance == Some(0) || route.file.is_none();
    let label = route.format_label();
    Some(if is_not_found || (base.has_rendered() && !is_deliberate) {
        (FindingKind::Gone, format!("The route {label} {effect}, which it does not do on the base commit."))
    } else {
        (FindingKind::Redirected, format!("It now {effect}."))
    })
}
