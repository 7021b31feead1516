//! `NAME.reserve`: space that is held so that a job can be undone on a disk that has filled up.

use std::path::Path;

use crate::engine::context::{Engine, Tuning};
use crate::error::{IoContext, Result};
use crate::job::{Job, own_file};
use crate::plan::digest;
use crate::record::{is_remnant_of, signature};
use crate::storage::{FileKind, FileSystem, IoMode, Stat};
use crate::{Code, Finding};

/// The reserve at this path, if there is one. Any other file is in the way.
pub(crate) fn check_reserve(fs: &dyn FileSystem, path: &Path) -> Result<Option<Stat>> {
    let Some(stat) = fs.entry(path)? else {
        return Ok(None);
    };
    if stat.kind == FileKind::File {
        let start = fs.start_of(path, signature::RESERVE.len() as u64 + 1)?;
        if start.starts_with(signature::RESERVE) || is_remnant_of(&start, signature::RESERVE) {
            return Ok(Some(stat));
        }
    }
    Err(Finding::in_the_way(path).into())
}

pub(crate) fn reserve_len(window: u64, tuning: Tuning) -> u64 {
    window + 2 * tuning.slack
}

pub(crate) fn hold_reserve(engine: Engine<'_>, job: &Job, window: u64) -> Result<()> {
    let (fs, path, len) = (engine.fs, &job.reserve_path(), reserve_len(window, engine.tuning));
    check_reserve(fs, path)?;
    release_reserve(fs, job)?;
    // The signature is synced alone, so that a longer file without it is never ours.
    let sink = own_file(fs, path).create_with(signature::RESERVE)?;
    sink.reserve(len).or_cannot("write", path)?;
    let claimed = fs.stat(path).or_cannot("check", path)?.len;
    // Where space cannot be claimed it is filled, with bytes that do not compress.
    for at in (claimed..len).step_by(1 << 20) {
        let block = at..len.min(at + (1 << 20));
        let noise = block.clone().step_by(16).map(|at| digest(&at.to_le_bytes()).to_le_bytes());
        let noise = noise.collect::<Vec<_>>();
        let noise = &noise.as_flattened()[..(block.end - at) as usize];
        sink.write_at(at, noise).or_cannot("write", path)?;
    }
    sink.sync().or_cannot("sync", path)?;
    engine.fs.sync_folder_of(path)
}

pub(crate) fn release_reserve(fs: &dyn FileSystem, job: &Job) -> Result<()> {
    if !job.is_in_place() {
        return Ok(());
    }
    let path = &job.reserve_path();
    let stat = match check_reserve(fs, path) {
        Ok(Some(stat)) => stat,
        Ok(None) => return Ok(()),
        // The file at that name is not ours, so it stays.
        Err(error) if error.code() == Code::OutputExists => return Ok(()),
        Err(error) => return Err(error),
    };
    // XFS frees a deleted file in the background, and a truncated one at once.
    if stat.links == 1 {
        let sink = own_file(fs, path).open(IoMode::Buffered)?;
        sink.set_len(0).and_then(|()| sink.sync()).or_cannot("remove", path)?;
    }
    own_file(fs, path).remove()
}
