//! Signs that a downloader is still at work on a model, or gave up and left its files behind.

use std::collections::{BTreeSet, HashSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::Model;
use crate::discover::{
    FINISH_DOWNLOAD, InputFile, LM_STUDIO_PREFIX, STAGING, aria2_control_of, finished_path,
    is_download_in_progress, meant_path, unfinished_by_name,
};
use crate::display::{Escaped, Size};
use crate::source::{DirCache, staging_folders, staging_places, without_gguf_extension};
use crate::storage::{Capabilities, FileKind, Stat, folder_of};
use crate::{Code, Finding};

/// A folder that holds unfinished downloads. They are reported, never deleted.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Leftover {
    /// The folder.
    pub path: PathBuf,
    /// Their total size.
    pub bytes: u64,
}

pub(super) fn find_unfinished(dirs: &DirCache<'_>, model: &mut Model) {
    let mut unfinished = Vec::new();
    for InputFile { path, is_link, .. } in &model.files {
        let targets = if *is_link { dirs.hops(path) } else { Vec::new() };
        let mut controls = [path].into_iter().chain(&targets).map(|name| aria2_control_of(name));
        if is_download_in_progress(path) {
            unfinished.push(unfinished_by_name(path));
        } else if let Some(control) = controls.find(|control| dirs.has_name(control)) {
            let predicate =
                format!("is an unfinished download: {} is beside it", Escaped::path(&control));
            let problem = Finding::about(path, Code::DownloadUnfinished, predicate);
            unfinished.push(problem.hint(FINISH_DOWNLOAD));
        }
    }
    if let [only] = &model.files[..]
        && is_download_in_progress(&only.path)
    {
        // Its siblings were not looked for, so nothing is known of them.
        model.findings.retain(|finding| finding.code != Code::ShardMissing);
    }
    // These explain whatever else is wrong with the same files, so they come first.
    let mut findings = unfinished;
    for finding in model.findings.drain(..) {
        let wanting = matches!(finding.code, Code::ShardMissing | Code::Truncated | Code::NotGguf);
        let path = finding.file.as_deref().filter(|_| wanting);
        let explanation = path.and_then(|p| Some(report_staged(p, &staged_download(dirs, p)?)));
        let renamed = path.and_then(|p| Some(report_staged(p, &renamed_download(dirs, p)?)));
        // A shard that is on its way under another name is not reported as missing too.
        let is_on_its_way =
            finding.code == Code::ShardMissing && explanation.is_none() && renamed.is_some();
        if !is_on_its_way {
            findings.push(finding);
        }
        findings.extend(explanation.or(renamed));
    }
    model.findings = findings;
}

/// The file in which a downloader has left the start of the file at `path`.
pub(crate) fn unfinished_download_of(dirs: &DirCache<'_>, path: &Path) -> Option<(PathBuf, Stat)> {
    renamed_download(dirs, path).or_else(|| staged_download(dirs, path))
}

fn staged_download(dirs: &DirCache<'_>, path: &Path) -> Option<(PathBuf, Stat)> {
    let mut places = Vec::new();
    for hop in dirs.hops(path) {
        let name = hop.file_name()?.to_string_lossy().into_owned();
        places.push((folder_of(&hop).to_owned(), name));
        places.extend(staging_places(dirs, &hop));
    }
    places.into_iter().find_map(|(folder, prefix)| {
        let is_staged = |name: &OsString| {
            STAGING.iter().any(|end| name.as_encoded_bytes().ends_with(end.as_bytes()))
        };
        (dirs.names_starting(&folder, (prefix + ".").as_bytes()).into_iter())
            .filter(is_staged)
            .map(|name| folder.join(name))
            .filter_map(|staged| dirs.regular_file(&staged).map(|stat| (staged, stat)))
            .max_by_key(|(_, stat)| stat.len)
    })
}

/// Finds a download such as `downloading_X.gguf.part`, `X.gguf-partial` or `X (1).gguf.crdownload`.
fn renamed_download(dirs: &DirCache<'_>, path: &Path) -> Option<(PathBuf, Stat)> {
    let stem = without_gguf_extension(Path::new(path.file_name()?));
    let is_download_of_path =
        |staged: &PathBuf| finished_path(staged).is_some_and(|done| meant_path(&done) == path);
    ["", LM_STUDIO_PREFIX].iter().find_map(|prefix| {
        let start = [prefix.as_bytes(), stem.as_os_str().as_encoded_bytes()].concat();
        (dirs.names_starting(folder_of(path), &start).into_iter())
            .map(|name| path.with_file_name(name))
            .filter(is_download_of_path)
            .find_map(|staged| dirs.regular_file(&staged).map(|stat| (staged, stat)))
    })
}

fn report_staged(path: &Path, (staged, stat): &(PathBuf, Stat)) -> Finding {
    let predicate = format!("has an unfinished download of {}{}", Size(stat.len), age(stat));
    let finding = Finding::about(path, Code::DownloadUnfinished, predicate);
    finding.detail(format!("it is in {}", Escaped::path(staged))).hint(FINISH_DOWNLOAD)
}

fn age(stat: &Stat) -> String {
    match SystemTime::now().duration_since(stat.modified).map(|age| age.as_secs()) {
        Ok(seconds @ ..120) => format!(", last written {seconds} s ago"),
        Ok(seconds @ ..7200) => format!(", last written {} min ago", seconds / 60),
        Ok(seconds) => format!(", last written {} h ago", seconds / 3600),
        Err(_) => String::new(),
    }
}

/// Unfinished downloads beside the model's files, and in their downloaders' folders.
pub(crate) fn leftovers(dirs: &DirCache<'_>, model: &Model) -> Vec<Leftover> {
    let mut seen = HashSet::new();
    let mut places = BTreeSet::new();
    for file in &model.files {
        let folder = folder_of(&file.path);
        if !Capabilities::of(&file.path).has_neighbours || !seen.insert(folder) {
            continue;
        }
        places.insert((folder.to_owned(), folder.to_owned(), false));
        let absolute = dirs.absolute(&file.path).unwrap_or_default();
        let of_clients = staging_folders(dirs, &absolute).into_iter();
        places.extend(of_clients.map(|(store, staging)| (store, staging, true)));
    }
    (places.into_iter())
        .map(|(path, folder, deep)| Leftover { path, bytes: staged_bytes(dirs, &folder, deep) })
        .filter(|leftover| leftover.bytes > 0)
        .collect()
}

fn staged_bytes(dirs: &DirCache<'_>, folder: &Path, deep: bool) -> u64 {
    let bytes_in = |path: PathBuf| {
        let staged = finished_path(&path).is_some();
        let stat = (staged || deep).then(|| dirs.optional(&path, dirs.fs.stat_link(&path)));
        match stat.flatten() {
            Some(stat) if stat.kind == FileKind::File && staged => stat.len,
            Some(stat) if stat.kind == FileKind::Folder && deep => staged_bytes(dirs, &path, deep),
            _ => 0,
        }
    };
    let names = dirs.names_in(folder);
    names.iter().map(|name| bytes_in(folder.join(name))).fold(0, u64::saturating_add)
}
