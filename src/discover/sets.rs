//! Sorts numbered files into sets, also where a browser or a downloader has changed some names.
//!
//! Files whose names all have the same form are a set, and none of them is read here. Files with
//! different forms of one name make one set only if their content does not speak against it.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use super::candidate::Candidate;
use super::file_summary::{FileSummary, SetTraits};
use super::name_additions::{NamePrefix, member_name, original_path};
use crate::display::Escaped;
use crate::remedy::{Phrase, ShellCommand, phrase};
use crate::source::{Family, MemberName, NameStyle};
use crate::storage::{FileSystem, folder_of, with_suffix};
use crate::{Code, Finding};

/// A file whose name, or original name, is numbered.
#[derive(Clone)]
struct NumberedFile {
    path: PathBuf,
    name: MemberName,
    /// The end of the file's name, from where it differs from the original name.
    addition: Vec<u8>,
    /// What stands before the model's name, if the file is taken for a shard of a shorter name.
    prefix: Option<NamePrefix>,
}

/// What the names of files that were saved in the same way have in common.
type NameForm<'a> = (&'a Family, &'a [u8]);

impl NumberedFile {
    fn of(path: &Path) -> Option<Self> {
        let name = member_name(path)?;
        let mut addition = Vec::new();
        if let Some(original) = original_path(path) {
            let actual = path.file_name()?.as_encoded_bytes();
            let original = original.file_name()?.as_encoded_bytes();
            let shared = actual.iter().zip(original).take_while(|(a, b)| a == b).count();
            addition = actual[shared..].to_vec();
        }
        Some(Self { path: path.to_owned(), name, addition, prefix: None })
    }

    fn form(&self) -> NameForm<'_> {
        (&self.name.family, &self.addition)
    }

    fn has_original_name(&self) -> bool {
        self.addition.is_empty() && self.prefix.is_none()
    }

    fn is_guess(&self) -> bool {
        self.prefix.is_some_and(|prefix| prefix != NamePrefix::Copy)
    }
}

/// The model's name, and the number of its shards.
type SetName = (Vec<u8>, u64);

pub(super) struct SetFinder<'a> {
    pub fs: &'a dyn FileSystem,
    /// Of two whole copies of a shard, the one that the user pointed at is used.
    pub preferred: &'a HashSet<PathBuf>,
}

