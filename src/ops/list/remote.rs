//! Describes the models on a server with few requests.
//!
//! The first header of every model is read. The parameters of a set are in the tables of all its
//! shards, and in a large repository those are read for only one quantization of each model.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use super::facts::{Lister, hash_of, kind_by_name, map_each, parameters_in};
use super::headers::HeaderReader;
use super::report::{ListedKind, ListedModel};
use crate::display::{Count, ranges};
use crate::format::{DataEnd, Header, SplitKeys};
use crate::progress::stop_if_cancelled;
use crate::source::{MemberName, NameStyle, adapt_to_server, store_of};
use crate::storage::FileSystem;
use crate::{Code, Finding};

const FILES_AT_ONCE: usize = 8;
/// If a listing has no more later shards than this, all their tables are read.
const MOST_TABLES: usize = 32;

/// One row for each set of mounted files, in the same order. The rows have no names yet.
pub(super) fn describe(lister: Lister<'_>, sets: &[Vec<PathBuf>]) -> Vec<ListedModel> {
    let reader = SetReader { lister, headers: HeaderReader::new(lister.fs) };
    let (mut models, firsts): (Vec<_>, Vec<_>) =
        map_each(FILES_AT_ONCE, sets, |files| reader.read_first(files)).into_iter().unzip();

    let mut open: Vec<(usize, &FirstShard)> = (firsts.iter().enumerate())
        .filter_map(|(index, first)| Some((index, first.as_ref()?)))
        .collect();
    open.sort_by_key(|&(index, _)| sets[index].len());
    let reads_all =
        open.iter().map(|&(index, _)| sets[index].len() - 1).sum::<usize>() <= MOST_TABLES;
    let mut counted = Vec::<(&FirstShard, u64)>::new();
    for (index, first) in open {
        let model = &mut models[index];
        let relative = counted.iter().find(|(other, _)| !reads_all && first.has_shape_of(other));
        if let Some(&(_, parameters)) = relative {
            model.set_weights(parameters, model.bytes.saturating_sub(first.data_start));
            model.is_derived = true;
            continue;
        }
        match reader.add_later_tables(first.table, &sets[index][1..]) {
            Ok(all) => {
                model.set_weights(all.parameters, all.data_bytes);
                counted.push((first, all.parameters));
            }
            Err(problem) => model.problem = Some(problem),
        }
    }
    models.iter_mut().filter_map(|model| model.problem.as_mut()).for_each(adapt_to_server);
    models
}

struct SetReader<'a> {
    lister: Lister<'a>,
    headers: HeaderReader<'a>,
}

impl SetReader<'_> {
    fn len_of(&self, file: &Path) -> u64 {
        self.lister.fs.stat(file).map_or(0, |stat| stat.len)
    }

    fn header_of(&self, file: &Path) -> Result<Header, Finding> {
        stop_if_cancelled(self.lister.observer).map_err(|error| error.principal().clone())?;
        self.headers.read(file)
    }

    /// The row as far as the first file shows it, and that file if later tables are still needed.
    fn read_first(&self, files: &[PathBuf]) -> (ListedModel, Option<FirstShard>) {
        let name = MemberName::of(&files[0]);
        let total = name.as_ref().and_then(|name| name.family.total);
        let mut model = ListedModel {
            address: files[0].clone(),
            kind: kind_by_name(&files[0]),
            is_remote: true,
            files: files.len(),
            expected_files: total.map_or(files.len(), |total| total as usize),
            bytes: files.iter().map(|file| self.len_of(file)).fold(0, u64::saturating_add),
            problem: missing_files(files),
            ..ListedModel::default()
        };
        let lacks_first = total.is_some() && name.is_some_and(|name| name.index > 1);
        if model.kind != ListedKind::Model || lacks_first {
            return (model, None);
        }
        match self.complete(&mut model, files) {
            Ok(first) => (model, first),
            Err(problem) => {
                model.problem.get_or_insert(problem);
                (model, None)
            }
        }
    }

    fn complete(
        &self,
        model: &mut ListedModel,
        files: &[PathBuf],
    ) -> Result<Option<FirstShard>, Finding> {
        let header = self.header_of(&files[0])?;
        self.lister.read_keys(model, &[&header]);
        if model.problem.is_some() {
            return Ok(None);
        }
        let style = MemberName::of(&files[0]).map(|name| name.family.style);
        let is_shard = SplitKeys::mark_a_shard(&header) && !SplitKeys::are_stale(&header);
        if !is_shard {
            // The one header covers all raw parts, if there are several.
            let table = Table::of(&header, &files[0], model.bytes)?;
            model.set_weights(table.parameters, table.data_bytes);
            return Ok(None);
        }
        let count = SplitKeys::of(&header).ok().and_then(|keys| keys.count);
        if style != Some(NameStyle::Shard) || count.is_some_and(|count| count != files.len() as u64)
        {
            model.expected_files = count.map_or(files.len(), |count| count as usize);
            let predicate = "is a shard, and the names beside it do not make up its set";
            return Err(
                Finding::about(&files[0], Code::ShardMissing, predicate).hint(TELL_THE_PUBLISHER)
            );
        }
        let table = Table::of(&header, &files[0], self.len_of(&files[0]))?;
        Ok(Some(FirstShard::of(&header, table)))
    }

    fn add_later_tables(&self, first: Table, shards: &[PathBuf]) -> Result<Table, Finding> {
        let read = |file: &PathBuf| Table::of(&self.header_of(file)?, file, self.len_of(file));
        let mut all = first;
        for table in map_each(FILES_AT_ONCE, shards, read) {
            let table = table?;
            all.parameters = all.parameters.saturating_add(table.parameters);
            all.data_bytes = all.data_bytes.saturating_add(table.data_bytes);
        }
        Ok(all)
    }
}

