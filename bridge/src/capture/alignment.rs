//! Matching the elements of two samples of a screen.

use similar::{Algorithm, DiffTag, capture_diff_slices};

use super::{Element, ElementKind};

/// An index in the old sample, in the new one, or in both.
#[derive(Debug, Clone, Copy)]
pub enum Correspondence {
    Pair(usize, usize),
    Removed(usize),
    Added(usize),
}

/// Which properties must be equal for two elements to match.
struct Criterion {
    text: bool,
    style: bool,
    position: bool,
}

/// Each applies to the elements that the ones before it left unmatched.
const CRITERIA: [Criterion; 6] = [
    Criterion { text: true, style: true, position: true },
    Criterion { text: false, style: true, position: true },
    Criterion { text: true, style: true, position: false },
    Criterion { text: true, style: false, position: false },
    Criterion { text: false, style: true, position: false },
    Criterion { text: false, style: false, position: false },
];

type Key<'a> = (ElementKind, Option<&'a str>, Option<Vec<(&'a String, &'a String)>>, Option<&'a [i32]>);

impl Criterion {
    fn get_key<'a>(&self, element: &'a Element) -> Key<'a> {
        let style = self.style.then(|| element.list_static_properties());
        (element.kind, self.text.then_some(&element.text), style, self.position.then_some(&element.frame.0[..2]))
    }
}

impl Element {
    /// The style without the properties that animations usually drive.
    pub(super) fn list_static_properties(&self) -> Vec<(&String, &String)> {
        self.style.iter().filter(|(name, _)| !["opacity", "transform"].contains(&name.as_str())).collect()
    }
}

/// Returns a correspondence for every element of `old` and `new`, in their order.
pub fn align_elements(old: &[Element], new: &[Element]) -> Vec<Correspondence> {
    align_slices(old, new, (0, 0), &CRITERIA)
}

/// `offsets` are the indexes at which `old` and `new` start in their samples.
fn align_slices(
    old: &[Element],
    new: &[Element],
    offsets: (usize, usize),
    criteria: &[Criterion],
) -> Vec<Correspondence> {
    let Some((criterion, weaker_criteria)) = criteria.split_first().filter(|_| !old.is_empty() && !new.is_empty())
    else {
        let removals = (0..old.len()).map(|index| Correspondence::Removed(offsets.0 + index));
        return removals.chain((0..new.len()).map(|index| Correspondence::Added(offsets.1 + index))).collect();
    };
    let [old_keys, new_keys] =
        [old, new].map(|elements| Vec::from_iter(elements.iter().map(|element| criterion.get_key(element))));
    let mut correspondences = Vec::new();
    for operation in capture_diff_slices(Algorithm::Myers, &old_keys, &new_keys) {
        let (tag, old_range, new_range) = operation.as_tag_tuple();
        if tag == DiffTag::Equal {
            let pairs = old_range.zip(new_range);
            correspondences.extend(pairs.map(|pair| Correspondence::Pair(offsets.0 + pair.0, offsets.1 + pair.1)));
        } else {
            let gap_offsets = (offsets.0 + old_range.start, offsets.1 + new_range.start);
            correspondences.extend(align_slices(&old[old_range], &new[new_range], gap_offsets, weaker_criteria));
        }
    }
    correspondences
}
