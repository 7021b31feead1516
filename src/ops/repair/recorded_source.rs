//! The source that a model's origin record names, for a repair or an update that is given none.

use std::path::{Path, PathBuf};

use super::source::{OpenSource, Wanted};
use crate::checksums::{Origin, first_file_of_origin, lasting_address};
use crate::discover::Discovery;
use crate::display::Escaped;
use crate::engine::{PublishedFile, has_header_after};
use crate::error::Result;
use crate::model::Model;
use crate::record::{ChangedTensors, OriginFile, OriginRecord, OwnFile};
use crate::remedy::{Flag, Invocation, phrase};
use crate::source::{DirCache, MemberName, Overlay, Pin};
use crate::storage::{FileKind, FileSystem, folder_of};
use crate::{Code, Error, Finding};

/// Which version of the published model is wanted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Version {
    Recorded,
    Newest,
}

pub(super) struct RecordedSource {
    /// The record's own file.
    pub path: PathBuf,
    record: OriginRecord,
    version: Version,
}

impl RecordedSource {
    /// It fails with a warning if the model has a record that cannot be used, or is of another model.
    pub fn of(
        fs: &dyn FileSystem,
        local: &Model,
        version: Version,
    ) -> Result<Option<Self>, Finding> {
        let dirs = &DirCache::new(fs);
        let found = if local.files.is_empty() {
            Origin::named_after(dirs, &local.label)?
        } else {
            Origin::find(dirs, local)?.map(|origin| (origin.path, origin.record))
        };
        Ok(found.map(|(path, record)| Self { path, record, version }))
    }

    /// The record may have come with someone's folder, so a local path in it does not count.
    pub fn address(&self) -> Option<PathBuf> {
        lasting_address(self.record.address.as_deref()?)
    }

    /// Only a copy of such a model can repair it.
    pub fn changed_tensors(&self) -> Option<&ChangedTensors> {
        self.record.changed_tensors.as_ref()
    }

    fn first_file(&self) -> Option<PathBuf> {
        lasting_address(&self.record.files[0].path)
    }

    /// There must be an [`address`](Self::address).
    pub fn open(&self, fs: &Overlay<'_>, list: Option<&Path>, local: &Model) -> Result<OpenSource> {
        let address = self.address().expect("the caller has asked for the address");
        let first = self.first_file().unwrap_or_else(|| address.clone());
        let name = MemberName::of(&first).map(|member| member.family.merged_name());
        let name = name.unwrap_or_else(|| first.file_name().unwrap_or_default().into());
        let commit = self.record.commit.clone().filter(|commit| {
            self.version == Version::Recorded && commit.bytes().all(|c| c.is_ascii_hexdigit())
        });
        let pins = Vec::from_iter(commit.map(|commit| Pin { first_file: first.clone(), commit }));
        let wanted = Wanted { name: &name, pins: &pins };
        let open = |address: &Path| OpenSource::open_wanted(fs, address, wanted, list, local, None);

        let is_gone = |error: &Error| matches!(error.code(), Code::NoSuchPath | Code::NoModel);
        let mut outcome = open(&first);
        // A new version may have another number of shards, and so other names.
        if self.version == Version::Newest && outcome.as_ref().is_err_and(is_gone) {
            let in_folder = || open(folder_of(&first)).ok().filter(|s| s.model.merged_name == name);
            let as_named = || if address == first { None } else { open(&address).ok() };
            outcome = as_named().or_else(in_folder).map_or(outcome, Ok);
        }
        let from = format!("the address is from {}", Escaped::path(&self.path));
        let explain = |problem: Finding| match problem.code {
            Code::NoSuchPath | Code::NoModel => problem
                .detail(from.clone())
                .hint(phrase!["if the model has moved, give its new address with ", Flag::From]),
            _ => problem.detail(from.clone()),
        };
        let source = outcome.map_err(|error| error.map(explain))?;
        let has_published_files = self.first_file().is_some();
        if self.version == Version::Recorded && has_published_files && !self.is_divided_as(&source)
        {
            return Err(self.other_version(local, &source));
        }
        Ok(source)
    }

