//! Decides what each local file should hold. Neither its header nor its length can be trusted.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::slice;

use super::fetcher::not_a_copy;
use super::files::{agrees_with, behind_links};
use super::header_damage::{FoundHeader, different_bytes, is_damaged_form_of};
use super::new_names::NewNames;
use crate::Error;
use crate::check::diff::key_differences;
use crate::checksums::{Checksums, Origin};
use crate::display::{Count, Escaped};
use crate::error::{IoContext, Result};
use crate::format::{Header, MAGIC, ReadError, SPLIT_COUNT, SPLIT_NO, SPLIT_TENSORS, Tensor};
use crate::model::edits::{EditPaths, EditRecord, Edits, KeyChange, SetRecord};
use crate::model::{Model, ModelKind, Shard};
use crate::plan::{KnownShard, Plan, ShardPlan, SourceModel, derived};
use crate::remedy::{Flag, phrase};
use crate::source::DirCache;
use crate::storage::{FileSystem, Joined, Source, SourceReader};

pub(crate) struct LocalLayout {
    pub plan: Plan,
    /// The records of the edits that the files keep.
    pub edits: Edits,
    /// The keys that damage has changed.
    pub damaged_keys: Vec<KeyChange>,
}

pub(crate) struct LayoutFinder<'a> {
    pub fs: &'a dyn FileSystem,
    pub dirs: &'a DirCache<'a>,
    pub source: &'a Model,
    pub source_checksums: &'a Checksums,
    pub local: &'a Model,
    /// Where each file of the local model is or should be.
    pub places: &'a [PathBuf],
    pub keep_keys: bool,
}

/// What is on the disk of one local shard.
struct LocalShard<'a> {
    paths: &'a [PathBuf],
    /// Its files, up to the first one that is missing.
    bytes: Joined<'a>,
    /// The length of all of its files that are there.
    len: u64,
    /// The length of each, if it is there.
    lens: Vec<Option<u64>>,
    header: Option<Header>,
}

impl<'a> LocalShard<'a> {
    /// `opened` is the header that the local model has for these files, if it could read one.
    fn read(fs: &'a dyn FileSystem, paths: &'a [PathBuf], opened: Option<&Header>) -> Result<Self> {
        let mut lens = Vec::new();
        for path in paths {
            lens.push(fs.target(path)?.map(|stat| stat.len));
        }
        let unbroken = paths.iter().zip(&lens).map_while(|(path, len)| Some((&**path, (*len)?)));
        let bytes = Joined::new(fs, unbroken.collect());
        // An interrupted repair hides the magic.
        let after_magic = SourceReader::starting_at(&bytes, bytes.len().min(MAGIC.len() as u64));
        let read = || Header::read(MAGIC.chain(after_magic), bytes.len());
        let header = match opened.cloned().map_or_else(read, Ok) {
            Err(ReadError::Io(error)) if error.kind() != ErrorKind::UnexpectedEof => {
                return Err(error).or_cannot("read", &paths[0]);
            }
            other => other.ok(),
        };
        Ok(Self { paths, bytes, len: lens.iter().flatten().sum(), lens, header })
    }

    /// Up to `len` bytes, with the magic in its place.
    fn start(&self, len: usize) -> Result<Vec<u8>> {
        let mut start = vec![0; self.bytes.len().min(len as u64) as usize];
        self.bytes.read_at(0, &mut start).or_cannot("read", &self.paths[0])?;
        start.iter_mut().zip(MAGIC).for_each(|(byte, magic)| *byte = magic);
        Ok(start)
    }

    /// Lower is closer. A right length counts most.
    fn distance_to(&self, prefix: &[u8], len: u64) -> Result<(bool, usize)> {
        Ok((self.len != len, different_bytes(&self.start(prefix.len())?, prefix).count()))
    }
}

