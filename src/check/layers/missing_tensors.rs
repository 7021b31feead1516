//! Tensors that are missing by comparison with their neighbours. Blocks may differ for reasons that
//! no table knows, so these are only warnings.

use std::collections::BTreeMap;

use crate::check::metadata::{Blocks, Completeness, ModelFacts};
use crate::check::result::Shortlist;
use crate::display::{Count, Escaped};
use crate::format::Value;
use crate::{Code, Finding};

struct Block<'a> {
    metadata: &'a ModelFacts<'a>,
    number: u64,
    declared: u64,
    names: &'a [&'a str],
}

impl Block<'_> {
    fn has(&self, test: impl Fn(&str) -> bool) -> bool {
        self.names.iter().any(|name| test(name))
    }

    fn has_any(&self, starts: &[&str]) -> bool {
        self.has(|name| starts.iter().any(|start| name.starts_with(start)))
    }

    fn is_among_last(&self, key: &str) -> bool {
        self.metadata
            .number(key)
            .is_some_and(|last| self.number >= self.declared.saturating_sub(last))
    }

    /// Blocks are alike if all of this is the same.
    fn kind(&self, is_hybrid: bool) -> [bool; 5] {
        let has_part =
            |start: &str| self.has(|name| name.starts_with(start) && !name.contains("norm"));
        [
            self.is_among_last(".nextn_predict_layers"),
            self.has(|name| name.contains("_exps.") || name.starts_with("ffn_gate_inp.")),
            self.has_any(&["ssm_", "shortconv."]),
            is_hybrid && has_part("attn_"),
            is_hybrid && has_part("ffn_"),
        ]
    }
}

/// How a tensor's name starts, and when a block may lack it.
type Exemption = (&'static [&'static str], fn(&Block<'_>) -> bool);

const EXEMPTIONS: &[Exemption] = &[
    (&["attn_q.", "attn_k.", "attn_v."], |block| block.has_any(&["attn_qkv."])),
    (&["attn_qkv."], |block| block.has_any(&["attn_q."])),
    (&["ffn_gate_exps.", "ffn_up_exps."], |block| block.has_any(&["ffn_gate_up_exps."])),
    (&["ffn_gate_up_exps."], |block| block.has_any(&["ffn_up_exps."])),
    (&["attn_k.", "attn_k_norm.", "attn_v."], |block| {
        block.is_among_last(".attention.shared_kv_layers")
    }),
    (&["indexer."], reuses_an_earlier_indexer),
    (&["attn_norm."], |block| block.number == 0 && block.metadata.architecture == "modern-bert"),
    (&["time_mix_v0.", "time_mix_v1.", "time_mix_v2."], |block| block.number == 0),
    // A deci block with no KV heads has only a linear layer where its attention would be.
    (&["attn_q.", "attn_k.", "attn_v."], |block| {
        block.metadata.number_in_block(".attention.head_count_kv", block.number) == Some(0)
    }),
];

fn reuses_an_earlier_indexer(block: &Block<'_>) -> bool {
    let metadata = block.metadata;
    match metadata.number_in_block(".attention.indexer.types", block.number) {
        Some(own) => own == 0,
        None => {
            let is_long = metadata.number(".context_length") >= Some(1 << 20);
            metadata.architecture == "glm-dsa"
                && is_long
                && block.number > 2
                && block.number % 4 != 2
        }
    }
}

fn is_exempt(block: &Block<'_>, name: &str) -> bool {
    // Scales come and go with each tensor's quantization.
    name.ends_with("scale")
        || EXEMPTIONS.iter().any(|(starts, applies)| {
            starts.iter().any(|start| name.starts_with(start)) && applies(block)
        })
}

/// Whether attention, recurrent and feed-forward-only blocks mix.
fn is_hybrid(metadata: &ModelFacts<'_>) -> bool {
    let own = metadata.key(".");
    metadata.model.keys().iter().any(|key| {
        let Some(name) = key.name().strip_prefix(own.as_bytes()) else { return false };
        let sizes_a_block =
            name.starts_with(b"attention.head_count") || name == b"feed_forward_length";
        let has_zeros = match key.value() {
            Value::Array(sizes) if sizes_a_block => sizes.iter().any(|n| n.as_integer() == Some(0)),
            _ => false,
        };
        name.starts_with(b"ssm.") || name == b"full_attention_interval" || has_zeros
    })
}

pub(super) fn check_blocks(
    metadata: &ModelFacts<'_>,
    prefix: &str,
    blocks: &Blocks<'_>,
    declared: u64,
    result: &mut Completeness,
) {
    let is_hybrid = is_hybrid(metadata);
    let mut kinds = BTreeMap::<_, Vec<Block<'_>>>::new();
    // llama.cpp takes up to 512 blocks; far beyond that, this would only take long.
    for (&number, names) in blocks.range(..declared).take(4096) {
        let block = Block { metadata, number, declared, names };
        kinds.entry(block.kind(is_hybrid)).or_default().push(block);
    }
    let mut missing = Shortlist::default();
    for alike in kinds.values() {
        let mut holders = BTreeMap::<&str, usize>::new();
        alike
            .iter()
            .flat_map(|block| block.names)
            .for_each(|name| *holders.entry(name).or_default() += 1);
        for (name, holders) in holders.into_iter().filter(|&(_, holders)| holders >= 2) {
            let mut lacking = alike
                .iter()
                .filter(|b| b.names.binary_search(&name).is_err() && !is_exempt(b, name));
            if let (Some(block), None) = (lacking.next(), lacking.next()) {
                let others =
                    format!("the {} other blocks of its kind have one", Count::from(holders));
                missing.add(lacks(metadata, &format!("{prefix}{}.{name}", block.number), &others));
            }
        }
    }
    result.findings.extend(missing.take("more tensor"));
}

/// Tensors that only make sense together.
const PAIRS: [[&str; 2]; 2] = [[".lora_a", ".lora_b"], [".in_sum2", ".counts"]];

pub(super) fn check_pairs(metadata: &ModelFacts<'_>, result: &mut Completeness) {
    let partner_of = |name: &str| {
        let mut both_ways = PAIRS.iter().flat_map(|&[a, b]| [(a, b), (b, a)]);
        both_ways.find_map(|(own, other)| Some(format!("{}{other}", name.strip_suffix(own)?)))
    };
    let (mut missing, mut has_pairs) = (Shortlist::default(), false);
    for partner in metadata.tensor_names().filter_map(partner_of) {
        has_pairs = true;
        if metadata.tensor(&partner).is_none() {
            missing.add(lacks(metadata, &partner, "the other half of its pair is there"));
        }
    }
    result.findings.extend(missing.take("more tensor"));
    if has_pairs {
        result.checked.push("tensors come in pairs".into());
    }
}

pub(super) fn lacks(metadata: &ModelFacts<'_>, name: &str, though: &str) -> Finding {
    let predicate = format!("lacks {}, though {though}", Escaped::name(name.as_bytes()));
    metadata.fault_in(name, Code::TensorMissing, predicate).into_warning()
}
