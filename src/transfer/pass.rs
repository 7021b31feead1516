//! One trip over the data: load, hash, write, sync and read back, all overlapping.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use twox_hash::XxHash3_128;

use super::Transfer;
use super::digests::{self, OutputDigests};
use super::load::Loader;
use super::preflight::output_exists;
use super::queue::{Queue, Stretch, Task, Written};
use super::staging::{partial_path, read_back_mismatch};
use crate::display::Count;
use crate::error::{IoContext, Result};
use crate::model::checksums::{Checker, Sha256};
use crate::plan::{Chunk, Chunks, Step};
use crate::progress::{Event, Phase, stop_if_cancelled};
use crate::storage::{Buffer, Open, Sink};
use crate::threads::{Turnstile, lock, run_on_threads};
use crate::{Code, Error, Finding};

pub(super) enum Target {
    /// Write each output's `.partial`, without the magic.
    Partial,
    /// Write nothing: see whether the outputs hold the planned bytes already.
    Existing,
    Stream(Box<dyn Write + Send>),
}

/// What a successful pass learned.
pub(crate) struct Passed {
    /// How many inputs a checksum has vouched for. None failed one.
    pub inputs_matched: usize,
    /// Of each output, if they were hashed.
    pub sha256: Vec<Sha256>,
    /// Inputs with non-zero bytes that no output holds.
    pub omissions: Vec<Finding>,
}

struct Pass<'a> {
    transfer: &'a Transfer<'a>,
    writes: bool,
    queue: Queue<'a>,
    inputs: Option<Turnstile<Checker<'a>>>,
    outputs: Option<Turnstile<OutputDigests>>,
    stream: Option<Turnstile<Box<dyn Write + Send>>>,
    /// An input failed its checksum. The rest are only hashed, so one run names every bad one.
    doomed: AtomicBool,
    /// By input: the first non-zero byte that is left out.
    omitted: Mutex<BTreeMap<usize, u64>>,
}

pub(super) fn run(transfer: &Transfer<'_>, target: Target) -> Result<Passed> {
    let Transfer { fs, observer, plan, tuning, .. } = *transfer;
    let (phase, open, stream) = match target {
        Target::Partial => (Phase::Writing, Some(Open::Update), None),
        Target::Existing => (Phase::Comparing, Some(Open::ReadOnly), None),
        Target::Stream(writer) => (Phase::Writing, None, Some(Turnstile::new(writer))),
    };
    let writes = open == Some(Open::Update);
    let open_sink = |output: usize| {
        let path = sink_path(transfer, output, writes);
        let sink = open.map(|how| fs.open_sink(&path, how, tuning.io).map(Arc::from));
        sink.transpose().or_cannot("open", &path)
    };
    let pass = Pass {
        transfer,
        writes,
        queue: Queue::new(Chunks::new(plan, tuning.chunk), tuning.chunks_per_stretch, &open_sink),
        inputs: (plan.checksums.covered() > 0)
            .then(|| Turnstile::new(Checker::new(plan.model, plan.checksums))),
        outputs: transfer.hash_outputs.then(|| Turnstile::new(OutputDigests::default())),
        stream,
        doomed: AtomicBool::new(false),
        omitted: Mutex::default(),
    };

    observer.on_event(Event::Started { phase, bytes: plan.output_bytes() });
    let work = || pass.work().unwrap_or_else(|error| pass.fail(error));
    run_on_threads(tuning.threads, work, || {
        pass.fail(Finding::error(Code::Io, "a thread panicked").into())
    });
    observer.on_event(Event::Ended);
    pass.conclude()
}

fn sink_path(transfer: &Transfer<'_>, output: usize, writes: bool) -> PathBuf {
    let path = &transfer.plan.outputs[output].path;
    if writes { partial_path(path) } else { path.clone() }
}

