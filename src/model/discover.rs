//! Groups the paths that the user gave into the models that they could mean.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::downloads::is_download_in_progress;
use super::names::{Family, MemberName, has_gguf_extension};
use super::probe::Probe;
use super::split_keys::SplitKeys;
use crate::display::{Count, Escaped};
use crate::format::HeaderBudget;
use crate::storage::{FileKind, FileSystem, decode, folder_of, is_address};
use crate::{Code, Finding};

/// Files that together may be one model.
#[derive(Clone, Debug)]
pub(crate) struct Candidate {
    /// By the index in their names; any without one come last.
    pub paths: Vec<PathBuf>,
    /// The folder that it was found in, if the user named that, else its first file.
    pub label: PathBuf,
    /// The name of `paths[0]`, if that is numbered.
    pub(super) naming: Option<MemberName>,
    pub is_set: bool,
    /// Whether the user named a folder and not these files.
    pub from_folder: bool,
    /// Whether the user named every file, so that no others were looked for.
    pub(super) listed: bool,
}

impl Candidate {
    fn set(mut paths: Vec<PathBuf>) -> Self {
        paths.sort_by_cached_key(|path| MemberName::of(path).map_or(u64::MAX, |name| name.index));
        let (label, naming) = (paths[0].clone(), MemberName::of(&paths[0]));
        Self { paths, label, naming, is_set: true, from_folder: false, listed: false }
    }

    fn single(path: PathBuf) -> Self {
        Self { is_set: false, ..Self::set(vec![path]) }
    }

    pub(super) fn merged_name(&self) -> OsString {
        let name = match (&self.naming, self.paths[0].file_name()) {
            (Some(name), _) => name.family.merged_name(),
            (None, Some(name)) if !self.is_set => name.to_owned(),
            _ => "merged.gguf".into(),
        };
        let is_url = is_address(&self.paths[0]) && !self.paths[0].starts_with("hf:");
        let is_a_name = |name: &String| {
            Path::new(name).file_name() == Some(name.as_ref()) && !name.contains('\0')
        };
        name.to_str().filter(|_| is_url).map(decode).filter(is_a_name).map_or(name, OsString::from)
    }

    /// Where the member with this index would be.
    pub(super) fn sibling(&self, index: u64) -> Option<PathBuf> {
        Some(self.paths[0].with_file_name(self.naming.as_ref()?.sibling(index)))
    }

    /// One line for a list of candidates.
    pub fn describe(&self) -> String {
        let (first, found) = (Escaped::path(&self.paths[0]), Count::from(self.paths.len()));
        match self.naming.as_ref().and_then(|name| name.family.total) {
            Some(total) => format!("{first} ({found} of {})", Count(total).of("file")),
            None if self.is_set => format!("{first} (a set of {})", found.of("file")),
            None => format!("{first} (a single file)"),
        }
    }

    fn lacks_members(&self) -> bool {
        let total = self.naming.as_ref().map(|name| name.family.total.unwrap_or(0));
        total.is_none_or(|total| (self.paths.len() as u64) < total)
    }
}

#[derive(Default)]
pub(crate) struct Discovery {
    pub candidates: Vec<Candidate>,
    /// Paths that lead to no model.
    pub findings: Vec<Finding>,
    /// Files that came with a set, as from `DIR/*`, and are not GGUF by name or content.
    pub bystanders: Vec<Finding>,
}

impl Discovery {
    pub fn of(fs: &dyn FileSystem, arguments: &[PathBuf]) -> Self {
        let mut found = Self::default();
        let (mut files, mut seen) = (Vec::new(), HashSet::new());
        for path in arguments.iter().filter(|&path| seen.insert(path)) {
            match fs.stat(path) {
                Ok(stat) if stat.kind == FileKind::Folder => found.add_folder(fs, path),
                Ok(_) => files.push(path.clone()),
                // A glob lists a link whose target is gone; opening reports it as a missing shard.
                Err(_) if arguments.len() > 1 && fs.read_link(path).is_ok() => {
                    files.push(path.clone());
                }
                Err(error) => found.findings.push(Finding::io("open", path, &error)),
            }
        }
        found.add_files(fs, files);
        let position: HashMap<_, _> = arguments.iter().map(|path| &**path).zip(0..).collect();
        found.candidates.sort_by_cached_key(|candidate| {
            let named = candidate.paths.iter().flat_map(|path| [path, folder_of(path)]);
            named.filter_map(|path| position.get(path).copied()).min().unwrap_or(usize::MAX)
        });
        found
    }

    fn add_folder(&mut self, fs: &dyn FileSystem, folder: &Path) {
        let paths = match entries(fs, folder, |name| folder.join(name)) {
            Ok(paths) => paths,
            Err(problem) => return self.findings.push(problem),
        };
        let (families, others) = by_family(paths);
        let mut here: Vec<_> = families.into_values().map(Candidate::set).collect();
        let is_file = |path: &PathBuf| !fs.stat(path).is_ok_and(|s| s.kind == FileKind::Folder);
        let loose = others.iter().filter(|path| has_gguf_extension(path.as_os_str()));
        // Beside a numbered set, other files are not opened: they cannot change the answer.
        let (renamed, singles): (Vec<_>, Vec<_>) = loose
            .filter(|path| is_file(path))
            .cloned()
            .partition(|path| here.is_empty() && is_shard(&look_at(fs, path)));
        here.extend((!renamed.is_empty()).then(|| Candidate::set(renamed)));
        let only_set = here.len() == 1;
        here.extend(singles.into_iter().map(Candidate::single));
        if here.is_empty() {
            self.findings.push(no_model_in(fs, folder, &others));
        }
        self.candidates.extend(here.into_iter().map(|mut candidate| {
            if only_set && candidate.is_set {
                candidate.label = folder.join("");
            }
            Candidate { from_folder: true, ..candidate }
        }));
    }

