//! Looks for a file's checksum in the publisher's records, and in the lists near the file.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::list::Flaw;
use super::list_files::{FolderLists, OpenList, is_folder_list, is_named_for};
use super::published::Published;
use crate::discover::InputFile;
use crate::display::Escaped;
use crate::model::Model;
use crate::model::edits::EditRecord;
use crate::remedy::{Flag, phrase};
use crate::source::{DirCache, MemberName, Sha256, recorded_checksums};
use crate::storage::folder_of;
use crate::{Code, Finding};

pub(super) const LIST_FORM: &str = "each line should be 64 hex digits, two spaces and a file name";

pub(super) struct Search<'a> {
    dirs: &'a DirCache<'a>,
    /// Lists that should cover the model, and whether each had something to say of it.
    used: BTreeMap<PathBuf, bool>,
    /// The checksums from before a surgery, which say nothing of the model as it is now.
    pub outdated: BTreeSet<Sha256>,
    pub findings: Vec<Finding>,
}

impl<'a> Search<'a> {
    pub fn new(dirs: &'a DirCache<'a>) -> Self {
        Self { dirs, used: BTreeMap::new(), outdated: BTreeSet::new(), findings: Vec::new() }
    }

    /// The file's checksum from any source but a list that the user gave.
    pub fn near_file(
        &mut self,
        file: &InputFile,
        hops: &[PathBuf],
        edits: Option<&EditRecord>,
        of_origin: Option<Published>,
    ) -> Option<Published> {
        let mut found = publisher_records(self.dirs, file, hops);
        if let Some(of_origin) = of_origin {
            if !of_origin.is_older_than(file) {
                // Another downloader has left these for an earlier file of the same name.
                found.retain(|record| !record.predates_file || record.sha256 == of_origin.sha256);
            }
            found.push(of_origin);
        }
        for hop in hops {
            found.extend(self.beside(hop));
        }
        if let Some(record) = edits {
            found.retain(|published| !self.outdated.contains(&published.sha256));
            keep_earliest_version(&mut found, record);
        }
        self.agreed(&file.path, found)
    }

    /// The checksum that the file would have under one of these paths.
    pub fn under_other_name(
        &mut self,
        file: &InputFile,
        paths: &[PathBuf],
        given: Option<&OpenList>,
    ) -> Option<Published> {
        // The search under all the file's names has reported any problem already.
        let mut quiet = Search::new(self.dirs);
        paths.iter().find_map(|path| {
            let hops = self.dirs.hops(path);
            let name = hops.first().unwrap_or(path);
            let renamed = InputFile { path: path.clone(), ..file.clone() };
            let from_given = given.and_then(|list| quiet.in_list(list, name, false));
            from_given.or_else(|| quiet.near_file(&renamed, &hops, None, None))
        })
    }

    /// No source outranks another: a list made from a bad download must not hide the Hub's record.
    pub fn agreed(&mut self, file: &Path, mut found: Vec<Published>) -> Option<Published> {
        found.retain(|published| !self.outdated.contains(&published.sha256));
        found.sort_by_key(|published| (published.may_be_git_id, published.len.is_none()));
        let best = found.first()?;
        let differs = |other: &&Published| other.sha256 != best.sha256 && !other.may_be_git_id;
        if let Some(other) = found.iter().find(differs) {
            let predicate = "has two different published checksums, so it cannot match both";
            let problem = Finding::about(file, Code::ChecksumMismatch, predicate)
                .detail(best.describe())
                .detail(other.describe());
            let hint = phrase!["give the list that is right with ", Flag::Checksums, " FILE"];
            self.findings.push(problem.hint(hint));
        }
        Some(best.clone().confirmed_by(&found))
    }

    /// From the lists in the file's folder, and from lists above that name it with its folders.
    pub fn beside(&mut self, file: &Path) -> Vec<Published> {
        let folder = folder_of(file);
        let here = FolderLists::of(self.dirs, folder);
        let mut found = Vec::new();
        for list in here.about(file) {
            if is_folder_list(&list.path) {
                self.used.entry(list.path.clone()).or_default();
            }
            if !list.is_about_namesake(self.dirs.fs, file) {
                found.extend(self.in_list(list, file, false));
            }
        }
        for list in &here.unreadable {
            let is_for_file =
                is_folder_list(&list.path) || is_named_for(&list.path, file) || list.mentions(file);
            self.report_unreadable(&list.problem, is_for_file);
        }
        for (levels, ancestor) in (1..).zip(folder.ancestors().skip(1)) {
            let above = FolderLists::of(self.dirs, ancestor);
            for list in above.about(file) {
                let is_for_a_neighbour = list.content.is_one_line() && !is_folder_list(&list.path);
                if !is_for_a_neighbour
                    && list.content.names_with_folders(file, levels)
                    && !list.is_about_namesake(self.dirs.fs, file)
                {
                    found.extend(self.in_list(list, file, false));
                }
            }
            for list in &above.unreadable {
                // A list that is far above the file is mostly about something else.
                if levels == 1 || is_folder_list(&list.path) || list.mentions(file) {
                    self.report_unreadable(&list.problem, list.mentions(file));
                }
            }
        }
        found
    }

