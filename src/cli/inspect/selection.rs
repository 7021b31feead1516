//! The part of a model that `inspect` shows, and what the screen and the JSON both say of the whole.

use crate::check::chat::Preview;
use crate::check::memory::MemoryNeeds;
use crate::format::{Encoding, Key, Value, file_type_name};
use crate::model::Model;
use crate::ops::{Inspection, NameFilter, PlacedTensor};

/// The keys and tensors that were asked for.
pub struct Selection<'a> {
    pub inspection: &'a Inspection,
    pub model: &'a Model,
    pub keys: Vec<Key<'a>>,
    /// `None` with `--get`, which selects no tensors.
    pub tensor_filter: Option<NameFilter>,
    pub full: bool,
    /// What `--get` has found.
    pub value: Option<Value<'a>>,
    pub has_stats: bool,
    pub memory: Option<&'a MemoryNeeds>,
    pub chat: Option<&'a Preview<'a>>,
}

#[derive(Default, serde::Serialize)]
pub struct Totals {
    pub tensors: u64,
    pub parameters: u64,
    pub bytes: u64,
}

impl<'a> Selection<'a> {
    /// They are found again on each call, because a list of them would be larger than the header.
    pub fn tensors(&self) -> impl Iterator<Item = PlacedTensor<'a>> {
        self.tensor_filter.iter().flat_map(|filter| {
            self.inspection.tensors().filter(|tensor| filter.matches_tensor(&tensor.entry))
        })
    }

    /// How many tensors there are, and their parameters and bytes together.
    pub fn totals(&self) -> Totals {
        self.tensors().fold(Totals::default(), |sum, tensor| Totals {
            tensors: sum.tensors + 1,
            parameters: sum.parameters.saturating_add(tensor.entry.element_count()),
            bytes: sum.bytes.saturating_add(tensor.bytes),
        })
    }

    pub fn has_tensors(&self) -> bool {
        self.tensors().next().is_some()
    }
}

pub fn string<'a>(model: &'a Model, key: &str) -> Option<&'a [u8]> {
    model.get(key)?.as_bytes().filter(|bytes| !bytes.is_empty())
}

/// What the file is, if it is not simply a model: a name for programs, and words for people.
pub fn kind(inspection: &Inspection) -> Option<(&'static str, &'static str)> {
    let model = &inspection.model;
    let declared = (string(model, "general.type"), string(model, "general.architecture"));
    let is_vocabulary = model.get("tokenizer.ggml.tokens").is_some()
        && model.tensor_count() == 0
        && inspection.is_complete();
    Some(match declared {
        (Some(b"adapter"), _) if string(model, "adapter.type") == Some(b"lora") => {
            ("lora", "LoRA adapter")
        }
        (Some(b"adapter"), _) => ("adapter", "adapter"),
        (Some(b"imatrix"), _) => ("imatrix", "importance matrix, for quantizing"),
        (Some(b"mmproj"), _) | (_, Some(b"clip")) => ("projector", "multimodal projector"),
        (_, Some(b"controlvector")) => ("control-vector", "control vector"),
        _ if is_vocabulary => ("vocabulary", "vocabulary only"),
        _ => return None,
    })
}

/// The value of `general.file_type`, and its name if it has one.
pub fn file_type(model: &Model) -> Option<(i128, Option<&'static str>)> {
    let id = model.get("general.file_type")?.as_integer()?;
    Some((id, u32::try_from(id).ok().and_then(file_type_name)))
}

pub fn encoding(model: &Model) -> Encoding {
    model.shards[0].header.encoding()
}

pub fn parameter_count(model: &Model) -> u64 {
    model.tensors().map(|tensor| tensor.element_count()).fold(0, u64::saturating_add)
}

pub fn bits_per_weight(model: &Model) -> Option<f64> {
    let bytes: f64 = model.placed_tensors().map(|tensor| tensor.slot.bytes() as f64).sum();
    let parameters = parameter_count(model);
    (parameters > 0).then(|| 8.0 * bytes / parameters as f64)
}

/// The size of the files that are there.
pub fn total_bytes(model: &Model) -> u64 {
    model.files.iter().map(|file| file.stat.len).fold(0, u64::saturating_add)
}
