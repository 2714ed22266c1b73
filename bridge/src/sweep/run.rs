//! Discovering an app's routes, and visiting them in order.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::Result;
use serde::Deserialize;
use serde_json::json;

use super::compare::compute_signature;
use super::links::{find_links, find_registrations};
use super::sources::{SourceFiles, has_routes};
use super::visit::{Observation, Visitor};
use super::{NAVIGATOR_SEPARATOR, Outcome, ParameterUse, Route, RouteState, Router, Sweep, SweepOptions, Visit};
use crate::app::App;
use crate::bridge::Bridge;
use crate::capture::wait_until_loaded;
use crate::dialog::{Dialog, DialogResponse};

pub const MAX_VISIT_COUNT: usize = 60;
pub const MAX_SWEEP_DURATION: Duration = Duration::from_mins(5);
/// An app may show a splash screen before it mounts its navigator.
const NAVIGATOR_TIMEOUT: Duration = Duration::from_secs(8);

#[derive(Deserialize)]
struct RouteListing {
    router: Router,
    routes: Vec<ListedRoute>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ListedRoute {
    path: Vec<String>,
    /// Its own file, and then its layouts.
    files: Vec<String>,
    is_entry: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum AppCondition {
    /// No visit has rendered its route since the launch.
    Fresh,
    Used,
    NeedsRestart,
}

struct Sweeper<'a> {
    visitor: Visitor<'a>,
    options: &'a SweepOptions<'a>,
    restart_app: &'a mut dyn FnMut() -> Result<()>,
    sources: &'a SourceFiles,
    import_distances: HashMap<&'a str, usize>,
    routes: Vec<Route>,
    condition: AppCondition,
}

/// Visits the routes of `app`, which must be started and signed in. `restart_app` restores that state after a failure.
/// The app is left on some route with its writes blocked, so it must be restarted before any other use.
pub(crate) fn sweep_routes(
    bridge: &Bridge,
    app: &App,
    options: &SweepOptions<'_>,
    restart_app: &mut dyn FnMut() -> Result<()>,
) -> Result<Sweep> {
    if app.require_javascript().is_err() || !has_routes(options.app_directory) {
        return Ok(Sweep::default());
    }
    let sources = SourceFiles::read(options.app_directory);
    let mut sweeper = Sweeper {
        visitor: Visitor { bridge, app, app_directory: options.app_directory },
        options,
        restart_app,
        sources: &sources,
        import_distances: sources.compute_import_distances(options.changed_files),
        routes: Vec::new(),
        condition: AppCondition::Fresh,
    };
    let result = sweeper.prepare_app().and_then(|()| {
        let launch_console_errors = sweeper.visitor.list_console_errors(0);
        sweeper.visit_routes().map(|()| launch_console_errors)
    });
    sweeper.allow_writes_in_next_run();
    Ok(Sweep {
        launch_console_errors: result?,
        routes: sweeper.routes,
        links: find_links(&sources),
        registrations: find_registrations(&sources, options.changed_files),
    })
}

impl Sweeper<'_> {
    /// Blocks writes, and waits for the app's navigator.
    fn prepare_app(&mut self) -> Result<()> {
        let Visitor { bridge, app, .. } = self.visitor;
        app.device_state.mocks.lock().blocks_writes = true;
        let started_at = Instant::now();
        loop {
            app.close_dialog(DialogResponse::Dismiss)?;
            let route_count =
                app.send_mocks().and_then(|()| wait_until_loaded(bridge, app)).and_then(|()| self.discover_routes());
            let has_timed_out = started_at.elapsed() > NAVIGATOR_TIMEOUT;
            match route_count {
                Ok(0) if !has_timed_out => {}
                Err(error) if error.is::<Dialog>() && !has_timed_out => {}
                result => return result.map(drop),
            }
            bridge.sleep_unless_cancelled(Duration::from_millis(200))?;
        }
    }

    /// A sign-in needs them. The current run is not told, so the routes that it has mounted still cannot write.
    fn allow_writes_in_next_run(&self) {
        self.visitor.app.device_state.mocks.lock().blocks_writes = false;
    }

    fn restart(&mut self) -> Result<()> {
        self.allow_writes_in_next_run();
        (self.restart_app)()?;
        self.condition = AppCondition::Fresh;
        self.prepare_app()
    }

    /// Adds the routes of the mounted navigators, and returns how many they have.
    fn discover_routes(&mut self) -> Result<usize> {
        let listing: RouteListing = serde_json::from_value(self.visitor.app.call_probe("listRoutes", json!({}))?)?;
        let route_count = listing.routes.len();
        for listed_route in listing.routes {
            let route = self.create_route(listing.router, listed_route);
            if !self.routes.iter().any(|known| known.path == route.path || route.contains(known)) {
                self.routes.retain(|known| known.get_visit().is_some() || !known.contains(&route));
                self.routes.push(route);
            }
        }
        Ok(route_count)
    }

    fn create_route(&self, router: Router, listed_route: ListedRoute) -> Route {
        let mut files = Vec::from_iter(listed_route.files.iter().map(|file| self.sources.find_file(file)));
        if files.is_empty() {
            files.extend(listed_route.path.last().map(|name| self.sources.find_screen_file(name)));
        }
        let mut route = Route {
            router,
            path: listed_route.path,
            file: files.first().copied().flatten().map(String::from),
            import_distance: files.iter().flatten().filter_map(|file| self.import_distances.get(file).copied()).min(),
            is_entry: listed_route.is_entry,
            state: RouteState::Pending,
        };
        let label = route.format_label();
        // A navigator must be opened to reach a selected screen inside it.
        let is_selected =
            |selected: &String| *selected == label || selected.starts_with(&format!("{label}{NAVIGATOR_SEPARATOR}"));
        if router == Router::ExpoRouter && label.contains('[') {
            route.state = RouteState::Dynamic;
        } else if self.options.only_routes.is_some_and(|selection| !selection.iter().any(is_selected)) {
            route.state = RouteState::Excluded;
        }
        route
    }

