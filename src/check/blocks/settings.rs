//! The keys of a model before or after a change, as the formulas of the rules ask for them.

use super::keys::KeyChange;
use super::rules::BlockRules;
use crate::check::loader::expression::{Facts, KeyFact, NameId};
use crate::check::metadata::ModelFacts;
use crate::format::{OwnedValue, Value};

enum Setting {
    Absent,
    /// `None` for a value that is not a whole number.
    Single(Option<i64>),
    /// The length of an array, and its items if they are whole numbers.
    Array(usize, Vec<i64>),
}

/// By the ids of the rules' keys.
pub(super) struct Settings(Vec<Setting>);

impl Settings {
    pub fn new(rules: &BlockRules, facts: &ModelFacts<'_>, changes: &[KeyChange]) -> Self {
        let setting = |key: &&str| {
            let name = facts.key(key);
            match changes.iter().find(|(changed, _)| changed == name.as_bytes()) {
                Some((_, value)) => value.as_ref().map_or(Setting::Absent, Setting::of_new),
                None => facts.value(key).map_or(Setting::Absent, Setting::of),
            }
        };
        Self(rules.key_names.iter().map(setting).collect())
    }
}

impl Setting {
    fn of(value: Value<'_>) -> Self {
        match value {
            Value::Array(array) => {
                Self::Array(array.len(), array.iter().map_while(whole).collect())
            }
            single => Self::Single(whole(single)),
        }
    }

    fn of_new(value: &OwnedValue) -> Self {
        let whole = |item: &OwnedValue| match item {
            OwnedValue::Fixed(item) => whole(*item),
            _ => None,
        };
        match value {
            OwnedValue::Array(_, items) => {
                Self::Array(items.len(), items.iter().map_while(whole).collect())
            }
            single => Self::Single(whole(single)),
        }
    }
}

fn whole(value: Value<'_>) -> Option<i64> {
    value.as_bool().map(i64::from).or_else(|| value.as_integer()?.try_into().ok())
}

impl Facts for Settings {
    fn key(&self, fact: KeyFact, key: NameId, block: u64) -> Option<i64> {
        Some(match (&self.0[key], fact) {
            (Setting::Absent, _) => 0,
            (_, KeyFact::IsPresent) => 1,
            (Setting::Single(number), KeyFact::Number) => (*number)?,
            (Setting::Array(_, items), KeyFact::Number) => *items.get(block as usize).unwrap_or(&0),
            (Setting::Array(length, _), KeyFact::Length) => *length as i64,
            (Setting::Array(_, items), KeyFact::ListsBlock) => {
                items.contains(&(block as i64)).into()
            }
            _ => 0,
        })
    }

    fn has_tensor(&self, _: NameId, _: u64) -> bool {
        false
    }
}
