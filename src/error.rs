//! Why a command failed: every problem that it found, not only the first.

use std::io;
use std::path::Path;

use crate::{Code, Finding};

pub(crate) type Result<T> = std::result::Result<T, Error>;

/// One or more problems. It displays as the one that decides the exit status.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{}", self.principal())]
pub struct Error {
    /// Never empty.
    problems: Vec<Finding>,
}

impl Error {
    /// `Ok` if there are no problems.
    pub(crate) fn unless_empty(problems: Vec<Finding>) -> Result<()> {
        if problems.is_empty() { Ok(()) } else { Err(Self { problems }) }
    }

    /// Every problem, in the order found.
    pub fn problems(&self) -> &[Finding] {
        &self.problems
    }

    /// The first of the problems with the highest exit status.
    pub fn principal(&self) -> &Finding {
        self.problems.iter().fold(&self.problems[0], |worst, next| {
            if next.code.exit_status() > worst.code.exit_status() { next } else { worst }
        })
    }

    /// The code of the principal problem.
    pub fn code(&self) -> Code {
        self.principal().code
    }

    pub(crate) fn into_problems(self) -> Vec<Finding> {
        self.problems
    }

    pub(crate) fn map(self, change: impl FnMut(Finding) -> Finding) -> Self {
        Self { problems: self.problems.into_iter().map(change).collect() }
    }

    pub(crate) fn and(mut self, more: impl IntoIterator<Item = Finding>) -> Self {
        self.problems.extend(more);
        self
    }
}

impl From<Finding> for Error {
    fn from(problem: Finding) -> Self {
        Self { problems: vec![problem] }
    }
}

/// An [`Error`], with the report of what the command had learned and done by then.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{error}")]
#[non_exhaustive]
pub struct Failure<Report> {
    /// What went wrong.
    pub error: Error,
    /// An output listed here as complete is good, whatever failed after it.
    pub report: Box<Report>,
}

/// Names the file and the action in a failed system call.
pub(crate) trait IoContext<T> {
    fn or_cannot(self, verb: &str, file: &Path) -> Result<T>;
}

impl<T> IoContext<T> for io::Result<T> {
    fn or_cannot(self, verb: &str, file: &Path) -> Result<T> {
        self.map_err(|error| Finding::io(verb, file, &error).into())
    }
}
