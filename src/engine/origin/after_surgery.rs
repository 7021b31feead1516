//! The origin record of a model whose tensors have been dropped or taken.
//!
//! Only before the job can a replaced tensor be compared with the donor's. So the record is begun
//! then, kept in the journal as the job's *history*, and completed when the files have their names.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::path::Path;

use super::after_fetch::{draft_of_source, has_bytes_left_out};
use super::draft::Draft;
use super::store::{open_model, remove, store, store_over_own_record, stored_record};
use crate::checksums::{
    Checksums, LongKeys, Origin, Outline, PublishedPrefix, Sha256, lasting_address, marked_bytes,
    origin_path, recipes_for,
};
use crate::engine::context::Engine;
use crate::error::Result;
use crate::job::Job;
use crate::model::edits::TensorChange;
use crate::model::{Model, TensorRef};
use crate::plan::{Holdings, SourceModel, digest};
use crate::progress::stop_if_cancelled;
use crate::record::{ChangedTensors, Decoder, Encoder, LONGEST_MARK, Mark, OriginRecord, Recipe};
use crate::source::DirCache;
use crate::storage::FileSystem;
use crate::{Code, Error, Finding};

/// Two tensors mostly differ within this much of their starts, and the donor may be on a server.
const FIRST_LOOK: u64 = 4096;
const LATER_LOOK: u64 = 4 << 20;
/// A short mark is seldom hit by damage.
const MARK_OF_DIFFERENCE: usize = 64;

pub(crate) struct BeforeSurgery<'a> {
    /// The whole model, with its old names.
    pub model: &'a Model,
    pub checksums: &'a Checksums,
    pub donor: Option<&'a Model>,
    pub changes: &'a [TensorChange],
    /// For an edit in place: whether the data of each shard stays where it is.
    pub staying_shards: Option<&'a [bool]>,
    /// A dry run needs only the length of the history, and fetches no tensor for that.
    pub is_dry_run: bool,
}

/// The marks are known by the new names of their tensors, and have no digests yet.
type Marks = Vec<(Vec<u8>, Mark)>;

pub(crate) fn history_before_surgery(
    engine: Engine<'_>,
    before: BeforeSurgery<'_>,
) -> Result<Vec<u8>> {
    let (model, dirs) = (before.model, &DirCache::new(engine.fs));
    let mut draft = before.draft_of_unchanged_data(engine.fs)?;
    draft.address = lasting_address(&model.files[0].path);
    // The search for checksums has warned of a record that cannot be used.
    let origin = match Origin::find(dirs, model) {
        Err(problem) if problem.is_error() => return Err(problem.into()),
        found => found.ok().flatten(),
    };
    if let Some(Origin { record, .. }) = origin {
        let first = lasting_address(&record.files[0].path);
        (draft.address, draft.commit) = (first.or(record.address), record.commit);
    }

    let earlier = before.checksums.changed_tensors.clone().unwrap_or_default();
    let marks = before.marks(engine, &earlier)?;
    let ChangedTensors { mut earlier_tables, mut outdated, .. } = earlier;
    let outline = &Outline::of(model);
    earlier_tables.extend(outline.table_digests());
    // The undo file may go. An edited shard then matches no list, even if the job leaves it alone.
    for &edited in model.edits.keys().filter(|_| before.staying_shards.is_some()) {
        outdated.extend(Checksums::all_for(dirs, &model.files[edited])?);
    }
    Error::unless_harmless(&dirs.take_problems())?;
    draft.changed_tensors = Some(ChangedTensors { earlier_tables, outdated, ..Default::default() });

    let mut out = Encoder::default();
    // The job may change any key, so the published headers are stored whole.
    out.bytes(&draft.without_samples(outline, &LongKeys::in_any([])).encode());
    out.list(&marks, |out, (name, mark)| {
        out.bytes(name);
        Mark::encode(out, mark);
    });
    Ok(out.0)
}

fn decode_history(bytes: &[u8]) -> Option<(OriginRecord, Marks)> {
    let from = &mut Decoder(bytes);
    let record = OriginRecord::decode(from.bytes()?).ok()?;
    let marks = from.list(|from| Some((from.bytes()?.to_vec(), Mark::decode(from)?)))?;
    Some((record, marks))
}

