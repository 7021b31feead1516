//! Finds the models of a `verify` run that a multimodal projector may belong to.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::path::{Path, PathBuf};

use crate::check::Partner;
use crate::model::{Candidate, DirCache, Model};
use crate::storage::folder_of;

/// The headers of the other models are read only if the run has a projector, and then only once.
pub(super) struct Partners {
    models: Vec<(Candidate, OnceCell<Option<Partner>>)>,
    /// For each folder, the indexes of the models in it and below it.
    by_folder: OnceCell<HashMap<PathBuf, Vec<usize>>>,
}

impl Partners {
    pub fn among(models: &[Candidate]) -> Self {
        let models = models.iter().map(|model| (model.clone(), OnceCell::new())).collect();
        Self { models, by_folder: OnceCell::new() }
    }

    /// The language models in the projector's folder and below it, where repositories keep each
    /// quantization. If there are none, and the user named this file, the others that were named.
    pub fn of(&self, projector: &Candidate, dirs: &DirCache<'_>) -> Vec<&Partner> {
        let partner = |index: usize| {
            let (candidate, partner) = &self.models[index];
            partner.get_or_init(|| Partner::of(&Model::open(dirs, candidate))).as_ref()
        };
        let by_folder = self.by_folder.get_or_init(|| self.index());
        let nearby = by_folder.get(folder_of(&projector.paths[0])).into_iter().flatten();
        let found: Vec<_> = nearby.filter_map(|&index| partner(index)).collect();
        if found.is_empty() && !projector.from_folder {
            return (0..self.models.len()).filter_map(partner).collect();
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
