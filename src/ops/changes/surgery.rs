//! Works out which tensors are dropped and taken, which blocks the result has, and the keys that
//! follow from that.
//!
//! Every name and number that the user gives means the blocks as they are now. They are numbered anew
//! only at the end.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ops::RangeInclusive;

use super::name_lists::NewValue;
use super::selection::Selection;
use super::table::{Row, Table};
use crate::check::blocks::{self, BlockOrigin, Group, block_of, in_block};
use crate::display::{Count, Escaped};
use crate::format::OwnedValue;
use crate::model::edits::TensorChangeKind::{Dropped, DroppedWithBlock, Renumbered};
use crate::model::{Model, TensorRef};
use crate::remedy::{Flag, phrase};
use crate::{Code, Finding};

/// A quantized weight means nothing without these, so they come and go with it.
const SCALES: [&[u8]; 2] = [b".scale", b".input_scale"];

/// The names that the scales of these tensors would have.
pub(super) fn scales_of(names: &HashSet<&[u8]>) -> HashSet<Vec<u8>> {
    let stems = names.iter().filter_map(|name| name.strip_suffix(b".weight"));
    stems.flat_map(|stem| SCALES.map(|suffix| [stem, suffix].concat())).collect()
}

pub(super) struct Surgery<'a, 'm> {
    /// The model with its new names, and with all its tensors.
    model: &'a Model,
    donor: Option<&'m Model>,
    table: &'a mut Table<'m>,
    block_count: u32,
    dropped_blocks: BTreeSet<u32>,
    /// The donor's blocks that are added at the end.
    grafted_blocks: BTreeSet<u32>,
    pub values: Vec<NewValue>,
    /// Why the result would be wrong. The user may overrule these.
    pub objections: Vec<Finding>,
}

impl<'a, 'm> Surgery<'a, 'm> {
    pub fn new(model: &'a Model, donor: Option<&'m Model>, table: &'a mut Table<'m>) -> Self {
        let highest = || model.tensors().filter_map(|tensor| block_of(tensor.name())).max();
        let block_count = blocks::block_count(model)
            .unwrap_or_else(|| highest().map_or(0, |block| block.saturating_add(1)));
        let (dropped_blocks, grafted_blocks, values, objections) = Default::default();
        Self {
            model,
            donor,
            table,
            block_count,
            dropped_blocks,
            grafted_blocks,
            values,
            objections,
        }
    }

    pub fn drop_group(&mut self, group: Group) -> Result<(), Finding> {
        let names = Selection::Group(group).names_in(self.model)?;
        if matches!(group, Group::Mtp) {
            self.dropped_blocks.extend(blocks::mtp_blocks(self.model));
        }
        self.table.drop_where(Dropped, |name| names.contains(name));
        let keys = blocks::keys_of_group(self.model, group);
        self.values.extend(keys.into_iter().map(|key| (key, None)));
        Ok(())
    }

