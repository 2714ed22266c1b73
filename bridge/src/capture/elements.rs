//! Which differences between the elements of two screens the noise of the base commit explains.

use std::collections::BTreeSet;

use super::alignment::{Correspondence, align_elements};
use super::clock::{is_explained_by_time, replace_time_words};
use super::{Element, Rectangle, ScreenCapture};

const MAX_QUOTED_CHARACTERS: usize = 60;

/// How one element varies among the samples of the base commit.
#[derive(Clone, Default)]
struct Variation<'a> {
    other_texts: Vec<&'a str>,
    style_properties: BTreeSet<&'a str>,
    /// For each component of the frame.
    frame: [bool; 4],
    /// Some sample lacks it.
    is_optional: bool,
}

/// The elements of one base capture, and how they vary among all base captures.
pub struct ElementNoise<'a> {
    reference: &'a ScreenCapture,
    /// One for each element of `reference`.
    variations: Vec<Variation<'a>>,
    /// The elements that some sample lacks, such as one that blinks.
    optional_elements: Vec<&'a Element>,
    /// Those of them that differ between two static screens, such as the rows of a list with a random length.
    optional_rows: Vec<&'a Element>,
    /// Every text that some sample has in place of another.
    varying_texts: BTreeSet<&'a str>,
    /// The frames of all elements that vary.
    pub frames: Vec<Rectangle>,
}

/// An element that was added, removed or modified.
pub struct ElementChange<'a> {
    old: Option<&'a Element>,
    new: Option<&'a Element>,
    /// Whether its text differs by more than the noise.
    pub has_text_change: bool,
    pub description: String,
}

#[derive(Default)]
pub struct ElementComparison<'a> {
    pub changes: Vec<ElementChange<'a>>,
    /// The frames of the elements whose differences are noise.
    pub noise_frames: Vec<Rectangle>,
}

impl ElementChange<'_> {
    pub fn list_frames(&self) -> impl Iterator<Item = Rectangle> {
        self.old.into_iter().chain(self.new).map(|element| element.frame)
    }
}

impl ElementComparison<'_> {
    /// Whether the screen's text differs, as opposed to being divided among elements in another way.
    pub fn has_different_text(&self) -> bool {
        let sort_characters = |select: for<'b> fn(&'b ElementChange<'_>) -> Option<&'b Element>| {
            let elements = self.changes.iter().filter(|change| change.has_text_change).filter_map(select);
            let characters = elements.flat_map(|element| element.text.chars());
            let mut characters = Vec::from_iter(characters.filter(|character| !character.is_whitespace()));
            characters.sort_unstable();
            characters
        };
        sort_characters(|change| change.old) != sort_characters(|change| change.new)
    }
}

