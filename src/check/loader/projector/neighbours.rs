//! The language models of a run, among which a projector looks for its own.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::path::{Path, PathBuf};

use super::width::LanguageModel;
use crate::discover::Candidate;
use crate::model::Model;
use crate::source::{DirCache, is_named_as_blob};
use crate::storage::folder_of;

/// The models of a run that a projector may belong to.
///
/// The headers of the other models are read only when they are asked for, and then only once.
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
        let model = |index| self.get(index, dirs);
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

    /// Whether the run has a language model that is not this candidate.
    pub fn has_other_than(&self, candidate: &Candidate, dirs: &DirCache<'_>) -> bool {
        let is_other = |&index: &usize| self.models[index].0.paths != candidate.paths;
        (0..self.models.len()).filter(is_other).any(|index| self.get(index, dirs).is_some())
    }

    fn get(&self, index: usize, dirs: &DirCache<'_>) -> Option<&LanguageModel> {
        let (candidate, model) = &self.models[index];
        model.get_or_init(|| LanguageModel::of(&Model::open(dirs, candidate))).as_ref()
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
