//! One thing that is wrong, or worth knowing, about a model or a run.

mod io_advice;
pub(crate) mod remedy;

use std::fmt::{self, Display, Formatter};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use remedy::{Flag, Phrase, Remedy, ShellCommand, phrase};

use crate::Code;
use crate::display::{Count, Escaped};

/// How much a finding matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Severity {
    /// The command can still do its job.
    Warning,
    /// It cannot.
    Error,
}

impl Severity {
    /// `warning` or `error`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Warning => "warning",
            Self::Error => "error",
        }
    }
}

/// A problem, with the file, the cause and the next step. Its text is safe for a terminal.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Finding {
    /// Whether it stops the command.
    pub severity: Severity,
    /// Its kind, for programs.
    pub code: Code,
    /// One line that names the file and the cause.
    pub message: String,
    /// Further lines: numbers, candidates.
    pub details: Vec<String>,
    /// What to do next. Advice that is about flags or commands is shown only by the `gguf` program.
    pub hint: Option<String>,
    /// The file concerned.
    pub file: Option<PathBuf>,
    /// The name of the tensor concerned, as stored.
    pub tensor: Option<Vec<u8>>,
    /// The place concerned, in bytes from the start of `file`.
    pub offset: Option<u64>,
    /// Whether llama.cpp would refuse the model because of this, even if its download is perfect.
    pub stops_llama_cpp: bool,
    /// Whether something other than a new download of `file` is the remedy, whatever the code is.
    pub(crate) needs_no_download: bool,
    /// What it says about flags and commands.
    pub(crate) remedies: Box<[Remedy]>,
    /// The failed system call behind it, if there was one.
    pub(crate) io_cause: Option<IoCause>,
    /// How many more problems like this one were only counted.
    pub(crate) left_out: u64,
    pub(crate) named_tensor: Option<Box<NamedTensor>>,
    /// Which of the `details` only name more cases of the same fault. A screen may count them instead.
    pub(crate) more_cases: Range<u16>,
}

/// What is known of a message that would be the same for another tensor, except for the name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct NamedTensor {
    /// A hash of the values that the rest of the message was made from.
    pub variant: u64,
    /// Where the tensor's name is in the message.
    pub name: Range<usize>,
}

/// An `io::Error` that can be cloned and compared.
#[derive(Clone, Debug)]
pub(crate) struct IoCause(Arc<io::Error>);

impl IoCause {
    fn copy_of(error: &io::Error) -> Self {
        let copy = match error.raw_os_error() {
            Some(number) => io::Error::from_raw_os_error(number),
            None => io::Error::new(error.kind(), error.to_string()),
        };
        Self(Arc::new(copy))
    }

    pub fn error(&self) -> &io::Error {
        &self.0
    }
}

impl PartialEq for IoCause {
    fn eq(&self, other: &Self) -> bool {
        let (ours, theirs) = (self.error(), other.error());
        ours.kind() == theirs.kind() && ours.raw_os_error() == theirs.raw_os_error()
    }
}

impl Eq for IoCause {}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Carried(Finding);

impl Finding {
    /// An error that concerns no one file.
    pub(crate) fn error(code: Code, message: impl Into<Phrase>) -> Self {
        let phrase = message.into();
        let message = phrase.plain_text();
        let remedies = (!phrase.is_plain()).then_some(Remedy::Message(phrase));
        Self {
            severity: Severity::Error,
            code,
            message,
            details: Vec::new(),
            hint: None,
            file: None,
            tensor: None,
            offset: None,
            stops_llama_cpp: false,
            needs_no_download: false,
            remedies: remedies.into_iter().collect(),
            io_cause: None,
            left_out: 0,
            named_tensor: None,
            more_cases: 0..0,
        }
    }

    /// An error whose message is the file's path followed by `predicate`.
    pub(crate) fn about(file: &Path, code: Code, predicate: impl Into<Phrase>) -> Self {
        Self::error(code, phrase![Escaped::path(file), " ", predicate.into()]).in_file(file)
    }

    /// A failed system call. Whatever its kind, it is the environment's fault: status 3.
    pub(crate) fn io(verb: &str, file: &Path, error: &io::Error) -> Self {
        if let Some(Carried(finding)) = error.get_ref().and_then(|cause| cause.downcast_ref()) {
            return finding.clone();
        }
        let (code, hint) = io_advice::code_and_hint(error);
        let cause = io_advice::cause(error);
        let message = format!("cannot {verb} {}: {cause}", Escaped::path(file));
        let io_cause = Some(IoCause::copy_of(error));
        Self { io_cause, ..Self::error(code, message) }.in_file(file).hint(hint)
    }

    /// For a layer that speaks in I/O errors. [`Finding::io`] takes it out again.
    pub(crate) fn into_io(self) -> io::Error {
        io::Error::other(Carried(self))
    }

    pub(crate) fn pipe_closed() -> Self {
        Self::error(Code::PipeClosed, "standard output was closed")
    }

    /// A refusal for lack of space. `figures` says how much is needed and how much is free.
    pub(crate) fn too_little_space(message: String, figures: String) -> Self {
        let problem = Self::error(Code::NoSpace, message).detail(figures);
        // macOS does not promise to purge in time for a write, so that space cannot be counted.
        if cfg!(target_os = "macos") {
            return problem.detail(
                "Finder may show more, because it counts purgeable space; \
                 `tmutil listlocalsnapshots /` shows whether Time Machine holds some",
            );
        }
        problem
    }

