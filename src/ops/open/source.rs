//! Reads the bytes of a model's tensors, and refuses where they could be the wrong ones.

use crate::check::ContentErrors;
use crate::display::{Count, Escaped};
use crate::error::{IoContext, Result};
use crate::model::{InputFile, Model, TensorRef};
use crate::storage::identity::check_unchanged;
use crate::storage::{FileSystem, IoMode, Overlay};
use crate::{Code, Finding};

/// A model, and the file system that it was opened on.
pub(super) struct ModelSource {
    pub model: Model,
    fs: Overlay<'static>,
    errors: ContentErrors,
}

impl ModelSource {
    pub fn new(model: Model, fs: Overlay<'static>) -> Self {
        let errors = ContentErrors::of(&model);
        Self { model, fs, errors }
    }

    /// Fails unless the files held all of the tensor when the model was opened.
    pub fn check_readable(&self, tensor: TensorRef<'_>) -> Result<()> {
        self.errors.check_readable(&self.model, tensor)
    }

    /// Fills `into` with the bytes that start at `offset` in the tensor.
    pub fn read_at(&self, tensor: TensorRef<'_>, offset: u64, mut into: &mut [u8]) -> Result<()> {
        self.check_readable(tensor)?;
        let size = tensor.slot.bytes();
        if offset.checked_add(into.len() as u64).is_none_or(|end| end > size) {
            let predicate = format!(
                "has {} in tensor '{}', so {} cannot be read at offset {}",
                Count(size).of("byte"),
                Escaped::name(tensor.entry.name()),
                Count::from(into.len()),
                Count(offset),
            );
            let problem = Finding::about(self.model.path_of(tensor.shard), Code::Usage, predicate);
            return Err(problem.in_tensor(tensor.entry.name()).hint("read a smaller range").into());
        }

        // A tensor may run on from one raw part into the next.
        let mut position = tensor.slot.start + offset;
        while !into.is_empty() {
            let (index, in_file) = self.model.locate(tensor.shard, position);
            let file = &self.model.files[index];
            let count = (file.stat.len - in_file).min(into.len() as u64);
            let (now, later) = into.split_at_mut(count as usize);
            self.read_file(file, in_file, now)?;
            (position, into) = (position + count, later);
        }
        Ok(())
    }

    /// Opens the file for this one read, so that a model of many shards holds no descriptors.
    fn read_file(&self, file: &InputFile, offset: u64, into: &mut [u8]) -> Result<()> {
        let source = self.fs.open(&file.path, IoMode::Buffered);
        let outcome = source.and_then(|source| source.read_at(offset, into));
        // Checking after the read also catches a change during it. A change explains a failed read
        // better than the read's own error does, so it is reported first.
        let unchanged = check_unchanged(&self.fs, &file.path, &file.stat);
        unchanged.and(outcome.or_cannot("read", &file.path)).map_err(|error| {
            error.map(|problem| match problem.code {
                Code::InputChanged => problem.hint("open the model again"),
                _ => problem,
            })
        })
    }
}
