//! Reads a new plan as a loader would read its outputs, and holds that against the model.
//!
//! The read-back shows that the disk has what we meant to write. This shows that we meant the right
//! thing. Inputs are deleted on the strength of both.

use std::io::{self, Read};

use super::types::{MOST_PIECES, Plan, Position, Side};
use crate::display::{Escaped, Size};
use crate::format::Header;
use crate::model::{Model, TensorRef};
use crate::{Code, Finding};

pub(super) fn proofread(plan: &Plan, model: &Model) -> Result<(), Finding> {
    let refusal = |code, reason: &str| {
        Finding::about(&model.label, code, format!("cannot be written in this form: {reason}"))
    };
    let our_fault = |reason: &str| {
        refusal(Code::BadHeader, reason)
            .hint("nothing was written; please report this fault of gguf")
    };
    if plan.piece_count() > MOST_PIECES {
        let reason = format!("one job can hold at most {}", Size(MOST_PIECES * plan.piece_len));
        return Err(refusal(Code::LimitExceeded, &reason).hint("check that it is the right model"));
    }
    if !plan.is_consistent() {
        return Err(our_fault("parts of it would overlap"));
    }
    let mut originals = model.placed_tensors();
    for (file, output) in plan.files.output.iter().enumerate() {
        // The model's own header was within the limits, but the new keys may take it over one.
        let header =
            Header::read(output.header.chain(io::repeat(0)), output.len).map_err(|error| {
                refusal(Code::LimitExceeded, &error.to_string()).hint("keep the model as it is")
            })?;
        for written in header.tensors() {
            let at = Position { file, offset: header.data_start() + written.offset() };
            let is_right = originals.next().is_some_and(|original| {
                written.describes_same(&original.entry) && has_data_of(plan, at, model, original)
            });
            if !is_right {
                return Err(our_fault(&format!(
                    "'{}' would be wrong",
                    Escaped::name(written.name())
                )));
            }
        }
    }
    match originals.next() {
        Some(lost) => {
            Err(our_fault(&format!("'{}' would be lost", Escaped::name(lost.entry.name()))))
        }
        None => Ok(()),
    }
}

/// Whether the spans put all the bytes of `original` at this position of an output.
fn has_data_of(plan: &Plan, start: Position, model: &Model, original: TensorRef<'_>) -> bool {
    let mut done = 0;
    while done < original.slot.bytes() {
        let at = Position { offset: start.offset + done, ..start };
        let earlier = &plan.spans[..plan.spans.partition_point(|span| span.at.output <= at)];
        let Some(span) = earlier.last() else { return false };
        if span.at.output.file != at.file || span.end(Side::Output) <= at.offset {
            return false;
        }
        let source =
            (span.at.input.file, span.at.input.offset + (at.offset - span.at.output.offset));
        if source != model.locate(original.shard, original.slot.start + done) {
            return false;
        }
        done += span.end(Side::Output) - at.offset;
    }
    true
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{DirCache, Discovery};
    use crate::storage::LocalFileSystem;

    #[test]
    fn a_plan_that_misplaces_or_loses_data_is_refused() {
        let candidate =
            Discovery::of(&LocalFileSystem, &["fixtures/tiny".into()]).candidates.remove(0);
        let model = Model::open(&DirCache::new(&LocalFileSystem), &candidate);
        let options = crate::plan::PlanOptions { changes: &[], clone_block: None, piece_len: 4096 };
        let right = crate::plan::merge(&model, "m.gguf".into(), false, options).unwrap();
        let faults: [fn(&mut Plan); 4] = [
            |plan| plan.spans[1].len -= 64,
            |plan| plan.spans[0].at.output.offset -= 1,
            |plan| plan.spans.truncate(2),
            |plan| plan.spans[1].at.input = plan.spans[2].at.input,
        ];
        for (number, fault) in faults.into_iter().enumerate() {
            let mut plan = right.clone();
            fault(&mut plan);
            assert!(proofread(&plan, &model).is_err(), "fault {number}");
        }
    }
}
