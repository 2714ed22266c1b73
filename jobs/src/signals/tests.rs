use execbro_resources::{OutputFormat, Severity};
use strum::VariantArray;

use super::{MAX_DIAGNOSTICS, ParsedOutput, Parser};
use crate::output::for_each_line;

const EXPO_IOS_OUTPUT: &str = "\
[!] CocoaPods did not set the base configuration of your project because your project already has a custom config set.
✔ Installed CocoaPods
› Planning build
› Compiling react-native Pods/React-Core » RCTBridge.mm
⚠️  (ios/Shop/AppDelegate.swift:12:5)
› Build Succeeded
Waiting on http://localhost:8081
› Opening the iOS simulator, this might take a moment.
› Installing /Users/me/Library/Developer/Xcode/DerivedData/Shop.app
› Installing on iPhone 17";
const APP_OPENED_LINE: &str = "› Opening exp+shop://expo-development-client/?url=x on iPhone 17";

fn parse_output(output_format: OutputFormat, output: impl std::io::BufRead) -> ParsedOutput {
    let mut parser = Parser::new(output_format).unwrap();
    for_each_line(output, |line, _| parser.parse_line(line));
    parser.output
}

/// Omits timestamps.
fn summarize_output(parsed_output: &ParsedOutput) -> Vec<String> {
    let diagnostics = parsed_output.diagnostics.iter().map(|diagnostic| {
        let location = diagnostic.file.as_ref().map(|file| format!(" {file}:{}", diagnostic.line.unwrap_or(0)));
        format!("{}{}{}", diagnostic.code, if diagnostic.fatal { "!" } else { "" }, location.unwrap_or_default())
    });
    parsed_output.milestones.iter().map(|milestone| milestone.name.clone()).chain(diagnostics).collect()
}

#[test]
fn parses_output_of_each_tool() {
    let installed = format!(
        "{EXPO_IOS_OUTPUT}\n{APP_OPENED_LINE}\n› Logs for your project will appear below.\n LOG address already in use"
    );
    let cases = [
        (
            OutputFormat::ExpoRun,
            EXPO_IOS_OUTPUT,
            "resolving, compiling, built, POD_WARNING, COMPILER_WARNING ios/Shop/AppDelegate.swift:12",
        ),
        (
            OutputFormat::ExpoRun,
            &installed,
            "resolving, compiling, built, installed, serving, POD_WARNING, COMPILER_WARNING ios/Shop/AppDelegate.swift:12, PORT_IN_USE",
        ),
        (
            OutputFormat::ExpoRun,
            "> Task :app:compileDebugKotlin\nBUILD SUCCESSFUL in 41s\n› Opening emulator Pixel",
            "compiling, built",
        ),
        (
            OutputFormat::ExpoRun,
            "e: file:///a/Main.kt:7:1 Unresolved reference\nFAILURE: Build failed with an exception.\n› Opening on x",
            "COMPILER_ERROR /a/Main.kt:7, GRADLE_FAILED!",
        ),
        (
            OutputFormat::Build,
            "error: up-cli - + DEV=false\nerror: up-cli -\nerror: up-cli - error: A token is needed\n** BUILD FAILED **",
            "BUILD_ERROR, XCODEBUILD_FAILED!",
        ),
        (OutputFormat::SharedBuild, "error: Build input file cannot be found: '/a/b.swift'", "BUILD_ERROR"),
        (OutputFormat::ExpoRun, "[!] CocoaPods could not find compatible versions for pod", "POD_INSTALL_FAILED!"),
        (OutputFormat::ExpoRun, "CommandError: No device UDID or name matching \"x\"", "DEVICE_UNAVAILABLE!"),
        (OutputFormat::Metro, "Error: listen EADDRINUSE: address already in use :::8081", "PORT_IN_USE!"),
        (
            OutputFormat::Metro,
            "Waiting on http://localhost:1\n ERROR  SyntaxError: /a/b.tsx: Unexpected token (3:4)",
            "serving, BUNDLE_ERROR /a/b.tsx:3",
        ),
        (
            OutputFormat::Build,
            "/a/My App/V.swift:9:2: error: no 'x'\nerror: Signing for \"A\" requires a development team.\n** BUILD FAILED **",
            "COMPILER_ERROR /a/My App/V.swift:9, SIGNING_REQUIRED!, XCODEBUILD_FAILED!",
        ),
        (
            OutputFormat::FlutterRun,
            "Running Xcode build...\nSyncing files to device iPhone...\nFlutter run key commands.",
            "compiling, installed, serving",
        ),
        (
            OutputFormat::FlutterBuild,
            "lib/main.dart:4:3: Error: Expected ';'.\nError: Gradle failed",
            "COMPILER_ERROR lib/main.dart:4, FLUTTER_FAILED!",
        ),
        (
            OutputFormat::FlutterTest,
            "00:01 +0 -1: adds [E]\n  test/a_test.dart 8:5  main.<fn>\n00:02 +0 -1: Some tests failed.",
            "built, TESTS_FAILED test/a_test.dart:8",
        ),
        (
            OutputFormat::Tests,
            "● Console\n EADDRINUSE\n at log (a.js:1:1)\n● adds\n at x (node_modules/j.js:1:1)\n at Object.toBe (sum.test.js:2:9)\nTests:  1 failed",
            "built, TESTS_FAILED sum.test.js:2",
        ),
    ];
    for (output_format, output, expected) in cases {
        assert_eq!(summarize_output(&parse_output(output_format, output.as_bytes())).join(", "), expected, "{output}");
    }
}

