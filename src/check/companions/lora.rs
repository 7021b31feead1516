//! Whether each pair of a LoRA adapter has a weight of its shape in the model.

use super::outcome::{Outcome, differs};
use crate::Finding;
use crate::check::loader::adapter::{Pair, dim};
use crate::check::metadata::ModelFacts;
use crate::display::{Count, Escaped};
use crate::format::Tensor;

const ANOTHER_BASE: &str =
    "this adapter was made for another model; its model card should name that one";

pub(super) fn fit(model: &ModelFacts<'_>, adapter: &ModelFacts<'_>) -> Outcome {
    let refusal = |finding: Finding| finding.hint(ANOTHER_BASE).refused_by_llama_cpp();
    if adapter.architecture != model.architecture {
        let [theirs, ours] = [adapter, model].map(|file| match file.architecture {
            "" => "no architecture".into(),
            name => format!("the architecture {}", Escaped::name(name.as_bytes())),
        });
        let finding = differs(adapter, format!("has {theirs}"), model, format!("has {ours}"));
        return Outcome::misfit(refusal(finding));
    }
    let findings = [absent(model, adapter), misshapen(model, adapter)];
    let count = Count::from(Pair::all_of(adapter.model).count()).of("weight");
    Outcome {
        findings: findings
            .into_iter()
            .flatten()
            .map(refusal)
            .chain(rotated(model, adapter))
            .collect(),
        passed: format!("fits as a LoRA adapter, with the shapes of {count}"),
    }
}

fn absent(model: &ModelFacts<'_>, adapter: &ModelFacts<'_>) -> Option<Finding> {
    let mut pairs = Pair::all_of(adapter.model).filter(|it| model.model.tensor(it.name).is_none());
    let pair = pairs.next()?;
    let changes = format!("changes {}", Escaped::name(pair.name));
    let mut finding = differs(adapter, changes, model, "has no such tensor").in_tensor(pair.name);
    if pair.name == b"output.weight" {
        finding = finding.detail("the model uses token_embd.weight for its output too");
    }
    Some(finding.and_more(pairs.count() as u64))
}

fn misshapen(model: &ModelFacts<'_>, adapter: &ModelFacts<'_>) -> Option<Finding> {
    let mut misfits = Pair::all_of(adapter.model).filter_map(|pair| {
        let weight = model.model.tensor(pair.name)?.entry;
        let shape = other_shape(&pair, &weight)?;
        Some((pair, shape, Vec::from_iter(weight.dims())))
    });
    let (pair, theirs, ours) = misfits.next()?;
    let expects = format!("expects {} with shape {theirs:?}", Escaped::name(pair.name));
    let finding = differs(adapter, expects, model, format!("has it with shape {ours:?}"));
    Some(finding.in_tensor(pair.name).detail(pair.describe()).and_more(misfits.count() as u64))
}

/// The shape that the pair is for, if that is not the weight's.
fn other_shape(pair: &Pair<'_>, weight: &Tensor<'_>) -> Option<Vec<u64>> {
    let mut shape = pair.shape().to_vec();
    // llama.cpp loads a pair with too few experts, and crashes when it picks one that is not there.
    if pair.name.ends_with(b"_exps.weight") {
        shape.push(dim(&pair.a, 2).min(dim(&pair.b, 2)));
    }
    shape.iter().enumerate().any(|(index, &size)| size != dim(weight, index)).then_some(shape)
}

/// llama.cpp cannot add to a table whose rows are stored after a Hadamard rotation.
fn rotated(model: &ModelFacts<'_>, adapter: &ModelFacts<'_>) -> Option<Finding> {
    let tables = model.value("prism.hadamard.inverse_weight_names")?.as_array()?;
    let is_changed =
        |name: &&[u8]| adapter.model.tensor(&[name, &b".lora_a"[..]].concat()).is_some();
    let name = tables.iter().filter_map(|name| name.as_bytes()).find(is_changed)?;
    let changes = format!("changes {}", Escaped::name(name));
    let finding = differs(adapter, changes, model, "stores that tensor in a rotated form");
    Some(
        finding
            .in_tensor(name)
            .hint("use another quantization of the model")
            .refused_by_llama_cpp(),
    )
}
