//! What every kind of store can be asked.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::dir_cache::DirCache;
use super::overlay::Overlay;
use super::plain_path::{is_plain_name, unsafe_path};
use crate::error::Result;
use crate::remedy::{Flag, Phrase, phrase};
use crate::storage::remote::{Url, decode};
use crate::storage::{FileSystem, OLLAMA_SCHEME, Stat, folder_of, has_scheme, is_address};
use crate::{Code, Finding};

pub(crate) type Sha256 = [u8; 32];

pub(crate) fn parse_sha256(text: &[u8]) -> Option<Sha256> {
    hex::FromHex::from_hex(text).ok()
}

/// Whether the text is a SHA-1 or a SHA-256, as the name of a commit or of a blob is.
pub(super) fn is_hash(text: &str) -> bool {
    [40, 64].contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// A place that models come from. The defaults are those of a server that knows nothing of models.
///
/// The methods that take an `address` are for the store that the address names. Those that take a
/// `file` are asked of every store, because any local file may lie in a store's folders.
pub(crate) trait Store {
    /// Mounts the one model that the address means.
    fn resolve(&self, fs: &Overlay<'_>, address: &Path, pins: &[Pin]) -> Result<Mounted>;

    /// Every model at or below the address.
    fn list(&self, _fs: &Overlay<'_>, _address: &Path) -> Result<Listing> {
        Ok(Listing::OneAtMost)
    }

    /// Mounts the file or the folder that the address names, whatever it holds, and returns its
    /// path. It is `None` if the address can only mean a model.
    fn mount_place(&self, fs: &Overlay<'_>, address: &Path) -> Result<Option<PathBuf>> {
        Ok(self.resolve(fs, address, &[])?.paths.into_iter().next())
    }

    /// Whether the address can mean the model that has this mounted file. No server is asked.
    fn can_mean(&self, address: &Path, mounted: &Path) -> bool;

    /// Which of these mounted models [`Store::resolve`] would take for the address, if it would take
    /// one. Each is given by its first file. No server is asked.
    fn choose(&self, _fs: &Overlay<'_>, _address: &Path, _models: &[Arc<Path>]) -> Option<PathBuf> {
        None
    }

    /// The local GGUF files that the model has besides its weights, such as a projector.
    fn side_files(&self, _fs: &dyn FileSystem, _address: &Path) -> Vec<PathBuf> {
        Vec::new()
    }

    /// What a check of everything at the address has to cover besides the weights: a local file of
    /// each other model there, or the reason why it cannot be found.
    fn other_files(&self, _fs: &dyn FileSystem, _address: &Path) -> Vec<Result<PathBuf, Finding>> {
        Vec::new()
    }

    /// Mounts the files that a runtime loads together with the model, such as its projector, and
    /// returns the files of each. `mounted` is what [`Store::resolve`] gave for the address.
    fn companions(
        &self,
        _fs: &Overlay<'_>,
        _address: &Path,
        _mounted: &[PathBuf],
    ) -> Result<Vec<Vec<PathBuf>>> {
        Ok(Vec::new())
    }

    /// Where a mounted file of the address goes, inside the folder of a download. It is an error
    /// if the path could lead outside that folder.
    fn path_in_download(&self, _address: &Path, mounted: &Path) -> Result<PathBuf> {
        let name = decode(&mounted.file_name().unwrap_or_default().to_string_lossy());
        if !is_plain_name(&name) {
            return Err(unsafe_path(mounted, &name).into());
        }
        Ok(name.into())
    }

    /// What to call a local copy of the model that has this name in the store.
    fn name_of_copy(&self, name: OsString) -> OsString {
        name
    }

    /// The address of the whole set, if the store made up the names of its files.
    fn address_of_set(&self, _first_file: &Path) -> Option<PathBuf> {
        None
    }

    /// What messages call the record that has the checksum of a mounted file.
    fn origin_of_checksum<'p>(&self, address: &'p Path) -> &'p Path {
        folder_of(address)
    }

    /// Why the model cannot be changed where it is. It is `None` if it can.
    fn refusal(&self, address: &Path, attempt: Attempt) -> Option<Finding> {
        let about = |predicate| Finding::about(&without_secrets(address), Code::Usage, predicate);
        Some(match attempt {
            Attempt::Edit => about("is on a server, so it cannot be edited in place")
                .hint(phrase!["download an edited copy with ", Flag::Output]),
            Attempt::Repair => about("is on a server")
                .hint(phrase!["give the local model first, and the address after ", Flag::From]),
            Attempt::Release => {
                Finding::error(Code::Usage, "a model on a server cannot be deleted or moved")
                    .hint("leave that flag out: the shards are never stored on your disk")
            }
        })
    }

    /// What to do about a mounted file that is missing, if the store knows a better way than usual.
    fn advice_if_missing(&self) -> Option<&'static str> {
        None
    }

    /// How to replace the damaged copy on this machine that the address was read from.
    fn advice_if_damaged(&self, _address: &Path) -> Option<Phrase> {
        None
    }

    /// What the store recorded of the file when it was downloaded.
    fn checksums(&self, _dirs: &DirCache<'_>, _file: &Path, _stat: &Stat) -> Vec<StoreChecksum> {
        Vec::new()
    }

    /// What the store's own program calls the repository that this local path lies in.
    fn repo_of(&self, _file: &Path) -> Option<String> {
        None
    }

    /// The name of a model whose path is made of hashes. A name only helps the reader, so a record
    /// that cannot be read just gives none.
    fn display_name(&self, _dirs: &DirCache<'_>, _file: &Path) -> Option<String> {
        None
    }
}