    fn add_files(&mut self, fs: &dyn FileSystem, files: Vec<PathBuf>) {
        let given = files.len();
        let (families, mut loose) = by_family(files);
        let mut sets: Vec<_> = families.into_values().flat_map(separate_copies).collect();
        if given > 1 {
            loose.retain(|path| !is_download_in_progress(path));
        }
        let probes = loose.iter().map(|path| {
            let probe = look_at(fs, path);
            (is_shard(&probe), probe.has_magic(), probe.header.err(), probe.path)
        });
        let (renamed, rest): (Vec<_>, Vec<_>) = probes.partition(|probe| probe.0);
        let renamed: Vec<_> = renamed.into_iter().map(|probe| probe.3).collect();
        match &mut sets[..] {
            [only] => only.paths.extend(renamed),
            _ if renamed.is_empty() => {}
            _ => sets.push(Candidate::set(renamed)),
        }

        let mut singles = Vec::new();
        for (_, has_magic, problem, path) in rest {
            // In `FIRST OUT`, an OUT that exists is no stray member, whatever it holds.
            let stray = problem.filter(|_| given > 2 || sets.iter().any(|s| s.naming.is_none()));
            let meant_as_gguf = has_magic || has_gguf_extension(path.as_os_str());
            match (stray, &mut sets[..]) {
                (Some(problem), [_, ..]) if !meant_as_gguf => {
                    self.bystanders.push(Finding { hint: None, ..problem });
                }
                (Some(_), [only]) if only.lacks_members() => only.paths.push(path),
                _ => singles.push(Candidate::single(path)),
            }
        }

        for set in sets {
            match (&set.naming, &set.paths[..]) {
                (Some(name), [member]) => match whole_family(fs, member, &name.family) {
                    Ok(paths) => self.candidates.push(Candidate::set(paths)),
                    Err(problem) => self.findings.push(problem),
                },
                _ => self.candidates.push(Candidate { listed: true, ..set }),
            }
        }
        self.candidates.extend(singles);
    }
}

fn look_at(fs: &dyn FileSystem, path: &Path) -> Probe {
    Probe::new(fs, path, &mut HeaderBudget::default())
}

fn is_shard(probe: &Probe) -> bool {
    probe.header.as_ref().is_ok_and(SplitKeys::mark_a_shard)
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

/// The numbered families, and the paths that are in none.
fn by_family(paths: Vec<PathBuf>) -> (BTreeMap<Family, Vec<PathBuf>>, Vec<PathBuf>) {
    let (mut families, mut others) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
    for path in paths {
        match MemberName::of(&path) {
            Some(name) => families.entry(name.family).or_default().push(path),
            None => others.push(path),
        }
    }
    (families, others)
}

/// One set may be spread over several disks. But if two folders each hold its first member, they
/// hold two models with one name.
fn separate_copies(paths: Vec<PathBuf>) -> Vec<Candidate> {
    let all = Candidate::set(paths);
    let index = |path: &PathBuf| MemberName::of(path).map(|name| name.index);
    let firsts = all.paths.iter().take_while(|path| index(path) == index(&all.paths[0]));
    if firsts.map(|path| folder_of(path)).collect::<HashSet<_>>().len() == 1 {
        return vec![all];
    }
    let mut by_folder = BTreeMap::<_, Vec<_>>::new();
    for path in all.paths {
        by_folder.entry(folder_of(&path).to_owned()).or_default().push(path);
    }
    by_folder.into_values().map(Candidate::set).collect()
}

/// Siblings are looked for beside the path as given, not beside its target: in a Hugging Face
/// cache only the links have the shards' names.
fn whole_family(
    fs: &dyn FileSystem,
    member: &Path,
    family: &Family,
) -> Result<Vec<PathBuf>, Finding> {
    let paths = entries(fs, folder_of(member), |name| member.with_file_name(name))?;
    Ok(by_family(paths).0.remove(family).unwrap_or_else(|| vec![member.to_owned()]))
}

fn no_model_in(fs: &dyn FileSystem, folder: &Path, entries: &[PathBuf]) -> Finding {
    let holds_model = |path: &&PathBuf| {
        let is_model =
            |name: &OsString| has_gguf_extension(name) || MemberName::of(Path::new(name)).is_some();
        fs.list(path).is_ok_and(|names| names.iter().any(is_model))
    };
    let mut problem = Finding::about(folder, Code::NoModel, "holds no GGUF model")
        .hint("give the folder that holds the model's files, or one of those files");
    for subfolder in entries.iter().filter(holds_model) {
        problem = problem.detail(format!("there is one in {}", Escaped::path(&subfolder.join(""))));
    }
    for download in entries.iter().filter(|path| is_download_in_progress(path)) {
        problem = problem.detail(format!("{} is an unfinished download", Escaped::path(download)));
    }
    problem
}
