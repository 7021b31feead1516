//! Writes the outputs' checksums as a list for `sha256sum -c`.

use std::path::Path;

use super::preflight::output_exists;
use super::staging::{partial_path, read_back_mismatch};
use super::{Delivery, Transfer};
use crate::error::{IoContext, Result};
use crate::model::checksums::{ChecksumList, Sha256, format_line};
use crate::storage::{Buffer, IoMode, Open, if_exists};

impl Transfer<'_> {
    /// The list for outputs with these paths and hashes. Names are relative to their folder.
    pub fn checksum_list<'p>(outputs: impl Iterator<Item = (&'p Path, Sha256)>) -> Vec<u8> {
        let line = |(path, sha256): (&Path, Sha256)| {
            format_line(&sha256, path.file_name().unwrap_or_default())
        };
        outputs.flat_map(line).collect()
    }

    pub fn write_checksums(&self, path: &Path, delivery: &Delivery, replace: bool) -> Result<()> {
        let paths = self.plan.outputs.iter().map(|output| &*output.path);
        let outputs = paths.zip(delivery.passed.sha256.iter().copied());
        if !replace
            && let Some(old) =
                if_exists(self.fs.read_start(path, 32 << 20)).or_cannot("read", path)?
        {
            let old = ChecksumList::parse(&old);
            let lists = |(output, sha256)| {
                [old.look_up(output), old.unnamed(true)].contains(&Ok(Some(sha256)))
            };
            return if outputs.clone().all(lists) {
                Ok(())
            } else {
                Err(output_exists(path).into())
            };
        }
        let partial = partial_path(path);
        if_exists(self.fs.remove(&partial)).or_cannot("remove the leftover", &partial)?;
        let written = self.write_small_file(&partial, &Self::checksum_list(outputs));
        let renamed =
            written.and_then(|()| self.fs.rename(&partial, path, replace).or_cannot("write", path));
        if renamed.is_err() {
            // The failure to write is the one worth reporting.
            let _ = self.fs.remove(&partial);
        }
        renamed.and_then(|()| self.sync_folder_of(path))
    }

    fn write_small_file(&self, path: &Path, bytes: &[u8]) -> Result<()> {
        let sink =
            self.fs.open_sink(path, Open::Create, IoMode::Buffered).or_cannot("create", path)?;
        sink.write_at(0, bytes).and_then(|()| sink.sync()).or_cannot("write", path)?;
        if sink.read_back(0, bytes.len(), &mut Buffer::default()).or_cannot("read back", path)?
            != bytes
        {
            return Err(read_back_mismatch(path).into());
        }
        Ok(())
    }
}
