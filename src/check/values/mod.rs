//! The stages that decode tensors: statistics, and the distance between two models.

mod compare;
mod distance;
mod slices;
mod stats;

pub(crate) use compare::compare_values;
pub use distance::Distance;
pub(crate) use slices::{Slices, cannot_decode, decode, is_decodable};
pub use stats::TensorStats;
pub(crate) use stats::tensor_stats;
