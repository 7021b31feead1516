//! Holds each tensor against its rule, and collects those that are missing, unused or misshapen. If
//! the model's own keys do not fit its tensors, it looks for values that would.

use std::collections::BTreeMap;

use super::expression::NameId;
use super::header::{Loader, Setting, TOKENS, pattern_of};
use super::rules::TensorRule;
use crate::format::{Tensor, Value};

/// How one tensor stands with the loader.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Standing {
    Missing,
    /// It is absent, and the loader would refuse it if it were there.
    NotWanted,
    Unused,
    /// It is there, and this is the shape that it should have.
    Misshapen(Vec<u64>),
    /// It is there, and every dim is as the keys say.
    Fits,
    /// It is optional and absent, or the rules do not say.
    Undecided,
}

/// Tensors of one pattern that are wrong in the same way.
pub(super) struct Group<'m> {
    pub rule: &'m TensorRule,
    pub blocks: Vec<u64>,
    pub actual: Vec<u64>,
    pub expected: Vec<u64>,
}

#[derive(Default)]
pub(super) struct TensorSurvey<'m> {
    pub missing: Vec<Group<'m>>,
    pub unused: Vec<Group<'m>>,
    pub misshapen: Vec<Group<'m>>,
}

impl<'m> TensorSurvey<'m> {
    pub fn of(header: &Loader<'m>) -> Self {
        let mut survey = Self::default();
        for rule in header.rules.tensors.iter().filter(|rule| !rule.is_unchecked) {
            let present = &header.tensors[rule.id];
            let declared = if rule.pattern.contains('#') { header.block_count() } else { Some(1) };
            let Some(declared) = declared else { continue };
            let beyond = present.range(declared..).map(|(&block, _)| block);
            let (mut missing, mut unused, mut misshapen) =
                (Vec::new(), Vec::new(), BTreeMap::new());
            for block in (0..declared).chain(beyond) {
                match standing(header, rule, block) {
                    Standing::Missing => missing.push(block),
                    Standing::Unused => unused.push(block),
                    Standing::Misshapen(expected) => {
                        let shapes = (present[&block].dims().collect(), expected);
                        misshapen.entry(shapes).or_insert_with(Vec::new).push(block);
                    }
                    Standing::NotWanted | Standing::Fits | Standing::Undecided => {}
                }
            }
            let group = |((actual, expected), blocks)| Group { rule, blocks, actual, expected };
            for (blocks, list) in [(missing, &mut survey.missing), (unused, &mut survey.unused)] {
                if !blocks.is_empty() {
                    list.push(group((Default::default(), blocks)));
                }
            }
            survey.misshapen.extend(misshapen.into_iter().map(group));
        }
        survey
    }
}

pub(in crate::check) fn standing_of(header: &Loader<'_>, name: &str) -> Standing {
    let (pattern, block) = pattern_of(name);
    match header.rules.tensors.iter().find(|rule| rule.pattern == pattern) {
        Some(rule) => standing(header, rule, block.unwrap_or(0)),
        None => Standing::Undecided,
    }
}

impl Loader<'_> {
    /// Whether the loader takes this tensor if it is there, and goes on without it if it is not.
    pub fn is_optional(&self, name: &str) -> bool {
        let (pattern, block) = pattern_of(name);
        let Some(rule) = self.rules.tensors.iter().find(|rule| rule.pattern == pattern) else {
            return false;
        };
        let block = block.unwrap_or(0);
        standing(self, rule, block) != Standing::Unused && !rule.is_required.holds(self, block)
    }
}

fn standing(header: &Loader<'_>, rule: &TensorRule, block: u64) -> Standing {
    let declared = if rule.pattern.contains('#') { header.block_count() } else { Some(1) };
    let Some(declared) = declared.filter(|_| !rule.is_unchecked) else {
        return Standing::Undecided;
    };
    let is_unused = || block >= declared || rule.is_unused.holds(header, block);
    match header.tensors[rule.id].get(&block) {
        None if block < declared && rule.is_required.holds(header, block) => Standing::Missing,
        None if is_unused() => Standing::NotWanted,
        None => Standing::Undecided,
        Some(_) if is_unused() => Standing::Unused,
        Some(tensor) => judge_shape(header, rule, block, tensor),
    }
}

fn judge_shape(
    header: &Loader<'_>,
    rule: &TensorRule,
    block: u64,
    tensor: &Tensor<'_>,
) -> Standing {
    let known: Vec<_> = rule.dims.iter().map(|dim| dim.value(header, block)).collect();
    // To ggml, a dim that is absent is 1.
    let actual = |at: usize| tensor.dims().nth(at).unwrap_or(1);
    let expected: Vec<_> = (known.iter().enumerate())
        .map(|(at, dim)| dim.map_or(actual(at), |dim| dim.try_into().unwrap_or(0)))
        .collect();
    let is_complete = !known.is_empty() && known.iter().all(Option::is_some);
    let fits = if rule.may_be_reshaped {
        let elements = expected.iter().try_fold(1u64, |product, &dim| product.checked_mul(dim));
        !is_complete || elements == Some(tensor.element_count())
    } else {
        let dims = expected.len().max(tensor.dims().len());
        known.is_empty() || (0..dims).all(|at| actual(at) == *expected.get(at).unwrap_or(&1))
    };
    match (fits, is_complete) {
        (false, _) => Standing::Misshapen(expected),
        (true, true) => Standing::Fits,
        (true, false) => Standing::Undecided,
    }
}

impl Group<'_> {
    pub fn first_name(&self) -> String {
        self.rule.pattern.replacen('#', &self.blocks[0].to_string(), 1)
    }

    /// The indexes of the dims that are not as expected.
    pub fn wrong_dims(&self) -> impl Iterator<Item = usize> {
        let dim = |shape: &[u64], at: usize| shape.get(at).copied().unwrap_or(1);
        let count = self.actual.len().max(self.expected.len());
        (0..count).filter(move |&at| dim(&self.actual, at) != dim(&self.expected, at))
    }
}

const MOST_CHANGES: usize = 3;
/// Each value that fits the first wrong dim is tried on the whole model, up to this many for a key.
const MOST_TRIALS: usize = 4;

/// Keys and the values for them that would leave no tensor wrong. It is empty if none are found.
pub(super) fn fitting_values(header: &mut Loader<'_>) -> Vec<(NameId, u32)> {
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
pub(super) fn value_of_missing(header: &mut Loader<'_>, key: NameId) -> Option<u32> {
    let own = std::mem::replace(&mut header.settings[key], Setting::Single(Value::U32(1)));
    let changes = fitting_values(header);
    header.settings[key] = own;
    match changes[..] {
        [(changed, value)] if changed == key => Some(value),
        _ => None,
    }
}

/// The one change that removes the most faults.
fn best_change(header: &mut Loader<'_>, made: &[(NameId, u32)]) -> Option<(NameId, u32)> {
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

fn count_faults(header: &Loader<'_>) -> usize {
    let TensorSurvey { missing, unused, misshapen } = TensorSurvey::of(header);
    let wrong_dims = misshapen.iter().map(|group| group.blocks.len() * group.wrong_dims().count());
    let wrong_tensors = missing.iter().chain(&unused).map(|group| group.blocks.len());
    wrong_dims.chain(wrong_tensors).sum::<usize>() + header.refusals().count()
}
