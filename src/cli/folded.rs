//! Makes a list of findings short enough to read. Only screens use this; JSON has every finding.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::hash::Hash;

use super::numbered::{group_by, split_at_number};
use super::wording::{self, Wording};
use crate::display::{Count, Escaped, ranges};
use crate::{Code, Finding};

/// The most details of one finding that are shown, besides commands.
const MOST_DETAILS: usize = 20;
/// The most bytes of block numbers in a folded name.
const LONGEST_NUMBERS: usize = 80;

pub struct Folded<'a> {
    pub entries: Vec<FoldedFinding<'a>>,
    /// A line that says how many findings are not shown.
    pub left_out: Option<String>,
}

/// One finding, or several that differ only in the number of a block.
pub struct FoldedFinding<'a> {
    pub first: &'a Finding,
    pub message: String,
    pub details: Vec<Wording>,
    /// Entries that follow each other with the same hint give it once, at the end.
    pub hint: Option<Wording>,
}

/// How much of a list of findings is shown.
#[derive(Clone, Copy)]
pub struct Limits {
    pub entries: usize,
    /// The most entries of one kind about one file.
    pub alike: Option<usize>,
    /// Whether further cases of one fault are only counted.
    pub counts_cases: bool,
}

impl<'a> Folded<'a> {
    /// Folds the findings, and keeps the most important entries.
    pub fn new(findings: &'a [Finding], limits: Limits) -> Self {
        let mut groups = group_by(findings, |finding| series_of(finding));
        let mut dropped = limits.alike.map_or(Vec::new(), |most| drop_alike(&mut groups, most));
        let verbose_shows_more = !dropped.is_empty();
        dropped.extend(keep_most_important(&mut groups, limits.entries));
        let entries = groups.iter().map(|group| FoldedFinding::new(group, limits.counts_cases));
        let mut entries = with_same_hint_together(entries.collect());
        for index in 1..entries.len() {
            if entries[index - 1].hint == entries[index].hint {
                entries[index - 1].hint = None;
            }
        }
        Self { entries, left_out: describe_dropped(&dropped, verbose_shows_more) }
    }
}

/// Moves each entry up to the first one with its hint, so that the hint is given only once.
fn with_same_hint_together(entries: Vec<FoldedFinding<'_>>) -> Vec<FoldedFinding<'_>> {
    let mut first_places = HashMap::new();
    let mut placed = Vec::new();
    for (index, entry) in entries.into_iter().enumerate() {
        let place = match &entry.hint {
            Some(hint) => *first_places.entry(hint.clone()).or_insert(index),
            None => index,
        };
        placed.push((place, entry));
    }
    placed.sort_by_key(|(place, _)| *place);
    placed.into_iter().map(|(_, entry)| entry).collect()
}

/// Keeps the first `most` groups of each kind about each file. Returns the findings of the others.
fn drop_alike<'a>(groups: &mut Vec<Vec<&'a Finding>>, most: usize) -> Vec<&'a Finding> {
    let (mut counts, mut dropped) = (HashMap::new(), Vec::new());
    for group in groups.iter_mut() {
        let first = group[0];
        let count = counts.entry((kind_of(first), &first.file)).or_insert(0);
        *count += 1;
        if *count > most {
            dropped.append(group);
        }
    }
    groups.retain(|group| !group.is_empty());
    dropped
}

fn name_of(finding: &Finding) -> (&[u8], Option<u64>, &[u8]) {
    split_at_number(finding.tensor.as_deref().unwrap_or_default())
}

fn kind_of(finding: &Finding) -> (Code, bool, bool) {
    (finding.code, finding.is_error(), finding.stops_llama_cpp)
}

/// What is equal in the findings that are folded together.
fn series_of(finding: &Finding) -> Option<impl Eq + Hash> {
    let (before, number, after) = name_of(finding);
    let variant = finding.named_tensor.as_ref().map(|named| named.variant);
    // A finding that stands for others says how many, and folding would hide that.
    (number.is_some() && finding.left_out == 0).then_some((
        kind_of(finding),
        variant,
        before,
        after,
    ))
}