impl SetFinder<'_> {
    /// Returns the sets, and the paths that are in none.
    pub fn sort(&self, paths: Vec<PathBuf>) -> (Vec<Candidate>, Vec<PathBuf>) {
        let mut shards = BTreeMap::<SetName, Vec<NumberedFile>>::new();
        let (mut parts, mut others) = (BTreeMap::<_, Vec<NumberedFile>>::new(), Vec::new());
        for path in paths {
            let Some(member) = NumberedFile::of(&path) else {
                others.push(path);
                continue;
            };
            let family = &member.name.family;
            if let (NameStyle::Shard, Some(total)) = (family.style, family.total) {
                shards.entry((family.stem().to_vec(), total)).or_default().push(member);
            } else {
                parts.entry(family.clone()).or_default().push(member);
            }
        }
        let mut sets = self.take_sets_with_prefixes(&mut shards);
        for members in shards.into_values().flat_map(separate_by_folder) {
            sets.extend(self.sets_of_one_name(&members));
        }
        sets.extend(parts.into_values().flat_map(separate_by_folder).flat_map(sets_of_parts));
        sets.sort_by_cached_key(|set| set.naming.as_ref().map(|name| name.family.clone()));
        (sets, others)
    }

    fn sets_of_one_name(&self, members: &[NumberedFile]) -> Vec<Candidate> {
        let forms = by_form(members, |member| member);
        if forms.len() > 1
            && let Some(set) = self.as_one_set(members)
        {
            return vec![set];
        }
        forms.into_values().map(set_of).collect()
    }

    /// Joins incomplete sets whose names are the same but for a prefix, and removes them from `shards`.
    fn take_sets_with_prefixes(
        &self,
        shards: &mut BTreeMap<SetName, Vec<NumberedFile>>,
    ) -> Vec<Candidate> {
        let mut by_short_name = BTreeMap::<SetName, Vec<(SetName, NamePrefix)>>::new();
        for (name, members) in shards.iter() {
            if !has_every_number(members, name.1)
                && let Some((short_name, prefix)) = without_prefix(name, shards)
            {
                by_short_name.entry(short_name).or_default().push((name.clone(), prefix));
            }
        }
        let mut sets = Vec::new();
        for (short_name, long_names) in by_short_name {
            let mut members = shards.get(&short_name).cloned().unwrap_or_default();
            if members.is_empty() && long_names.len() == 1 {
                continue;
            }
            for (name, prefix) in &long_names {
                let with_prefix =
                    |m: &NumberedFile| NumberedFile { prefix: Some(*prefix), ..m.clone() };
                members.extend(shards.get(name).into_iter().flatten().map(with_prefix));
            }
            let folders: HashSet<_> = members.iter().map(|m| folder_of(&m.path)).collect();
            if folders.len() == 1
                && let Some(mut set) = self.as_one_set(&members)
            {
                set.naming = set.naming.map(|name| name.with_stem(&short_name.0));
                sets.push(set);
                shards.remove(&short_name);
                for (name, _) in &long_names {
                    shards.remove(name);
                }
            }
        }
        sets
    }

    /// Chooses one file for each shard. It is `None` if the files may be from more than one model.
    fn as_one_set(&self, members: &[NumberedFile]) -> Option<Candidate> {
        let files: Vec<_> = (members.iter())
            .map(|member| ShardCopy { member, summary: FileSummary::read(self.fs, &member.path) })
            .collect();
        let total = members.first()?.name.family.total?;
        let is_whole_set = |files: &&Vec<&ShardCopy<'_>>| {
            let whole = files.iter().filter(|file| file.summary.is_whole());
            has_every_number(whole.map(|file| file.member), total)
        };
        let whole_sets = by_form(&files, |file| file.member).values().filter(is_whole_set).count();
        if whole_sets > 1 || files.iter().any(|file| file.summary.is_unreadable) {
            return None;
        }

        let mut by_number = BTreeMap::<u64, Vec<&ShardCopy<'_>>>::new();
        for file in &files {
            by_number.entry(file.member.name.index).or_default().push(file);
        }
        let (mut chosen, mut unused) = (Vec::new(), Vec::new());
        for mut copies in by_number.into_values() {
            copies.sort_by_key(|file| Reverse(self.rank(file)));
            let (best, others) = copies.split_first()?;
            let whole_copies = copies.iter().filter(|file| file.summary.is_whole()).count();
            // A guess can fill a gap. Beside another whole file, it is more likely another model's.
            if whole_copies > 1 && copies.iter().any(|file| file.member.is_guess()) {
                return None;
            }
            for other in others {
                if !other.summary.could_be_copy_of(&best.summary, self.fs) {
                    return None;
                }
                unused.push(report_unused(self.fs, other, best));
            }
            chosen.push(*best);
        }
        if !are_of_one_model(&chosen) {
            return None;
        }
        let guesses = chosen.iter().filter(|file| file.member.is_guess());
        Some(Candidate {
            unused,
            guessed: guesses.map(|file| file.member.path.clone()).collect(),
            ..set_of(chosen.iter().map(|file| file.member))
        })
    }

    /// Of the copies of a shard, the one with the highest rank is used.
    fn rank(&self, ShardCopy { member, summary }: &ShardCopy<'_>) -> impl Ord + use<> {
        // Where the header does not give the length, only a longer copy shows that one is short.
        let length =
            if summary.is_whole() && !summary.has_known_length() { summary.len } else { 0 };
        let is_preferred = self.preferred.contains(&member.path);
        let has_usual_name = member.path.file_name() == Some(&member.name.usual_name());
        (summary.is_whole(), length, is_preferred, member.has_original_name(), has_usual_name)
    }
}

struct ShardCopy<'m> {
    member: &'m NumberedFile,
    summary: FileSummary,
}

fn set_of<'m>(members: impl IntoIterator<Item = &'m NumberedFile>) -> Candidate {
    Candidate::set(members.into_iter().map(|member| member.path.clone()).collect())
}

/// A raw part has no header by which to choose between copies, so renamed parts only fill gaps.
fn sets_of_parts(parts: Vec<NumberedFile>) -> Vec<Candidate> {
    let (mut original, renamed): (Vec<_>, Vec<_>) =
        parts.into_iter().partition(NumberedFile::has_original_name);
    let numbers: HashSet<_> = original.iter().map(|part| part.name.index).collect();
    if renamed.iter().any(|part| numbers.contains(&part.name.index)) {
        return vec![set_of(&original), set_of(&renamed)];
    }
    original.extend(renamed);
    vec![set_of(&original)]
}

