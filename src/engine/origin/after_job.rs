//! The origin record of the outputs of a merge, a split or an edited copy.
//!
//! It is made from the job alone, since an in-place job has emptied its inputs by then. It is written
//! before the first input is deleted, so a journal need not hold it.

use std::path::{Path, PathBuf};

use super::draft::{Draft, PublishedInputs, joined_header};
use super::store::{fits, open_model, remove, store, stored, stored_record};
use crate::checksums::{
    HeaderState, Origin, Outline, ShardOutline, first_file_of_origin, header_digest,
    lasting_address, origin_path, recipes_for,
};
use crate::error::Result;
use crate::format::Header;
use crate::job::{Job, Verb};
use crate::model::ModelKind;
use crate::model::edits::{EditRecord, Edits};
use crate::plan::{Pieces, Plan, PlanFile, Position, Side, Span, digest_of_header};
use crate::record::{OriginFault, OriginFile, OriginRecord};
use crate::source::{DirCache, origin_of};
use crate::storage::{FileSystem, IoMode};
use crate::{Code, Error, Finding};

/// Hands what is known of the inputs of a job on to its outputs, which have their names.
pub(crate) struct JobOrigin<'a> {
    pub fs: &'a dyn FileSystem,
    pub job: &'a Job,
    /// The record of each input's edits.
    pub edits: &'a Edits,
    /// Whether the outputs and the plan's headers have all that the checksums of the inputs cover.
    pub can_be_rebuilt: bool,
    /// Whether the outputs were there before this job.
    pub were_present: bool,
}

