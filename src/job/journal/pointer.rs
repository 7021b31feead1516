//! `STEM.gguf-job`, beside the inputs: one line with a job's id and the way to its journal.

use std::io;
use std::path::{Path, PathBuf};

use super::job::Job;
use super::paths::{absolute, follow, is_same_place, relative, to_bytes, unless_out_of_reach};
use crate::error::{IoContext, Result};
use crate::job::writable::own_file;
use crate::plan::Digest;
use crate::record::is_remnant_of;
use crate::storage::{FileKind, FileSystem, folder_of, if_exists, name_from_bytes};
use crate::{Code, Finding};

const LONGEST: u64 = 8192;

pub(crate) struct JournalPointer {
    pub job_id: Digest,
    /// This path is absolute.
    pub journal: PathBuf,
}

impl JournalPointer {
    pub fn text(fs: &dyn FileSystem, path: &Path, job: &Job) -> io::Result<Vec<u8>> {
        let way = relative(&fs.canonical(folder_of(path))?, &absolute(fs, &job.journal)?);
        Ok([format!("{:032x} ", job.id).into(), to_bytes(&way), b"\n".into()].concat())
    }

    /// `None` if there is none that can be read.
    pub fn read(fs: &dyn FileSystem, path: &Path) -> Result<Option<Self>> {
        if unless_out_of_reach(fs.stat(path), path)?.is_none_or(|stat| stat.kind != FileKind::File)
        {
            return Ok(None);
        }
        let text = unless_out_of_reach(fs.read_start(path, LONGEST), path)?.unwrap_or_default();
        let folder = fs.canonical(folder_of(path)).or_cannot("read", path)?;
        let parse = || {
            let (id, way) = text.strip_suffix(b"\n")?.split_at_checked(33)?;
            let job_id = Digest::from_str_radix(str::from_utf8(id).ok()?.trim_end(), 16).ok()?;
            let journal = follow(&folder, name_from_bytes(way).as_ref());
            (way.ends_with(b".journal") && !way.contains(&0)).then_some(Self { job_id, journal })
        };
        Ok(parse())
    }

    /// Whether the file at `path` is neither a pointer nor what a crash left of this job's.
    pub fn is_foreign(fs: &dyn FileSystem, path: &Path, job: &Job) -> Result<bool> {
        let Some(stat) = fs.entry(path)? else {
            return Ok(false);
        };
        if stat.kind != FileKind::File {
            return Ok(true);
        }
        if Self::read(fs, path)?.is_some() {
            return Ok(false);
        }
        let found = fs.start_of(path, LONGEST)?;
        Ok(!is_remnant_of(&found, &Self::text(fs, path, job).or_cannot("read", path)?))
    }

    /// Whether it is not this job's, and leads to the journal of another.
    pub fn is_anothers(&self, fs: &dyn FileSystem, job: &Job) -> Result<bool> {
        let path = &self.journal;
        Ok(self.job_id != job.id
            && unless_out_of_reach(fs.stat(path), path)?.is_some()
            && !is_same_place(fs, path, &job.journal).or_cannot("check", path)?)
    }
}

pub(crate) fn write_pointers(fs: &dyn FileSystem, job: &Job) -> Result<()> {
    for path in job.pointers() {
        let has_folder = fs.target(folder_of(&path))?.is_some();
        if !has_folder || JournalPointer::read(fs, &path)?.is_some_and(|old| old.job_id == job.id) {
            continue;
        }
        if JournalPointer::is_foreign(fs, &path, job)? {
            return Err(Finding::in_the_way(&path).into());
        }
        let text = JournalPointer::text(fs, &path, job).or_cannot("write", &path)?;
        let pointer = own_file(fs, &path);
        pointer.remove()?;
        match pointer.create_with(&text).and_then(|_| fs.sync_folder_of(&path)) {
            // A copy may be how the user gets off a full disk, and it is safe without a pointer.
            Err(error) if error.code() == Code::NoSpace && !job.is_in_place() => {}
            other => other?,
        }
    }
    Ok(())
}

pub(crate) fn remove_pointers(fs: &dyn FileSystem, job: &Job) -> Result<()> {
    for path in job.pointers().iter().chain(&job.former_pointer) {
        let is_ours = match JournalPointer::read(fs, path)? {
            Some(pointer) => !pointer.is_anothers(fs, job)?,
            None => !JournalPointer::is_foreign(fs, path, job)?,
        };
        if is_ours {
            own_file(fs, path).remove()?;
            // A pointer that is gone already may not be gone for good, after a kill or a failure.
            if_exists(fs.sync_folder(folder_of(path))).or_cannot("sync the folder of", path)?;
        }
    }
    Ok(())
}
