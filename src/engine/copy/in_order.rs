//! Takes the bytes of the outputs from the first to the last: to hash them, or to stream them.

use std::io::{self, Write};
use std::path::Path;

use crate::checksums::Sha256;
use crate::engine::context::Engine;
use crate::engine::workspace::{InputPass, Inputs, TransferSummary};
use crate::error::{IoContext, Result};
use crate::hashing::Sha256Hasher;
use crate::pass::{Alarm, Chunk, OnAlarm, Stage};
use crate::plan::{Pieces, Plan, Position};
use crate::progress::Phase;
use crate::{Code, Finding};

/// Takes the outputs' bytes in order, as they will be once they have their magic.
pub(crate) trait Consumer: Send {
    fn consume(&mut self, bytes: &[u8]) -> Result<()>;
    fn end_output(&mut self) -> Result<()>;
}

/// The plan must keep the order of the data, and one lane must read all the inputs.
pub(crate) struct OutputOrder<'a, C> {
    plan: &'a Plan,
    pieces: &'a Pieces,
    alarm: &'a Alarm,
    /// The consumer has had everything before this position.
    reached: Position,
    consumer: C,
}

impl<'a, C: Consumer> OutputOrder<'a, C> {
    pub fn new(plan: &'a Plan, pieces: &'a Pieces, alarm: &'a Alarm, consumer: C) -> Self {
        assert!(plan.keeps_order(), "the data would come in the wrong order");
        Self { plan, pieces, alarm, reached: Position { file: 0, offset: 0 }, consumer }
    }

    /// Gives the consumer what follows the last piece. This is for a pass that has succeeded.
    pub fn finish(mut self) -> Result<C> {
        self.advance_to(Position { file: self.plan.files.output.len(), offset: 0 })?;
        Ok(self.consumer)
    }

    /// Gives the consumer the headers and the padding up to `target`.
    fn advance_to(&mut self, target: Position) -> Result<()> {
        static ZEROS: [u8; 4096] = [0; 4096];
        while self.reached < target {
            let output = &self.plan.files.output[self.reached.file];
            let end = if self.reached.file < target.file { output.len } else { target.offset };
            if self.reached.offset == end {
                self.consumer.end_output()?;
                self.reached = Position { file: self.reached.file + 1, offset: 0 };
            } else if self.reached.offset == 0 {
                self.give(&output.header)?;
            } else {
                self.give(&ZEROS[..(end - self.reached.offset).min(ZEROS.len() as u64) as usize])?;
            }
        }
        Ok(())
    }

    fn give(&mut self, bytes: &[u8]) -> Result<()> {
        self.reached.offset += bytes.len() as u64;
        self.consumer.consume(bytes)
    }
}

impl<C: Consumer> Stage<'_> for OutputOrder<'_, C> {
    fn feed(&mut self, chunk: &Chunk<'_>, bytes: &[u8]) -> Result<()> {
        if self.alarm.stops_writing() {
            return Ok(());
        }
        for (piece, bytes) in chunk.pieces(self.pieces, bytes) {
            self.advance_to(self.pieces[piece].at.output)?;
            self.give(bytes)?;
        }
        Ok(())
    }
}

/// Hashes the outputs while they are written.
#[derive(Default)]
pub(super) struct OutputHashes {
    current: Sha256Hasher,
    pub finished: Vec<Sha256>,
}

impl Consumer for OutputHashes {
    fn consume(&mut self, bytes: &[u8]) -> Result<()> {
        self.current.update(bytes);
        Ok(())
    }

    fn end_output(&mut self) -> Result<()> {
        self.finished.push(self.current.finish());
        Ok(())
    }
}

const NAME: &str = "standard output";

/// Writes the one output of a plan to standard output. There is no journal, and nothing to read back.
pub(crate) fn stream(
    engine: Engine<'_>,
    inputs: Inputs<'_>,
    plan: &Plan,
) -> Result<TransferSummary> {
    let (writer, stat) = engine.fs.stdout().or_cannot("write to", Path::new(NAME))?;
    if let Some(input) = inputs.files().iter().find(|input| input.stat.is_same_file(&stat)) {
        let predicate = "is an input, and standard output is redirected to it";
        let problem = Finding::about(&input.path, Code::OutputIsInput, predicate);
        return Err(problem.hint("redirect to another file").into());
    }
    let response =
        if inputs.model.has_costly_reads() { OnAlarm::Stop } else { OnAlarm::StopWriting };
    let (alarm, pieces) = (&Alarm::new(response), &Pieces::of(plan));
    let mut output = OutputOrder::new(plan, pieces, alarm, Stream { writer, last_byte: None });
    let pass = InputPass {
        engine,
        inputs,
        plan,
        pieces,
        phase: Phase::Writing,
        alarm,
        shared: None,
        substitute: None,
        allows_several_lanes: false,
    };
    let report = pass.run(Some(&mut output))?;
    output.finish()?;
    Ok(TransferSummary::of(report))
}

struct Stream {
    writer: Box<dyn Write + Send>,
    /// This byte is held back. The end of the data then goes out only after every check has passed,
    /// so the reader cannot take a bad model for a whole one.
    last_byte: Option<u8>,
}

impl Stream {
    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        match self.writer.write_all(bytes) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {
                Err(Finding::pipe_closed().into())
            }
            other => other.or_cannot("write to", Path::new(NAME)),
        }
    }
}

impl Consumer for Stream {
    fn consume(&mut self, bytes: &[u8]) -> Result<()> {
        let Some((&last, others)) = bytes.split_last() else { return Ok(()) };
        let held_back = self.last_byte.replace(last);
        self.write(held_back.as_slice())?;
        self.write(others)
    }

    fn end_output(&mut self) -> Result<()> {
        let held_back = self.last_byte.take();
        self.write(held_back.as_slice())
    }
}
