//! The file in which a target is put together: the old one, or a new one beside it.

use std::path::{Path, PathBuf};

use crate::Finding;
use crate::error::{IoContext, Result};
use crate::job::{Access, Claimant};
use crate::model::{MemberName, REPAIR_MARK};
use crate::plan::Target;
use crate::record::{OwnFile, is_text};
use crate::storage::{FileKind, FileSystem, Stat, folder_of, if_exists};

pub(crate) struct WorkFile {
    pub path: PathBuf,
    /// `None` if the file does not exist yet.
    pub stat: Option<Stat>,
    /// Whether this job has made the file, so that it holds none of the user's bytes.
    pub is_new: bool,
    /// If the file is to be renamed, this is the name that it gets.
    pub destination: Option<PathBuf>,
    /// Whether its start is anything else than the target's prefix.
    pub has_wrong_prefix: bool,
    /// Whether its header was damaged, and not only marked by an earlier run.
    pub has_damaged_header: bool,
    pub is_marked: bool,
}

impl WorkFile {
    /// The file at `path`, as it is.
    pub fn existing(fs: &dyn FileSystem, target: &Target, path: PathBuf) -> Result<Self> {
        let stat = if_exists(fs.stat(&path)).or_cannot("check", &path)?;
        let mut start = Vec::new();
        if let Some(stat) = &stat {
            if stat.kind != FileKind::File {
                return Err(Finding::in_the_way(&path).hint("move it away").into());
            }
            start = fs.read_start(&path, target.prefix.len() as u64).or_cannot("read", &path)?;
        }
        let is_marked = start.starts_with(&REPAIR_MARK);
        let skipped = if is_marked { REPAIR_MARK.len() } else { 0 };
        Ok(Self {
            has_wrong_prefix: start != target.prefix,
            has_damaged_header: !target.prefix[skipped..].starts_with(&start[skipped..]),
            path,
            stat,
            is_new: false,
            destination: None,
            is_marked,
        })
    }

    /// A new file that will take the name `destination`. Only a resumed job may find it there.
    pub fn new(
        fs: &dyn FileSystem,
        target: &Target,
        destination: PathBuf,
        is_resumed: bool,
    ) -> Result<Self> {
        let path = OwnFile::RepairOutput.of(&destination);
        if is_foreign_output(fs, &destination, is_resumed)? {
            return Err(Finding::in_the_way(&path).hint("move it away").into());
        }
        let file = Self::existing(fs, target, path)?;
        Ok(Self { is_new: true, destination: Some(destination), has_wrong_prefix: true, ..file })
    }

    pub fn len(&self) -> u64 {
        self.stat.map_or(0, |stat| stat.len)
    }

    /// Fails unless the file may be written. This process must not have it open.
    pub(super) fn claim(&self, fs: &dyn FileSystem, claimant: &Claimant<'_>) -> Result<()> {
        if !self.is_new {
            return claimant.claim(&self.path, Access::Mend).map(drop);
        }
        let folder = folder_of(&self.path);
        fs.check_writable(folder).or_cannot("write to", folder)
    }
}

/// Whether the name that a new file for `destination` has until it is verified belongs to some other
/// file. A job begins only if all those names are free, so only a job that has begun can own one.
pub(crate) fn is_foreign_output(
    fs: &dyn FileSystem,
    destination: &Path,
    has_journal: bool,
) -> Result<bool> {
    let path = &OwnFile::RepairOutput.of(destination);
    let Some(entry) = if_exists(fs.stat_link(path)).or_cannot("check", path)? else {
        return Ok(false);
    };
    if !has_journal || entry.kind != FileKind::File || entry.links > 1 {
        return Ok(true);
    }
    // A later raw part may start with any bytes.
    let may_be_text = MemberName::of(destination).is_some()
        && destination.extension().is_none_or(|end| end != "gguf");
    Ok(!may_be_text && is_text(&fs.read_start(path, 64).or_cannot("read", path)?))
}

/// Where the bytes of `path` are or should be. The last link may lead to a file that is missing.
pub(crate) fn behind_links(fs: &dyn FileSystem, path: &Path) -> PathBuf {
    const MOST_LINKS: usize = 40;
    let mut path = path.to_owned();
    for _ in 0..MOST_LINKS {
        let Ok(target) = fs.read_link(&path) else { break };
        path = folder_of(&path).join(target);
    }
    path
}
