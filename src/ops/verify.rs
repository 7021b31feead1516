//! `verify`: is each model whole, and if not, which files are at fault?

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::vec;

use super::listed_files::{judge_listed_file, note_files_of_found_lists, share_list};
use super::nearby_jobs::NearbyJobs;
use super::partners::Partners;
use super::repair::repair_command;
use super::targets::Targets;
use super::verdict::{LAYERS_DIFFER, bad_download};
use super::verify_data::DataChecks;
use super::{Depth, Unchecked, Verdict, VerifyOptions, choose};
use crate::check::{self, Partner, expect, structure};
use crate::display::{Count, Escaped, Size};
use crate::model::checksums::{Checksums, GivenList, ListedFile};
use crate::model::store_names::StoreNames;
use crate::model::{
    Candidate, DirCache, DirMemory, Model, ModelKind, adapt_to_stored_copy,
    command_to_replace_cached,
};
use crate::progress::{Observer, stop_if_cancelled};
use crate::remedy::{Flag, phrase};
use crate::storage::{FileSystem, LocalFileSystem, Overlay};
use crate::{Code, Error, Finding};

/// Verifies each model as the iterator reaches it. A path with no model gets a verdict too.
///
/// It is an error only if the list of checksums or the model to compare with cannot be opened.
///
/// ```
/// use gguf_toolkit::ops::{VerifyOptions, verify};
///
/// let mut options = VerifyOptions::new(["fixtures/tiny"]);
/// options.against = Some("fixtures/whole/tiny.gguf".into());
/// let verdicts: Vec<_> = verify(&options, &())?.collect();
/// assert_eq!(verdicts[0].failure(), None);
/// # Ok::<(), gguf_toolkit::Error>(())
/// ```
pub fn verify<'a>(
    options: &'a VerifyOptions,
    observer: &'a dyn Observer,
) -> Result<Verification<'a>, Error> {
    verify_on(&LocalFileSystem, options, observer)
}

pub(super) fn verify_on<'a>(
    fs: &'a dyn FileSystem,
    options: &'a VerifyOptions,
    observer: &'a dyn Observer,
) -> Result<Verification<'a>, Error> {
    options.check_usage()?;
    let overlay = Overlay::new(fs, observer);
    let mut targets = Targets::find(&overlay, observer, &options.models, options.recursive);
    let memory = Arc::default();
    let dirs = DirCache::sharing(&overlay, &memory);
    let mut list =
        options.checksums.as_deref().map(|path| GivenList::read(fs, path)).transpose()?;
    let mut listed_files = Vec::new();
    if let Some(list) = &mut list {
        list.is_about_present_bytes = true;
        listed_files = share_list(&overlay, &dirs, list, &mut targets, options);
    }
    note_files_of_found_lists(&overlay, &dirs, &mut targets, options);
    let Targets { models, failures, unchecked, paths, .. } = targets;
    // The cache may be the very copy that is checked, or may be damaged.
    overlay.ignore_cache();
    let open = |path| choose::open_one(&overlay, std::slice::from_ref(path));
    let against = options.against.as_ref().map(open).transpose()?.map(|(model, _)| model);
    let jobs = NearbyJobs::find(&overlay, &paths, options.recursive);
    let partners = Partners::among(&models);
    let (mut store_names, mut names) = (StoreNames::new(fs), HashMap::new());
    for model in models.iter().filter(|_| options.recursive) {
        names.extend(store_names.of(&model.label).map(|name| (model.label.clone(), name)));
    }
    let verifier =
        Verifier { fs: overlay, options, observer, list, against, jobs, memory, partners };
    Ok(Verification {
        verifier,
        failures: failures.into_iter(),
        models: models.into_iter(),
        listed_files: listed_files.into_iter(),
        names,
        unchecked,
    })
}

