use super::FindingKind::*;
use super::links::{find_links, find_registrations};
use super::sources::SourceFiles;
use super::*;
use crate::capture::tests::create_capture;

const MISSING_VALUE_ERROR: &str = "TypeError: Cannot read properties of undefined (reading 'id')";

/// `label` is a URL for Expo Router, and otherwise a path through React Navigation's navigators.
fn create_route(label: &str, outcome: Outcome) -> Route {
    let (router, path) = match label.strip_prefix('/') {
        Some(path) => (Router::ExpoRouter, path.split("/")),
        None => (Router::ReactNavigation, label.split(NAVIGATOR_SEPARATOR)),
    };
    let state = RouteState::Visited(Box::new(Visit { outcome, console_errors: Vec::new(), capture: None }));
    Route { router, path: path.map(String::from).collect(), file: Some("screen.tsx".into()), state, ..Route::default() }
}

fn create_rendered(label: &str) -> Route {
    create_route(label, Outcome::Rendered)
}

fn create_throwing(label: &str, exceptions: &[&str], parameter_use: ParameterUse) -> Route {
    create_route(
        label,
        Outcome::Threw { exceptions: exceptions.iter().map(|text| text.to_string()).collect(), parameter_use },
    )
}

fn create_broken(label: &str, exception: &str) -> Route {
    create_throwing(label, &[exception], ParameterUse::None)
}

fn edit_visit(mut route: Route, edit: impl FnOnce(&mut Visit)) -> Route {
    let RouteState::Visited(visit) = &mut route.state else { panic!("the route has no visit") };
    edit(visit);
    route
}

fn create_sources(files: &[(&str, &str)]) -> SourceFiles {
    SourceFiles(files.iter().map(|(path, text)| (path.to_string(), text.to_string())).collect())
}

/// `source` is the text of the unchanged file `App.tsx`.
fn create_sweep(routes: &[Route], source: &str) -> Sweep {
    let sources = create_sources(&[("App.tsx", source)]);
    let registrations = find_registrations(&sources, &[]);
    Sweep { routes: routes.to_vec(), links: find_links(&sources), registrations, ..Sweep::default() }
}

fn list_kinds(base_routes: &[Route], final_routes: &[Route], source: &str) -> Vec<FindingKind> {
    let findings = compare_sweeps(&[&create_sweep(base_routes, "")], &[&create_sweep(final_routes, source)]).unwrap();
    findings.iter().map(|finding| finding.kind).collect()
}

#[test]
fn only_an_exception_that_the_base_lacks_is_a_regression() {
    let compare = |base: Route, current: Route| list_kinds(&[base], &[current], "");
    let old_error = "Error: order 17 failed at http://127.0.0.1:8081/orders?t=1\n    at app/help.tsx:3";
    let same_error = "Error: order 204 failed at http://127.0.0.1:8090/orders?t=2\n    at app/help.tsx:9";
    assert_eq!(compare(create_rendered("/help"), create_rendered("/help")), []);
    assert_eq!(compare(create_rendered("/help"), create_broken("/help", old_error)), [NewException]);
    assert_eq!(compare(create_broken("/help", old_error), create_broken("/help", same_error)), [AlreadyFailing]);
    assert_eq!(compare(create_broken("/help", old_error), create_broken("/help", "Error: other")), [NewException]);
    let both_errors = create_throwing("/help", &[same_error, "Error: other"], ParameterUse::None);
    assert_eq!(compare(create_broken("/help", old_error), both_errors), [NewException]);
    assert_eq!(compare(create_broken("/help", old_error), create_rendered("/help")), [Fixed]);
    assert_eq!(list_kinds(&[], &[create_rendered("/a"), create_broken("/b", old_error)], ""), [NewRouteThrows, Added]);
}

#[test]
fn failure_in_only_some_sweeps_is_flaky() {
    let passing = create_sweep(&[create_rendered("/help")], "");
    let failing = create_sweep(&[create_broken("/help", "Error: timeout")], "");
    assert_eq!(compare_sweeps(&[&passing], &[&failing, &passing]).unwrap()[0].kind, Flaky);
    assert_eq!(compare_sweeps(&[&passing, &failing], &[&failing]).unwrap()[0].kind, AlreadyFailing);
}

