//! Tells whether a path that someone else chose stays inside the folder that it is joined to.

use std::path::{Path, PathBuf};

use crate::display::Escaped;
use crate::error::Result;
use crate::{Code, Finding};

/// Whether this names one entry of a folder, on any system.
pub(super) fn is_plain_name(name: &str) -> bool {
    // Windows drops the dots and spaces at the end of a name, and takes a colon for a drive.
    !name.trim_end_matches(['.', ' ']).is_empty() && !name.contains(['/', '\\', ':', '\0'])
}

pub(super) fn is_plain_path(path: &str) -> bool {
    path.split('/').all(is_plain_name)
}

/// `path` has forward slashes, and comes from `origin`.
pub(super) fn plain_path(origin: &Path, path: &str) -> Result<PathBuf> {
    if !is_plain_path(path) {
        return Err(unsafe_path(origin, path).into());
    }
    Ok(path.split('/').collect())
}

pub(super) fn unsafe_path(origin: &Path, path: &str) -> Finding {
    let predicate = format!("has a file with the unsafe path {}", Escaped::new(path.as_bytes()));
    Finding::about(origin, Code::UnsafePath, predicate)
        .detail("such a path could lead outside the folder that the file is saved in")
        .instead_of_download("check the address and the server, or tell the publisher")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_plain_relative_paths_are_accepted() {
        for path in ["m.gguf", "a b/..m.gguf", ".hidden/m%2F.gguf"] {
            assert!(is_plain_path(path), "{path}");
        }
        for path in ["", "/m", "a//m", "a/", "./m", "a/../m", ".. /m", "a\\m", "c:m", "m\0"] {
            assert!(!is_plain_path(path), "{path}");
        }
    }
}
