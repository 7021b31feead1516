//! `STEM.gguf-job`, beside the inputs: one line with a job's id and the way to its journal.

use std::io;
use std::path::{Path, PathBuf};

use super::job::Job;
use super::paths::{absolute, follow, is_same_place, relative, to_bytes, unless_out_of_reach};
use crate::error::{IoContext, Result};
use crate::plan::Digest;
use crate::record::is_remnant_of;
use crate::storage::{FileKind, FileSystem, folder_of, if_exists, name_from_bytes};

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
        let Some(stat) = if_exists(fs.stat_link(path)).or_cannot("check", path)? else {
            return Ok(false);
        };
        if stat.kind != FileKind::File {
            return Ok(true);
        }
        if Self::read(fs, path)?.is_some() {
            return Ok(false);
        }
        let found = fs.read_start(path, LONGEST).or_cannot("read", path)?;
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
