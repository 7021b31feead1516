//! What a user can do about a finding, as values. Only `cli/` spells a flag or quotes for a shell.
//!
//! A journal can arrive with someone else's folder. So a command is built only from flags that are
//! in this program, and from paths and numbers, which are quoted when the command is shown.

use std::fmt::Display;
use std::path::{Path, PathBuf};

/// A part of a finding that has a flag or a command in it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Remedy {
    /// This finishes an unfinished job.
    Finish(Invocation),
    /// This names an unfinished job that can be undone, which puts everything back as it was.
    Undo(Invocation),
    /// The same for a job whose end keeps the model as it is, and deletes what was fetched for it.
    GiveUp(Invocation),
    /// A line that follows the details.
    Detail(Phrase),
    /// The hint of a finding that has no plain one.
    Hint(Phrase),
    /// The message, for one that says which options are at fault.
    Message(Phrase),
}

/// An option of a verb.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Flag {
    Abort,
    Against,
    AllowUnloadable,
    Chat,
    ChatTemplate,
    Checksums,
    Context,
    DeleteInput,
    DeleteSplits,
    Drop,
    DropBlocks,
    DryRun,
    ExpectTensors,
    FixTemplate,
    For,
    Finalize,
    Force,
    From,
    Get,
    Help,
    IgnoreMissing,
    InPlace,
    Json,
    KeepKeys,
    KeepSplitKeys,
    Match,
    MaxSize,
    MaxTensors,
    Metadata,
    NoPadding,
    NoProjector,
    NoScan,
    NoTensorFirstSplit,
    NoUndo,
    NoVerify,
    Output,
    Pad,
    Quick,
    Raw,
    Recursive,
    Reflink,
    Remove,
    Rename,
    RequireChecksums,
    Resume,
    Set,
    Shards,
    /// The output goes to standard output.
    Stdout,
    Tensors,
    Token,
    Undo,
    With,
    WriteChecksum,
}

impl Flag {
    /// The option with its value, as a part of a phrase.
    pub fn with(self, value: impl Into<Term>) -> Phrase {
        Phrase(vec![self.into(), " ".into(), value.into()])
    }

    /// The name in the style of the library's options: `in_place`.
    fn field_name(self) -> String {
        let mut name = String::new();
        for letter in format!("{self:?}").chars() {
            if letter.is_uppercase() && !name.is_empty() {
                name.push('_');
            }
            name.push(letter.to_ascii_lowercase());
        }
        name
    }
}

/// Something that a user can paste into a shell.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum ShellCommand {
    Gguf(Invocation),
    /// Renames each file in turn. The caller has made sure that each new name is free.
    Rename(Vec<(PathBuf, PathBuf)>),
    Delete(Vec<PathBuf>),
    /// Copies this many bytes from the start of a file to a file called `NEW`.
    CopyStart(PathBuf, u64),
    /// Replaces the copy of this address in the Hub's cache.
    DownloadAgain(PathBuf),
}

impl From<Invocation> for ShellCommand {
    fn from(invocation: Invocation) -> Self {
        Self::Gguf(invocation)
    }
}

/// One run of `gguf`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Invocation {
    pub verb: &'static str,
    pub arguments: Vec<Term>,
}

/// A verb with no arguments yet.
pub(crate) fn verb(name: &'static str) -> Invocation {
    Invocation::new(name, [])
}

impl Invocation {
    pub fn new<'p>(verb: &'static str, model: impl IntoIterator<Item = &'p Path>) -> Self {
        Self { verb, arguments: model.into_iter().map(|path| Term::Path(path.into())).collect() }
    }

    pub fn flag(self, flag: impl Into<Term>) -> Self {
        self.flag_if(flag, true)
    }

    pub fn flag_if(mut self, flag: impl Into<Term>, is_set: bool) -> Self {
        self.arguments.extend(is_set.then(|| flag.into()));
        self
    }

    /// Adds nothing if there is no path.
    pub fn path(self, flag: impl Into<Term>, path: Option<&Path>) -> Self {
        self.option(flag, path.map(|path| Term::Path(path.into())))
    }

    /// Adds nothing if there is no number.
    pub fn number(self, flag: impl Into<Term>, number: Option<u64>) -> Self {
        self.option(flag, number.map(Term::from))
    }

    fn option(mut self, flag: impl Into<Term>, value: Option<Term>) -> Self {
        if let Some(value) = value {
            self.arguments.extend([flag.into(), value]);
        }
        self
    }
}

/// A part of a phrase, or an argument of a command.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Term {
    /// This is shown as it is, so it must be safe for a terminal.
    Text(String),
    Flag(Flag),
    /// A path as an argument, which is quoted if need be.
    Path(PathBuf),
    /// Any other argument. It is quoted too, and its slashes stay as they are.
    Argument(String),
    /// A run of `gguf` that a sentence only mentions.
    Mention(Invocation),
    /// A line that ends in this is never wrapped, because half of a command may be another command.
    Command(ShellCommand),
}

impl<T: Display> From<T> for Term {
    fn from(text: T) -> Self {
        Self::Text(text.to_string())
    }
}

impl From<Flag> for Term {
    fn from(flag: Flag) -> Self {
        Self::Flag(flag)
    }
}

impl From<Invocation> for Term {
    fn from(invocation: Invocation) -> Self {
        Self::Mention(invocation)
    }
}

impl From<ShellCommand> for Term {
    fn from(command: ShellCommand) -> Self {
        Self::Command(command)
    }
}

/// A sentence in which flags, arguments and commands are still values. [`phrase!`] makes one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Phrase(pub Vec<Term>);

/// Puts texts, terms and other phrases end to end: `phrase!["leave out ", Flag::InPlace]`.
macro_rules! phrase {
    ($($part:expr),+ $(,)?) => {
        $crate::remedy::Phrase([$($crate::remedy::Phrase::from($part).0),+].concat())
    };
}
pub(crate) use phrase;

impl<T: Into<Term>> From<T> for Phrase {
    fn from(term: T) -> Self {
        Self(vec![term.into()])
    }
}

impl Phrase {
    pub fn is_plain(&self) -> bool {
        self.0.iter().all(|term| matches!(term, Term::Text(_)))
    }

    /// The text for a program that has no command line. It leaves out what only a shell could use.
    pub fn plain_text(&self) -> String {
        let word = |term: &Term| match term {
            Term::Text(text) => text.clone(),
            Term::Flag(flag) => format!("`{}`", flag.field_name()),
            Term::Mention(invocation) => format!("`{}`", invocation.verb),
            Term::Path(_) | Term::Argument(_) | Term::Command(_) => "...".into(),
        };
        self.0.iter().map(word).collect()
    }
}
