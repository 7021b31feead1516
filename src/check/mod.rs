//! From a model to findings: all that can be said of it beyond whether it opens.

pub(crate) mod blocks;
pub(crate) mod chat;
pub(crate) mod companions;
mod compare;
pub(crate) mod data;
pub(crate) mod diff;
pub(crate) mod expect;
mod layers;
mod load_faults;
mod loader;
pub(crate) mod memory;
mod metadata;
mod purpose;
mod readable;
mod result;
pub(crate) mod runtime;
mod standard_types;
pub(crate) mod structure;
mod suggestions;
pub(crate) mod tokenizer;
pub(crate) mod values;

pub(crate) use chat::{TEMPLATE_KEY, is_template_key, template_name};
pub(crate) use layers::layers_and_loader;
pub(crate) use load_faults::{correct_loader_line, load_faults};
pub(crate) use loader::{LanguageModels, lost_architecture};
pub(crate) use purpose::FilePurpose;
pub(crate) use readable::ContentErrors;
pub use result::{Check, CheckKind, CheckStatus};
pub(crate) use standard_types::standard_types;
pub(crate) use suggestions::{
    key_called, missing_key, missing_tensor, names_for_hugging_face, near_keys,
};