    pub fn drop_blocks(&mut self, list: &[RangeInclusive<u32>]) -> Result<(), Finding> {
        // A header may claim far more blocks than it has, and each would cost memory.
        let count = self.block_count;
        let has_blocks = count > 0 && u64::from(count) <= self.model.tensor_count();
        let beyond = list.iter().map(|range| *range.end()).find(|&block| block >= count);
        let problem = |predicate: String| Finding::about(&self.model.label, Code::Usage, predicate);
        if !has_blocks {
            return Err(problem("has no numbered blocks that can be dropped".into())
                .hint("the tensors of a block have names that start with blk.N."));
        } else if let Some(block) = beyond {
            let blocks = Count(count.into()).of("block");
            return Err(problem(format!("has no block {block}"))
                .hint(format!("it has {blocks}, with the numbers 0 to {}", count - 1)));
        }
        self.dropped_blocks.extend(list.iter().cloned().flatten());
        let changes_block = |row: &Row<'_>| {
            row.old_block().zip(block_of(&row.name)).is_some_and(|(old, new)| old != new)
        };
        if self.table.kept().any(changes_block) {
            let message = "a rename changes block numbers, so it is not clear which blocks to drop";
            return Err(Finding::error(Code::Usage, message).hint("make these changes in two runs"));
        }
        Ok(())
    }

    pub fn take(&mut self, selection: Selection<'_>) -> Result<(), Finding> {
        let donor = self.donor.expect("a change that takes tensors has its donor");
        let mut names = selection.names_in(donor)?;
        let mut new_numbers = BTreeMap::new();
        if let Selection::Group(group) = selection {
            new_numbers = self.make_room_for(group, donor, &names);
        } else {
            self.add_scales(donor, &mut names);
            self.grafted_blocks.extend(self.whole_new_blocks(donor, &names));
        }
        let mut taken = Vec::new();
        for tensor in donor.placed_tensors().filter(|tensor| names.contains(tensor.entry.name())) {
            let name = tensor.entry.name();
            match block_of(name) {
                Some(block) if new_numbers.contains_key(&block) => {
                    taken.push((in_block(name, new_numbers[&block]), tensor));
                }
                Some(block) if self.grafted_blocks.contains(&block) => {}
                _ => taken.push((name.into(), tensor)),
            }
        }
        let is_lost = |(name, _): &(Vec<u8>, _)| {
            block_of(name).is_some_and(|block| self.dropped_blocks.contains(&block))
        };
        if let Some((name, _)) = taken.first().filter(|_| taken.iter().all(is_lost)) {
            let name = Escaped::name(name);
            let message = format!("{name} would be taken, but its block is dropped");
            return Err(Finding::error(Code::Usage, message).hint(
                "to replace a block, only take it; block numbers mean the model as it is now",
            ));
        }
        self.table.take(taken);
        Ok(())
    }

    /// Drops what the donor's group does not replace. If the donor's MTP blocks take the place of as
    /// many of the model's own, this returns the number that each has in the model.
    fn make_room_for(
        &mut self,
        group: Group,
        donor: &Model,
        names: &HashSet<&[u8]>,
    ) -> BTreeMap<u32, u32> {
        let (ours, theirs) = (blocks::mtp_blocks(self.model), blocks::mtp_blocks(donor));
        let mut new_numbers = BTreeMap::new();
        if matches!(group, Group::Mtp) {
            let keeps_ours = !ours.clone().any(|block| self.dropped_blocks.contains(&block));
            if ours.len() == theirs.len() && keeps_ours {
                new_numbers.extend(theirs.zip(ours));
            } else {
                self.dropped_blocks.extend(ours);
                self.grafted_blocks.extend(theirs);
            }
        }
        let in_model = |name: &&[u8]| match block_of(name).and_then(|old| new_numbers.get(&old)) {
            Some(&block) => in_block(name, block),
            None => name.to_vec(),
        };
        let (model, replaced): (_, HashSet<_>) = (self.model, names.iter().map(in_model).collect());
        let is_in_group = group.in_model(model);
        self.table.drop_where(Dropped, |name| is_in_group(name) && !replaced.contains(name));

        let own_keys = blocks::keys_of_group(model, group).into_iter();
        self.values.extend(own_keys.map(|key| (key, None)));
        for key in blocks::keys_of_group(donor, group) {
            let value = donor.get(&key).map(OwnedValue::copy_of);
            self.values.push((key, value));
        }
        new_numbers
    }

    fn add_scales(&mut self, donor: &'m Model, names: &mut HashSet<&'m [u8]>) {
        let scales = scales_of(names);
        names.extend(scales.iter().filter_map(|name| Some(donor.tensor(name)?.entry.name())));
        self.table.drop_where(Dropped, |name| scales.contains(name) && !names.contains(name));
    }

    /// The donor's blocks that the model lacks, and of which `names` has every tensor.
    fn whole_new_blocks(&self, donor: &Model, names: &HashSet<&[u8]>) -> BTreeSet<u32> {
        let mut new: BTreeSet<_> = names.iter().filter_map(|name| block_of(name)).collect();
        new.retain(|&block| block >= self.block_count);
        for left_out in donor.tensors().filter(|tensor| !names.contains(tensor.name())) {
            block_of(left_out.name()).map(|block| new.remove(&block));
        }
        new
    }

    /// Numbers the blocks anew, and lets the keys follow.
    pub fn finish(&mut self) {
        self.drop_emptied_last_blocks();
        let dropped = &self.dropped_blocks;
        for row in &mut self.table.rows {
            if block_of(&row.name).is_some_and(|block| dropped.contains(&block)) {
                row.kind = Some(DroppedWithBlock);
            }
        }
        self.check_shapes();
        if self.dropped_blocks.is_empty() && self.grafted_blocks.is_empty() {
            return;
        }
        if u64::from(self.block_count) > self.model.tensor_count() {
            let predicate = "declares more blocks than it has tensors";
            let problem = Finding::about(&self.model.label, Code::WouldNotLoad, predicate);
            self.objections.push(problem.hint("correct its block_count first"));
            self.block_count = self.model.tensor_count() as u32;
        }
        let kept = (0..self.block_count).filter(|block| !self.dropped_blocks.contains(block));
        let grafted = self.grafted_blocks.iter().copied().map(BlockOrigin::Donor);
        let origins: Vec<_> = kept.map(BlockOrigin::Own).chain(grafted).collect();
        self.renumber(&origins);
        self.values.extend(blocks::keys_for(self.model, self.donor, &origins));
        self.objections.extend(blocks::objections(self.model, self.donor, &origins));
    }

    /// A pattern that takes every tensor of the last block has dropped that block.
    fn drop_emptied_last_blocks(&mut self) {
        let blocks_of = |are_dropped: bool| {
            let rows = self.table.rows.iter().filter(|row| row.is_dropped() == are_dropped);
            BTreeSet::from_iter(rows.filter_map(|row| block_of(&row.name)))
        };
        let emptied = &blocks_of(true) - &blocks_of(false);
        let is_gone = |block: &u32| emptied.contains(block) || self.dropped_blocks.contains(block);
        let last: Vec<_> = (0..self.block_count).rev().take_while(is_gone).collect();
        self.dropped_blocks.extend(last);

        let holes = emptied.difference(&self.dropped_blocks).filter(|&&at| at < self.block_count);
        let holes = Vec::from_iter(holes.map(u32::to_string));
        if !holes.is_empty() {
            let list = holes.join(",");
            let predicate = format!("would have no tensors in block {list}");
            let flag = Flag::DropBlocks.with(list);
            self.objections.push(
                Finding::about(&self.model.label, Code::WouldNotLoad, predicate)
                    .hint(phrase!["to number the later blocks anew, use ", flag]),
            );
        }
    }

    fn renumber(&mut self, origins: &[BlockOrigin]) {
        let (mut of_own, mut of_donor) = (BTreeMap::new(), BTreeMap::new());
        for (origin, new) in origins.iter().zip(0..) {
            match *origin {
                BlockOrigin::Own(old) => of_own.insert(old, new),
                BlockOrigin::Donor(old) => of_donor.insert(old, new),
            };
        }
        for row in self.table.kept_mut() {
            let Some(old) = block_of(&row.name) else { continue };
            if let Some(&new) = of_own.get(&old).filter(|&&new| new != old) {
                row.name = in_block(&row.name, new).into();
                row.kind.get_or_insert(Renumbered);
            }
        }
        let graft = |tensor: TensorRef<'m>| {
            let name = tensor.entry.name();
            Some((in_block(name, *of_donor.get(&block_of(name)?)?), tensor))
        };
        self.table.take(
            self.donor.into_iter().flat_map(Model::placed_tensors).filter_map(graft).collect(),
        );
    }

    fn check_shapes(&mut self) {
        let shape = |tensor: TensorRef<'_>| {
            let mut dims = Vec::from_iter(tensor.entry.dims());
            while dims.pop_if(|last| *last == 1).is_some() {}
            dims
        };
        let replaced = self.table.kept().filter_map(|row| Some((&row.name, row.own?, row.taken?)));
        let mut differing = replaced.filter(|&(_, own, taken)| shape(own) != shape(taken));
        let (Some((name, own, taken)), Some(donor)) = (differing.next(), self.donor) else {
            return;
        };
        let predicate = format!("has {} in another shape than the model", Escaped::name(name));
        let shown = |tensor: TensorRef<'_>| format!("{:?}", Vec::from_iter(tensor.entry.dims()));
        let problem = Finding::about(&donor.label, Code::WouldNotLoad, predicate)
            .detail(format!("It is {} there, and {} in the model.", shown(taken), shown(own)))
            .and_others(differing.count() as u64, "more tensor")
            .hint("take it from another quantization of the same model");
        self.objections.push(problem.in_tensor(name));
    }

    /// The tensors that are dropped on their own, and that nothing takes the place of.
    pub fn lost_tensors(&self) -> Vec<&[u8]> {
        let kept: HashSet<_> = self.table.kept().map(|row| &*row.name).collect();
        let taken_stems: HashSet<_> = (self.table.kept().filter(|row| row.taken.is_some()))
            .filter_map(|row| row.name.strip_suffix(b".weight"))
            .collect();
        let is_old_scale = |name: &[u8]| {
            SCALES.iter().filter_map(|end| name.strip_suffix(*end)).any(|s| taken_stems.contains(s))
        };
        let dropped = self.table.rows.iter().filter(|row| row.kind == Some(Dropped));
        let mut names = Vec::from_iter(dropped.map(|row| &*row.name));
        names.retain(|name| !kept.contains(name) && !is_old_scale(name));
        names
    }
}
