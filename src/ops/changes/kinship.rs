//! The signs that a donor is another model, although its tensors have the right shapes.

use crate::check::tokenizer::TOKENS;
use crate::display::Escaped;
use crate::model::Model;
use crate::model::edits::TensorChange;
use crate::{Code, Finding};

/// These have one row for each token.
const BY_TOKEN: [&[u8]; 4] =
    [b"token_embd.weight", b"output.weight", b".embed_tokens.weight", b".shared_head_head.weight"];

/// It is only a warning, because Ollama has its own names for some architectures.
pub(super) fn other_architecture(model: &Model, donor: &Model) -> Option<Finding> {
    let [ours, theirs] = [model, donor].map(|model| model.get("general.architecture")?.as_bytes());
    let (ours, theirs) = ours.zip(theirs).filter(|(ours, theirs)| ours != theirs)?;
    let (ours, theirs) = (Escaped::name(ours), Escaped::name(theirs));
    let predicate = format!("has the architecture {theirs}, but the model has {ours}");
    let warning = Finding::about(&donor.label, Code::ModelsDiffer, predicate);
    Some(warning.hint("check that this is the donor that you want").into_warning())
}

/// A fine-tuned model often gives new texts to a few unused tokens, so most tokens must differ.
pub(super) fn other_vocabulary(
    model: &Model,
    donor: &Model,
    changes: &[TensorChange],
) -> Option<Finding> {
    let is_by_token = |name: &&[u8]| {
        BY_TOKEN.iter().any(|end| name == end || end[0] == b'.' && name.ends_with(end))
    };
    let name =
        changes.iter().filter_map(|change| change.donor_name.as_deref()).find(is_by_token)?;
    let (ours, theirs) = (model.get(TOKENS)?.as_array()?, donor.get(TOKENS)?.as_array()?);
    let different = ours.iter().zip(theirs.iter()).filter(|(ours, theirs)| ours != theirs).count();
    if 2 * different <= ours.len().min(theirs.len()) {
        return None;
    }
    let predicate =
        format!("has other tokens than the model, so its {} does not fit", Escaped::name(name));
    let problem = Finding::about(&donor.label, Code::WouldNotLoad, predicate);
    Some(problem.hint("take it from another quantization of the same model"))
}
