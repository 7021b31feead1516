//! One tensor of an open model.

use std::fmt::{self, Debug, Formatter};
use std::io::ErrorKind;

use super::TensorReader;
use super::source::ModelSource;
use crate::check::values::{cannot_decode, decode, is_decodable};
use crate::display::Escaped;
use crate::format::TensorType;
use crate::model::{ModelKind, TensorRef};
use crate::ops::PlacedTensor;
use crate::{Error, Finding};

/// A tensor of a [`Model`](crate::Model). Its bytes can be read as they are stored, or as F32.
///
/// A read fails if the tensor's file is too short to hold all of it, if a finding puts the content
/// of that file in doubt, or if the file has changed since the model was opened.
#[derive(Clone, Copy)]
pub struct ModelTensor<'m> {
    source: &'m ModelSource,
    tensor: TensorRef<'m>,
}

impl<'m> ModelTensor<'m> {
    pub(super) fn new(source: &'m ModelSource, tensor: TensorRef<'m>) -> Self {
        Self { source, tensor }
    }

    /// The name as stored, which need not be UTF-8.
    pub fn name(&self) -> &'m [u8] {
        self.tensor.entry.name()
    }

    /// The shape in file order: the row length first, the reverse of PyTorch.
    pub fn dims(&self) -> Vec<u64> {
        self.tensor.entry.dims().collect()
    }

    /// How the elements are stored.
    pub fn tensor_type(&self) -> TensorType {
        self.tensor.entry.tensor_type()
    }

    /// Its size in bytes. For a type of unknown size, this includes the padding after it.
    pub fn size(&self) -> u64 {
        self.tensor.slot.bytes()
    }

    /// Its entry in the header, and the file and offset at which its data starts.
    pub fn placement(&self) -> PlacedTensor<'m> {
        let (model, TensorRef { entry, shard, slot }) = (&self.source.model, self.tensor);
        let (index, offset) = model.locate(shard, slot.start);
        let file_number =
            if model.kind == ModelKind::Parts { index as u64 + 1 } else { shard.number };
        let file = &model.files[index].path;
        PlacedTensor { entry, bytes: self.size(), file_number, file, offset }
    }

    /// Fills `into` with the bytes that start at `offset` in the tensor. It is an error if they
    /// would run past the tensor's end.
    ///
    /// Each call opens the file or asks the server. For many small reads, use
    /// [`reader`](Self::reader).
    pub fn read_at(&self, offset: u64, into: &mut [u8]) -> Result<(), Error> {
        self.source.read_at(self.tensor, offset, into)
    }

    /// Reads the whole tensor into memory.
    pub fn read_all(&self) -> Result<Vec<u8>, Error> {
        // A damaged header can claim any size, so the size is checked before it is allocated.
        self.source.check_readable(self.tensor)?;
        let size = usize::try_from(self.size()).unwrap_or(usize::MAX);
        let mut bytes = Vec::new();
        bytes.try_reserve_exact(size).map_err(|_| self.out_of_memory())?;
        bytes.resize(size, 0);
        self.read_at(0, &mut bytes)?;
        Ok(bytes)
    }

    /// Reads the whole tensor, and decodes it. The values of a row are next to each other.
    ///
    /// For a tensor that is too large for that, give pieces of it to [`TensorType::decode`].
    pub fn read_f32(&self) -> Result<Vec<f32>, Error> {
        if !is_decodable(self.tensor) {
            return Err(cannot_decode(&self.source.model, self.tensor)
                .hint("read its bytes instead")
                .into());
        }
        let (bytes, mut values) = (self.read_all()?, Vec::new());
        let count = usize::try_from(self.tensor.entry.element_count()).unwrap_or(usize::MAX);
        values.try_reserve_exact(count).map_err(|_| self.out_of_memory())?;
        decode(self.tensor, &bytes, &mut values);
        Ok(values)
    }

    fn out_of_memory(&self) -> Finding {
        let problem = Finding::io("read", self.placement().file, &ErrorKind::OutOfMemory.into());
        problem.in_tensor(self.name()).hint("read the tensor in pieces")
    }

    /// A buffered reader of the tensor's bytes.
    pub fn reader(&self) -> Result<TensorReader<'m>, Error> {
        self.source.check_readable(self.tensor)?;
        Ok(TensorReader::new(self.source, self.tensor))
    }
}

impl Debug for ModelTensor<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.debug_struct("ModelTensor")
            .field("name", &format_args!("{}", Escaped::name(self.name())))
            .field("dims", &self.dims())
            .field("tensor_type", &self.tensor_type())
            .finish_non_exhaustive()
    }
}
