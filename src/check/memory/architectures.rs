//! What kind of cache llama.cpp gives each architecture. `scripts/loader-rules memory` checks this table.
//!
//! Only what is listed gets a figure. A new architecture often has a cache of a new kind.

/// Every layer of these keeps the keys and values of every token.
const PLAIN: &str = "\
    arcee arctic baichuan bailingmoe bailingmoe2 bloom chatglm codeshell cogvlm command-r dbrx \
    deci deepseek dots1 ernie4_5 ernie4_5-moe exaone falcon gemma glm4 glm4moe gpt2 gptneox \
    granite granitemoe grok grovemoe hrm_text hunyuan-dense hunyuan-moe hunyuan_vl hy_v3 \
    internlm2 jais jais2 k2-horizon llama maincoder minicpm minicpm3 minimax-m2 mistral3 moshi \
    mpt nemotron olmo olmoe openelm orion paddleocr pangu-embedded phi2 phi3 phimoe plamo \
    pockettts qwen qwen2 qwen2moe qwen2vl qwen3 qwen3moe qwen3tts qwen3vl qwen3vlmoe refact \
    seed_oss smollm3 stablelm starcoder starcoder2 talkie xverse";

/// These read a whole text at once, and keep nothing.
const WITHOUT_CACHE: &str = "\
    bert dream eurobert gemma-embedding jina-bert-v2 jina-bert-v3 llada llada-moe modern-bert neo-bert \
    nomic-bert nomic-bert-moe rnd1";

#[derive(Clone, Copy, Default)]
pub(super) struct CacheLayout {
    pub has_no_cache: bool,
    pub window: Option<SlidingWindow>,
    pub recurrent: Option<(RecurrentLayers, RecurrentState)>,
    /// Whether `attention.key_length_mla` makes it keep only a latent key, and no value.
    pub may_be_latent: bool,
    pub indexer: Option<Indexer>,
    pub sharing: Option<Sharing>,
    /// Whether `num_loops` says how often the layers are run. Each run has its own cache.
    pub loops: bool,
}

/// Some layers keep only the last tokens.
#[derive(Clone, Copy)]
pub(super) struct SlidingWindow {
    pub length: WindowLength,
    pub layers: WindowLayers,
}

#[derive(Clone, Copy)]
pub(super) enum WindowLength {
    /// `attention.sliding_window` must give it.
    Required,
    /// Without that key, or with 0, there is no window.
    Optional,
    /// That key gives it, and this is the default.
    Default(u64),
    /// It is always this. Only a key of 0 turns the window off.
    FixedUnlessZero(u64),
    /// It is always this, but only a key above 0 turns the window on.
    FixedIfAsked(u64),
    /// Only the model with 64 layers has a window, of 4,096 tokens by default.
    Exaone4,
}

#[derive(Clone, Copy)]
pub(super) enum WindowLayers {
    /// The array `attention.sliding_window_pattern` must say which.
    Listed,
    /// That key may list them, or give another period. The last layer of each period has no window.
    AllButLastOf(u64),
    /// The same, but the first layer of each period has none.
    AllButFirstOf(u64),
    All,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum RecurrentLayers {
    /// The model has no attention.
    Only,
    /// Every layer has both a state and attention.
    BesideAttention,
    WithoutKvHeads,
    /// Like `WithoutKvHeads`, but a layer that has a feed-forward length has no cache at all.
    Nemotron,
    /// `attention.recurrent_layers` lists them, or else `full_attention_interval` gives a period,
    /// which has this default.
    ByInterval(u64),
}

/// The kind of state that a recurrent layer has.
#[derive(Clone, Copy)]
pub(super) enum RecurrentState {
    Mamba,
    ShortConvolution,
    KimiDelta,
    Lightning,
    Rwkv,
    Zaya,
}

/// Sparse attention keeps one more key for each token, in some of the layers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Indexer {
    InEveryLayer,
    /// `attention.indexer.types` may list them.
    InListedLayers,
    /// The same, but from GLM-5.2 on, the default is not every layer.
    Glm,
}

/// Some layers read the cache of an earlier one.
#[derive(Clone, Copy)]
pub(super) enum Sharing {
    FromLayer(usize),
    /// `attention.shared_kv_layers` counts the last layers, which have no cache.
    LastLayers,
    /// `attention.kv_source_map` gives the layer whose cache each layer reads.
    Mapped,
}