const TELL_THE_PUBLISHER: &str =
    "its upload may not be finished: try again later, or tell its publisher";

/// The files are in order, and their names say how many there should be.
fn missing_files(files: &[PathBuf]) -> Option<Finding> {
    let name = MemberName::of(&files[0])?;
    let total = name.family.total?;
    let present: Vec<_> =
        files.iter().filter_map(|file| Some(MemberName::of(file)?.index)).collect();
    let missing: Vec<_> =
        (1..=total).filter(|index| present.binary_search(index).is_err()).collect();
    let first = files[0].with_file_name(name.sibling(*missing.first()?));
    let hint = store_of(&first).advice_if_missing().unwrap_or(TELL_THE_PUBLISHER);
    let mut problem = Finding::about(&first, Code::ShardMissing, "is missing").hint(hint);
    if missing.len() > 1 {
        problem =
            problem.detail(format!("files {} of {total} are missing", ranges(&missing, ", ")));
    }
    Some(problem)
}

/// The totals of the tensors in one or more headers.
#[derive(Clone, Copy)]
struct Table {
    parameters: u64,
    data_bytes: u64,
}

impl Table {
    /// It fails if `len` bytes cannot hold the tensors.
    fn of(header: &Header, file: &Path, len: u64) -> Result<Self, Finding> {
        let needed = DataEnd::of(header, header.alignment()).least_len;
        if len < needed {
            let predicate =
                format!("is incomplete: it has {} of {} bytes", Count(len), Count(needed));
            return Err(Finding::about(file, Code::Truncated, predicate));
        }
        let known =
            header.tensors().try_fold(0_u64, |sum, tensor| sum.checked_add(tensor.byte_size()?));
        let data_bytes = known.unwrap_or(len.saturating_sub(header.data_start()));
        Ok(Self { parameters: parameters_in(header), data_bytes })
    }
}

/// What is kept of the first header of a set.
struct FirstShard {
    table: Table,
    data_start: u64,
    /// A hash of all keys that decide the shapes of the tensors. It is `None` if the model has none.
    design: Option<u64>,
    /// A hash of each tensor's shape, by a hash of its name.
    shapes: HashMap<u64, u64>,
}

impl FirstShard {
    fn of(header: &Header, table: Table) -> Self {
        let shapes =
            header.tensors().map(|t| (hash_of(t.name()), hash_of(Vec::from_iter(t.dims()))));
        Self {
            table,
            data_start: header.data_start(),
            design: design_of(header),
            shapes: shapes.collect(),
        }
    }

    /// Whether both sets have the same tensors but for their types, as far as their first shards show.
    fn has_shape_of(&self, other: &Self) -> bool {
        let agrees = |(name, shape)| other.shapes.get(name).is_none_or(|theirs| theirs == shape);
        self.design.is_some() && self.design == other.design && self.shapes.iter().all(agrees)
    }
}

fn design_of(header: &Header) -> Option<u64> {
    let prefix = format!("{}.", header.get("general.architecture")?.as_str()?);
    header.get(format!("{prefix}block_count"))?;
    let decides_shapes =
        |name: &[u8]| name.starts_with(prefix.as_bytes()) || name == b"general.size_label";
    let keys = header.keys().zip(header.key_ranges()).filter(|(key, _)| decides_shapes(key.name()));
    let mut keys: Vec<_> = keys.map(|(_, range)| &header.as_bytes()[range]).collect();
    keys.sort_unstable();
    let tokens =
        header.get("tokenizer.ggml.tokens").and_then(|tokens| Some(tokens.as_array()?.len()));
    Some(hash_of((keys, tokens, SplitKeys::of(header).ok()?.tensors?)))
}
