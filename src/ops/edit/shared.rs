//! What the edits of one run have in common: their sources, and which changes each model gets.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashSet};

use globset::Glob;

use super::options::EditOptions;
use crate::check::tokenizer::TOKENS;
use crate::check::{FilePurpose, TEMPLATE_KEY, standard_types};
use crate::checksums::GivenList;
use crate::discover::Candidate;
use crate::display::Escaped;
use crate::error::Result;
use crate::model::Model;
use crate::model::edits::PADDING_KEY;
use crate::ops::changes::{Change, Rename, Sources, can_remove};
use crate::remedy::{Flag, phrase};
use crate::source::DirCache;
use crate::storage::FileSystem;
use crate::{Code, Finding};

const ARCHITECTURE_KEY: &str = "general.architecture";
/// These say what kind of file it is, so a value for the models would be false of their companions.
const KEYS_OF_THE_KIND: [&str; 3] = [ARCHITECTURE_KEY, "general.type", "general.file_type"];

#[derive(Default)]
pub(super) struct Shared {
    pub sources: Sources,
    pub given_list: Option<GivenList>,
    /// If not, the user has chosen one file, and that gets every change.
    pub has_several_models: bool,
    /// Those of the language models.
    architectures: HashSet<String>,
    /// The removals and renames that have fitted a model so far.
    matched: RefCell<Vec<Change>>,
}

impl Shared {
    pub fn new(
        fs: &dyn FileSystem,
        options: &EditOptions,
        models: &[Candidate],
        has_several_models: bool,
    ) -> Result<Self> {
        let mut shared = Self { has_several_models, ..Self::default() };
        if let Some(path) = &options.write.checksums {
            shared.given_list.insert(GivenList::read(fs, path)?).share_among(models);
        }
        let has_type = |change: &Change| key_to_set(change).is_some_and(|(_, has_type)| has_type);
        if has_several_models && options.write.changes.iter().any(has_type) {
            for model in models.iter().map(|model| Model::open(&DirCache::new(fs), model)) {
                let name = model.get(ARCHITECTURE_KEY).and_then(|name| name.as_str());
                let name = name.filter(|_| other_kind(&model).is_none());
                shared.architectures.extend(name.map(String::from));
            }
        }
        Ok(shared)
    }

    /// The changes that apply to this model. If some do not because of the kind of file that it is,
    /// this also returns the words for that kind.
    pub fn changes_for(
        &self,
        model: &Model,
        all: &[Change],
    ) -> (Vec<Change>, Option<&'static str>) {
        if !self.has_several_models {
            return (all.to_vec(), None);
        }
        // Quantizations differ in their keys, so it is enough that one of them has a name to remove
        // or to rename.
        let fits = |change: &&Change| match change {
            Change::Remove(pattern) => can_remove(model, pattern),
            Change::Rename { old, new } => Rename { old, new }.fits(model),
            _ => true,
        };
        let fitting: Vec<_> = all.iter().filter(fits).cloned().collect();
        self.note_matches(&fitting);
        let Some(kind) = other_kind(model) else { return (fitting, None) };

        let mut changes = Vec::new();
        for change in &fitting {
            if let Change::Remove(pattern) = change {
                changes.extend(removals_that_keep_the_kind(model, pattern));
            } else if matches!(change, Change::Rename { .. })
                || self.suits_other_file(model, change)
            {
                changes.push(change.clone());
            }
        }
        let has_all = changes == fitting;
        (changes, (!has_all).then_some(kind))
    }

    /// A projector or an adapter can have a licence, but no template, token or context length.
    fn suits_other_file(&self, model: &Model, change: &Change) -> bool {
        let Some((key, has_type)) = key_to_set(change) else { return false };
        if key.starts_with("tokenizer.") || KEYS_OF_THE_KIND.contains(&key) {
            return false;
        }
        let name = key.split('[').next().unwrap_or(key);
        if model.get(key).is_some() || model.get(name).is_some() {
            return true;
        }
        let group = key.split('.').next().unwrap_or(key);
        let own_architecture = model.get(ARCHITECTURE_KEY).and_then(|name| name.as_str());
        // An adapter names the architecture of the model that it is for.
        let is_for_other_models = if own_architecture == Some(group) {
            FilePurpose::of(model) == FilePurpose::Adapter
        } else {
            self.architectures.contains(group)
        };
        if is_for_other_models {
            return false;
        }
        has_type || !standard_types(model, key).is_empty()
    }

    /// Notes that the removals and renames among these changes have fitted a model.
    pub fn note_matches(&self, changes: &[Change]) {
        let mut matched = self.matched.borrow_mut();
        for change in changes {
            if !matched.contains(change) {
                matched.push(change.clone());
            }
        }
    }

    /// The errors for removals and renames that have fitted no model, which are probably slips.
    pub fn unmatched(&self, options: &EditOptions) -> Vec<Finding> {
        let matched = self.matched.borrow();
        let refuse = |change: &Change| {
            let (pattern, thing, state, flag) = match change {
                Change::Remove(pattern) => (pattern, "a key", "the key is gone", Flag::Remove),
                Change::Rename { old, .. } => {
                    (old, "a tensor or key", "it is renamed", Flag::Rename)
                }
                _ => return None,
            };
            let pattern = Escaped::name(pattern.as_bytes());
            let message = format!("none of the models has {thing} that matches '{pattern}'");
            let hint = phrase!["check the name; if ", state, " already, leave out ", flag];
            Some(Finding::error(Code::Usage, message).hint(hint))
        };
        let all = options.write.changes.iter().filter(|_| self.has_several_models);
        all.filter(|change| !matched.contains(change)).filter_map(refuse).collect()
    }
}

/// What the file is, unless it is a language model. Speech models and others name an architecture too,
/// so only tokens or a template show that it is one.
fn other_kind(model: &Model) -> Option<&'static str> {
    let has_text = [TOKENS, TEMPLATE_KEY].iter().any(|k| model.get(k).is_some());
    match FilePurpose::of(model) {
        FilePurpose::LanguageModel | FilePurpose::Vocabulary | FilePurpose::Unstated => {
            (!has_text).then_some("a file with no tokens and no chat template")
        }
        purpose => Some(purpose.description()),
    }
}

/// A pattern that takes in a key of the kind is replaced by the names of its other keys.
fn removals_that_keep_the_kind(model: &Model, pattern: &str) -> Vec<Change> {
    let glob = Glob::new(pattern).ok().map(|glob| glob.compile_matcher());
    let matches = |name: &str| glob.as_ref().is_some_and(|glob| glob.is_match(name));
    if !KEYS_OF_THE_KIND.iter().any(|key| matches(key) && model.get(key).is_some()) {
        return vec![Change::Remove(pattern.into())];
    }
    // The keys that an earlier run has removed count, so that this run takes the same steps.
    let original = model.edits_of(0).and_then(|edits| edits.original_header());
    let keys = model.keys().into_iter().chain(original.iter().flat_map(|header| header.keys()));
    let mut names = BTreeSet::from_iter(keys.map(|key| String::from_utf8_lossy(key.name())));
    names.retain(|name| {
        matches(name) && name != PADDING_KEY && !KEYS_OF_THE_KIND.contains(&&**name)
    });
    names.into_iter().map(|name| Change::Remove(name.into())).collect()
}

/// The key, and whether the user has named its type.
fn key_to_set(change: &Change) -> Option<(&str, bool)> {
    match change {
        Change::Set { key, value_type, .. } | Change::SetFromFile { key, value_type, .. } => {
            Some((key, value_type.is_some()))
        }
        _ => None,
    }
}
