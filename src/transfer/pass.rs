//! One trip over the data: load, hash, write, sync and read back, all overlapping.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use super::digests::{InputDigests, OutputDigests};
use super::ledger::{Digests, Ledger, digests_of, is_as_planned};
use super::load::Loader;
use super::preflight::output_exists;
use super::queue::{Queue, Stretch, Task, Written};
use super::{Engine, Transfer};
use crate::display::Count;
use crate::error::{IoContext, Result};
use crate::format::MAGIC;
use crate::job::{digest, partial_path};
use crate::model::checksums::Sha256;
use crate::plan::{Chunk, Chunks, Step};
use crate::progress::{Event, Phase, in_phase, stop_if_cancelled};
use crate::storage::{Buffer, Open, Sink, Window, is_address};
use crate::threads::{Turnstile, lock, run_on_threads};
use crate::{Code, Error, Finding};

pub(super) enum Target {
    /// Write each output's `.partial`, without the magic.
    Partial,
    /// Write nothing: see whether the outputs hold the planned bytes already.
    Existing,
    /// Only read and hash the inputs.
    Nothing,
    Stream(Box<dyn Write + Send>),
}

/// What a successful pass learned.
#[derive(Default)]
pub(crate) struct Passed {
    /// How many inputs a checksum has vouched for. None failed one.
    pub inputs_matched: usize,
    /// Of each output, if they were hashed.
    pub sha256: Vec<Sha256>,
    /// Inputs with non-zero bytes that no output holds.
    pub omissions: Vec<Finding>,
    /// How much of the outputs was an earlier run's work.
    pub kept_bytes: u64,
    /// Inputs that are not what that run copied.
    pub changes: Vec<Finding>,
    /// Those that no journal has.
    pub(super) digests: Digests,
}

struct Pass<'a, 'j> {
    ledger: Ledger<'j>,
    kept_bytes: AtomicU64,
    changed_inputs: Mutex<BTreeSet<usize>>,
    transfer: &'a Transfer<'a>,
    writes: bool,
    is_download: bool,
    /// Outputs that exist are held against the inputs' checksums, which spares the download.
    goes_by_checksums: bool,
    queue: Queue<'a>,
    inputs: Option<Turnstile<InputDigests<'a>>>,
    outputs: Option<Turnstile<OutputDigests>>,
    stream: Option<Turnstile<Box<dyn Write + Send>>>,
    /// An input failed its checksum. The rest are only hashed, so one run names every bad one.
    doomed: AtomicBool,
    /// By input: the first non-zero byte that is left out.
    omitted: Mutex<BTreeMap<usize, u64>>,
}

pub(super) fn run(transfer: &Transfer<'_>, target: Target, ledger: Ledger<'_>) -> Result<Passed> {
    let Transfer { engine: Engine { fs, observer, tuning }, plan, .. } = *transfer;
    let (phase, open, stream) = match target {
        Target::Partial => (Phase::Writing, Some(Open::Update), None),
        Target::Existing => (Phase::Comparing, Some(Open::ReadOnly), None),
        Target::Nothing => (Phase::Checking, None, None),
        Target::Stream(writer) => (Phase::Writing, None, Some(Turnstile::new(writer))),
    };
    let writes = open == Some(Open::Update);
    let open_sink = |output: usize| {
        let path = sink_path(transfer, output, writes);
        let sink = open.map(|how| fs.open_sink(&path, how, tuning.io).map(Arc::from));
        sink.transpose().or_cannot("open", &path)
    };
    let pass = Pass {
        ledger,
        kept_bytes: AtomicU64::new(0),
        changed_inputs: Mutex::default(),
        transfer,
        writes,
        is_download: plan.model.has_costly_reads(),
        goes_by_checksums: open == Some(Open::ReadOnly)
            && plan.model.has_costly_reads()
            && plan.reads_in_order
            && plan.checksums.covered() == plan.inputs.len(),
        queue: Queue::new(Chunks::new(plan, tuning.chunk), tuning.chunks_per_stretch, &open_sink),
        inputs: (plan.checksums.covered() > 0)
            .then(|| Turnstile::new(InputDigests::new(plan, tuning.chunk))),
        outputs: transfer.hash_outputs.then(|| Turnstile::new(OutputDigests::default())),
        stream,
        doomed: AtomicBool::new(false),
        omitted: Mutex::default(),
    };

    let work = || pass.work().unwrap_or_else(|error| pass.fail(error));
    let panicked = || pass.fail(Finding::error(Code::Io, "a thread panicked").into());
    in_phase(observer, phase, plan.output_bytes(), || {
        run_on_threads(tuning.threads, work, panicked)
    });
    pass.conclude()
}

