//! Whether a multimodal projector gives as many values for each token as a model takes.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::path::{Path, PathBuf};

use super::findings::{listed, refusal};
use crate::check::metadata::ModelFacts;
use crate::check::purpose::FilePurpose;
use crate::discover::Candidate;
use crate::display::{Count, Escaped};
use crate::model::Model;
use crate::source::{DirCache, is_named_as_blob};
use crate::storage::folder_of;
use crate::{Code, Finding};

/// A language model that a projector may belong to.
pub(crate) struct LanguageModel {
    pub label: PathBuf,
    /// Its `embedding_length`.
    pub width: u64,
}

impl LanguageModel {
    /// `None` unless this is a language model that states its width.
    fn of(model: &Model) -> Option<Self> {
        let width = ModelFacts::of(model).number(".embedding_length")?;
        (FilePurpose::of(model) == FilePurpose::LanguageModel)
            .then(|| Self { label: model.label.clone(), width })
    }
}

/// The numbers of values that the projector may give. It is empty if its header does not say.
fn output_widths(projector: &Model) -> Vec<u64> {
    let metadata = ModelFacts::of(projector);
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

/// What to say of a fit, or the finding if it fits none of the models. `None` if nothing is known.
pub(super) fn check(
    projector: &Model,
    language_models: &[&LanguageModel],
) -> Option<Result<String, Finding>> {
    let (widths, first) = (output_widths(projector), language_models.first()?);
    if widths.is_empty() {
        return None;
    }
    if let Some(model) = language_models.iter().find(|model| widths.contains(&model.width)) {
        return Some(Ok(format!("its output fits {}", Escaped::path(&model.label))));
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
    if language_models.len() > 1 {
        finding = finding.detail("it fits none of the other models either");
    }
    Some(Err(finding))
}

/// The models of a run that a projector may belong to.
///
/// The headers of the other models are read only if the run has a projector, and then only once.
pub(crate) struct LanguageModels {
    models: Vec<(Candidate, OnceCell<Option<LanguageModel>>)>,
    /// For each folder, the indexes of the models in it and below it.
    by_folder: OnceCell<HashMap<PathBuf, Vec<usize>>>,
}

impl LanguageModels {
    pub fn among(models: &[Candidate]) -> Self {
        let models = models.iter().map(|model| (model.clone(), OnceCell::new())).collect();
        Self { models, by_folder: OnceCell::new() }
    }

    /// The language models in the projector's folder and below it, where repositories keep each
    /// quantization. If there are none, and the user named this file, the others that were named.
    pub fn of(&self, projector: &Candidate, dirs: &DirCache<'_>) -> Vec<&LanguageModel> {
        let model = |index: usize| {
            let (candidate, model) = &self.models[index];
            model.get_or_init(|| LanguageModel::of(&Model::open(dirs, candidate))).as_ref()
        };
        // All of Ollama's blobs are in one folder, and its models may be given by their names.
        if is_named_as_blob(&projector.paths[0]) {
            return (0..self.models.len()).filter_map(model).collect();
        }
        let by_folder = self.by_folder.get_or_init(|| self.index());
        let nearby = by_folder.get(folder_of(&projector.paths[0])).into_iter().flatten();
        let found: Vec<_> = nearby.filter_map(|&index| model(index)).collect();
        if found.is_empty() && !projector.from_folder {
            return (0..self.models.len()).filter_map(model).collect();
        }
        found
    }

    fn index(&self) -> HashMap<PathBuf, Vec<usize>> {
        let mut by_folder = HashMap::<_, Vec<_>>::new();
        for (index, (model, _)) in self.models.iter().enumerate() {
            let above = folder_of(&model.paths[0]).ancestors();
            for folder in above.filter(|folder| *folder != Path::new("")) {
                by_folder.entry(folder.to_owned()).or_default().push(index);
            }
        }
        by_folder
    }
}
