//! Finds the unfinished jobs near what the user pointed at, without opening a model.

use std::collections::{BTreeSet, HashSet};
use std::ffi::OsStr;
use std::io;
use std::path::{Path, PathBuf};

use super::paths::{self, SIGNPOST_SUFFIX, partial_path};
use super::{Contents, Job, Progress, Stage};
use crate::display::Escaped;
use crate::error::{IoContext, Result};
use crate::storage::{FileKind, FileSystem, folder_of, if_exists, name_from_bytes};
use crate::{Code, Finding};

/// An unfinished job. Its paths are as the user would write them.
pub(crate) struct Found {
    pub job: Job,
    /// The error is what is wrong with the journal after its plan.
    pub progress: std::result::Result<Progress, Finding>,
    /// Whether the arguments name its inputs, and every folder that those are in.
    pub has_these_inputs: bool,
    /// Whether they name any of its files, or the folder of one.
    pub is_pointed_at: bool,
    /// The absolute paths of its inputs, its outputs and its own files.
    files: HashSet<PathBuf>,
}

impl Found {
    /// Whether the inputs may have been cut short or deleted.
    pub fn may_have_released(&self) -> bool {
        self.job.is_in_place() || !self.progress.as_ref().is_ok_and(|p| p.stage == Stage::Writing)
    }

    pub fn involves(&self, fs: &dyn FileSystem, path: &Path) -> bool {
        paths::absolute(fs, path).is_ok_and(|path| self.files.contains(&path))
    }
}

#[derive(Default)]
pub(crate) struct Nearby {
    pub jobs: Vec<Found>,
    /// Journals that are lost or unreadable. They may explain why a model does not open.
    pub troubles: Vec<Finding>,
}

/// What the arguments name, as absolute paths.
#[derive(Default)]
struct Named {
    files: HashSet<PathBuf>,
    folders: BTreeSet<PathBuf>,
    /// Those folders, and the ones that the files are in.
    places: BTreeSet<PathBuf>,
}

impl Named {
    fn by(fs: &dyn FileSystem, arguments: &[PathBuf]) -> Result<Self> {
        let mut named = Self::default();
        for argument in arguments {
            let kind = unless_out_of_reach(fs.stat(argument), argument)?.map(|stat| stat.kind);
            // A shell passes a pattern on as it is, once the last file that matched is gone.
            let is_pattern = kind.is_none() && argument.to_string_lossy().contains(['*', '?']);
            if kind == Some(FileKind::Folder) || is_pattern {
                let folder = if is_pattern { folder_of(argument) } else { argument };
                named.folders.extend(unless_out_of_reach(fs.canonical(folder), folder)?);
            } else if let Some(path) = unless_out_of_reach(paths::absolute(fs, argument), argument)?
            {
                // What is not there may have been a folder.
                named.folders.extend(kind.is_none().then(|| path.clone()));
                named.places.insert(folder_of(&path).to_owned());
                named.files.insert(path);
            }
        }
        named.places.extend(named.folders.iter().cloned());
        Ok(named)
    }

    fn covers(&self, path: &Path) -> bool {
        self.files.contains(path) || self.folders.contains(folder_of(path))
    }
}

/// A path that is absent, or not this user's to read, holds no job. Opening it says what is wrong.
fn unless_out_of_reach<T>(result: io::Result<T>, path: &Path) -> Result<Option<T>> {
    use io::ErrorKind::{InvalidFilename, InvalidInput, PermissionDenied};
    match if_exists(result) {
        Err(error) if matches!(error.kind(), PermissionDenied | InvalidFilename | InvalidInput) => {
            Ok(None)
        }
        other => other.or_cannot("read", path),
    }
}

