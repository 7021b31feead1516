//! One thread's way to the inputs' bytes.

use std::io;

use super::{Engine, Transfer};
use crate::error::{IoContext, Result};
use crate::format::MAGIC;
use crate::plan::{Chunk, Extent, Step};
use crate::progress::stop_if_cancelled;
use crate::storage::{Buffer, Source, Window, first_nonzero};

/// Keeps one input open at a time, however many there are.
pub(super) struct Loader<'a> {
    transfer: &'a Transfer<'a>,
    open: Option<(usize, Box<dyn Source + 'a>)>,
}

impl<'a> Loader<'a> {
    pub fn new(transfer: &'a Transfer<'a>) -> Self {
        Self { transfer, open: None }
    }

    /// The chunk's bytes. With `hide_magic`, an output's first four are zeros.
    pub fn load<'b>(
        &mut self,
        chunk: &Chunk<'_>,
        hide_magic: bool,
        buffer: &'b mut Buffer,
    ) -> Result<Window<'b>> {
        if let [Step::Copy(extent)] = chunk.steps[..] {
            return self.with(extent, |source| source.window(extent.offset, chunk.len, buffer));
        }
        let path = &self.transfer.plan.outputs[chunk.output].path;
        let bytes = buffer.first(chunk.len).or_cannot("get memory to write", path)?;
        let mut rest = &mut *bytes;
        for step in &chunk.steps {
            let (into, later) = rest.split_at_mut(step.output_len() as usize);
            match *step {
                Step::Literal(literal) => into.copy_from_slice(literal),
                Step::Zeros(_) => into.fill(0),
                Step::Copy(extent) => self.with(extent, |s| s.read_at(extent.offset, into))?,
                Step::Saved(..) | Step::ExpectZeros(_) => {}
            }
            rest = later;
        }
        if hide_magic && chunk.offset == 0 {
            bytes[..MAGIC.len()].fill(0);
        }
        Ok(Window::from(&*bytes))
    }

    /// Fails if the window lost its pages after it was lent.
    pub fn check(&self, chunk: &Chunk<'_>, window: &Window<'_>) -> Result<()> {
        match chunk.steps.iter().find_map(Step::extent) {
            Some(extent) => {
                window.check().or_cannot("read", &self.transfer.plan.inputs[extent.input].path)
            }
            None => Ok(()),
        }
    }

    /// Lets the page cache go of the chunk's input, so that it does not crowd out everything else.
    pub fn forget(&self, chunk: &Chunk<'_>) {
        let Some((open, source)) = &self.open else { return };
        for extent in chunk.steps.iter().filter_map(Step::extent).filter(|e| e.input == *open) {
            source.forget(extent.offset, extent.len);
        }
    }

    pub fn first_nonzero(&mut self, extent: Extent) -> Result<Option<u64>> {
        for piece in pieces(extent) {
            stop_if_cancelled(self.transfer.engine.observer)?;
            if let Some(at) = self.with(piece, |s| first_nonzero(s, piece.offset..piece.end()))? {
                return Ok(Some(at));
            }
        }
        Ok(None)
    }

    /// Shows an extent that is in no chunk to `visit`, a piece at a time: it can be any length.
    pub fn read_through(&mut self, extent: Extent, mut visit: impl FnMut(&[u8])) -> Result<()> {
        let mut bytes = Vec::new();
        for piece in pieces(extent) {
            stop_if_cancelled(self.transfer.engine.observer)?;
            bytes.resize(piece.len as usize, 0);
            self.with(piece, |source| source.read_at(piece.offset, &mut bytes))?;
            visit(&bytes);
        }
        Ok(())
    }

    fn with<T>(
        &mut self,
        extent: Extent,
        read: impl FnOnce(&dyn Source) -> io::Result<T>,
    ) -> Result<T> {
        let Transfer { engine: Engine { fs, tuning, .. }, plan, .. } = self.transfer;
        let path = &plan.inputs[extent.input].path;
        let open = match self.open.take() {
            Some(open) if open.0 == extent.input => open,
            other => {
                // Several small inputs may pass in one chunk, and `forget` sees only the last.
                let small = other.iter().filter(|(_, old)| old.len() <= tuning.chunk as u64);
                small.for_each(|(_, old)| old.forget(0, old.len()));
                (extent.input, fs.open(path, tuning.io).or_cannot("open", path)?)
            }
        };
        read(&*self.open.insert(open).1).or_cannot("read", path)
    }
}

fn pieces(extent: Extent) -> impl Iterator<Item = Extent> {
    const PIECE: u64 = 1 << 20;
    (extent.offset..extent.end()).step_by(PIECE as usize).map(move |offset| Extent {
        offset,
        len: PIECE.min(extent.end() - offset),
        ..extent
    })
}
