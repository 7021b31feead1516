//! Finds the files that this machine holds more than once, without reading their data.

use std::collections::{BTreeMap, HashSet};

use super::report::{Duplicate, ListedModel};
use crate::source::Sha256;

/// A model on this machine, with what is needed to compare its files with others.
pub(super) struct LocalModel {
    pub row: ListedModel,
    pub files: Vec<LocalFile>,
}

pub(super) struct LocalFile {
    /// Its device and inode, which all its names share.
    pub identity: (u64, u128),
    pub len: u64,
    /// What a store or a downloader has recorded.
    pub sha256: Option<Sha256>,
    /// A hash of its own header and of the model's first. Later shards have no keys, so their own
    /// headers are the same in every fine-tune of a model.
    pub headers: Option<u64>,
    /// A damaged file is no copy of a good one, and must not be offered as the one to keep.
    pub is_sound: bool,
}

impl LocalFile {
    fn seems_equal_to(&self, other: &Self) -> bool {
        match (self.sha256, other.sha256) {
            (Some(ours), Some(theirs)) => ours == theirs,
            _ => self.headers.is_some() && self.headers == other.headers,
        }
    }
}

/// Each file once, with the number of the first model that has it.
pub(super) fn distinct_files(models: &[LocalModel]) -> impl Iterator<Item = (usize, &LocalFile)> {
    let mut seen = HashSet::new();
    let all = models
        .iter()
        .enumerate()
        .flat_map(|(index, model)| model.files.iter().map(move |file| (index, file)));
    all.filter(move |(_, file)| seen.insert(file.identity))
}

/// The largest comes first.
pub(super) fn find_duplicates(models: &[LocalModel]) -> Vec<Duplicate> {
    let mut files: Vec<_> = distinct_files(models).filter(|(_, file)| file.is_sound).collect();
    // Files with a checksum start the groups, so that a file without one cannot join two that differ.
    files.sort_by_key(|(_, file)| (file.len, file.sha256.is_none()));
    let mut by_holders = BTreeMap::<Vec<usize>, Duplicate>::new();
    for of_one_length in files.chunk_by(|a, b| a.1.len == b.1.len) {
        let mut groups = Vec::<Vec<(usize, &LocalFile)>>::new();
        for &(model, file) in of_one_length {
            match groups.iter_mut().find(|group| group[0].1.seems_equal_to(file)) {
                Some(group) => group.push((model, file)),
                None => groups.push(vec![(model, file)]),
            }
        }
        for mut group in groups.into_iter().filter(|group| group.len() > 1) {
            group.sort_by_key(|&(model, _)| model);
            let holders: Vec<_> = group.iter().map(|&(model, _)| model).collect();
            let duplicate = by_holders.entry(holders).or_insert_with_key(|holders| Duplicate {
                models: holders.iter().map(|&model| models[model].row.address.clone()).collect(),
                has_same_sha256: true,
                ..Duplicate::default()
            });
            let spare = group[0].1.len.saturating_mul(group.len() as u64 - 1);
            duplicate.files += 1;
            duplicate.spare_bytes = duplicate.spare_bytes.saturating_add(spare);
            duplicate.has_same_sha256 &= group.iter().all(|(_, file)| file.sha256.is_some());
        }
    }
    let mut duplicates: Vec<_> = by_holders.into_values().collect();
    duplicates.sort_by_key(|duplicate| std::cmp::Reverse(duplicate.spare_bytes));
    duplicates
}