/// The verdicts of [`verify`]. Those on paths that lead to no model come first. Those on the other
/// files of a given list come last.
pub struct Verification<'a> {
    verifier: Verifier<'a>,
    failures: vec::IntoIter<Finding>,
    models: vec::IntoIter<Candidate>,
    listed_files: vec::IntoIter<ListedFile>,
    /// The name of each model in a store, by its path.
    names: HashMap<PathBuf, String>,
    unchecked: Vec<Unchecked>,
}

impl Verification<'_> {
    /// The path of each verdict that is still to come.
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        let failures = self.failures.as_slice().iter();
        let failures = failures.map(|failure| failure.file.as_deref().unwrap_or(Path::new("")));
        let models = self.models.as_slice().iter().map(|model| &*model.label);
        failures.chain(models).chain(self.listed_files.as_slice().iter().map(|file| &*file.path))
    }

    /// What the verdict with this path will have as its [`label`](Verdict::label).
    pub fn label_of<'p>(&'p self, path: &'p Path) -> &'p Path {
        self.names.get(path).map_or(path, Path::new)
    }

    /// What gets no verdict, such as a subfolder with models in a run that is not recursive.
    pub fn unchecked(&self) -> &[Unchecked] {
        &self.unchecked
    }
}

impl Iterator for Verification<'_> {
    type Item = Verdict;

    fn next(&mut self) -> Option<Verdict> {
        let mut verdict = if let Some(failure) = self.failures.next() {
            self.verifier.explain(failure)
        } else if let Some(model) = self.models.next() {
            self.verifier.judge(&model)
        } else {
            let Verifier { fs, observer, options, .. } = &self.verifier;
            let (file, list) = (self.listed_files.next()?, options.checksums.as_ref()?);
            judge_listed_file(fs, *observer, list, &file, options)
        };
        verdict.name = self.names.get(&verdict.path).cloned();
        let adapt = |finding| adapt_to_stored_copy(&self.verifier.fs, finding);
        verdict.findings = verdict.findings.into_iter().map(adapt).collect();
        let is_own = |file: &Path| !verdict.bad_files_of_other.contains(file);
        if verdict.is_model() && verdict.findings.iter().filter_map(bad_download).any(is_own) {
            verdict.repair_command = Some(repair_command(&self.verifier.fs, &verdict.path));
        }
        let dirs = DirCache::sharing(&self.verifier.fs, &self.verifier.memory);
        let with_command =
            |file: &Path| Some((file.to_owned(), command_to_replace_cached(&dirs, file)?));
        verdict.download_commands =
            verdict.download_again().into_iter().filter_map(with_command).collect();
        if verdict.findings.iter().any(|finding| finding.code == Code::Interrupted) {
            (self.models, self.listed_files) = Default::default();
        }
        Some(verdict)
    }
}

struct Verifier<'a> {
    fs: Overlay<'a>,
    options: &'a VerifyOptions,
    observer: &'a dyn Observer,
    list: Option<GivenList>,
    against: Option<Model>,
    jobs: NearbyJobs,
    memory: Arc<DirMemory>,
    partners: Partners,
}

/// Findings about what is inside a header, as opposed to which files there are.
const ABOUT_TABLES: [Code; 12] = [
    Code::DuplicateTensor,
    Code::DuplicateKey,
    Code::ExtraKey,
    Code::BytesOmitted,
    Code::TensorOverlap,
    Code::TensorGap,
    Code::TensorMisaligned,
    Code::BadRowLength,
    Code::UnknownType,
    Code::AlignmentMismatch,
    Code::StaleSplitKeys,
    Code::LlamaIncompatible,
];

