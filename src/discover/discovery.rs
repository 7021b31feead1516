//! Groups the paths that the user gave into the models that they could mean.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::candidate::Candidate;
use super::file_summary::{FileSummary, SetTraits};
use super::name_additions::{
    finished_path, is_download_in_progress, is_named_as_gguf, meant_path, member_name,
    original_path, shard_name_within,
};
use super::probe::{Probe, find_next_header, joined};
use super::sets::SetFinder;
use super::wrong_path::cannot_open;
use crate::display::Escaped;
use crate::format::{HeaderBudget, SplitKeys};
use crate::record::OwnFile;
use crate::source::{BlobIndex, DirCache, has_gguf_extension, has_model_name, is_named_as_blob};
use crate::storage::{Capabilities, FileKind, FileSystem, folder_of};
use crate::{Code, Finding};

pub(crate) const FINISH_DOWNLOAD: &str = "let the download finish; if it has stopped, resume it";

#[derive(Default)]
pub(crate) struct Discovery {
    pub candidates: Vec<Candidate>,
    /// Paths that lead to no model.
    pub findings: Vec<Finding>,
    /// Files that came with a model, as from `DIR/*`, and are not GGUF or are still being downloaded.
    pub bystanders: Vec<Finding>,
}

impl Discovery {
    pub fn of(fs: &dyn FileSystem, arguments: &[PathBuf]) -> Self {
        let dirs = DirCache::new(fs);
        let mut found = Self::default();
        let (mut files, mut position) = (Vec::new(), HashMap::new());
        for (index, typed) in arguments.iter().enumerate() {
            let stat = fs.stat(typed);
            let is_folder = stat.as_ref().is_ok_and(|stat| stat.kind == FileKind::Folder);
            let path = if is_folder { typed.clone() } else { dirs.as_listed(typed) };
            let is_repeated = position.insert(path.clone(), index).is_some();
            if is_repeated {
                continue;
            }
            match stat {
                Ok(_) if is_folder => found.add_folder(fs, &path),
                Ok(_) => files.push(path),
                // A glob lists a link whose target is gone; opening reports it as a missing shard.
                Err(_) if arguments.len() > 1 && fs.read_link(&path).is_ok() => files.push(path),
                Err(error) => {
                    found.findings.push(cannot_open(&dirs, &path, &error, arguments.len()))
                }
            }
        }
        found.take_blobs(&dirs, &mut files);
        found.add_files(fs, files);
        found.candidates.sort_by_cached_key(|candidate| {
            let named = candidate.paths.iter().flat_map(|path| [path, folder_of(path)]);
            named.filter_map(|path| position.get(path).copied()).min().unwrap_or(usize::MAX)
        });
        found
    }

    /// Completes each set that the user named only some files of, with the files that lie beside
    /// them. A program such as `xargs` cuts a list of files anywhere. This is for verbs that only
    /// read: those that write take exactly the files that were named, because they may delete them.
    pub fn with_siblings(mut self, fs: &dyn FileSystem) -> Self {
        let mut seen = HashSet::new();
        for candidate in std::mem::take(&mut self.candidates) {
            let sets = whole_sets_around(fs, &candidate).unwrap_or_else(|| vec![candidate]);
            self.candidates.extend(sets.into_iter().filter(|set| seen.insert(set.paths.clone())));
        }
        self
    }

