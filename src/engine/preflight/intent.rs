//! What a run means to do. A damaged set has no plan, but its destination is checked all the same,
//! so that every problem is reported at once.

use std::path::Path;

use crate::engine::context::Engine;
use crate::job::journal::{Job, Mode};
use crate::model::InputFile;

#[derive(Clone, Copy)]
pub(crate) struct Intent<'a> {
    pub engine: Engine<'a>,
    pub inputs: &'a [InputFile],
    /// This is `None` for a stream, and for a damaged set.
    pub job: Option<&'a Job>,
    /// These are all in one folder. A stream has none.
    pub outputs: &'a [IntendedOutput<'a>],
    pub mode: Mode,
    /// The checksum list to write, and its length.
    pub checksum_list: Option<(&'a Path, u64)>,
    /// Whether that list is one that the run checks its result against.
    pub checksum_list_is_checked: bool,
    /// The files that the inputs' checksums came from.
    pub checksum_sources: &'a [&'a Path],
    pub may_create_folder: bool,
    pub may_replace: bool,
}

pub(crate) struct IntendedOutput<'a> {
    pub path: &'a Path,
    /// Without a job, this is only a lower bound.
    pub len: u64,
}
