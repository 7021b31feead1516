//! Adds up the buffers that llama.cpp makes for its cache, layer by layer.

use super::architectures::{
    CacheLayout, Indexer, RecurrentLayers, RecurrentState, Sharing, SlidingWindow, WindowLayers,
    WindowLength, layout_of,
};
use super::keys::{Hyperparameters, OrUnknown};
use crate::format::{TensorType, Value};
use crate::remedy::{Flag, phrase};

/// A cache has room for a multiple of this many tokens.
const TOKEN_STEP: u64 = 256;
/// A sliding window has room for one batch too. This is llama.cpp's default `--ubatch-size`.
const BATCH: u64 = 512;

const WINDOW: &str = "attention.sliding_window";
const PATTERN: &str = "attention.sliding_window_pattern";

/// The settings of llama.cpp that the size of its cache depends on.
#[derive(Clone, Copy, Debug)]
pub(crate) struct CacheSettings {
    /// The tokens of all slots together. `None` stands for the model's own context length.
    pub context: Option<u64>,
    pub kind: TensorType,
    /// How many sequences the server works on at the same time. It is at least 1.
    pub slots: u64,
    /// Whether the slots share one buffer. Otherwise each has an equal part of the context.
    pub is_unified: bool,
}

impl CacheSettings {
    /// One sequence, in F16.
    pub fn for_context(context: Option<u64>) -> Self {
        Self { context, kind: TensorType::F16, slots: 1, is_unified: false }
    }

    /// How many tokens one slot has room for.
    pub fn tokens_per_slot(&self) -> OrUnknown<u64> {
        let context = (self.context.filter(|&tokens| tokens > 0))
            .ok_or(phrase!["the model has no context length; give one with ", Flag::Context])?;
        let all = context.checked_next_multiple_of(TOKEN_STEP).ok_or("the context is too long")?;
        Ok((all / self.buffers()).next_multiple_of(TOKEN_STEP))
    }

    fn buffers(&self) -> u64 {
        if self.is_unified { 1 } else { self.slots }
    }
}

/// The buffers in which llama.cpp keeps what it knows of earlier tokens.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct CacheSize {
    /// The keys and values of the attention layers.
    pub attention: u64,
    /// The state of the recurrent layers, which each slot has. It does not grow with the context.
    pub recurrent: u64,
    /// How much one more token adds, once any sliding window is full.
    pub per_token: u64,
}

impl CacheSize {
    /// All the buffers together.
    pub fn bytes(&self) -> u64 {
        self.attention.saturating_add(self.recurrent)
    }
}

