//! The route sweep: a visit to every route of a running app, and the comparison of two commits' visits.

mod compare;
mod links;
mod run;
mod sources;
#[cfg(test)]
mod tests;
mod visit;

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, Result};
use execbro_disk::{Durability, read_json, write_json};
use serde::{Deserialize, Serialize};

pub use self::compare::{FindingKind, RouteFinding, RouteImages, compare_sweeps};
use self::links::{Link, Registration};
pub(crate) use self::run::sweep_routes;
pub use self::sources::has_routes;
use crate::capture::ScreenCapture;

const SWEEP_FILE: &str = "sweep.json";
/// Separates the names in the id of a React Navigation route.
const NAVIGATOR_SEPARATOR: &str = " > ";

pub struct SweepOptions<'a> {
    /// The app's directory in the checkout that Metro serves.
    pub app_directory: &'a Path,
    /// Relative to the repository's root. The routes that depend on them are visited first.
    pub changed_files: &'a [String],
    /// If set, only these are visited. Each is the `route` of a [`RouteFinding`].
    pub only_routes: Option<&'a BTreeSet<String>>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Router {
    ExpoRouter,
    #[default]
    ReactNavigation,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Sweep {
    routes: Vec<Route>,
    /// Logged before the first visit.
    launch_console_errors: Vec<String>,
    links: Vec<Link>,
    registrations: Vec<Registration>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Route {
    router: Router,
    /// Its name in each navigator, outermost first.
    path: Vec<String>,
    /// Relative to the app's directory, if it is known.
    file: Option<String>,
    /// The number of imports from its file or a layout to the nearest changed file; `None` if it imports none.
    import_distance: Option<usize>,
    /// A tab or a drawer item, which the navigator opens without parameters.
    is_entry: bool,
    state: RouteState,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum RouteState {
    /// After a sweep, this means that the sweep reached a limit first.
    #[default]
    Pending,
    /// It has a dynamic segment.
    Dynamic,
    /// `SweepOptions::only_routes` does not have it.
    Excluded,
    Visited(Box<Visit>),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Visit {
    outcome: Outcome,
    console_errors: Vec<String>,
    /// Stored in files of its own.
    #[serde(skip)]
    capture: Option<ScreenCapture>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
enum Outcome {
    Rendered,
    /// `destination` is `None` if the app stayed on the route that it showed before.
    Redirected {
        destination: Option<String>,
    },
    /// It ended on Expo Router's page for an unmatched route.
    NotFound,
    /// It threw, froze or closed the app, and did so again after a restart.
    Threw {
        exceptions: Vec<String>,
        parameter_use: ParameterUse,
    },
    /// It did so only once.
    Flaky {
        exceptions: Vec<String>,
    },
}

/// What is known about the parameters of a route that throws.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum ParameterUse {
    None,
    /// It reads a parameter, whose absence may or may not cause the exception.
    Read,
    /// The exception does not occur if `route.params` is an empty object instead of `undefined`.
    Required,
}

impl Route {
    /// How reports name it: its URL, or its path through the navigators.
    fn format_label(&self) -> String {
        match self.router {
            Router::ExpoRouter => links::normalize_url(&self.path.join("/")),
            Router::ReactNavigation => self.path.join(NAVIGATOR_SEPARATOR),
        }
    }

    /// What a link to it contains, and what stays the same when it moves to another group or navigator.
    fn format_name(&self) -> String {
        match self.router {
            Router::ExpoRouter => self.format_label(),
            Router::ReactNavigation => self.path.last().cloned().unwrap_or_default(),
        }
    }

    /// Whether `other` is a screen of the navigator that this route renders.
    fn contains(&self, other: &Self) -> bool {
        self.router == Router::ReactNavigation
            && other.path.len() > self.path.len()
            && other.path.starts_with(&self.path)
    }

    fn get_visit(&self) -> Option<&Visit> {
        if let RouteState::Visited(visit) = &self.state { Some(visit) } else { None }
    }
}

impl Sweep {
    /// Returns the labels of the visited routes, as in [`RouteFinding::route`].
    pub fn list_visited_routes(&self) -> Vec<String> {
        self.routes.iter().filter(|route| route.get_visit().is_some()).map(Route::format_label).collect()
    }

    /// Whether the change edits the file or a layout of the route with `label`.
    pub fn is_route_edited(&self, label: &str) -> bool {
        self.routes.iter().any(|route| route.import_distance == Some(0) && route.format_label() == label)
    }

    /// Replaces the content of `directory`. The sweep's own file is written last, so a partial sweep cannot be loaded.
    pub fn save(&self, directory: &Path) -> Result<()> {
        execbro_drivers::tree::remove(directory)?;
        for (index, route) in self.routes.iter().enumerate() {
            if let Some(capture) = route.get_visit().and_then(|visit| visit.capture.as_ref()) {
                capture.save(&directory.join(format!("{index}.png")))?;
            }
        }
        write_json(&directory.join(SWEEP_FILE), self, Durability::Unsynced)
    }

    pub fn load(directory: &Path) -> Result<Self> {
        let file = directory.join(SWEEP_FILE);
        let mut sweep: Self = read_json(&file)?.with_context(|| format!("{} is missing", file.display()))?;
        for (index, route) in sweep.routes.iter_mut().enumerate() {
            let png_file = directory.join(format!("{index}.png"));
            if let RouteState::Visited(visit) = &mut route.state {
                visit.capture = png_file.exists().then(|| ScreenCapture::load(&png_file)).transpose()?;
            }
        }
        Ok(sweep)
    }
}
