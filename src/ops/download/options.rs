//! What `download` is asked to do, and what it has done.

use std::path::PathBuf;

use crate::Finding;
use crate::ops::report::Outcome;

/// What to download, and where to.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct DownloadOptions {
    /// A Hub address, a URL, a name in Ollama's store, or a local model.
    pub source: PathBuf,
    /// The files go into this folder, under their paths in the repository. It is made if need be.
    /// The default is the current folder.
    pub folder: Option<PathBuf>,
    /// Only find out what would be fetched, and whether it fits.
    pub dry_run: bool,
    /// Delete what an interrupted download has fetched.
    pub abort: bool,
    /// Leave out the projector, and any other file that a runtime loads together with the model.
    pub no_projector: bool,
    /// A list with the SHA-256 checksums of the source's files.
    pub checksums: Option<PathBuf>,
}

impl DownloadOptions {
    /// A download of this model into the current folder.
    pub fn new(source: impl Into<PathBuf>) -> Self {
        Self { source: source.into(), ..Self::default() }
    }
}

/// The report of a download. After a failure it holds as much as was known by then.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct DownloadReport {
    /// The source, without any login or query.
    pub source: PathBuf,
    /// The commit of a source on the Hub.
    pub commit: Option<String>,
    /// `AlreadyThere` means that every file was complete.
    pub outcome: Outcome,
    /// Whether this run took up an interrupted one.
    pub resumed: bool,
    /// The files of the model in order, and then those of its companions.
    pub files: Vec<DownloadedFile>,
    /// The files that this run has made or completed.
    pub changed: Vec<PathBuf>,
    /// How much the servers have sent, with the headers.
    pub fetched_bytes: u64,
    /// Everything worth knowing that did not stop the run.
    pub warnings: Vec<Finding>,
}

/// One file of a download.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct DownloadedFile {
    /// Where it is, or will be.
    pub path: PathBuf,
    /// Its length when it is complete.
    pub bytes: u64,
    /// The SHA-256 that it has to match, if the source gives one.
    pub sha256: Option<[u8; 32]>,
    /// Whether it is a projector or an adapter, and not a part of the model itself.
    pub is_companion: bool,
    /// Whether it was complete when this run began.
    pub was_complete: bool,
    /// How much of its data had to come from a server when this run began.
    pub needed_bytes: u64,
    /// The file in the Hub's cache or Ollama's store that its bytes are copied from.
    pub stored_copy: Option<PathBuf>,
    /// Another program's unfinished download, whose bytes are used.
    pub unfinished_download: Option<PathBuf>,
}