pub(super) fn cache_size(
    keys: &Hyperparameters<'_>,
    settings: &CacheSettings,
) -> OrUnknown<CacheSize> {
    let name = Value::String(keys.architecture.as_bytes());
    let unknown = || format!("gguf does not know how llama.cpp keeps the cache of {name}");
    let layout = layout_of(keys.architecture).ok_or_else(unknown)?;
    if layout.has_no_cache {
        return Ok(CacheSize::default());
    }
    let is_encoder =
        keys.get("attention.causal").and_then(|causal| causal.as_bool()) == Some(false);
    if is_encoder && layout.recurrent.is_some() {
        return Err(unknown().into());
    }
    let (kind, tokens) = (settings.kind, settings.tokens_per_slot()?);
    let layers = Layers::of(keys, layout)?;
    if kind == TensorType::F8_E4M3 && layers.is_latent()? {
        return Err(format!("llama.cpp cannot use an {kind} cache with latent attention").into());
    }
    let (window, has_window) = layers.window()?;
    // A buffer holds a window for each slot that uses it.
    let windows = window * (settings.slots / settings.buffers());
    let window_tokens = tokens.min(windows + BATCH).next_multiple_of(TOKEN_STEP);
    let (has_attention, has_state) = layers.kinds()?;
    let (has_own_cache, has_indexer) = (layers.own_caches()?, layers.indexers()?);

    let row = |length: u64| {
        let misfit = format!(
            "llama.cpp cannot use a {kind} cache for a model whose heads have {length} values"
        );
        kind.row_bytes(length).map(u128::from).ok_or(misfit)
    };
    let is_quantized = kind.block_length() > Some(1);
    let (mut per_token, mut in_windows, mut rotations) = (0, 0, 0);
    for layer in (0..keys.all_layers).filter(|&layer| has_attention[layer]) {
        let (key, value) = layers.head_lengths(has_window[layer])?;
        let mut bytes = 0;
        if has_own_cache[layer] {
            bytes = u128::from(layers.kv_heads[layer]) * (row(key)? + row(value)?);
            if is_quantized {
                rotations += rotation_bytes(key, u64::MAX) + rotation_bytes(value, 64);
            }
        }
        if has_indexer[layer] {
            let length = keys.number("attention.indexer.key_length")?;
            bytes += row(length)?;
            // An indexer rotates its keys even if the cache is not quantized.
            rotations += rotation_bytes(length, u64::MAX);
        }
        *(if has_window[layer] { &mut in_windows } else { &mut per_token }) += bytes;
    }
    let loops = u128::from(if layout.loops { keys.number_or("num_loops", 1)? } else { 1 });
    let recurrent_layers = has_state.iter().filter(|&&has| has).count() as u128;
    let state_count = recurrent_layers * u128::from(settings.slots);
    let in_64_bits = |bytes: Option<u128>| {
        bytes
            .and_then(|bytes| u64::try_from(bytes).ok())
            .ok_or("the cache is larger than any memory")
    };
    let attention = || {
        let full = per_token.checked_mul(tokens.into())?;
        let buffer = full.checked_add(in_windows.checked_mul(window_tokens.into())?)?;
        buffer.checked_mul(settings.buffers().into())?.checked_add(rotations)?.checked_mul(loops)
    };
    Ok(CacheSize {
        attention: in_64_bits(attention())?,
        // The state is kept in F32, whatever the type of the cache is.
        recurrent: in_64_bits(layers.state_length()?.checked_mul(4 * state_count))?,
        per_token: in_64_bits(per_token.checked_mul(loops))?,
    })
}

/// A layer rotates its heads before it quantizes them, and keeps a square F32 matrix for that. The
/// side of the square is the highest power of two that divides the head, from 64 up to `longest`.
fn rotation_bytes(head_length: u64, longest: u64) -> u128 {
    if head_length == 0 || !head_length.is_multiple_of(64) {
        return 0;
    }
    4 * u128::from(longest.min(1 << head_length.trailing_zeros())).pow(2)
}

struct Layers<'k> {
    keys: &'k Hyperparameters<'k>,
    layout: CacheLayout,
    /// The layers after these predict further tokens, and get no cache in an ordinary context.
    main_layers: usize,
    heads: u64,
    kv_heads: Vec<u64>,
}

impl<'k> Layers<'k> {
    fn of(keys: &'k Hyperparameters<'k>, layout: CacheLayout) -> OrUnknown<Self> {
        let extra = keys.number_or("nextn_predict_layers", 0)? as usize;
        let skips_extra = matches!(
            layout.recurrent,
            None | Some((RecurrentLayers::ByInterval(_) | RecurrentLayers::Nemotron, _))
        );
        if extra >= keys.all_layers || extra > 0 && (!skips_extra || layout.loops) {
            return Err(keys.unusable("nextn_predict_layers"));
        }
        let heads = keys.per_layer("attention.head_count")?.unwrap_or(vec![0; keys.all_layers]);
        let kv_heads = keys.per_layer("attention.head_count_kv")?.unwrap_or(heads.clone());
        Ok(Self { keys, layout, main_layers: keys.all_layers - extra, heads: heads[0], kv_heads })
    }

    fn each(&self, flag: impl Fn(usize) -> bool) -> Vec<bool> {
        (0..self.keys.all_layers).map(flag).collect()
    }

