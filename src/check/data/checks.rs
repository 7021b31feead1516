//! The checks that read the data: scans, checksums and comparison, in one pass.

use std::collections::HashSet;
use std::path::Path;

use super::damage::Vouchers;
use super::origin::describe_match;
use super::reader::{DataReport, Reader, WantedStages};
use super::rebuild::compare_with_published;
use super::scales::can_scan;
use crate::check::compare::{self, Comparison};
use crate::check::result::Shortlist;
use crate::check::{Check, CheckKind, CheckStatus, layers};
use crate::checksums::{Checksums, Claims, Manifest, advice_if_damaged_or_changed};
use crate::display::{Count, Escaped};
use crate::model::edits::EditRecord;
use crate::model::{Model, Shard};
use crate::{Code, Error, Finding};

/// A set that is known to be incomplete has failed, and the user should hear that at once. The
/// shards that are there are read too only if that takes no more than seconds.
const WORTH_READING_ANYWAY: u64 = 8_000_000_000;
const INCOMPLETE: &str = "the model is incomplete or damaged";

pub(crate) struct DataChecks<'m> {
    pub reader: Reader<'m>,
    /// Whether to look for NaN, Inf, zeros and outliers.
    pub scan: bool,
    pub require_checksums: bool,
    pub checksums: &'m Checksums,
    pub manifest: Option<&'m Manifest>,
    pub against: Option<&'m Model>,
    /// If that is on a server, and every file of it has one: its checksums.
    pub published: Option<Checksums>,
}

impl<'m> DataChecks<'m> {
    /// Adds them to the checks of the headers, some of whose findings a checksum can answer.
    pub fn run(&self, checks: &mut Vec<Check>) {
        let model = self.reader.model;
        let shards = self.shards_to_read();
        let manifest = self.manifest.filter(|_| model.is_sound()).map(|m| (m, m.claims(model)));
        let other = self.against.filter(|other| model.is_sound() && other.is_sound());
        let comparison = other.map(|other| compare::headers(model, other));
        let digest_if = |needed: fn(&Claims) -> bool| {
            manifest
                .as_ref()
                .filter(|(_, claims)| needed(claims))
                .map(|(manifest, _)| manifest.algorithm)
        };
        let rebuilt = self.checksums.rebuilt.as_ref();
        let wanted = WantedStages {
            rebuilt: rebuilt.filter(|_| shards.len() == model.shards.len()),
            scan: self.scan,
            checksums: Some(self.checksums).filter(|checksums| checksums.covered() > 0),
            comparison: comparison.as_ref().filter(|_| self.published.is_none()),
            tensor_digests: digest_if(|claims| !claims.tensors.is_empty()),
            model_digest: digest_if(|claims| !claims.whole.is_empty()),
            file_sha256: Vec::new(),
        };
        let mut read = match self.reader.examine(&shards, &wanted) {
            Ok(read) => read,
            Err(error) => {
                return checks.push(Check::made(CheckKind::Data, error.into_problems(), ""));
            }
        };

        let by_manifest = manifest.as_ref().map(|(manifest, claims)| {
            let mut findings = manifest_coverage(model, manifest, claims);
            findings.extend(manifest_mismatches(model, manifest, claims, &read));
            findings
        });
        let matches_manifest =
            read.unread.is_empty() && by_manifest.as_ref().is_some_and(Vec::is_empty);
        let vouchers = Vouchers::new(model, self.checksums, &read.matched_files, matches_manifest)
            .with_rebuilt(rebuilt, read.matched_rebuilt);
        // The publisher's checksum says nothing for keys that the user has changed.
        let is_edited = model.is_edited() || rebuilt.is_some_and(|rebuilt| rebuilt.is_edited);
        let is_as_published = vouchers.all_are_published() && !is_edited;
        for check in checks.iter_mut() {
            if check.kind == CheckKind::Layers && is_as_published {
                layers::excuse(check);
            }
            check.findings.retain(|f| f.code != Code::LengthUnconfirmed || !vouchers.cover(f));
        }

        let was_read = read.unread.is_empty() && !shards.is_empty();
        let mut damage = std::mem::take(&mut read.unread);
        damage.extend(read.damage.drain(..).map(|finding| vouchers.judge(finding)));
        let compared = (self.against)
            .map(|other| self.judge_comparison(other, comparison.as_ref(), &read, was_read));
        let has_published_tensors = self.published.is_some()
            && compared.as_ref().is_some_and(|check| {
                matches!(check.status, CheckStatus::Ok | CheckStatus::Warning)
            });
        if !has_published_tensors {
            damage.extend(vouchers.outliers(model, std::mem::take(&mut read.peaks)));
        }
        if shards.is_empty() && wanted.scan {
            checks.push(Check::skipped(CheckKind::Data, INCOMPLETE));
        } else if wanted.scan || !damage.is_empty() {
            let passed = self.describe_scan(&shards, &damage);
            let scanned_all = model.is_sound() && model.placed_tensors().all(|t| can_scan(&t));
            checks.push(Check::made(CheckKind::Data, damage, passed).partial_unless(scanned_all));
        }
        checks.push(self.judge_checksums(&read, by_manifest, was_read));
        checks.extend(compared);
    }

