//! A model's keys and tensors, as the completeness rules ask for them.

use std::collections::BTreeMap;

use crate::format::{Tensor, Value};
use crate::model::Model;
use crate::remedy::{Flag, Invocation, Phrase, phrase};
use crate::{Code, Finding};

/// By block number: the names of its tensors without `blk.N.`, sorted.
pub(super) type Blocks<'m> = BTreeMap<u64, Vec<&'m str>>;

pub(super) struct ModelFacts<'m> {
    pub model: &'m Model,
    pub architecture: &'m str,
}

impl<'m> ModelFacts<'m> {
    pub fn of(model: &'m Model) -> Self {
        let metadata = Self { model, architecture: "" };
        Self { architecture: metadata.text("general.architecture"), ..metadata }
    }

    /// A leading dot stands for the architecture: `.block_count` is `llama.block_count`.
    pub fn key(&self, key: &str) -> String {
        if key.starts_with('.') { format!("{}{key}", self.architecture) } else { key.into() }
    }

    pub fn value(&self, key: &str) -> Option<Value<'m>> {
        self.model.get(self.key(key))
    }

    /// Empty if absent.
    pub fn text(&self, key: &str) -> &'m str {
        self.value(key).and_then(|value| value.as_str()).unwrap_or_default()
    }

    pub fn number(&self, key: &str) -> Option<u64> {
        natural(self.value(key)?)
    }

    /// For a key that may be one number, or an array with one for each block.
    pub fn number_in_block(&self, key: &str, block: u64) -> Option<u64> {
        match self.value(key)? {
            Value::Array(array) => natural(array.iter().nth(block.try_into().ok()?)?),
            scalar => natural(scalar),
        }
    }

    pub fn length(&self, key: &str) -> Option<u64> {
        Some(self.value(key)?.as_array()?.len() as u64)
    }

    pub fn tensor_names(&self) -> impl Iterator<Item = &'m str> {
        self.model.tensors().filter_map(|tensor| str::from_utf8(tensor.name()).ok())
    }

    pub fn tensor(&self, name: &str) -> Option<Tensor<'m>> {
        self.model.tensor(name.as_bytes()).map(|tensor| tensor.entry)
    }

    pub fn blocks(&self, prefix: &str) -> Blocks<'m> {
        let mut blocks = Blocks::new();
        let numbered = self.tensor_names().filter_map(|name| {
            let (number, rest) = name.strip_prefix(prefix)?.split_once('.')?;
            Some((number.parse().ok()?, rest))
        });
        for (number, rest) in numbered {
            blocks.entry(number).or_insert_with(|| Vec::with_capacity(1)).push(rest);
        }
        for names in blocks.values_mut() {
            names.sort_unstable();
            names.dedup();
        }
        blocks
    }

    /// An error about the model as a whole.
    pub fn fault(&self, code: Code, predicate: String) -> Finding {
        Finding::about(&self.model.label, code, predicate).hint(self.next_step())
    }

    /// An error about a tensor, in the file that holds it if any does.
    pub fn fault_in(&self, name: &str, code: Code, predicate: String) -> Finding {
        let tensor = self.model.tensor(name.as_bytes());
        let file = tensor.map_or(&*self.model.label, |tensor| self.model.path_of(tensor.shard));
        Finding::about(file, code, predicate).in_tensor(name.as_bytes()).hint(self.next_step())
    }

    fn next_step(&self) -> Phrase {
        blame_edits(self.model).unwrap_or(WRITTEN_WRONGLY.into())
    }
}

/// The hint for a fault of the keys, if the user has edited those.
pub(super) fn blame_edits(model: &Model) -> Option<Phrase> {
    let undo = Invocation::new("edit", [&*model.label]).flag(Flag::Undo);
    model.is_edited().then(|| phrase!["your edits may be the cause; ", undo, " takes them back"])
}

pub(super) const WRITTEN_WRONGLY: &str =
    "if the file matches its published checksum, it was made this way; tell the publisher";

pub(super) fn natural(value: Value<'_>) -> Option<u64> {
    value.as_bool().map(u64::from).or(value.as_u64())
}

/// How a model's tensors measure up to its own metadata.
#[derive(Default)]
pub(crate) struct Completeness {
    pub findings: Vec<Finding>,
    /// What there was to check, in words that are true if nothing was found.
    pub checked: Vec<String>,
}
