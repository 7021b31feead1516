//! Where local files have bytes that should be the source's.

use std::ops::Range;
use std::path::PathBuf;

use crate::error::{IoContext, Result};
use crate::model::Model;
use crate::plan::{Placement, Ranges, SourceModel, Target};
use crate::storage::{Buffer, FileSystem, IoMode};

#[derive(Default)]
pub(crate) struct Holdings {
    paths: Vec<PathBuf>,
    /// These are sorted by their place in the source, and never overlap there.
    placements: Vec<Placement>,
}

impl Holdings {
    /// Each file comes with its length, and holds only what lies before that.
    pub fn new<'p>(
        files: Vec<(PathBuf, u64)>,
        placements: impl IntoIterator<Item = &'p Placement>,
    ) -> Self {
        let present = placements.into_iter().filter_map(|p| p.within_file(&(0..files[p.file].1)));
        let mut sorted: Vec<_> = present.collect();
        sorted.sort_by_key(|placement| placement.source.start);
        let mut placements = Vec::new();
        sorted.into_iter().for_each(|placement| placement.push_onto(&mut placements));
        Self { paths: files.into_iter().map(|(path, _)| path).collect(), placements }
    }

    /// The tensors of `local` that have the name, type and shape of one in the source.
    pub fn of_namesakes(source: &SourceModel<'_>, local: &Model) -> Self {
        let mut placements = Vec::new();
        for theirs in source.model.placed_tensors() {
            let Some(ours) = local.tensor(theirs.entry.name()) else { continue };
            if !ours.entry.describes_same(&theirs.entry) {
                continue;
            }
            // A tensor may lie in several raw parts.
            let (mut rest, mut at) = (source.slot_of(theirs, ours.slot.len), ours.slot.start);
            while !rest.is_empty() && at < ours.shard.len {
                let (file, offset) = local.locate(ours.shard, at);
                let len = (local.files[file].stat.len - offset).min(rest.end - rest.start);
                placements.push(Placement { source: rest.start..rest.start + len, file, offset });
                (rest.start, at) = (rest.start + len, at + len);
            }
        }
        let files = local.files.iter().map(|file| (file.path.clone(), file.stat.len));
        Self::new(files.collect(), &placements)
    }

    pub fn held(&self) -> Ranges {
        self.placements.iter().map(|placement| placement.source.clone()).collect()
    }

    /// The bytes that are held in the target's own file, at the place that the target has for them.
    pub fn held_as_in(&self, target: &Target) -> Ranges {
        let mut same = Vec::new();
        for wanted in &target.placements {
            for held in self.within(wanted.source.clone()) {
                let offset = wanted.offset + (held.source.start - wanted.source.start);
                if (self.path_of(&held), held.offset) == (&target.path, offset) {
                    same.push(held.source);
                }
            }
        }
        same.into_iter().collect()
    }

    pub fn limited_to(&self, ranges: &Ranges) -> Self {
        let placements = ranges.iter().flat_map(|range| self.within(range)).collect();
        Self { paths: self.paths.clone(), placements }
    }

    pub fn within(&self, range: Range<u64>) -> impl Iterator<Item = Placement> + '_ {
        let first = self.placements.partition_point(|p| p.source.end <= range.start);
        self.placements[first..].iter().map_while(move |p| p.within_source(&range))
    }

    pub fn path_of(&self, placement: &Placement) -> &PathBuf {
        &self.paths[placement.file]
    }

    /// Fills `into`, which stands for `range`. It gets zeros where no file has the bytes.
    pub fn read(
        &self,
        fs: &dyn FileSystem,
        range: &Range<u64>,
        into: &mut [u8],
        spare: &mut Buffer,
    ) -> Result<()> {
        into.fill(0);
        for placement in self.within(range.clone()) {
            let (path, source) = (self.path_of(&placement), &placement.source);
            let into = &mut into
                [(source.start - range.start) as usize..(source.end - range.start) as usize];
            // The checksum has to vouch for the disk, and not for the cache.
            let file = fs.open(path, IoMode::Direct).or_cannot("open", path)?;
            let window =
                file.window(placement.offset, into.len(), spare).or_cannot("read", path)?;
            into.copy_from_slice(&window);
            window.check().or_cannot("read", path)?;
            drop(window);
            file.forget(placement.offset, into.len() as u64);
        }
        Ok(())
    }
}
