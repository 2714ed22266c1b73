pub(crate) const MAX_LENGTH: usize = 100;

/// Names become file names, branch names and arguments, so `name` must contain no character that is special in those.
pub fn validate_name(name: &str) -> Result<(), String> {
    let is_alphanumeric = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let is_valid = name.len() <= MAX_LENGTH
        && !name.ends_with(".lock")
        && name.split('.').all(|part| {
            part.starts_with(is_alphanumeric)
                && part.ends_with(is_alphanumeric)
                && part.chars().all(|c| is_alphanumeric(c) || c == '-')
        });
    if is_valid {
        return Ok(());
    }
    Err(format!(
        "{name:?} is not a valid name: use at most {MAX_LENGTH} lower-case letters, digits, '-' and '.', \
         with a letter or digit at each end and around each '.', and no `.lock` ending, such as {:?}",
        slugify_name(name, MAX_LENGTH)
    ))
}

/// Returns a valid name of at most `max_length` characters that resembles `text`.
pub fn slugify_name(text: &str, max_length: usize) -> String {
    let mut slug = slug::slugify(text);
    if slug.len() > max_length {
        slug.truncate(slug[..=max_length].rfind('-').unwrap_or(max_length));
    }
    if slug.is_empty() { "unnamed".to_owned() } else { slug }
}

/// Returns the candidate that `input` most likely misspells.
pub fn find_closest_match<'a>(input: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let input = input.to_lowercase();
    let scored =
        candidates.into_iter().map(|candidate| (strsim::jaro_winkler(&input, &candidate.to_lowercase()), candidate));
    scored.filter(|(score, _)| *score > 0.8).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, candidate)| candidate)
}

/// `stem`, `stem-2`, `stem-3` and so on, for finding a free name.
pub fn generate_numbered_names(stem: &str) -> impl Iterator<Item = String> {
    (1..).map(move |number| if number == 1 { stem.to_owned() } else { format!("{stem}-{number}") })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn path_traversal_and_flag_names_are_rejected() {
        for invalid_name in ["", "..", "../x", "a/b", "-rf", ".hidden", "a..b", "a.lock", "A", "a b", &"x".repeat(101)]
        {
            assert!(validate_name(invalid_name).is_err(), "{invalid_name}");
            assert_eq!(validate_name(&slugify_name(invalid_name, 40)), Ok(()));
        }
        for valid_name in ["a", "123", "pull-to-refresh", "v1.2"] {
            assert_eq!(validate_name(valid_name), Ok(()));
        }
    }

    #[test]
    fn long_text_is_truncated_at_word_boundary() {
        assert_eq!(slugify_name("Réparer l'écran des commandes", 20), "reparer-l-ecran-des");
    }
}