    /// A damaged list stops the run only if its name or its text says that it is about the file.
    /// One that this user may not read never does, and a failing disk always does.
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

    pub fn in_list(
        &mut self,
        list: &OpenList,
        file: &Path,
        is_only_file: bool,
    ) -> Option<Published> {
        let own = is_named_for(&list.path, file);
        let mut answer = list.content.look_up(file);
        if answer == Ok(None) && (own || is_only_file) {
            answer = list.content.unnamed(list.is_only_for(file));
        }
        if answer == Ok(None) {
            answer = list.content.unclear_name_for(file).map_or(Ok(None), Err);
        }
        let mut hint = LIST_FORM;
        let name = Escaped::path(file.file_name()?);
        let problem = match answer {
            Ok(Some(sha256)) => {
                self.used.insert(list.path.clone(), true);
                let recorded = list.modified;
                return Some(Published { recorded, ..Published::new(sha256, &list.path) });
            }
            // The list named for a whole model may well be about its shards instead.
            Ok(None) if own && (list.content.is_empty() || MemberName::of(file).is_some()) => {
                format!("has no SHA-256 for {name}")
            }
            Ok(None) => return None,
            Err(Flaw::Unreadable(line)) => {
                format!("names {name} on line {line}, but that line has no valid SHA-256 for it")
            }
            Err(Flaw::Conflict(first, second)) => {
                format!("gives {name} different checksums on lines {first} and {second}")
            }
            Err(Flaw::NameCutShort(line)) => {
                hint = "make the list again with `Get-FileHash FILES | Format-List`";
                format!("has a path on line {line} that is cut short, so it may be that of {name}")
            }
            Err(Flaw::NameGarbled(line)) => {
                hint = "correct the name on that line, and save the list as UTF-8";
                format!("seems to name {name} on line {line}, but not in UTF-8")
            }
        };
        self.used.insert(list.path.clone(), true);
        self.findings.push(Finding::about(&list.path, Code::BadChecksumList, problem).hint(hint));
        None
    }

    /// A list of the files that the model was made from is not out of place beside it, because the
    /// origin record has taken over those checksums.
    pub fn note_lists_of_original(&mut self, original: &Path) {
        let Some(original) = self.dirs.absolute(original) else { return };
        for list in FolderLists::of(self.dirs, folder_of(&original)).about(&original) {
            if matches!(list.content.look_up(&original), Ok(Some(_))) {
                self.used.entry(list.path.clone()).and_modify(|is_used| *is_used = true);
            }
        }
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
        match given {
            Some(list) if self.used.get(&list.path) == Some(&true) => {}
            Some(list) => {
                let hint = format!("check that it is this model's list; {LIST_FORM}");
                self.findings.push(covers_nothing(&list.path).hint(hint));
            }
            // One that merely lies there may be about other downloads.
            None => {
                let unused = self.used.iter().filter(|(_, used)| !**used);
                self.findings.extend(unused.map(|(list, _)| covers_nothing(list).into_warning()));
            }
        }
    }
}

/// A list may have been renewed after an edit, and then it rightly differs from the older ones.
/// Checksums of one and the same version must still agree.
fn keep_earliest_version(found: &mut Vec<Published>, record: &EditRecord) {
    let age = |published: &&Published| {
        let position = record.checksums.iter().position(|(known, _)| *known == published.sha256);
        (!published.is_from_publisher, position.unwrap_or(usize::MAX))
    };
    if let Some(earliest) = found.iter().min_by_key(age) {
        let version = record.first_seen(&earliest.sha256);
        found.retain(|published| record.first_seen(&published.sha256) == version);
    }
}

/// What the Hub or Ollama recorded of a file. `hops` are the names that the file goes by.
pub(super) fn publisher_records(
    dirs: &DirCache<'_>,
    file: &InputFile,
    hops: &[PathBuf],
) -> Vec<Published> {
    let records = recorded_checksums(dirs, &file.path, &file.stat, hops);
    records.into_iter().map(Published::from).collect()
}
