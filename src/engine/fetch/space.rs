//! Whether there is room for what a repair or an update has to write.

use std::collections::BTreeMap;
use std::path::Path;

use crate::display::Size;
use crate::engine::context::Engine;
use crate::error::{IoContext, Result};
use crate::storage::{Volume, folder_of};
use crate::{Code, Finding};

/// On a full disk, about this much is moved from the journal to the files at a time.
pub(super) fn window_len(engine: Engine<'_>) -> u64 {
    engine.tuning.chunk as u64 / 2
}

/// Bytes that are still to be written, by the file system that gets them.
pub(super) struct SpaceNeeds<'a> {
    engine: Engine<'a>,
    by_device: BTreeMap<u64, (Volume, u64)>,
}

impl<'a> SpaceNeeds<'a> {
    pub fn new(engine: Engine<'a>) -> Self {
        Self { engine, by_device: BTreeMap::new() }
    }

    pub fn volume_of(&self, file: &Path) -> Result<Volume> {
        self.engine.fs.volume(folder_of(file)).or_cannot("measure", folder_of(file))
    }

    /// The file takes `bytes` more space, and is `len` bytes long in the end.
    pub fn add(&mut self, file: &Path, bytes: u64, len: u64) -> Result<()> {
        if bytes == 0 {
            return Ok(());
        }
        let volume = self.volume_of(file)?;
        if let Some((longest, limit)) = volume.longest_file.filter(|&(longest, _)| len > longest) {
            let predicate =
                format!("would have {}, but {limit} allows only {}", Size(len), Size(longest));
            let problem = Finding::about(file, Code::FileTooLarge, predicate);
            return Err(problem.hint("move the model to another file system").into());
        }
        let bytes = bytes.next_multiple_of(volume.block.max(1));
        self.by_device.entry(volume.device).or_insert((volume, self.engine.tuning.slack)).1 +=
            bytes;
        Ok(())
    }

    pub fn check(&self) -> Result<()> {
        for (volume, needed) in self.by_device.values() {
            let Some(available) = volume.available.filter(|available| available < needed) else {
                continue;
            };
            let problem = Finding::no_space(&volume.mount_point, *needed, available).hint(format!(
                "free {} there, and run the command again",
                Size(needed - available)
            ));
            return Err(problem.into());
        }
        Ok(())
    }
}