fn sink_path(transfer: &Transfer<'_>, output: usize, writes: bool) -> PathBuf {
    let path = &transfer.plan.outputs[output].path;
    if writes { partial_path(path) } else { path.clone() }
}

impl Pass<'_, '_> {
    fn work(&self) -> Result<()> {
        let (mut loader, mut buffers) =
            (Loader::new(self.transfer), [(); 2].map(|()| Buffer::default()));
        while let Some(task) = self.queue.next()? {
            stop_if_cancelled(self.transfer.engine.observer)?;
            match task {
                Task::Copy { chunk, ticket, stretch } => {
                    self.copy(&chunk, ticket, stretch.as_deref(), &mut loader, &mut buffers)?;
                    stretch.and_then(Arc::into_inner).map_or(Ok(()), |last| self.settle(&last))?;
                }
                Task::ReadBack { output, sink, written } => {
                    self.read_back(output, &*sink, written, &mut buffers[0])?;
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
        [buffer, spare]: &mut [Buffer; 2],
    ) -> Result<()> {
        self.look_for_omissions(chunk, loader)?;
        let earlier = self.read_earlier_work(chunk, stretch, spare)?;
        let bytes = match earlier.filter(|_| self.may_spare_reading(chunk)) {
            Some(earlier) => Window::from(earlier),
            None => loader.load(chunk, self.writes, buffer)?,
        };
        let stored = match stretch {
            _ if earlier.is_some_and(|earlier| self.keeps(chunk, earlier, &bytes)) => Ok(()),
            _ if self.is_doomed() || self.stream.is_some() => Ok(()),
            Some(stretch) => self.store(chunk, &bytes, stretch),
            None => self.record(digests_of(chunk, &bytes)),
        };
        // A write from a lost mapping fails too, and it is the input that is at fault.
        loader.check(chunk, &bytes).and(stored)?;
        if let Some(inputs) = &self.inputs {
            inputs.in_turn(ticket, |digests| {
                digests.feed(chunk, &bytes, loader, &self.ledger)?;
                self.take_note_of(&mut digests.checker.mismatches, chunk)?;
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
            stream
                .in_turn(ticket, |writer| match self.is_doomed() {
                    true => Ok(()),
                    false => writer.write_all(&bytes).map_err(stream_failure),
                })
                .map(drop)
        });
        loader.check(chunk, &bytes).and(sent)?;
        drop(bytes);
        loader.forget(chunk);
        self.transfer.engine.observer.on_event(Event::Advanced(chunk.len as u64));
        Ok(())
    }

    /// A download goes on past a bad input, which can be fetched again. Without a journal to keep
    /// the rest, it stops at once.
    fn take_note_of(&self, mismatches: &mut Vec<Finding>, chunk: &Chunk<'_>) -> Result<()> {
        if mismatches.is_empty() || self.is_download && self.writes {
            return Ok(());
        }
        self.doomed.store(true, Ordering::SeqCst);
        if self.goes_by_checksums {
            let differs = output_exists(&sink_path(self.transfer, chunk.output, false));
            mismatches.clear();
            return Err(differs.detail("its content is not what was published").into());
        }
        Error::unless_empty(if self.is_download { std::mem::take(mismatches) } else { Vec::new() })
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

    /// The chunk as an earlier run wrote it, if the disk still has that.
    fn read_earlier_work<'b>(
        &self,
        chunk: &Chunk<'_>,
        stretch: Option<&Stretch>,
        buffer: &'b mut Buffer,
    ) -> Result<Option<&'b [u8]>> {
        let is_there = self.goes_by_checksums || self.ledger.was_written(chunk);
        let Some(stretch) = stretch.filter(|_| is_there) else { return Ok(None) };
        let path = &sink_path(self.transfer, chunk.output, self.writes);
        let bytes =
            stretch.sink.read_back(chunk.offset, chunk.len, buffer).or_cannot("read", path)?;
        match self.goes_by_checksums {
            true if is_as_planned(chunk, bytes, &MAGIC) => Ok(Some(bytes)),
            true => Err(output_exists(path).into()),
            false => Ok(self.ledger.is_intact(chunk, bytes).then_some(bytes)),
        }
    }

    /// Whether that work may stand in for the inputs. A server names the version of each file, and
    /// a download must not be repeated. Nothing but its bytes shows that a local file is the same.
    fn may_spare_reading(&self, chunk: &Chunk<'_>) -> bool {
        let mut extents = chunk.steps.iter().filter_map(Step::extent);
        extents.all(|extent| is_address(&self.transfer.plan.inputs[extent.input].path))
            && !self.ledger.doubts(chunk)
    }

    /// Whether that work is right for the inputs as they are now.
    fn keeps(&self, chunk: &Chunk<'_>, earlier: &[u8], now: &[u8]) -> bool {
        if std::ptr::eq(earlier, now) || earlier == now {
            self.kept_bytes.fetch_add(u64::from(self.writes) * chunk.len as u64, Ordering::SeqCst);
            return true;
        }
        let changed = chunk.zip(earlier).zip(chunk.zip(now)).filter(|(old, new)| old.1 != new.1);
        let inputs = changed.filter_map(|((step, _), _)| Some(step.extent()?.input));
        lock(&self.changed_inputs).extend(inputs);
        false
    }

    fn record(&self, pieces: Digests) -> Result<()> {
        self.ledger.add(pieces, self.transfer.engine.tuning.chunks_per_stretch)
    }

    fn store(&self, chunk: &Chunk<'_>, bytes: &[u8], stretch: &Stretch) -> Result<()> {
        let pieces = digests_of(chunk, bytes);
        let digest =
            if let [Step::Copy(_)] = chunk.steps[..] { pieces[0].1 } else { digest(bytes) };
        let (offset, len) = (chunk.offset, chunk.len);
        lock(&stretch.written).push(Written { offset, len, digest, pieces });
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
        let Written { offset, len, digest: expected, pieces } = written;
        let mut read =
            || sink.read_back(offset, len, buffer).map(digest).or_cannot("read back", &path);
        if self.writes && !self.transfer.verify || read()? == expected {
            return self.record(pieces);
        }
        let problem =
            if self.writes { Finding::read_back_mismatch(&path) } else { output_exists(&path) };
        let place = format!(
            "its content differs somewhere in the {} from byte {}",
            Count::from(len).of("byte"),
            Count(offset)
        );
        Err(problem.detail(place).at(offset).into())
    }

    fn conclude(self) -> Result<Passed> {
        let checker = self.inputs.map(|digests| digests.into_inner().checker);
        let (matched, mismatches) = checker.map(|c| (c.matched, c.mismatches)).unwrap_or_default();
        let (failure, inputs) = (self.queue.take_failure(), self.transfer.plan.inputs);
        let is_disk_sound = (failure.as_ref())
            .is_none_or(|error| matches!(error.code(), Code::Interrupted | Code::Network));
        if is_disk_sound && (self.is_download || mismatches.is_empty()) {
            self.ledger.flush()?;
            // A checksum of the joined file does not say which part is at fault.
            let is_at_fault = |input: &usize| {
                mismatches.iter().any(|m| m.file.as_ref() == Some(&inputs[*input].path))
                    || !mismatches.is_empty() && self.transfer.plan.checksums.joined.is_some()
            };
            (0..inputs.len()).filter(is_at_fault).try_for_each(|input| self.ledger.doubt(input))?;
        }
        if let Some(error) = failure {
            return Err(error.and(mismatches));
        }
        Error::unless_empty(mismatches)?;
        let change = |&input: &usize| {
            let predicate = "has changed since the interrupted run, so it was copied again";
            Finding::about(&self.transfer.plan.inputs[input].path, Code::InputChanged, predicate)
                .into_warning()
        };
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
            kept_bytes: self.kept_bytes.into_inner(),
            // What has a checksum has not changed, but was fetched wrongly.
            changes: (lock(&self.changed_inputs).iter())
                .filter(|input| !self.is_download || matched.binary_search(input).is_err())
                .map(change)
                .collect(),
            digests: self.ledger.into_unrecorded(),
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
