//! The `loader` check: would llama.cpp load this model? It needs only the headers.

mod expression;
mod findings;
mod fit;
mod header;
mod keys;
mod projector;
mod report;
mod rules;
mod survey;
mod template;
mod tensors;
mod tokenizer;

pub(crate) use projector::{LanguageModel, LanguageModels};
pub(crate) use report::lost_architecture;
pub(super) use report::{Loader, check_other_file, without_rules};
pub(super) use rules::{Rules, types_of};
pub(super) use survey::Standing;