impl LayoutFinder<'_> {
    /// `source` numbers the files of the finder's source.
    pub fn find(&self, source: &SourceModel<'_>) -> Result<LocalLayout> {
        let (places, model) = (self.places, self.source);
        let has_their_parts = model.kind == ModelKind::Parts && model.files.len() == places.len();
        let is_in_parts =
            self.local.kind == ModelKind::Parts || has_their_parts && self.local.shards.len() < 2;
        let groups = places.chunks(if is_in_parts { places.len() } else { 1 });
        let opened = self.opened_headers();
        let read = |paths| LocalShard::read(self.fs, paths, opened.get(paths).copied());
        let shards: Vec<_> = groups.map(read).collect::<Result<_>>()?;
        let mut edits = if is_in_parts { Edits::new() } else { self.edits(&shards)? };
        let names = &NewNames::of(model, &edits);
        let is_same_division = self.is_same_division(&shards, names);
        let derived = OnceCell::new();

        let (mut planned, mut damaged_keys) = (Vec::new(), Vec::new());
        for (index, shard) in shards.iter().enumerate() {
            let exact = is_same_division.then(|| &model.shards[index]);
            let mut expected = None;
            if let Some(record) = edits.get(&index) {
                expected = self.edited(&shards, index, record, exact, names)?;
            }
            if expected.is_none() {
                edits.remove(&index);
                expected = exact.map(ShardPlan::exact_copy);
            }
            let chosen = match &expected {
                Some(expected) if self.fits(shard, expected, names)? => Some(expected.clone()),
                _ => self.as_it_is(shard, index, shards.len(), names),
            };
            let chosen = match chosen {
                Some(chosen) => chosen,
                None => {
                    let all = derived.get_or_init(|| self.derive(&shards, names));
                    let forms = all.get(index).map_or(&[][..], Vec::as_slice);
                    self.closest(shard, forms, names)?
                        .ok_or_else(|| self.refusal(shard, index, names))?
                }
            };
            if let (Some(found), Ok(right)) =
                (&shard.header, Header::parse_shared(chosen.prefix.clone()))
            {
                damaged_keys.extend(key_differences(found.keys(), right.keys()));
            }
            let is_whole = shard.bytes.len() == chosen.len && !shard.lens.contains(&None);
            let files = if !is_in_parts {
                vec![(shard.paths[0].clone(), chosen.len)]
            } else if has_their_parts && chosen.len == model.shards[0].len && !is_whole {
                places.iter().cloned().zip(model.files.iter().map(|file| file.stat.len)).collect()
            } else {
                let found: Vec<_> = shard.lens.iter().map(|len| len.unwrap_or(0)).collect();
                let reason = "the lengths of its parts do not add up to the source's";
                let unclear = || self.other(&places[0], reason);
                derived::parts(places, &found, chosen.len).ok_or_else(unclear)?
            };
            planned.push((chosen, files));
        }
        let incomplete = || self.other(&self.local.label, "it does not have the same tensors");
        let plan = source.plan(planned).ok_or_else(incomplete)?;
        Ok(LocalLayout { plan, edits, damaged_keys })
    }

    /// The headers of the local shards that are one file each, so that no header is held twice.
    fn opened_headers(&self) -> HashMap<&[PathBuf], &Header> {
        let Model { shards, files, .. } = self.local;
        let shards = shards.iter().filter(|shard| shard.start == 0 && shard.files.len() == 1);
        shards
            .map(|shard| (slice::from_ref(&files[shard.files.start].path), &shard.header))
            .collect()
    }

    /// Whether the record of a local file's download has a checksum of the source.
    fn is_known_version(&self, path: &Path) -> bool {
        let file = self.local.files.iter().find(|file| file.path == path);
        let record = file.and_then(|file| Checksums::recorded_for(self.dirs, file));
        let mut ours = Vec::from_iter(record.map(|record| record.sha256));
        if let Ok(Some(origin)) = Origin::find(self.dirs, self.local) {
            let checksums = origin.record.files.iter().filter_map(|file| file.checksum);
            ours.extend(checksums.filter(|sum| sum.is_from_publisher).map(|sum| sum.sha256));
        }
        self.source_checksums.per_file.iter().flatten().any(|theirs| ours.contains(&theirs.sha256))
    }

    /// Whether each local shard is meant to have the tensors of the source's shard with its number.
    fn is_same_division(&self, shards: &[LocalShard<'_>], new_names: &NewNames) -> bool {
        let theirs = &self.source.shards;
        let has_other_tensors = |(index, ours): (usize, &LocalShard<'_>)| {
            let Some(header) = &ours.header else { return false };
            let translated = new_names.as_in_source(header);
            let names = |header| Header::tensors(header).map(|tensor| tensor.name());
            !names(&translated).eq(names(&theirs[index].header))
                && new_names.plan_for(self.source, header).is_some_and(|own| own.len == ours.len)
                && self.has_right_split_keys(header, index, shards.len())
        };
        shards.len() == theirs.len() && !shards.iter().enumerate().any(has_other_tensors)
    }

    /// Whether the shard has this header, or what damage has left of it.
    fn fits(&self, shard: &LocalShard<'_>, expected: &ShardPlan, names: &NewNames) -> Result<bool> {
        // The zeros after the header may differ, and an interrupted repair hides the magic.
        let header = Header::parse_shared(expected.prefix.clone()).ok();
        let right = header.as_ref().map_or(&expected.prefix[..], Header::as_bytes);
        if agrees_with(&shard.bytes, right, MAGIC.len()).or_cannot("read", &shard.paths[0])? {
            return Ok(true);
        }
        let Some(header) = header else { return Ok(false) };
        let has_own_keys =
            |own: &Header| self.keep_keys && names.plan_for(self.source, own).is_some();
        if shard.header.as_ref().is_some_and(has_own_keys) {
            return Ok(false);
        }
        let found = FoundHeader {
            bytes: &shard.start(expected.prefix.len())?,
            header: shard.header.as_ref(),
            has_expected_len: shard.len == expected.len,
            is_known_version: self.is_known_version(&shard.paths[0]),
        };
        Ok(is_damaged_form_of(&found, &header))
    }

    /// The shard keeps its own header, if that has the source's keys and some of its tensors.
    fn as_it_is(
        &self,
        shard: &LocalShard<'_>,
        index: usize,
        count: usize,
        names: &NewNames,
    ) -> Option<ShardPlan> {
        let header = shard.header.as_ref().filter(|header| self.agrees(header, index, count))?;
        let mut own = names.plan_for(self.source, header)?;
        // Some writers leave out the padding at the very end, and that is no damage.
        let end_of =
            |tensor: Tensor<'_>| Some(header.data_start() + tensor.offset() + tensor.byte_size()?);
        let last = header.tensors().filter(|t| t.element_count() > 0).max_by_key(Tensor::offset);
        let least_len = last.map_or(Some(header.as_bytes().len() as u64), end_of);
        if least_len.is_some_and(|least| (least..own.len).contains(&shard.len)) {
            own.len = shard.len;
        }
        Some(own)
    }

    fn agrees(&self, header: &Header, index: usize, count: usize) -> bool {
        let has_their_keys = self.keep_keys || self.key_changes(header, index).is_empty();
        header.encoding() == self.source.shards[0].header.encoding()
            && has_their_keys
            && self.has_right_split_keys(header, index, count)
    }

    /// A later shard may repeat keys of the model, but it need not.
    fn key_changes(&self, header: &Header, index: usize) -> Vec<KeyChange> {
        let mut changes = key_differences(header.keys(), self.source.keys());
        changes.retain(|change| index == 0 || change.old_value().is_some());
        changes
    }

    fn has_right_split_keys(&self, header: &Header, index: usize, count: usize) -> bool {
        let value = |key| header.get(key).and_then(|value| value.as_u64());
        let total = self.source.tensor_count();
        value(SPLIT_NO).unwrap_or(0) == index as u64
            && value(SPLIT_COUNT).unwrap_or(0).max(1) == count as u64
            && value(SPLIT_TENSORS).is_none_or(|declared| declared == total)
    }

    /// The user's edits of each shard, unless it has been downloaded again since them.
    fn edits(&self, shards: &[LocalShard<'_>]) -> Result<Edits> {
        let undo = EditPaths::of(&behind_links(self.fs, &shards[0].paths[0])).undo;
        let mut edits = Edits::new();
        for (index, record) in SetRecord::read(self.fs, &undo)?.iter().flat_map(SetRecord::records)
        {
            let Some(shard) = shards.get(index) else { continue };
            let (prefix, original) = (record.bytes_of(&record.after), record.original_prefix());
            let is_closer_to_original = shard
                .distance_to(&record.original, record.file_len(&original))?
                < shard.distance_to(&prefix, record.file_len(&record.after))?;
            let is_edit = |edited: Header| record.changes_only_keys_and_names(&edited);
            if !is_closer_to_original && Header::parse_shared(prefix).is_ok_and(is_edit) {
                edits.insert(index, record.clone());
            }
        }
        Ok(edits)
    }

    /// The shard with this index, with its edits. `theirs` is the shard of the source with its tensors.
    fn edited(
        &self,
        shards: &[LocalShard<'_>],
        index: usize,
        record: &EditRecord,
        theirs: Option<&Shard>,
        names: &NewNames,
    ) -> Result<Option<ShardPlan>> {
        let (shard, prefix) = (&shards[index], record.bytes_of(&record.after));
        let (Ok(edited), Some(original)) =
            (Header::parse_shared(prefix.clone()), record.original_header())
        else {
            return Ok(None);
        };
        // The source may be a copy of the edited file.
        let is_ours = |theirs: &&Shard| {
            [&original, &edited].iter().any(|own| own.as_bytes() == theirs.header.as_bytes())
        };
        if let Some(theirs) = theirs.filter(is_ours) {
            let exact = ShardPlan::exact_copy(theirs);
            Ok(Some(exact.with_other_prefix(theirs.data_start().min(theirs.len), prefix)))
        } else if [&original, &edited].iter().any(|own| self.agrees(own, index, shards.len())) {
            Ok(names.plan_for(self.source, &edited))
        } else if shard.header.as_ref().is_some_and(|own| own.as_bytes() == edited.as_bytes()) {
            Err(self.other_header(&shard.paths[0], &original, index))
        } else {
            Ok(None)
        }
    }

    /// For each local shard, the forms that a merge or a split can have given it.
    fn derive(&self, shards: &[LocalShard<'_>], names: &NewNames) -> Vec<Vec<ShardPlan>> {
        if shards.len() == 1 {
            let merged = [false, true].map(|keeps| derived::merged(self.source, keeps));
            return vec![merged.into_iter().flatten().collect()];
        }
        let translated = |shard: &LocalShard<'_>| Some(names.as_in_source(shard.header.as_ref()?));
        let headers = Vec::from_iter(shards.iter().map(translated));
        let known = shards.iter().enumerate().map(|(index, shard)| match &headers[index] {
            Some(header)
                if self.has_right_split_keys(header, index, shards.len())
                    && ShardPlan::by_names(self.source, header).is_some() =>
            {
                KnownShard::Header(header)
            }
            _ if shard.len > 0 => KnownShard::Length(shard.len),
            _ => KnownShard::Nothing,
        });
        let forms = derived::resharded(self.source, &Vec::from_iter(known));
        forms.into_iter().map(Vec::from_iter).collect()
    }

    fn closest(
        &self,
        shard: &LocalShard<'_>,
        forms: &[ShardPlan],
        names: &NewNames,
    ) -> Result<Option<ShardPlan>> {
        let mut fitting = Vec::new();
        for form in forms {
            if self.fits(shard, form, names)? {
                fitting.push((shard.distance_to(&form.prefix, form.len)?, form));
            }
        }
        Ok(fitting.into_iter().min_by_key(|(distance, _)| *distance).map(|(_, form)| form.clone()))
    }

    fn refusal(&self, shard: &LocalShard<'_>, index: usize, names: &NewNames) -> Error {
        if let Some(header) = &shard.header {
            return self.other_header(&shard.paths[0], &names.as_in_source(header), index);
        }
        if shard.len == 0 {
            return self
                .other(&self.local.label, "the shards that are there do not fit the source");
        }
        let reason = "its header cannot be read, and the other shards do not show what it was";
        self.other(&shard.paths[0], reason)
    }

    fn other(&self, path: &Path, reason: &str) -> Error {
        not_a_copy(path, self.source, reason.into()).into()
    }

    fn other_header(&self, path: &Path, header: &Header, index: usize) -> Error {
        const MOST_NAMES: usize = 5;
        let model = self.source;
        let differs = |ours: &Tensor<'_>| {
            !model.tensor(ours.name()).is_some_and(|theirs| theirs.entry.describes_same(ours))
        };
        if let Some(first) = header.tensors().find(differs) {
            let count = Count::from(header.tensors().filter(differs).count()).of("tensor");
            let name = Escaped::name(first.name());
            let reason =
                format!("it differs in the name, type or shape of {count}, such as {name}");
            return self.other(path, &reason);
        }
        let changes = self.key_changes(header, index);
        if changes.is_empty() {
            return self.other(path, "it has other tensors than its place in the set calls for");
        }
        let mut names: Vec<_> =
            changes.iter().take(MOST_NAMES).map(|c| Escaped::name(c.name()).to_string()).collect();
        if let more @ 1.. = changes.len() - names.len() {
            names.push(format!("and {}", Count::from(more).of("more key")));
        }
        let problem = not_a_copy(path, model, format!("these keys differ: {}", names.join(", ")));
        problem
            .detail(phrase![
                "if you changed them yourself, add ",
                Flag::KeepKeys,
                " to repair only the tensors"
            ])
            .into()
    }
}
