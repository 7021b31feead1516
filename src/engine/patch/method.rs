//! Chooses the new prefix of a file, and the cheapest way to get it into that file.

use std::path::Path;
use std::sync::Arc;

use crate::format::{HeaderWriter, pad};
use crate::model::edits::{EditMethod, can_start_at, pad_to, start_in_step_with};
use crate::storage::{FileSystem, folder_of};

/// The file as it is before the edit.
pub(crate) struct FileLayout<'a> {
    pub fs: &'a dyn FileSystem,
    pub path: &'a Path,
    pub prefix_len: u64,
    pub data_len: u64,
    pub alignment: u64,
    pub block: u64,
    /// This is cleared if the file system has refused to shift or clone this file, although a trial
    /// has passed. Then neither is tried again.
    pub may_keep_blocks: bool,
}

impl FileLayout<'_> {
    /// Pads the header so that the data can stay in its blocks. A new file gets `room` for later
    /// edits too, because making one costs more than a shift.
    pub fn padded_prefix(&self, mut header: HeaderWriter, room: u64) -> Arc<Vec<u8>> {
        let Self { prefix_len, alignment, block, .. } = *self;
        if self.data_len == 0 {
            return self.unpadded_prefix(header);
        }
        let in_step =
            |least, block| start_in_step_with(&header, alignment, least, prefix_len, block);
        let start = if can_start_at(&header, alignment, prefix_len) {
            Some(prefix_len)
        } else if self.can_shift() {
            in_step(header.len(), block)
        } else if self.can_clone() {
            in_step(header.len() + room, block)
        } else {
            in_step(header.len() + room, alignment)
        };
        if let Some(start) = start {
            pad_to(&mut header, alignment, start);
        }
        self.unpadded_prefix(header)
    }

    /// The header, with only the zeros that the format asks for.
    pub fn unpadded_prefix(&self, header: HeaderWriter) -> Arc<Vec<u8>> {
        let mut prefix = header.finish();
        prefix.resize(pad(prefix.len() as u64, self.alignment) as usize, 0);
        prefix.into()
    }

    /// Where this gives a copy, the caller chooses a move if there is no room for it.
    pub fn method_for(&self, new_prefix_len: u64) -> EditMethod {
        let distance = new_prefix_len.abs_diff(self.prefix_len);
        if distance == 0 || self.data_len == 0 {
            EditMethod::Overwrite
        } else if !distance.is_multiple_of(self.block) {
            EditMethod::Copy
        } else if self.can_shift() {
            EditMethod::Shift
        } else if self.can_clone() {
            EditMethod::Clone
        } else {
            EditMethod::Copy
        }
    }

    fn can_shift(&self) -> bool {
        self.may_keep_blocks && self.fs.can_shift(folder_of(self.path), self.block)
    }

    fn can_clone(&self) -> bool {
        self.may_keep_blocks && self.fs.can_clone(self.path, folder_of(self.path), self.block)
    }
}