    /// The length of the window, and which layers have it.
    fn window(&self) -> OrUnknown<(u64, Vec<bool>)> {
        let (keys, none) = (self.keys, (0, self.each(|_| false)));
        let Some(SlidingWindow { length, layers }) = self.layout.window else { return Ok(none) };
        let length = match length {
            WindowLength::Required => keys.number(WINDOW)?,
            WindowLength::Default(default) => keys.number_or(WINDOW, default)?,
            WindowLength::Optional if keys.number_or(WINDOW, 0)? > 0 => keys.number(WINDOW)?,
            WindowLength::FixedUnlessZero(fixed) if keys.number_or(WINDOW, 1)? > 0 => fixed,
            WindowLength::FixedIfAsked(fixed) if keys.number_or(WINDOW, 0)? > 0 => fixed,
            WindowLength::Exaone4 if self.main_layers == 64 => keys.number_or(WINDOW, 4096)?,
            _ => return Ok(none),
        };
        let is_listed = keys.get(PATTERN).is_some_and(|value| value.as_array().is_some());
        let has_window = match layers {
            WindowLayers::All => self.each(|_| true),
            _ if is_listed => keys.flags(PATTERN)?.unwrap_or_default(),
            WindowLayers::Listed => return Err(keys.unusable(PATTERN)),
            WindowLayers::AllButLastOf(default) => {
                let period = keys.number_or(PATTERN, default)? as usize;
                self.each(|layer| period == 0 || layer % period < period - 1)
            }
            WindowLayers::AllButFirstOf(default) => {
                let period = keys.number_or(PATTERN, default)? as usize;
                self.each(|layer| period == 0 || layer % period != 0)
            }
        };
        Ok((length, has_window))
    }

    /// Which layers have attention, and which have a recurrent state.
    fn kinds(&self) -> OrUnknown<(Vec<bool>, Vec<bool>)> {
        let (keys, is_main) = (self.keys, |layer: usize| layer < self.main_layers);
        let lacks_heads = |layer: usize| self.kv_heads[layer] == 0;
        Ok(match self.layout.recurrent.map(|(layers, _)| layers) {
            None => (self.each(is_main), self.each(|_| false)),
            Some(RecurrentLayers::Only) => (self.each(|_| false), self.each(|_| true)),
            Some(RecurrentLayers::BesideAttention) => (self.each(|_| true), self.each(|_| true)),
            Some(RecurrentLayers::WithoutKvHeads) => {
                (self.each(|layer| !lacks_heads(layer)), self.each(lacks_heads))
            }
            Some(RecurrentLayers::Nemotron) => {
                let lengths =
                    keys.per_layer("feed_forward_length")?.unwrap_or(vec![0; keys.all_layers]);
                let has_state =
                    self.each(|layer| is_main(layer) && lacks_heads(layer) && lengths[layer] == 0);
                (self.each(|layer| !has_state[layer] && lengths[layer] == 0), has_state)
            }
            Some(RecurrentLayers::ByInterval(default)) => {
                let is_recurrent = match keys.flags("attention.recurrent_layers")? {
                    Some(listed) => listed,
                    None => {
                        let period = keys.number_or("full_attention_interval", default)? as usize;
                        self.each(|layer| !(layer + 1).is_multiple_of(period))
                    }
                };
                let main_layers_with =
                    |state| self.each(|layer| is_main(layer) && is_recurrent[layer] == state);
                (main_layers_with(false), main_layers_with(true))
            }
        })
    }

    fn own_caches(&self) -> OrUnknown<Vec<bool>> {
        let keys = self.keys;
        Ok(match self.layout.sharing {
            None => self.each(|_| true),
            Some(Sharing::FromLayer(first)) => self.each(|layer| layer < first),
            Some(Sharing::LastLayers) => {
                let shared = keys.number_or("attention.shared_kv_layers", 0)? as usize;
                self.each(|layer| layer + shared < keys.all_layers)
            }
            Some(Sharing::Mapped) => match keys.per_layer("attention.kv_source_map")? {
                Some(sources) => self.each(|layer| sources[layer] == layer as u64),
                None => self.each(|_| true),
            },
        })
    }