    /// Those whose tensors are all where their headers say.
    fn shards_to_read(&self) -> Vec<&'m Shard> {
        let model = self.reader.model;
        let errors = model.findings.iter().filter(|finding| finding.is_error());
        let at_fault: HashSet<_> = errors.filter_map(|finding| finding.file.as_deref()).collect();
        let is_whole = |shard: &&Shard| {
            let files = &model.files[shard.files.clone()];
            shard.len >= shard.least_len && files.iter().all(|file| !at_fault.contains(&*file.path))
        };
        let whole: Vec<_> = model.shards.iter().filter(is_whole).collect();
        let is_quick = whole.iter().map(|shard| shard.len).sum::<u64>() <= WORTH_READING_ANYWAY;
        if model.is_sound() || is_quick { whole } else { Vec::new() }
    }

    fn describe_scan(&self, shards: &[&Shard], damage: &[Finding]) -> String {
        let model = self.reader.model;
        let mut text = match damage.iter().map(|finding| 1 + finding.left_out).sum() {
            0 => "no NaN or Inf values, and no long runs of zeros".to_owned(),
            1 => "1 suspicious area; see the warning".to_owned(),
            areas => format!("{} suspicious areas; see the warnings", Count(areas)),
        };
        if !model.is_sound() {
            text += &format!("; only {} could be read", Count::from(shards.len()).of("shard"));
        }
        if let unknown @ 1.. = model.placed_tensors().filter(|tensor| !can_scan(tensor)).count() {
            text += &format!(
                "; {} of an unknown type could not be checked for NaN",
                Count::from(unknown).of("tensor")
            );
        }
        text
    }

    fn judge_checksums(
        &self,
        read: &DataReport<'_>,
        by_manifest: Option<Vec<Finding>>,
        was_read: bool,
    ) -> Check {
        let (model, checksums) = (self.reader.model, self.checksums);
        let mut findings = [&checksums.findings[..], &read.checksum_mismatches].concat();
        if let [first, others @ ..] = &read.matched_before_edit[..]
            && let Some(published) = &checksums.per_file[*first]
        {
            let warning = published.predates_edit(&model.files[*first].path);
            findings.push(warning.and_others(others.len() as u64, "more shard"));
        }
        let mut passed = Vec::new();
        if let matched @ 1.. = read.matched_files.len() {
            let mut origins = checksums.origins();
            origins.retain(|&origin| checksums.rebuilt.as_ref().is_none_or(|r| r.path != origin));
            let (place, here) = (common_folder(&origins), self.reader.fs.canonical(Path::new(".")));
            let below_here = here.ok().and_then(|here| place.strip_prefix(here).ok());
            let place =
                Escaped::path(below_here.filter(|path| path.parent().is_some()).unwrap_or(place));
            let except = if read.matched_before_edit.is_empty() {
                ""
            } else if model.edits.values().any(|record| record.renames_tensors()) {
                ", except for the new names and any edited keys"
            } else {
                ", except for the edited keys"
            };
            passed.push(format!(
                "{} of {} match the SHA-256 recorded in {place}{except}",
                Count::from(matched),
                Count::from(model.expected_files)
            ));
        }
        let rebuilt = checksums.rebuilt.as_ref().filter(|_| read.matched_rebuilt > 0);
        let has_new_names = model.edits.values().any(EditRecord::renames_tensors);
        passed.extend(rebuilt.map(|it| describe_match(it, read.matched_rebuilt, has_new_names)));
        let is_required = self.require_checksums;
        let manifest_covers_all = by_manifest.as_ref().is_some_and(Vec::is_empty);
        if let (Some(of_manifest), Some(manifest)) = (by_manifest, self.manifest) {
            let (algorithm, list) = (manifest.algorithm.name(), Escaped::path(&manifest.path));
            passed
                .extend(was_read.then(|| format!("the tensors match their {algorithm} in {list}")));
            findings.extend(
                of_manifest.into_iter().map(|f| if is_required { f.into_error() } else { f }),
            );
        } else if is_required && self.manifest.is_none() {
            findings.retain(|finding| finding.code != Code::ChecksumMissing);
            findings.extend(checksums.require_all(model));
        }
        if passed.is_empty() && !findings.iter().any(Finding::is_error) {
            let has_any = !checksums.origins().is_empty() || self.manifest.is_some();
            let reason = match (has_any, model.is_sound()) {
                (false, _) if checksums.are_after_surgery() => {
                    "it has none since you changed its tensors"
                }
                (false, _) => "none was found",
                (true, false) => INCOMPLETE,
                (true, true) => "the data could not be read",
            };
            return Check { findings, ..Check::skipped(CheckKind::Checksums, reason) };
        }
        let covered_all = manifest_covers_all
            || read.matched_files.len() == model.expected_files
            || rebuilt.is_some_and(|rebuilt| read.matched_rebuilt == rebuilt.files.len());
        if checksums.are_after_surgery()
            && let changed @ 1.. = checksums.files_not_covered(model).len()
            && !covered_all
        {
            let files = Count::from(changed).of("file");
            passed.push(format!("there is none for {files} since you changed the tensors"));
        }
        Check::made(CheckKind::Checksums, findings, passed.join("; ")).partial_unless(covered_all)
    }

    fn judge_comparison(
        &self,
        other: &Model,
        comparison: Option<&Comparison<'_>>,
        read: &DataReport<'_>,
        was_read: bool,
    ) -> Check {
        let mut findings: Vec<_> =
            other.findings.iter().filter(|f| f.is_error()).cloned().collect();
        findings.extend(comparison.iter().flat_map(|comparison| &comparison.findings).cloned());
        findings.extend_from_slice(&read.differences);
        if !findings.iter().any(Finding::is_error) && (comparison.is_none() || !was_read) {
            return Check::skipped(
                CheckKind::Against,
                "both models have to be complete and readable",
            );
        }
        let (tensors, that) =
            (Count(other.tensor_count()).of("tensor"), Escaped::path(&other.label));
        let mut passed = format!("the same keys and {tensors} as {that}, byte for byte");
        let has_every_tensor = comparison.is_some_and(|c| c.counterparts == other.tensor_count());
        if let Some(checksums) = self.published.as_ref().filter(|_| has_every_tensor && was_read) {
            let compared = compare_with_published(self.reader, other, checksums);
            findings.extend(compared.unwrap_or_else(Error::into_problems));
            let files = Count::from(other.files.len()).of(other.kind.noun());
            passed += &format!(
                ": your tensors with the published headers match the SHA-256 of its {files}"
            );
        }
        Check::made(CheckKind::Against, findings, passed)
    }
}

