//! Reads the bytes of a model's tensors, and refuses where they could be the wrong ones.

use crate::display::{Count, Escaped};
use crate::error::{IoContext, Result};
use crate::model::{InputFile, Model, ModelKind, TensorRef};
use crate::storage::identity::check_unchanged;
use crate::storage::{FileSystem, IoMode, Overlay};
use crate::{Code, Finding};

/// These errors leave every byte that a shard does hold in its right place.
const HARMLESS_TO_READING: [Code; 4] =
    [Code::ShardMissing, Code::ShardSwapped, Code::CountMismatch, Code::Truncated];

/// A model, and the file system that it was opened on.
pub(super) struct ModelSource {
    pub model: Model,
    fs: Overlay<'static>,
    /// The findings that put the content of a file in doubt. A sound model has none.
    doubts: Vec<Finding>,
}

impl ModelSource {
    pub fn new(model: Model, fs: Overlay<'static>) -> Self {
        // A raw part of the wrong length shifts all later bytes, and only a whole set can show that.
        let is_doubt = |finding: &&Finding| {
            model.kind == ModelKind::Parts || !HARMLESS_TO_READING.contains(&finding.code)
        };
        let errors = model.findings.iter().filter(|finding| finding.is_error());
        let doubts = errors.filter(is_doubt).cloned().collect();
        Self { model, fs, doubts }
    }

    /// Fails unless the files held all of the tensor when the model was opened.
    pub fn check_readable(&self, tensor: TensorRef<'_>) -> Result<()> {
        let TensorRef { entry, shard, slot } = tensor;
        let path = self.model.path_of(shard);
        let name = Escaped::name(entry.name());
        let concerns_tensor = |doubt: &&Finding| {
            self.model.kind == ModelKind::Parts || doubt.file.as_deref() == Some(path)
        };
        if let Some(doubt) = self.doubts.iter().find(concerns_tensor) {
            let message = format!("cannot read tensor '{name}': {doubt}");
            return Err(Finding { message, ..doubt.clone() }.in_tensor(entry.name()).into());
        }

        let end = slot.start.saturating_add(slot.bytes());
        let is_cut = match slot.data_len {
            Some(len) => len > 0 && end > shard.len,
            // The last tensor of unknown size is taken to end with the file, even a short file.
            None => end > shard.len || (end == shard.len && shard.len < shard.least_len),
        };
        if is_cut {
            let predicate = format!("is incomplete: it ends before the end of tensor '{name}'");
            let problem = Finding::about(path, Code::Truncated, predicate)
                .detail(format!("it has {} of {} bytes", Count(shard.len), Count(shard.full_len)))
                .hint("finish the download, then open the model again");
            return Err(problem.in_tensor(entry.name()).into());
        }
        Ok(())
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
