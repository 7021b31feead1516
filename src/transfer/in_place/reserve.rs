//! `NAME.reserve`: space that is held so that a job can be undone on a disk that has filled up.

use std::path::Path;

use super::Budget;
use super::budget::reserve_len;
use crate::error::{IoContext, Result};
use crate::job::{Side, digest, is_remnant_of};
use crate::storage::{FileKind, FileSystem, IoMode, Open, Stat, create_verified, if_exists};
use crate::transfer::Workspace;
use crate::{Code, Finding};

const SIGNATURE: &[u8] = b"gguf reserve\n";

/// The reserve at this path, if there is one. Any other file is in the way.
pub(crate) fn check_reserve(fs: &dyn FileSystem, path: &Path) -> Result<Option<Stat>> {
    let Some(stat) = if_exists(fs.stat_link(path)).or_cannot("check", path)? else {
        return Ok(None);
    };
    if stat.kind == FileKind::File {
        let start = fs.read_start(path, SIGNATURE.len() as u64 + 1).or_cannot("read", path)?;
        if start.starts_with(SIGNATURE) || is_remnant_of(&start, SIGNATURE) {
            return Ok(Some(stat));
        }
    }
    Err(Finding::in_the_way(path).into())
}

impl Workspace<'_> {
    pub(super) fn hold_reserve(&mut self, window: u64) -> Result<()> {
        let (fs, path) = (self.engine.fs, &self.job.reserve_path());
        check_reserve(fs, path)?;
        self.release_reserve()?;
        let len = reserve_len(window, self.engine.tuning);
        // Synced alone, so that a longer file without it is never ours.
        let sink = create_verified(fs, path, SIGNATURE)?;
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
        self.sync_folder()
    }

    /// For a job that is taken up again: if its reserve is gone, holds what can be spared.
    pub(in crate::transfer) fn renew_reserve(&mut self) -> Result<()> {
        let (fs, path, tuning) = (self.engine.fs, &self.job.reserve_path(), self.engine.tuning);
        let volume = self.volume()?;
        let spare = volume.available.unwrap_or(u64::MAX).saturating_sub(4 * tuning.slack);
        let window = (spare / 2).min(Budget::longest_window(&volume, tuning));
        let is_gone = if_exists(fs.stat_link(path)).or_cannot("check", path)?.is_none();
        match is_gone && window >= self.job.piece_len && !self.is_committed() {
            true => self.hold_reserve(window.min(self.job.bytes(Side::Input))),
            false => Ok(()),
        }
    }

    pub(in crate::transfer) fn release_reserve(&self) -> Result<()> {
        let (fs, path) = (self.engine.fs, &self.job.reserve_path());
        let stat = match self.job.is_in_place().then(|| check_reserve(fs, path)) {
            Some(Err(error)) if error.code() != Code::OutputExists => return Err(error),
            Some(Ok(Some(stat))) => stat,
            _ => return Ok(()),
        };
        // XFS frees a deleted file in the background, and a truncated one at once.
        if stat.links == 1 {
            let sink =
                fs.open_sink(path, Open::Update, IoMode::Buffered).or_cannot("open", path)?;
            sink.set_len(0).and_then(|()| sink.sync()).or_cannot("remove", path)?;
        }
        fs.remove(path).or_cannot("remove", path)
    }
}
