//! The origin record of a model whose tensors a job has changed.

use super::store::store;
use crate::error::Result;
use crate::job::Job;
use crate::storage::FileSystem;

/// The model's files have their final names. A run that finishes the job may call this again.
pub(crate) fn record_surgery(fs: &dyn FileSystem, job: &Job) -> Result<()> {
    store(fs, &job.model_paths()[0], None)
}
