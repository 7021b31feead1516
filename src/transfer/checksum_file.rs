//! Writes the outputs' checksums as a list for `sha256sum -c`.

use std::path::Path;

use sha2::Digest;

use super::preflight::output_exists;
use super::{Delivery, Engine};
use crate::error::{IoContext, Result};
use crate::job::{JobFile, Side, is_remnant_of, partial_path};
use crate::model::checksums::{ChecksumList, Sha256, format_line, read_lines};
use crate::progress::{Event, Phase, in_phase, stop_if_cancelled};
use crate::storage::{Buffer, FileSystem, IoMode, create_verified, if_exists};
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

impl Delivery<'_> {
    pub fn write_checksums(&mut self, path: &Path, replace: bool) -> Result<()> {
        let Engine { fs, observer, .. } = self.engine;
        // A job that was taken up again has not had the bytes in order.
        if self.passed.sha256.is_empty() {
            let hash_all =
                || self.job.files.output.iter().map(|file| self.hash(file)).collect::<Result<_>>();
            self.passed.sha256 =
                in_phase(observer, Phase::Checking, self.job.bytes(Side::Output), hash_all)?;
        }
        let paths = self.job.files.output.iter().map(|output| &*output.path);
        let outputs = paths.zip(self.passed.sha256.iter().copied());
        if !replace && if_exists(fs.stat(path)).or_cannot("read", path)?.is_some() {
            let old = match read_lines(fs, path) {
                Err(problem) if problem.code == Code::BadChecksumList => ChecksumList::default(),
                lines => ChecksumList::parse(&lines?),
            };
            let lists = |(output, sha256)| {
                [old.look_up(output), old.unnamed(true)].contains(&Ok(Some(sha256)))
            };
            if !outputs.clone().all(lists) {
                return Err(output_exists(path).into());
            }
            return self.engine.sync_folder_of(path);
        }
        check_partial_list(fs, path, outputs.clone().map(|(output, _)| output))?;
        let partial = partial_path(path);
        if_exists(fs.remove(&partial)).or_cannot("remove the leftover", &partial)?;
        create_verified(fs, &partial, &checksum_list(outputs))?;
        let renamed = fs.rename(&partial, path, replace).or_cannot("write", path);
        if renamed.is_err() {
            // The failure to rename is the one worth reporting.
            let _ = fs.remove(&partial);
        }
        renamed.and_then(|()| self.engine.sync_folder_of(path))
    }

    fn hash(&self, JobFile { path, len, .. }: &JobFile) -> Result<Sha256> {
        let Engine { fs, observer, tuning } = self.engine;
        let source = fs.open(path, IoMode::Buffered).or_cannot("read", path)?;
        let (mut hasher, mut buffer) = (sha2::Sha256::new(), Buffer::default());
        for at in (0..*len).step_by(tuning.chunk) {
            stop_if_cancelled(observer)?;
            let len = (len - at).min(tuning.chunk as u64);
            hasher.update(&*source.window(at, len as usize, &mut buffer).or_cannot("read", path)?);
            source.forget(at, len);
            observer.on_event(Event::Advanced(len));
        }
        Ok(hasher.finalize().into())
    }
}
