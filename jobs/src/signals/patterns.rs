//! The patterns that tools print for milestones and errors. Input lines are trimmed and contain no color codes.

use execbro_resources::OutputFormat::{self, *};

pub(super) enum LineKind {
    Milestone(&'static str),
    /// With its code. The groups `file`, `line`, `column`, `warning` and `message` are used where there are any.
    Diagnostic(&'static str),
    Fatal(&'static str),
    /// The source location of the preceding diagnostic.
    Location,
    /// The message of the preceding diagnostic.
    Message,
}

use LineKind::*;

/// The output formats of tools that run Xcode or Gradle.
const NATIVE_FORMATS: &[OutputFormat] =
    &[ExpoRun, ReactNativeRun, Build, FlutterRun, FlutterBuild, XcodeLaunch, SharedBuild];
const SERVER_FORMATS: &[OutputFormat] = &[Metro, ExpoRun, ReactNativeRun, FlutterRun];
const FLUTTER_FORMATS: &[OutputFormat] = &[FlutterRun, FlutterBuild];

/// The first matching pattern determines the `LineKind`.
pub(super) const PATTERNS: &[(&[OutputFormat], &str, LineKind)] = &[
    // A test may print anything, so nothing in its output is fatal.
    (SERVER_FORMATS, r"EADDRINUSE|[Aa]ddress already in use|^› Port \d+ is (running|being used)", Fatal("PORT_IN_USE")),
    (
        NATIVE_FORMATS,
        r"(?i-u:unable to (boot|find) (a )?(device|destination)|could not find device|no (supported |android connected )?devices? (available|connected|found)|no device udid or name matching)",
        Fatal("DEVICE_UNAVAILABLE"),
    ),
    (NATIVE_FORMATS, r"requires a development team|Signing for .* requires", Fatal("SIGNING_REQUIRED")),
    (
        NATIVE_FORMATS,
        r#"^\*\* (BUILD|TEST) FAILED \*\*|^The following build commands failed|"xcodebuild" exited with error code|^xcodebuild: error:"#,
        Fatal("XCODEBUILD_FAILED"),
    ),
    (
        NATIVE_FORMATS,
        r"^FAILURE: Build (failed|completed with)|^Execution failed for task|^BUILD FAILED in ",
        Fatal("GRADLE_FAILED"),
    ),
    (
        NATIVE_FORMATS,
        r"not appropriate for ASCII-8BIT|^\[!\] (CocoaPods could not|Unable to find|Invalid `Podfile`|Error installing|No `Podfile`)|Command `pod install.*` failed|^Error running pod install",
        Fatal("POD_INSTALL_FAILED"),
    ),
    (NATIVE_FORMATS, r"^(?<warning>\[!\]) (?<message>.+)", Diagnostic("POD_WARNING")),
    (&[Metro, ExpoRun], r"^(CommandError|ConfigError|PluginError):", Fatal("COMMAND_ERROR")),
    (&[Metro, ReactNativeRun, Build], r"^error (Failed to|Cannot|Could not|Unable to) ", Fatal("COMMAND_ERROR")),
    (
        FLUTTER_FORMATS,
        r"^(Error|Exception): |^Error launching application|^Gradle task \S+ failed",
        Fatal("FLUTTER_FAILED"),
    ),
    (
        &[Metro, ExpoRun],
        r"SyntaxError: (?<file>/[^:]+): (?<message>.+) \((?<line>\d+):(?<column>\d+)\)",
        Diagnostic("BUNDLE_ERROR"),
    ),
    (&[Metro, ExpoRun], r#"^(?<message>Unable to resolve "[^"]+") from "(?<file>[^"]+)""#, Diagnostic("BUNDLE_ERROR")),
    (
        NATIVE_FORMATS,
        r"^(?:e|(?<warning>w)): (?:file://)?(?<file>[^:]+\.kts?):(?<line>\d+):(?<column>\d+):? (?<message>.+)",
        Diagnostic("COMPILER_ERROR"),
    ),
    // Clang, Swift, javac and Dart.
    (
        &[ExpoRun, ReactNativeRun, Build, FlutterRun, FlutterBuild, FlutterTest, XcodeLaunch, SharedBuild],
        r"^(?<file>[^:]+\.\w+):(?<line>\d+):(?:(?<column>\d+):)? (?:(?:fatal )?[Ee]rror|(?<warning>[Ww]arning)): (?<message>.+)",
        Diagnostic("COMPILER_ERROR"),
    ),
    // Errors from Xcode and from script phases. A wrapper such as sentry-cli prefixes every output line with `error:
    // NAME - `.
    (NATIVE_FORMATS, r"^error: (?:\S+ - error: )?(?<message>\S+(?: [^-].*)?)$", Diagnostic("BUILD_ERROR")),
    // A compiler diagnostic in Expo's format.
    (
        &[ExpoRun],
        r"^(?:❌|(?<warning>⚠))\S* +\((?<file>[^:]+):(?<line>\d+):(?<column>\d+)\)",
        Diagnostic("COMPILER_ERROR"),
    ),
    (&[ExpoRun], r"^(?:\| +)?\^ (?<message>[^~ ].+)", Message),
    (
        &[Tests],
        r"^(?<file>[^\s(]+)\((?<line>\d+),(?<column>\d+)\): error (?<message>TS\d+: .+)",
        Diagnostic("COMPILER_ERROR"),
    ),
    (&[Tests], r"^● (Console|Validation Warning|Deprecation Warning)", Location),
    (&[Tests], r"^(?:●|not ok \d+ -) (?<message>.+)", Diagnostic("TESTS_FAILED")),
    (&[FlutterTest], r"^\d+:\d+ \+\d+(?: ~\d+)? -\d+: (?<message>.+) \[E\]$", Diagnostic("TESTS_FAILED")),
    (&[Tests], r"^(?:at (?:.+ \()?|location: ')(?<file>[^():']+):(?<line>\d+):(?<column>\d+)[)']?$", Location),
    (&[FlutterTest], r"^(?<file>test/\S+\.dart) (?<line>\d+):(?<column>\d+) ", Location),
    // Expo prints "Waiting on" before the install, and "Installing" when the install starts.
    (&[Metro], r"^(› )?(Metro w|W)aiting on (http|exp)|Dev server ready|Bundler ready", Milestone("serving")),
    (&[Metro, ExpoRun], r"Logs for your project will appear", Milestone("serving")),
    (&[ExpoRun], r"^› Opening (\S+ )?on |Successfully installed", Milestone("installed")),
    (
        &[ReactNativeRun],
        r"^Installed on \d+ device|^info (Launching|Starting the app)|^Success$",
        Milestone("installed"),
    ),
    (
        &[FlutterRun],
        r"^Flutter run key commands|Dart VM Service .*is available|is being served at",
        Milestone("serving"),
    ),
    (&[FlutterRun], r"^Syncing files to device", Milestone("installed")),
    (
        NATIVE_FORMATS,
        r"^› Build Succeeded|^\*\* (BUILD|TEST) SUCCEEDED \*\*|^BUILD SUCCESSFUL in |^success Successfully built|^(✓ )?Built build/",
        Milestone("built"),
    ),
    (&[Tests], r"^(Tests|Test Suites): +\d|^(#|ℹ) tests \d", Milestone("built")),
    (&[FlutterTest], r"All tests passed|Some tests failed", Milestone("built")),
    (
        NATIVE_FORMATS,
        r"^› (Compiling|Executing|Packaging|Linking|Building app)|^(Compile\w*|SwiftCompile|Ld|ProcessInfoPlistFile) |^> Task :|^Running (Xcode build|Gradle task)|^info Building|^Compiling lib/",
        Milestone("compiling"),
    ),
    (
        NATIVE_FORMATS,
        r"^(›|-|✔) (Preparing|Install(ing|ed) CocoaPods|Creating native)|Running pod install|^(Resolving|Updating) dependencies|^Resolve Package Graph",
        Milestone("resolving"),
    ),
];
