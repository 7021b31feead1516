//! Looks for values of keys that the tensors would fit, when the model's own keys do not.

use super::expression::NameId;
use super::header::{LoaderView, Setting, TOKENS};
use super::survey::{Group, TensorSurvey};
use crate::format::Value;

const MOST_CHANGES: usize = 3;
/// Each value that fits the first wrong dim is tried on the whole model, up to this many for a key.
const MOST_TRIALS: usize = 4;

/// Keys and the values for them that would leave no tensor wrong. It is empty if none are found.
pub(super) fn find(header: &mut LoaderView<'_>) -> Vec<(NameId, u32)> {
    let original = header.settings.clone();
    let mut changes = Vec::new();
    while changes.len() < MOST_CHANGES
        && let Some((key, value)) = best_change(header, &changes)
    {
        header.settings[key] = Setting::Single(Value::U32(value));
        changes.push((key, value));
    }
    if count_faults(header) > 0 {
        changes.clear();
    }
    header.settings = original;
    changes
}

/// The value that the tensors call for, if they depend on this missing key.
pub(super) fn value_of_missing(header: &mut LoaderView<'_>, key: NameId) -> Option<u32> {
    let own = std::mem::replace(&mut header.settings[key], Setting::Single(Value::U32(1)));
    let changes = find(header);
    header.settings[key] = own;
    match changes[..] {
        [(changed, value)] if changed == key => Some(value),
        _ => None,
    }
}

/// The one change that removes the most faults.
fn best_change(header: &mut LoaderView<'_>, made: &[(NameId, u32)]) -> Option<(NameId, u32)> {
    let group = TensorSurvey::of(header).misshapen.into_iter().next()?;
    let (dim, block) = (group.wrong_dims().next()?, group.blocks[0]);
    let (formula, wanted) = (group.rule.dims.get(dim)?, *group.actual.get(dim).unwrap_or(&1));
    let (mut best, mut fewest_faults) = (None, count_faults(header));
    // Where two keys would both do, the one that fewer dims depend on is the likelier mistake.
    let mut keys = header.keys_behind([formula], block);
    keys.sort_by_cached_key(|key| {
        let all_dims = header.rules.tensors.iter().flat_map(|rule| &rule.dims);
        all_dims.filter(|&dim| header.keys_behind([dim], block).contains(key)).count()
    });
    for key in keys {
        let is_size =
            matches!(header.settings[key], Setting::Absent | Setting::Single(Value::U32(_)));
        if !is_size || header.rules.key_names[key] == TOKENS || made.iter().any(|m| m.0 == key) {
            continue;
        }
        let own = header.settings[key].clone();
        let mut dim_with = |value: u32| {
            header.settings[key] = Setting::Single(Value::U32(value));
            formula.value(header, block)
        };
        let mut values = candidates(&group, dim, &mut dim_with);
        values.retain(|&value| dim_with(value) == wanted.try_into().ok());
        for value in values.into_iter().take(MOST_TRIALS) {
            header.settings[key] = Setting::Single(Value::U32(value));
            let faults = count_faults(header);
            if faults < fewest_faults {
                (best, fewest_faults) = (Some((key, value)), faults);
            }
        }
        header.settings[key] = own;
    }
    best
}

/// Most dims grow in a straight line with a key. The others divide by it, and then it is small.
fn candidates(
    group: &Group<'_>,
    dim: usize,
    dim_with: &mut dyn FnMut(u32) -> Option<i64>,
) -> Vec<u32> {
    const STEP: i64 = 1 << 12;
    let mut on_the_line = || {
        let wanted = i128::from(*group.actual.get(dim)?);
        let (low, high) =
            (i128::from(dim_with(STEP as u32)?), i128::from(dim_with(2 * STEP as u32)?));
        let steps = ((wanted - low) * i128::from(STEP)).checked_div(high - low)?;
        u32::try_from(steps + i128::from(STEP)).ok().filter(|&value| value > 256)
    };
    on_the_line().into_iter().chain(1..=256).collect()
}

fn count_faults(header: &LoaderView<'_>) -> usize {
    let TensorSurvey { missing, unused, misshapen } = TensorSurvey::of(header);
    let wrong_dims = misshapen.iter().map(|group| group.blocks.len() * group.wrong_dims().count());
    let wrong_tensors = missing.iter().chain(&unused).map(|group| group.blocks.len());
    wrong_dims.chain(wrong_tensors).sum::<usize>() + header.refusals().count()
}
