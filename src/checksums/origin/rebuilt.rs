//! Puts published files together again from their prefixes and the local data, and hashes them.

use std::ops::Range;
use std::path::PathBuf;

use super::likeness::Outline;
use super::prefixes::{LongKeys, PublishedPrefix};
use crate::display::{Count, Escaped};
use crate::model::edits::VersionHasher;
use crate::model::{Model, Shard};
use crate::record::{OriginFile, OriginRecord, Recipe, Run};
use crate::remedy::Invocation;
use crate::source::Sha256;
use crate::{Code, Finding};

/// Takes the recipes out of the record, for the model as it is now. It is `None` if they do not fit.
pub(crate) fn recipes_for(
    record: &mut OriginRecord,
    outline: &Outline,
) -> Option<Vec<Recipe<PublishedPrefix>>> {
    let keys = LongKeys::in_any([&outline.shard(0)?.header].into_iter().chain(outline.unedited()));
    let mut recipes = Vec::new();
    for Recipe { prefixes, data_len, mut runs } in std::mem::take(&mut record.recipes) {
        for run in &mut runs {
            run.offset = outline.present_offset(record, run.shard, run.offset)?;
            if run.local_range().end > outline.shard(run.shard)?.len {
                return None;
            }
        }
        let restored = prefixes.into_iter().map(|parts| PublishedPrefix::restore(parts, &keys));
        recipes.push(Recipe { prefixes: restored.collect::<Option<_>>()?, data_len, runs });
    }
    Some(recipes)
}

/// The published files that a sound model was merged, split or edited from.
pub(crate) struct Rebuilt {
    /// The origin record.
    pub path: PathBuf,
    pub files: Vec<OriginFile>,
    pub recipes: Vec<Recipe<PublishedPrefix>>,
    /// Whether the model has keys or names that the user has changed.
    pub is_edited: bool,
    /// Whether surgery has left the model with data that is in none of the recipes.
    pub is_partial: bool,
}

/// Some local shards, and the published files whose data is in those and in no others.
pub(crate) struct Group {
    pub shards: Range<usize>,
    pub files: Range<usize>,
}

impl Rebuilt {
    pub fn runs(&self) -> impl Iterator<Item = &Run> {
        self.recipes.iter().flat_map(|recipe| &recipe.runs)
    }

    /// How many of the published files have a checksum.
    pub fn known(&self) -> usize {
        self.files.iter().filter(|file| file.checksum.is_some()).count()
    }

    pub fn covers_all(&self) -> bool {
        self.known() == self.files.len()
    }

    pub fn is_from_publisher(&self) -> bool {
        let mut checksums = self.files.iter().filter_map(|file| file.checksum);
        (self.covers_all() || self.is_partial) && checksums.all(|sum| sum.is_from_publisher)
    }

    /// For each shard, whether checksums cover all of its data.
    pub fn covered_shards(&self, model: &Model) -> Vec<bool> {
        if !self.is_partial {
            return vec![self.covers_all(); model.shards.len()];
        }
        let mut covered = vec![0; model.shards.len()];
        for (file, recipe) in self.files.iter().zip(&self.recipes) {
            let runs = recipe.runs.iter().filter(|_| file.checksum.is_some());
            runs.for_each(|run| covered[run.shard] += run.len);
        }
        let data_len = |shard: &Shard| shard.least_len.saturating_sub(shard.data_start());
        model.shards.iter().zip(covered).map(|(shard, bytes)| bytes >= data_len(shard)).collect()
    }

    /// Whether reading the model from start to end gives the published data from start to end.
    pub fn is_in_order(&self) -> bool {
        let mut pairs = self.runs().zip(self.runs().skip(1));
        pairs.all(|(run, next)| (run.shard, run.local_range().end) <= (next.shard, next.offset))
    }

    /// Divides a model that is in order into as many groups as can be hashed side by side.
    pub fn groups(&self, shard_count: usize) -> Vec<Group> {
        let (mut groups, mut start, mut last_shard) = (Vec::new(), (0, 0), None);
        for (file, recipe) in self.recipes.iter().enumerate() {
            let (Some(first), Some(last)) = (recipe.runs.first(), recipe.runs.last()) else {
                continue;
            };
            if last_shard.is_some_and(|shard| shard < first.shard) {
                groups.push(Group { shards: start.0..first.shard, files: start.1..file });
                start = (first.shard, file);
            }
            last_shard = Some(last.shard);
        }
        groups.push(Group { shards: start.0..shard_count, files: start.1..self.files.len() });
        groups
    }