    fn indexers(&self) -> OrUnknown<Vec<bool>> {
        const TYPES: &str = "attention.indexer.types";
        /// llama.cpp knows GLM-5.2 by its context length, and has a list for this many of its layers.
        const GLM_5_2: (u64, usize) = (1 << 20, 78);
        let (keys, Some(indexer)) = (self.keys, self.layout.indexer) else {
            return Ok(self.each(|_| false));
        };
        if !self.is_latent()? {
            return Err(keys.unusable("attention.key_length_mla"));
        }
        let listed = if indexer == Indexer::InEveryLayer { None } else { keys.flags(TYPES)? };
        match listed {
            Some(listed) => Ok(listed),
            None if indexer != Indexer::Glm || keys.number("context_length")? < GLM_5_2.0 => {
                Ok(self.each(|_| true))
            }
            None if self.main_layers <= GLM_5_2.1 => {
                Ok(self.each(|layer| layer < 2 || layer % 4 == 2))
            }
            None => Err(keys.unusable(TYPES)),
        }
    }

    fn is_latent(&self) -> OrUnknown<bool> {
        Ok(self.layout.may_be_latent && self.keys.number_or("attention.key_length_mla", 0)? > 0)
    }

    /// The length of one head's key and of its value.
    fn head_lengths(&self, has_window: bool) -> OrUnknown<(u64, u64)> {
        let keys = self.keys;
        // With no heads in the first layer, llama.cpp reads these keys for only one architecture.
        if self.heads == 0 && keys.architecture != "plamo2" {
            return Err(keys.unusable("attention.head_count"));
        }
        let length = |name: &str| {
            let default = keys.number("embedding_length")?.checked_div(self.heads);
            let full = match default {
                Some(default) => keys.number_or(name, default)?,
                None => keys.number(name)?,
            };
            if has_window { keys.number_or(&format!("{name}_swa"), full) } else { Ok(full) }
        };
        let value = if self.is_latent()? { 0 } else { length("attention.value_length")? };
        Ok((length("attention.key_length")?, value))
    }

    /// How many numbers one recurrent layer keeps: the inputs of its convolution, and its state.
    fn state_length(&self) -> OrUnknown<u128> {
        let Some((_, state)) = self.layout.recurrent else { return Ok(0) };
        let number = |name| self.keys.number(name).map(u128::from);
        let earlier_inputs = |name| OrUnknown::Ok(number(name)?.saturating_sub(1));
        let (heads, embedding) = (u128::from(self.heads), number("embedding_length")?);
        Ok(match state {
            RecurrentState::Mamba => {
                let (inner, state) = (number("ssm.inner_size")?, number("ssm.state_size")?);
                // The first Mamba has no groups, whatever its keys say.
                let has_groups = !["mamba", "jamba"].contains(&self.keys.architecture);
                let groups = if has_groups { number("ssm.group_count")? } else { 0 };
                earlier_inputs("ssm.conv_kernel")? * (inner + 2 * groups * state) + inner * state
            }
            RecurrentState::ShortConvolution => embedding * earlier_inputs("shortconv.l_cache")?,
            RecurrentState::KimiDelta => {
                let length = number("kda.head_dim")?;
                heads * length * (3 * earlier_inputs("ssm.conv_kernel")? + length)
            }
            RecurrentState::Lightning => heads * u128::from(self.head_lengths(false)?.0).pow(2),
            RecurrentState::Rwkv => {
                let shifts = u128::from(self.keys.number_or("token_shift_count", 2)?);
                embedding * (shifts + number("wkv.head_size")?)
            }
            RecurrentState::Zaya => {
                let ((key, value), kv_heads) =
                    (self.head_lengths(false)?, u128::from(self.kv_heads[0]));
                2 * earlier_inputs("ssm.conv_kernel")? * (heads + kv_heads) * u128::from(key)
                    + kv_heads * u128::from(value) / 2
            }
        })
    }
}
