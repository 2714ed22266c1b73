//! Every command, flag, link and test that the manual references exists.

use execbro_drivers::tree;
use regex::Regex;

use super::{extract_code_blocks, read_pages};
use crate::support::*;

#[test]
fn every_command_and_flag_exists() {
    let env = TestEnvironment::new();
    let mut command_count = 0;
    let command = Regex::new(r"(?m)(?:^|`)execbro ([a-z]+\b[^`#\n]*)").unwrap();
    let flag = Regex::new(r" (--[a-z][a-z-]*)").unwrap();
    for (file, text) in read_pages() {
        let code = text.split("```").enumerate().flat_map(|(index, part)| {
            part.split('`').enumerate().filter(move |(inner, _)| (index + inner) % 2 == 1).map(|(_, code)| code)
        });
        for captures in code.flat_map(|code| command.captures_iter(code)) {
            let verb = captures[1].split(' ').next().unwrap();
            let help = env.run_execbro(&[verb, "--help"]);
            assert_eq!(help.code, Some(0), "{}: {}", file.display(), &captures[0]);
            // The flags after `--` are another program's.
            let own_arguments = captures[1].split(" -- ").next().unwrap();
            flag.captures_iter(own_arguments)
                .for_each(|flag_captures| assert_contains(&help.stdout, &flag_captures[1]));
            command_count += 1;
        }
    }
    assert!(command_count > 50, "{command_count}");
}

#[test]
fn documented_resources_and_links_are_valid() {
    let env = TestEnvironment::new();
    let link = Regex::new(r"\]\(([^)#:]*)#?([a-z-]*)\)").unwrap();
    for (file, text) in read_pages() {
        for resource in extract_code_blocks(&text, "yaml").into_iter().filter(|block| block.contains("apiVersion:")) {
            Output::from_command(env.create_execbro_command().args(["apply", "--dry-run", "-f", "-"]), resource)
                .expect_success();
        }
        for captures in link.captures_iter(&text) {
            let target = if captures[1].is_empty() { file.clone() } else { file.with_file_name(&captures[1]) };
            let is_target_heading =
                |line: &str| line.starts_with('#') && execbro_resources::slugify_name(line, 100) == captures[2];
            let target_exists = if captures[2].is_empty() {
                target.exists()
            } else {
                read_file(&target).lines().any(is_target_heading)
            };
            assert!(target_exists, "{}: {}", file.display(), &captures[0]);
        }
    }
}

#[test]
fn tests_listed_in_guarantees_exist() {
    let directories =
        ["tests/e2e", "bridge/src", "drivers/src", "jobs/src", "reconcilers/src", "resources/src"].map(project_path);
    let files = directories.iter().flat_map(|directory| tree::list_files_by_size(directory));
    let sources: String = files.map(|(_, file)| read_file(file)).collect();
    // The tests of an inline module are indented.
    let sources = sources.replace("    ", "");
    let page = read_file(project_path("docs/guarantees.md"));
    let cells = page.lines().filter_map(|row| row.strip_suffix("` |")?.rsplit("| `").next());
    let names: Vec<&str> = cells.flat_map(|cell| cell.split("`, `")).collect();
    assert!(names.len() > 40);
    for name in names {
        assert!(sources.contains(&format!("#[test]\nfn {name}()")), "{name}");
    }
}

#[test]
fn help_lists_every_command_in_a_group() {
    let env = TestEnvironment::new();
    let help = env.run_execbro(&["--help"]).expect_success();
    assert_contains(&help, "Getting started:\n  demo ");
    // With another argument before it, the help is clap's own list.
    let ungrouped_help = env.run_execbro(&["-n", "default", "--help"]).expect_success();
    let list_commands = |text: &str| -> std::collections::BTreeSet<String> {
        Regex::new(r"(?m)^  ([a-z]+)  ").unwrap().captures_iter(text).map(|row| row[1].to_owned()).collect()
    };
    let mut expected = list_commands(ungrouped_help.split_once("Commands:").unwrap().1);
    expected.remove("help");
    assert_eq!(list_commands(&help), expected);
}