impl Verifier<'_> {
    /// The verdict on a path that leads to no model.
    fn explain(&self, failure: Finding) -> Verdict {
        let (path, mut findings) = (failure.file.clone().unwrap_or_default(), vec![failure]);
        self.jobs.explain_failure(&self.fs, &path, &mut findings);
        let mut verdict = Verdict::new(path, self.options);
        verdict.checked("files", findings, String::new());
        verdict
    }

    fn judge(&mut self, candidate: &Candidate) -> Verdict {
        let around = DirCache::sharing(&self.fs, &self.memory);
        let mut model = Model::open(&around, candidate);
        self.jobs.explain_model(&self.fs, candidate, &mut model.findings);
        let of_mounting = self.fs.take_warnings(|path| model.has_file(path));
        model.findings.extend(of_mounting);
        self.refuse_doubtful_files(&around, &mut model);
        let mut verdict = Verdict::on(&model, self.options);
        // A quick run has no pass, which is what notices a cancellation otherwise.
        if let Err(error) = stop_if_cancelled(self.observer) {
            verdict.checked("files", error.into_problems(), String::new());
            return verdict;
        }
        let is_job = |f: &Finding| matches!(f.code, Code::UnfinishedJob | Code::BadJournal);
        if !model.is_sound() && model.findings.iter().all(is_job) {
            verdict.checked("files", model.findings, String::new());
            verdict.skipped("data", "the job has to be finished or undone first");
            return verdict;
        }
        let manifest = self.list.as_ref().and_then(|list| list.manifest_for(&model));
        let is_only_about_tensors = self.options.depth == Depth::ChecksumsOnly
            && manifest.is_some()
            && !self.list.as_ref().is_some_and(GivenList::is_about_files);
        if self.options.depth == Depth::ChecksumsOnly {
            let errors = model.findings.iter().filter(|finding| finding.is_error());
            verdict.checked("files", errors.cloned().collect(), describe_files(&model));
            if !is_only_about_tensors {
                note_edits(&model, &mut verdict);
            }
        } else {
            check_structure(&model, &mut verdict);
            check_contents(&model, &mut verdict, || self.partners.of(candidate, &around));
            self.check_expectations(&model, &mut verdict);
        }
        if self.options.depth == Depth::Quick {
            ["data", "checksums"].into_iter().for_each(|name| {
                verdict.skipped(name, phrase![Flag::Quick, " reads headers only"])
            });
            return verdict;
        }
        let checksums = if is_only_about_tensors {
            Checksums::none(&model)
        } else {
            Checksums::find(&around, &model, self.list.as_ref())
        };
        let checks = DataChecks {
            reader: check::data::Reader { fs: &self.fs, observer: self.observer, model: &model },
            options: self.options,
            checksums: &checksums,
            manifest,
            against: self.against.as_ref(),
            published: self.published_checksums(&around),
        };
        checks.run(&mut verdict);
        model.point_at_copies(&around, &mut verdict.findings);
        verdict
    }

    /// Fails a set that has a shard which may be another model's, unless this run will show that.
    fn refuse_doubtful_files(&self, dirs: &DirCache<'_>, model: &mut Model) {
        let has_manifest =
            self.list.as_ref().is_some_and(|list| list.manifest_for(model).is_some());
        if model.guessed.is_empty() || has_manifest || self.against.is_some() {
            return;
        }
        let checksums = Checksums::find(dirs, model, self.list.as_ref());
        let doubts = model.check_guessed_files(&checksums);
        model.findings.extend(doubts.into_iter().filter(Finding::is_error));
    }

    /// The checksums of the model to compare with, if they can take the place of its data.
    fn published_checksums(&self, dirs: &DirCache<'_>) -> Option<Checksums> {
        let other = self.against.as_ref()?;
        // A copy in a local store may be damaged in spite of its checksum, so its data is read.
        if !other.files.iter().any(|file| self.fs.has_server(&file.path)) {
            return None;
        }
        let checksums = Checksums::find(dirs, other, None);
        (checksums.covered() == other.files.len()).then_some(checksums)
    }

    fn check_expectations(&self, model: &Model, verdict: &mut Verdict) {
        let VerifyOptions { expect_tensors, expect: keys, .. } = self.options;
        if let count @ 1.. = keys.len() + usize::from(expect_tensors.is_some()) {
            if !model.has_every_header() && model.declared_tensors.is_none() {
                return verdict.skipped("expected", why_headers_are_lacking(model));
            }
            let of_keys = keys.iter().filter_map(|(key, value)| expect::key(model, key, value));
            let of_count = expect_tensors.and_then(|count| expect::tensor_count(model, count));
            let passed = format!("{} met", Count::from(count).of("expectation"));
            verdict.checked("expected", of_count.into_iter().chain(of_keys).collect(), passed);
        }
    }
}

