//! Puts shards in order by their `split.*` keys, and finds those that are missing or do not belong.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use super::{Model, ModelKind, Shard};
use crate::discover::{Candidate, DOWNLOAD_AGAIN, Probe, member_name};
use crate::display::{Count, Escaped};
use crate::format::{Header, MAX_SHARDS, SplitKeys};
use crate::{Code, Finding};

pub(super) const FETCH_FROM_ONE_PLACE: &str =
    "download it again, from the same repository and revision as the other shards";
pub(super) const REMOVE_ONE: &str = "remove one of the two from the folder or from the arguments";

struct UnplacedShard {
    file: usize,
    /// The number in its name.
    named: Option<u64>,
    keys: SplitKeys,
    header: Header,
}

pub(super) fn assemble_shards(model: &mut Model, candidate: &Candidate, probes: Vec<Probe>) {
    let (mut members, mut accounted_for) = (Vec::new(), HashSet::new());
    for (place, probe) in (1..).zip(probes) {
        let by_place = candidate.from_manifest.then_some(place);
        let named = member_name(&probe.path).map(|name| name.index).or(by_place);
        accounted_for.extend(named);
        let file = model.files.len();
        model.files.extend(probe.file);
        let member = probe.header.and_then(|header| match SplitKeys::of(&header) {
            Ok(keys) => Ok(UnplacedShard { file, named, keys, header }),
            Err((code, what)) => Err(Finding::about(&probe.path, code, what).hint(DOWNLOAD_AGAIN)),
        });
        match member {
            Ok(member) => members.push(member),
            Err(problem) => model.findings.push(problem),
        }
    }
    if !candidate.is_set && !members.iter().any(|m| SplitKeys::mark_a_shard(&m.header)) {
        members.into_iter().for_each(|member| add_shard(model, 1, member));
        return;
    }

    model.kind = ModelKind::Shards;
    let named_total = candidate.naming.as_ref().and_then(|name| name.family.total);
    // In a file that is the only shard, a count of 0 and a count of 1 mean the same.
    let counts = Tally::of(members.iter().filter_map(|m| m.keys.count.map(|count| count.max(1))));
    let highest = members.iter().filter_map(|member| member.keys.number).max();
    let total = named_total.or(counts.commonest).or(highest).unwrap_or(1);
    if total > MAX_SHARDS {
        let predicate = format!("is named as one of {} shards; the limit is 65,535", Count(total));
        return model.findings.push(Finding::about(&model.label, Code::LimitExceeded, predicate));
    }
    model.expected_files = total as usize;

    let placed = place(model, candidate, members, total, &counts);
    accounted_for.extend(placed.keys().copied());
    for number in (1..=total).filter(|number| !accounted_for.contains(number)) {
        model.findings.push(missing_member(model, candidate, number, Some(number)));
    }
    let declared = Tally::of(placed.values().filter_map(|member| member.keys.tensors));
    model.declared_tensors = declared.commonest;
    for (number, member) in placed {
        check_kinship(model, &member, &declared);
        add_shard(model, number, member);
    }
    let hint =
        "a shard may be from another upload: check the shards against the published checksums";
    let wrong_total = wrong_tensor_total(model, &model.label);
    model.findings.extend(wrong_total.map(|problem| problem.hint(hint)));
    if model.shards.len() == model.files.len() {
        put_files_in_order(model);
    }
}

fn add_shard(model: &mut Model, number: u64, member: UnplacedShard) {
    let len = model.files[member.file].stat.len;
    model.shards.push(Shard::new(number, member.file..member.file + 1, len, member.header));
}

/// Gives each number to the one file that holds that shard.
fn place(
    model: &mut Model,
    candidate: &Candidate,
    mut members: Vec<UnplacedShard>,
    total: u64,
    counts: &Tally,
) -> BTreeMap<u64, UnplacedShard> {
    // Where two files hold one shard, the one that is named for it is not the one to blame.
    members.sort_by_key(|member| member.named.is_none() || member.named != member.keys.number);
    let mut placed = BTreeMap::<u64, UnplacedShard>::new();
    for member in members {
        let path = &model.files[member.file].path;
        let number = match claimed_number(path, &member.keys, total, counts) {
            Ok(number) => number,
            Err(problem) => {
                model.findings.push(problem);
                continue;
            }
        };
        if let Some(holder) = placed.get(&number) {
            let other = Escaped::path(&model.files[holder.file].path);
            let predicate = format!("holds shard {number}, and so does {other}");
            let hint = match member.named {
                Some(named) if named != number => format!("download shard {named} again"),
                _ => REMOVE_ONE.into(),
            };
            model.findings.push(Finding::about(path, Code::ShardDuplicate, predicate).hint(hint));
            continue;
        }
        if let Some(named) = member.named.filter(|&named| named != number) {
            let predicate = format!("is named as shard {named} but holds shard {number}");
            let proper = candidate.sibling(number).unwrap_or_default();
            let hint = format!("its correct name is {}", Escaped::path(&proper));
            model.findings.push(Finding::about(path, Code::ShardSwapped, predicate).hint(hint));
        }
        placed.insert(number, member);
    }
    placed
}