    fn visit_routes(&mut self) -> Result<()> {
        let started_at = Instant::now();
        for _ in 0..MAX_VISIT_COUNT {
            let Some(route) = select_next_route(&self.routes).filter(|_| started_at.elapsed() < MAX_SWEEP_DURATION)
            else {
                break;
            };
            let route = route.clone();
            let (visit, focused_path) = self.visit_and_confirm(&route)?;
            let focused_route = Route { path: focused_path, ..route.clone() };
            // A route that turns out to be a navigator is replaced by its screens, of which this was the first.
            let visited_route = if route.contains(&focused_route) { focused_route } else { route.clone() };
            self.routes.retain(|known| known.path != route.path || known.path == visited_route.path);
            let state = RouteState::Visited(Box::new(visit));
            match self.routes.iter_mut().find(|known| known.path == visited_route.path) {
                Some(known) => known.state = state,
                None => self.routes.push(Route { state, ..visited_route }),
            }
        }
        Ok(())
    }

    fn visit_once(&mut self, route: &Route, tracks_parameters: bool) -> Result<Observation> {
        if self.condition == AppCondition::NeedsRestart {
            self.restart()?;
        }
        let observation = self.visitor.visit_route(route, tracks_parameters)?;
        self.condition = if observation.requires_restart() { AppCondition::NeedsRestart } else { AppCondition::Used };
        if route.router == Router::ReactNavigation && !observation.state.focused_path.is_empty() {
            self.discover_routes()?;
        }
        Ok(observation)
    }

    /// Repeats a failed visit on a new launch, since an earlier route may have caused the failure. Also returns the
    /// path of the route that the app showed.
    fn visit_and_confirm(&mut self, route: &Route) -> Result<(Visit, Vec<String>)> {
        let (Observation { state, exceptions, console_errors, capture }, destination) =
            self.visit_until_opened(route)?;
        let outcome = if exceptions.is_empty() { destination } else { self.confirm_failure(route, exceptions)? };
        Ok((Visit { outcome, console_errors, capture }, state.focused_path))
    }

    /// An earlier screen may have signed out or may prevent navigation, so a redirect is repeated on a new launch.
    /// Also returns where the navigation ended.
    fn visit_until_opened(&mut self, route: &Route) -> Result<(Observation, Outcome)> {
        loop {
            if self.condition == AppCondition::NeedsRestart {
                self.restart()?;
            }
            let previous_condition = self.condition;
            let previous_path = self.visitor.read_state().unwrap_or_default().focused_path;
            let observation = self.visit_once(route, false)?;
            let outcome = classify_destination(route, &observation.state.focused_path, &previous_path);
            if observation.requires_restart() || outcome == Outcome::Rendered {
                return Ok((observation, outcome));
            }
            if previous_condition == AppCondition::Fresh {
                self.condition = AppCondition::Fresh;
                return Ok((observation, outcome));
            }
            self.condition = AppCondition::NeedsRestart;
        }
    }

    fn confirm_failure(&mut self, route: &Route, mut exceptions: Vec<String>) -> Result<Outcome> {
        let second = self.visit_once(route, true)?;
        let is_repeated = |exception: &String| {
            second.exceptions.iter().any(|other| compute_signature(other) == compute_signature(exception))
        };
        let has_repeated_exception = exceptions.iter().any(is_repeated);
        let source = route.file.as_ref().and_then(|file| self.sources.0.get(file));
        let has_search_parameters =
            route.router == Router::ExpoRouter && source.is_some_and(|text| text.contains("SearchParams"));
        let parameter_use = match (second.state.has_read_parameters, has_repeated_exception) {
            (true, false) => ParameterUse::Required,
            (true, true) => ParameterUse::Read,
            (false, _) if has_search_parameters => ParameterUse::Read,
            (false, _) => ParameterUse::None,
        };
        if has_repeated_exception {
            exceptions.retain(is_repeated);
        } else if parameter_use != ParameterUse::Required {
            if second.exceptions.is_empty() {
                return Ok(Outcome::Flaky { exceptions });
            }
            exceptions = second.exceptions;
        }
        Ok(Outcome::Threw { exceptions, parameter_use })
    }
}

/// The pending route that is nearest to a changed file.
pub(super) fn select_next_route(routes: &[Route]) -> Option<&Route> {
    let pending_routes = routes.iter().filter(|route| route.state == RouteState::Pending);
    pending_routes.min_by_key(|route| route.import_distance.unwrap_or(usize::MAX))
}

fn classify_destination(route: &Route, focused_path: &[String], previous_path: &[String]) -> Outcome {
    let destination = Route { router: route.router, path: focused_path.to_vec(), ..Route::default() };
    // A screen that keeps a dialog open has no known path.
    if focused_path.is_empty() || focused_path.starts_with(&route.path) {
        Outcome::Rendered
    } else if focused_path.last().is_some_and(|name| name.ends_with("+not-found")) {
        Outcome::NotFound
    } else {
        Outcome::Redirected { destination: (focused_path != previous_path).then(|| destination.format_label()) }
    }
}
