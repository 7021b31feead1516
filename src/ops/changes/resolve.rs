//! Works out all that the changes do to a model, in this order:
//!
//! ```text
//! remove keys, set the architecture -> drop by pattern -> rename -> drop groups and blocks, take
//!   -> number the blocks anew, and let the keys follow -> set the other keys -> review the result
//! ```
//!
//! So a name is free for a rename once it is dropped, and a value that the user sets has the last word.

use std::collections::{HashMap, HashSet};

use super::change::Change;
use super::keys::resolve_keys;
use super::kinship::{other_architecture, other_vocabulary};
use super::name_lists::{self, NewValue};
use super::renames::{Rename, rename};
use super::review::{review, review_result};
use super::selection::Selection;
use super::sources::Sources;
use super::surgery::{Surgery, scales_of};
use super::table::{Row, Table};
use super::tokens::with_token_texts;
use crate::check::blocks::{self, BlockOrigin, objections_to_losing};
use crate::display::Escaped;
use crate::error::Result;
use crate::format::OwnedKey;
use crate::model::edits::{KeyChange, TensorChange, TensorChangeKind, with_changes};
use crate::model::{Model, TensorRef};
use crate::pass::with_bytes;
use crate::progress::Observer;
use crate::remedy::{Flag, phrase};
use crate::storage::{Buffer, FileSystem};
use crate::{Code, Error, Finding};

#[derive(Default)]
pub(crate) struct Resolved {
    pub keys: Vec<KeyChange>,
    pub tensors: Vec<TensorChange>,
    pub warnings: Vec<Finding>,
}

#[derive(Clone, Copy)]
pub(crate) struct Resolver<'a> {
    pub fs: &'a dyn FileSystem,
    pub observer: &'a dyn Observer,
    /// This and any donor must be sound.
    pub model: &'a Model,
    pub donor: Option<&'a Model>,
    pub sources: &'a Sources,
    /// Whether a result that will not load, or will be wrong, gets only a warning.
    pub allows_unloadable: bool,
}

impl<'a> Resolver<'a> {
    /// An error has every problem of the first step that has any.
    pub fn resolve(self, changes: &[Change]) -> Result<Resolved> {
        let mut resolved = Resolved::default();
        if changes.iter().all(Change::is_only_about_values) {
            self.add_key_changes(&mut resolved, self.model, changes)?;
            resolved.warnings.extend(review(self.model, &resolved.keys)?);
        } else {
            self.resolve_with_tensors(&mut resolved, changes)?;
        }
        Ok(Resolved { keys: with_token_texts(self.model, resolved.keys), ..resolved })
    }

    fn resolve_with_tensors(self, resolved: &mut Resolved, changes: &[Change]) -> Result<()> {
        let model = self.model;
        let of_values = changes.iter().filter(|change| change.is_only_about_values()).cloned();
        let (early, late): (Vec<_>, Vec<_>) = of_values.partition(|change| match change {
            Change::Set { key, .. } => key == "general.architecture",
            other => matches!(other, Change::Remove(_)),
        });
        self.add_key_changes(resolved, model, &early)?;

        let mut table = Table::of(model);
        self.drop_by_patterns(changes, &mut table)?;
        let renames = Rename::among(changes);
        let keys = with_changes(model.keys(), &resolved.keys);
        let renamed_keys = rename(model, &renames, &keys, &mut table)?;
        add_later(&mut resolved.keys, renamed_keys);

        let mut objections = self.follow_reordered_blocks(&mut table, &mut resolved.keys)?;
        objections.extend(self.operate(changes, &mut table, &mut resolved.keys)?);
        resolved.tensors = table.changes();
        let keys = with_changes(model.keys(), &resolved.keys);
        let keys_so_far = model.outline(&keys, std::iter::empty())?;
        let (values, of_lists) = name_lists::follow(&keys_so_far, self.donor, &resolved.tensors);
        objections.extend(of_lists);
        if let Some(donor) = self.donor {
            objections.extend(other_vocabulary(&keys_so_far, donor, &resolved.tensors));
            resolved.warnings.extend(other_architecture(&keys_so_far, donor));
        }
        self.add_values(&mut resolved.keys, values)?;

        let outline = |keys: &[KeyChange]| {
            let tensors = table.kept().map(|row| (&*row.name, row.tensor()));
            model.outline(&with_changes(model.keys(), keys), tensors)
        };
        let mut result = outline(&resolved.keys)?;
        if !late.is_empty() {
            self.add_key_changes(resolved, &result, &late)?;
            result = outline(&resolved.keys)?;
        }
        if resolved.keys.is_empty() && resolved.tensors.is_empty() {
            return Ok(());
        }
        let (refusals, warnings) = review_result(model, &result);
        resolved.warnings.extend(warnings);
        // What the loader says of such a result is mostly the same thing in other words.
        if objections.is_empty() {
            objections = refusals;
        }
        self.refuse_or_warn(objections, &mut resolved.warnings)
    }

