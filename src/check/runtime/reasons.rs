//! Collects the reasons why a runtime would refuse a model, with the rules that several runtimes share.

use std::collections::BTreeSet;
use std::fmt::Display;

use super::lists::List;
use super::name::Runtime;
use crate::check::chat;
use crate::check::metadata::ModelFacts;
use crate::check::purpose::FilePurpose::{
    self, Adapter, ControlVector, ImportanceMatrix, Projector,
};
use crate::display::{Count, Escaped, listed};
use crate::format::{Endian, Key, Tensor, ValueType};
use crate::model::{Model, ModelKind};
use crate::remedy::{Flag, phrase, verb};
use crate::{Code, Finding};

/// What the image and video models of stable-diffusion.cpp and ComfyUI call their architectures.
const DIFFUSION_ARCHITECTURES: [&str; 12] = [
    "aura",
    "cosmos",
    "flux",
    "hidream",
    "hyvid",
    "ltxv",
    "lumina2",
    "qwen_image",
    "sd1",
    "sd3",
    "sdxl",
    "wan",
];

pub(super) const USE_ORIGINAL_WEIGHTS: &str =
    "use the original safetensors weights, or another runtime";

pub(super) struct Reasons<'m> {
    pub model: &'m Model,
    pub runtime: Runtime,
    /// `None` if the first shard, which has the keys, cannot be read.
    pub purpose: Option<FilePurpose>,
    /// Empty if the model names none.
    pub architecture: &'m str,
    /// Whether the run has other models, so that this file may only have come along with them.
    is_one_of_several: bool,
    /// The refusals that merging would not cure.
    pub lasting: Vec<Finding>,
    /// The refusal that merging would cure. It has no hint yet, because that depends on the others.
    pub until_merged: Option<Finding>,
    /// Warnings, and refusals that have nothing to do with merging.
    pub others: Vec<Finding>,
    /// What could not be judged.
    pub gap: Option<String>,
    /// The runtime would never open this file, so that no reason counts.
    pub is_unused: bool,
}

impl<'m> Reasons<'m> {
    pub fn new(model: &'m Model, runtime: Runtime, is_one_of_several: bool) -> Self {
        let architecture = ModelFacts::of(model).architecture;
        let purpose = match FilePurpose::of(model) {
            _ if DIFFUSION_ARCHITECTURES.contains(&architecture) => {
                Some(FilePurpose::DiffusionModel)
            }
            purpose if model.has_every_header() => Some(purpose),
            _ if architecture.is_empty() => None,
            // The tensors may all be in the shards that are missing.
            FilePurpose::Vocabulary | FilePurpose::Unstated => Some(FilePurpose::LanguageModel),
            purpose => Some(purpose),
        };
        let (lasting, until_merged, others, gap, is_unused) = Default::default();
        Self {
            model,
            runtime,
            purpose,
            architecture,
            is_one_of_several,
            lasting,
            until_merged,
            others,
            gap,
            is_unused,
        }
    }

    pub fn is_language_model(&self) -> bool {
        self.purpose == Some(FilePurpose::LanguageModel)
    }

    /// An error about the whole model.
    pub fn refusal(&self, predicate: impl Display) -> Finding {
        let finding = Finding::about(&self.model.label, Code::RuntimeRefuses, predicate);
        Finding { stops_llama_cpp: self.runtime == Runtime::LlamaCpp, ..finding }
    }

    pub fn refuse(&mut self, predicate: impl Display, hint: &str) {
        self.lasting.push(self.refusal(predicate).hint(hint));
    }

    pub fn refuse_until_merged(&mut self, predicate: impl Display) {
        self.until_merged = Some(self.refusal(predicate));
    }

    /// `verdict` follows the runtime's name: "does not know".
    pub fn refusal_of_architecture(&self, verdict: &str) -> Finding {
        if self.architecture.is_empty() {
            return self.refusal(format!("names no architecture, which {} needs", self.runtime));
        }
        let name = Escaped::name(self.architecture.as_bytes());
        self.refusal(format!("has the architecture {name}, which {} {verdict}", self.runtime))
    }

    pub fn refuse_architecture(&mut self) {
        let refusal = self.refusal_of_architecture("does not read from GGUF");
        self.lasting.push(refusal.hint(USE_ORIGINAL_WEIGHTS));
    }

    /// Refuses a file that is no language model, unless it is of a kind that the runtime `also_takes`.
    pub fn check_purpose(&mut self, also_takes: &[FilePurpose]) {
        let Some(purpose) = self.purpose else { return };
        if self.is_language_model() || also_takes.contains(&purpose) {
            return;
        }
        // A projector in a model's folder must not fail a model that runs without it.
        let goes_with_a_model =
            matches!(purpose, Adapter | ControlVector | ImportanceMatrix | Projector);
        if goes_with_a_model && self.is_one_of_several {
            self.is_unused = true;
            return;
        }
        let hint = match purpose {
            FilePurpose::DiffusionModel => {
                "it is for another program, such as stable-diffusion.cpp or ComfyUI"
            }
            _ => "give the file that has the language model and its weights",
        };
        self.refuse(
            format!("is {}, which {} cannot run", purpose.description(), self.runtime),
            hint,
        );
    }

