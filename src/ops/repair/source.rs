//! Opens the source of a repair or an update.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use crate::checksums::{Checksums, GivenList, Published};
use crate::display::Escaped;
use crate::engine::{OriginSource, PublishedFile};
use crate::error::Result;
use crate::model::{Model, ModelKind};
use crate::ops::choose;
use crate::plan::{Digest, Digester, SourceModel};
use crate::record::{ChangedTensors, Choices, RepairRequest};
use crate::remedy::{Flag, phrase};
use crate::source::{DirCache, MemberName, Overlay, Pin, fetch_headers, without_secrets};
use crate::storage::{FileKind, FileSystem, is_address};
use crate::{Code, Error, Finding};

pub(in crate::ops) struct OpenSource {
    pub model: Model,
    pub checksums: Checksums,
    pub has_given_list: bool,
    /// Whether the origin record of a model that is to be repaired has the checksums of this source.
    pub is_recorded_version: bool,
    /// What that record says of tensors that the user has changed.
    pub local_changes: Option<ChangedTensors>,
    /// The argument, without any login or query.
    pub shown: PathBuf,
    pub commit: Option<String>,
    pub warnings: Vec<Finding>,
}

/// Which model an address is to mean.
#[derive(Clone, Copy)]
pub(super) struct Wanted<'a> {
    /// The name that it would have as one file. This chooses among several.
    pub name: &'a OsStr,
    pub pins: &'a [Pin],
}

impl OpenSource {
    /// The name of the `local` model chooses among several. An `earlier` job goes on with the commit
    /// that it began with.
    pub fn open(
        fs: &Overlay<'_>,
        argument: &Path,
        list: Option<&Path>,
        local: &Model,
        earlier: Option<&RepairRequest>,
    ) -> Result<Self> {
        let shown = without_secrets(argument);
        let pinned = earlier.filter(|job| job.source == shown && !job.commit.is_empty());
        let pin = |job: &RepairRequest| Pin {
            first_file: job.first_file.clone(),
            commit: job.commit.clone(),
        };
        let pins = Vec::from_iter(pinned.map(pin));
        let wanted = Wanted { name: &local.merged_name, pins: &pins };
        Self::open_wanted(fs, argument, wanted, list, local, earlier)
    }

    pub(super) fn open_wanted(
        fs: &Overlay<'_>,
        argument: &Path,
        wanted: Wanted<'_>,
        list: Option<&Path>,
        local: &Model,
        earlier: Option<&RepairRequest>,
    ) -> Result<Self> {
        fs.fetch_frugally();
        let shown = without_secrets(argument);
        let open = |path: &Path| choose::open_pinned(fs, &[path.to_owned()], wanted.pins);
        let (model, warnings, commit) = match open(argument) {
            Err(error) if error.code() == Code::AmbiguousModel => {
                let folder = error.principal().file.clone().unwrap_or(argument.into());
                let mut found = Vec::new();
                find_namesakes(fs, &folder, wanted.name, DEEPEST, &mut found);
                let [only] = &found[..] else { return Err(error) };
                open(only)?
            }
            other => other?,
        };
        let source = Self::of_model(fs, (model, warnings), (shown, commit), list, earlier)?;
        for file in &source.model.files {
            if let Some(same) = local.files.iter().find(|own| own.stat.is_same_file(&file.stat)) {
                let predicate = format!("is the same file as {}", Escaped::path(&file.path));
                let problem = Finding::about(&same.path, Code::SameFile, predicate);
                return Err(problem
                    .hint(phrase!["give another copy of the model after ", Flag::From])
                    .into());
            }
        }
        Ok(source)
    }

    /// The model that has these files, which the address has been resolved to at this commit.
    pub fn of_mounted(
        fs: &Overlay<'_>,
        files: &[PathBuf],
        (address, commit): (&Path, Option<String>),
        list: Option<&Path>,
        earlier: Option<&RepairRequest>,
    ) -> Result<Self> {
        if is_address(address) {
            fetch_headers(fs, files)?;
        }
        let opened =
            choose::open_mounted(fs, if is_address(address) { &files[..1] } else { files })?;
        Self::of_model(fs, opened, (without_secrets(address), commit), list, earlier)
    }

    fn of_model(
        fs: &Overlay<'_>,
        (model, warnings): (Model, Vec<Finding>),
        (shown, commit): (PathBuf, Option<String>),
        list: Option<&Path>,
        earlier: Option<&RepairRequest>,
    ) -> Result<Self> {
        let errors = model.findings.iter().filter(|finding| finding.is_error());
        let unusable =
            |finding: &Finding| finding.clone().detail("the source must be a whole model");
        Error::unless_empty(errors.map(unusable).collect())?;
        let list = list.map(|path| GivenList::read(fs, path)).transpose()?;
        let mut checksums = Checksums::find(&DirCache::new(fs), &model, list.as_ref());
        let (errors, more): (_, Vec<_>) = checksums.findings.drain(..).partition(Finding::is_error);
        Error::unless_empty(errors)?;
        let mut has_given_list = list.is_some();
        if let Some(earlier) = earlier.filter(|_| !has_given_list) {
            has_given_list = recall_checksums(earlier, &shown, &mut checksums);
        }
        let warnings = [warnings, more].concat();
        Ok(Self {
            model,
            checksums,
            has_given_list,
            is_recorded_version: false,
            local_changes: None,
            shown,
            commit,
            warnings,
        })
    }

