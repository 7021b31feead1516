//! Holds files against their published checksums, as their bytes go by.

use sha2::Digest;

use super::{Checksums, Published, Sha256};
use crate::Finding;
use crate::model::Model;

/// Hashes one file against its published checksum.
struct FileCheck {
    content: sha2::Sha256,
    git_object: Option<sha2::Sha256>,
}

impl FileCheck {
    fn new(published: &Published, len: u64) -> Self {
        let prefixed = || sha2::Sha256::new_with_prefix(format!("blob {len}\0"));
        Self { content: sha2::Sha256::new(), git_object: published.may_be_git_id.then(prefixed) }
    }

    fn update(&mut self, bytes: &[u8]) {
        self.content.update(bytes);
        self.git_object.iter_mut().for_each(|hasher| hasher.update(bytes));
    }

    /// The error is the hash that the content does have.
    fn finish(self, published: &Published) -> Result<(), Sha256> {
        let actual: Sha256 = self.content.finalize().into();
        let as_git_object = self.git_object.map(|hasher| Sha256::from(hasher.finalize()));
        let matches = actual == published.sha256 || as_git_object == Some(published.sha256);
        if matches { Ok(()) } else { Err(actual) }
    }
}

/// Holds a model's files against their checksums, as their bytes go by in order.
pub(crate) struct Checker<'m> {
    model: &'m Model,
    checksums: &'m Checksums,
    /// The file that the next byte is in, and how much of it has been seen.
    place: (usize, u64),
    file: Option<FileCheck>,
    joined: Option<FileCheck>,
    /// The indexes of the files that a checksum has vouched for.
    pub matched: Vec<usize>,
    pub mismatches: Vec<Finding>,
}

impl<'m> Checker<'m> {
    pub fn new(model: &'m Model, checksums: &'m Checksums) -> Self {
        let len = || model.files.iter().map(|file| file.stat.len).sum();
        let joined = checksums.joined.as_ref().map(|whole| FileCheck::new(whole, len()));
        Self {
            model,
            checksums,
            place: (0, 0),
            file: None,
            joined,
            matched: vec![],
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
            let mut check =
                self.file.take().unwrap_or_else(|| FileCheck::new(published, file.stat.len));
            check.update(here);
            if !ends_file {
                self.file = Some(check);
            } else if let Err(actual) = check.finish(published) {
                self.mismatches.push(published.mismatch(&file.path, &actual));
            } else {
                self.matched.push(index);
            }
        }
        if self.place.0 == self.model.files.len()
            && let (Some(check), Some(published)) = (self.joined.take(), &self.checksums.joined)
        {
            match check.finish(published) {
                Ok(()) if self.mismatches.is_empty() => self.matched = (0..self.place.0).collect(),
                Ok(()) => {}
                Err(actual) => {
                    let hint = "a part is damaged, changed or out of order: check the names, then download \
                                the parts again. That replaces any change that you made";
                    self.mismatches.push(published.mismatch(&self.model.label, &actual).hint(hint));
                }
            }
        }
    }
}