/// A model that an unfinished job is fetching, and the commit that it is fetching it at.
pub(crate) struct Pin {
    pub first_file: PathBuf,
    pub commit: String,
}

/// The paths that addresses were mounted at, in order.
#[derive(Default)]
pub(crate) struct Mounted {
    pub paths: Vec<PathBuf>,
    /// Of the last address whose store has commits.
    pub commit: Option<String>,
}

/// The models at or below an address.
pub(crate) enum Listing {
    /// The address is no folder of models, so [`Store::resolve`] says what it is.
    OneAtMost,
    /// The address of each, which is still to be resolved, and all their [`Store::other_files`].
    Addresses(Vec<PathBuf>, Vec<Result<PathBuf, Finding>>),
    /// The files of each, which have been mounted.
    Files(Vec<Vec<PathBuf>>),
}

/// A change that a command is about to make to a model.
#[derive(Clone, Copy)]
pub(crate) enum Attempt {
    Edit,
    Repair,
    /// To delete its files, or to move their data.
    Release,
}

/// A checksum that a store or a downloader has recorded for the publisher.
#[derive(Default)]
pub(crate) struct StoreChecksum {
    pub sha256: Sha256,
    pub origin: PathBuf,
    /// The file's length, if that was recorded too.
    pub len: Option<u64>,
    /// In a SHA-256 Git repository, a small file's etag hashes a Git prefix and then the content.
    pub may_be_git_id: bool,
    /// The file was written after the record: by a plain copy, or by someone who changed it.
    pub predates_file: bool,
}

impl StoreChecksum {
    pub(super) fn new(sha256: Sha256, origin: &Path) -> Self {
        Self { sha256, origin: origin.into(), ..Self::default() }
    }
}

/// An argument as it may be shown: a login or a query may be a secret.
pub(crate) fn without_secrets(argument: &Path) -> PathBuf {
    match argument.to_str().filter(|_| is_address(argument)) {
        Some(text) if !text.starts_with("hf:") && !has_scheme(argument, OLLAMA_SCHEME) => {
            Url::parse(text).map_or("the address".into(), |url| url.public())
        }
        _ => argument.into(),
    }
}

/// Joining a path puts the system's own separator into an address, and this takes it out.
pub(super) fn text_of(address: &Path) -> Option<String> {
    Some(address.to_str()?.replace(std::path::MAIN_SEPARATOR, "/"))
}

pub(super) const ADDRESS_FORMS: &str =
    "write hf://USER/REPO[@REVISION][/PATH], hf://USER/REPO:QUANT, or a file's URL";

pub(super) fn malformed(address: &Path, hint: impl Into<Phrase>) -> Finding {
    Finding::about(&without_secrets(address), Code::Usage, "is not the address of a model")
        .hint(hint)
}

/// How many files are asked for at the same time, while a model is mounted.
pub(super) const FILES_AT_ONCE: usize = 16;