/// One path is its own.
fn common_folder<'p>(paths: &[&'p Path]) -> &'p Path {
    let mut folders = paths.iter().take(1).flat_map(|first| first.ancestors());
    folders
        .find(|folder| paths.iter().all(|path| path.starts_with(folder)))
        .unwrap_or(Path::new("."))
}

/// What a llama-gguf-hash manifest says before any data is read.
fn manifest_coverage(model: &Model, manifest: &Manifest, claims: &Claims<'_>) -> Vec<Finding> {
    let list = Escaped::path(&manifest.path);
    if claims.tensors.is_empty() && claims.whole.is_empty() {
        let problem = Finding::about(
            &manifest.path,
            Code::BadChecksumList,
            "has no digest of a tensor or of the whole model",
        );
        return vec![
            problem.hint("it has only digests of single shards: make it again without --no-layer"),
        ];
    }
    let mut findings = Vec::new();
    if let [first, more @ ..] = &claims.absent[..] {
        let predicate = format!("lacks tensor '{}', which {list} lists", Escaped::name(first));
        let problem = Finding::about(&model.label, Code::ChecksumMismatch, predicate);
        let problem = problem.hint("check that the list was made for this model");
        findings.push(problem.in_tensor(first).and_more(more.len() as u64));
    }
    let mut unlisted = model.tensors().filter(|tensor| !claims.tensors.contains_key(tensor.name()));
    if let Some(first) = unlisted.next().filter(|_| claims.whole.is_empty()) {
        let predicate =
            format!("has tensor '{}', which {list} does not list", Escaped::name(first.name()));
        let warning = Finding::about(&model.label, Code::ChecksumMissing, predicate).into_warning();
        findings.push(warning.in_tensor(first.name()).and_more(unlisted.count() as u64));
    }
    findings
}

fn manifest_mismatches(
    model: &Model,
    manifest: &Manifest,
    claims: &Claims<'_>,
    read: &DataReport<'_>,
) -> Vec<Finding> {
    let (list, algorithm) = (Escaped::path(&manifest.path), manifest.algorithm);
    let empty = algorithm.digest_of_nothing();
    let mut wrong = Shortlist::default();
    for tensor in model.placed_tensors() {
        let name = tensor.entry.name();
        let actual =
            read.tensor_digests.get(tensor).or((tensor.slot.bytes() == 0).then_some(&empty));
        if let (Some(actual), Some(listed)) = (actual, claims.tensors.get(name))
            && !listed.contains(&actual)
        {
            let (name, algorithm) = (Escaped::name(name), algorithm.name());
            let predicate =
                format!("has tensor {name}, which does not match its {algorithm} in {list}");
            let problem = tensor.fault(model, tensor.slot.start, Code::ChecksumMismatch, predicate);
            wrong.add(problem.hint(advice_if_damaged_or_changed()));
        }
    }
    let mut findings = wrong.take("more tensor");
    // A wrong tensor explains a wrong whole, and says more.
    if let Some(actual) = read.model_digest.as_ref().filter(|_| findings.is_empty())
        && !claims.whole.contains(&&actual[..])
    {
        let tensors = Count(model.tensor_count()).of("tensor");
        let predicate =
            format!("has a different {} over its {tensors} than in {list}", algorithm.name());
        let problem = Finding::about(&model.label, Code::ChecksumMismatch, predicate);
        findings.push(
            problem
                .detail(format!("found {}", hex::encode(actual)))
                .hint(advice_if_damaged_or_changed()),
        );
    }
    findings
}
