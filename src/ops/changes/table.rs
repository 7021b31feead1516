//! The tensors of a model while the changes are worked out, one after another.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};

use crate::check::blocks::block_of;
use crate::model::edits::{TensorChange, TensorChangeKind};
use crate::model::{Model, TensorRef};

pub(super) struct Row<'m> {
    /// The name that the tensor has after the changes so far.
    pub name: Cow<'m, [u8]>,
    /// The model's own tensor. It is `None` for one that is added.
    pub own: Option<TensorRef<'m>>,
    /// The donor's tensor, which takes the place of any own one.
    pub taken: Option<TensorRef<'m>>,
    /// Why it was dropped, or why it got its name.
    pub kind: Option<TensorChangeKind>,
}

impl<'m> Row<'m> {
    pub fn is_dropped(&self) -> bool {
        matches!(self.kind, Some(TensorChangeKind::Dropped | TensorChangeKind::DroppedWithBlock))
    }

    /// The tensor whose data the row has.
    pub fn tensor(&self) -> TensorRef<'m> {
        self.taken.or(self.own).expect("a row is the model's or the donor's")
    }

    /// The block that the model's own tensor was in.
    pub fn old_block(&self) -> Option<u32> {
        block_of(self.own?.entry.name())
    }

    fn change(&self) -> Option<TensorChange> {
        let old = self.own.map(|own| own.entry.name().to_vec());
        let types = [self.own, self.taken].map(|tensor| Some(tensor?.entry.tensor_type()));
        if self.is_dropped() {
            let (kind, bytes) = (self.kind?, self.own?.slot.bytes());
            return Some(TensorChange { kind, old, new: None, donor_name: None, bytes, types });
        }
        let donor_name = self.taken.map(|taken| taken.entry.name().to_vec());
        if donor_name.is_none() && old.as_deref() == Some(&self.name) {
            return None;
        }
        let kind = if donor_name.is_some() { TensorChangeKind::Taken } else { self.kind? };
        let (new, bytes) = (Some(self.name.to_vec()), self.tensor().slot.bytes());
        Some(TensorChange { kind, old, new, donor_name, bytes, types })
    }
}

/// The model's tensors in the order of its tables, and then those that are added.
pub(super) struct Table<'m> {
    pub rows: Vec<Row<'m>>,
}

impl<'m> Table<'m> {
    pub fn of(model: &'m Model) -> Self {
        let row = |own: TensorRef<'m>| Row {
            name: own.entry.name().into(),
            own: Some(own),
            taken: None,
            kind: None,
        };
        Self { rows: model.placed_tensors().map(row).collect() }
    }

    pub fn kept(&self) -> impl Iterator<Item = &Row<'m>> {
        self.rows.iter().filter(|row| !row.is_dropped())
    }

    pub fn kept_mut(&mut self) -> impl Iterator<Item = &mut Row<'m>> {
        self.rows.iter_mut().filter(|row| !row.is_dropped())
    }

    /// Drops the rows with the names that `is_meant` accepts.
    pub fn drop_where(&mut self, kind: TensorChangeKind, is_meant: impl Fn(&[u8]) -> bool) {
        self.kept_mut().filter(|row| is_meant(&row.name)).for_each(|row| row.kind = Some(kind));
    }

    /// Gives each name the data of a tensor of the donor. A name that no row has gets a new row.
    pub fn take(&mut self, tensors: Vec<(Vec<u8>, TensorRef<'m>)>) {
        let kept = self.rows.iter().enumerate().filter(|(_, row)| !row.is_dropped());
        let mut by_name: HashMap<_, _> = kept.map(|(at, row)| (row.name.to_vec(), at)).collect();
        for (name, tensor) in tensors {
            let at = *by_name.entry(name.clone()).or_insert(self.rows.len());
            if at == self.rows.len() {
                self.rows.push(Row { name: name.into(), own: None, taken: None, kind: None });
            }
            self.rows[at].taken = Some(tensor);
        }
    }

    /// If renames have put whole blocks into another order: the old number of each block, in the new
    /// order. It is `None` if no block has moved, if one is torn apart, or if the numbers have a gap.
    pub fn reordered_blocks(&self) -> Option<Vec<u32>> {
        let (mut new_of_old, mut old_of_new) = (BTreeMap::new(), BTreeMap::new());
        for row in self.kept() {
            let (Some(old), Some(new)) = (row.old_block(), block_of(&row.name)) else { continue };
            let is_torn = *new_of_old.entry(old).or_insert(new) != new;
            let is_mixed = *old_of_new.entry(new).or_insert(old) != old;
            if is_torn || is_mixed {
                return None;
            }
        }
        let has_moved = new_of_old.iter().any(|(old, new)| old != new);
        let has_no_gap = old_of_new.keys().copied().eq(0..old_of_new.len() as u32);
        (has_moved && has_no_gap).then(|| old_of_new.into_values().collect())
    }

    pub fn changes(&self) -> Vec<TensorChange> {
        self.rows.iter().filter_map(Row::change).collect()
    }
}
