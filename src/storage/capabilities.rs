//! What can be done with a file, wherever it is, and the variables that say where files are.

use std::path::{Path, PathBuf};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Capabilities {
    /// The file can be written, shortened, renamed, deleted and downloaded again by the user.
    pub can_change: bool,
    /// Every byte that is read has to be downloaded, so no byte should be read twice.
    pub has_costly_reads: bool,
    /// The file's `Stat` names its version, so an equal `Stat` means equal content.
    pub has_versions: bool,
    /// The file's folder may hold links, a downloader's records and the files of a job.
    pub has_neighbours: bool,
}

impl Capabilities {
    pub fn of(path: &Path) -> Self {
        let is_local = !is_address(path);
        Self {
            can_change: is_local,
            has_costly_reads: !is_local,
            has_versions: !is_local,
            has_neighbours: is_local,
        }
    }
}

pub(crate) const OLLAMA_SCHEME: &str = "ollama://";
const SCHEMES: [&str; 4] = ["hf://", "https://", "http://", OLLAMA_SCHEME];

/// Whether the path is written as the address of a file on a server or in Ollama's store. This is
/// only for code that parses or stores paths.
pub(crate) fn is_address(path: &Path) -> bool {
    SCHEMES.iter().any(|scheme| has_scheme(path, scheme))
}

/// Whether a file in this folder would be an address. The folder of `hf://x` is `hf:`.
pub(crate) fn holds_addresses(folder: &Path) -> bool {
    is_address(folder) || SCHEMES.iter().any(|scheme| folder == Path::new(scheme))
}

pub(crate) fn has_scheme(path: &Path, scheme: &str) -> bool {
    let start = path.as_os_str().as_encoded_bytes().get(..scheme.len());
    start.is_some_and(|start| start.eq_ignore_ascii_case(scheme.as_bytes()))
}

/// An environment variable. An empty one counts as unset.
pub(crate) fn env_var(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.trim().is_empty())
}

/// A variable that holds a path. As in Hugging Face's client, `~` and `$NAME` are expanded.
pub(crate) fn env_path(name: &str) -> Option<PathBuf> {
    let home = || std::env::home_dir()?.into_os_string().into_string().ok();
    let text = env_var(name)?;
    Some(shellexpand::full_with_context_no_errors(&text, home, env_var).into_owned().into())
}
