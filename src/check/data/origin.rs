//! The stages that hold a merged, split or edited model against the checksums in its origin record.

use crate::checksums::{Rebuilt, RebuiltChecker};
use crate::display::{Count, Escaped};
use crate::error::Result;
use crate::model::{Model, Shard};
use crate::pass::{Chunk, Stage};
use crate::plan::Ranges;
use crate::{Code, Finding};

fn index_of(shard: &Shard) -> usize {
    shard.number as usize - 1
}

impl Stage<'_> for RebuiltChecker<'_> {
    fn feed(&mut self, chunk: &Chunk<'_>, bytes: &[u8]) -> Result<()> {
        let shard = chunk.shard.expect("the lanes are shards");
        self.update(index_of(shard), chunk.shard_offset, bytes);
        Ok(())
    }
}

/// For each shard, the bytes that are neither its header nor a part of a published file.
pub(super) fn padding_of(model: &Model, rebuilt: &Rebuilt) -> Vec<Ranges> {
    if rebuilt.is_partial {
        return vec![Ranges::default(); model.shards.len()];
    }
    let mut published = vec![Vec::new(); model.shards.len()];
    rebuilt.runs().for_each(|run| published[run.shard].push(run.local_range()));
    let padding = |(shard, runs): (&Shard, Vec<_>)| {
        Ranges::from(shard.header_len()..shard.len).without(&Ranges::from_iter(runs))
    };
    model.shards.iter().zip(published).map(padding).collect()
}

/// No checksum covers those bytes, and they were written as zeros.
pub(super) struct PaddingCheck<'m> {
    pub model: &'m Model,
    pub padding: &'m [Ranges],
    pub found: Option<Finding>,
}

impl Stage<'_> for PaddingCheck<'_> {
    fn feed(&mut self, chunk: &Chunk<'_>, bytes: &[u8]) -> Result<()> {
        let Some(shard) = chunk.shard.filter(|_| self.found.is_none()) else { return Ok(()) };
        for range in self.padding[index_of(shard)].within(chunk.range_in_shard()) {
            let start = (range.start - chunk.shard_offset) as usize;
            let padding = &bytes[start..][..(range.end - range.start) as usize];
            if let Some(index) = padding.iter().position(|&byte| byte != 0) {
                let at = chunk.offset + (start + index) as u64;
                let predicate = format!("has data at byte {}, where it had zeros", Count(at));
                let file = &self.model.files[chunk.file].path;
                self.found = Some(Finding::about(file, Code::ChecksumMismatch, predicate).at(at));
                break;
            }
        }
        Ok(())
    }
}

/// What the check of the checksums says if this many published files have matched.
pub(super) fn describe_match(rebuilt: &Rebuilt, matched: usize, has_new_names: bool) -> String {
    let kind = if rebuilt.is_from_publisher() { "published" } else { "original" };
    let files = match (matched, rebuilt.files.len()) {
        (1, 1) => format!("the {kind} file"),
        (some, all) if some == all => format!("all {} {kind} files", Count::from(all)),
        (some, all) => format!("{} of {} {kind} files", Count::from(some), Count::from(all)),
    };
    let record = Escaped::path(rebuilt.path.file_name().unwrap_or_default());
    if rebuilt.is_partial {
        return format!(
            "the unchanged data matches the SHA-256 of {files}, as recorded in {record}"
        );
    }
    let except = match (rebuilt.is_edited, has_new_names) {
        (_, true) => ", except for the new names and any edited keys",
        (true, false) => ", except for the edited keys",
        (false, false) => "",
    };
    format!("it matches the SHA-256 of {files}, as recorded in {record}{except}")
}
