//! Finds and reads the origin record of a model.

use std::collections::HashSet;
use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use super::likeness::{HeaderState, Likeness, Outline, header_digest};
use crate::discover::member_name;
use crate::display::{Escaped, Size};
use crate::model::Model;
use crate::record::{LONGEST_ORIGIN, OriginFault, OriginRecord, OwnFile, signature};
use crate::source::{DirCache, MemberName, without_secrets};
use crate::storage::{
    Capabilities, FileKind, FileSystem, OLLAMA_SCHEME, folder_of, has_scheme, if_exists,
    is_address, name_from_bytes,
};
use crate::{Code, Finding};

/// The origin record of a model.
pub(crate) struct Origin {
    pub path: PathBuf,
    pub record: OriginRecord,
    pub headers: HeaderState,
}

/// The address as a record may hold it: on a server, and without a login or a query. It is `None` for
/// anything on this machine, which a record from someone's folder must not make us read.
pub(crate) fn lasting_address(path: &Path) -> Option<PathBuf> {
    let address = without_secrets(path);
    let text = address.to_str()?.replace(std::path::MAIN_SEPARATOR, "/");
    (is_address(&address) && !has_scheme(&address, OLLAMA_SCHEME)).then(|| text.into())
}

/// `None` if there is no such file.
pub(crate) fn read_origin(
    fs: &dyn FileSystem,
    path: &Path,
) -> io::Result<Option<Result<OriginRecord, OriginFault>>> {
    let stat = match if_exists(fs.stat_link(path)) {
        // The model's own name may leave no room for a suffix.
        Err(error) if error.kind() == ErrorKind::InvalidFilename => None,
        other => other?,
    };
    let Some(stat) = stat else { return Ok(None) };
    let signature_len = signature::ORIGIN.len() as u64;
    if stat.kind != FileKind::File || fs.read_start(path, signature_len)? != signature::ORIGIN {
        return Ok(Some(Err(OriginFault::Foreign)));
    }
    if stat.len > LONGEST_ORIGIN {
        return Ok(Some(Err(OriginFault::TooLong)));
    }
    Ok(Some(OriginRecord::decode(&fs.read_start(path, LONGEST_ORIGIN)?)))
}

impl Origin {
    /// It fails with a warning if the model has a record that cannot be used, or is of another model.
    /// Only a failing disk causes an error.
    pub fn find(dirs: &DirCache<'_>, model: &Model) -> Result<Option<Self>, Finding> {
        let Some(first) = model.files.first() else { return Ok(None) };
        let outline = || Outline::of(model);
        let likeness = |outline: &Outline, record: &OriginRecord| {
            outline.likeness_on_disk(dirs.fs, model, record)
        };
        Self::find_with(dirs, &first.path, outline, likeness)
    }

    /// The same for a model that need not exist any more. `file` is the first of its files.
    pub fn find_with(
        dirs: &DirCache<'_>,
        file: &Path,
        outline: impl FnOnce() -> Outline,
        likeness: impl Fn(&Outline, &OriginRecord) -> Likeness,
    ) -> Result<Option<Self>, Finding> {
        if !Capabilities::of(file).has_neighbours {
            return Ok(None);
        }
        let named = Self::named_after(dirs, file);
        let folder =
            dirs.absolute(file).map_or(folder_of(file).into(), |f| folder_of(&f).to_owned());
        let orphans = dirs.remember(&folder, || Orphans::in_folder(dirs, &folder));
        if orphans.0.is_empty() && !matches!(named, Ok(Some(_))) {
            return named.map(|_| None);
        }
        let outline = outline();
        let accept = |path, record| Self { headers: outline.header_state(&record), path, record };
        let otherwise = match named {
            Ok(Some((path, record))) if likeness(&outline, &record) != Likeness::Another => {
                return Ok(Some(accept(path, record)));
            }
            Ok(Some((path, _))) => Err(of_another_model(&path, file)),
            other => other.map(|_| None),
        };
        // The user may have renamed the model, and not its record.
        let headers =
            outline.shard(0).map(|first| &first.header).into_iter().chain(outline.unedited());
        let digests = Vec::from_iter(headers.map(header_digest));
        // Without its undo file, an edited copy of a published file could only fail its checksum.
        let can_match = |record: &OriginRecord| {
            outline.unedited().is_some()
                || !record.recipes.is_empty()
                || outline.header_state(record) != HeaderState::Edited
        };
        for (name, known) in &orphans.0 {
            let path = file.with_file_name(name);
            if known.iter().any(|digest| digests.contains(digest))
                && let Some(Some(Ok(record))) = dirs.optional(&path, read_origin(dirs.fs, &path))
                && likeness(&outline, &record) == Likeness::Same
                && can_match(&record)
            {
                return Ok(Some(accept(path, record)));
            }
        }
        otherwise
    }