    pub(crate) fn locked(path: &Path) -> Self {
        Self::about(path, Code::Locked, "is locked by another run")
            .hint("wait for that run to end, or stop it")
    }

    pub(crate) fn in_the_way(path: &Path) -> Self {
        Self::about(path, Code::OutputExists, "is in the way, and was not left by this command")
            .hint(phrase!["move it away, or choose another output with ", Flag::Output])
    }

    pub(crate) fn read_back_mismatch(path: &Path) -> Self {
        let hint = "suspect the disk, its cable or the memory; try another disk with ";
        Self::about(path, Code::ReadBackMismatch, "does not hold what was written to it")
            .hint(phrase![hint, Flag::Output])
    }

    pub(crate) fn into_warning(self) -> Self {
        Self { severity: Severity::Warning, ..self }
    }

    /// The account of an unfinished job, as the reason why another command is refused.
    pub(crate) fn into_conflict(self) -> Self {
        Self { code: Code::JobConflict, ..self }
    }

    pub(crate) fn into_error(self) -> Self {
        Self { severity: Severity::Error, ..self }
    }

    pub(crate) fn remedy(self, remedy: Remedy) -> Self {
        Self { remedies: self.remedies.into_iter().chain([remedy]).collect(), ..self }
    }

    pub(crate) fn detail(mut self, line: impl Into<Phrase>) -> Self {
        let line = line.into();
        // Remedies are shown after the plain details, so a line that follows one has to be one too.
        let is_line = |remedy: &Remedy| !matches!(remedy, Remedy::Hint(_) | Remedy::Message(_));
        if !line.is_plain() || self.remedies.iter().any(is_line) {
            return self.remedy(Remedy::Detail(line));
        }
        self.details.push(line.plain_text());
        self
    }

    /// Adds a detail for each further case of the fault that the message names.
    pub(crate) fn with_more_cases(mut self, lines: impl IntoIterator<Item = String>) -> Self {
        let start = self.details.len();
        self.details.extend(lines);
        // The numbers are narrow because a `Finding` is returned by value everywhere.
        let narrow = |index: usize| u16::try_from(index).unwrap_or(u16::MAX);
        Self { more_cases: narrow(start)..narrow(self.details.len()), ..self }
    }

    /// Adds a detail that ends in a command for the user to run.
    pub(crate) fn command(self, label: &str, command: impl Into<ShellCommand>) -> Self {
        self.detail(phrase![label, " ", command.into()])
    }

    /// For a finding that stands for several tensors.
    pub(crate) fn and_more(self, more: u64) -> Self {
        self.and_others(more, "more tensor")
    }

    /// For a finding that stands for others, which are counted with this noun.
    pub(crate) fn and_others(self, count: u64, noun: &str) -> Self {
        if count == 0 {
            return self;
        }
        Self { left_out: count, ..self }.detail(format!("and {} like it", Count(count).of(noun)))
    }

    /// Ends the message with a tensor's name and then `rest`. Findings with equal `values` must
    /// have the same message but for that name, so that a screen can show them as one.
    pub(crate) fn naming_tensor(mut self, name: &[u8], rest: &str, values: impl Hash) -> Self {
        let start = self.message.len();
        self.message += &Escaped::name(name).to_string();
        let place = start..self.message.len();
        self.message += rest;
        let mut hasher = DefaultHasher::new();
        values.hash(&mut hasher);
        self.named_tensor = Some(Box::new(NamedTensor { variant: hasher.finish(), name: place }));
        self.in_tensor(name)
    }

    /// Replaces any earlier hint.
    pub(crate) fn hint(self, hint: impl Into<Phrase>) -> Self {
        let (hint, rest) = (hint.into(), self.without_hint());
        if hint.is_plain() {
            Self { hint: Some(hint.plain_text()), ..rest }
        } else {
            rest.remedy(Remedy::Hint(hint))
        }
    }

    pub(crate) fn without_hint(self) -> Self {
        let others = self.remedies.into_iter().filter(|remedy| !matches!(remedy, Remedy::Hint(_)));
        Self { hint: None, remedies: others.collect(), ..self }
    }

    /// Gives a hint that takes the place of downloading the file again.
    pub(crate) fn instead_of_download(self, hint: impl Into<Phrase>) -> Self {
        Self { needs_no_download: true, ..self.hint(hint) }
    }

    pub(crate) fn in_file(self, file: &Path) -> Self {
        Self { file: Some(file.to_owned()), ..self }
    }

    pub(crate) fn in_tensor(self, name: &[u8]) -> Self {
        Self { tensor: Some(name.to_owned()), ..self }
    }

    pub(crate) fn at(self, offset: u64) -> Self {
        Self { offset: Some(offset), ..self }
    }

    /// Marks a fault for which llama.cpp refuses the model, although no byte is missing or damaged.
    pub(crate) fn refused_by_llama_cpp(self) -> Self {
        Self { stops_llama_cpp: true, ..self }
    }

    /// Whether the severity is [`Severity::Error`].
    pub fn is_error(&self) -> bool {
        self.severity == Severity::Error
    }

    /// An error of a check is a missing block or a wrong shape, which no loader accepts.
    pub(crate) fn prevents_loading(&self) -> bool {
        self.stops_llama_cpp || self.is_error()
    }
}

impl Display for Finding {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}
