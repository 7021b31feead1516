//! Chooses the checksum for each file of a model.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use super::given::GivenList;
use super::origin::{OriginClaims, Rebuilt};
use super::published::Published;
use super::search::{Search, publisher_records};
use crate::discover::{InputFile, NamePrefix, shard_name_within};
use crate::display::Escaped;
use crate::error::Result;
use crate::model::{Model, ModelKind};
use crate::record::ChangedTensors;
use crate::remedy::{Flag, phrase};
use crate::source::{DirCache, Sha256};
use crate::storage::leads_to;
use crate::{Code, Error, Finding};

pub(crate) struct Checksums {
    /// One for each of [`Model::files`].
    pub per_file: Vec<Option<Published>>,
    /// Of the file that raw parts were cut from.
    pub joined: Option<Published>,
    /// The published files that the model was made from, if it is not those files themselves.
    pub rebuilt: Option<Rebuilt>,
    /// What the origin record says of tensors that the user has changed.
    pub changed_tensors: Option<ChangedTensors>,
    pub findings: Vec<Finding>,
}

impl Checksums {
    /// A list that the user gave has the last word on the files that it covers.
    pub fn find(dirs: &DirCache<'_>, model: &Model, user: Option<&GivenList>) -> Self {
        let mut search = Search::new(dirs);
        let given = user.filter(|user| user.is_about_files()).map(|user| &user.list);
        let has_manifest = user.is_some_and(|user| user.manifest_for(model).is_some());
        let is_shared = user.is_some_and(|user| user.is_shared || user.manifest().is_some());
        let joined_path = (model.files.first().filter(|_| model.kind == ModelKind::Parts))
            .and_then(|part| dirs.absolute(&part.path.with_file_name(&model.merged_name)));
        // A bare hash in a list of any name can only be meant for a model that is one file.
        let is_one_file = model.expected_files == 1 && joined_path.is_none();
        // A given list outranks the publisher's records, so a record that cannot be read is no
        // problem for a file that the list covers. This cache's problems are never reported.
        let quiet_dirs = dirs.with_own_problems();

        let at_fault: HashSet<_> =
            model.findings.iter().filter_map(|f| f.file.as_deref()).collect();
        let published_paths = model.published_paths(dirs);
        let mut origin = OriginClaims::about(dirs, model);
        let changed_tensors = origin.changed_tensors.take();
        search.outdated.extend(changed_tensors.iter().flat_map(|changed| &changed.outdated));
        let (mut per_file, mut are_all_given) = (Vec::new(), true);
        for (index, file) in model.files.iter().enumerate() {
            let edits = model.edits_of(index);
            let mut hops = dirs.hops(&file.path);
            let proper_paths = &published_paths[&*file.path];
            hops.extend(proper_paths.iter().flat_map(|path| dirs.hops(path)));
            // A file on a server has no links to follow, so it goes by its own path alone.
            let names = if hops.is_empty() { std::slice::from_ref(&file.path) } else { &hops };
            let from_given = given.and_then(|list| {
                names.iter().find_map(|name| search.in_list(list, name, is_one_file))
            });
            let is_given = from_given.is_some();
            are_all_given &= is_given;
            let of_origin = origin.per_file.get_mut(index).and_then(Option::take);
            let is_known_by_number = of_origin.is_some() && !is_given;
            let mut published = match from_given {
                Some(own) => {
                    let mut records = publisher_records(&quiet_dirs, file, &hops);
                    records.extend(of_origin);
                    Some(own.confirmed_by(&records))
                }
                None => search.near_file(file, &hops, edits, of_origin),
            };
            // A checksum under the file's own name shows that it is whole, but not whose shard it is.
            if model.guessed.contains(&file.path)
                && let Some(proper) = search.under_other_name(file, proper_paths, given)
            {
                published = Some(Published { is_under_name_of_set: true, ..proper });
            }
            if let Some(published) = &mut published {
                published.is_under_name_of_set |= is_known_by_number;
                published.predates_surgery = search.outdated.contains(&published.sha256);
                if let Some(user) = user.filter(|_| is_given && edits.is_some()) {
                    published.is_about_present_bytes = user.is_about_present_bytes;
                    published.is_in_distant_list =
                        !is_found_for(&quiet_dirs, &user.list.path, &file.path);
                }
                let has_sound_header = !at_fault.contains(&*file.path);
                search.findings.extend(published.compare_with(file, has_sound_header, edits));
            }
            per_file.push(published);
        }
        let joined = joined_path.and_then(|whole| {
            let from_given = given.and_then(|list| search.in_list(list, &whole, true));
            from_given.or_else(|| {
                let found = search.beside(&whole);
                search.agreed(&whole, found)
            })
        });
        if let (Some(rebuilt), Some(first)) = (&origin.rebuilt, model.files.first()) {
            let names = rebuilt.files.iter().filter_map(|file| file.path.file_name());
            names.for_each(|name| search.note_lists_of_original(&first.path.with_file_name(name)));
        }
        search.report_unused(model, given.filter(|_| !is_shared));

        let is_list_in_use = is_shared || per_file.iter().any(Option::is_some);
        let mut checksums =
            Self { per_file, joined, rebuilt: None, changed_tensors, findings: search.findings };
        if !are_all_given {
            checksums.rebuilt = origin.rebuilt;
            checksums.findings.extend(origin.findings);
        }
        if let Some(user) = user.filter(|_| is_list_in_use && !has_manifest) {
            let predicate = format!("is not in {}", Escaped::path(&user.list.path));
            for file in checksums.files_not_covered(model) {
                let missing = Finding::about(file, Code::ChecksumMissing, &predicate);
                checksums.findings.push(missing.into_warning());
            }
        }
        checksums.findings.extend(dirs.take_problems());
        checksums
    }

