//! Reads the tensors of two models side by side, and decodes the parts that differ.

use std::ops::Range;
use std::sync::Mutex;

use super::distance::Distance;
use super::slices::{Slice, Slices, decode, is_decodable};
use crate::check::data::Reader;
use crate::discover::check_unchanged;
use crate::error::Result;
use crate::model::TensorRef;
use crate::storage::push_joined;
use crate::threads::{Pool, lock};

#[derive(Default)]
pub(crate) struct DataDifference {
    pub differs: bool,
    /// `None` unless the data differs and both tensors can be decoded.
    pub distance: Option<Distance>,
    /// The slices whose bytes are equal, and which have not been decoded.
    equal_slices: Vec<Range<u64>>,
}

/// Compares tensors that have the same number of elements. A pair must have the same type, or else
/// both must be decodable.
pub(crate) fn compare_values<'m>(
    a: Reader<'m>,
    b: Reader<'m>,
    pairs: &[(TensorRef<'m>, TensorRef<'m>)],
) -> Result<Vec<DataDifference>> {
    let is_costly = a.model.has_costly_reads() || b.model.has_costly_reads();
    let (ours, theirs) = (Slices::new(a, is_costly), Slices::new(b, is_costly));
    let results = Mutex::new(Vec::from_iter(pairs.iter().map(|_| DataDifference::default())));
    let pool = Pool::<(Vec<u8>, [Vec<f32>; 2])>::default();
    let wanted: Vec<_> = pairs.iter().map(|&(tensor, _)| (tensor, ours.all_of(tensor))).collect();
    ours.visit_chunks(
        &wanted,
        |index| pairs[index].1,
        |our_slices| {
            let counterparts = our_slices.iter().map(|slice| (pairs[slice.index].1, slice.number));
            pool.with(|(memory, values)| {
                theirs.read(counterparts, memory, |at, their_bytes| {
                    let slice = &our_slices[at];
                    compare_slice(pairs[slice.index], slice, their_bytes, values, &results);
                })
            })
        },
    )?;

    // The equal parts of a tensor that differs count towards its length. One side is enough for that.
    let uses_theirs = a.model.has_costly_reads();
    let (mut wanted, mut owners) = (Vec::new(), Vec::new());
    for (index, result) in lock(&results).iter().enumerate().filter(|(_, r)| r.distance.is_some()) {
        let tensor = if uses_theirs { pairs[index].1 } else { pairs[index].0 };
        wanted.extend(result.equal_slices.iter().map(|slices| (tensor, slices.clone())));
        owners.resize(wanted.len(), index);
    }
    if !wanted.is_empty() {
        (if uses_theirs { theirs } else { ours }).visit(
            &wanted,
            |&Slice { index, bytes, .. }| {
                let distance = pool.with(|(_, [values, _])| {
                    decode(wanted[index].0, bytes, values);
                    Distance::between(values, values)
                });
                lock(&results)[owners[index]].distance.get_or_insert_default().add(&distance);
            },
        )?;
    }
    check_unchanged(b.fs, &b.model.files)?;
    Ok(std::mem::take(&mut *lock(&results)))
}

/// Adds what one slice shows to the result of its pair of tensors.
fn compare_slice(
    (ours, theirs): (TensorRef<'_>, TensorRef<'_>),
    &Slice { index, number, bytes: our_bytes }: &Slice<'_>,
    their_bytes: &[u8],
    [our_values, their_values]: &mut [Vec<f32>; 2],
    results: &Mutex<Vec<DataDifference>>,
) {
    let form = |t: TensorRef<'_>| (t.entry.tensor_type(), t.shard.header.encoding().endian());
    let has_same_form = form(ours) == form(theirs);
    if has_same_form && are_equal_but_for_padding(our_bytes, their_bytes) {
        push_joined(&mut lock(results)[index].equal_slices, number..number + 1);
        return;
    }
    if !is_decodable(ours) || !is_decodable(theirs) {
        lock(results)[index].differs = true;
        return;
    }
    decode(ours, our_bytes, our_values);
    decode(theirs, their_bytes, their_values);
    let distance = Distance::between(our_values, their_values);
    let result = &mut lock(results)[index];
    result.differs |= has_same_form || !distance.is_zero();
    result.distance.get_or_insert_default().add(&distance);
}

/// The size of an unknown type includes its padding, which may be longer on one side.
fn are_equal_but_for_padding(ours: &[u8], theirs: &[u8]) -> bool {
    let common = ours.len().min(theirs.len());
    ours[..common] == theirs[..common]
        && ours[common..].iter().chain(&theirs[common..]).all(|&b| b == 0)
}
