//! Decides which files an address means and where each of them goes, before any of them is read.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::options::DownloadOptions;
use super::unfinished::{journals_below, journals_in};
use crate::discover::InputFile;
use crate::error::{IoContext, Result};
use crate::hashing::{Algorithm, Hasher};
use crate::job::nearest_folder;
use crate::ops::choose;
use crate::pass::{Alarm, Chunk, Lane, OnAlarm, Pass, Stage};
use crate::progress::{Observer, Phase};
use crate::record::RepairRequest;
use crate::remedy::{Flag, phrase};
use crate::source::{
    Mounted, Overlay, Pin, Sha256, is_in_store, is_named_as_blob, store_of, usual_shard_name,
};
use crate::storage::{FileKind, FileSystem, holds_addresses, is_address};
use crate::{Code, Finding};

/// The model, or one of its companions.
pub(super) struct WantedModel {
    /// The files of the source, in order.
    pub mounted: Vec<PathBuf>,
    /// Where each of them goes.
    pub places: Vec<PathBuf>,
    /// How many folders lie between the folder of the download and those files.
    pub depth: usize,
}

/// The model and then its companions, and the commit that they are of.
pub(super) fn find_wanted(
    fs: &Overlay<'_>,
    options: &DownloadOptions,
    folder: &Path,
) -> Result<(Vec<WantedModel>, Option<String>)> {
    if holds_addresses(folder) {
        let problem = Finding::error(Code::Usage, "a download cannot go to a server");
        return Err(problem.hint(phrase!["give ", Flag::Output, " a local folder"]).into());
    }
    if fs.target(folder)?.is_some_and(|stat| stat.kind != FileKind::Folder) {
        let problem = Finding::about(folder, Code::NotAFile, "is not a folder");
        return Err(problem.hint(phrase!["give ", Flag::Output, " a folder"]).into());
    }
    let newest = wanted_at(fs, options, folder, &[]);
    // A download that is unfinished stays at the commit that it began at.
    let mut unfinished = Vec::new();
    match &newest {
        Ok((models, _)) => {
            let folders = models[0].places[0].ancestors().skip(1);
            for inner in folders.zip((0..=models[0].depth).rev()) {
                unfinished.extend(journals_in(fs, inner, &options.source)?);
            }
        }
        Err(error) if matches!(error.code(), Code::Network | Code::Interrupted | Code::Usage) => {}
        Err(_) if !is_address(&options.source) => {}
        Err(_) => unfinished = journals_below(fs, folder, &options.source)?,
    }
    let newest_commit = newest.as_ref().ok().and_then(|(_, commit)| commit.as_ref());
    let is_older =
        |job: &RepairRequest| !job.commit.is_empty() && Some(&job.commit) != newest_commit;
    let pin = |job: RepairRequest| Pin { first_file: job.first_file, commit: job.commit };
    let pins = Vec::from_iter(unfinished.into_iter().map(|(_, job)| job).filter(is_older).map(pin));
    if pins.is_empty() { newest } else { wanted_at(fs, options, folder, &pins) }
}

fn wanted_at(
    fs: &Overlay<'_>,
    options: &DownloadOptions,
    folder: &Path,
    pins: &[Pin],
) -> Result<(Vec<WantedModel>, Option<String>)> {
    let (address, store) = (&options.source, store_of(&options.source));
    let Mounted { mut paths, commit } = store.resolve(fs, address, pins)?;
    if !is_address(address) {
        paths = choose::open_one(fs, &paths)?.0.files.into_iter().map(|file| file.path).collect();
    }
    let companions =
        if options.no_projector { Vec::new() } else { store.companions(fs, address, &paths)? };
    let (mut models, mut taken) = (Vec::new(), BTreeSet::new());
    for mounted in [paths].into_iter().chain(companions) {
        let (mut places, mut depth) = (Vec::new(), 0);
        for file in &mounted {
            let mut way = store.path_in_download(address, file)?;
            if is_named_as_blob(&way) {
                // Every program would take a file of that name for a part of Ollama's store.
                way.set_file_name(usual_name(places.len() + 1, mounted.len()));
            }
            if !taken.insert(way.clone()) {
                let predicate = "has the name of another file of this model";
                let problem = Finding::about(file, Code::ShardDuplicate, predicate);
                return Err(problem.hint("give each file a name of its own").into());
            }
            depth = way.iter().count() - 1;
            places.push(folder.join(way));
        }
        check_is_outside_stores(fs, &places[0])?;
        models.push(WantedModel { mounted, places, depth });
    }
    Ok((models, commit))
}

