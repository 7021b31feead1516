//! Says why a path that the user typed cannot be opened, and what they may have meant.

use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use crate::Finding;
use crate::display::Escaped;
use crate::record::OwnFile;
use crate::source::{DirCache, meant_address};
use crate::storage::{Capabilities, folder_of};

/// A longer list of paths comes from a program, which makes no typing slips.
const MOST_TYPED_PATHS: usize = 8;

/// `given` is the number of paths that came with this one.
pub(super) fn cannot_open(
    dirs: &DirCache<'_>,
    path: &Path,
    error: &io::Error,
    given: usize,
) -> Finding {
    let problem = Finding::io("open", path, error);
    // Windows takes a colon for a fault in the name, and not for a missing file.
    if !matches!(error.kind(), ErrorKind::NotFound | ErrorKind::InvalidFilename) {
        return problem;
    }
    if let Some(address) = meant_address(path) {
        return problem.hint(format!("did you mean {}?", Escaped::new(address.as_bytes())));
    }
    if !Capabilities::of(path).has_neighbours {
        return problem;
    }
    if let Ok(target) = dirs.fs.read_link(path) {
        let cause = format!("it is a link to {}, which does not exist", Escaped::path(&target));
        return problem.detail(cause).hint("put that file back, or correct the link");
    }
    match (given <= MOST_TYPED_PATHS).then(|| similar_path(dirs, path)).flatten() {
        Some(similar) => problem.hint(format!("did you mean {}?", Escaped::path(&similar))),
        None => problem,
    }
}

/// The only neighbour whose name is one typing slip away, or has `.gguf` added. A difference in a
/// word with digits, such as `Q4_K_M` or `00002`, means another quantization or shard, and is no slip.
fn similar_path(dirs: &DirCache<'_>, path: &Path) -> Option<PathBuf> {
    let typed = path.file_name()?.to_string_lossy().to_lowercase();
    let is_similar = |name: &&OsString| {
        let lower = name.to_string_lossy().to_lowercase();
        let is_one_slip = lower.len().abs_diff(typed.len()) <= 1
            && typed.len() > 2
            && strsim::osa_distance(&lower, &typed) <= 1;
        (is_one_slip || lower.strip_suffix(".gguf") == Some(&typed))
            && words_with_digits(&lower).eq(words_with_digits(&typed))
            && OwnFile::named(name.as_ref()).is_none()
    };
    let names = dirs.names_in(folder_of(path));
    match Vec::from_iter(names.iter().filter(is_similar))[..] {
        [only] => Some(path.with_file_name(only)),
        _ => None,
    }
}

fn words_with_digits(name: &str) -> impl Iterator<Item = &str> {
    name.split(['-', '.']).filter(|word| word.contains(|c: char| c.is_ascii_digit()))
}
