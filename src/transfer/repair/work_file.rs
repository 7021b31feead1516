//! The file in which a target is put together: the old one, or a new one beside it.

use std::path::{Path, PathBuf};

use crate::error::{IoContext, Result};
use crate::model::REPAIR_MARK;
use crate::model::repairs::repair_output_of;
use crate::plan::Target;
use crate::storage::{
    FileKind, FileSystem, Lock, LockKind, STOP_THAT_PROGRAM, Stat, Usage, folder_of, if_exists,
};
use crate::transfer::engine::Engine;
use crate::{Code, Finding};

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
        let path = repair_output_of(&destination);
        let entry = if_exists(fs.stat_link(&path)).or_cannot("check", &path)?;
        if entry.is_some_and(|entry| !is_resumed || entry.kind != FileKind::File || entry.links > 1)
        {
            return Err(Finding::in_the_way(&path).hint("move it away").into());
        }
        let file = Self::existing(fs, target, path)?;
        Ok(Self { is_new: true, destination: Some(destination), has_wrong_prefix: true, ..file })
    }

    pub fn len(&self) -> u64 {
        self.stat.map_or(0, |stat| stat.len)
    }

    /// Locks the file if it may be written. This process must not have it open.
    pub(super) fn claim(&self, engine: Engine<'_>) -> Result<Option<Lock>> {
        let (fs, path) = (engine.fs, &self.path);
        if self.is_new {
            return fs
                .check_writable(folder_of(path))
                .or_cannot("write to", folder_of(path))
                .map(|()| None);
        }
        if fs.is_in_lower_layer(path) {
            let predicate = "is in a container's image or another read-only layer, so any change would copy all of it";
            let problem = Finding::about(path, Code::NotEditable, predicate);
            return Err(problem.hint("copy the model to a volume, and repair it there").into());
        }
        fs.check_writable(path).or_cannot("write to", path)?;
        // This is asked first, because our own lock keeps the file open.
        let usage = fs.usage(path).or_cannot("check", path)?;
        let lock = engine.lock(path, LockKind::Exclusive)?;
        if usage == Usage::InUse {
            let problem = Finding::about(path, Code::InUse, "is open in another program");
            let hint = format!("{STOP_THAT_PROGRAM}, and run this again");
            return Err(problem.hint(hint).into());
        }
        Ok(lock)
    }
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
