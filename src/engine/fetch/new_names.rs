//! Finds tensors in the source that the user has renamed, so that a repair keeps the new names.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use crate::format::{Header, HeaderWriter};
use crate::model::Model;
use crate::model::edits::{EditRecord, Edits};
use crate::plan::ShardPlan;

type Names = HashMap<Vec<u8>, Vec<u8>>;

pub(super) struct NewNames {
    to_source: Names,
}

impl NewNames {
    pub fn of(source: &Model, edits: &Edits) -> Self {
        let edited = Vec::from_iter(edits.values().filter_map(|it| it.header_of(&it.after)));
        // The source may be a copy of the renamed model.
        if edited.is_empty() || has_names_of(source, &edited) {
            return Self { to_source: Names::new() };
        }
        let renames = edits.values().flat_map(EditRecord::user_renames);
        let to_source = renames.filter_map(|change| change.new.zip(change.old)).collect();
        Self { to_source }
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
}

/// The order counts too, because two tensors may have swapped their names.
fn has_names_of(source: &Model, headers: &[Header]) -> bool {
    let ours = || headers.iter().flat_map(Header::tensors).map(|tensor| tensor.name());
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
