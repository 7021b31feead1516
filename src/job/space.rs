//! Whether a file system has room for what a job has to write.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use crate::display::{Count, Escaped, Size};
use crate::error::{IoContext, Result};
use crate::remedy::{Flag, phrase};
use crate::storage::{Backing, FileSystem, SizeLimit, Volume, folder_of};
use crate::{Code, Finding};

/// Some file systems hand out the space of a deleted file only after a while. This waits until
/// `has_room` says so, or for 20 seconds. It is no error if the space does not come.
pub(crate) fn wait_for_space(
    fs: &dyn FileSystem,
    folder: &Path,
    has_room: impl Fn() -> bool,
) -> Result<()> {
    for seconds in [0, 1, 2, 2, 5, 10] {
        if has_room() {
            break;
        }
        fs.reclaim_space(folder, Duration::from_secs(seconds)).or_cannot("sync", folder)?;
    }
    Ok(())
}

/// The refusal, if less than `needed` is free. `purpose` ends its first line, as in " for x.gguf", and
/// `who_needs` begins its second.
pub(crate) fn lack_of_space(
    volume: &Volume,
    needed: u64,
    purpose: &str,
    who_needs: &str,
) -> Option<Finding> {
    let free = volume.available.filter(|&free| free < needed)?;
    let message = format!("not enough space on {}{purpose}", Escaped::path(&volume.mount_point));
    let (missing, needed, free) = (Size(needed - free), Size(needed), Size(free));
    let figures = format!("{who_needs} {needed}, but only {free} is free: {missing} is missing");
    let mut problem = Finding::too_little_space(message, figures).hint("free the missing space");
    if matches!(volume.backing, Backing::Pool { .. }) {
        problem = problem.detail("this is a pool of disks, and each file must fit on one of them");
    }
    Some(problem)
}

/// The refusal, if a file of this length cannot be written there at all.
pub(crate) fn excess_of_length(
    volume: &Volume,
    path: &Path,
    len: u64,
    who_needs: &str,
) -> Option<Finding> {
    let (longest, cause) = volume.longest_file.filter(|&(longest, _)| len > longest)?;
    let hint = match cause {
        SizeLimit::Fat32 => {
            phrase!["write to another disk with ", Flag::Output, ", or format this one as exFAT"]
        }
        SizeLimit::Ulimit => "raise the limit with `ulimit -f`".into(),
    };
    let figures = format!("{who_needs} {}; the limit is {} bytes", Size(len), Count(longest));
    let predicate = format!("would be larger than {cause} allows");
    Some(Finding::about(path, Code::FileTooLarge, predicate).detail(figures).hint(hint))
}

/// The folder of a file. If that is still to be made, it is the nearest one above it that exists.
pub(crate) fn nearest_folder<'p>(fs: &dyn FileSystem, file: &'p Path) -> Result<&'p Path> {
    let mut folder = folder_of(file);
    while folder.file_name().is_some() && fs.target(folder)?.is_none() {
        folder = folder_of(folder);
    }
    Ok(folder)
}

/// Bytes that are still to be written, by the file system that gets them.
pub(crate) struct SpaceNeeds<'a> {
    fs: &'a dyn FileSystem,
    /// What each file system keeps for its own bookkeeping.
    slack: u64,
    by_device: BTreeMap<u64, (Volume, u64)>,
}

impl<'a> SpaceNeeds<'a> {
    pub fn new(fs: &'a dyn FileSystem, slack: u64) -> Self {
        Self { fs, slack, by_device: BTreeMap::new() }
    }

    /// The file takes `bytes` more space, and is `len` bytes long in the end.
    pub fn add(&mut self, file: &Path, bytes: u64, len: u64) -> Result<()> {
        if bytes == 0 {
            return Ok(());
        }
        let volume = self.fs.volume_at(nearest_folder(self.fs, file)?)?;
        if let Some(problem) = excess_of_length(&volume, file, len, "it needs") {
            return Err(problem.hint("move the model to another file system").into());
        }
        let bytes = bytes.next_multiple_of(volume.block.max(1));
        self.by_device.entry(volume.device).or_insert((volume, self.slack)).1 += bytes;
        Ok(())
    }

    /// What has been added, on all file systems together.
    pub fn bytes(&self) -> u64 {
        self.by_device.values().map(|(_, needed)| needed - self.slack).sum()
    }

    pub fn check(&self) -> Result<()> {
        let lack =
            |(volume, needed): &(Volume, u64)| lack_of_space(volume, *needed, "", "it needs");
        match self.by_device.values().find_map(lack) {
            Some(problem) => {
                Err(problem.hint("free the missing space, and run the command again").into())
            }
            None => Ok(()),
        }
    }
}
