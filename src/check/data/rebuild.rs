//! Proves that a model is a published one, without fetching that: each published file is put
//! together again from its header and our tensors, and held against its checksum.

use super::reader::{Reader, lane_over};
use crate::checksums::Checksums;
use crate::discover::check_unchanged;
use crate::display::Escaped;
use crate::error::{IoContext, Result};
use crate::model::{Model, Shard};
use crate::pass::{ChecksumCheck, Chunk, Pass, Substitute};
use crate::plan::{Holdings, Position, Side, SourceModel};
use crate::progress::Phase;
use crate::storage::{Buffer, FileSystem, IoMode};
use crate::{Code, Finding};

/// Every tensor of `published` must have a counterpart in our model, of the same type and size.
pub(crate) fn compare_with_published(
    ours: Reader<'_>,
    published: &Model,
    checksums: &Checksums,
) -> Result<Vec<Finding>> {
    let source = &SourceModel::new(published);
    let holdings = Holdings::of_namesakes(source, ours.model, |_, _| true);
    let rebuilt = WithOurTensors { ours, published, holdings };
    let pass = Pass {
        phase: Phase::Comparing,
        substitute: Some(&rebuilt),
        fails_as_one: true,
        ..Pass::reading(ours.fs, ours.observer, &published.files)
    };
    let work_on = |shard| ([shard], ChecksumCheck::new(published, checksums, pass.alarm));
    let mut works: Vec<_> = published.shards.iter().map(|s| work_on((s, 0..s.len))).collect();
    let lanes = works.iter_mut().map(|(ranges, check)| lane_over(published, ranges, vec![check]));
    let outcome = pass.run(lanes.collect());
    check_unchanged(ours.fs, &ours.model.files).and(outcome)?;

    let mut findings = Vec::new();
    for ([(shard, _)], check) in works {
        findings.extend(check.checker.mismatches.into_iter().map(|m| rebuilt.blame(shard, m)));
    }
    Ok(findings)
}

/// Fills `into` with a file of the source from `at` on, put together from its header and the local
/// bytes. It gets zeros where no local file has them.
pub(crate) fn read_rebuilt(
    fs: &dyn FileSystem,
    holdings: &Holdings<'_>,
    at: Position,
    into: &mut [u8],
    spare: &mut Buffer,
) -> Result<()> {
    holdings.plan.read_at(&holdings.pieces, (Side::Input, at), into, |local, into| {
        let path = holdings.path_of(local);
        // The checksum has to vouch for the disk, and not for the cache.
        let file = fs.open(path, IoMode::Direct).or_cannot("open", path)?;
        let window = file.window(local.offset, into.len(), spare).or_cannot("read", path)?;
        into.copy_from_slice(&window);
        window.check().or_cannot("read", path)?;
        drop(window);
        file.forget(local.offset, into.len() as u64);
        Ok(())
    })
}

/// The published files, with our tensors in them.
struct WithOurTensors<'m> {
    ours: Reader<'m>,
    published: &'m Model,
    holdings: Holdings<'m>,
}

impl Substitute for WithOurTensors<'_> {
    fn fill(&self, chunk: &Chunk<'_>, into: &mut [u8], spare: &mut Buffer) -> Result<()> {
        let (fs, at) = (self.ours.fs, Position { file: chunk.file, offset: chunk.offset });
        read_rebuilt(fs, &self.holdings, at, into, spare)?;
        // What lies before the first tensor and after the last is fetched. It is the header, which
        // has been fetched already, and mostly nothing else.
        let (shard, range) = (chunk.shard.expect("the lanes are shards"), chunk.range_in_shard());
        let index_of = |offset: u64| (offset.clamp(range.start, range.end) - range.start) as usize;
        let first_slot = shard.slots().find(|slot| slot.len > 0);
        let slots_start = first_slot.map_or(shard.len, |slot| slot.start);
        let slots_end = shard.last_slot_with_data().map_or(shard.len, |s| s.start + s.len);
        for outside in [0..index_of(slots_start), index_of(slots_end)..chunk.len] {
            let (path, offset) = (&self.published.files[chunk.file].path, outside.start as u64);
            let source = fs.open(path, IoMode::Buffered).or_cannot("open", path)?;
            source.read_at(chunk.offset + offset, &mut into[outside]).or_cannot("read", path)?;
        }
        Ok(())
    }
}

impl WithOurTensors<'_> {
    /// Names our file that holds the first tensor of the published shard.
    fn blame(&self, published: &Shard, mismatch: Finding) -> Finding {
        let model = self.ours.model;
        let first =
            published.slots().next().map(|slot| published.header.tensor(slot.tensor).name());
        let local =
            first.and_then(|name| model.tensor(name)).map_or(&model.shards[0], |ours| ours.shard);
        let theirs = Escaped::path(mismatch.file.as_deref().unwrap_or(&model.label));
        let predicate = format!("has different data than was published in {theirs}");
        let problem = Finding::about(model.path_of(local), Code::ChecksumMismatch, predicate);
        let hint = "if you did not change the model, download it again. If you did, this difference \
                    is expected, and a download replaces your change";
        Finding { details: mismatch.details, ..problem.hint(hint) }
    }
}
