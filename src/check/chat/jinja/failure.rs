//! The ways in which a template can fail, and which of them llama.cpp would share.

use minijinja::{Error, ErrorKind};

/// Why a template gave no prompt.
#[derive(Clone, Debug)]
pub enum Failure {
    /// The text is not valid Jinja.
    Syntax { line: usize, cause: String },
    /// It is valid Jinja, but llama.cpp cannot parse it.
    Unsupported { line: usize, feature: String },
    /// llama.cpp fails when it gets to this line.
    Broken { line: usize, cause: String },
    /// The template refuses the conversation, with this message.
    Raised(String),
    /// It needs more steps or memory than the limit allows.
    Endless,
    /// Our engine cannot go on, but llama.cpp's may. So nothing is known.
    Unsure(String),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let line = error.line().unwrap_or(1);
        let cause = error.detail().map_or_else(|| error.kind().to_string(), str::to_owned);
        let objection = std::error::Error::source(&error).and_then(|source| source.downcast_ref());
        match (objection, error.kind()) {
            (Some(Objection::OfTemplate), _) => Self::Raised(cause),
            (Some(Objection::OfEngine), _) => Self::Broken { line, cause },
            (_, ErrorKind::SyntaxError | ErrorKind::BadEscape) => Self::Syntax { line, cause },
            (_, ErrorKind::UnknownFunction) => {
                Self::Broken { line, cause: format!("the function {cause}") }
            }
            (_, ErrorKind::UnknownTest | ErrorKind::CannotUnpack) => Self::Broken { line, cause },
            (_, ErrorKind::OutOfFuel) => Self::Endless,
            // minijinja has no kind of error for this. It allows more levels than real templates use.
            _ if cause == "recursion limit exceeded" => Self::Endless,
            _ => Self::Unsure(format!("gguf cannot run line {line}: {cause}")),
        }
    }
}

/// The source of an error that llama.cpp would certainly have too.
#[derive(Debug, thiserror::Error)]
pub(super) enum Objection {
    #[error("the template raised an exception")]
    OfTemplate,
    #[error("llama.cpp's engine refuses this")]
    OfEngine,
}

pub(super) fn refuse<T>(cause: String) -> Result<T, Error> {
    Err(Error::new(ErrorKind::InvalidOperation, cause).with_source(Objection::OfEngine))
}