/// In @expo/xcpretty's format, with and without access to the source file.
#[test]
fn parses_expo_compiler_message_below_code_frame() {
    let framed = "❌  (ios/A.swift:3:11)\n\n  2 | func a() {\n> 3 |   let x = foo(1)\n    |           ^ cannot find 'foo' in scope\n  4 | }\n";
    let bare = "⚠️  (ios/B.m:3:7)\n\n  int x = 1\n      ^ unused variable 'x'\n  ^ of nothing\n";
    let parsed_output = parse_output(OutputFormat::ExpoRun, [framed, bare, framed].concat().as_bytes());
    assert_eq!(summarize_output(&parsed_output), ["COMPILER_ERROR ios/A.swift:3", "COMPILER_WARNING ios/B.m:3"]);
    let messages = Vec::from_iter(parsed_output.diagnostics.iter().map(|diagnostic| &diagnostic.message));
    assert_eq!(messages, ["cannot find 'foo' in scope", "unused variable 'x'"]);
}

#[test]
fn parsing_ignores_colors_noise_and_chunk_size() {
    let clean = format!("{EXPO_IOS_OUTPUT}\n{APP_OPENED_LINE}");
    let expected = summarize_output(&parse_output(OutputFormat::ExpoRun, clean.as_bytes()));
    for seed in 0..40 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut output = Vec::new();
        for line in clean.lines() {
            let noise = std::iter::repeat_with(|| random.u8(128..)).take(seed as usize * 500);
            output.extend(noise.chain(*b"\n"));
            for character in line.chars() {
                output.extend(if random.u8(..8) == 0 { &b"\x1b[38;5;12m"[..] } else { b"" });
                output.extend(character.to_string().bytes());
            }
            output.extend(random.choice(["\n", "\r\n", "\r", "\x1b[0m \n"]).unwrap().bytes());
        }
        let reader = std::io::BufReader::with_capacity(random.usize(1..300), output.as_slice());
        assert_eq!(summarize_output(&parse_output(OutputFormat::ExpoRun, reader)), expected, "seed {seed}");
    }
}

#[test]
fn shuffled_output_preserves_parser_invariants() {
    let recognized_lines = format!(
        "{EXPO_IOS_OUTPUT}\n{APP_OPENED_LINE}\nTests: 1\nFlutter run key commands\nSyncing files to device\n● a"
    );
    for (seed, output_format) in OutputFormat::VARIANTS.iter().cycle().take(33).enumerate() {
        let mut random = fastrand::Rng::with_seed(seed as u64);
        let mut lines = Vec::from_iter(recognized_lines.lines().map(String::from));
        lines.extend((0..100).map(|index| format!("a.m:{index}:1: {}: no", ["warning", "error"][index % 2])));
        lines.push("** BUILD FAILED **".into());
        random.shuffle(&mut lines);
        let parsed_output = parse_output(*output_format, lines.join("\n").as_bytes());
        let ranks = Vec::from_iter(
            parsed_output
                .milestones
                .iter()
                .map(|milestone| output_format.completion_criteria().find_milestone_index(&milestone.name).unwrap()),
        );
        assert!(ranks.is_sorted_by(|earlier, later| earlier < later), "seed {seed}");
        assert!(parsed_output.diagnostics.len() <= MAX_DIAGNOSTICS);
        if *output_format == OutputFormat::Build {
            assert!(parsed_output.diagnostics.iter().any(|found| found.fatal), "seed {seed}");
            assert!(parsed_output.diagnostics.iter().all(|found| found.severity == Severity::Error), "seed {seed}");
        }
    }
}
