//! What the headers of a model say for its row, wherever they were read.

use std::convert::Infallible;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;
use std::sync::OnceLock;

use super::report::{ListedKind, ListedModel};
use crate::check::FilePurpose;
use crate::check::memory::{CacheNeeds, CacheSettings, CacheSize};
use crate::format::{Header, SplitKeys};
use crate::progress::Observer;
use crate::source::Overlay;
use crate::threads::try_each;

/// What every part of a listing works with.
#[derive(Clone, Copy)]
pub(super) struct Lister<'a> {
    pub fs: &'a Overlay<'a>,
    pub observer: &'a dyn Observer,
    pub context: Option<u64>,
}

impl Lister<'_> {
    /// Fills in all that the keys decide. `headers` starts with that of the first shard.
    pub fn read_keys(&self, model: &mut ListedModel, headers: &[&Header]) {
        let architecture = headers[0].get("general.architecture").and_then(|name| name.as_str());
        model.architecture = architecture.map(String::from);
        if let Some(kind) = kind_by_header(headers) {
            model.kind = kind;
        }
        let needs = CacheNeeds::of(headers, CacheSettings::for_context(self.context));
        model.context = needs.settings.context;
        model.cache = needs.size.as_ref().ok().map(CacheSize::bytes);
        model.why_no_cache = needs.size.err();
    }
}

fn kind_by_header(headers: &[&Header]) -> Option<ListedKind> {
    match FilePurpose::of_headers(headers) {
        FilePurpose::Projector => Some(ListedKind::Projector),
        FilePurpose::ImportanceMatrix => Some(ListedKind::ImportanceMatrix),
        FilePurpose::Adapter | FilePurpose::ControlVector => Some(ListedKind::Adapter),
        // The first shard of a set may have no tensors either.
        FilePurpose::Vocabulary if !SplitKeys::mark_a_shard(headers[0]) => {
            Some(ListedKind::Vocabulary)
        }
        _ => None,
    }
}

/// Only a name that leaves no doubt counts. Some models have `MTP` or `imatrix` later in theirs.
pub(super) fn kind_by_name(path: &Path) -> ListedKind {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    if name.contains("mmproj") {
        ListedKind::Projector
    } else if name.starts_with("imatrix") || name.ends_with(".imatrix.gguf") {
        ListedKind::ImportanceMatrix
    } else if ["mtp-", "eagle3-", "dflash-", "dspark-"].iter().any(|word| name.starts_with(word)) {
        ListedKind::Draft
    } else {
        ListedKind::Model
    }
}

pub(super) fn parameters_in(header: &Header) -> u64 {
    header.tensors().map(|tensor| tensor.element_count()).fold(0, u64::saturating_add)
}

impl ListedModel {
    pub(super) fn set_weights(&mut self, parameters: u64, data_bytes: u64) {
        self.parameters = Some(parameters);
        self.bits_per_weight =
            (parameters > 0).then(|| 8.0 * data_bytes as f64 / parameters as f64);
    }
}

pub(super) fn hash_of(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// Does `work` for each item on up to this many threads. The results keep the order of the items.
pub(super) fn map_each<T: Sync, R: Send + Sync>(
    threads: usize,
    items: &[T],
    work: impl Fn(&T) -> R + Sync,
) -> Vec<R> {
    let slots: Vec<_> = items.iter().map(|item| (item, OnceLock::new())).collect();
    let Ok(()) = try_each(threads, &slots, |(item, result), (): &mut ()| {
        result.get_or_init(|| work(item));
        Ok::<(), Infallible>(())
    });
    slots.into_iter().filter_map(|(_, result)| result.into_inner()).collect()
}
