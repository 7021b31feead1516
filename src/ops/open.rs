//! A model that a program opens to read its keys and tensors. It refuses to read bytes that could be
//! the wrong ones.

use std::fmt::{self, Debug, Formatter};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom};
use std::path::Path;

use crate::check::values::{cannot_decode, decode, is_decodable};
use crate::check::{ContentErrors, missing_key, missing_tensor};
use crate::discover::InputFile;
use crate::display::{Count, Escaped};
use crate::error::IoContext;
use crate::format::{Key, TensorType, Value};
use crate::model::{Model, TensorRef};
use crate::ops::{PlacedTensor, choose};
use crate::remedy::{phrase, verb};
use crate::source::Overlay;
use crate::storage::identity::check_unchanged;
use crate::storage::{FileSystem, IoMode, LocalFileSystem};
use crate::{Code, Error, Finding};

/// A model whose keys and tensors can be read, whether it is one file, shards or raw parts, and
/// whether it is on disk or on a server.
///
/// It holds the headers in memory and keeps no file open. Threads may share it.
///
/// ```
/// let model = gguf_toolkit::Model::open("fixtures/tiny")?;
/// assert_eq!(model.get("llama.block_count")?.as_integer(), Some(2));
///
/// let tensor = model.tensor("output_norm.weight")?;
/// assert_eq!(tensor.read_all()?.len() as u64, tensor.size());
/// # Ok::<(), gguf_toolkit::Error>(())
/// ```
pub struct OpenModel {
    model: Model,
    fs: Overlay<'static>,
    errors: ContentErrors,
    findings: Vec<Finding>,
}

impl OpenModel {
    /// Reads the headers of the model at `location`, and no tensor data.
    ///
    /// The location is anything that the `gguf` command takes as a MODEL: a file, any one shard or
    /// raw part, their folder, an `hf://` address or a URL.
    ///
    /// It fails if the location does not mean exactly one model, or if no header can be read. An
    /// incomplete or damaged model opens as far as it exists; see [`findings`](Self::findings).
    pub fn open(location: impl AsRef<Path>) -> Result<Self, Error> {
        let fs = Overlay::new(&LocalFileSystem, &());
        let (model, mut findings) = choose::open_one(&fs, &[location.as_ref().to_owned()])?;
        if model.shards.is_empty() {
            Error::unless_harmless(&model.findings)?;
            let problem =
                Finding::about(&model.label, Code::NoModel, "has no header that can be read");
            return Err(problem.hint(phrase!["run ", verb("verify"), " on it"]).into());
        }
        // The model has its own copy of the headers that were fetched.
        fs.forget_headers();
        findings.extend(model.findings.iter().cloned());
        Ok(Self { errors: ContentErrors::of(&model), model, fs, findings })
    }

    /// What the headers and the sizes of the files show to be missing, damaged or odd.
    pub fn findings(&self) -> &[Finding] {
        &self.findings
    }

    /// The first shard's keys in order, then any that only a later shard has.
    pub fn keys(&self) -> Vec<Key<'_>> {
        self.model.keys()
    }

    /// The value of the first key with this name, if there is one.
    pub fn find(&self, name: impl AsRef<[u8]>) -> Option<Value<'_>> {
        self.model.get(name)
    }

    /// Like [`find`](Self::find), with an error that suggests what may have been meant.
    pub fn get(&self, name: impl AsRef<[u8]>) -> Result<Value<'_>, Error> {
        self.find(&name).ok_or_else(|| missing_key(&self.model, name.as_ref()).into())
    }

    /// Every tensor of the shards that are there, in the order of the shards and their tables.
    pub fn tensors(&self) -> impl Iterator<Item = ModelTensor<'_>> {
        self.model.placed_tensors().map(|tensor| ModelTensor { source: self, tensor })
    }

    /// The tensor with this name, if there is one.
    pub fn find_tensor(&self, name: impl AsRef<[u8]>) -> Option<ModelTensor<'_>> {
        Some(ModelTensor { source: self, tensor: self.model.tensor(name.as_ref())? })
    }

    /// Like [`find_tensor`](Self::find_tensor), with an error that says whether a shard is missing,
    /// or suggests what may have been meant.
    pub fn tensor(&self, name: impl AsRef<[u8]>) -> Result<ModelTensor<'_>, Error> {
        self.find_tensor(&name).ok_or_else(|| missing_tensor(&self.model, name.as_ref()).into())
    }

    /// Fails unless the files held all of the tensor when the model was opened.
    fn check_readable(&self, tensor: TensorRef<'_>) -> Result<(), Error> {
        self.errors.check_readable(&self.model, tensor)
    }

    /// Fills `into` with the bytes that start at `offset` in the tensor.
    fn read_at(
        &self,
        tensor: TensorRef<'_>,
        offset: u64,
        mut into: &mut [u8],
    ) -> Result<(), Error> {
        self.check_readable(tensor)?;
        let size = tensor.slot.bytes();
        if offset.checked_add(into.len() as u64).is_none_or(|end| end > size) {
            let predicate = format!(
                "has {} in tensor '{}', so {} cannot be read at offset {}",
                Count(size).of("byte"),
                Escaped::name(tensor.entry.name()),
                Count::from(into.len()),
                Count(offset),
            );
            let problem = Finding::about(self.model.path_of(tensor.shard), Code::Usage, predicate);
            return Err(problem.in_tensor(tensor.entry.name()).hint("read a smaller range").into());
        }

        // A tensor may run on from one raw part into the next.
        let mut position = tensor.slot.start + offset;
        while !into.is_empty() {
            let (index, in_file) = self.model.locate(tensor.shard, position);
            let file = &self.model.files[index];
            let count = (file.stat.len - in_file).min(into.len() as u64);
            let (now, later) = into.split_at_mut(count as usize);
            self.read_file(file, in_file, now)?;
            (position, into) = (position + count, later);
        }
        Ok(())
    }

    /// Opens the file for this one read, so that a model of many shards holds no descriptors.
    fn read_file(&self, file: &InputFile, offset: u64, into: &mut [u8]) -> Result<(), Error> {
        let source = self.fs.open(&file.path, IoMode::Buffered);
        let outcome = source.and_then(|source| source.read_at(offset, into));
        // Checking after the read also catches a change during it. A change explains a failed read
        // better than the read's own error does, so it is reported first.
        let unchanged = check_unchanged(&self.fs, &file.path, &file.stat);
        unchanged.and(outcome.or_cannot("read", &file.path)).map_err(|error| {
            error.map(|problem| match problem.code {
                Code::InputChanged => problem.hint("open the model again"),
                _ => problem,
            })
        })
    }
}