fn check_structure(model: &Model, verdict: &mut Verdict) {
    let (tables, files) =
        structure::check(model).into_iter().partition(|f| ABOUT_TABLES.contains(&f.code));
    verdict.checked("files", files, describe_files(model));
    note_edits(model, verdict);
    if model.shards.is_empty() {
        verdict.skipped("tensors", "no header can be read");
    } else {
        let count = match model.declared_tensors {
            Some(all) => format!("{} of {} declared", Count(model.tensor_count()), Count(all)),
            None => Count(model.tensor_count()).to_string(),
        };
        verdict.checked("tensors", tables, count + "; no repeats, gaps or overlaps");
        verdict.covered_all(model.has_every_header());
    }
}

/// Says which keys are the user's, because a checksum can vouch only for the rest.
fn note_edits(model: &Model, verdict: &mut Verdict) {
    const MOST_NAMES: usize = 8;
    let Some(record) = &model.edits else { return };
    verdict.edits = record.user_changes();
    let shown = verdict.edits.iter().take(MOST_NAMES);
    let mut names: Vec<_> = shown.map(|change| Escaped::name(change.name()).to_string()).collect();
    if let more @ 1.. = verdict.edits.len() - names.len() {
        names.push(format!("and {}", Count::from(more).of("more key")));
    }
    let detail = if names.is_empty() {
        "the file was edited, but all keys have their original values".into()
    } else {
        format!("changed keys: {}", names.join(", "))
    };
    verdict.checked("edits", Vec::new(), detail);
}

fn check_contents<'p>(
    model: &Model,
    verdict: &mut Verdict,
    partners: impl FnOnce() -> Vec<&'p Partner>,
) {
    if !model.has_every_header() {
        verdict.skipped("layers", why_headers_are_lacking(model));
        return verdict.skipped("loader", why_headers_are_lacking(model));
    }
    let (layers, loader) = check::layers_and_loader(model, partners);
    let start = verdict.findings.len();
    if layers.findings.is_empty() && layers.checked.is_empty() {
        verdict.skipped("layers", "the metadata declares no blocks or shapes to check");
    } else if layers.findings.is_empty() {
        verdict.checked("layers", Vec::new(), layers.checked.join("; "));
    } else {
        verdict.checked("layers", layers.findings, LAYERS_DIFFER.into());
    }
    verdict.layer_findings = start..verdict.findings.len();
    if loader.was_checked {
        verdict.checked("loader", loader.findings, loader.detail);
    } else {
        verdict.skipped("loader", &loader.detail);
    }
}

fn describe_files(model: &Model) -> String {
    let size = Size(model.files.iter().map(|file| file.stat.len).fold(0, u64::saturating_add));
    let (found, expected) =
        (Count::from(model.files.len()), Count::from(model.expected_files).of(model.kind.noun()));
    match model.kind {
        _ if model.is_badly_merged() && model.files.len() == 1 => {
            format!("size matches the header: {size}")
        }
        ModelKind::Single => format!("size matches the header: {size}"),
        ModelKind::Shards => format!("{found} of {expected}; sizes match the headers: {size}"),
        ModelKind::Parts => format!("{found} of {expected}; total size matches the header: {size}"),
    }
}

fn why_headers_are_lacking(model: &Model) -> &'static str {
    if model.is_badly_merged() && model.files.len() == 1 {
        "the file must be repaired first"
    } else if model.kind == ModelKind::Shards && model.files.len() < model.expected_files {
        "a shard is missing"
    } else {
        "a header cannot be read"
    }
}
