//! An update that changes only the keys, in the file that the model has.

use super::run::FetchRun;
use crate::check::diff::is_about_model;
use crate::discover::InputFile;
use crate::engine::{FetchJob, FileRepair, Keeper, UpdatedFile, check_records_renewable};
use crate::error::{IoContext, Result};
use crate::format::{Header, is_split_key};
use crate::model::{Model, ModelKind, Shard};
use crate::ops::edit::{HeaderUpdate, Padding, check_form};
use crate::plan::header_with_keys;

/// The header that the local model's first file would have if it had been made from the source.
pub(super) struct NewHeader {
    /// Its `raw` bytes are the whole prefix.
    header: Header,
    /// Whether the first file with this prefix is the source's first file, byte for byte.
    is_published: bool,
}

/// Whether both have the same tensors at the same places after their headers.
fn has_same_data(ours: &Shard, theirs: &Shard) -> bool {
    let data_len = |shard: &Shard| shard.len.saturating_sub(shard.data_start());
    data_len(ours) == data_len(theirs) && ours.header.has_table_of(&theirs.header)
}

impl NewHeader {
    /// Both models must have the same tensors. It is `None` if a new first header is not enough.
    pub fn of(local: &Model, source: &Model) -> Option<Self> {
        if local.shards.is_empty() || !local.is_sound() || check_form(local).is_err() {
            return None;
        }
        let (ours, theirs) = (&local.shards[0], &source.shards[0]);
        let form = |shard: &Shard| (shard.header.encoding(), shard.alignment);
        if form(ours) != form(theirs) {
            return None;
        }
        let pairs = || local.shards.iter().zip(&source.shards);
        let is_published = local.shards.len() == source.shards.len()
            && pairs().all(|(ours, theirs)| has_same_data(ours, theirs));
        let (mut prefix, len) = if is_published {
            if pairs().skip(1).any(|(a, b)| a.header.as_bytes() != b.header.as_bytes()) {
                return None;
            }
            (theirs.header.as_bytes().to_vec(), theirs.data_start().min(theirs.len))
        } else {
            let mut keys: Vec<_> = source.keys().into_iter().filter(is_about_model).collect();
            keys.extend(ours.header.keys().filter(|key| is_split_key(key.name())));
            let header = header_with_keys(&ours.header, &keys).finish();
            let len = (header.len() as u64).next_multiple_of(ours.alignment);
            (header, len)
        };
        prefix.resize(len as usize, 0);

        Some(Self { header: Header::parse_shared(prefix.into()).ok()?, is_published })
    }

    /// Gives the first file of `model` this header with the user's edits, unless it has it already.
    pub fn write(
        &self,
        run: &mut FetchRun<'_>,
        job: &mut FetchJob<'_>,
        model: &Model,
        update: &HeaderUpdate<'_>,
        padding: Padding,
        keeper: &mut Keeper<'_>,
    ) -> Result<Vec<UpdatedFile>> {
        let (fs, report) = (run.engine.fs, &mut run.report);
        let (path, shard) = (&model.files[0].path, &model.shards[0]);
        let old_prefix = match model.edits_of(0) {
            Some(edits) => edits.original.clone(),
            None => fs.start_of(path, shard.data_start())?.into(),
        };
        let has_same_keys = report.differences.keys.is_empty();
        let is_current = if self.is_published && model.kind == ModelKind::Shards {
            old_prefix.starts_with(self.header.as_bytes())
        } else {
            has_same_keys
        };
        // No checksum was ever published for a merged file, so exact bytes would gain nothing there.
        let padding = if self.is_published { padding } else { Padding::IfItSavesWork };
        let edits = &report.kept_edits;
        let is_only_padded = model.is_edited() && edits.is_empty() && old_prefix == self.header.raw;
        let fault =
            FileRepair { path: path.clone(), has_wrong_header: true, ..FileRepair::default() };
        if !is_current || is_only_padded && padding == Padding::IfThereIsNoRoom {
            let replace =
                |update: &HeaderUpdate<'_>| update.replace(model, &self.header, edits, padding);
            check_records_renewable(run.engine, std::slice::from_ref(path))?;
            let mut edit = replace(&HeaderUpdate { dry_run: true, ..*update })?;
            if !run.dry_run && edit.method.is_some() {
                // A run that is killed after the edit must still renew the checksum lists.
                job.journal.begin()?;
                // Another program may have changed the keys of a merged file, and nothing shows that.
                if !has_same_keys && (job.must_keep_old_version(keeper)? || !self.is_published) {
                    job.keep_header(keeper, model, &old_prefix)?;
                }
                drop(old_prefix);
                edit = replace(update)?;
            }
            if edit.method.is_some() {
                report.files.push(fault);
                (report.method, report.changed) = (edit.method, edit.changed);
            }
            report.warnings.extend(edit.write.warnings);
        } else if keeper.kept.prefix.is_some() {
            // An interrupted run has written the header, and this one ends that update.
            report.files.push(fault);
            report.changed = if run.dry_run { Vec::new() } else { vec![path.clone()] };
        }

        let len = fs.stat(path).or_cannot("check", path)?.len;
        let prefix_len = len.saturating_sub(shard.len.saturating_sub(shard.data_start()));
        let has_new_prefix = fs.start_of(path, prefix_len)? == *self.header.raw;
        report.is_padded =
            self.is_published && !report.changed.is_empty() && edits.is_empty() && !has_new_prefix;
        let is_published = self.is_published && job.published.len() == model.files.len();
        let file = |(index, file): (usize, &InputFile)| UpdatedFile {
            path: file.path.clone(),
            published: (is_published && (index > 0 || has_new_prefix)).then_some(index),
            prefix_len: if index == 0 { prefix_len } else { 0 },
        };
        Ok(model.files.iter().enumerate().map(file).collect())
    }
}
