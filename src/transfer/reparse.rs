//! Reads a written header as a loader would, and holds it against the inputs' own tables.
//!
//! The read-back shows that the disk has what we meant to write. This shows that we meant right.

use std::io::Read;

use crate::Finding;
use crate::display::{Count, Escaped};
use crate::error::{IoContext, Result};
use crate::format::{Header, MAGIC, ReadError};
use crate::job::partial_path;
use crate::plan::Output;
use crate::storage::{FileSystem, IoMode, SourceReader};

pub(super) fn check(fs: &dyn FileSystem, output: &Output<'_>) -> Result<()> {
    let path = partial_path(&output.path);
    let source = fs.open(&path, IoMode::Buffered).or_cannot("read back", &path)?;
    let mut reader = SourceReader::new(&*source);
    reader.read_exact(&mut [0; MAGIC.len()]).or_cannot("read back", &path)?;
    // In place, the file is no longer than its header yet.
    let fault = match Header::read(MAGIC.chain(reader).chain(std::io::repeat(0)), output.len) {
        Ok(header) => first_fault(&header, output),
        Err(ReadError::Io(error)) => return Err(error).or_cannot("read back", &path),
        Err(error) => Some(error.to_string()),
    };
    fault.map_or(Ok(()), |fault| Err(Finding::read_back_mismatch(&path).detail(fault).into()))
}

fn first_fault(header: &Header, output: &Output<'_>) -> Option<String> {
    let (found, expected) = (header.tensors().len(), output.tensors.len());
    if found != expected {
        return Some(format!("it has {}, not {expected}", Count::from(found).of("tensor")));
    }
    let mut pairs = header.tensors().zip(&output.tensors);
    let (_, (wrong, _)) = pairs.find(|(written, (original, place))| {
        !written.describes_same(original) || header.data_start() + written.offset() != *place
    })?;
    Some(format!("its entry for '{}' is not the input's", Escaped::name(wrong.name())))
}
