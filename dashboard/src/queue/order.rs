//! Computes the priorities that put queued Tasks into a desired order.

use super::card::Rank;

/// Returns two alternative sets of changes that produce `desired_order`: one raises priorities, the other lowers them.
pub fn compute_priority_changes(desired_order: &[Rank]) -> [Vec<(String, i64)>; 2] {
    [adjust_priorities(desired_order.iter().rev(), -1), adjust_priorities(desired_order.iter(), 1)]
}

/// Iterates over `ranks`, and moves each Task just past the previous one in the direction of `step`.
fn adjust_priorities<'a>(ranks: impl Iterator<Item = &'a Rank>, step: i64) -> Vec<(String, i64)> {
    let mut changes = Vec::new();
    let mut previous_rank = None::<Rank>;
    for rank in ranks {
        let mut moved = rank.clone();
        if let Some(previous_rank) = &previous_rank {
            let is_in_order = |rank: &Rank| rank.cmp(previous_rank) == step.cmp(&0);
            if !is_in_order(&moved) {
                moved.negated_priority = previous_rank.negated_priority;
                moved.negated_priority += if is_in_order(&moved) { 0 } else { step };
                changes.push((moved.name.clone(), -moved.negated_priority));
            }
        }
        previous_rank = Some(moved);
    }
    changes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn raising_and_lowering_both_produce_desired_order() {
        let rank = |time, negated_priority| Rank { negated_priority, time, name: format!("task-{time}") };
        let ranks = [rank(3, -5), rank(0, 0), rank(1, 0), rank(4, 0), rank(2, 7)];
        for (from, to) in (0..5).flat_map(|from| (0..5).map(move |to| (from, to))) {
            let mut desired_order = ranks.to_vec();
            let moved = desired_order.remove(from);
            desired_order.insert(to, moved);
            for changes in compute_priority_changes(&desired_order) {
                assert_eq!(changes.is_empty(), from == to);
                let mut changed = desired_order.clone();
                for (name, priority) in changes {
                    changed.iter_mut().find(|rank| rank.name == name).unwrap().negated_priority = -priority;
                }
                assert!(changed.is_sorted(), "{from} to {to}: {changed:?}");
            }
        }
    }
}