impl<'a> ElementNoise<'a> {
    pub fn new(reference: &'a ScreenCapture, base_captures: &[&'a ScreenCapture]) -> Self {
        let mut noise = Self {
            reference,
            variations: vec![Variation::default(); reference.elements.len()],
            optional_elements: Vec::new(),
            optional_rows: Vec::new(),
            varying_texts: BTreeSet::new(),
            frames: Vec::new(),
        };
        for capture in base_captures {
            let are_both_static = reference.earlier_samples.is_empty() && capture.earlier_samples.is_empty();
            capture.list_samples().for_each(|sample| noise.add_sample(sample, are_both_static));
        }
        noise
    }

    fn add_sample(&mut self, sample: &'a [Element], are_both_static: bool) {
        let elements = &self.reference.elements;
        for correspondence in align_elements(elements, sample) {
            let optional_element = match correspondence {
                Correspondence::Pair(old_index, new_index) => {
                    self.add_pair(old_index, &sample[new_index]);
                    continue;
                }
                Correspondence::Removed(index) => {
                    self.variations[index].is_optional = true;
                    &elements[index]
                }
                Correspondence::Added(index) => &sample[index],
            };
            self.frames.push(optional_element.frame);
            self.optional_elements.push(optional_element);
            self.optional_rows.extend(are_both_static.then_some(optional_element));
        }
    }

    fn add_pair(&mut self, index: usize, new: &'a Element) {
        let old = &self.reference.elements[index];
        if old == new {
            return;
        }
        self.frames.extend([old.frame, new.frame]);
        let variation = &mut self.variations[index];
        if old.text != new.text {
            variation.other_texts.push(&new.text);
            self.varying_texts.extend([old.text.as_str(), new.text.as_str()]);
        }
        variation.style_properties.extend(list_changed_properties(old, new));
        for component in 0..4 {
            variation.frame[component] |= old.frame.0[component] != new.frame.0[component];
        }
    }

    pub fn compare_with(&self, capture: &'a ScreenCapture) -> ElementComparison<'a> {
        let old_elements = &self.reference.elements;
        let correspondences = align_elements(old_elements, &capture.elements);
        let noisy_text_pairs = Vec::from_iter(correspondences.iter().filter_map(|correspondence| {
            let Correspondence::Pair(old_index, new_index) = *correspondence else { return None };
            let pair = (&old_elements[old_index], &capture.elements[new_index]);
            (pair.0.text != pair.1.text && self.explains_text(old_index, pair.1, capture)).then_some(pair)
        }));
        let mut comparison = ElementComparison::default();
        for correspondence in correspondences {
            let (old, new, difference) = match correspondence {
                Correspondence::Pair(old_index, new_index) => {
                    let old = &old_elements[old_index];
                    let new = &capture.elements[new_index];
                    if old == new {
                        continue;
                    }
                    let has_text_change = old.text != new.text && !self.explains_text(old_index, new, capture);
                    let difference = if has_text_change {
                        Some((true, format!("{} is now {}", describe_element(old), quote_text(&new.text))))
                    } else {
                        let style_change = self.describe_style_change(old_index, new);
                        let change =
                            style_change.or_else(|| self.describe_frame_change(old_index, new, &noisy_text_pairs));
                        change.map(|description| (false, description))
                    };
                    (Some(old), Some(new), difference)
                }
                Correspondence::Removed(index) => {
                    let old = &old_elements[index];
                    let is_noise = self.variations[index].is_optional || self.explains_presence(old);
                    (Some(old), None, (!is_noise).then(|| (true, format!("{} is gone", describe_element(old)))))
                }
                Correspondence::Added(index) => {
                    let new = &capture.elements[index];
                    let is_noise = self.explains_presence(new);
                    (None, Some(new), (!is_noise).then(|| (true, format!("{} is new", describe_element(new)))))
                }
            };
            match difference {
                Some((has_text_change, description)) => {
                    comparison.changes.push(ElementChange { old, new, has_text_change, description });
                }
                None => comparison.noise_frames.extend(old.into_iter().chain(new).map(|element| element.frame)),
            }
        }
        comparison
    }

    fn explains_presence(&self, element: &Element) -> bool {
        let has_same_style = |other: &&Element| {
            other.kind == element.kind && other.list_static_properties() == element.list_static_properties()
        };
        self.optional_rows.iter().any(has_same_style)
            || self.optional_elements.iter().any(|other| other.text == element.text && has_same_style(other))
    }

    fn explains_text(&self, index: usize, new: &Element, capture: &ScreenCapture) -> bool {
        let old = &self.reference.elements[index];
        let other_texts = &self.variations[index].other_texts;
        self.varying_texts.contains(new.text.as_str())
            || (!other_texts.is_empty() && matches_varying_text(&old.text, other_texts, &new.text))
            || self.optional_rows.contains(&old)
            || is_explained_by_time((&old.text, self.reference.time), (&new.text, capture.time))
    }

    fn describe_style_change(&self, index: usize, new: &Element) -> Option<String> {
        let old = &self.reference.elements[index];
        let variation = &self.variations[index];
        let is_noise =
            |name: &str| variation.style_properties.contains(name) || (variation.is_optional && name == "opacity");
        let name = list_changed_properties(old, new).find(|name| !is_noise(name))?;
        let [old_value, new_value] = [old, new].map(|element| element.style.get(name).map_or("none", String::as_str));
        Some(format!("{} has {name} {new_value} instead of {old_value}", describe_element(old)))
    }

    /// A noisy text with another size also moves and resizes the elements around it, by at most that difference.
    fn describe_frame_change(
        &self,
        index: usize,
        new: &Element,
        noisy_texts: &[(&Element, &Element)],
    ) -> Option<String> {
        let old = &self.reference.elements[index];
        let variation = &self.variations[index];
        let sum_size_changes = |axis: usize| -> i32 {
            let pairs = noisy_texts.iter().filter(|pair| axis == 1 || pair.0.frame.overlaps_on_axis(old.frame, 1));
            pairs.map(|pair| (pair.0.frame.0[axis + 2] - pair.1.frame.0[axis + 2]).abs()).sum()
        };
        // The bounding box of a rotating element changes in every component, if only by rounding.
        let is_transformed =
            variation.style_properties.contains("transform") && variation.frame[2] && variation.frame[3];
        let is_noise = |component: usize| {
            let distance = (old.frame.0[component] - new.frame.0[component]).abs();
            let reflow_distance = sum_size_changes(component % 2);
            variation.frame[component] || is_transformed || distance <= reflow_distance + reflow_distance.signum()
        };
        if variation.is_optional || (0..4).all(is_noise) {
            return None;
        }
        let [old_frame, new_frame] = [old, new].map(|element| {
            let [left, top, width, height] = element.frame.0;
            format!("{width}x{height} at ({left}, {top})")
        });
        Some(format!("{} is {new_frame} instead of {old_frame}", describe_element(old)))
    }
}

fn list_changed_properties<'a>(old: &'a Element, new: &'a Element) -> impl Iterator<Item = &'a str> {
    let names = old.style.keys().chain(new.style.keys());
    names.filter(|name| old.style.get(*name) != new.style.get(*name)).map(String::as_str)
}

/// Whether `new_text` keeps what all observed texts share: the words around their numbers, or a label before a colon.
fn matches_varying_text(reference_text: &str, other_texts: &[&str], new_text: &str) -> bool {
    let template = create_template(reference_text);
    if other_texts.iter().all(|text| create_template(text) == template) {
        return create_template(new_text) == template;
    }
    let label = reference_text.split_inclusive(": ").next().filter(|label| label.ends_with(": "));
    label.is_none_or(|label| new_text.starts_with(label) || !other_texts.iter().all(|text| text.starts_with(label)))
}

/// The words of `text` without plural endings, with a placeholder for each that has a digit or depends on the time.
fn create_template(text: &str) -> Vec<String> {
    let to_placeholder =
        |word: &str| if word.contains(char::is_numeric) { "0" } else { word.trim_end_matches('s') }.to_owned();
    replace_time_words(text, "0").split_whitespace().map(to_placeholder).collect()
}

fn quote_text(text: &str) -> String {
    let prefix = String::from_iter(text.chars().take(MAX_QUOTED_CHARACTERS));
    format!("{prefix:?}{}", if prefix.len() < text.len() { "…" } else { "" })
}

fn describe_element(element: &Element) -> String {
    if element.text.is_empty() {
        format!("the {} at ({}, {})", element.kind, element.frame.0[0], element.frame.0[1])
    } else {
        format!("the {} {}", element.kind, quote_text(&element.text))
    }
}
