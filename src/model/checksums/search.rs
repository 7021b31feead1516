//! Looks for a file's checksum in the publisher's records, and in the lists near the file.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::list::{Flaw, OpenList};
use super::{ChecksumList, Manifest, Published, parse_sha256, read_lines};
use crate::display::{Count, Escaped};
use crate::model::dir_cache::Memo;
use crate::model::hub_files::{RepoFile, blob_name};
use crate::model::{DirCache, InputFile, MemberName, Model};
use crate::storage::folder_of;
use crate::{Code, Finding};

const LIST_FORM: &str = "each line should be 64 hex digits, two spaces and a file name";

/// Whether the list is `NAME.sha256` for this file, with or without NAME's `.gguf`.
fn is_named_for(list: &Path, file: &Path) -> bool {
    let name = list.file_name().and_then(subject_of_list);
    let file = file.file_name().map(OsStr::as_encoded_bytes);
    name.is_some() && (name == file || name == file.and_then(|f| f.strip_suffix(b".gguf")))
}

const LIST_SUFFIXES: [&str; 4] = [".sha256", ".sha256sum", ".sha256sums", ".sha256.txt"];

/// `X.gguf` for `X.gguf.sha256`.
fn subject_of_list(name: &OsStr) -> Option<&[u8]> {
    let name = name.as_encoded_bytes();
    let lower = name.to_ascii_lowercase();
    let suffix = LIST_SUFFIXES.iter().find(|suffix| lower.ends_with(suffix.as_bytes()))?;
    Some(&name[..name.len() - suffix.len()])
}

fn is_folder_list(name: &OsStr) -> bool {
    let name = name.to_string_lossy().to_ascii_lowercase();
    matches!(name.trim_end_matches(".txt"), "sha256sums" | "sha256sum" | "sha256")
}

/// The lists in one folder, indexed so that thousands of shards with a list each stay cheap.
#[derive(Default)]
struct FolderLists {
    by_name: HashMap<Vec<u8>, Vec<Rc<OpenList>>>,
    for_any_file: Vec<Rc<OpenList>>,
    unreadable: Vec<(PathBuf, Finding)>,
}

pub(super) struct Search<'a> {
    dirs: &'a DirCache<'a>,
    lists: Memo<Rc<FolderLists>>,
    /// Lists that should cover the model, and whether each had something to say of it.
    used: HashMap<PathBuf, bool>,
    pub findings: Vec<Finding>,
}

impl<'a> Search<'a> {
    pub fn new(dirs: &'a DirCache<'a>) -> Self {
        Self { dirs, lists: Memo::default(), used: HashMap::new(), findings: Vec::new() }
    }

    /// The file's checksum from any source but a list that the user gave.
    pub fn near_file(&mut self, file: &InputFile, hops: &[PathBuf]) -> Option<Published> {
        let mut found = publisher_records(self.dirs, file, hops);
        for hop in hops {
            found.extend(self.beside(hop));
        }
        let best = self.agreed(&file.path, found)?;
        if let Some(len) = best.len.filter(|&len| len != file.stat.len) {
            let (has, origin) = (Count(file.stat.len).of("byte"), Escaped::path(&best.origin));
            let predicate = format!("has {has}, but {origin} records {}", Count(len));
            let problem = Finding::about(&file.path, Code::ChecksumMismatch, predicate);
            self.findings.push(problem.hint("delete it and download it again"));
        }
        Some(best)
    }

    /// No source outranks another: a list made from a bad download must not hide the Hub's record.
    pub fn agreed(&mut self, file: &Path, mut found: Vec<Published>) -> Option<Published> {
        found.sort_by_key(|published| (published.may_be_git_id, published.len.is_none()));
        let best = found.first()?;
        let differs = |other: &&Published| other.sha256 != best.sha256 && !other.may_be_git_id;
        if let Some(other) = found.iter().find(differs) {
            let predicate = "has two different published checksums, so it cannot match both";
            let problem = Finding::about(file, Code::ChecksumMismatch, predicate)
                .detail(best.describe())
                .detail(other.describe());
            self.findings.push(problem.hint("give the right one with --checksums FILE"));
        }
        Some(best.clone().confirmed_by(&found))
    }

    /// From the lists in the file's folder, and a `SHA256SUMS` above that names it with its folder.
    pub fn beside(&mut self, file: &Path) -> Vec<Published> {
        let folder = folder_of(file);
        let here = self.lists_in(folder);
        let name = file.file_name().unwrap_or_default().as_encoded_bytes().to_ascii_lowercase();
        let mut found = Vec::new();
        for list in here.by_name.get(&name).into_iter().flatten().chain(&here.for_any_file) {
            if list.path.file_name().is_some_and(is_folder_list) {
                self.used.entry(list.path.clone()).or_default();
            }
            found.extend(self.in_list(list, file, false));
        }
        let above = folder.parent().map(|parent| self.lists_in(parent)).unwrap_or_default();
        for list in above.for_any_file.iter().filter(|list| list.content.names_with_folder(file)) {
            found.extend(self.in_list(list, file, false));
        }
        for (list, problem) in &here.unreadable {
            let is_for_file =
                list.file_name().is_some_and(is_folder_list) || is_named_for(list, file);
            self.report_unreadable(problem, is_for_file);
        }
        above.unreadable.iter().for_each(|(_, problem)| self.report_unreadable(problem, false));
        found
    }