/// Ollama deletes other files among its blobs, and the Hub's clients believe a snapshot unread.
fn check_is_outside_stores(fs: &dyn FileSystem, place: &Path) -> Result<()> {
    let folder = nearest_folder(fs, place)?;
    let folder = fs.canonical(folder).or_cannot("check", folder)?;
    let has_sibling = |name| fs.stat(&folder.with_file_name(name)).is_ok();
    let is_of_blobs = folder.ends_with("blobs")
        && ["manifests", "manifests-v2", "snapshots"].into_iter().any(has_sibling);
    if !is_of_blobs && !is_in_store(&folder.join(place.file_name().unwrap_or_default())) {
        return Ok(());
    }
    let predicate = "cannot be an output: it is in the cache of Hugging Face or Ollama";
    let problem = Finding::about(place, Code::NotEditable, predicate);
    Err(problem.hint(phrase!["choose another folder with ", Flag::Output]).into())
}

fn usual_name(number: usize, count: usize) -> OsString {
    if count == 1 {
        "model.gguf".into()
    } else {
        usual_shard_name(b"model", number as u64, count as u64)
    }
}

impl WantedModel {
    /// Whether every file is in its place and has the published SHA-256. This fetches nothing, not even
    /// a header. Any doubt is left for the fetch engine, which can say what is wrong.
    pub fn is_complete(&self, fs: &dyn FileSystem, observer: &dyn Observer) -> Result<bool> {
        let alarm = &Alarm::new(OnAlarm::Stop);
        let (mut files, mut checks) = (Vec::new(), Vec::new());
        for (mounted, place) in self.mounted.iter().zip(&self.places) {
            let len = fs.stat(mounted).or_cannot("check", mounted)?.len;
            let stat =
                fs.target(place)?.filter(|stat| (stat.kind, stat.len) == (FileKind::File, len));
            let (Some(stat), Some(expected)) = (stat, fs.published_sha256(mounted)) else {
                return Ok(false);
            };
            files.push(InputFile { path: place.clone(), stat, is_link: false });
            let hasher = Hasher::new(Algorithm::Sha256);
            checks.push(ChecksumCheck { hasher, expected, len, has_matched: false, alarm });
        }
        let lanes = checks.iter_mut().enumerate().map(|(file, check)| {
            let chunks = Box::new(Chunk::cut_file(file, 0..check.len, |at| at + (8 << 20)));
            Lane { bytes: check.len, chunks, stages: vec![check] }
        });
        let pass = Pass::reading(fs, observer, &files);
        Pass { phase: Phase::Checking, alarm, fails_as_one: true, ..pass }.run(lanes.collect())?;
        Ok(checks.iter().all(|check| check.has_matched))
    }
}

/// Hashes one file, and stops the pass if that is not the published one.
struct ChecksumCheck<'a> {
    hasher: Hasher,
    expected: Sha256,
    len: u64,
    has_matched: bool,
    alarm: &'a Alarm,
}

impl Stage<'_> for ChecksumCheck<'_> {
    fn feed(&mut self, chunk: &Chunk<'_>, bytes: &[u8]) -> Result<()> {
        self.hasher.update(bytes);
        if chunk.range().end == self.len {
            self.has_matched = self.hasher.finish() == self.expected;
            if !self.has_matched {
                self.alarm.raise();
            }
        }
        Ok(())
    }
}