    /// The published files, each with the checksum that it has to match.
    pub fn published_files(&self, source: &SourceModel<'_>) -> Vec<PublishedFile<'_>> {
        let Self { model, checksums, .. } = self;
        // A checksum from before an edit of the source is about another header than the source has now.
        let is_outdated = |index: usize, sum: &Published| {
            model.edits_of(index).is_some_and(|edits| {
                sum.is_from_publisher || *edits.first_seen(&sum.sha256) != edits.after
            })
        };
        let is_usable =
            |index: usize, sum: &Published| !sum.may_be_git_id && !is_outdated(index, sum);
        let of_file =
            |index: usize| checksums.per_file[index].clone().filter(|sum| is_usable(index, sum));
        let published = |path, range, checksum: Option<Published>| {
            let is_trusted =
                checksum.as_ref().is_some_and(|sum| sum.is_from_publisher || self.has_given_list);
            let (is_known_version, evidence) = (self.is_recorded_version, None);
            PublishedFile { path, range, checksum, is_trusted, is_known_version, evidence }
        };
        let mut files = Vec::new();
        for shard in &model.shards {
            let mut start = source.start_of(shard);
            let has_own_checksums = shard.files.clone().all(|index| of_file(index).is_some());
            if model.kind == ModelKind::Parts && !has_own_checksums {
                let whole = start..start + shard.len;
                files.push(published(&model.label, whole, checksums.joined.clone()));
                continue;
            }
            for index in shard.files.clone() {
                let file = &model.files[index];
                files.push(published(&file.path, start..start + file.stat.len, of_file(index)));
                start += file.stat.len;
            }
        }
        files
    }

    pub fn origin(&self) -> OriginSource<'_> {
        let Self { model, checksums, shown, commit, .. } = self;
        OriginSource { model, checksums, address: shown, commit: commit.as_deref() }
    }

    /// The first record of a journal for this source.
    pub fn request(&self, mut choices: Choices) -> RepairRequest {
        if self.has_given_list {
            let all = self.checksums.per_file.iter().chain([&self.checksums.joined]);
            choices.checksums = all.map(|known| Some(known.as_ref()?.sha256)).collect();
        }
        RepairRequest {
            choices,
            source: self.shown.clone(),
            first_file: self.model.files[0].path.clone(),
            commit: self.commit.clone().unwrap_or_default(),
            identity: self.identity(true),
            replacement: None,
            download: None,
        }
    }

    /// Unless it `uses_checksums`, this is what a run had that knew none.
    pub fn identity(&self, uses_checksums: bool) -> Digest {
        let mut digester = Digester::new();
        self.model.shards.iter().for_each(|shard| digester.write(shard.header.as_bytes()));
        for (file, checksum) in self.model.files.iter().zip(&self.checksums.per_file) {
            digester.write(&file.stat.len.to_le_bytes());
            match checksum.as_ref().or(self.checksums.joined.as_ref()).filter(|_| uses_checksums) {
                Some(checksum) => digester.write(&checksum.sha256),
                None => digester.write(&file.stat.changed.to_le_bytes()),
            }
        }
        digester.finish_128()
    }
}

/// Gives the source the checksums that the user gave when the job began. Returns whether there were any.
fn recall_checksums(earlier: &RepairRequest, source: &Path, checksums: &mut Checksums) -> bool {
    let stored = &earlier.choices.checksums;
    if earlier.source != source || stored.len() != checksums.per_file.len() + 1 {
        return false;
    }
    let origin = Path::new("the list that this job began with");
    for (known, stored) in checksums.per_file.iter_mut().chain([&mut checksums.joined]).zip(stored)
    {
        if let Some(sha256) = *stored
            && known.as_ref().is_none_or(|known| known.sha256 != sha256)
        {
            *known = Some(Published::new(sha256, origin));
        }
    }
    true
}

/// Publishers give each quantization a folder, and sometimes a folder above that.
const DEEPEST: usize = 2;

/// Adds the first file of each model with this name. Whatever cannot be read just adds none.
fn find_namesakes(
    fs: &dyn FileSystem,
    folder: &Path,
    name: &OsStr,
    depth: usize,
    found: &mut Vec<PathBuf>,
) {
    let entries = fs.list(folder).unwrap_or_default().into_iter().map(|entry| folder.join(entry));
    let is_folder = |path: &PathBuf| fs.stat(path).is_ok_and(|stat| stat.kind == FileKind::Folder);
    let (folders, files): (Vec<_>, Vec<_>) = entries.partition(is_folder);
    let whole_name = |path: &Path| match MemberName::of(path) {
        Some(member) => Some(member.family.merged_name()),
        None => path.file_name().map(OsStr::to_owned),
    };
    found.extend(files.into_iter().find(|path| whole_name(path).as_deref() == Some(name)));
    for inner in folders.iter().filter(|_| depth > 0) {
        find_namesakes(fs, inner, name, depth - 1, found);
    }
}
