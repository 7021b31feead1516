//! The checks that need only headers, together, for a verb that has to warn before its work.

use super::layers::layers_and_loader;
use super::structure;
use crate::Finding;
use crate::model::Model;

/// All that the headers show about whether llama.cpp would load the model, and run it rightly.
pub(crate) fn load_faults(model: &Model) -> Vec<Finding> {
    let [layers, loader] = layers_and_loader(model, Vec::new);
    let in_structure = structure::llama_cpp_refusals(model);
    loader.findings.into_iter().chain(layers.findings).chain(in_structure).collect()
}
