//! Holds the blocks of a result against the rules of its architecture.

use std::collections::HashSet;

use super::keys::KeyChange;
use super::numbers::{BlockOrigin, Layout};
use super::rules::{BlockRules, Rule, Test};
use super::settings::Settings;
use crate::check::loader::expression::Expression;

/// The keys of the inputs and of the result.
pub(super) struct Comparison<'m> {
    layout: Layout<'m>,
    own: Settings,
    donors: Option<Settings>,
    result: Settings,
}

impl<'m> Comparison<'m> {
    pub fn new(layout: Layout<'m>, rules: &BlockRules, changes: &[KeyChange]) -> Self {
        Self {
            layout,
            own: Settings::new(rules, &layout.own.facts(), &[]),
            donors: layout.donor.map(|donor| Settings::new(rules, &donor.facts(), &[])),
            result: Settings::new(rules, &layout.own.facts(), changes),
        }
    }

    /// The keys of the model that a block comes from, and its number there.
    fn before(&self, block: BlockOrigin) -> (&Settings, u32) {
        match block {
            BlockOrigin::Own(number) => (&self.own, number),
            BlockOrigin::Donor(number) => (self.donors.as_ref().unwrap_or(&self.own), number),
        }
    }

    /// The first block that breaks the rule, and the block that it depends on, by their old numbers.
    fn first_fault(&self, test: &Test) -> Option<(u32, u32)> {
        let mut trunk = (0u32..).zip(self.layout.trunk());
        match test {
            Test::Same(formula) => trunk.find_map(|(place, block)| {
                let (keys, old) = self.before(block);
                let is_same =
                    formula.value(keys, old.into()) == formula.value(&self.result, place.into());
                (!is_same).then_some((old, old))
            }),
            Test::Needed(condition) => {
                let mut dropped = self.layout.dropped().into_iter();
                dropped.find(|&old| condition.holds(&self.own, old.into())).map(|old| (old, old))
            }
            Test::Kinds(formula) => {
                let kinds = trunk.map(|(place, _)| formula.value(&self.result, place.into()));
                let left: HashSet<_> = kinds.chain([Some(0)]).collect();
                let is_lost = |&old: &u32| !left.contains(&formula.value(&self.own, old.into()));
                (0..self.layout.own.trunk).find(is_lost).map(|old| (old, old))
            }
            Test::Link { gives, takes } => trunk.find_map(|(place, block)| {
                let (keys, old) = self.before(block);
                let old_source = source(gives, takes, keys, old);
                let new_source = source(gives, takes, &self.result, place);
                let new_source =
                    new_source.map(|at| self.before(self.layout.blocks[at as usize]).1);
                (old_source != new_source).then_some((old, old_source.or(new_source)?))
            }),
        }
    }

    /// If the result breaks the rule: the reason in words, and the rule's remark if it applies.
    pub fn broken(&self, rule: &Rule) -> Option<(String, Option<String>)> {
        let mut blocks = 0..u64::from(self.layout.own.trunk);
        if rule.unless.as_ref().is_some_and(|test| blocks.any(|old| test.holds(&self.own, old))) {
            return None;
        }
        let (block, source) = self.first_fault(&rule.test)?;
        let period = rule.period.as_ref().and_then(|period| period.value(&self.own, 0));
        let text = (rule.says)
            .replace("{block}", &block.to_string())
            .replace("{source}", &source.to_string())
            .replace("{nth}", &ordinal(period.unwrap_or(0)))
            .replace("{trunk}", &self.layout.own.trunk.to_string())
            .replace("{new_trunk}", &self.layout.trunk().count().to_string());
        let architecture = self.layout.own.facts().architecture;
        let remark = rule.remark.as_ref().filter(|(_, condition)| condition.holds(&self.own, 0));
        Some((text, remark.map(|(text, _)| text.replace("{architecture}", architecture))))
    }
}

/// The earlier block whose work this block uses, if there is one.
fn source(gives: &Expression, takes: &Expression, keys: &Settings, block: u32) -> Option<u32> {
    if !takes.holds(keys, block.into()) {
        return None;
    }
    (0..block).rev().find(|&earlier| gives.holds(keys, earlier.into()))
}

fn ordinal(number: i64) -> String {
    let ending = match (number % 10, number % 100) {
        (_, 11..=13) => "th",
        (1, _) => "st",
        (2, _) => "nd",
        (3, _) => "rd",
        _ => "th",
    };
    format!("{number}{ending}")
}
