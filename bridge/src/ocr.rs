//! Text recognition in a screenshot, with a local Tesseract: for canvases, WebViews and native dialogs.

mod foreground;

use std::collections::VecDeque;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use execbro_drivers::native::controls::Element;
use execbro_drivers::shell::{Environment, run_with_timeout};
use parking_lot::Mutex;

const TESSERACT_TIMEOUT: Duration = Duration::from_mins(1);
const MAX_CACHED_RESULTS: usize = 4;
/// Out of 100. Below this are mostly icons and photographs.
const MIN_CONFIDENCE: f64 = 55.0;
/// What Tesseract makes of a button's rounded border.
const BORDER_CHARACTERS: [char; 5] = ['[', ']', '|', '{', '}'];
/// Tesseract's page segmentation modes. The first misses lone characters, and the second text beside images.
const SPARSE_TEXT: &str = "11";
const SINGLE_BLOCK: &str = "6";
/// Tesseract's language codes, joined by `+`.
const LANGUAGES_VARIABLE: &str = "EXECBRO_OCR_LANGUAGES";

#[derive(Debug, thiserror::Error)]
#[error(
    "OCR needs the program `tesseract` on PATH; install it with `brew install tesseract` or `apt install tesseract-ocr`"
)]
pub struct TesseractMissingError;

#[derive(Debug, Clone)]
struct Word {
    text: String,
    frame: [f64; 4],
    confidence: f64,
}

/// Adjacent words on one baseline, from left to right.
#[derive(Debug)]
struct TextLine(Vec<Word>);

/// Every line of text in a PNG, from top to bottom. Frames are in the PNG's pixels.
pub fn recognize_lines(png: &[u8]) -> Result<Vec<Element>> {
    Ok(group_into_lines(recognize_words(png)?).iter().map(|line| create_element(&line.0)).collect())
}

/// The occurrences of `text` in a PNG as whole words, ignoring case, spacing and punctuation. Each has the frame of
/// those words alone. If any line consists of `text`, the lines that only contain it are omitted.
pub fn find_text(png: &[u8], text: &str) -> Result<Vec<Element>> {
    Ok(find_in_lines(&group_into_lines(recognize_words(png)?), text))
}

fn find_in_lines(lines: &[TextLine], text: &str) -> Vec<Element> {
    let expected = normalize_text(text);
    let is_match = |element: &Element| normalize_text(&element.label) == expected;
    let matching_lines = Vec::from_iter(lines.iter().map(|line| create_element(&line.0)).filter(is_match));
    if !matching_lines.is_empty() {
        return matching_lines;
    }
    let find_shortest_match = |TextLine(words): &TextLine| {
        (1..words.len()).flat_map(|word_count| words.windows(word_count)).map(create_element).find(is_match)
    };
    lines.iter().filter_map(find_shortest_match).collect()
}

fn normalize_text(text: &str) -> String {
    let alphanumeric = text.to_lowercase().replace(|character: char| !character.is_alphanumeric(), "");
    if alphanumeric.is_empty() { text.trim().to_owned() } else { alphanumeric }
}

fn create_element(words: &[Word]) -> Element {
    let get_start = |axis: usize| words.iter().map(|word| word.frame[axis]).fold(f64::INFINITY, f64::min);
    let get_end = |axis: usize| words.iter().map(|word| word.frame[axis] + word.frame[axis + 2]).fold(0.0, f64::max);
    Element {
        role: "text".into(),
        label: Vec::from_iter(words.iter().map(|word| word.text.as_str())).join(" "),
        frame: [get_start(0), get_start(1), get_end(0) - get_start(0), get_end(1) - get_start(1)],
        ..Element::default()
    }
}

/// A step that waits for a text recognizes the same screenshot many times, and each time takes seconds.
fn recognize_words(png: &[u8]) -> Result<Vec<Word>> {
    static RECENT_RESULTS: Mutex<VecDeque<(Vec<u8>, Vec<Word>)>> = Mutex::new(VecDeque::new());
    if let Some((_, words)) = RECENT_RESULTS.lock().iter().find(|(recent_png, _)| recent_png == png) {
        return Ok(words.clone());
    }
    let words = run_recognition_passes(png)?;
    let mut recent_results = RECENT_RESULTS.lock();
    recent_results.push_front((png.to_vec(), words.clone()));
    recent_results.truncate(MAX_CACHED_RESULTS);
    Ok(words)
}

