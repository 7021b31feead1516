//! The file in which a target is put together: the old one, or a new one beside it. The policy of a
//! fetch chooses between the two.

use std::cmp::Reverse;
use std::path::{Path, PathBuf};

use super::fetcher::Fetcher;
use super::files::{agrees_with, behind_links, in_the_way, input_file};
use super::journal::RepairJournal;
use crate::discover::{InputFile, REPAIR_MARK, is_error_page};
use crate::error::{IoContext, Result};
use crate::job::{Access, Claimant, Writable, nearest_folder, own_file};
use crate::model::unfinished_download_of;
use crate::plan::{Holdings, Ranges, TargetFile};
use crate::record::{Replacement, is_text};
use crate::source::{DirCache, MemberName, unfinished_copies};
use crate::storage::{FileKind, FileSystem, IoMode, Stat, folder_of};

pub(super) struct WorkFile<'p> {
    pub target: TargetFile<'p>,
    pub path: PathBuf,
    /// `None` if the file does not exist yet.
    pub stat: Option<Stat>,
    /// Whether this job has made the file, so that it holds none of the user's bytes.
    pub is_new: bool,
    /// The parts of a new file that an earlier run has not written, as far as the file system shows.
    pub holes: Ranges,
    /// Whether it is new, and this run has given it all its bytes.
    pub is_filled: bool,
    /// If the file is to be renamed, this is the name that it gets.
    pub destination: Option<PathBuf>,
    /// Whether its start is anything else than the target's prefix.
    pub has_wrong_prefix: bool,
    /// Whether its header was damaged, and not only marked by an earlier run.
    pub has_damaged_header: bool,
    pub is_marked: bool,
    /// A downloader's file that has the start of the target, and the length of that file.
    pub download: Option<(PathBuf, u64)>,
}

impl<'p> WorkFile<'p> {
    /// The file at `path`, as it is.
    fn existing(fs: &dyn FileSystem, target: TargetFile<'p>, path: PathBuf) -> Result<Self> {
        let stat = fs.target(&path)?;
        let (prefix, len) = (target.prefix, stat.map_or(0, |stat| stat.len));
        let (mut is_marked, mut has_damaged_header) = (false, false);
        let mut has_wrong_prefix = len < prefix.len() as u64;
        if let Some(stat) = stat {
            if stat.kind != FileKind::File {
                return Err(in_the_way(&path));
            }
            let start = fs.start_of(&path, prefix.len().min(REPAIR_MARK.len()) as u64)?;
            is_marked = start == REPAIR_MARK;
            let skipped = if is_marked { REPAIR_MARK.len() } else { 0 };
            let file = fs.open(&path, IoMode::Buffered).or_cannot("read", &path)?;
            has_damaged_header = !agrees_with(&*file, prefix, skipped).or_cannot("read", &path)?;
            has_wrong_prefix |= has_damaged_header || !prefix.starts_with(&start);
        }
        Ok(Self {
            target,
            has_wrong_prefix,
            has_damaged_header,
            path,
            stat,
            is_new: false,
            holes: Ranges::default(),
            is_filled: false,
            destination: None,
            is_marked,
            download: None,
        })
    }

    /// A new file that will take the name `destination`. Only a resumed job may find it there.
    fn new(
        journal: &RepairJournal<'_>,
        target: TargetFile<'p>,
        destination: PathBuf,
    ) -> Result<Self> {
        let (fs, path) = (journal.engine.fs, journal.request.output_kind().of(&destination));
        if is_foreign_output(fs, &path, journal.is_resumed)? {
            return Err(in_the_way(&path));
        }
        let file = Self::existing(fs, target, path)?;
        let mut new =
            Self { is_new: true, destination: Some(destination), has_wrong_prefix: true, ..file };
        new.find_holes(fs);
        Ok(new)
    }

    /// They only make the estimates better, so a file system that cannot show them has none.
    pub fn find_holes(&mut self, fs: &dyn FileSystem) {
        if let Some(Ok(stored)) = self.stat.map(|_| fs.stored_ranges(&self.path)) {
            self.holes = Ranges::from(0..self.len()).without(&stored.into_iter().collect());
        }
    }

    /// The target's own file, unless that is missing or holds only what a server sent in place of the
    /// model. Such a page is added to `old_files`.
    pub fn to_mend(
        fetcher: &Fetcher<'_>,
        journal: &RepairJournal<'_>,
        dirs: &DirCache<'_>,
        target: TargetFile<'p>,
        old_files: &mut Vec<InputFile>,
    ) -> Result<Self> {
        let fs = fetcher.engine.fs;
        let existing = Self::existing(fs, target, behind_links(fs, target.path))?;
        let path = &existing.path;
        if let Some(stat) = existing.stat {
            let start = fs.start_of(path, 4096)?;
            if existing.has_right_form() || !is_error_page(target.path, &start, stat.len) {
                return Ok(existing);
            }
            old_files.push(input_file(path, stat));
        }
        let mut new = Self::new(journal, target, existing.path)?;
        let published = target.spans.first().map(|span| span.at.input.file);
        let published = published.map(|index| &fetcher.source.model.files[index]);
        let in_stores = (published.filter(|file| file.stat.len == target.len).into_iter())
            .flat_map(|file| unfinished_copies(dirs, &file.path))
            .filter_map(|copy| dirs.regular_file(&copy.path).map(|stat| (copy.path, stat)));
        let mut candidates =
            Vec::from_iter(unfinished_download_of(dirs, target.path).into_iter().chain(in_stores));
        candidates.sort_by_key(|(_, stat)| Reverse(stat.len.min(stat.allocated)));
        for (path, stat) in candidates {
            if (target.prefix.len() as u64 + 1..=target.len).contains(&stat.len)
                && fetcher.recognises(&target, &path, stat.len)?
            {
                new.download = Some((path, stat.len));
                break;
            }
        }
        Ok(new)
    }

