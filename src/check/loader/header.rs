//! A model's keys and tensors, arranged for the rules of its architecture.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};

use super::expression::{Expression, Facts, KeyFact, NameId};
use super::rules::{Refusal, Rules};
use crate::check::metadata::ModelFacts;
use crate::format::{Tensor, Value};

/// llama.cpp takes no more blocks than this.
pub(super) const MOST_BLOCKS: u64 = 512;
pub(super) const TOKENS: &str = "tokenizer.ggml.tokens";

/// What the loader would make of one key.
#[derive(Clone)]
pub(super) enum Setting<'m> {
    Absent,
    /// The loader would stop at this key, so nothing that depends on it can be judged.
    Faulty,
    Single(Value<'m>),
    /// The length of an array, and its items for the blocks if they are numbers.
    Array(i64, Vec<i64>),
}

/// A tensor's name with `#` for each number, and the first of those numbers.
pub(super) fn pattern_of(name: &str) -> (String, Option<u64>) {
    let number = |word: &str| word.parse().ok().filter(|number: &u64| number.to_string() == word);
    let words = name.split('.').map(|word| if number(word).is_some() { "#" } else { word });
    (words.collect::<Vec<_>>().join("."), name.split('.').find_map(number))
}

/// A language model, as the loader of its architecture would see it.
pub(in crate::check) struct Loader<'m> {
    pub(super) metadata: &'m ModelFacts<'m>,
    pub(super) rules: &'m Rules,
    /// By the ids of the rules' keys.
    pub(super) settings: Vec<Setting<'m>>,
    /// By the ids of the rules' patterns, and then by block. A tensor of no block is in block 0.
    pub(super) tensors: Vec<BTreeMap<u64, Tensor<'m>>>,
    /// The tensors that no rule names.
    pub(super) others: Others,
}

/// A count of tensors, and the first patterns among them, each with its blocks.
#[derive(Default)]
pub(super) struct Others {
    pub count: u64,
    pub first: Option<Vec<u8>>,
    pub patterns: BTreeMap<String, Vec<u64>>,
}

impl Others {
    const MOST_PATTERNS: usize = 200;

    pub fn add(&mut self, name: &[u8], pattern: String, block: Option<u64>) {
        self.count += 1;
        self.first.get_or_insert_with(|| name.to_vec());
        if self.patterns.len() < Self::MOST_PATTERNS || self.patterns.contains_key(&pattern) {
            self.patterns.entry(pattern).or_default().extend(block);
        }
    }
}

impl<'m> Loader<'m> {
    pub fn new(metadata: &'m ModelFacts<'m>, rules: &'m Rules) -> Self {
        let mut header = Self {
            metadata,
            rules,
            settings: vec![Setting::Absent; rules.key_names.len()],
            tensors: vec![BTreeMap::new(); rules.patterns.len()],
            others: Others::default(),
        };
        header.read_keys();
        header.read_tensors();
        header
    }

    /// A key that the loader does not read for this architecture stays absent, whatever the file has.
    fn read_keys(&mut self) {
        for rule in &self.rules.keys {
            self.read_key(self.rules.key_names[rule.key]);
        }
        if matches!(self.metadata.text("tokenizer.ggml.model"), "none" | "no_vocab") {
            self.read_key(".vocab_size");
            self.set(TOKENS, Setting::Absent);
        } else if self.metadata.length(TOKENS).is_some() {
            self.read_key(TOKENS);
        } else {
            self.set(TOKENS, Setting::Faulty);
        }
    }

    fn read_key(&mut self, name: &str) {
        let setting = match self.metadata.value(name) {
            None => Setting::Absent,
            Some(Value::Array(array)) => {
                let items = array.iter().take(MOST_BLOCKS as usize).map_while(as_number);
                Setting::Array(array.len() as i64, items.collect())
            }
            Some(single) => Setting::Single(single),
        };
        self.set(name, setting);
    }

    fn set(&mut self, name: &str, setting: Setting<'m>) {
        if let Some(key) = self.rules.key_id(name) {
            self.settings[key] = setting;
        }
    }

    fn read_tensors(&mut self) {
        let with_rule: HashMap<_, _> =
            self.rules.tensors.iter().map(|rule| (rule.pattern, rule)).collect();
        for tensor in self.metadata.model.tensors() {
            // No name of llama.cpp's is this long, and a damaged one may be very long.
            let start = &tensor.name()[..tensor.name().len().min(160)];
            let name = String::from_utf8_lossy(start);
            let (pattern, block) = pattern_of(&name);
            match with_rule.get(&*pattern).filter(|_| !name.contains('#')) {
                Some(rule) if block.is_none_or(|block| block < MOST_BLOCKS) => {
                    self.tensors[rule.id].insert(block.unwrap_or(0), tensor);
                }
                Some(rule) if rule.is_unchecked => {}
                _ => self.others.add(tensor.name(), pattern, block),
            }
        }
    }

