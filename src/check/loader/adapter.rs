//! Would llama.cpp load this LoRA adapter, if it were given the right model?

use super::findings::{refusal, warning, with_edit};
use super::keys::wrong_type;
use super::one_file::refuse_shards;
use super::rules::architectures;
use crate::check::metadata::ModelFacts;
use crate::display::Escaped;
use crate::format::Tensor;
use crate::model::Model;
use crate::{Code, Finding};

const A: &[u8] = b".lora_a";
const B: &[u8] = b".lora_b";

/// The two tensors that together change one weight of the model.
pub(in crate::check) struct Pair<'m> {
    /// The name of that weight.
    pub name: &'m [u8],
    pub a: Tensor<'m>,
    pub b: Tensor<'m>,
}

impl<'m> Pair<'m> {
    /// The whole pairs of an adapter, in the order of its file.
    pub fn all_of(adapter: &'m Model) -> impl Iterator<Item = Self> {
        adapter.tensors().filter_map(|a| {
            let name = a.name().strip_suffix(A)?;
            Some(Self { name, a, b: adapter.tensor(&[name, B].concat())?.entry })
        })
    }

    /// The embedding is a table to look rows up in, so its `a` is stored the other way round.
    fn is_embedding(&self) -> bool {
        self.name.ends_with(b"token_embd.weight")
    }

    /// The first two dims of the weight that it is for.
    pub fn shape(&self) -> [u64; 2] {
        if self.is_embedding() {
            [dim(&self.b, 1), dim(&self.a, 1)]
        } else {
            [dim(&self.a, 0), dim(&self.b, 1)]
        }
    }

    fn has_one_rank(&self) -> bool {
        dim(&self.a, if self.is_embedding() { 0 } else { 1 }) == dim(&self.b, 0)
    }

    pub fn describe(&self) -> String {
        let [a, b] = [self.a, self.b].map(|half| Vec::from_iter(half.dims()));
        format!("its lora_a has shape {a:?}, and its lora_b has shape {b:?}")
    }
}

/// To ggml, a dim that is absent is 1.
pub(in crate::check) fn dim(tensor: &Tensor<'_>, index: usize) -> u64 {
    tensor.dims().nth(index).unwrap_or(1)
}

/// Adapters for diffusion models are GGUF files too, and follow the rules of other programs.
pub(super) fn is_for_llama_cpp(adapter: &ModelFacts<'_>) -> bool {
    let has_its_keys =
        adapter.text("general.type") == "adapter" || adapter.value("adapter.type").is_some();
    has_its_keys && architectures().any(|known| known == adapter.architecture)
}

/// The reasons for which llama.cpp would refuse the adapter with any model.
pub(in crate::check) fn faults(adapter: &Model) -> Vec<Finding> {
    let mut findings = Vec::from_iter(refuse_shards(adapter));
    findings.extend(check_kind(adapter));
    // Tensors of another kind of adapter would only repeat that it is no LoRA.
    if findings.iter().all(|finding| finding.code == Code::LlamaIncompatible) {
        findings.extend(check_settings(adapter));
        findings.extend(check_tensors(adapter));
    }
    findings
}

fn check_kind(adapter: &Model) -> Vec<Finding> {
    let is_lora = Pair::all_of(adapter).next().is_some();
    let wrong = [("general.type", "adapter"), ("adapter.type", "lora")]
        .into_iter()
        .filter(|(key, needed)| adapter.get(key).and_then(|value| value.as_str()) != Some(needed));
    let settings = wrong.clone().filter(|_| is_lora);
    let settings = Vec::from_iter(settings.map(|(key, text)| format!("{key}:string={text}")));
    let describe = |(key, needed)| {
        let (code, has) = match adapter.get(key) {
            None => (Code::KeyMissing, format!("lacks the key {key}")),
            Some(value) => (Code::KeyValue, format!("has {key} = {value}")),
        };
        let predicate = format!("{has}, but llama.cpp needs \"{needed}\" there");
        with_edit(refusal(adapter, code, predicate), adapter, &settings)
    };
    wrong.map(describe).collect()
}

fn check_settings(adapter: &Model) -> Vec<Finding> {
    const ALPHA: &str = "adapter.lora.alpha";
    const INVOCATION: &str = "adapter.alora.invocation_tokens";
    let mut findings = Vec::new();
    if let Some(value) = adapter.get(ALPHA).filter(|value| value.value_type().name() != "f32") {
        findings.push(wrong_type(adapter, ALPHA, value, &["f32"], &[]));
    }
    if let Some(value) = adapter.get(INVOCATION)
        && value.as_array().is_none_or(|array| array.item_type().name() != "u32")
    {
        findings.push(wrong_type(adapter, INVOCATION, value, &[], &["u32"]));
    }
    findings
}

fn check_tensors(adapter: &Model) -> Vec<Finding> {
    let names = || adapter.tensors().map(|tensor| tensor.name());
    let mut findings = Vec::new();

    // llama.cpp passes over the weights of norms.
    let mut unused =
        names().filter(|n| ![A, B, b"_norm.weight"].iter().any(|end| n.ends_with(end)));
    if let Some(name) = unused.next() {
        let predicate = format!("has {}, which is not half of a LoRA pair", Escaped::name(name));
        let finding = refusal(adapter, Code::TensorUnused, predicate)
            .detail("llama.cpp takes only names that end in .lora_a or .lora_b");
        findings.push(finding.in_tensor(name).and_more(unused.count() as u64));
    }

    let other_half = |name: &[u8]| {
        let with = |own, other| Some([name.strip_suffix(own)?, other].concat());
        with(A, B).or_else(|| with(B, A))
    };
    let mut missing = names().filter_map(other_half).filter(|name| adapter.tensor(name).is_none());
    if let Some(name) = missing.next() {
        let predicate =
            format!("lacks {}, though the other half of its pair is there", Escaped::name(&name));
        let finding = refusal(adapter, Code::TensorMissing, predicate).in_tensor(&name);
        findings.push(finding.and_more(missing.count() as u64));
    }

    let mut unequal = Pair::all_of(adapter).filter(|pair| !pair.has_one_rank());
    if let Some(pair) = unequal.next() {
        let name = Escaped::name(pair.name);
        let predicate = format!("has a pair for {name} whose halves do not fit each other");
        let finding = refusal(adapter, Code::ShapeMismatch, predicate).detail(pair.describe());
        findings.push(finding.in_tensor(pair.a.name()).and_more(unequal.count() as u64));
    }

    if findings.is_empty() && Pair::all_of(adapter).next().is_none() {
        let predicate = "has no LoRA tensors, so it changes nothing";
        findings.push(warning(adapter, Code::TensorMissing, predicate));
    }
    findings
}
