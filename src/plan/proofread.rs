//! Reads a new plan as a loader would read its outputs, and holds that against its map of tensors.
//!
//! The read-back shows that the disk has what we meant to write. This shows that we meant the right
//! thing. Inputs are deleted on the strength of both.

use super::tensor_map::{TensorMap, TensorOrigin};
use super::types::{MOST_PIECES, Plan, Position, Side};
use crate::display::{Escaped, Size};
use crate::format::Header;
use crate::model::{Model, TensorRef};
use crate::{Code, Finding};

pub(super) fn refusal(model: &Model, code: Code, reason: &str) -> Finding {
    Finding::about(&model.label, code, format!("cannot be written in this form: {reason}"))
}

pub(super) fn proofread(plan: &Plan, map: &TensorMap<'_>) -> Result<(), Finding> {
    let refusal = |code, reason: &str| refusal(map.models[0], code, reason);
    let our_fault = |reason: &str| {
        refusal(Code::BadHeader, reason)
            .hint("nothing was written; please report this fault of gguf")
    };
    let about =
        |name: &[u8], fate: &str| our_fault(&format!("'{}' would be {fate}", Escaped::name(name)));
    if plan.piece_count() > MOST_PIECES {
        let reason = format!("one job can hold at most {}", Size(MOST_PIECES * plan.piece_len));
        return Err(refusal(Code::LimitExceeded, &reason).hint("check that it is the right model"));
    }
    if !plan.is_consistent() {
        return Err(our_fault("parts of it would overlap"));
    }
    let endian = |model: &Model| model.shards[0].header.encoding().endian();
    if map.models.iter().any(|donor| endian(donor) != endian(map.models[0])) {
        return Err(our_fault("its tensors would be in two byte orders"));
    }
    let mut indexes = 0..map.tensors.len();
    for (file, output) in plan.files.output.iter().enumerate() {
        // The model's own header was within the limits, but the new keys may take it over one.
        let header = Header::parse_shared(output.header.clone()).map_err(|error| {
            refusal(Code::LimitExceeded, &error.to_string()).hint("keep the model as it is")
        })?;
        for written in header.tensors() {
            let at = Position { file, offset: header.data_start() + written.offset() };
            let is_right = indexes.next().is_some_and(|index| {
                let original = map.get(map.tensors[index]).entry;
                (written.name(), written.tensor_type())
                    == (map.name_of(index), original.tensor_type())
                    && written.dims().eq(original.dims())
                    && has_data_of(plan, at, map, map.tensors[index])
            });
            if !is_right {
                return Err(about(written.name(), "wrong"));
            }
        }
    }
    if let Some(index) = indexes.next() {
        return Err(about(map.name_of(index), "lost"));
    }
    // The map itself may be wrong. So each tensor of the model must be in it, or be dropped by name.
    let shards = &map.models[0].shards;
    let mut is_named: Vec<_> =
        shards.iter().map(|shard| vec![false; shard.slots().len()]).collect();
    for origin in map.tensors.iter().chain(&map.dropped).filter(|origin| origin.model == 0) {
        is_named[usize::from(origin.shard)][origin.slot as usize] = true;
    }
    for (shard, is_named) in shards.iter().zip(is_named) {
        if let Some(slot) = is_named.iter().position(|&is_named| !is_named) {
            return Err(about(TensorRef::new(shard, shard.slot(slot)).entry.name(), "lost"));
        }
    }
    Ok(())
}

/// Whether the spans put all the bytes of a tensor at this position of an output.
fn has_data_of(plan: &Plan, start: Position, map: &TensorMap<'_>, origin: TensorOrigin) -> bool {
    let (model, original) = (map.models[usize::from(origin.model)], map.get(origin));
    let mut done = 0;
    while done < original.slot.bytes() {
        let at = Position { offset: start.offset + done, ..start };
        let earlier = &plan.spans[..plan.spans.partition_point(|span| span.at.output <= at)];
        let Some(span) = earlier.last() else { return false };
        if span.at.output.file != at.file || span.end(Side::Output) <= at.offset {
            return false;
        }
        let (file, offset) = model.locate(original.shard, original.slot.start + done);
        let source =
            (span.at.input.file, span.at.input.offset + (at.offset - span.at.output.offset));
        if source != (map.first_input_of(origin.model) + file, offset) {
            return false;
        }
        done += span.end(Side::Output) - at.offset;
    }
    true
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::discover::Discovery;
    use crate::plan::PlanOptions;
    use crate::source::DirCache;
    use crate::storage::LocalFileSystem;

    fn open(path: &str) -> Model {
        let candidate = Discovery::of(&LocalFileSystem, &[path.into()]).candidates.remove(0);
        Model::open(&DirCache::new(&LocalFileSystem), &candidate)
    }

    fn merged(map: &TensorMap<'_>) -> Result<Plan, Finding> {
        let options = PlanOptions { tensor_map: Some(map), piece_len: 4096, ..PlanOptions::PLAIN };
        crate::plan::merge(map.models[0], "m.gguf".into(), false, options)
    }

    #[test]
    fn a_plan_that_misplaces_or_loses_data_is_refused() {
        let model = open("fixtures/tiny");
        let map = TensorMap::whole(&model);
        let faults: [fn(&mut Plan); 4] = [
            |plan| plan.spans[1].len -= 64,
            |plan| plan.spans[0].at.output.offset -= 1,
            |plan| plan.spans.truncate(2),
            |plan| plan.spans[1].at.input = plan.spans[2].at.input,
        ];
        for (number, fault) in faults.into_iter().enumerate() {
            let mut plan = merged(&map).unwrap();
            fault(&mut plan);
            assert!(proofread(&plan, &map).is_err(), "fault {number}");
        }
    }

    #[test]
    fn a_tensor_can_be_renamed_or_replaced_but_is_never_left_out_unnamed() {
        let (model, donor) = (open("fixtures/tiny"), open("fixtures/whole/tiny.gguf"));
        let mut map = TensorMap::whole(&model);
        let (own, graft) = (map.tensors[1], TensorMap::whole(&donor).tensors[1]);
        map.models.push(&donor);
        map.tensors[1] = TensorOrigin { model: 1, ..graft };
        map.new_names.insert(0, b"renamed".into());
        assert!(merged(&map).unwrap_err().message.ends_with("would be lost"));

        map.dropped.push(own);
        let plan = merged(&map).unwrap();
        let header = Header::parse(&plan.files.output[0].header).unwrap();
        assert_eq!(header.tensors().next().unwrap().name(), b"renamed");
        assert_eq!(plan.discarded[0].name, map.name_of(1));
        assert_eq!((plan.consumed_inputs().len(), plan.donor_files().len()), (3, 1));
        assert_eq!(plan.spans[1].at.input.file, 3);

        // A tensor cannot be both kept and dropped.
        map.dropped.push(map.tensors[2]);
        assert!(merged(&map).is_err());
    }
}