    /// The record that is named after this file or after the first of its set, whatever it is about.
    pub fn named_after(
        dirs: &DirCache<'_>,
        file: &Path,
    ) -> Result<Option<(PathBuf, OriginRecord)>, Finding> {
        let mut names = vec![file.to_owned()];
        if dirs
            .optional(file, dirs.fs.stat_link(file))
            .is_some_and(|stat| stat.kind == FileKind::Symlink)
        {
            names.extend(dirs.hops(file));
        }
        for name in names {
            // Parts count from 0 or from 1.
            let firsts = member_name(&name).map(|own| [0, 1].map(|index| own.sibling(index)));
            let firsts = firsts.into_iter().flatten().map(|first| name.with_file_name(first));
            for path in [name.clone()].into_iter().chain(firsts).map(|f| origin_path(&f)) {
                match read_origin(dirs.fs, &path) {
                    Ok(None | Some(Err(OriginFault::Foreign))) => {}
                    Ok(Some(Ok(record))) => return Ok(Some((path, record))),
                    Ok(Some(Err(fault))) => return Err(unusable(&path, fault)),
                    Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                        let warning = Finding::io("read", &path, &error).into_warning();
                        return Err(warning.detail(NOT_USED));
                    }
                    Err(error) => return Err(Finding::io("read", &path, &error)),
                }
            }
        }
        Ok(None)
    }
}

/// The records in a folder that no file is left for. Each has its name, and the digests of the first
/// headers that it knows.
struct Orphans(Vec<(OsString, Vec<u128>)>);

impl Orphans {
    fn in_folder(dirs: &DirCache<'_>, folder: &Path) -> Self {
        let names = dirs.names_in(folder);
        let paths = names.iter().map(|name| folder.join(name));
        let mut records: Vec<_> =
            paths.filter(|path| OwnFile::named(path) == Some(OwnFile::Origin)).collect();
        records.retain(|record| !dirs.has_name(&first_file_of_origin(record)));
        if !records.is_empty() {
            let merged_name = |path: &Path| Some(MemberName::of(path)?.family.merged_name());
            let sets: HashSet<_> = names.iter().filter_map(|n| merged_name(n.as_ref())).collect();
            records.retain(|record| {
                merged_name(&first_file_of_origin(record)).is_none_or(|set| !sets.contains(&set))
            });
        }
        let with_digests = |path: PathBuf| {
            let record = dirs.optional(&path, read_origin(dirs.fs, &path))??.ok()?;
            let digests = [vec![record.shards[0].header], record.edited_headers].concat();
            Some((path.file_name()?.to_owned(), digests))
        };
        Self(records.into_iter().filter_map(with_digests).collect())
    }
}

const NOT_USED: &str = "its checksums and its address are not used";

fn unusable(path: &Path, fault: OriginFault) -> Finding {
    let (predicate, hint) = match fault {
        OriginFault::FromLaterVersion => {
            ("was written by a later version of gguf".into(), "update gguf")
        }
        OriginFault::TooLong => {
            (format!("is too long for an origin record: over {}", Size(LONGEST_ORIGIN)), DELETE_IT)
        }
        OriginFault::Damaged | OriginFault::Foreign => ("is damaged".into(), DELETE_IT),
    };
    Finding::about(path, Code::BadChecksumList, predicate)
        .detail(NOT_USED)
        .hint(hint)
        .into_warning()
}

const DELETE_IT: &str = "put another copy of this file here, or delete it";

pub(super) fn of_another_model(path: &Path, file: &Path) -> Finding {
    let name = Escaped::path(file.file_name().unwrap_or_default());
    Finding::about(path, Code::BadChecksumList, "is the record of another model")
        .detail(format!("{name} is not the file that it was written for"))
        .detail(NOT_USED)
        .hint("if you replaced the model, delete this record")
        .into_warning()
}

/// Where the record of the model with this first file is. That of a set is hidden, because people name
/// its files by patterns such as `X-00001-*` and `X.gguf.part*`, and those must not match the record.
pub(crate) fn origin_path(first: &Path) -> PathBuf {
    let mut name = OsString::from(if MemberName::of(first).is_some() { "." } else { "" });
    name.push(first.file_name().unwrap_or_default());
    OwnFile::Origin.of(&first.with_file_name(name))
}

/// The reverse of [`origin_path`].
pub(crate) fn first_file_of_origin(record: &Path) -> PathBuf {
    let first = record.with_extension("");
    let name = first.file_name().unwrap_or_default().as_encoded_bytes();
    let visible = name.strip_prefix(b".").map(|name| first.with_file_name(name_from_bytes(name)));
    visible.filter(|visible| MemberName::of(visible).is_some()).unwrap_or(first)
}