#[test]
fn exception_that_spreads_is_a_regression_and_one_that_moves_is_not() {
    let base = [create_broken("/a", "Error: late"), create_rendered("/b")];
    let spread = [create_broken("/a", "Error: late"), create_broken("/b", "Error: late")];
    assert_eq!(list_kinds(&base, &spread, ""), [NewException, AlreadyFailing]);
    assert_eq!(
        list_kinds(&base, &[create_broken("/b", "Error: late"), create_rendered("/a")], ""),
        [AlreadyFailing, Fixed]
    );
}

#[test]
fn missing_parameters_excuse_a_screen_unless_the_app_omits_them_too() {
    let required = [create_throwing("Details", &[MISSING_VALUE_ERROR], ParameterUse::Required)];
    let read = [create_throwing("Details", &[MISSING_VALUE_ERROR], ParameterUse::Read)];
    let other_error = [create_throwing("Details", &["TypeError: no sku"], ParameterUse::Required)];
    let rendered = [create_rendered("Details")];
    let with_parameters = "navigation.navigate('Details', { id })";
    assert_eq!(list_kinds(&required, &other_error, with_parameters), [NeedsParameters]);
    assert_eq!(list_kinds(&[], &required, with_parameters), [NeedsParameters]);
    assert_eq!(list_kinds(&[], &read, with_parameters), [NeedsParameters]);
    assert_eq!(list_kinds(&rendered, &required, with_parameters), [NeedsParameters]);
    assert_eq!(list_kinds(&rendered, &read, with_parameters), [NewException]);
    assert_eq!(list_kinds(&rendered, &required, "navigation.navigate('Details')"), [NewException]);
    assert_eq!(list_kinds(&[], &[Route { is_entry: true, ..required[0].clone() }], ""), [NewRouteThrows]);
}

#[test]
fn removed_route_is_a_regression_only_while_something_links_to_it() {
    let base = [create_rendered("/index"), create_rendered("/(info)/help")];
    let classify = |source: &str| list_kinds(&base, &base[..1], source);
    for source in [
        "<Link href=\"/help\">Help</Link>",
        "<Link\n  href={isNew ? '/tour' : '/help'}\n/>",
        "router.push(`/help?topic=${topic}`)",
        "router.replace({ pathname: \"/(info)/help\" })",
        "const items = [{ title: 'Help', route: './help' }]",
    ] {
        assert_eq!(classify(source), [Gone], "{source}");
    }
    for source in [
        "",
        "fetch('/help')",
        "// router.push('/help')",
        "{/*\n<Link href=\"/help\" />\n*/}",
        "<Link href=\"/helpers\" />",
    ] {
        assert_eq!(classify(source), [Removed], "{source}");
    }
    let link = "<Link href=\"/help\" />";
    assert_eq!(list_kinds(&base, &[base[0].clone(), create_rendered("/help/index")], link), []);
    let catch_all = Route { state: RouteState::Dynamic, ..create_rendered("/[slug]") };
    assert_eq!(list_kinds(&base, &[base[0].clone(), catch_all], link), [NeedsParameters, Removed]);
}

#[test]
fn finding_names_the_remaining_link() {
    let base = create_sweep(&[create_rendered("Home"), create_rendered("Help")], "");
    let current = create_sweep(&base.routes[..1], "/* a\nb */\nnavigation.navigate(Screens.Help);");
    let findings = compare_sweeps(&[&base], &[&current]).unwrap();
    assert_eq!(findings[0].message, "The route Help is gone, but App.tsx:3 still links to it.");
}

#[test]
fn unmounted_screen_is_gone_unless_its_registration_changed() {
    let base = [create_rendered("Home"), create_rendered("Admin")];
    assert_eq!(list_kinds(&base, &base[..1], "{isAdmin && <Stack.Screen name=\"Admin\" component={Admin} />}"), [Gone]);
    assert_eq!(list_kinds(&base, &base[..1], ""), [Removed]);
    assert_eq!(list_kinds(&base, &[base[0].clone(), create_rendered("Tools > Admin")], "navigate('Admin')"), []);
}

