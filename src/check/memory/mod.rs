//! How much memory llama.cpp needs for a model's weights and for its cache.

mod architectures;
mod cache;

use crate::format::TensorType;
use crate::model::Model;
use crate::remedy::Phrase;
pub(crate) use cache::CacheSize;

/// The memory that a model needs for one sequence, with flash attention. llama.cpp's compute buffers
/// are extra. They depend on its build and its flags.
#[derive(Clone, Debug)]
pub(crate) struct MemoryNeeds {
    /// The bytes of all tensors.
    pub weights: u64,
    /// How many of those bytes belong to routed experts, which llama.cpp can keep off the GPU.
    pub experts: u64,
    /// The number of tokens that the cache is for, if the caller or the model gives one.
    pub context: Option<u64>,
    /// The size of the cache, or the reason why that is not known.
    pub cache: Result<CacheSize, Phrase>,
}

impl MemoryNeeds {
    pub(crate) fn of(model: &Model, context: Option<u64>, cache_type: TensorType) -> Self {
        let (mut weights, mut experts) = (0_u64, 0_u64);
        for tensor in model.placed_tensors() {
            weights = weights.saturating_add(tensor.slot.bytes());
            let mut words = tensor.entry.name().split(|&byte| byte == b'.');
            if words.any(|word| word.ends_with(b"_exps") || word.ends_with(b"_chexps")) {
                experts = experts.saturating_add(tensor.slot.bytes());
            }
        }
        let keys = cache::Hyperparameters::of(model);
        let trained = keys.as_ref().ok().and_then(|keys| keys.number("context_length").ok());
        let context = context.or(trained);
        let cache = keys.and_then(|keys| cache::cache_size(&keys, context, cache_type));
        Self { weights, experts, context, cache }
    }
}