fn by_form<'a, T>(
    items: &'a [T],
    member_of: impl Fn(&'a T) -> &'a NumberedFile,
) -> BTreeMap<NameForm<'a>, Vec<&'a T>> {
    let mut forms = BTreeMap::<_, Vec<_>>::new();
    for item in items {
        forms.entry(member_of(item).form()).or_default().push(item);
    }
    forms
}

fn has_every_number<'m>(members: impl IntoIterator<Item = &'m NumberedFile>, total: u64) -> bool {
    let numbers: BTreeSet<_> = members.into_iter().map(|member| member.name.index).collect();
    numbers.len() as u64 == total
}

/// The name of the set that shards of this name may belong to, and the kind of their prefix.
fn without_prefix(
    (stem, total): &SetName,
    shards: &BTreeMap<SetName, Vec<NumberedFile>>,
) -> Option<(SetName, NamePrefix)> {
    let readings = || {
        (1..stem.len())
            .filter_map(|at| Some(((stem[at..].to_vec(), *total), NamePrefix::of(&stem[..at])?)))
    };
    // Words may be a part of the model's name, unless there are shards that do without them.
    readings()
        .find(|(name, _)| shards.contains_key(name))
        .or_else(|| readings().rfind(|(_, prefix)| *prefix != NamePrefix::Words))
}

/// One set may be spread over several disks. But if two folders each hold its first member, they
/// hold two models with one name.
fn separate_by_folder(members: Vec<NumberedFile>) -> Vec<Vec<NumberedFile>> {
    let lowest = members.iter().map(|member| member.name.index).min();
    let firsts = members.iter().filter(|member| Some(member.name.index) == lowest);
    if firsts.map(|member| folder_of(&member.path)).collect::<HashSet<_>>().len() == 1 {
        return vec![members];
    }
    let mut by_folder = BTreeMap::<_, Vec<_>>::new();
    for member in members {
        by_folder.entry(folder_of(&member.path).to_owned()).or_default().push(member);
    }
    by_folder.into_values().collect()
}

/// Holds the files of each form of name against those of the commoner forms.
fn are_of_one_model(files: &[&ShardCopy<'_>]) -> bool {
    let mut forms: Vec<_> = by_form(files, |file| file.member).into_values().collect();
    forms.sort_by_key(|files| Reverse(files.len()));
    let mut known = SetTraits::default();
    for files in forms {
        let traits = || files.iter().filter_map(|file| file.summary.traits());
        if !traits().all(|shard| known.admit(shard)) {
            return false;
        }
        traits().for_each(|shard| known.add(shard));
    }
    true
}

fn report_unused(fs: &dyn FileSystem, unused: &ShardCopy<'_>, used: &ShardCopy<'_>) -> Finding {
    let (path, used_path) = (&unused.member.path, &used.member.path);
    let is_short = !unused.summary.has_known_length() && unused.summary.len < used.summary.len;
    let is_damaged = !unused.summary.is_whole() || is_short;
    if is_damaged && used.summary.is_whole() && unused.member.has_original_name() {
        let (code, state) = match unused.summary.has_magic {
            true => (Code::Truncated, "is incomplete"),
            false => (Code::NotGguf, "is not GGUF"),
        };
        let predicate =
            format!("{state}, but {} seems to be a whole copy of it", Escaped::path(used_path));
        return Finding::about(path, code, predicate)
            .detail("gguf uses the copy, but llama.cpp would open this file")
            .instead_of_download(replace_with_copy(fs, path, used_path))
            .refused_by_llama_cpp()
            .into_warning();
    }
    let predicate = format!("is a second copy of shard {}", unused.member.name.index);
    Finding::about(path, Code::ShardDuplicate, predicate)
        .detail(format!("it is left alone, and {} is used", Escaped::path(used_path)))
        .into_warning()
}

pub(crate) fn replace_with_copy(fs: &dyn FileSystem, damaged: &Path, copy: &Path) -> Phrase {
    // The copy's data has not been checked, so the command overwrites nothing.
    let mut aside = with_suffix(damaged, ".old");
    while fs.stat_link(&aside).is_ok() {
        aside = with_suffix(&aside, ".old");
    }
    let renames = vec![(damaged.into(), aside), (copy.into(), damaged.into())];
    phrase![
        "replace this file with the copy, and verify the result before you delete the .old file: ",
        ShellCommand::Rename(renames)
    ]
}