fn run_recognition_passes(png: &[u8]) -> Result<Vec<Word>> {
    let program = Environment::default().find_program("tesseract").ok_or(TesseractMissingError)?;
    let image = image::load_from_memory(png).context("the screenshot is not a valid image")?.into_rgb8();
    let directory = tempfile::tempdir()?;
    let original_file = directory.path().join("original.png");
    let foreground_file = directory.path().join("foreground.pgm");
    let header = format!("P5 {} {} 255\n", image.width(), image.height());
    let foreground = foreground::extract_foreground(image.as_raw().as_chunks().0, image.width() as usize);
    fs_err::write(&original_file, png)?;
    fs_err::write(&foreground_file, [header.as_bytes(), &foreground].concat())?;
    // The original keeps what the extraction removes: very large glyphs, and text on a photograph.
    let passes = [(&foreground_file, SPARSE_TEXT), (&foreground_file, SINGLE_BLOCK), (&original_file, SPARSE_TEXT)];
    let results = std::thread::scope(|scope| {
        passes.map(|(file, mode)| scope.spawn(|| run_tesseract(&program, file, mode))).map(|thread| thread.join())
    });
    let mut words: Vec<Word> = Vec::new();
    for result in results {
        let mut new_words = result.map_err(|_| anyhow!("the thread that ran tesseract panicked"))??;
        new_words.retain(|word| !words.iter().any(|existing| are_overlapping(word, existing)));
        words.extend(new_words);
    }
    Ok(words)
}

fn run_tesseract(program: &Path, image_file: &Path, segmentation_mode: &str) -> Result<Vec<Word>> {
    let languages = std::env::var(LANGUAGES_VARIABLE).ok().filter(|languages| !languages.is_empty());
    let mut command = Command::new(program);
    command.arg(image_file).args(["stdout", "--psm", segmentation_mode, "-l", languages.as_deref().unwrap_or("eng")]);
    // OpenMP's threads spin, which makes Tesseract many times slower on a busy machine.
    command.args(["-c", "tessedit_create_tsv=1"]).env("OMP_THREAD_LIMIT", "1");
    let table = run_with_timeout(&mut command, "", TESSERACT_TIMEOUT)?;
    Ok(table.lines().filter_map(parse_word).filter(|word| word.confidence >= MIN_CONFIDENCE).collect())
}

fn parse_word(row: &str) -> Option<Word> {
    let [.., left, top, width, height, confidence, text] = Vec::from_iter(row.split('\t'))[..] else { return None };
    let text = Some(text.trim().trim_matches(BORDER_CHARACTERS)).filter(|text| !text.is_empty())?;
    let frame = [left.parse().ok()?, top.parse().ok()?, width.parse().ok()?, height.parse().ok()?];
    Some(Word { text: text.to_owned(), frame, confidence: confidence.parse().ok()? })
}

/// Negative for a gap. `axis` is 0 for x and 1 for y.
fn compute_overlap(first: &Word, second: &Word, axis: usize) -> f64 {
    let get_end = |word: &Word| word.frame[axis] + word.frame[axis + 2];
    get_end(first).min(get_end(second)) - first.frame[axis].max(second.frame[axis])
}

fn are_overlapping(first: &Word, second: &Word) -> bool {
    compute_overlap(first, second, 0) > 0.0 && compute_overlap(first, second, 1) > 0.0
}

/// Tesseract's own lines run across the screen, and so would join the labels of neighbouring buttons.
fn group_into_lines(mut words: Vec<Word>) -> Vec<TextLine> {
    words.sort_by(|first, second| first.frame[0].total_cmp(&second.frame[0]));
    let mut lines: Vec<TextLine> = Vec::new();
    for word in words {
        let is_adjacent = |last: &Word| {
            compute_overlap(last, &word, 1) > last.frame[3].min(word.frame[3]) / 2.0
                && -compute_overlap(last, &word, 0) < last.frame[3].max(word.frame[3])
        };
        match lines.iter_mut().find(|line| line.0.last().is_some_and(is_adjacent)) {
            Some(line) => line.0.push(word),
            None => lines.push(TextLine(vec![word])),
        }
    }
    lines.sort_by(|first, second| first.0[0].frame[1].total_cmp(&second.0[0].frame[1]));
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn recognizes_labels_on_varied_backgrounds() {
        let lines = group_into_lines(recognize_words(include_bytes!("ocr/buttons.png")).unwrap());
        let labels = Vec::from_iter(lines.iter().map(|line| create_element(&line.0).label));
        let expected_labels = [
            "Corner Shop",
            "Delivered on Tuesday, 116 items",
            "Sign in",
            "Cancel",
            "OK",
            "Save draft",
            "Delete account?",
            "Dark mode text",
            "Continue",
            "Notes",
            "7",
        ];
        for expected in expected_labels {
            assert!(labels.iter().any(|label| label == expected), "{expected:?} is not in {labels:?}");
        }
        let find_labels = |text| Vec::from_iter(find_in_lines(&lines, text).into_iter().map(|element| element.label));
        assert_eq!(find_labels("DON’T ALLOW"), ["Don't Allow"]);
        assert_eq!(find_labels("on tuesday"), ["on Tuesday,"]);
        assert!(find_labels("6 items").is_empty());
        assert!(find_labels("").is_empty());

        // The white label of the blue button, which spans 32 to 224 by 298 to 386.
        let [left, top, width, height] = find_in_lines(&lines, "sign in")[0].frame;
        assert!(left > 32.0 && left + width < 224.0 && top > 298.0 && top + height < 386.0, "{left}, {top}");
    }

    #[test]
    fn invalid_image_data_is_rejected() {
        assert_eq!(
            recognize_lines(b"error: no device").unwrap_err().to_string(),
            "the screenshot is not a valid image"
        );
    }
}
