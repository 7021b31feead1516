//! How much memory llama.cpp needs for a model's weights and for its cache.

mod architectures;
mod cache;
mod keys;

use std::path::PathBuf;

use super::purpose::FilePurpose;
use crate::format::Header;
use crate::model::Model;
use crate::remedy::Phrase;
pub(crate) use cache::{CacheSettings, CacheSize};

/// The memory that a model needs, with flash attention. llama.cpp's compute buffers are extra. They
/// depend on its build and its flags.
#[derive(Clone, Debug)]
pub(crate) struct MemoryNeeds {
    /// The bytes of all tensors, with those of the projector.
    pub weights: u64,
    /// How many of those bytes belong to routed experts, which llama.cpp can keep off the GPU.
    pub experts: u64,
    /// The projector that is loaded with the model, and the bytes of its tensors.
    pub projector: Option<(PathBuf, u64)>,
    pub purpose: FilePurpose,
    pub cache: CacheNeeds,
}

impl MemoryNeeds {
    pub(crate) fn of(model: &Model, projector: Option<&Model>, settings: CacheSettings) -> Self {
        let is_of_experts = |name: &[u8]| {
            let mut words = name.split(|&byte| byte == b'.');
            words.any(|word| word.ends_with(b"_exps") || word.ends_with(b"_chexps"))
        };
        let projector = projector.map(|file| (file.label.clone(), tensor_bytes(file, |_| true)));
        let added = projector.as_ref().map_or(0, |&(_, bytes)| bytes);
        let headers: Vec<_> = model.shards.iter().map(|shard| &shard.header).collect();
        Self {
            weights: tensor_bytes(model, |_| true).saturating_add(added),
            experts: tensor_bytes(model, is_of_experts),
            projector,
            purpose: FilePurpose::of(model),
            cache: CacheNeeds::of(&headers, settings),
        }
    }
}

fn tensor_bytes(model: &Model, is_counted: impl Fn(&[u8]) -> bool) -> u64 {
    let counted = model.placed_tensors().filter(|tensor| is_counted(tensor.entry.name()));
    counted.map(|tensor| tensor.slot.bytes()).fold(0, u64::saturating_add)
}

/// A model's cache. The keys alone decide it, so the first header of a set is enough.
#[derive(Clone, Debug)]
pub(crate) struct CacheNeeds {
    /// If the caller gave no context, this has the model's own.
    pub settings: CacheSettings,
    /// The size, or the reason why that is not known.
    pub size: Result<CacheSize, Phrase>,
}

impl CacheNeeds {
    pub(crate) fn of(headers: &[&Header], mut settings: CacheSettings) -> Self {
        use FilePurpose::{Adapter, ControlVector, ImportanceMatrix, Projector};
        let purpose = FilePurpose::of_headers(headers);
        if matches!(purpose, Projector | Adapter | ControlVector | ImportanceMatrix) {
            return Self { settings, size: Ok(CacheSize::default()) };
        }
        let keys = keys::Hyperparameters::of(headers);
        let trained = keys.as_ref().ok().and_then(|keys| keys.number("context_length").ok());
        settings.context = settings.context.or(trained);
        Self { settings, size: keys.and_then(|keys| cache::cache_size(&keys, &settings)) }
    }
}
