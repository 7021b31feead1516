//! Why a command failed: every problem that it found, not only the first.

use std::fmt::{self, Debug, Display, Formatter};
use std::io;
use std::path::Path;

use crate::{Code, Finding};

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

/// One or more problems. It displays as the one that decides the exit status.
///
/// If that problem is a failed system call, [`source`](std::error::Error::source) gives its
/// [`io::Error`].
#[derive(Clone, Debug)]
pub struct Error {
    /// Never empty.
    problems: Vec<Finding>,
}

impl Error {
    /// `Ok` if there are no problems.
    pub(crate) fn unless_empty(problems: Vec<Finding>) -> Result<()> {
        if problems.is_empty() { Ok(()) } else { Err(Self { problems }) }
    }

    /// `Ok` if these are only warnings.
    pub(crate) fn unless_harmless(findings: &[Finding]) -> Result<()> {
        Self::unless_empty(findings.iter().filter(|finding| finding.is_error()).cloned().collect())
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

impl Display for Error {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        Display::fmt(self.principal(), f)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(self.principal().io_cause.as_ref()?.error())
    }
}

impl From<Finding> for Error {
    fn from(problem: Finding) -> Self {
        Self { problems: vec![problem] }
    }
}

/// An [`Error`], with the report of what the command had learned and done by then.
///
/// It has the same text and the same source as its error.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Failure<Report> {
    /// What went wrong.
    pub error: Error,
    /// An output listed here as complete is good, whatever failed after it.
    pub report: Box<Report>,
}

impl<Report> Display for Failure<Report> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        Display::fmt(&self.error, f)
    }
}

impl<Report: Debug> std::error::Error for Failure<Report> {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.error.source()
    }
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
