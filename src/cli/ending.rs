//! How the process ends.

use crate::Code;

use super::signals;

/// How a verb ended, once it has printed its results.
pub enum Ending {
    Status(u8),
    /// The process dies by this signal, so that a shell loop around it stops too.
    Signal(i32),
}

impl Ending {
    pub fn from_code(code: Option<Code>) -> Self {
        match code {
            Some(Code::PipeClosed) => Self::Signal(signals::SIGPIPE),
            _ => Self::Status(code.map_or(0, Code::exit_status)),
        }
    }
}