    /// For a check that is to use no file's checksum.
    pub fn none(model: &Model) -> Self {
        Self {
            per_file: vec![None; model.files.len()],
            joined: None,
            rebuilt: None,
            changed_tensors: None,
            findings: Vec::new(),
        }
    }

    /// The checksums of a file in the lists beside and above it.
    pub fn listed_for(dirs: &DirCache<'_>, file: &Path) -> Vec<Published> {
        let mut search = Search::new(dirs);
        dirs.hops(file).iter().flat_map(|hop| search.beside(hop)).collect()
    }

    /// Each checksum that a list has of the file, with the absolute path that it knows the file by.
    /// It fails if a disk fails, because a list may then have been missed.
    pub fn lists_naming(dirs: &DirCache<'_>, file: &Path) -> Result<Vec<(Published, PathBuf)>> {
        let (mut search, mut lists) = (Search::new(dirs), Vec::new());
        for hop in dirs.hops(file) {
            lists.extend(search.beside(&hop).into_iter().map(|line| (line, hop.clone())));
        }
        let mut failures = [search.findings, dirs.take_problems()].concat();
        failures.retain(|problem| problem.is_error() && problem.code != Code::BadChecksumList);
        Error::unless_empty(failures).map(|()| lists)
    }

    /// The findings about lists that may have this file's checksum, but cannot be read for it.
    pub fn flaws_of_lists(dirs: &DirCache<'_>, file: &Path) -> Vec<Finding> {
        let mut search = Search::new(dirs);
        for hop in dirs.hops(file) {
            search.beside(&hop);
        }
        search.findings
    }

    /// What the Hub or Ollama recorded when this file was downloaded.
    pub fn recorded_for(dirs: &DirCache<'_>, file: &InputFile) -> Option<Published> {
        let records = publisher_records(dirs, file, &dirs.hops(&file.path));
        records.into_iter().find(|record| !record.may_be_git_id)
    }

    /// Every checksum that a list or a downloader has of this file. It fails if a disk fails.
    pub fn all_for(dirs: &DirCache<'_>, file: &InputFile) -> Result<Vec<Sha256>> {
        let mut all = publisher_records(dirs, file, &dirs.hops(&file.path));
        all.extend(Self::lists_naming(dirs, &file.path)?.into_iter().map(|(line, _)| line));
        Ok(all.into_iter().map(|known| known.sha256).collect())
    }

    /// Whether gguf has dropped tensors of the model, or has taken some from another.
    pub fn are_after_surgery(&self) -> bool {
        self.changed_tensors.is_some()
    }

    /// For [`Model::into_shards`] with the same indexes.
    pub fn keep_files(&mut self, indexes: &[usize]) {
        self.per_file = indexes.iter().map(|&index| self.per_file[index].take()).collect();
    }