    fn mismatch(&self, model: &Model, index: usize, actual: &Sha256) -> Finding {
        let (file, runs) = (&self.files[index], &self.recipes[index].runs);
        let name = Escaped::path(file.path.file_name().unwrap_or_default());
        let first = runs.iter().map(|run| run.shard).min().unwrap_or(0);
        let last = runs.iter().map(|run| run.shard).max().unwrap_or(0);
        let what = format!("different data than was published in {name}");
        let problem = if first == last {
            let file = model.path_of(&model.shards[first]);
            Finding::about(file, Code::ChecksumMismatch, format!("has {what}"))
        } else {
            // A checksum does not show which of them is at fault, so no file is blamed.
            let (first, last) = (Count::from(first + 1), Count::from(last + 1));
            let label = Escaped::path(&model.label);
            let message = format!("the shards {first} to {last} of {label} have {what}");
            let repair = Invocation::new("repair", [&*model.label]);
            Finding::error(Code::ChecksumMismatch, message)
                .command("to fetch only the bytes that are wrong:", repair)
        };
        let expected = file.checksum.expect("only a file with a checksum is hashed");
        problem
            .detail(format!("expected {}", expected.stored_in(&self.path).describe()))
            .detail(format!("found    {}", hex::encode(actual)))
            .hint(IF_ON_PURPOSE)
    }
}

pub(super) const IF_ON_PURPOSE: &str = "if you changed or replaced the model on purpose, delete \
    its .origin file. If not, the model is damaged";

/// Holds some published files against their checksums, as the local bytes of their runs go by in order.
pub(crate) struct RebuiltChecker<'m> {
    model: &'m Model,
    rebuilt: &'m Rebuilt,
    /// The files that are not finished. The first is being hashed.
    files: Range<usize>,
    hashers: Option<Vec<VersionHasher>>,
    /// The index of that file's next run, and how much of the file's data has been hashed.
    run: usize,
    reached: u64,
    pub matched: usize,
    pub mismatches: Vec<Finding>,
}

impl<'m> RebuiltChecker<'m> {
    pub fn new(model: &'m Model, rebuilt: &'m Rebuilt, files: Range<usize>) -> Self {
        let (hashers, run, reached, matched, mismatches) = Default::default();
        Self { model, rebuilt, files, hashers, run, reached, matched, mismatches }
    }

    /// These are the bytes from `offset` on of the shard with this index.
    pub fn update(&mut self, shard: usize, offset: u64, bytes: &[u8]) {
        let given = offset..offset + bytes.len() as u64;
        while let Some(run) = self.next_run() {
            let start = run.offset + (self.reached - run.start);
            if run.shard != shard || !given.contains(&start) {
                return;
            }
            let end = given.end.min(run.local_range().end);
            self.hash(&bytes[(start - offset) as usize..(end - offset) as usize]);
            self.run += usize::from(end == run.local_range().end);
        }
    }

    /// Hashes all that comes before the next local byte, and gives the run that has that byte.
    pub fn next_run(&mut self) -> Option<Run> {
        while !self.files.is_empty() {
            let recipe = &self.rebuilt.recipes[self.files.start];
            let run = recipe.runs.get(self.run).copied();
            let end_of_zeros = run.map_or(recipe.data_len, |run| run.start);
            while self.reached < end_of_zeros {
                static ZEROS: [u8; 4096] = [0; 4096];
                self.hash(&ZEROS[..(end_of_zeros - self.reached).min(ZEROS.len() as u64) as usize]);
            }
            if run.is_some() {
                return run;
            }
            self.finish_file();
        }
        None
    }

    fn hash(&mut self, bytes: &[u8]) {
        self.hashers().iter_mut().for_each(|hasher| hasher.update(bytes));
        self.reached += bytes.len() as u64;
    }

    /// One for each way in which the checksum of the present file may have been made.
    fn hashers(&mut self) -> &mut Vec<VersionHasher> {
        let (index, rebuilt) = (self.files.start, self.rebuilt);
        self.hashers.get_or_insert_with(|| {
            let (recipe, mut hashers) = (&rebuilt.recipes[index], Vec::new());
            let Some(checksum) = rebuilt.files[index].checksum else { return hashers };
            for prefix in &recipe.prefixes {
                hashers.push(VersionHasher::new(prefix.slices(), 0));
                if checksum.may_be_git_id {
                    let prefix_len: u64 = prefix.slices().map(|slice| slice.len() as u64).sum();
                    let of_git = format!("blob {}\0", prefix_len + recipe.data_len);
                    let start = [of_git.as_bytes()].into_iter().chain(prefix.slices());
                    hashers.push(VersionHasher::new(start, 0));
                }
            }
            hashers
        })
    }

    fn finish_file(&mut self) {
        let found = Vec::from_iter(self.hashers().drain(..).map(VersionHasher::finish));
        let index = self.files.start;
        match self.rebuilt.files[index].checksum {
            Some(expected) if found.contains(&expected.sha256) => self.matched += 1,
            Some(_) => self.mismatches.push(self.rebuilt.mismatch(self.model, index, &found[0])),
            None => {}
        }
        (self.files.start, self.hashers, self.run, self.reached) = (index + 1, None, 0, 0);
    }
}
