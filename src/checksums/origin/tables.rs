//! Digests of a model's tensor table, which are the same however it is divided into shards.

use twox_hash::XxHash3_128;

use crate::format::Tensor;
use crate::model::Model;

/// The digest of the tensors' names, types and shapes.
pub(crate) fn table_digest<'t>(tensors: impl Iterator<Item = Tensor<'t>>) -> u128 {
    digest_of(tensors, Tensor::name)
}

/// The same without their names.
pub(crate) fn shapes_digest(model: &Model) -> u128 {
    digest_of(model.tensors(), |_| &[])
}

fn digest_of<'t>(
    tensors: impl Iterator<Item = Tensor<'t>>,
    name_of: impl Fn(&Tensor<'t>) -> &'t [u8],
) -> u128 {
    let mut hasher = XxHash3_128::new();
    for tensor in tensors {
        let (name, dims) = (name_of(&tensor), tensor.dims());
        let start = [name.len() as u64, tensor.tensor_type().0.into(), dims.len() as u64];
        start.into_iter().chain(dims).for_each(|number| hasher.write(&number.to_le_bytes()));
        hasher.write(name);
    }
    hasher.finish_128()
}
