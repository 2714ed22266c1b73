//! Checks the manual against the product.

mod examples;
mod references;

use std::path::PathBuf;

use execbro_drivers::tree;

use crate::support::*;

fn read_pages() -> impl Iterator<Item = (PathBuf, String)> {
    let skills = tree::list_children(&project_path("skills")).into_iter().map(|skill| skill.join("SKILL.md"));
    let files = tree::list_children(&project_path("docs")).into_iter().chain(skills).chain([project_path("README.md")]);
    files
        .filter(|file| file.extension().is_some_and(|extension| extension == "md"))
        .map(|file| (file.clone(), read_file(file)))
}

fn extract_code_blocks<'a>(text: &'a str, language: &str) -> Vec<&'a str> {
    text.split(&format!("```{language}\n")).skip(1).map(|rest| rest.split("```").next().unwrap()).collect()
}

/// The lines of a page's shell examples.
pub fn read_example_lines(page: &str) -> Vec<String> {
    extract_code_blocks(&read_file(project_path(&format!("docs/{page}.md"))), "sh")
        .concat()
        .lines()
        .map(String::from)
        .collect()
}

/// Returns the arguments after the program name in `line`, for a long-running command.
pub fn parse_arguments(line: &str) -> Vec<&str> {
    line.split_whitespace().skip(1).take_while(|word| *word != "#").collect()
}
