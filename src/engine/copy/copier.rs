//! Takes each piece to its output: write, sync, read back, journal.
//!
//! Pieces are synced in batches. Reading one batch back overlaps with writing the next.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io;
use std::mem::take;
use std::sync::{Arc, Mutex};

use super::cloning::Cloning;
use crate::Finding;
use crate::display::Count;
use crate::engine::workspace::{InputReport, JobFiles, digest_on_disk};
use crate::error::{IoContext, Result};
use crate::job::{Evidence, Job, JobRecord, Journal, output_exists, own_file};
use crate::pass::{Alarm, Chunk, SharedStage};
use crate::plan::{Digest, Side, digest};
use crate::storage::{Buffer, READ_BACK_LEN, Sink};
use crate::threads::lock;

/// A batch ends early at this many outputs, so that few files are open however many shards there are.
const MOST_OUTPUTS_IN_BATCH: usize = 4;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Action {
    Write,
    /// The user has asked to skip the read-back.
    WriteOnly,
    /// The outputs are there already, and should hold the pieces.
    Compare,
}

/// What a copier did.
#[derive(Default)]
pub(crate) struct CopyReport {
    /// How many pieces were found right on the disk in this run.
    pub pieces_read_back: usize,
    /// The pieces that an earlier run had written, and that are still right.
    pub kept: Vec<usize>,
    /// The inputs that now differ from what that run copied.
    pub changed_inputs: BTreeSet<usize>,
    /// The digests of verified pieces that have not been journaled.
    pub unrecorded: Vec<(usize, Digest)>,
}

/// A piece that its output should hold now.
struct Written {
    piece: usize,
    digest: Digest,
    sink: Arc<dyn Sink>,
}

#[derive(Default)]
struct Batch {
    /// The outputs that are open for this batch.
    sinks: BTreeMap<usize, Arc<dyn Sink>>,
    written: Vec<Written>,
    bytes: u64,
}

#[derive(Default)]
struct State {
    unsynced: Batch,
    to_read_back: VecDeque<Written>,
    unrecorded_bytes: u64,
    report: CopyReport,
}

pub(crate) struct Copier<'a> {
    files: &'a JobFiles<'a>,
    action: Action,
    alarm: &'a Alarm,
    /// The pieces that this run has found on the disk as an earlier run wrote them.
    held: &'a BTreeMap<usize, Digest>,
    /// In these outputs, bytes that are on the disk already are not written again.
    spared_outputs: &'a [usize],
    journal: Option<Mutex<&'a mut Journal>>,
    state: Mutex<State>,
}

impl<'a> Copier<'a> {
    pub fn new(
        files: &'a JobFiles<'a>,
        action: Action,
        alarm: &'a Alarm,
        held: &'a BTreeMap<usize, Digest>,
        journal: Option<&'a mut Journal>,
    ) -> Self {
        Self {
            files,
            action,
            alarm,
            held,
            spared_outputs: &[],
            journal: journal.map(Mutex::new),
            state: Mutex::default(),
        }
    }

    /// An earlier run may have written more to these outputs than it has journaled. They must have
    /// been synced, and be given in order.
    pub fn sparing(self, spared_outputs: &'a [usize]) -> Self {
        Self { spared_outputs, ..self }
    }

    /// Verifies all that has been written, after a pass that stopped early.
    pub fn catch_up(&self) -> Result<()> {
        self.flush()?;
        let mut buffer = Buffer::default();
        while self.follow_up(&mut buffer)? {}
        Ok(())
    }

    /// Journals the pieces that have been verified.
    pub fn record(&self) -> Result<()> {
        let Some(journal) = &self.journal else { return Ok(()) };
        let mut state = lock(&self.state);
        state.unrecorded_bytes = 0;
        let digests = take(&mut state.report.unrecorded);
        drop(state);
        if digests.is_empty() {
            return Ok(());
        }
        lock(journal).append(JobRecord::Digests(digests))
    }

    pub fn into_report(self) -> CopyReport {
        take(&mut lock(&self.state).report)
    }

    fn store(&self, piece: usize, bytes: &[u8]) -> Result<()> {
        let (at, digest) = (self.files.pieces[piece].at, digest(bytes));
        if let Some(&earlier) = self.held.get(&piece) {
            let report = &mut lock(&self.state).report;
            if earlier == digest {
                report.kept.push(piece);
                report.pieces_read_back += 1;
                return Ok(());
            }
            report.changed_inputs.insert(at.input.file);
        }
        let sink = self.sink(at.output.file)?;
        // A cloned piece is in its output already, and is only read back.
        let is_cloned = self.files.plan.is_cloned(&self.files.pieces[piece]);
        if self.action != Action::Compare && !is_cloned {
            let path = self.files.path(Side::Output, at.output.file);
            let (offset, mut there) = (at.output.offset, 0);
            let is_within =
                offset + bytes.len() as u64 <= self.files.len_of(Side::Output, at.output.file);
            if self.spared_outputs.binary_search(&at.output.file).is_ok() && is_within {
                there = len_on_disk(&*sink, offset, bytes).or_cannot("read back", &path)?;
            }
            if there < bytes.len() {
                sink.write_at(offset + there as u64, &bytes[there..]).or_cannot("write", &path)?;
            }
        }
        let batch = &mut lock(&self.state).unsynced;
        batch.written.push(Written { piece, digest, sink });
        batch.bytes += self.files.pieces.output_bytes([piece]);
        Ok(())
    }