impl BeforeSurgery<'_> {
    /// A published file keeps its checksum if all of its data stays where it is.
    fn draft_of_unchanged_data(&self, fs: &dyn FileSystem) -> Result<Draft> {
        let Self { model, checksums, .. } = *self;
        let source = &SourceModel::new(model);
        let holdings = Holdings::of_namesakes(source, model, |_, _| true);
        let mut draft = draft_of_source(&holdings.plan, model, checksums);
        let Some(stays) = self.staying_shards else {
            draft.give_up_checksums();
            return Ok(draft);
        };
        let is_replaced =
            |recipe: &Recipe<PublishedPrefix>| recipe.runs.iter().any(|run| !stays[run.shard]);
        match &checksums.rebuilt {
            Some(rebuilt) if rebuilt.covers_all() || checksums.covered() < model.files.len() => {
                (draft.files, draft.recipes) = (rebuilt.files.clone(), rebuilt.recipes.clone());
            }
            _ if checksums.covered() > 0 && has_bytes_left_out(fs, &holdings)? => {
                draft.give_up_checksums();
            }
            _ => draft.follow(&holdings.plan, model),
        }
        for (file, recipe) in draft.files.iter_mut().zip(&mut draft.recipes) {
            if file.checksum.is_none() || is_replaced(recipe) {
                let prefixes = vec![PublishedPrefix::of(&Default::default())];
                (file.checksum, *recipe) = (None, Recipe { prefixes, data_len: 0, runs: vec![] });
            }
        }
        Ok(draft)
    }

    /// Those of the tensors that this job or an earlier one has taken.
    fn marks(&self, engine: Engine<'_>, earlier: &ChangedTensors) -> Result<Marks> {
        let by_old_name = self.changes.iter().filter_map(|it| Some((it.old_name()?, it)));
        let (by_old_name, mut marks) = (HashMap::<_, _>::from_iter(by_old_name), Marks::new());
        for (mark, tensor) in earlier.marks_in(self.model) {
            let name = match by_old_name.get(tensor.entry.name()) {
                // What told the model from its original does so still, if the tensor is replaced again.
                Some(change) if change.moves_data() && mark.former.is_none() => None,
                Some(change) => change.new_name(),
                None => Some(tensor.entry.name()),
            };
            marks.extend(name.map(|name| (name.into(), *mark)));
        }

        let mut lookalikes = Vec::new();
        for change in self.changes {
            let theirs = self.donor.zip(change.donor_name.as_ref());
            let theirs = theirs.and_then(|(donor, name)| donor.tensor(name));
            let (Some(name), Some(theirs)) = (change.new_name(), theirs) else { continue };
            let len = theirs.slot.bytes().min(LONGEST_MARK);
            marks.extend((len > 0).then(|| (name.into(), Mark { len, ..Mark::default() })));
            let ours = change.old_name().and_then(|name| self.model.tensor(name));
            let ours = ours.filter(|ours| ours.entry.tensor_type() == theirs.entry.tensor_type());
            lookalikes.extend(ours.map(|ours| (name, ours, theirs)));
        }
        let has_costly_reads =
            self.model.has_costly_reads() || self.donor.is_some_and(Model::has_costly_reads);
        if self.is_dry_run && has_costly_reads {
            return Ok(marks);
        }
        // One difference is enough to tell a shard from its original.
        let mut told_apart = HashSet::new();
        for range in [0..FIRST_LOOK, FIRST_LOOK..u64::MAX] {
            for &(name, ours, theirs) in &lookalikes {
                if !told_apart.contains(&ours.shard.number)
                    && let Some(mark) =
                        self.first_difference(engine, ours, theirs, range.clone())?
                {
                    told_apart.insert(ours.shard.number);
                    marks.push((name.into(), mark));
                }
            }
        }
        Ok(marks)
    }

    fn first_difference(
        &self,
        Engine { fs, observer, .. }: Engine<'_>,
        ours: TensorRef<'_>,
        theirs: TensorRef<'_>,
        range: Range<u64>,
    ) -> Result<Option<Mark>> {
        let donor = self.donor.expect("a tensor has been taken from it");
        let end = range.end.min(ours.slot.bytes()).min(theirs.slot.bytes());
        for start in (range.start..end).step_by(LATER_LOOK as usize) {
            stop_if_cancelled(observer)?;
            let piece = &Mark { start, len: LATER_LOOK.min(end - start), ..Mark::default() };
            let old = marked_bytes(fs, self.model, ours, piece)?;
            let new = marked_bytes(fs, donor, theirs, piece)?;
            let pairs = old.chunks(MARK_OF_DIFFERENCE).zip(new.chunks(MARK_OF_DIFFERENCE));
            let mut places = (start..).step_by(MARK_OF_DIFFERENCE).zip(pairs);
            if let Some((start, (old, _))) = places.find(|(_, (old, new))| old != new) {
                let len = old.len() as u64;
                return Ok(Some(Mark { start, len, former: Some(digest(old)), ..Mark::default() }));
            }
        }
        Ok(None)
    }
}

