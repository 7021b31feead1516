//! Writes the outputs' checksums as a list for `sha256sum -c`.

use std::path::Path;

use sha2::Digest;

use super::context::{Engine, output_exists};
use super::stages::Consumer;
use crate::check::data::hash_files;
use crate::error::{IoContext, Result};
use crate::hashing::Algorithm;
use crate::job::journal::{Job, partial_path};
use crate::job::{Metadata, replace_small_file};
use crate::model::InputFile;
use crate::model::checksums::{ChecksumList, Sha256, format_line, read_lines};
use crate::pass::Pass;
use crate::progress::Phase;
use crate::record::is_remnant_of;
use crate::storage::{FileSystem, create_verified, if_exists};
use crate::{Code, Finding};

/// The list for outputs with these paths and hashes. Names are relative to their folder.
pub(crate) fn checksum_list<'p>(outputs: impl Iterator<Item = (&'p Path, Sha256)>) -> Vec<u8> {
    let line = |(path, sha256): (&Path, Sha256)| {
        format_line(&sha256, path.file_name().unwrap_or_default())
    };
    outputs.flat_map(line).collect()
}

/// Fails unless the `.partial` of the list at `path` is absent, or is what a crash left of a list
/// of these outputs, whatever their hashes.
pub(super) fn check_partial_list<'p>(
    fs: &dyn FileSystem,
    path: &Path,
    outputs: impl Iterator<Item = &'p Path>,
) -> Result<()> {
    let (partial, form) = (partial_path(path), checksum_list(outputs.map(|path| (path, [0; 32]))));
    let found =
        if_exists(fs.read_start(&partial, form.len() as u64 + 1)).or_cannot("read", &partial)?;
    let mut found = found.unwrap_or_default();
    for (byte, &expected) in found.iter_mut().zip(&form) {
        if expected == b'0' && byte.is_ascii_hexdigit() {
            *byte = expected;
        }
    }
    if is_remnant_of(&found, &form) { Ok(()) } else { Err(Finding::in_the_way(&partial).into()) }
}

/// Hashes the outputs while they are written.
#[derive(Default)]
pub(super) struct OutputHashes {
    current: sha2::Sha256,
    pub finished: Vec<Sha256>,
}

impl Consumer for OutputHashes {
    fn consume(&mut self, bytes: &[u8]) -> Result<()> {
        self.current.update(bytes);
        Ok(())
    }

    fn end_output(&mut self) -> Result<()> {
        self.finished.push(self.current.finalize_reset().into());
        Ok(())
    }
}

/// Hashes finished outputs, for a job that has not had their bytes in order.
pub(crate) fn hash_outputs(
    Engine { fs, observer, .. }: Engine<'_>,
    job: &Job,
) -> Result<Vec<Sha256>> {
    let mut files = Vec::new();
    for output in job.outputs() {
        let stat = fs.stat(&output.path).or_cannot("read", &output.path)?;
        files.push(InputFile { path: output.path.clone(), stat, is_link: false });
    }
    let pass = Pass { phase: Phase::Checking, ..Pass::reading(fs, observer, &files) };
    let digests = hash_files(pass, Algorithm::Sha256)?.into_iter();
    digests.map(|digest| Ok(digest?.try_into().expect("a SHA-256 has 32 bytes"))).collect()
}

/// `hashes` has one for each output. A list that is there already and says the same is kept.
pub(crate) fn write_checksum_list(
    engine: Engine<'_>,
    job: &Job,
    hashes: &[Sha256],
    replace: bool,
) -> Result<()> {
    let (fs, path) = (engine.fs, &job.checksum_list_path());
    let outputs = job.outputs().iter().map(|output| &*output.path).zip(hashes.iter().copied());
    if !replace && if_exists(fs.stat(path)).or_cannot("read", path)?.is_some() {
        let old = match read_lines(fs, path) {
            Err(problem) if problem.code == Code::BadChecksumList => ChecksumList::default(),
            lines => ChecksumList::parse(&lines?),
        };
        let lists =
            |(output, sha256)| [old.look_up(output), old.unnamed(true)].contains(&Ok(Some(sha256)));
        if !outputs.clone().all(lists) {
            return Err(output_exists(path).into());
        }
        return engine.sync_folder_of(path);
    }
    check_partial_list(fs, path, outputs.clone().map(|(output, _)| output))?;
    let partial = partial_path(path);
    if_exists(fs.remove(&partial)).or_cannot("remove the leftover", &partial)?;
    create_verified(fs, &partial, &checksum_list(outputs))?;
    if let Err(error) = fs.rename(&partial, path, replace) {
        // The failure to rename is the one worth reporting.
        let _ = fs.remove(&partial);
        return Err(error).or_cannot("write", path);
    }
    engine.sync_folder_of(path)
}

/// Gives a list a new text, or makes it. After a crash the list is either the old or the new one.
pub(crate) fn replace_list(Engine { fs, .. }: Engine<'_>, path: &Path, text: &[u8]) -> Result<()> {
    replace_small_file(fs, path, text, &Metadata::of_replaced(fs, path)?)
}