    fn sink(&self, output: usize) -> Result<Arc<dyn Sink>> {
        let sinks = &mut lock(&self.state).unsynced.sinks;
        if let Some(sink) = sinks.get(&output) {
            return Ok(sink.clone());
        }
        let (engine, path) = (self.files.engine, self.files.path(Side::Output, output));
        let sink = match self.action {
            Action::Compare => {
                engine.fs.open_read_only(&path, engine.tuning.io).or_cannot("open", &path)?
            }
            _ => own_file(engine.fs, &path).open(engine.tuning.io)?,
        };
        Ok(sinks.entry(output).or_insert(Arc::from(sink)).clone())
    }

    /// Syncs the batch and queues its read-backs, if it is full or `is_last` is set.
    fn end_batch(&self, is_last: bool) -> Result<()> {
        let mut state = lock(&self.state);
        let is_full = state.unsynced.bytes >= self.files.engine.tuning.batch_len()
            || state.unsynced.sinks.len() >= MOST_OUTPUTS_IN_BATCH;
        if !is_full && !is_last {
            return Ok(());
        }
        let Batch { mut written, .. } = take(&mut state.unsynced);
        drop(state);
        // A write that began in the last batch has its own handle, and is synced through that.
        let mut synced: Vec<&Arc<dyn Sink>> = Vec::new();
        for Written { piece, sink, .. } in &written {
            if !synced.iter().any(|other| Arc::ptr_eq(other, sink)) {
                let output = self.files.pieces[*piece].at.output.file;
                sink.sync().or_cannot("sync", &self.files.path(Side::Output, output))?;
                synced.push(sink);
            }
        }
        written.sort_by_key(|written| written.piece);
        lock(&self.state).to_read_back.extend(written);
        Ok(())
    }

    fn read_back(
        &self,
        Written { piece, digest, sink }: &Written,
        buffer: &mut Buffer,
    ) -> Result<()> {
        let span = self.files.pieces[*piece];
        let (path, at) =
            (self.files.path(Side::Output, span.at.output.file), span.at.output.offset);
        if digest_on_disk(&**sink, &path, span.range(Side::Output), buffer)? == *digest {
            lock(&self.state).report.pieces_read_back += 1;
            return Ok(());
        }
        let problem = match self.action {
            Action::Compare => output_exists(&path),
            _ => Finding::read_back_mismatch(&path),
        };
        let (len, from) = (Count(span.len).of("byte"), Count(at));
        Err(problem
            .detail(format!("its content differs somewhere in the {len} from byte {from}"))
            .at(at)
            .into())
    }
}

/// How many of the first of these bytes the file has at `offset`.
fn len_on_disk(sink: &dyn Sink, offset: u64, bytes: &[u8]) -> io::Result<usize> {
    let (mut buffer, mut len) = (Buffer::default(), 0);
    for part in bytes.chunks(READ_BACK_LEN) {
        let on_disk = sink.read_back(offset + len as u64, part.len(), &mut buffer)?;
        if on_disk != part {
            return Ok(len + on_disk.iter().zip(part).take_while(|(a, b)| a == b).count());
        }
        len += part.len();
    }
    Ok(len)
}

impl SharedStage for Copier<'_> {
    fn feed(&self, chunk: &Chunk<'_>, bytes: &[u8]) -> Result<()> {
        for (piece, bytes) in chunk.pieces(&self.files.pieces, bytes) {
            if self.alarm.stops_writing() {
                break;
            }
            // One chunk may hold the pieces of thousands of small shards.
            let open_outputs = lock(&self.state).unsynced.sinks.len();
            if open_outputs > MOST_OUTPUTS_IN_BATCH {
                self.catch_up()?;
            }
            self.store(piece, bytes)?;
        }
        Ok(())
    }

    fn follow_up(&self, buffer: &mut Buffer) -> Result<bool> {
        if self.alarm.stops_writing() {
            return Ok(false);
        }
        self.end_batch(false)?;
        let Some(written) = lock(&self.state).to_read_back.pop_front() else { return Ok(false) };
        if self.action != Action::WriteOnly {
            self.read_back(&written, buffer)?;
        }
        let mut state = lock(&self.state);
        state.report.unrecorded.push((written.piece, written.digest));
        state.unrecorded_bytes += self.files.pieces.output_bytes([written.piece]);
        let is_due = state.unrecorded_bytes >= self.files.engine.tuning.batch_len();
        drop(state);
        if is_due {
            self.record()?;
        }
        Ok(true)
    }

    fn flush(&self) -> Result<()> {
        if self.alarm.stops_writing() { Ok(()) } else { self.end_batch(true) }
    }
}

/// A pass in which every piece that was read went through a copier.
pub(super) struct CopyEvidence<'a> {
    pub job: &'a Job,
    pub inputs: &'a InputReport,
    pub copy: &'a CopyReport,
}

impl CopyEvidence<'_> {
    fn has_read_back_every_piece(&self) -> bool {
        self.copy.pieces_read_back as u64 == self.job.plan.piece_count()
    }
}

impl Evidence for CopyEvidence<'_> {
    fn allows_commit(&self) -> bool {
        let skips_cloned = Cloning::of(self.job).is_some_and(|clone| !clone.cloned_bytes_were_read);
        self.has_read_back_every_piece() || self.job.request.checks.skips_read_back || skips_cloned
    }

    fn allows_release(&self) -> bool {
        self.has_read_back_every_piece() && self.inputs.allows_release(self.job)
    }
}
