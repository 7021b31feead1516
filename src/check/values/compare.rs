//! Reads the tensors of two models side by side, and decodes the parts that differ.

use std::ops::Range;
use std::sync::Mutex;

use super::distance::Distance;
use super::slices::{Slices, decode, is_decodable};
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
    let pool = Pool::<(Vec<u8>, Vec<f32>, Vec<f32>)>::default();
    let wanted: Vec<_> = pairs.iter().map(|&(tensor, _)| (tensor, ours.all_of(tensor))).collect();
    ours.visit(&wanted, |index, slice, our_bytes| {
        pool.with(|(their_bytes, our_values, their_values)| {
            let (our_tensor, their_tensor) = pairs[index];
            theirs.read(their_tensor, slice, their_bytes)?;
            let form =
                |t: TensorRef<'_>| (t.entry.tensor_type(), t.shard.header.encoding().endian());
            let has_same_form = form(our_tensor) == form(their_tensor);
            if has_same_form && are_equal_but_for_padding(our_bytes, their_bytes) {
                push_joined(&mut lock(&results)[index].equal_slices, slice..slice + 1);
                return Ok(());
            }
            if !is_decodable(our_tensor) || !is_decodable(their_tensor) {
                lock(&results)[index].differs = true;
                return Ok(());
            }
            decode(our_tensor, our_bytes, our_values);
            decode(their_tensor, their_bytes, their_values);
            let distance = Distance::between(our_values, their_values);
            let result = &mut lock(&results)[index];
            result.differs |= has_same_form || !distance.is_zero();
            result.distance.get_or_insert_default().add(&distance);
            Ok(())
        })
    })?;

    // The equal parts of a tensor that differs count towards its length. One side is enough for that.
    let uses_theirs = a.model.has_costly_reads();
    let (mut wanted, mut owners) = (Vec::new(), Vec::new());
    for (index, result) in lock(&results).iter().enumerate().filter(|(_, r)| r.distance.is_some()) {
        let tensor = if uses_theirs { pairs[index].1 } else { pairs[index].0 };
        wanted.extend(result.equal_slices.iter().map(|slices| (tensor, slices.clone())));
        owners.resize(wanted.len(), index);
    }
    if !wanted.is_empty() {
        (if uses_theirs { theirs } else { ours }).visit(&wanted, |index, _, bytes| {
            let distance = pool.with(|(_, values, _)| {
                decode(wanted[index].0, bytes, values);
                Distance::between(values, values)
            });
            lock(&results)[owners[index]].distance.get_or_insert_default().add(&distance);
            Ok(())
        })?;
    }
    check_unchanged(b.fs, &b.model.files)?;
    Ok(std::mem::take(&mut *lock(&results)))
}

/// The size of an unknown type includes its padding, which may be longer on one side.
fn are_equal_but_for_padding(ours: &[u8], theirs: &[u8]) -> bool {
    let common = ours.len().min(theirs.len());
    ours[..common] == theirs[..common]
        && ours[common..].iter().chain(&theirs[common..]).all(|&b| b == 0)
}
