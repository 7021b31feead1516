//! The library behind the `gguf` command: careful, fast handling of GGUF model files.
//!
//! - [`Model`] reads the keys and tensors of a model, on disk or on a server.
//! - [`ops`] has one function for each verb.
//! - [`format`](mod@format) reads and writes headers.
//! - [`progress`] is how an operation is watched and cancelled. The library prints nothing.
//!
//! ```
//! use gguf_toolkit::ops::{self, MergeOptions, MergeOutput, VerifyOptions};
//!
//! let folder = tempfile::tempdir()?;
//! let mut options = MergeOptions::new(["fixtures/tiny"]);
//! options.output = MergeOutput::Path(folder.path().into());
//! let merged = &ops::merge(&options, &())?.outputs[0].path;
//!
//! let options = VerifyOptions::new([merged]);
//! assert!(ops::verify(&options, &())?.all(|verdict| verdict.failure().is_none()));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! On Linux, the first time that it maps a file, the library installs a SIGBUS handler, so that an input that
//! shrinks is an error and not a crash. Other bus errors go to the handler that was there before.

mod check;
mod checksums;
#[doc(hidden)]
pub mod cli;
mod code;
mod discover;
pub mod display;
mod engine;
mod error;
mod finding;
pub mod format;
#[cfg(any(test, fuzzing))]
#[doc(hidden)]
pub mod fuzzing;
mod hashing;
mod job;
mod json;
mod model;
pub mod ops;
mod pass;
mod plan;
pub mod progress;
mod record;
mod source;
mod storage;
mod threads;

pub use code::Code;
pub use error::{Error, Failure};
use finding::remedy;
pub use finding::{Finding, Severity};
pub use ops::open::{ModelTensor, OpenModel as Model, TensorReader};

/// Compiles and runs the code in the manual's page about the library.
#[cfg(doctest)]
#[doc = include_str!("../docs/library.md")]
struct LibraryPage;

/// Compiles and runs the Rust code in the manual's guide.
#[cfg(doctest)]
#[doc = include_str!("../docs/guide.md")]
struct Guide;
