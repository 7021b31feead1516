//! `*` and `?` in the path of a model. A Unix shell expands them before gguf starts, but the shells
//! of Windows leave that to each program.
//!
//! Only paths of models are expanded, and not the whole command line. PowerShell removes the quotes
//! from `--match '*.weight'`, so such a pattern could not be told from a path there. It also adds
//! quotes to a path with a space in it, whether or not that has a wildcard.

use std::path::PathBuf;

/// Replaces each pattern by the paths that match it. A pattern that matches nothing stays, so that
/// the error about it shows what the user typed.
pub fn expand(arguments: Vec<PathBuf>) -> Vec<PathBuf> {
    let mut paths = Vec::new();
    for argument in arguments {
        let found = matches(&argument);
        if found.is_empty() {
            paths.push(argument);
        } else {
            paths.extend(found);
        }
    }
    paths
}

/// Like [`expand`], for an argument that takes only one path.
pub fn expand_to_one(argument: PathBuf) -> PathBuf {
    match <[PathBuf; 1]>::try_from(matches(&argument)) {
        Ok([only]) => only,
        Err(_) => argument,
    }
}

#[cfg(windows)]
fn matches(argument: &std::path::Path) -> Vec<PathBuf> {
    // No name on Windows can have one of these two characters, so they are always wildcards.
    let Some(pattern) = argument.to_str().filter(|text| text.contains(['*', '?'])) else {
        return Vec::new();
    };
    // A name can have a bracket, as in `Qwen [GGUF]`, so that is not a wildcard.
    let pattern = pattern.replace('[', "[[]");
    let options = glob::MatchOptions { case_sensitive: false, ..glob::MatchOptions::new() };
    let Ok(found) = glob::glob_with(&pattern, options) else { return Vec::new() };
    // A folder that cannot be read stays in the list, so that the verb reports it.
    found.map(|path| path.unwrap_or_else(|error| error.path().to_owned())).collect()
}

#[cfg(not(windows))]
fn matches(_argument: &std::path::Path) -> Vec<PathBuf> {
    Vec::new()
}
