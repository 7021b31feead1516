//! The origin record of the outputs of a merge, a split or an edited copy.
//!
//! It is made from the job alone, since an in-place job has emptied its inputs by then. It is written
//! before the first input is deleted, so a journal need not hold it.

use std::path::{Path, PathBuf};

use super::draft::{Draft, PublishedInputs, joined_header};
use super::store::{as_warning, open_model, remove, store, stored_record};
use crate::Finding;
use crate::checksums::{
    HeaderState, Origin, Outline, ShardOutline, header_digest, lasting_address, recipes_for,
};
use crate::error::Result;
use crate::format::Header;
use crate::job::Job;
use crate::model::ModelKind;
use crate::model::edits::EditRecord;
use crate::plan::{Pieces, Plan, Position, Side, Span, digest_of_header};
use crate::record::{OriginFile, OriginRecord, OwnFile};
use crate::source::{DirCache, origin_of};
use crate::storage::{FileSystem, IoMode};

/// Hands what is known of the inputs of a job on to its outputs, which have their names.
pub(crate) struct JobOrigin<'a> {
    pub fs: &'a dyn FileSystem,
    pub job: &'a Job,
    /// The record of the edits of the first input.
    pub edits: Option<&'a EditRecord>,
    /// Whether the inputs have bytes that are neither in the outputs nor in the plan's headers.
    pub has_bytes_left_out: bool,
    /// Whether the outputs were there before this job.
    pub were_present: bool,
}

impl JobOrigin<'_> {
    /// Returns any warning.
    pub fn write(&self) -> Option<Finding> {
        // A copy that has deleted inputs no longer has their headers, and wrote its record before.
        self.outline()?;
        let files = Vec::from_iter(self.job.outputs().iter().map(|file| file.path.clone()));
        as_warning(self.describe(&files).and_then(|record| {
            if self.were_present && record.as_ref().is_none_or(|new| self.knows_more(new)) {
                return Ok(());
            }
            store(self.fs, &files[0], record.as_ref())
        }))
    }

    /// Whether the outputs have a record already that says more of the same files than this one.
    fn knows_more(&self, new: &OriginRecord) -> bool {
        stored_record(self.fs, &self.job.outputs()[0].path).is_some_and(|old| {
            (&old.shards, &old.samples) == (&new.shards, &new.samples)
                && old.address.is_some()
                && new.address.is_none()
        })
    }

    /// Removes the record of inputs that have been deleted, if the outputs have taken its place.
    pub fn remove_record_of_inputs(&self) -> Option<Finding> {
        let (fs, first) = (self.fs, &self.job.inputs()[0]);
        let new = stored_record(fs, &self.job.outputs()[0].path)?;
        let has_same_files = |old: &OriginRecord| old.files == new.files;
        let path = match self.outline() {
            Some(_) => self.origin_of_inputs().map(|origin| origin.path),
            None => None,
        };
        let named = || {
            stored_record(fs, &first.path).filter(has_same_files)?;
            Some(OwnFile::Origin.of(&first.path))
        };
        let path = path.or_else(named)?;
        // The input may have been a link to a model that is still there.
        if !matches!(fs.exists(&path.with_extension("")), Ok(false)) {
            return None;
        }
        remove(fs, &path).err().map(|error| error.principal().clone().into_warning())
    }

    fn describe(&self, files: &[PathBuf]) -> Result<Option<OriginRecord>> {
        let Some(local) = open_model(self.fs, files) else { return Ok(None) };
        let (job, plan) = (self.job, &*self.job.plan);
        let origin = self.origin_of_inputs();
        let mut draft = match origin {
            Some(origin) if !origin.record.recipes.is_empty() || !origin.record.has_checksums() => {
                self.hand_on(origin).unwrap_or_else(|| self.of_inputs(None))
            }
            origin => self.of_inputs(origin),
        };
        let is_copy = |span: &Span| span.at.input == span.at.output;
        let is_of_inputs = draft.files.iter().map(|f| f.len).eq(job.inputs().iter().map(|f| f.len));
        if is_of_inputs && plan.spans.iter().all(is_copy) && draft.is_copied_by(plan, &local) {
            draft.recipes.clear();
        }
        draft.follow(plan, &local);
        draft.finish(self.fs, &local)
    }

    /// For inputs that have been made from published files themselves.
    fn hand_on(&self, Origin { mut record, headers, .. }: Origin) -> Option<Draft> {
        let outline = self.outline()?;
        let has_own_checksums = self.job.vouched_for > 0;
        if matches!(headers, HeaderState::Changed(_)) {
            return None;
        }
        if !record.has_checksums() && has_own_checksums {
            let (address, commit) = (record.address, record.commit);
            return Some(Draft { address, commit, ..self.of_inputs(None) });
        }
        let first = outline.unedited.as_ref().unwrap_or(&outline.shard(0)?.header);
        let has_other_keys =
            headers == HeaderState::Edited && header_digest(first) != record.shards[0].header;
        let recipes = recipes_for(&mut record, &outline)?;
        let OriginRecord { address, commit, files, .. } = record;
        Some(Draft { address, commit, files, recipes, has_other_keys })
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
        } else if let Some((address, commit)) = address_in_cache(self.fs, first) {
            (draft.address, draft.commit) = (Some(address), Some(commit));
        } else {
            draft.address = lasting_address(first);
            draft.commit = Some(job.request.commit.clone()).filter(|commit| !commit.is_empty());
        }
        if self.has_bytes_left_out {
            draft.give_up_checksums();
        }
        draft
    }

    /// The data of the inputs is read from the outputs, which have all of it.
    fn origin_of_inputs(&self) -> Option<Origin> {
        let (plan, outline) = (&*self.job.plan, self.outline()?);
        let likeness = |outline: &Outline, record: &OriginRecord| {
            let pieces = Pieces::of(plan);
            outline.likeness(record, |shard, offset, into| {
                self.read_input(&pieces, position_in_inputs(plan, shard, offset), into)
            })
        };
        let first = &self.job.inputs()[0].path;
        Origin::find_with(&DirCache::new(self.fs), first, || outline, likeness).ok()?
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

    /// It is `None` if the plan was read from a journal that lacks the headers.
    fn outline(&self) -> Option<Outline> {
        let (plan, inputs) = (&self.job.plan, self.job.inputs());
        if inputs.iter().any(|file| digest_of_header(&file.header) != file.header_digest) {
            return None;
        }
        let mut shards = Vec::new();
        for files in inputs.chunks(if plan.kind == ModelKind::Parts { inputs.len() } else { 1 }) {
            let header = Header::parse_shared(joined_header(files)).ok()?;
            let len = files.iter().map(|file| file.len).sum();
            shards.push(Some(ShardOutline { header, len, is_whole: true }));
        }
        Some(Outline { shards, unedited: self.edits.and_then(EditRecord::original_header) })
    }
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
fn address_in_cache(fs: &dyn FileSystem, file: &Path) -> Option<(PathBuf, String)> {
    let pinned = origin_of(&DirCache::new(fs), file)?;
    let (repo, rest) = pinned.to_str()?.split_once('@')?;
    let (commit, path) = rest.split_once('/')?;
    Some((format!("{repo}/{path}").into(), commit.into()))
}
