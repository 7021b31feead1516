//! From a model to findings: all that can be said of it beyond whether it opens.

mod compare;
pub(crate) mod data;
pub(crate) mod diff;
pub(crate) mod expect;
mod layers;
mod loader;
pub(crate) mod memory;
mod metadata;
mod purpose;
mod readable;
mod result;
mod standard_types;
pub(crate) mod structure;
mod suggestions;
pub(crate) mod values;

pub(crate) use layers::layers_and_loader;
pub(crate) use loader::{
    LanguageModels, TEMPLATE_KEY, is_template_key, lost_architecture, template_name,
};
pub(crate) use purpose::FilePurpose;
pub(crate) use readable::ContentErrors;
pub use result::{Check, CheckKind, CheckStatus};
pub(crate) use standard_types::standard_types;
pub(crate) use suggestions::{missing_key, missing_tensor, names_for_hugging_face, near_keys};

/// All that the headers show about whether llama.cpp would load the model, and run it rightly.
pub(crate) fn load_faults(model: &crate::model::Model) -> Vec<crate::Finding> {
    let [layers, loader] = layers_and_loader(model, Vec::new);
    let in_structure = structure::llama_cpp_refusals(model);
    loader.findings.into_iter().chain(layers.findings).chain(in_structure).collect()
}
