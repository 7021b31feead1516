//! What llama.cpp refuses, besides what the other checks find.

use std::path::Path;

use super::lists::List;
use super::reasons::Reasons;
use super::spelling::refuse_unknown_architecture;
use crate::check::loader;
use crate::check::purpose::FilePurpose::{Adapter, ControlVector, ImportanceMatrix, Projector};
use crate::display::Escaped;
use crate::model::Model;
use crate::source::is_named_as_blob;
use crate::{Code, Finding};

/// `named` is the files of the model that the user has named.
pub(super) fn check(reasons: &mut Reasons<'_>, named: &[&Path]) {
    reasons.check_purpose(&[Adapter, ControlVector, ImportanceMatrix, Projector]);
    if reasons.is_language_model() {
        check_architecture(reasons);
    } else if reasons.purpose == Some(Adapter) && !loader::is_known(reasons.architecture) {
        // An adapter must have the architecture of its model.
        refuse_unknown_architecture(reasons);
    }
    reasons.check_raw_parts();
    if !reasons.has_shards() {
        return;
    }
    if reasons.model.files.iter().any(|file| is_named_as_blob(&file.path)) {
        let cause = "cannot find shards under the names of Ollama's blobs";
        reasons.refuse_until_merged(format!("has shards, and {} {cause}", reasons.runtime));
    } else {
        reasons.others.extend(later_shard(reasons.model, named));
    }
}

fn check_architecture(reasons: &mut Reasons<'_>) {
    let architecture = reasons.architecture;
    // The `loader` check reports a key that is absent or is no text.
    let key = reasons.model.get("general.architecture");
    if key.and_then(|value| value.as_bytes()).is_none() {
        return;
    }
    if !loader::is_known(architecture) {
        refuse_unknown_architecture(reasons);
    } else if List("llama.cpp unimplemented").has(architecture) {
        let refusal = reasons.refusal_of_architecture("has no code for");
        reasons.lasting.push(refusal.hint("use the program that the publisher names"));
    } else if List("llama.cpp text-diffusion").has(architecture) {
        let predicate =
            "is a diffusion model for text, which llama-server and llama-cli cannot run";
        let warning = Finding::about(&reasons.model.label, Code::RuntimeRefuses, predicate);
        let hint = "it is for another program of llama.cpp: llama-diffusion-cli";
        reasons.others.push(warning.hint(hint).into_warning());
    }
}

/// gguf finds a set from any of its shards, and llama.cpp only from the first.
fn later_shard(model: &Model, named: &[&Path]) -> Option<Finding> {
    let first = model.path_of(model.shards.first().filter(|shard| shard.number == 1)?);
    if named.contains(&first) {
        return None;
    }
    let shard = model.shards.iter().find(|shard| named.contains(&model.path_of(shard)))?;
    let predicate = format!(
        "is shard {} of {}, and {} must be given the first",
        shard.number,
        model.expected_files,
        loader::llama_cpp()
    );
    let refusal = Finding::about(model.path_of(shard), Code::RuntimeRefuses, predicate);
    Some(refusal.hint(format!("give it {}", Escaped::path(first))).refused_by_llama_cpp())
}