    /// The file that has the target's name if it needs no change, and otherwise a new one.
    pub fn to_replace(
        journal: &RepairJournal<'_>,
        reusable: &Holdings<'_>,
        tensor_data: &Ranges,
        target: TargetFile<'p>,
        old_files: &[InputFile],
    ) -> Result<Self> {
        let (fs, path) = (journal.engine.fs, target.path);
        let new = Self::new(journal, target, path.to_owned())?;
        if !fs.exists(path)? {
            return Ok(new);
        }
        let existing = Self::existing(fs, target, path.to_owned())?;
        if old_files.iter().all(|old| old.path != path) {
            // An interrupted run may have given the new file its name already. It is verified again.
            let is_ours = journal.is_committed && existing.has_right_form() && new.stat.is_none();
            return if is_ours { Ok(existing) } else { Err(in_the_way(path)) };
        }
        let lacking = target.bytes().and(tensor_data).without(&reusable.held_as_in(&target));
        Ok(if existing.has_right_form() && lacking.is_empty() { existing } else { new })
    }

    /// Lets an unfinished download itself become the target, if no copy of it has been begun.
    pub fn take_over_download(&mut self, fs: &dyn FileSystem) -> Result<()> {
        if let (Some((path, _)), None) = (&self.download, self.stat)
            && can_be_renamed_to(fs, path, &self.path)?
        {
            let file = Self::existing(fs, self.target, path.clone())?;
            let (destination, download) = (self.destination.take(), self.download.take());
            *self = Self { destination, download, ..file };
        }
        Ok(())
    }

    pub fn len(&self) -> u64 {
        self.stat.map_or(0, |stat| stat.len)
    }

    /// How much more space it takes when it is whole. An unfinished new file may have holes.
    pub fn lacking_len(&self) -> u64 {
        let stored = self.stat.map_or(0, |stat| stat.len.min(stat.allocated));
        self.target.len.saturating_sub(if self.is_new { stored } else { self.len() })
    }

    pub fn has_right_form(&self) -> bool {
        !self.has_wrong_prefix && self.len() == self.target.len
    }

    /// The bytes of the source that belong after its present end, or into its holes.
    pub fn absent(&self) -> Ranges {
        let lacking = self.holes.iter().chain(std::iter::once(self.len()..self.target.len));
        lacking.flat_map(|range| self.target.bytes_in(range)).collect()
    }

    /// Fails unless the file may be written. This process must not have it open.
    pub fn claim<'a>(
        &self,
        fs: &'a dyn FileSystem,
        claimant: &Claimant<'a>,
        access: Access,
    ) -> Result<Writable<'a>> {
        if !self.is_new {
            return Ok(claimant.claim(&self.path, access)?.without_lock());
        }
        let folder = nearest_folder(fs, &self.path)?;
        fs.check_writable(folder).or_cannot("write to", folder)?;
        Ok(own_file(fs, &self.path).into())
    }
}

/// A store keeps its unfinished downloads, and so does a folder on another file system.
fn can_be_renamed_to(fs: &dyn FileSystem, download: &Path, path: &Path) -> Result<bool> {
    let device_of = |path| Result::<_>::Ok(fs.target(path)?.map(|stat| stat.device));
    let is_of_a_store =
        folder_of(download).ends_with("blobs") && folder_of(download) != folder_of(path);
    Ok(!is_of_a_store && device_of(download)? == device_of(nearest_folder(fs, path)?)?)
}

/// Whether the name that a new file has until it is verified belongs to some other file. A job begins
/// only if all those names are free, so only a job that has begun can own one.
pub(super) fn is_foreign_output(
    fs: &dyn FileSystem,
    path: &Path,
    has_journal: bool,
) -> Result<bool> {
    let destination = &path.with_extension("");
    let Some(entry) = fs.entry(path)? else {
        return Ok(false);
    };
    if !has_journal || entry.kind != FileKind::File || entry.links > 1 {
        return Ok(true);
    }
    // A later raw part may start with any bytes.
    let may_be_text = MemberName::of(destination).is_some()
        && destination.extension().is_none_or(|end| end != "gguf");
    Ok(!may_be_text && is_text(&fs.start_of(path, 64)?))
}

/// The files of the old model that are still as they were when the update began.
pub(crate) fn surviving_files(
    fs: &dyn FileSystem,
    replacement: &Replacement,
    beside: &Path,
) -> Result<Vec<InputFile>> {
    let mut files = Vec::new();
    for old in &replacement.old_files {
        if let Some(stat) = old.find_beside(fs, beside)? {
            files.push(input_file(&beside.with_file_name(&old.name), stat));
        }
    }
    Ok(files)
}