    /// `None` if the key is absent or faulty.
    pub fn block_count(&self) -> Option<u64> {
        let Setting::Single(value) = &self.settings[self.rules.key_id(".block_count")?] else {
            return None;
        };
        value.as_u64().filter(|count| (1..=MOST_BLOCKS).contains(count))
    }

    /// The blocks of this series, such as `blk.`, of which the loader requires no tensor.
    pub fn empty_blocks(&self, prefix: &str) -> Vec<u64> {
        let checked = self.rules.tensors.iter().filter(|rule| !rule.is_unchecked);
        let of_series: Vec<_> = checked.filter(|rule| rule.pattern.starts_with(prefix)).collect();
        // With NextN blocks, the loader takes a model that lacks block 0 for one without a trunk.
        let has_nextn = self.metadata.number(".nextn_predict_layers") > Some(0);
        let Some(declared) = self.block_count().filter(|_| !of_series.is_empty() && !has_nextn)
        else {
            return Vec::new();
        };
        let is_empty = |&block: &u64| {
            of_series.iter().all(|rule| rule.is_required.value(self, block) == Some(0))
        };
        (0..declared).filter(is_empty).collect()
    }

    /// The conditions for a refusal that this header meets.
    pub(super) fn refusals(&self) -> impl Iterator<Item = &Refusal> {
        self.rules.refusals.iter().filter(|rule| rule.condition.holds(self, 0))
    }

    /// The key's name as the file has it.
    pub fn key_name(&self, key: NameId) -> String {
        self.metadata.key(self.rules.key_names[key])
    }

    /// The keys that the loader reads and that these expressions depend on, present or not.
    pub(super) fn keys_behind<'e>(
        &self,
        expressions: impl IntoIterator<Item = &'e Expression>,
        block: u64,
    ) -> Vec<NameId> {
        let recorder = KeyRecorder { header: self, keys: RefCell::default() };
        for expression in expressions {
            expression.value(&recorder, block);
        }
        recorder.keys.into_inner()
    }

    /// `llama.block_count = 32` for each of these keys that the model has.
    pub fn describe_keys(&self, keys: &[NameId], block: u64) -> Vec<String> {
        let describe = |&key: &NameId| {
            let name = self.key_name(key);
            match &self.settings[key] {
                Setting::Absent | Setting::Faulty => None,
                Setting::Single(value) => Some(format!("{name} = {value}")),
                Setting::Array(length, items) => Some(match items.get(block as usize) {
                    Some(item) => format!("{name}[{block}] = {item}"),
                    None => format!("the {length} items of {name}"),
                }),
            }
        };
        keys.iter().filter_map(describe).collect()
    }
}

fn as_number(value: Value<'_>) -> Option<i64> {
    match value {
        Value::Bool(truth) => Some(truth.into()),
        other => other.as_integer()?.try_into().ok(),
    }
}

impl Facts for Loader<'_> {
    fn key(&self, fact: KeyFact, key: NameId, block: u64) -> Option<i64> {
        match (&self.settings[key], fact) {
            (Setting::Faulty, _) => None,
            (Setting::Absent, _) => Some(0),
            (_, KeyFact::IsPresent) => Some(1),
            (Setting::Single(value), KeyFact::Number) => as_number(*value),
            (Setting::Single(value), KeyFact::HasText(text)) => {
                Some((value.as_str() == Some(text)).into())
            }
            (Setting::Array(_, items), KeyFact::Number) => {
                Some(items.get(block as usize).copied().unwrap_or(0))
            }
            (Setting::Array(length, _), KeyFact::Length) => Some(*length),
            (Setting::Array(_, items), KeyFact::ListsBlock) => {
                Some(items.contains(&(block as i64)).into())
            }
            _ => Some(0),
        }
    }

    fn has_tensor(&self, pattern: NameId, block: u64) -> bool {
        let has_blocks = self.rules.patterns[pattern].contains('#');
        self.tensors[pattern].contains_key(&if has_blocks { block } else { 0 })
    }
}

/// Answers as the header does, and notes each key that was asked about.
struct KeyRecorder<'h> {
    header: &'h Loader<'h>,
    keys: RefCell<Vec<NameId>>,
}

impl Facts for KeyRecorder<'_> {
    fn key(&self, fact: KeyFact, key: NameId, block: u64) -> Option<i64> {
        let rules = self.header.rules;
        let is_read =
            rules.keys.iter().any(|rule| rule.key == key) || rules.key_names[key] == TOKENS;
        let mut keys = self.keys.borrow_mut();
        if is_read && !keys.contains(&key) {
            keys.push(key);
        }
        self.header.key(fact, key, block)
    }

    fn has_tensor(&self, pattern: NameId, block: u64) -> bool {
        self.header.has_tensor(pattern, block)
    }
}