impl Pass<'_> {
    fn work(&self) -> Result<()> {
        let (mut loader, mut buffer) = (Loader::new(self.transfer), Buffer::default());
        while let Some(task) = self.queue.next()? {
            stop_if_cancelled(self.transfer.observer)?;
            match task {
                Task::Copy { chunk, ticket, stretch } => {
                    self.copy(&chunk, ticket, stretch.as_deref(), &mut loader, &mut buffer)?;
                    stretch.and_then(Arc::into_inner).map_or(Ok(()), |last| self.settle(&last))?;
                }
                Task::ReadBack { output, sink, written } => {
                    self.read_back(output, &*sink, written, &mut buffer)?;
                }
            }
            self.queue.finish();
        }
        Ok(())
    }

    fn fail(&self, error: Error) {
        self.queue.fail(error);
        // A stream closes first: a chunk that skips its hashing must not be sent.
        self.stream.iter().for_each(Turnstile::close);
        self.outputs.iter().for_each(Turnstile::close);
        self.inputs.iter().for_each(Turnstile::close);
    }

    fn is_doomed(&self) -> bool {
        self.doomed.load(Ordering::SeqCst)
    }

    fn copy(
        &self,
        chunk: &Chunk<'_>,
        ticket: u64,
        stretch: Option<&Stretch>,
        loader: &mut Loader<'_>,
        buffer: &mut Buffer,
    ) -> Result<()> {
        let plan = self.transfer.plan;
        self.look_for_omissions(chunk, loader)?;
        let bytes = loader.load(chunk, self.writes, buffer)?;
        let stored = match stretch {
            Some(stretch) if !self.is_doomed() => self.store(chunk, &bytes, stretch),
            _ => Ok(()),
        };
        // A write from a lost mapping fails too, and it is the input that is at fault.
        loader.check(chunk, &bytes).and(stored)?;
        if let Some(inputs) = &self.inputs {
            inputs.in_turn(ticket, |checker| {
                digests::check_inputs(checker, plan, chunk, &bytes, loader)?;
                self.doomed.store(!checker.mismatches.is_empty(), Ordering::SeqCst);
                loader.check(chunk, &bytes)
            })?;
        }
        if let Some(outputs) = &self.outputs {
            outputs.in_turn(ticket, |digests| {
                digests.feed(chunk, &bytes);
                loader.check(chunk, &bytes)
            })?;
        }
        // Once doomed, a stream gets no more: its reader must not take it for a whole model.
        let sent = self.stream.as_ref().map_or(Ok(()), |stream| {
            stream.in_turn(ticket, |writer| match self.is_doomed() {
                true => Ok(()),
                false => writer.write_all(&bytes).map_err(stream_failure),
            })
        });
        loader.check(chunk, &bytes).and(sent)?;
        drop(bytes);
        loader.forget(chunk);
        self.transfer.observer.on_event(Event::Advanced(chunk.len as u64));
        Ok(())
    }

    fn look_for_omissions(&self, chunk: &Chunk<'_>, loader: &mut Loader<'_>) -> Result<()> {
        for step in &chunk.steps {
            if let Step::ExpectZeros(extent) = *step
                && let Some(at) = loader.first_nonzero(extent)?
            {
                let mut omitted = lock(&self.omitted);
                omitted
                    .entry(extent.input)
                    .and_modify(|first| *first = at.min(*first))
                    .or_insert(at);
            }
        }
        Ok(())
    }

    fn store(&self, chunk: &Chunk<'_>, bytes: &[u8], stretch: &Stretch) -> Result<()> {
        if self.transfer.verify || !self.writes {
            let digest = XxHash3_128::oneshot(bytes);
            lock(&stretch.written).push(Written { offset: chunk.offset, len: chunk.len, digest });
        }
        if self.writes {
            let path = sink_path(self.transfer, chunk.output, true);
            stretch.sink.write_at(chunk.offset, bytes).or_cannot("write", &path)?;
        }
        Ok(())
    }

    fn settle(&self, stretch: &Stretch) -> Result<()> {
        if !self.is_doomed() {
            let path = sink_path(self.transfer, stretch.output, self.writes);
            stretch.sink.sync().or_cannot("sync", &path)?;
            self.queue.read_back(stretch);
        }
        Ok(())
    }

    fn read_back(
        &self,
        output: usize,
        sink: &dyn Sink,
        written: Written,
        buffer: &mut Buffer,
    ) -> Result<()> {
        let path = sink_path(self.transfer, output, self.writes);
        let Written { offset, len, digest } = written;
        let bytes = sink.read_back(offset, len, buffer).or_cannot("read back", &path)?;
        if XxHash3_128::oneshot(bytes) == digest {
            return Ok(());
        }
        let problem = if self.writes { read_back_mismatch(&path) } else { output_exists(&path) };
        let place = format!(
            "its content differs somewhere in the {} from byte {}",
            Count::from(len).of("byte"),
            Count(offset)
        );
        Err(problem.detail(place).at(offset).into())
    }

    fn conclude(self) -> Result<Passed> {
        let checker = self.inputs.map(Turnstile::into_inner);
        let (matched, mismatches) = checker.map(|c| (c.matched, c.mismatches)).unwrap_or_default();
        if let Some(error) = self.queue.take_failure() {
            return Err(error.and(mismatches));
        }
        Error::unless_empty(mismatches)?;
        let omission = |(&input, &at): (&usize, &u64)| {
            let file = &self.transfer.plan.inputs[input];
            let predicate =
                format!("has data outside its header and tensors, at byte {}", Count(at));
            let warning = Finding::about(&file.path, Code::BytesOmitted, predicate)
                .detail("no loader reads it, and the output leaves it out")
                .at(at)
                .into_warning();
            if matched.binary_search(&input).is_ok() {
                return warning.hint("it matches its checksum, so the download is not at fault");
            }
            warning
                .detail("a wrongly resumed download looks like this, and has wrong tensors")
                .hint("compare it with its published checksum before you trust the output")
        };
        Ok(Passed {
            inputs_matched: matched.len(),
            sha256: self.outputs.map(Turnstile::into_inner).unwrap_or_default().finished,
            omissions: lock(&self.omitted).iter().map(omission).collect(),
        })
    }
}

fn stream_failure(error: io::Error) -> Error {
    match error.kind() {
        io::ErrorKind::BrokenPipe => Finding::error(Code::PipeClosed, "standard output was closed"),
        _ => Finding::io("write to", Path::new("standard output"), &error),
    }
    .into()
}