/// Keeps the first group of each kind, so that a flood of one kind cannot hide another. Then it keeps
/// the last of each kind, which may count further problems, and then errors before warnings.
/// Returns the findings of the other groups.
fn keep_most_important<'a>(groups: &mut Vec<Vec<&'a Finding>>, most: usize) -> Vec<&'a Finding> {
    let mut ends = HashMap::new();
    for (index, group) in groups.iter().enumerate() {
        ends.entry(kind_of(group[0])).or_insert((index, index)).1 = index;
    }
    let mut ranks = Vec::new();
    for (index, group) in groups.iter().enumerate() {
        let (finding, (first, last)) = (group[0], ends[&kind_of(group[0])]);
        let is_in_the_middle = index != first && index != last;
        let harmlessness = (!finding.is_error(), !finding.stops_llama_cpp);
        ranks.push((index != first, is_in_the_middle, harmlessness, index));
    }
    ranks.sort_unstable();
    let mut dropped = Vec::new();
    for &(.., index) in ranks.iter().skip(most) {
        dropped.append(&mut groups[index]);
    }
    groups.retain(|group| !group.is_empty());
    dropped
}

fn describe_dropped(dropped: &[&Finding], verbose_shows_more: bool) -> Option<String> {
    let count = |are_errors: bool, noun: &str| {
        let chosen = dropped.iter().filter(|finding| finding.is_error() == are_errors);
        let total: u64 = chosen.map(|finding| 1 + finding.left_out).sum();
        (total > 0).then(|| Count(total).of(noun))
    };
    let counts = [count(true, "more error"), count(false, "more warning")];
    let counts =
        counts.into_iter().flatten().reduce(|errors, warnings| errors + " and " + &warnings)?;
    if verbose_shows_more {
        return Some(format!("not shown: {counts}; -v shows more"));
    }
    let unlisted: u64 = dropped.iter().map(|finding| finding.left_out).sum();
    if unlisted > 0 {
        return Some(format!("not shown: {counts}; --json lists all but {}", Count(unlisted)));
    }
    Some(format!("not shown: {counts}; --json lists all"))
}

impl<'a> FoldedFinding<'a> {
    fn new(group: &[&'a Finding], counts_cases: bool) -> Self {
        let first = group[0];
        let (mut message, mut details) = (wording::message(first), details_of(first, counts_cases));
        if let [_, others @ ..] = group
            && !others.is_empty()
        {
            match &first.named_tensor {
                Some(named) => message.replace_range(named.name.clone(), &folded_name(group)),
                None => details.insert(0, Wording::of(describe_others(group, others))),
            }
        }
        Self { first, message, details, hint: wording::hint(first) }
    }
}

fn details_of(finding: &Finding, counts_cases: bool) -> Vec<Wording> {
    // The user has to choose from that list, and it is limited already.
    let most = if finding.code == Code::AmbiguousModel { usize::MAX } else { MOST_DETAILS };
    let mut all = wording::details(finding);
    let cases = usize::from(finding.more_cases.start)..usize::from(finding.more_cases.end);
    if counts_cases && cases.len() > 1 {
        let line = format!("and {} more like it; -v lists them", Count::from(cases.len()));
        all.splice(cases, [Wording::of(line)]);
    }
    let count = all.len();
    let is_shown = |(index, line): &(usize, Wording)| *index < most || line.ends_in_command();
    let mut details: Vec<_> =
        all.into_iter().enumerate().filter(is_shown).map(|(_, line)| line).collect();
    if let more @ 1.. = count - details.len() {
        let more = Count::from(more).of("more line");
        details.push(Wording::of(format!("not shown: {more}; --json lists all")));
    }
    details
}

fn describe_others(group: &[&Finding], others: &[&Finding]) -> String {
    let mut text =
        format!("and {} more like it, in {}", Count::from(others.len()), folded_name(others));
    let files: HashSet<_> = group.iter().map(|finding| &finding.file).collect();
    if files.len() > 1 {
        text += &format!("; {} are affected", Count::from(files.len()).of("file"));
    }
    text
}

/// `blk.0-31.attn_q.weight`
fn folded_name(group: &[&Finding]) -> String {
    let (before, _, after) = name_of(group[0]);
    let numbers = Vec::from_iter(BTreeSet::from_iter(group.iter().filter_map(|f| name_of(f).1)));
    let mut text = ranges(&numbers, ",");
    if text.len() > LONGEST_NUMBERS {
        text.truncate(text[..LONGEST_NUMBERS].rfind(',').unwrap_or(0));
        text += &format!(",...({})", Count::from(numbers.len()).of("block"));
    }
    format!("{}{text}{}", Escaped::new(before), Escaped::new(after))
}
