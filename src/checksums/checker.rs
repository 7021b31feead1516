//! Holds files against their published checksums, as their bytes go by.

use std::path::Path;

use super::find::Checksums;
use super::published::Published;
use crate::Finding;
use crate::model::Model;
use crate::model::edits::{EditRecord, VersionHasher};

/// Hashes one file in each of the ways that its published checksum may have been made.
struct FileCheck<'m> {
    published: &'m Published,
    /// For the file as it is. It is empty if the checksum can only be from before an edit.
    present: Vec<VersionHasher>,
    before_edit: Vec<VersionHasher>,
}

impl<'m> FileCheck<'m> {
    /// An edited file is hashed as it was before the edit, so that its data is still checked.
    fn new(published: &'m Published, len: u64, edits: Option<&EditRecord>) -> Self {
        let hashers = |prefix: &[&[u8]], to_skip: u64, len: u64| {
            let mut hashers = vec![VersionHasher::new(prefix.iter().copied(), to_skip)];
            if published.may_be_git_id {
                let git_prefix = format!("blob {len}\0");
                hashers
                    .push(VersionHasher::new([&[git_prefix.as_bytes()], prefix].concat(), to_skip));
            }
            hashers
        };
        let mut needs_present = edits.is_none() || published.is_about_present_bytes;
        let mut before_edit = Vec::new();
        if let Some(record) = edits {
            for version in record.versions_for(&published.sha256) {
                if version == record.after {
                    needs_present = true;
                    continue;
                }
                let prefix: Vec<_> = version.slices(&record.original).collect();
                before_edit.extend(hashers(&prefix, record.after.len(), record.file_len(&version)));
            }
        }
        let present = if needs_present { hashers(&[], 0, len) } else { Vec::new() };
        Self { published, present, before_edit }
    }

    fn update(&mut self, bytes: &[u8]) {
        for hasher in self.present.iter_mut().chain(&mut self.before_edit) {
            hasher.update(bytes);
        }
    }

    /// Fails if the file does not match. Returns whether it matches only as it was before an edit.
    fn finish(self, file: &Path) -> Result<bool, Finding> {
        let [present, before_edit] = [self.present, self.before_edit]
            .map(|hashers| Vec::from_iter(hashers.into_iter().map(VersionHasher::finish)));
        if present.contains(&self.published.sha256) {
            Ok(false)
        } else if !before_edit.contains(&self.published.sha256) {
            Err(self.published.mismatch(file, &[present, before_edit].concat()[0]))
        } else if self.published.is_about_present_bytes {
            Err(self.published.differs_by_edit(file, &present[0]))
        } else {
            Ok(true)
        }
    }
}

/// Holds a model's files against their checksums, as their bytes go by in order.
pub(crate) struct Checker<'m> {
    model: &'m Model,
    checksums: &'m Checksums,
    /// The file that the next byte is in, and how much of it has been seen.
    place: (usize, u64),
    file: Option<FileCheck<'m>>,
    joined: Option<FileCheck<'m>>,
    /// The indexes of the files that a checksum has vouched for.
    pub matched: Vec<usize>,
    /// Those of them that match only as they were before an edit.
    pub matched_before_edit: Vec<usize>,
    pub mismatches: Vec<Finding>,
}

impl<'m> Checker<'m> {
    pub fn new(model: &'m Model, checksums: &'m Checksums) -> Self {
        let len = || model.files.iter().map(|file| file.stat.len).sum();
        let joined = checksums.joined.as_ref().map(|whole| FileCheck::new(whole, len(), None));
        Self {
            model,
            checksums,
            place: (0, 0),
            file: None,
            joined,
            matched: vec![],
            matched_before_edit: vec![],
            mismatches: vec![],
        }
    }

    /// The next bytes are the first of this file.
    pub fn start_at(&mut self, file: usize) {
        self.place = (file, 0);
    }

    /// The bytes may run on from one file into the next.
    pub fn update(&mut self, mut bytes: &[u8]) {
        self.joined.iter_mut().for_each(|check| check.update(bytes));
        while !bytes.is_empty() {
            let (index, seen) = self.place;
            let (file, published) = (&self.model.files[index], &self.checksums.per_file[index]);
            let here;
            (here, bytes) = bytes.split_at((file.stat.len - seen).min(bytes.len() as u64) as usize);
            let ends_file = seen + here.len() as u64 == file.stat.len;
            self.place = if ends_file { (index + 1, 0) } else { (index, seen + here.len() as u64) };
            let Some(published) = published else { continue };
            let mut check = self.file.take().unwrap_or_else(|| {
                FileCheck::new(published, file.stat.len, self.model.edits_of(index))
            });
            check.update(here);
            if !ends_file {
                self.file = Some(check);
                continue;
            }
            match check.finish(&file.path) {
                Ok(is_before_edit) => {
                    self.matched.push(index);
                    self.matched_before_edit.extend(is_before_edit.then_some(index));
                }
                Err(mismatch) => self.mismatches.push(mismatch),
            }
        }
        if let Some(check) = self.joined.take_if(|_| self.place.0 == self.model.files.len()) {
            if let Err(mismatch) = check.finish(&self.model.label) {
                let hint = "a part is damaged, changed or out of order: check the names, then \
                            download the parts again. That replaces any change that you made";
                self.mismatches.push(mismatch.hint(hint));
            } else if self.mismatches.is_empty() {
                self.matched = (0..self.place.0).collect();
            }
        }
    }
}