    /// Whether the model was made from files with the checksums that the source has now.
    pub fn has_checksums_of(&self, published: &[PublishedFile<'_>]) -> bool {
        let agrees = |(ours, theirs): (&OriginFile, &PublishedFile<'_>)| {
            let pair = ours.checksum.zip(theirs.checksum.as_ref());
            pair.is_some_and(|(ours, theirs)| ours.sha256 == theirs.sha256)
        };
        let files = &self.record.files;
        files.len() == published.len() && files.iter().zip(published).all(agrees)
    }

    /// Whether the source has as many files as were recorded, of the same lengths.
    fn is_divided_as(&self, source: &OpenSource) -> bool {
        let (files, model) = (&self.record.files, &source.model);
        let lens = || files.iter().map(|file| file.len);
        lens().eq(model.files.iter().map(|file| file.stat.len))
            || lens().eq(model.shards.iter().map(|shard| shard.len))
    }

    /// Fails if the source of a repair is another version than the recorded one. A source without
    /// checksums gets those of the record.
    pub fn check_version(&self, local: &Model, source: &mut OpenSource) -> Result<()> {
        source.local_changes = self.record.changed_tensors.clone();
        // A copy of the edited model may be as long as the published one.
        let is_edited_copy =
            local.edits.iter().any(|(&index, edits)| has_header_after(&source.model, index, edits));
        let is_comparable = self.version == Version::Recorded
            && !source.has_given_list
            && !is_edited_copy
            && !self.record.is_after_surgery()
            && !source.model.is_edited()
            && self.is_divided_as(source);
        if !is_comparable {
            return Ok(());
        }
        let (files, checksums) = (&self.record.files, &mut source.checksums);
        let theirs = if files.len() == checksums.per_file.len() {
            &mut checksums.per_file[..]
        } else {
            std::slice::from_mut(&mut checksums.joined)
        };
        let (mut is_other_version, mut matched) = (false, 0);
        for (OriginFile { checksum, .. }, theirs) in files.iter().zip(theirs) {
            let Some(ours) = checksum.filter(|ours| !ours.may_be_git_id) else { continue };
            match theirs {
                None => *theirs = Some(ours.stored_in(&self.path)),
                // A list may have been made from a download that was damaged already.
                Some(theirs) if ours.is_from_publisher && !theirs.may_be_git_id => {
                    is_other_version |= theirs.sha256 != ours.sha256;
                }
                Some(_) => {}
            }
            matched += usize::from(ours.is_from_publisher);
        }
        if is_other_version {
            return Err(self.other_version(local, source));
        }
        source.is_recorded_version = matched == files.len();
        Ok(())
    }

    fn other_version(&self, local: &Model, source: &OpenSource) -> Error {
        let predicate = format!("is not the version that {} records", Escaped::path(&self.path));
        let update =
            Invocation::new("update", [&*local.label]).path(Flag::From, Some(&source.shown));
        Finding::about(&source.model.label, Code::ModelsDiffer, predicate)
            .detail("nothing was changed")
            .command("if it is a newer version, and you want that:", update)
            .hint(phrase!["to keep your version, give another copy of it with ", Flag::From])
            .into()
    }
}

/// Where the files should be of a model that has only its record left. The argument is one of those
/// files, or their folder.
pub(super) fn places_of_lost_model(fs: &dyn FileSystem, argument: &Path) -> Option<Vec<PathBuf>> {
    let (dirs, mut file) = (&DirCache::new(fs), argument.to_owned());
    if fs.stat(argument).is_ok_and(|stat| stat.kind == FileKind::Folder) {
        // The user may only have renamed it.
        if !Discovery::of(fs, &[argument.into()]).candidates.is_empty() {
            return None;
        }
        let names = dirs.names_in(argument);
        let mut records =
            names.iter().filter(|n| OwnFile::named(n.as_ref()) == Some(OwnFile::Origin));
        let (Some(only), None) = (records.next(), records.next()) else { return None };
        file = first_file_of_origin(&argument.join(only));
    }
    let (path, record) = Origin::named_after(dirs, &file).ok()??;
    let first = first_file_of_origin(&path);
    let count = if record.recipes.is_empty() { record.files.len() } else { record.shards.len() };
    let places = match MemberName::of(&first) {
        Some(name) => (name.index..name.index.saturating_add(count as u64))
            .map(|index| first.with_file_name(name.sibling(index)))
            .collect(),
        None if count == 1 => vec![first],
        None => return None,
    };
    Some(places).filter(|places| places.iter().all(|place| fs.stat_link(place).is_err()))
}