    fn add_folder(&mut self, fs: &dyn FileSystem, folder: &Path) {
        let paths = match entries(fs, folder, |name| folder.join(name)) {
            Ok(paths) => paths,
            Err(problem) => return self.findings.push(problem),
        };
        let (mut sets, others) = SetFinder { fs, preferred: &HashSet::new() }.sort(paths);
        let is_file = |path: &&PathBuf| !fs.stat(path).is_ok_and(|s| s.kind == FileKind::Folder);
        let mut loose: Vec<_> =
            others.iter().filter(|path| has_gguf_extension(path.as_os_str())).collect();
        if loose.is_empty() && sets.is_empty() {
            let is_renamed = |path: &&PathBuf| original_path(path).is_some();
            loose.extend(others.iter().filter(is_renamed).filter(|path| is_named_as_gguf(path)));
        }
        let mut singles: Vec<_> = loose.into_iter().filter(is_file).cloned().collect();
        // Beside a set with its own names, other files are not opened: they cannot change the answer.
        if sets.iter().all(|set| set.is_all_renamed() && set.lacks_members()) {
            let files = UnnumberedFiles::sort(fs, singles);
            singles = files.others.into_iter().map(|file| file.path).collect();
            add_unnumbered_shards(fs, &mut sets, files.shards);
            sets.extend(files.whole_sets);
        }

        let has_proper_set = sets.iter().any(|set| !set.is_all_renamed() && !set.lacks_members());
        let could_be_stray =
            |set: &Candidate| set.is_all_renamed() && (has_proper_set || set.lacks_members());
        if !sets.iter().all(could_be_stray) {
            sets.iter_mut().for_each(|set| set.is_stray = could_be_stray(set));
        }
        let mut main_sets = sets.iter_mut().filter(|set| !set.is_stray);
        if let (Some(only), None) = (main_sets.next(), main_sets.next()) {
            only.label = folder.join("");
        }
        if sets.is_empty() && singles.is_empty() {
            self.findings.push(no_model_in(fs, folder, &others));
        }
        let here = sets.into_iter().chain(singles.into_iter().map(Candidate::single));
        self.candidates.extend(here.map(|candidate| Candidate { from_folder: true, ..candidate }));
    }

    /// Adds the models that Ollama's manifests make of the blobs among `files`, and removes those
    /// blobs. Nothing else says which blobs are the shards of one model.
    fn take_blobs(&mut self, dirs: &DirCache<'_>, files: &mut Vec<PathBuf>) {
        let (mut seen, has_one_file) = (HashSet::new(), files.len() == 1);
        files.retain(|file| {
            let Some(name) = file.file_name().filter(|_| is_named_as_blob(file)) else {
                return true;
            };
            let index = BlobIndex::of(dirs, folder_of(file));
            let mut is_taken = false;
            for (number, names) in index.models_with(name) {
                // A file that is given alone is opened like any other, which may show a bad merge.
                if names.len() == 1 && has_one_file {
                    continue;
                }
                is_taken = true;
                if seen.insert((folder_of(file).to_owned(), number)) {
                    let paths = names.iter().map(|name| file.with_file_name(name));
                    let is_set = names.len() > 1;
                    let model = Candidate::set(paths.collect());
                    self.candidates.push(Candidate { is_set, from_manifest: is_set, ..model });
                }
            }
            !is_taken
        });
    }

    fn add_files(&mut self, fs: &dyn FileSystem, mut files: Vec<PathBuf>) {
        let given = files.len();
        if given > 1 {
            self.bystanders.extend(downloads_of_other_models(&files));
            files.retain(|path| !is_download_in_progress(path));
            files.retain(|path| !is_side_file(path));
        }
        let (mut sets, loose) = SetFinder { fs, preferred: &HashSet::new() }.sort(files);
        let loose = UnnumberedFiles::sort(fs, loose);
        add_unnumbered_shards(fs, &mut sets, loose.shards);

        let mut singles = Vec::new();
        let has_unnumbered_set = sets.iter().any(|set| set.naming.is_none());
        for LooseFile { path, has_magic, problem } in loose.others {
            // In `FIRST OUT`, an OUT that exists is no stray member, whatever it holds.
            let stray = problem.filter(|_| given > 2 || has_unnumbered_set);
            let meant_as_gguf = has_magic || has_gguf_extension(path.as_os_str());
            let has_sets = !sets.is_empty() || !loose.whole_sets.is_empty();
            match (stray, &mut sets[..]) {
                (Some(problem), _) if has_sets && !meant_as_gguf => {
                    self.bystanders.push(problem.without_hint());
                }
                (Some(_), [only]) if only.lacks_members() => only.paths.push(path),
                _ => singles.push(Candidate::single(path)),
            }
        }

        let mut lone_members = BTreeMap::<_, Vec<_>>::new();
        for set in sets {
            match (&set.naming, &set.paths[..]) {
                (Some(_), [member]) => {
                    let folder = member.with_file_name("");
                    lone_members.entry(folder).or_default().push(member.clone());
                }
                _ => self.candidates.push(Candidate { listed: true, ..set }),
            }
        }
        for members in lone_members.into_values() {
            self.add_sets_of(fs, members);
        }
        self.candidates.extend(loose.whole_sets);
        self.candidates.extend(singles);
    }

