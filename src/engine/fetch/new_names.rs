//! Translates between the names that the source has for its tensors, and those that the user has
//! given them, so that a repair keeps those.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use crate::format::{Header, HeaderWriter};
use crate::model::Model;
use crate::model::edits::EditRecord;
use crate::plan::ShardPlan;
use crate::record::ChangedTensors;

type Names = HashMap<Vec<u8>, Vec<u8>>;

#[derive(Default)]
pub(super) struct NewNames {
    to_source: Names,
    to_local: Names,
}

impl NewNames {
    /// The origin record has the names that a copy was given, and the `edits` have any later ones.
    pub fn of<'e>(
        source: &Model,
        changed: Option<&ChangedTensors>,
        edits: impl Iterator<Item = &'e EditRecord>,
    ) -> Self {
        let mut recorded = Names::new();
        for (index, theirs) in (0..).zip(source.tensors()) {
            let ours = changed.and_then(|changed| changed.new_names.get(&index));
            recorded.extend(ours.map(|ours| (ours.clone(), theirs.name().into())));
        }
        let mut edited = Names::new();
        for record in edits {
            let Some((old, new)) = record.original_header().zip(record.header_of(&record.after))
            else {
                continue;
            };
            let is_renamed_too = has_names_of(source, &new);
            for (old, new) in old.tensors().zip(new.tensors()) {
                let otherwise = if is_renamed_too { new.name() } else { old.name() };
                let theirs = recorded.remove(old.name()).unwrap_or_else(|| otherwise.into());
                edited.insert(new.name().into(), theirs);
            }
        }
        let to_source: Names =
            recorded.into_iter().chain(edited).filter(|(ours, theirs)| ours != theirs).collect();
        let to_local = to_source.iter().map(|(ours, theirs)| (theirs.clone(), ours.clone()));
        Self { to_local: to_local.collect(), to_source }
    }

    /// A local header as it would be with the names of the source.
    pub fn as_in_source(&self, header: &Header) -> Header {
        renamed(header, &self.to_source).unwrap_or_else(|| header.clone())
    }

    /// The plan of a shard that keeps this local header.
    pub fn plan_for(&self, source: &Model, header: &Header) -> Option<ShardPlan> {
        let Some(theirs) = renamed(header, &self.to_source) else {
            return ShardPlan::by_names(source, header);
        };
        let plan = ShardPlan::by_names(source, &theirs)?;
        Some(plan.with_other_prefix(theirs.data_start(), prefix_of(header)))
    }

    /// Gives the user's names to a plan that was made from the source.
    pub fn apply_to(&self, plan: ShardPlan) -> ShardPlan {
        let with_new_names = || {
            let theirs = Header::parse_shared(plan.prefix.clone()).ok()?;
            let ours = renamed(&theirs, &self.to_local)?;
            Some(plan.with_other_prefix(theirs.data_start().min(plan.len), prefix_of(&ours)))
        };
        if self.to_local.is_empty() { plan } else { with_new_names().unwrap_or(plan) }
    }
}

/// The order counts too, because two tensors may have swapped their names.
fn has_names_of(source: &Model, header: &Header) -> bool {
    let ours = || header.tensors().map(|tensor| tensor.name());
    let wanted: HashSet<_> = ours().collect();
    source.tensors().map(|tensor| tensor.name()).filter(|name| wanted.contains(name)).eq(ours())
}

/// `None` if no tensor gets another name.
fn renamed(header: &Header, names: &Names) -> Option<Header> {
    header.tensors().find(|tensor| names.contains_key(tensor.name()))?;
    let mut writer = HeaderWriter::new(header.encoding());
    header.keys().try_for_each(|key| writer.copy_key(key)).ok()?;
    for tensor in header.tensors() {
        let name = names.get(tensor.name()).map_or(tensor.name(), Vec::as_slice);
        let dims = Vec::from_iter(tensor.dims());
        writer.add_tensor(name, &dims, tensor.tensor_type(), tensor.offset()).ok()?;
    }
    Header::parse_shared(writer.finish().into()).ok()
}

fn prefix_of(header: &Header) -> Arc<Vec<u8>> {
    let mut prefix = header.as_bytes().to_vec();
    prefix.resize(header.data_start() as usize, 0);
    prefix.into()
}