impl Debug for OpenModel {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.debug_struct("Model").field("label", &self.model.label).finish_non_exhaustive()
    }
}

/// A tensor of a [`Model`](crate::Model). Its bytes can be read as they are stored, or as F32.
///
/// A read fails if the tensor's file is too short to hold all of it, if a finding puts the content
/// of that file in doubt, or if the file has changed since the model was opened.
#[derive(Clone, Copy)]
pub struct ModelTensor<'m> {
    source: &'m OpenModel,
    tensor: TensorRef<'m>,
}

impl<'m> ModelTensor<'m> {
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
        PlacedTensor::of(&self.source.model, self.tensor)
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
        Ok(TensorReader { tensor: *self, position: 0, buffer: Vec::new(), buffer_start: 0 })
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

/// How much is read ahead from a disk, and at first from a server.
const SHORTEST_READ_AHEAD: usize = 64 << 10;
/// Each request to a server has a delay, so the read-ahead grows to this while reads are in order.
const LONGEST_READ_AHEAD: usize = 8 << 20;

/// Reads the bytes of one tensor. Position 0 is the tensor's first byte.
///
/// It has a buffer of its own, which seeking keeps, so small reads are cheap even from a server.
/// An error from reading holds this crate's [`Error`](crate::Error); [`io::Error::downcast`] gives it.
pub struct TensorReader<'m> {
    tensor: ModelTensor<'m>,
    position: u64,
    buffer: Vec<u8>,
    /// The position of the buffer's first byte.
    buffer_start: u64,
}

impl TensorReader<'_> {
    /// The bytes from the current position on that are in the buffer.
    fn buffered(&self) -> &[u8] {
        let skipped = self.position.checked_sub(self.buffer_start);
        let skipped = skipped.and_then(|skipped| usize::try_from(skipped).ok());
        skipped.and_then(|skipped| self.buffer.get(skipped..)).unwrap_or_default()
    }

    fn longest_read_ahead(&self) -> usize {
        let is_costly = self.tensor.source.model.has_costly_reads();
        if is_costly { LONGEST_READ_AHEAD } else { SHORTEST_READ_AHEAD }
    }

    /// How many bytes to read ahead from the current position.
    fn read_ahead(&self) -> usize {
        let is_in_order = self.position == self.buffer_start + self.buffer.len() as u64;
        let wanted = if is_in_order { 2 * self.buffer.len() } else { 0 };
        wanted.clamp(SHORTEST_READ_AHEAD, self.longest_read_ahead())
    }

    fn fill_buffer(&mut self, len: usize) -> io::Result<()> {
        // The buffer is taken out, so that after a failure it is empty and not half filled.
        let mut buffer = std::mem::take(&mut self.buffer);
        buffer.resize(len, 0);
        self.read_source(&mut buffer)?;
        (self.buffer, self.buffer_start) = (buffer, self.position);
        Ok(())
    }

    fn read_source(&self, into: &mut [u8]) -> io::Result<()> {
        self.tensor.read_at(self.position, into).map_err(io::Error::other)
    }
}

impl Read for TensorReader<'_> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let left = self.tensor.size().saturating_sub(self.position);
        let left = usize::try_from(left).unwrap_or(usize::MAX);
        let wanted = into.len().min(left);
        if wanted == 0 {
            return Ok(0);
        }
        if self.buffered().is_empty() {
            // A large read gains nothing from the buffer.
            if wanted >= self.longest_read_ahead() {
                self.read_source(&mut into[..wanted])?;
                self.position += wanted as u64;
                return Ok(wanted);
            }
            self.fill_buffer(self.read_ahead().max(wanted).min(left))?;
        }
        let count = self.buffered().read(into)?;
        self.position += count as u64;
        Ok(count)
    }
}

impl Seek for TensorReader<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::Current(step) => self.position.checked_add_signed(step),
            SeekFrom::End(step) => self.tensor.size().checked_add_signed(step),
        };
        let Some(position) = position else {
            let cause = "cannot seek to a negative or overflowing position in a tensor";
            return Err(io::Error::new(ErrorKind::InvalidInput, cause));
        };
        self.position = position;
        Ok(position)
    }
}

impl Debug for TensorReader<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.debug_struct("TensorReader").field("position", &self.position).finish_non_exhaustive()
    }
}
