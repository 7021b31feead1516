//! Which tensors of a damaged model can be read all the same.

use crate::display::{Count, Escaped};
use crate::error::Result;
use crate::model::{Model, ModelKind, TensorRef};
use crate::{Code, Finding};

/// These errors leave every byte that a shard does hold in its right place.
const HARMLESS_TO_READING: [Code; 4] =
    [Code::ShardMissing, Code::ShardSwapped, Code::CountMismatch, Code::Truncated];

/// The findings that put the content of a file in doubt. A sound model has none.
pub(crate) struct ContentErrors(Vec<Finding>);

impl ContentErrors {
    pub fn of(model: &Model) -> Self {
        // A raw part of the wrong length shifts all later bytes, and only a whole set can show that.
        let is_doubt = |finding: &&Finding| {
            model.kind == ModelKind::Parts || !HARMLESS_TO_READING.contains(&finding.code)
        };
        let errors = model.findings.iter().filter(|finding| finding.is_error());
        Self(errors.filter(is_doubt).cloned().collect())
    }

    /// Fails unless the files held all of the tensor when the model was opened.
    pub fn check_readable(&self, model: &Model, tensor: TensorRef<'_>) -> Result<()> {
        let TensorRef { entry, shard, slot } = tensor;
        let path = model.path_of(shard);
        let name = Escaped::name(entry.name());
        let concerns_tensor = |doubt: &&Finding| {
            model.kind == ModelKind::Parts || doubt.file.as_deref() == Some(path)
        };
        // A job that has begun to change the model may have moved or replaced any tensor.
        let is_job =
            |doubt: &&Finding| matches!(doubt.code, Code::UnfinishedJob | Code::BadJournal);
        if let Some(job) = self.0.iter().find(is_job) {
            return Err(job.clone().into());
        }
        if let Some(doubt) = self.0.iter().find(concerns_tensor) {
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
}