impl Nearby {
    /// Looks beside the arguments, wherever a signpost there leads, and in `output_folder`.
    pub fn search(
        fs: &dyn FileSystem,
        arguments: &[PathBuf],
        output_folder: &Path,
    ) -> Result<Self> {
        let named = Named::by(fs, arguments)?;
        let real = |folder: &Path| unless_out_of_reach(fs.canonical(folder), folder);
        let (here, output_folder) = (real(Path::new("."))?, real(output_folder)?);
        let shorten = |path: &Path| match here.as_ref().map(|here| path.strip_prefix(here)) {
            Some(Ok(short)) if short.file_name().is_some() => short.to_owned(),
            _ => path.to_owned(),
        };
        let (mut journals, mut signposted) = (BTreeSet::new(), BTreeSet::new());
        for folder in named.places.iter().chain(&output_folder).collect::<BTreeSet<_>>() {
            for name in unless_out_of_reach(fs.list(folder), folder)?.unwrap_or_default() {
                let (path, name) = (folder.join(&name), name.as_encoded_bytes());
                if name.ends_with(b".journal") {
                    journals.insert(path);
                } else if name.ends_with(SIGNPOST_SUFFIX.as_bytes())
                    && named.places.contains(folder)
                {
                    signposted.extend(signpost_target(fs, &path)?);
                }
            }
        }
        let mut nearby = Self::default();
        for path in journals.union(&signposted) {
            let contents = match Contents::read(fs, &shorten(path)) {
                Err(error) if error.code() == Code::PermissionDenied => {
                    nearby.troubles.extend(error.into_problems());
                    continue;
                }
                other => other?,
            };
            let (job, progress) = match contents {
                Some(Contents::Job(job, progress)) => (*job, Ok(progress)),
                Some(Contents::Damaged(problem, Some(job))) => (*job, Err(problem)),
                Some(Contents::Damaged(problem, None)) => {
                    nearby.troubles.push(problem);
                    continue;
                }
                _ => {
                    nearby.troubles.extend(signposted.contains(path).then(|| lost(&shorten(path))));
                    continue;
                }
            };
            let mut found = relate(fs, job, progress, path, &named)?;
            found.job.files.input.iter_mut().for_each(|file| file.path = shorten(&file.path));
            nearby.jobs.push(found);
        }
        Ok(nearby)
    }
}

pub(crate) fn signpost_target(fs: &dyn FileSystem, path: &Path) -> Result<Option<PathBuf>> {
    if unless_out_of_reach(fs.stat(path), path)?.is_none_or(|stat| stat.kind != FileKind::File) {
        return Ok(None);
    }
    let text = unless_out_of_reach(fs.read_start(path, 8192), path)?.unwrap_or_default();
    let way =
        text.strip_suffix(b"\n").filter(|way| way.ends_with(b".journal") && !way.contains(&0));
    let folder = fs.canonical(folder_of(path)).or_cannot("read", path)?;
    Ok(way.map(|way| paths::follow(&folder, name_from_bytes(way).as_ref())))
}

fn lost(journal: &Path) -> Finding {
    let partials = format!("{}*.partial", Escaped::path(&journal.with_extension("")));
    Finding::about(journal, Code::BadJournal, "is gone, and its job had not finished")
        .detail(format!("{partials} may hold the only copy of what the inputs lack"))
        .hint("if it was moved, give its new folder with -o; if not, download the inputs again")
}

/// `journal` and the job's inputs are absolute.
fn relate(
    fs: &dyn FileSystem,
    mut job: Job,
    progress: std::result::Result<Progress, Finding>,
    journal: &Path,
    named: &Named,
) -> Result<Found> {
    follow_moved_inputs(fs, &mut job, named)?;
    let inputs = || job.files.input.iter().map(|file| &*file.path);
    // So a journal that came with a download can never reach beyond the folders that were named.
    let has_these_inputs = inputs().any(|path| named.covers(path))
        && inputs().all(|path| named.places.contains(folder_of(path)));
    let beside = |name: Option<&OsStr>| journal.with_file_name(name.unwrap_or_default());
    let outputs = job.files.output.iter().map(|file| beside(file.path.file_name()));
    let files: HashSet<_> = (outputs.flat_map(|output| [partial_path(&output), output]))
        .chain([journal.to_owned(), beside(job.reserve_path().file_name())])
        .chain(inputs().map(Path::to_owned))
        .collect();
    let is_pointed_at = files.iter().any(|path| named.covers(path));
    Ok(Found { job, progress, has_these_inputs, is_pointed_at, files })
}

/// If the inputs' folder and the journal's have been moved apart, the arguments say where the
/// inputs are now. Their content is checked before anything is done to them.
fn follow_moved_inputs(fs: &dyn FileSystem, job: &mut Job, named: &Named) -> Result<()> {
    let exists = |path: &Path| Result::Ok(unless_out_of_reach(fs.stat_link(path), path)?.is_some());
    let any_in = |folder: &Path| -> Result<bool> {
        let mut names = job.files.input.iter().filter_map(|file| file.path.file_name());
        names.try_fold(false, |any, name| Result::Ok(any || exists(&folder.join(name))?))
    };
    let &[first] = &job.first_in_each_folder()[..] else { return Ok(()) };
    for new in named.places.iter().filter(|&place| place != folder_of(first)) {
        // The signpost shows that these are the job's own inputs, and not namesakes.
        let signpost = paths::signpost_path(&new.join(first.file_name().unwrap_or_default()));
        if exists(&signpost)? && !any_in(folder_of(first))? {
            for file in &mut job.files.input {
                file.path = new.join(file.path.file_name().unwrap_or_default());
            }
            break;
        }
    }
    Ok(())
}