impl JobOrigin<'_> {
    pub fn write(&self) -> Result<()> {
        // An edit in place keeps the name of its file, and so its record. A copy that has deleted
        // inputs no longer has their headers, and wrote its record before.
        if self.job.request.verb == Verb::Rewrite || !self.has_headers() {
            return Ok(());
        }
        let (fs, files) = (self.fs, self.job.outputs().iter().map(|file| file.path.clone()));
        let files = &Vec::from_iter(files);
        let old = stored(fs, &files[0])?;
        // The record and the undo file of the inputs go with them, so a second draft would know less.
        if let Some(Ok(old)) = &old
            && !self.has_every_input()?
            && open_model(fs, files)?.is_some_and(|model| fits(fs, old, &model))
        {
            return Ok(());
        }
        let new = match self.describe(files) {
            Ok(new) => new,
            Err(error) if self.were_present => return Err(error),
            // The model is better off with no record than with that of the one it has replaced.
            Err(error) => return store(fs, &files[0], None).and(Err(error)),
        };
        let adds_nothing = match (&old, &new) {
            (_, None) | (Some(Err(OriginFault::FromLaterVersion)), _) => true,
            (Some(Ok(old)), Some(new)) => {
                let is_of_same_files = (&old.shards, &old.samples) == (&new.shards, &new.samples);
                is_of_same_files && old.address.is_some() && new.address.is_none()
            }
            _ => false,
        };
        if self.were_present && adds_nothing {
            return Ok(());
        }
        store(fs, &files[0], new.as_ref())
    }

    fn has_every_input(&self) -> Result<bool> {
        for input in self.job.inputs() {
            if !self.fs.exists(&input.path)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Removes the record of inputs that have been deleted, if the outputs have taken its place.
    pub fn remove_record_of_inputs(&self) -> Result<()> {
        let (fs, first) = (self.fs, &self.job.inputs()[0].path);
        if self.job.request.verb == Verb::Rewrite {
            return Ok(());
        }
        let Some(new) = stored_record(fs, &self.job.outputs()[0].path)? else { return Ok(()) };
        let path = if let Some(origin) = self.origin_of_inputs()? {
            origin.path
        } else if stored_record(fs, first)?.is_some_and(|old| old.files == new.files) {
            origin_path(first)
        } else {
            return Ok(());
        };
        // The input may have been a link to a model that is still there.
        if fs.exists(&first_file_of_origin(&path))? {
            return Ok(());
        }
        remove(fs, &path)
    }

    fn describe(&self, files: &[PathBuf]) -> Result<Option<OriginRecord>> {
        let (job, plan) = (self.job, &*self.job.plan);
        let origin = self.origin_of_inputs()?;
        let changed_tensors = origin.as_ref().and_then(|it| it.record.changed_tensors.clone());
        let mut draft = match origin {
            Some(origin) if !origin.record.recipes.is_empty() || !origin.record.has_checksums() => {
                self.hand_on(origin).unwrap_or_else(|| self.of_inputs(None))
            }
            origin => self.of_inputs(origin),
        };
        if draft.address.is_none()
            && let Some((address, commit)) = address_in_cache(self.fs, &job.inputs()[0].path)?
        {
            (draft.address, draft.commit) = (Some(address), Some(commit));
        }
        let has_checksums = draft.files.iter().any(|file| file.checksum.is_some());
        if draft.address.is_none() && !has_checksums && changed_tensors.is_none() {
            return Ok(None);
        }
        let Some(local) = open_model(self.fs, files)? else {
            let predicate = "is not taken for a whole model under this name";
            return Err(Finding::about(&files[0], Code::NoModel, predicate).into());
        };
        // The digest of a header that was read wrongly would make the model fail from now on.
        let found = local.shards.iter().map(|shard| digest_of_header(shard.header.as_bytes()));
        if !found.eq(job.outputs().iter().map(|file| file.header_digest)) {
            return Err(Finding::read_back_mismatch(&files[0]).into());
        }
        draft.changed_tensors = changed_tensors;
        let is_copy = |span: &Span| span.at.input == span.at.output;
        let is_of_inputs = draft.files.iter().map(|f| f.len).eq(job.inputs().iter().map(|f| f.len));
        if is_of_inputs && plan.spans.iter().all(is_copy) && draft.is_copied_by(plan, &local) {
            draft.recipes.clear();
        }
        draft.follow(plan, &local);
        draft.finish(self.fs, &local).map(Some)
    }

    /// For inputs that have been made from published files themselves.
    fn hand_on(&self, Origin { mut record, headers, .. }: Origin) -> Option<Draft> {
        let outline = self.outline();
        let has_own_checksums = self.job.vouched_for > 0;
        if matches!(headers, HeaderState::Changed(_)) {
            return None;
        }
        let has_renewed_checksums =
            record.is_after_surgery() && self.job.vouched_for == self.job.inputs().len();
        if !record.has_checksums() && has_own_checksums || has_renewed_checksums {
            let (address, commit) = (record.address, record.commit);
            return Some(Draft { address, commit, ..self.of_inputs(None) });
        }
        let first = outline.unedited().unwrap_or(&outline.shard(0)?.header);
        let has_other_keys =
            headers == HeaderState::Edited && header_digest(first) != record.shards[0].header;
        let recipes = recipes_for(&mut record, &outline)?;
        let OriginRecord { address, commit, files, .. } = record;
        Some(Draft { address, commit, files, recipes, has_other_keys, changed_tensors: None })
    }

    /// For inputs that are the published files. `origin` is any record of their download.
    fn of_inputs(&self, origin: Option<Origin>) -> Draft {
        let (job, first) = (self.job, &self.job.inputs()[0].path);
        let joined_name = &first.with_file_name(&job.merged_name);
        let mut draft = Draft::of(PublishedInputs {
            plan: &job.plan,
            checksums: job.records.iter().map(|record| record.checksum).collect(),
            joined: job.joined_checksum.map(|checksum| (&**joined_name, checksum)),
            edits: self.edits,
        });
        let has_same_checksums = |record: &OriginRecord| {
            let sha256 = |file: &OriginFile| file.checksum.map(|sum| sum.sha256);
            record.files.iter().map(sha256).eq(draft.files.iter().map(sha256))
        };
        if let Some(record) = origin.map(|origin| origin.record).filter(has_same_checksums) {
            (draft.address, draft.commit, draft.files) =
                (record.address, record.commit, record.files);
        } else {
            draft.address = lasting_address(first);
            draft.commit = Some(job.request.commit.clone()).filter(|commit| !commit.is_empty());
        }
        if !self.can_be_rebuilt {
            draft.give_up_checksums();
        }
        draft
    }

    /// The data of the inputs is read from the outputs, which have all of it.
    fn origin_of_inputs(&self) -> Result<Option<Origin>> {
        let plan = &*self.job.plan;
        if !self.has_headers() {
            return Ok(None);
        }
        let likeness = |outline: &Outline, record: &OriginRecord| {
            let pieces = Pieces::of(plan);
            outline.likeness(record, |shard, offset, into| {
                self.read_input(&pieces, position_in_inputs(plan, shard, offset), into)
            })
        };
        let first = &self.job.inputs()[0].path;
        let dirs = &DirCache::new(self.fs);
        let found = Origin::find_with(dirs, first, || self.outline(), likeness);
        // A warning about the record was given when the job began.
        let mut problems = dirs.take_problems();
        let origin = found.unwrap_or_else(|problem| {
            problems.push(problem);
            None
        });
        problems.retain(Finding::is_error);
        Error::unless_empty(problems).map(|()| origin)
    }

    fn read_input(&self, pieces: &Pieces, at: Position, into: &mut [u8]) -> bool {
        let plan = &self.job.plan;
        let read = |from: Position, into: &mut [u8]| {
            let output = self.fs.open(&plan.files.output[from.file].path, IoMode::Buffered)?;
            output.read_at(from.offset, into)
        };
        // A sample may lie across the end of a raw part.
        at.offset + into.len() as u64 <= plan.files.input[at.file].len
            && plan.read_at(pieces, (Side::Input, at), into, read).is_ok()
    }

    /// A plan that was read from the journal of a copy lacks the headers of its inputs.
    fn has_headers(&self) -> bool {
        self.job.inputs().iter().all(|file| file.header.len() as u64 == file.header_len)
    }

    fn outline(&self) -> Outline {
        let (plan, inputs) = (&self.job.plan, self.job.inputs());
        let shards = inputs.chunks(if plan.kind == ModelKind::Parts { inputs.len() } else { 1 });
        let of_shard = |(index, files): (usize, &[PlanFile])| {
            let header = Header::parse_shared(joined_header(files)).ok()?;
            let unedited = self.edits.get(&index).and_then(EditRecord::original_header);
            let len = files.iter().map(|file| file.len).sum();
            Some(ShardOutline { header, unedited, len, is_whole: true })
        };
        Outline { shards: shards.enumerate().map(of_shard).collect() }
    }
}

/// Removes the record of a model that the outputs have replaced.
pub(crate) fn remove_stale_origin(fs: &dyn FileSystem, job: &Job) -> Result<()> {
    if job.request.verb == Verb::Rewrite {
        return Ok(());
    }
    store(fs, &job.outputs()[0].path, None)
}

fn position_in_inputs(plan: &Plan, shard: usize, offset: u64) -> Position {
    let (inputs, mut at) = (&plan.files.input, Position { file: shard, offset });
    while plan.kind == ModelKind::Parts
        && at.file + 1 < inputs.len()
        && at.offset >= inputs[at.file].len
    {
        at = Position { file: at.file + 1, offset: at.offset - inputs[at.file].len };
    }
    at
}

/// The address of a file in the Hub's cache, and its commit. An update goes by the address alone.
fn address_in_cache(fs: &dyn FileSystem, file: &Path) -> Result<Option<(PathBuf, String)>> {
    let take_commit_out = |pinned: PathBuf| {
        let (repo, rest) = pinned.to_str()?.split_once('@')?;
        let (commit, path) = rest.split_once('/')?;
        Some((format!("{repo}/{path}").into(), commit.into()))
    };
    let dirs = &DirCache::new(fs);
    let found = origin_of(dirs, file).and_then(take_commit_out);
    Error::unless_empty(dirs.take_problems()).map(|()| found)
}