    /// Adds the sets that these files, which are in one folder, belong to.
    ///
    /// Siblings are looked for beside the path as given, not beside its target: in a Hugging Face
    /// cache only the links have the shards' names.
    fn add_sets_of(&mut self, fs: &dyn FileSystem, members: Vec<PathBuf>) {
        let first = &members[0];
        let paths = match entries(fs, folder_of(first), |name| first.with_file_name(name)) {
            Ok(paths) => paths,
            Err(problem) => return self.findings.push(problem),
        };
        let preferred: HashSet<_> = members.iter().cloned().collect();
        let (sets, _) = SetFinder { fs, preferred: &preferred }.sort(paths);
        let mut unplaced = preferred;
        for set in sets {
            if set.paths_and_copies().filter(|path| unplaced.remove(*path)).count() > 0 {
                self.candidates.push(set);
            }
        }
        let unlisted = members.into_iter().filter(|member| unplaced.contains(member));
        self.candidates.extend(unlisted.map(|member| Candidate::set(vec![member])));
    }
}

/// The sets that the named files belong to in their folders. `None` if those files are the better answer.
fn whole_sets_around(fs: &dyn FileSystem, named: &Candidate) -> Option<Vec<Candidate>> {
    let can_have_siblings =
        |path: &PathBuf| Capabilities::of(path).has_neighbours && member_name(path).is_some();
    if !named.listed || named.has_each_member_once() || !named.paths.iter().all(can_have_siblings) {
        return None;
    }
    let mut by_folder = BTreeMap::<_, Vec<_>>::new();
    for path in &named.paths {
        by_folder.entry(path.with_file_name("")).or_default().push(path.clone());
    }
    let is_in_one_folder = by_folder.len() == 1;
    let mut found = Discovery::default();
    by_folder.into_values().for_each(|members| found.add_sets_of(fs, members));
    // One set may be spread over several disks, and then no folder has all of it.
    let is_answer =
        is_in_one_folder || found.candidates.iter().all(Candidate::has_each_member_once);
    (is_answer && found.findings.is_empty()).then_some(found.candidates)
}

/// Files whose names have no number, sorted by their content.
#[derive(Default)]
struct UnnumberedFiles {
    shards: Vec<PathBuf>,
    /// Files that start as a shard does, but hold all of their set.
    whole_sets: Vec<Candidate>,
    others: Vec<LooseFile>,
}

struct LooseFile {
    path: PathBuf,
    has_magic: bool,
    /// Why its header cannot be read.
    problem: Option<Finding>,
}

impl UnnumberedFiles {
    fn sort(fs: &dyn FileSystem, paths: Vec<PathBuf>) -> Self {
        let mut files = Self::default();
        for path in paths {
            let probe = Probe::new(fs, &path, &mut HeaderBudget::default());
            match (&probe.header, &probe.file) {
                (Ok(header), Some(file)) if SplitKeys::mark_a_shard(header) => {
                    let next =
                        || find_next_header(&joined(fs, [file]), 0, header, header.alignment());
                    if SplitKeys::are_stale(header) || matches!(next(), Ok(Some(_))) {
                        files.whole_sets.push(Candidate::set(vec![path]));
                    } else {
                        files.shards.push(path);
                    }
                }
                _ => {
                    let has_magic = probe.has_magic();
                    files.others.push(LooseFile { path, has_magic, problem: probe.header.err() });
                }
            }
        }
        files
    }
}

/// Adds shards whose names have no number to the only set, or else makes a set of them.
fn add_unnumbered_shards(fs: &dyn FileSystem, sets: &mut Vec<Candidate>, shards: Vec<PathBuf>) {
    if shards.is_empty() {
        return;
    }
    match &mut sets[..] {
        [only] if could_belong_to(fs, only, &shards) => {
            if only.is_all_renamed() {
                // With so few of the names left, they do not say what the model is called.
                only.naming = None;
            }
            only.paths.extend(shards);
        }
        _ => sets.push(Candidate::set(shards)),
    }
}

