//! `STEM.gguf-job`, beside the inputs: one line with a job's id and the way to its journal.

use std::io;
use std::path::{Path, PathBuf};

use super::paths::{absolute, follow, relative, to_bytes, unless_out_of_reach};
use super::{Digest, Job};
use crate::error::{IoContext, Result};
use crate::storage::{FileKind, FileSystem, folder_of, name_from_bytes};

const SUFFIX: &[u8] = b".gguf-job";

pub(crate) struct Signpost {
    pub job_id: Digest,
    /// Absolute.
    pub journal: PathBuf,
}

impl Signpost {
    /// Not hidden, so that `mv *` takes it along.
    pub(super) fn beside(input: &Path) -> PathBuf {
        let stem = input.file_stem().unwrap_or_default().to_string_lossy();
        let stem = stem.char_indices().take_while(|&(at, _)| at < 200).map(|(_, c)| c);
        input
            .with_file_name(name_from_bytes(&[String::from_iter(stem).as_bytes(), SUFFIX].concat()))
    }

    pub(super) fn is_named_so(path: &Path) -> bool {
        path.as_os_str().as_encoded_bytes().ends_with(SUFFIX)
    }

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
        let text = unless_out_of_reach(fs.read_start(path, 8192), path)?.unwrap_or_default();
        let folder = fs.canonical(folder_of(path)).or_cannot("read", path)?;
        let parse = || {
            let (id, way) = text.strip_suffix(b"\n")?.split_at_checked(33)?;
            let job_id = Digest::from_str_radix(str::from_utf8(id).ok()?.trim_end(), 16).ok()?;
            let journal = follow(&folder, name_from_bytes(way).as_ref());
            (way.ends_with(b".journal") && !way.contains(&0)).then_some(Self { job_id, journal })
        };
        Ok(parse())
    }

    /// Whether it is not this job's, and leads to the journal of another.
    pub fn is_anothers(&self, fs: &dyn FileSystem, job: &Job) -> Result<bool> {
        let path = &self.journal;
        Ok(self.job_id != job.id
            && unless_out_of_reach(fs.stat(path), path)?.is_some()
            && !super::is_same_place(fs, path, &job.journal).or_cannot("check", path)?)
    }
}
