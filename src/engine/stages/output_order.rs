//! Turns the chunks of the inputs into the bytes of the outputs, from the first to the last.

use crate::error::Result;
use crate::pass::{Alarm, Chunk, Stage};
use crate::plan::{Pieces, Plan, Position};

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