    /// A damaged list stops the run only if its name says that it has the file's checksum. One that
    /// this user may not read never does, and a failing disk always does.
    fn report_unreadable(&mut self, problem: &Finding, is_for_file: bool) {
        let is_error = match problem.code {
            Code::BadChecksumList => is_for_file,
            Code::PermissionDenied => false,
            _ => true,
        };
        let problem = if is_error { problem.clone() } else { problem.clone().into_warning() };
        if !self.findings.contains(&problem) {
            self.findings.push(problem);
        }
    }

    fn lists_in(&self, folder: &Path) -> Rc<FolderLists> {
        self.lists.get_or(folder, || {
            let mut lists = FolderLists::default();
            for name in self.dirs.names_in(folder).iter() {
                let subject = subject_of_list(name).map(<[u8]>::to_ascii_lowercase);
                if subject.is_none() && !is_folder_list(name) {
                    continue;
                }
                let path = folder.join(name);
                if self.dirs.regular_file(&path).is_none() {
                    continue;
                }
                let lines = match read_lines(self.dirs.fs, &path) {
                    Ok(lines) => lines,
                    Err(problem) => {
                        lists.unreadable.push((path, problem));
                        continue;
                    }
                };
                let content = ChecksumList::parse(&lines);
                // A manifest is about tensors, and has nothing to say of files.
                if content.is_empty() && Manifest::parse(&path, &lines).is_some() {
                    continue;
                }
                let list = Rc::new(OpenList { path, content });
                let Some(subject) = subject.filter(|_| list.content.is_one_line()) else {
                    lists.for_any_file.push(list);
                    continue;
                };
                let mut names = vec![[&subject[..], b".gguf"].concat(), subject];
                names.extend(list.content.lower_case_names().cloned());
                names.sort();
                names.dedup();
                names
                    .into_iter()
                    .for_each(|n| lists.by_name.entry(n).or_default().push(list.clone()));
            }
            Rc::new(lists)
        })
    }

    pub fn in_list(
        &mut self,
        list: &OpenList,
        file: &Path,
        is_only_file: bool,
    ) -> Option<Published> {
        let own = is_named_for(&list.path, file);
        let mut answer = list.content.look_up(file);
        if answer == Ok(None) && (own || is_only_file) {
            // The list that `split` writes beside X.gguf is named for it, but is about the shards.
            let is_member = |name: &Vec<u8>| {
                MemberName::of(String::from_utf8_lossy(name).as_ref().as_ref()).is_some()
            };
            let is_about_shards = list.content.lower_case_names().any(is_member)
                && list.path.file_stem() != file.file_name()
                && MemberName::of(file).is_none();
            answer = list.content.unnamed(own && !is_about_shards);
        }
        let name = Escaped::path(file.file_name()?);
        let problem = match answer {
            Ok(Some(sha256)) => {
                self.used.insert(list.path.clone(), true);
                return Some(Published::new(sha256, &list.path));
            }
            // The list named for a whole model may well be about its shards instead.
            Ok(None) if own && (list.content.is_empty() || MemberName::of(file).is_some()) => {
                format!("holds no SHA-256 for {name}")
            }
            Ok(None) => return None,
            Err(Flaw::Unreadable(line)) => {
                format!("names {name} on line {line}, but not with a SHA-256 that can be read")
            }
            Err(Flaw::Conflict(first, second)) => {
                format!("gives {name} different checksums on lines {first} and {second}")
            }
        };
        self.used.insert(list.path.clone(), true);
        self.findings
            .push(Finding::about(&list.path, Code::BadChecksumList, problem).hint(LIST_FORM));
        None
    }

    /// A list that checks nothing must not pass for one that checked everything.
    pub fn report_unused(&mut self, model: &Model, given: Option<&OpenList>) {
        let Some(example) = model.files.first().and_then(|file| file.path.file_name()) else {
            return;
        };
        let covers_nothing = |list: &Path| {
            Finding::about(list, Code::BadChecksumList, "covers none of the model's files")
                .detail(format!("it has no SHA-256 for a name such as {}", Escaped::path(example)))
        };
        if let Some(list) = given.filter(|list| self.used.get(&list.path) != Some(&true)) {
            let hint = format!("check that it is this model's list; {LIST_FORM}");
            self.findings.push(covers_nothing(&list.path).hint(hint));
        }
        // One that merely lies there may be about other downloads.
        let mut unused: Vec<_> = self.used.iter().filter(|(_, used)| !**used).collect();
        unused.sort();
        if given.is_none() {
            self.findings
                .extend(unused.iter().map(|(list, _)| covers_nothing(list).into_warning()));
        }
    }
}

/// What the Hub or Ollama recorded of a file. `hops` are the names that the file goes by.
pub(super) fn publisher_records(
    dirs: &DirCache<'_>,
    file: &InputFile,
    hops: &[PathBuf],
) -> Vec<Published> {
    let mut records = Vec::new();
    if let Some(sha256) = dirs.fs.published_sha256(&file.path) {
        records.push(Published::new(sha256, folder_of(&file.path)));
    }
    for hop in hops {
        records.extend(blob_name(dirs, hop).or_else(|| ollama_blob_name(hop)));
        let repos = RepoFile::containing(dirs, hop);
        records.extend(repos.iter().find_map(|repo| repo.published(dirs, &file.stat)));
    }
    for record in &mut records {
        record.is_from_publisher = true;
    }
    records
}

fn ollama_blob_name(path: &Path) -> Option<Published> {
    let digits = path.file_name()?.as_encoded_bytes().strip_prefix(b"sha256-")?;
    Some(Published::new(parse_sha256(digits)?, path))
}
