//! The name of a Task's branch.

use crate::TaskSpec;

const NAME_PLACEHOLDER: &str = "{name}";
const DEFAULT_TEMPLATE: &str = "task/{name}";
/// Each component is a file name, to which git appends `.lock`.
const MAX_COMPONENT_BYTES: usize = 240;

impl TaskSpec {
    /// Returns the branch name for `task_name`, without the numeric suffix that resolves a collision.
    pub fn render_branch(&self, task_name: &str) -> String {
        self.branch.as_deref().unwrap_or(DEFAULT_TEMPLATE).replace(NAME_PLACEHOLDER, task_name)
    }
}

/// Validates `Repo.spec.branchTemplate`.
pub(crate) fn validate_branch_template(template: &str) -> Result<(), String> {
    if !template.contains(NAME_PLACEHOLDER) {
        return Err(format!("{template:?} must contain {NAME_PLACEHOLDER}, as in feature/{NAME_PLACEHOLDER}"));
    }
    validate_branch(template)
}

/// Validates `Task.spec.branch` by the rules of `git check-ref-format --branch`.
pub(crate) fn validate_branch(template: &str) -> Result<(), String> {
    let name = template.replace(NAME_PLACEHOLDER, "name");
    if name.contains(['{', '}']) {
        return Err(format!("{template:?} has an unknown placeholder; the only one is {NAME_PLACEHOLDER}"));
    }
    if name.starts_with("refs/") {
        return Err(format!("{template:?} is a full ref; give the branch name without refs/heads/"));
    }
    let is_valid_component = |component: &str| {
        (1..=MAX_COMPONENT_BYTES).contains(&component.len())
            && !component.starts_with('.')
            && !component.ends_with(".lock")
    };
    let is_valid = name.split('/').all(is_valid_component)
        && !name.contains(|character: char| character.is_ascii_control() || " ~^:?*[\\".contains(character))
        && !name.contains("..")
        && !name.starts_with('-')
        && !name.ends_with('.')
        && !["HEAD", "@"].contains(&name.as_str());
    is_valid.ok_or_else(|| format!("{template:?} is not a valid git branch name; see `git help check-ref-format`"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn branch_names_follow_the_rules_of_git() {
        for name in ["feature/{name}", "{name}", "SHOP-12_fix", "josé/{name}-v1.2", "a@b", "fix/#12"] {
            assert_eq!(validate_branch(name), Ok(()));
        }
        let invalid_names =
            ["", "a b", "-f", "a..b", "a/", "/a", "a//b", "a/.b", "a.lock/b", "a.", "a:b", "a\nb", "HEAD"];
        for name in invalid_names.into_iter().chain(["{id}", "a@{1}", "refs/heads/a", "a*"]) {
            assert!(validate_branch(name).is_err(), "{name:?}");
        }
        assert!(validate_branch_template("feature/fixed").unwrap_err().contains("must contain {name}"));
    }
}