#[test]
fn crashing_navigator_is_one_regression() {
    let base = [create_rendered("Settings > General"), create_rendered("Settings > Privacy")];
    assert_eq!(list_kinds(&base, &[create_broken("Settings", "Error: no theme")], ""), [NewException]);
}

#[test]
fn redirect_is_a_regression_unless_the_route_was_edited() {
    let base = [create_rendered("/help")];
    let redirected = create_route("/help", Outcome::Redirected { destination: Some("/".into()) });
    let edited = |route: Route| [Route { import_distance: Some(0), ..route }];
    assert_eq!(list_kinds(&base, std::slice::from_ref(&redirected), ""), [Gone]);
    assert_eq!(list_kinds(&base, &edited(redirected.clone()), ""), [Redirected]);
    assert_eq!(list_kinds(&base, &edited(create_route("/help", Outcome::NotFound)), ""), [Gone]);
    assert_eq!(list_kinds(&[redirected], &[create_route("/help", Outcome::Redirected { destination: None })], ""), []);
}

#[test]
fn route_beyond_the_limit_is_reported() {
    let pending = [Route { state: RouteState::Pending, ..create_rendered("/help") }];
    let broken = create_broken("/help", "Error: boom");
    assert_eq!(list_kinds(&[create_rendered("/help")], &pending, ""), [NotVisited]);
    assert_eq!(list_kinds(&pending, std::slice::from_ref(&broken), ""), [NotCompared]);
    assert_eq!(list_kinds(&pending, &[Route { import_distance: Some(2), ..broken }], ""), [NewException]);
}

#[test]
fn console_error_is_new_only_if_no_base_route_logs_it() {
    let create_logging =
        |label: &str, error: &str| edit_visit(create_rendered(label), |visit| visit.console_errors.push(error.into()));
    let base = [create_logging("/a", "missing key 1"), create_rendered("/b")];
    assert_eq!(list_kinds(&base, &[create_rendered("/a"), create_logging("/b", "missing key 2")], ""), []);
    assert_eq!(list_kinds(&base, &[create_rendered("/a"), create_logging("/b", "bad date")], ""), [NewConsoleError]);
}

#[test]
fn stored_sweep_gives_the_changed_screen_with_its_images() {
    let create_showing = |text: &str| {
        create_sweep(&[edit_visit(create_rendered("/help"), |visit| visit.capture = Some(create_capture(&[text])))], "")
    };
    let directory = tempfile::tempdir().unwrap();
    create_showing("Ask us").save(directory.path()).unwrap();
    let base = Sweep::load(directory.path()).unwrap();
    assert_eq!(base, create_showing("Ask us"));
    let findings = compare_sweeps(&[&base], &[&create_showing("Call us")]).unwrap();
    assert_eq!(findings[0].message, r#"The screen differs: the text "Ask us" is now "Call us"."#);
    let RouteImages { before, after, difference } = &findings[0].images;
    assert!(before.is_some() && after.is_some() && difference.is_some() && before != after);
}

#[test]
fn routes_nearest_to_the_change_come_first() {
    let sources = create_sources(&[
        ("src/app/index.tsx", "import { Text } from 'react-native';"),
        ("src/app/cart/index.tsx", "import { Row } from '@/components';"),
        ("src/app/help.tsx", "const load = () => import('../theme');"),
        ("src/components/index.ts", "export * from './Row';"),
        ("src/components/Row.web.tsx", "import { colors } from \"../theme\";"),
        ("src/theme.ts", ""),
    ]);
    let distances = sources.compute_import_distances(&["apps/mobile/src/theme.ts".into()]);
    let routes = ["./index.tsx", "./cart/index.tsx", "./help.tsx"].map(|key| Route {
        import_distance: distances.get(sources.find_file(key).unwrap()).copied(),
        ..Route::default()
    });
    assert_eq!(routes.each_ref().map(|route| route.import_distance), [None, Some(3), Some(1)]);
    assert_eq!(run::select_next_route(&routes), Some(&routes[2]));
    assert_eq!(run::select_next_route(&routes[..2]), Some(&routes[1]));
}