    fn drop_by_patterns(self, changes: &[Change], table: &mut Table<'_>) -> Result<()> {
        let mut problems = Vec::new();
        for change in changes {
            let Change::Drop(argument) = change else { continue };
            let pattern @ Selection::Pattern(_) = Selection::of(argument) else { continue };
            match pattern.names_in(self.model) {
                Ok(names) => {
                    let scales = scales_of(&names);
                    let is_meant = |name: &[u8]| names.contains(name) || scales.contains(name);
                    table.drop_where(TensorChangeKind::Dropped, is_meant);
                }
                Err(problem) => problems.push(problem),
            }
        }
        Error::unless_empty(problems)
    }

    /// A rename that moves whole blocks is as dangerous as dropping some, so the same keys follow it,
    /// and the same rules judge it. This returns the objections.
    fn follow_reordered_blocks(
        self,
        table: &mut Table<'_>,
        keys: &mut Vec<KeyChange>,
    ) -> Result<Vec<Finding>> {
        let Some(order) = table.reordered_blocks() else { return Ok(Vec::new()) };
        let tensors = self.model.placed_tensors().map(|tensor| (tensor.entry.name(), tensor));
        let before = self.model.outline(&with_changes(self.model.keys(), keys), tensors)?;
        let count = blocks::block_count(&before).unwrap_or(0);
        let is_counted = |row: &Row<'_>| row.old_block().is_none_or(|block| block < count);
        if !table.rows.iter().all(is_counted) || u64::from(count) > before.tensor_count() {
            // The old numbers do not fit the keys, so the rename corrects them.
            return Ok(Vec::new());
        }
        let kept: HashSet<_> = order.iter().collect();
        for row in table.rows.iter_mut().filter(|row| row.is_dropped()) {
            if row.old_block().is_some_and(|block| !kept.contains(&block)) {
                row.kind = Some(TensorChangeKind::DroppedWithBlock);
            }
        }
        let origins = Vec::from_iter(order.iter().copied().map(BlockOrigin::Own));
        self.add_values(keys, blocks::keys_for(&before, None, &origins))?;
        Ok(blocks::objections(&before, None, &origins))
    }

    /// Makes the changes that depend on the architecture, and returns the objections to them.
    fn operate(
        self,
        changes: &[Change],
        table: &mut Table<'a>,
        keys: &mut Vec<KeyChange>,
    ) -> Result<Vec<Finding>> {
        if !changes.iter().any(Change::moves_data) {
            return Ok(Vec::new());
        }
        let kept: HashSet<_> = table.kept().map(|row| &row.name).collect();
        let rows = table.rows.iter().filter(|row| match row.kind {
            Some(TensorChangeKind::DroppedWithBlock) => false,
            Some(TensorChangeKind::Dropped) => !kept.contains(&row.name),
            _ => true,
        });
        let tensors = rows.map(|row| (&*row.name, row.tensor()));
        let renamed = self.model.outline(&with_changes(self.model.keys(), keys), tensors)?;

        let (mut surgery, mut problems) = (Surgery::new(&renamed, self.donor, table), Vec::new());
        for change in changes {
            let outcome = match change {
                Change::DropBlocks(list) => surgery.drop_blocks(list),
                Change::Drop(argument) => match Selection::of(argument) {
                    Selection::Group(group) => surgery.drop_group(group),
                    Selection::Pattern(_) => Ok(()),
                },
                _ => Ok(()),
            };
            problems.extend(outcome.err());
        }
        for change in changes {
            if let Change::Take { pattern, .. } = change {
                problems.extend(surgery.take(Selection::of(pattern)).err());
            }
        }
        Error::unless_empty(problems)?;
        surgery.finish();

        let lost = surgery.lost_tensors();
        let is_tied = lost.contains(&OUTPUT) && self.output_equals_embedding()?;
        let of_losses = objections_to_losing(&renamed, &lost, is_tied);
        self.add_values(keys, surgery.values)?;
        Ok([surgery.objections, of_losses].concat())
    }