/// A shell's `*` also takes in the shards of other models that lie in the folder.
fn could_belong_to(fs: &dyn FileSystem, set: &Candidate, shards: &[PathBuf]) -> bool {
    let mut traits = SetTraits::default();
    for path in &set.paths {
        if let Some(of_shard) = FileSummary::read(fs, path).traits() {
            traits.add(of_shard);
        }
    }
    let stem = set.naming.as_ref().map(|name| name.family.stem());
    shards.iter().all(|path| {
        let has_fitting_name =
            shard_name_within(path).is_none_or(|name| Some(name.family.stem()) == stem);
        has_fitting_name && FileSummary::read(fs, path).traits().is_none_or(|s| traits.admit(s))
    })
}

/// The unfinished downloads among `files` that belong to none of the other files' models.
fn downloads_of_other_models(files: &[PathBuf]) -> Vec<Finding> {
    // This is the same for all the files of a model.
    let model_of = |path: &Path| match member_name(path) {
        Some(name) => path.with_file_name(name.family.merged_name()),
        None => meant_path(path),
    };
    let finished = files.iter().filter(|path| !is_download_in_progress(path));
    let mut known: HashSet<_> = finished.map(|path| model_of(path)).collect();
    let mut findings = Vec::new();
    for path in files.iter().filter(|path| is_download_of_a_model(path)) {
        if finished_path(path).is_some_and(|finished| known.insert(model_of(&finished))) {
            findings.push(unfinished_by_name(path));
        }
    }
    findings
}

pub(crate) fn unfinished_by_name(path: &Path) -> Finding {
    Finding::about(path, Code::DownloadUnfinished, "has the name of an unfinished download")
        .hint(FINISH_DOWNLOAD)
}

fn is_download_of_a_model(path: &Path) -> bool {
    finished_path(path).is_some() && (is_named_as_gguf(path) || is_named_as_blob(path))
}

fn entries(
    fs: &dyn FileSystem,
    folder: &Path,
    to_path: impl Fn(OsString) -> PathBuf,
) -> Result<Vec<PathBuf>, Finding> {
    let names = fs.list(folder).map_err(|error| Finding::io("list", folder, &error))?;
    // macOS leaves a `._NAME` twin of each file on exFAT disks and network shares.
    let wanted = names.into_iter().filter(|name| !name.as_encoded_bytes().starts_with(b"._"));
    Ok(wanted.map(to_path).collect())
}

fn no_model_in(fs: &dyn FileSystem, folder: &Path, entries: &[PathBuf]) -> Finding {
    let holds_model = |path: &&PathBuf| {
        fs.list(path).is_ok_and(|names| names.iter().any(|name| has_model_name(Path::new(name))))
    };
    let subfolders: Vec<_> = entries.iter().filter(holds_model).collect();
    let mut problem = Finding::about(folder, Code::NoModel, "holds no GGUF model")
        .hint("give the folder that holds the model's files, or one of those files");
    if subfolders.is_empty() && entries.iter().any(|path| is_download_of_a_model(path)) {
        problem = Finding::about(folder, Code::DownloadUnfinished, "holds no finished GGUF model")
            .instead_of_download(FINISH_DOWNLOAD);
    }
    for subfolder in subfolders {
        problem = problem.detail(format!("there is one in {}", Escaped::path(&subfolder.join(""))));
    }
    for download in entries.iter().filter(|path| is_download_in_progress(path)) {
        problem = problem.detail(format!("{} is an unfinished download", Escaped::path(download)));
    }
    problem
}

/// A shell's `*` takes in the files that gguf keeps beside a model. Those of a merge or a split are
/// not left out here, because only their journal can tell them from a downloader's.
fn is_side_file(path: &Path) -> bool {
    use OwnFile::{Aside, Journal, Partial, Pointer, Reserve};
    !matches!(OwnFile::named(path), None | Some(Partial | Journal | Reserve | Pointer | Aside))
}