fn claimed_number(
    path: &Path,
    keys: &SplitKeys,
    total: u64,
    counts: &Tally,
) -> Result<u64, Finding> {
    let (code, predicate) = match (keys.number, keys.count) {
        (None, None | Some(0 | 1)) if total == 1 => return Ok(1),
        (None, _) => (Code::ShardForeign, "is not a shard: it has no split.no key".into()),
        (_, Some(0)) if total > 1 => {
            (Code::ShardForeign, "is not a shard: it is a merged model".into())
        }
        (_, Some(count)) if count.max(1) != total && counts.majority == Some(count) => {
            (Code::CountMismatch, format!("has split.count = {count}, but its name says {total}"))
        }
        (_, Some(count)) if count.max(1) != total => {
            let predicate = format!(
                "is from another set: that set has {count} shards, and this one has {total}"
            );
            (Code::ShardForeign, predicate)
        }
        (Some(number), _) if number > total => {
            (Code::BadSplitKey, format!("says that it is shard {number} of {total}"))
        }
        (Some(number), _) => return Ok(number),
    };
    Err(Finding::about(path, code, predicate).hint(FETCH_FROM_ONE_PLACE))
}

/// The error for the member that would have `index` in its name, and `number` as its place if known.
pub(super) fn missing_member(
    model: &Model,
    candidate: &Candidate,
    index: u64,
    number: Option<u64>,
) -> Finding {
    let noun = model.kind.noun();
    let place = number.map_or(format!("a {noun} of the set"), |number| {
        format!("{noun} {number} of {}", model.expected_files)
    });
    let Some(path) = candidate.sibling(index) else {
        let predicate = format!("is from a set that lacks {place}");
        let hint = "the names do not say where the others are: give every shard as an argument";
        let problem = Finding::about(&candidate.paths[0], Code::ShardMissing, predicate);
        return problem.instead_of_download(hint);
    };
    let problem = Finding::about(&path, Code::ShardMissing, format!("is missing ({place})"));
    if candidate.listed {
        return problem
            .detail("it is not among the files that you gave")
            .hint("add it to the command, or download it");
    }
    problem.hint(DOWNLOAD_AGAIN)
}

/// Nothing in a shard names its model, so these are all the signs that there are.
fn check_kinship(model: &mut Model, member: &UnplacedShard, declared: &Tally) {
    let encoding = member.header.encoding();
    let first = model.shards.first().map(|shard| (shard.number, shard.header.encoding()));
    let (code, predicate) = match (first, member.keys.tensors, declared.commonest) {
        (Some((number, usual)), ..) if usual != encoding => {
            let difference = format!("it is {encoding}, and shard {number} is {usual}");
            (Code::ShardForeign, format!("is from another set: {difference}"))
        }
        (_, Some(own), Some(usual)) if own != usual => {
            let (own, usual) = (Count(own).of("tensor"), Count(usual));
            if declared.majority.is_some() {
                let difference = format!("that set has {own}, and this one has {usual}");
                (Code::ShardForeign, format!("is from another set: {difference}"))
            } else {
                (Code::CountMismatch, format!("declares {own}, but another shard declares {usual}"))
            }
        }
        _ => return,
    };
    let problem = Finding::about(&model.files[member.file].path, code, predicate);
    model.findings.push(problem.hint(FETCH_FROM_ONE_PLACE));
}

/// The error for a whole set whose shards declare another number of tensors than they hold.
pub(super) fn wrong_tensor_total(model: &Model, subject: &Path) -> Option<Finding> {
    let (held, is_whole) = (model.tensor_count(), model.shards.len() == model.expected_files);
    let declared = model.declared_tensors.filter(|&declared| is_whole && declared != held)?;
    let (held, declared) = (Count(held).of("tensor"), Count(declared));
    let predicate = format!("has {held} in all, but its shards declare {declared}");
    Some(Finding::about(subject, Code::CountMismatch, predicate))
}

fn put_files_in_order(model: &mut Model) {
    model.files = model.shards.iter().map(|shard| model.files[shard.files.start].clone()).collect();
    for (index, shard) in model.shards.iter_mut().enumerate() {
        shard.files = index..index + 1;
    }
}

/// What the shards say of a number that they should all agree on.
struct Tally {
    /// The earliest shard's wins a tie.
    commonest: Option<u64>,
    /// Given by more than half.
    majority: Option<u64>,
}

impl Tally {
    fn of(values: impl DoubleEndedIterator<Item = u64> + Clone) -> Self {
        let mut votes = BTreeMap::<u64, usize>::new();
        values.clone().for_each(|value| *votes.entry(value).or_default() += 1);
        let commonest = values.rev().max_by_key(|value| votes[value]);
        let majority = commonest.filter(|value| 2 * votes[value] > votes.values().sum());
        Self { commonest, majority }
    }
}
