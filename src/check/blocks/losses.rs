//! Tensors without which llama.cpp would still load a model, and then compute something else.

use super::groups::Group;
use crate::check::loader::{Loader, Rules};
use crate::check::metadata::ModelFacts;
use crate::check::purpose::FilePurpose;
use crate::display::Escaped;
use crate::model::Model;
use crate::{Code, Finding};

const OUTPUT: &str = "output.weight";
const EMBEDDING: &str = "token_embd.weight";

/// The errors for tensors that are dropped or renamed away. The loader check finds those that
/// llama.cpp requires. `output_equals_embedding` says that the first is a plain copy of the second.
pub(crate) fn objections_to_losing(
    model: &Model,
    tensor_names: &[&[u8]],
    output_equals_embedding: bool,
) -> Vec<Finding> {
    if tensor_names.is_empty() || FilePurpose::of(model) != FilePurpose::LanguageModel {
        return Vec::new();
    }
    let facts = ModelFacts::of(model);
    let rules = Rules::of(facts.architecture);
    let loader = rules.as_ref().map(|rules| Loader::new(&facts, rules));
    let is_mtp = Group::Mtp.in_model(model);
    let is_missed_in_silence = |name: &&str| match &loader {
        Some(loader) => loader.is_optional(name) && !is_mtp(name.as_bytes()),
        // Nearly every architecture can do without its output.
        None => *name == OUTPUT && facts.tensor(EMBEDDING).is_some(),
    };
    let names = tensor_names.iter().filter_map(|name| str::from_utf8(name).ok());
    let (output, others): (Vec<_>, Vec<_>) =
        names.filter(is_missed_in_silence).partition(|&name| name == OUTPUT);

    let architecture = Escaped::name(facts.architecture.as_bytes());
    let objection = |name: &str| {
        let shown = Escaped::name(name.as_bytes());
        let message = format!("{architecture} would give wrong results without {shown}");
        Finding::error(Code::WouldNotLoad, message).in_file(&model.label).in_tensor(name.as_bytes())
    };
    let mut findings = Vec::new();
    if !output.is_empty() && !output_equals_embedding {
        let finding = objection(OUTPUT)
            .detail(format!("llama.cpp would use {EMBEDDING} in its place, and the two differ."))
            .detail("Keep it, or replace it with a smaller one from another quantization.");
        findings.push(finding);
    }
    if let Some((first, rest)) = others.split_first() {
        let finding = objection(first)
            .and_more(rest.len() as u64)
            .detail("llama.cpp uses such a tensor if it is there, and says nothing if it is not.")
            .detail("Keep it, replace it from another model, or drop its whole block.");
        findings.push(finding);
    }
    findings
}
