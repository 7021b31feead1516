//! Whether a multimodal projector gives as many values for each token as a model takes.

use std::path::PathBuf;

use super::findings::{listed, refusal};
use crate::check::metadata::Metadata;
use crate::check::purpose::Purpose;
use crate::display::{Count, Escaped};
use crate::model::Model;
use crate::{Code, Finding};

/// A language model that a projector may belong to.
pub(crate) struct Partner {
    pub label: PathBuf,
    /// Its `embedding_length`.
    pub width: u64,
}

impl Partner {
    /// `None` unless this is a language model that states its width.
    pub fn of(model: &Model) -> Option<Self> {
        let width = Metadata::of(model).number(".embedding_length")?;
        (Purpose::of(model) == Purpose::LanguageModel)
            .then(|| Self { label: model.label.clone(), width })
    }
}

/// The numbers of values that the projector may give. It is empty if its header does not say.
fn output_widths(projector: &Model) -> Vec<u64> {
    let metadata = Metadata::of(projector);
    // In a projector that also makes speech, the audio encoder may feed that part and not the model.
    let makes_speech = metadata.number("clip.has_gen_audio_encoder") == Some(1);
    let of_audio = metadata.number("clip.audio.projection_dim").filter(|_| !makes_speech);
    let Some(stated) = metadata.number("clip.vision.projection_dim").or(of_audio) else {
        return Vec::new();
    };
    let is_after_encoder = |name: &[u8]| !name.starts_with(b"v.") && !name.starts_with(b"a.");
    let last_layers = || projector.tensors().filter(|tensor| is_after_encoder(tensor.name()));
    if last_layers().any(|tensor| tensor.dims().any(|dim| dim == stated)) {
        return vec![stated];
    }
    // Older files have the encoder's own size in that key. One of their last layers has the true one.
    let mut widths: Vec<_> = last_layers().filter_map(|tensor| tensor.dims().last()).collect();
    widths.sort_unstable();
    widths.dedup();
    widths
}

/// What to say of a fit, or the finding if it fits none of the partners. `None` if nothing is known.
pub(super) fn check(projector: &Model, partners: &[&Partner]) -> Option<Result<String, Finding>> {
    let (widths, first) = (output_widths(projector), partners.first()?);
    if widths.is_empty() {
        return None;
    }
    if let Some(partner) = partners.iter().find(|partner| widths.contains(&partner.width)) {
        return Some(Ok(format!("its output fits {}", Escaped::path(&partner.label))));
    }
    let widths: Vec<_> =
        widths.iter().rev().take(4).map(|&width| Count(width).to_string()).collect();
    let predicate = format!(
        "produces embeddings of length {}, but {} needs length {}",
        listed(&widths, "or"),
        Escaped::path(&first.label),
        Count(first.width)
    );
    let mut finding = refusal(projector, Code::ProjectorMismatch, predicate)
        .hint("this projector belongs to another model; get the mmproj file that was published with yours");
    if partners.len() > 1 {
        finding = finding.detail("it fits none of the other models either");
    }
    Some(Err(finding))
}
