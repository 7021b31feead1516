//! Writes the one output of a plan to standard output. There is no journal, and nothing to read back.

use std::io::{self, Write};
use std::path::Path;

use super::context::Engine;
use super::delivery::Summary;
use super::input_pass::{InputPass, Inputs};
use super::stages::{Consumer, OutputOrder};
use crate::error::{IoContext, Result};
use crate::pass::{Alarm, OnAlarm};
use crate::plan::{Pieces, Plan};
use crate::progress::Phase;
use crate::{Code, Finding};

const NAME: &str = "standard output";

pub(crate) fn stream(engine: Engine<'_>, inputs: Inputs<'_>, plan: &Plan) -> Result<Summary> {
    let (writer, stat) = engine.fs.stdout().or_cannot("write to", Path::new(NAME))?;
    if let Some(input) = inputs.model.files.iter().find(|input| input.stat.is_same_file(&stat)) {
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
    Ok(Summary::of(report))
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