    pub fn check_raw_parts(&mut self) {
        if self.model.kind == ModelKind::Parts && self.model.expected_files > 1 {
            let parts = Count::from(self.model.expected_files).of("raw part");
            self.refuse_until_merged(format!(
                "is cut into {parts}, and {} cannot join them",
                self.runtime
            ));
        }
    }

    pub fn has_shards(&self) -> bool {
        self.model.kind == ModelKind::Shards
            && self.model.expected_files > 1
            && !self.model.is_badly_merged()
    }

    /// For a runtime that reads only one file.
    pub fn refuse_shards(&mut self) {
        if self.has_shards() {
            let shards = Count::from(self.model.expected_files).of("shard");
            self.refuse_until_merged(format!(
                "has {shards}, and {} does not read shards",
                self.runtime
            ));
        }
    }

    /// No runtime reads version 1, or the other byte order.
    pub fn check_encoding(&mut self) {
        let (model, runtime) = (self.model, self.runtime);
        let mut encodings = model.shards.iter().map(|shard| shard.header.encoding());
        if encodings.clone().any(|encoding| encoding.version() == 1) {
            let predicate = format!("is GGUF version 1, which {runtime} does not read");
            self.refuse(predicate, "look for a newer file, or convert the model again");
        }
        if encodings.any(|encoding| encoding.endian() == Endian::Big) {
            let predicate = format!("is big-endian, which {runtime} does not read");
            self.refuse(predicate, "look for the usual, little-endian file of this model");
        }
    }

    /// Refuses the model if the runtime cannot use the type of a tensor.
    pub fn check_types(&mut self, can_use: impl Fn(&Tensor<'_>) -> bool) {
        /// A damaged header may have another unknown type in each tensor.
        const MOST_TYPES: usize = 8;
        let mut refused = self.model.tensors().filter(|tensor| !can_use(tensor)).peekable();
        let Some(first) = refused.peek().copied() else { return };
        let (mut count, mut types) = (0, BTreeSet::new());
        for tensor in refused {
            count += 1;
            types.insert(tensor.tensor_type().to_string());
        }
        let mut names: Vec<_> = types.iter().take(MOST_TYPES).cloned().collect();
        if let more @ 1.. = types.len() - names.len() {
            names.push(Count::from(more).of("more type"));
        }
        let (tensors, names) = (Count(count).of("tensor"), listed(&names, "and"));
        let refusal = self
            .refusal(format!("has {tensors} in {names}, which {} does not read", self.runtime))
            .detail(format!("the first is '{}'", Escaped::name(first.name())))
            .in_tensor(first.name());
        self.lasting.push(refusal.hint("choose another quantization, such as Q8_0"));
    }

    pub fn check_nested_arrays(&mut self) {
        let is_nested = |key: &&Key<'_>| {
            key.value().as_array().is_some_and(|array| array.item_type() == ValueType::Array)
        };
        if let Some(key) = self.model.keys().iter().find(is_nested) {
            self.refuse_key(key, "a nested array");
        }
    }

    pub fn refuse_key(&mut self, key: &Key<'_>, fault: &str) {
        let (name, runtime) = (Escaped::name(key.name()), self.runtime);
        let refusal =
            self.refusal(format!("has {fault} in the key '{name}', which {runtime} does not read"));
        self.lasting.push(refusal.hint(phrase!["change or remove that key with ", verb("edit")]));
    }

    /// For a runtime that takes the template from the file, and runs it in Python's Jinja.
    pub fn check_template(&mut self) {
        if chat::syntax_error(self.model).is_some() {
            let predicate = format!(
                "has a chat template that is not valid Jinja, so {} cannot chat",
                self.runtime
            );
            let hint = phrase!["to see the error and its cure, leave out ", Flag::For];
            self.lasting.push(self.refusal(predicate).hint(hint));
        }
    }

    /// Refuses a kind of tokenizer that is not in the list.
    pub fn check_tokenizer(&mut self, kinds: List, hint: &str) {
        let kind = ModelFacts::of(self.model).text("tokenizer.ggml.model");
        let runtime = self.runtime;
        if kind.is_empty() {
            self.refuse(format!("names no kind of tokenizer, which {runtime} needs"), hint);
        } else if !kinds.has(kind) {
            let kind = Escaped::name(kind.as_bytes());
            self.refuse(
                format!("has a tokenizer of the kind {kind}, which {runtime} cannot build"),
                hint,
            );
        }
    }
}

/// A test of whether a tensor has one of the types in the list.
pub(super) fn has_type_in(list: List) -> impl Fn(&Tensor<'_>) -> bool {
    let names: Vec<_> = list.items().collect();
    move |tensor| tensor.tensor_type().name().is_some_and(|name| names.contains(&name))
}