    /// How many files a checksum vouches for.
    pub fn covered(&self) -> usize {
        self.per_file.iter().filter(|own| own.is_some() || self.joined.is_some()).count()
    }

    /// The files that the checksums came from, each once.
    pub fn origins(&self) -> Vec<&Path> {
        let published = self.per_file.iter().chain([&self.joined]).flatten();
        let mut origins = BTreeSet::from_iter(published.map(|published| &*published.origin));
        origins.extend(self.rebuilt.as_ref().map(|rebuilt| &*rebuilt.path));
        origins.into_iter().collect()
    }

    pub fn require_all(&self, model: &Model) -> Vec<Finding> {
        let hint = phrase![
            "save the publisher's checksums in a file, and give that with ",
            Flag::Checksums,
            " FILE"
        ];
        let missing =
            |file| Finding::about(file, Code::ChecksumMissing, "has no SHA-256 to compare with");
        self.files_not_covered(model)
            .into_iter()
            .map(|file| missing(file).hint(hint.clone()))
            .collect()
    }

    pub fn files_not_covered<'m>(&self, model: &'m Model) -> Vec<&'m Path> {
        let is_covered = |own: &Option<_>| own.is_some() || self.joined.is_some();
        let mut covered = Vec::from_iter(self.per_file.iter().map(is_covered));
        let as_rebuilt = self.rebuilt.iter().flat_map(|rebuilt| rebuilt.covered_shards(model));
        for (shard, _) in model.shards.iter().zip(as_rebuilt).filter(|&(_, is_covered)| is_covered)
        {
            covered[shard.files.clone()].fill(true);
        }
        let not_covered = model.files.iter().zip(covered).filter(|&(_, is_covered)| !is_covered);
        not_covered.map(|(file, _)| &*file.path).collect()
    }
}

/// Whether the list is one of those that are found for the file without being named.
fn is_found_for(dirs: &DirCache<'_>, list: &Path, file: &Path) -> bool {
    let Ok(list) = dirs.fs.stat(list) else { return false };
    Checksums::listed_for(dirs, file).iter().any(|found| leads_to(dirs.fs, &found.origin, &list))
}

const ODD_NAME: &str = "fits into this set, but its name starts differently from the others";

impl Model {
    /// A fine-tuned model has the same headers as its base, so only a name or a checksum can tell
    /// whose shard a file is, if its name has a prefix that the others lack.
    ///
    /// One finding for each guessed file. It is a warning if the prefix is of a kind that browsers
    /// add, or if the file has a checksum under the set's own name. The caller must then hold the
    /// file against that checksum. For any other file it is an error.
    pub(crate) fn check_guessed_files(&self, checksums: &Checksums) -> Vec<Finding> {
        let files = self.files.iter().zip(&checksums.per_file);
        let mut findings = Vec::new();
        for (file, published) in files.filter(|(file, _)| self.guessed.contains(&file.path)) {
            let warning = Finding::about(&file.path, Code::ShardMisnamed, ODD_NAME).into_warning();
            // A job could begin only with a checksum that was under the right name.
            let voucher =
                published.as_ref().filter(|p| p.is_under_name_of_set || p.is_from_journal);
            findings.push(if let Some(published) = voucher {
                let origin = Escaped::path(&published.origin);
                warning.detail(format!("it must match this shard's checksum in {origin}"))
            } else if self.prefix_of(&file.path) == Some(NamePrefix::Generated) {
                warning
                    .detail("a browser or a downloader has probably added that prefix")
                    .hint("if it is from another model, do not use the output")
            } else {
                may_be_foreign(&file.path)
            });
        }
        findings
    }

    fn prefix_of(&self, file: &Path) -> Option<NamePrefix> {
        NamePrefix::of(shard_name_within(file)?.family.stem().strip_suffix(&self.stem()[..])?)
    }
}

fn may_be_foreign(file: &Path) -> Finding {
    Finding::about(file, Code::ShardForeign, ODD_NAME)
        .detail("it may be from another model, such as a fine-tuned one")
        .instead_of_download(phrase![
            "if it is from this model, remove the prefix from its name, or give the publisher's \
             checksums with ",
            Flag::Checksums,
            ". If not, download the missing shard"
        ])
}
