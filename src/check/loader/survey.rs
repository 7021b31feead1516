//! Holds each tensor against its rule, and collects those that are missing, unused or misshapen.

use std::collections::BTreeMap;

use super::header::{LoaderView, pattern_of};
use super::rules::TensorRule;
use crate::format::Tensor;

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
    pub fn of(header: &LoaderView<'m>) -> Self {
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

pub(super) fn standing_of(header: &LoaderView<'_>, name: &str) -> Standing {
    let (pattern, block) = pattern_of(name);
    match header.rules.tensors.iter().find(|rule| rule.pattern == pattern) {
        Some(rule) => standing(header, rule, block.unwrap_or(0)),
        None => Standing::Undecided,
    }
}

fn standing(header: &LoaderView<'_>, rule: &TensorRule, block: u64) -> Standing {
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
    header: &LoaderView<'_>,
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