/// Gives the result of a job its record, and removes that of inputs which the job has deleted. `listed`
/// are the checksums that it has written to a list. A rerun may repeat this.
pub(crate) fn record_surgery(fs: &dyn FileSystem, job: &Job, listed: &[Sha256]) -> Result<()> {
    let first = &job.model_paths()[0];
    let (mut new, header_of_input) = match describe(fs, job) {
        Ok(described) => described,
        // The record of an earlier surgery still guards the tensors that were taken then.
        Err(error) if stored_record(fs, first)?.is_some_and(|old| old.is_after_surgery()) => {
            return Err(error);
        }
        // The model is better off with no record than with that of the one it has replaced.
        Err(error) => return store(fs, first, None).and(Err(error)),
    };
    // A list may have been written since an earlier run, and that is not outdated.
    if let Some(old) = stored_record(fs, first)?.filter(|old| is_of_same_result(old, &new)) {
        new = old;
    }
    forget_outdated(&mut new, listed);
    if job.replaces_inputs() {
        store_over_own_record(fs, first, Some(&new))?;
    } else {
        store(fs, first, Some(&new))?;
    }

    let input = &job.inputs()[0].path;
    if !job.releases_inputs() || fs.exists(input)? {
        return Ok(());
    }
    let is_of_input = |old: OriginRecord| {
        old.shards[0].header == header_of_input || old.edited_headers.contains(&header_of_input)
    };
    if stored_record(fs, input)?.is_some_and(is_of_input) {
        remove(fs, &origin_path(input))?;
    }
    Ok(())
}

fn is_of_same_result(old: &OriginRecord, new: &OriginRecord) -> bool {
    old.is_after_surgery()
        && (&old.shards, &old.samples, old.marks()) == (&new.shards, &new.samples, new.marks())
}

/// Also returns the digest that the first header of the inputs had without its edits.
fn describe(fs: &dyn FileSystem, job: &Job) -> Result<(OriginRecord, u128)> {
    let (files, dirs) = (&job.model_paths(), &DirCache::new(fs));
    let Some((mut record, marks)) = decode_history(&job.request.history) else {
        let predicate = "does not say what the model was made from";
        return Err(Finding::about(&job.journal, Code::BadJournal, predicate).into());
    };
    let Some(local) = &open_model(fs, files)? else {
        let predicate = "is not taken for a whole model under this name";
        return Err(Finding::about(&files[0], Code::NoModel, predicate).into());
    };

    let mut changed = record.changed_tensors.take().unwrap_or_default();
    let by_name = (0..).zip(local.placed_tensors()).map(|it| (it.1.entry.name(), it));
    let by_name = HashMap::<_, _>::from_iter(by_name.filter(|_| !marks.is_empty()));
    for (name, mark) in marks {
        let Some(&(index, tensor)) = by_name.get(&name[..]) else { continue };
        let digest = digest(&marked_bytes(fs, local, tensor, &mark)?);
        let former = mark.former.filter(|&former| former != digest);
        changed.marks.push(Mark { tensor: index, digest, former, ..mark });
    }
    changed.marks.sort_by_key(|mark| mark.tensor);
    let changed_paths = job.changed_paths();
    for file in local.files.iter().filter(|file| changed_paths.contains(&file.path)) {
        changed.outdated.extend(Checksums::all_for(dirs, file)?);
    }

    let recipes = recipes_for(&mut record, &Outline::of(local));
    let OriginRecord { address, commit, files, shards, .. } = record;
    let commit = commit.or_else(|| Some(job.request.commit.clone()).filter(|it| !it.is_empty()));
    let changed_tensors = Some(changed);
    let mut draft = Draft { address, commit, files, changed_tensors, ..Draft::default() };
    match recipes {
        Some(recipes) => draft.recipes = recipes,
        None => draft.give_up_checksums(),
    }
    Ok((draft.finish(fs, local)?, shards[0].header))
}

/// Notes that the model's files have these checksums now. One of them is among the outdated ones if a
/// later change has taken an earlier one back.
pub(crate) fn note_new_checksums(fs: &dyn FileSystem, first: &Path, now: &[Sha256]) -> Result<()> {
    let Some(old) = stored_record(fs, first)? else { return Ok(()) };
    let mut new = old.clone();
    forget_outdated(&mut new, now);
    if new == old { Ok(()) } else { store(fs, first, Some(&new)) }
}

fn forget_outdated(record: &mut OriginRecord, now: &[Sha256]) {
    if let Some(changed) = &mut record.changed_tensors {
        changed.outdated.retain(|sha256| !now.contains(sha256));
    }
}