pub(super) fn layout_of(architecture: &str) -> Option<CacheLayout> {
    use RecurrentLayers::{BesideAttention, ByInterval, Nemotron, Only, WithoutKvHeads};
    use WindowLayers::{All, AllButFirstOf, AllButLastOf, Listed};
    use WindowLength::{Exaone4, FixedIfAsked, FixedUnlessZero, Optional, Required};

    let plain = CacheLayout::default();
    let window =
        |length, layers| CacheLayout { window: Some(SlidingWindow { length, layers }), ..plain };
    let recurrent = |layers, state| CacheLayout { recurrent: Some((layers, state)), ..plain };
    let latent = CacheLayout { may_be_latent: true, ..plain };
    let convolutions = Some((WithoutKvHeads, RecurrentState::ShortConvolution));
    let is_in = |list: &str| list.split(' ').any(|name| name == architecture);
    Some(match architecture {
        _ if is_in(PLAIN) => plain,
        _ if is_in(WITHOUT_CACHE) => CacheLayout { has_no_cache: true, ..plain },
        "nanbeige" => CacheLayout { loops: true, ..plain },

        "afmoe" | "mellum" | "olmo2" => window(Optional, AllButLastOf(4)),
        "beam" | "domynedge" | "flint" | "granite_swa" | "kolibri1" | "maion-coder" | "maple"
        | "mimo2" | "muse-spark" | "spark2_5" | "step35" => window(Required, Listed),
        "cohere2" | "exaone-moe" | "limite" | "muse-glimmer" => window(Required, AllButLastOf(4)),
        "cohere2moe" => window(Required, AllButFirstOf(4)),
        "exaone4" => window(Exaone4, AllButLastOf(4)),
        "gemma2" => window(WindowLength::Default(4096), AllButLastOf(2)),
        "gemma3" => window(Optional, AllButLastOf(6)),
        "gemma3n" => CacheLayout {
            sharing: Some(Sharing::FromLayer(20)),
            ..window(Required, AllButLastOf(5))
        },
        "gemma4" => CacheLayout { sharing: Some(Sharing::LastLayers), ..window(Required, Listed) },
        "gpt-oss" => window(Required, AllButLastOf(2)),
        "laguna" => window(Optional, AllButFirstOf(4)),
        "llama4" => window(FixedUnlessZero(8192), AllButLastOf(4)),
        "plamo3" => window(Optional, AllButLastOf(8)),
        "ricursive" => window(Required, AllButLastOf(5)),
        "smallthinker" => window(FixedIfAsked(4096), AllButFirstOf(4)),

        "deepseek2" | "mistral4" | "xing4_0" => latent,
        "deepseek32" => CacheLayout { indexer: Some(Indexer::InEveryLayer), ..latent },
        "glm-dsa" => CacheLayout { indexer: Some(Indexer::Glm), ..latent },
        "mistral-large4" => CacheLayout {
            indexer: Some(Indexer::InListedLayers),
            sharing: Some(Sharing::Mapped),
            ..latent
        },

        "mamba" | "mamba2" => recurrent(Only, RecurrentState::Mamba),
        "arwkv7" | "rwkv6" | "rwkv6qwen2" | "rwkv7" => recurrent(Only, RecurrentState::Rwkv),
        "falcon-h1" => recurrent(BesideAttention, RecurrentState::Mamba),
        "zaya1" => recurrent(BesideAttention, RecurrentState::Zaya),
        "granitehybrid" | "jamba" | "metis16" | "plamo2" => {
            recurrent(WithoutKvHeads, RecurrentState::Mamba)
        }
        "nemotron_h" | "nemotron_h_moe" => recurrent(Nemotron, RecurrentState::Mamba),
        "clover_moe" | "qwen35" | "qwen35moe" | "qwen3next" | "zonos3" => {
            recurrent(ByInterval(4), RecurrentState::Mamba)
        }
        "minimax-01" => recurrent(ByInterval(8), RecurrentState::Lightning),
        "lfm2" => CacheLayout { recurrent: convolutions, ..window(Optional, All) },
        "lfm2moe" => CacheLayout { recurrent: convolutions, ..plain },
        "lfm3" => CacheLayout { recurrent: convolutions, ..window(Required, Listed) },
        "bailingmoe3" | "kimi-k3" | "kimi-linear" => CacheLayout {
            may_be_latent: true,
            ..recurrent(WithoutKvHeads, RecurrentState::KimiDelta)
        },
        _ => return None,
    })
}
