//! A model that a program opens to read its keys and tensors.

mod model;
mod reader;
mod source;
mod tensor;

pub use model::Model;
pub use reader::TensorReader;
pub use tensor::ModelTensor;