    /// The comparison ends at the first difference. A model on a server is not downloaded for it.
    fn output_equals_embedding(self) -> Result<bool> {
        const STEP: u64 = 1 << 20;
        let Self { fs, model, .. } = self;
        let (Some(output), Some(embedding)) = (model.tensor(OUTPUT), model.tensor(EMBEDDING))
        else {
            return Ok(false);
        };
        let form = |tensor: TensorRef<'_>| {
            (tensor.entry.tensor_type(), Vec::from_iter(tensor.entry.dims()), tensor.slot.bytes())
        };
        if form(output) != form(embedding) || model.has_costly_reads() {
            return Ok(false);
        }
        let (len, mut buffer) = (output.slot.bytes(), Buffer::default());
        for start in (0..len).step_by(STEP as usize) {
            let mut parts = Vec::new();
            for TensorRef { shard, slot, .. } in [output, embedding] {
                let range = slot.start + start..slot.start + len.min(start + STEP);
                with_bytes(fs, (model, shard), range, &mut buffer, |b| parts.push(b.to_vec()))?;
            }
            if parts[0] != parts[1] {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// `model` has the keys as `resolved` has left them so far.
    fn add_key_changes(
        self,
        resolved: &mut Resolved,
        model: &Model,
        changes: &[Change],
    ) -> Result<()> {
        let (keys, warnings) = resolve_keys(self.fs, self.observer, model, changes, self.sources)?;
        add_later(&mut resolved.keys, keys);
        resolved.warnings.extend(warnings);
        Ok(())
    }

    /// Of several values for one key, the last counts.
    fn add_values(self, keys: &mut Vec<KeyChange>, values: Vec<NewValue>) -> Result<()> {
        let encoding = self.model.shards[0].header.encoding();
        let now = with_changes(self.model.keys(), keys);
        let now: HashMap<_, _> = now.into_iter().map(|key| (key.name(), key)).collect();
        let (mut changes, mut seen) = (Vec::new(), HashSet::new());
        for (name, value) in values.iter().rev().filter(|(name, _)| seen.insert(name)) {
            let new = value.as_ref().map(|value| OwnedKey::new(encoding, name, value)).transpose();
            let new = new.map_err(|error| {
                let predicate = format!("cannot take the key {}: {error}", Escaped::name(name));
                Finding::about(&self.model.label, Code::LimitExceeded, predicate)
            })?;
            changes.extend(KeyChange::between(now.get(&name[..]).copied(), new));
        }
        changes.reverse();
        add_later(keys, changes);
        Ok(())
    }

    fn refuse_or_warn(
        self,
        mut objections: Vec<Finding>,
        warnings: &mut Vec<Finding>,
    ) -> Result<()> {
        if self.allows_unloadable {
            warnings.extend(objections.into_iter().map(Finding::into_warning));
            return Ok(());
        }
        let way_out = phrase!["To make this change anyway, add ", Flag::AllowUnloadable, "."];
        let last = objections.pop().map(|objection| objection.detail(way_out));
        Error::unless_empty(objections.into_iter().chain(last).collect())
    }
}

const OUTPUT: &[u8] = b"output.weight";
const EMBEDDING: &[u8] = b"token_embd.weight";

/// Adds changes that were made to the keys as `all` had left them.
fn add_later(all: &mut Vec<KeyChange>, later: Vec<KeyChange>) {
    let places: HashMap<_, _> = all.iter().map(|change| change.name().to_vec()).zip(0..).collect();
    for change in later {
        match places.get(change.name()) {
            Some(&at) => all[at].new = change.new,
            None => all.push(change),
        }
    }
    all.retain(|change| change.old != change.new);
}
