//! `verify`: is each model whole, and if not, which files are at fault?

mod listed_files;
mod model_config;
mod options;
mod other_jobs;
mod summary;
mod verdict;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::vec;

use super::batch::{NearbyJobs, Unchecked};
use super::changes::read_expected_value;
use super::choose;
use super::repair::repair_command;
use super::targets::{Targets, needs_subfolders};
use crate::check::data::{DataChecks, Reader};
use crate::check::runtime::Question;
use crate::check::{
    Check, CheckKind, CheckStatus, LanguageModels, chat, companions, correct_loader_line, expect,
    layers_and_loader, runtime, structure,
};
use crate::checksums::{Checksums, GivenList, ListedFile};
use crate::discover::Candidate;
use crate::model::Model;
use crate::progress::{Observer, stop_if_cancelled};
use crate::remedy::{Flag, Phrase, ShellCommand, phrase};
use crate::source::{
    DirCache, DirMemory, Overlay, adapt_to_stored_copy, display_name, origin_of, store_of,
    without_secrets,
};
use crate::storage::{Capabilities, FileSystem, LocalFileSystem};
use crate::{Code, Error, Finding};
use listed_files::{judge_listed_file, note_files_of_found_lists, share_list};
use model_config::ModelConfigs;
use other_jobs::OtherJobs;

pub use options::{Depth, VerifyOptions};
pub use verdict::Verdict;
pub(super) use verdict::bad_download;

/// The data of a model that the runtime refuses is read only up to this size, which takes seconds.
/// Damage may be the true cause, but the user is waiting for the answer.
const WORTH_READING_IF_REFUSED: u64 = 8_000_000_000;

/// Verifies each model as the iterator reaches it. A path with no model gets a verdict too.
///
/// It is an error only if the list of checksums, a value's file, a companion or the model to compare with cannot be opened.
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
    let mut options = options.clone();
    options.recursive = options.recursive || needs_subfolders(fs, &options.models);
    for (key, path) in &options.expect_from_files {
        options.expect.push((key.clone(), read_expected_value(&overlay, path)?));
    }
    let mut targets = Targets::find(&overlay, observer, &options.models, options.recursive);
    let memory = Arc::default();
    let dirs = DirCache::sharing(&overlay, &memory);
    let mut list =
        options.checksums.as_deref().map(|path| GivenList::read(fs, path)).transpose()?;
    let mut listed_files = Vec::new();
    if let Some(list) = &mut list {
        list.is_about_present_bytes = true;
        listed_files = share_list(&overlay, &dirs, list, &mut targets, &options);
    }
    note_files_of_found_lists(&overlay, &dirs, &mut targets, &options);
    let other_jobs = OtherJobs::find(&overlay, &targets.folders);
    let Targets { models, failures, unchecked, paths, .. } = targets;
    // The cache may be the very copy that is checked, or may be damaged.
    overlay.ignore_cache();
    let open = |path| choose::open_one(&overlay, std::slice::from_ref(path));
    let against = options.against.as_ref().map(open).transpose()?.map(|(model, _)| model);
    let companions = options.companions.iter().map(|path| open_companion(&overlay, path));
    let companions = companions.collect::<Result<_, Error>>()?;
    let jobs = NearbyJobs::find(&overlay, &paths, options.recursive);
    let language_models = LanguageModels::among(&models);
    let (own_dirs, mut names) = (DirCache::new(fs), HashMap::new());
    for model in models.iter().filter(|_| options.recursive) {
        names.extend(display_name(&own_dirs, &model.label).map(|name| (model.label.clone(), name)));
    }
    Ok(Verification {
        fs: overlay,
        options,
        observer,
        list,
        against,
        companions,
        jobs,
        other_jobs,
        memory,
        language_models,
        configs: ModelConfigs::default(),
        has_several_models: models.len() > 1,
        failures: failures.into_iter(),
        models: models.into_iter(),
        listed_files: listed_files.into_iter(),
        names,
        unchecked,
    })
}

fn open_companion(fs: &Overlay<'_>, path: &PathBuf) -> Result<Model, Error> {
    let explain = |problem: Finding| match problem.code {
        Code::AmbiguousModel => problem.hint(phrase!["give each companion its own ", Flag::With]),
        _ => problem,
    };
    let (model, _) =
        choose::open_one(fs, std::slice::from_ref(path)).map_err(|error| error.map(explain))?;
    Ok(model)
}

/// The verdicts of [`verify`]. Those on paths that lead to no model come first. Those on the other
/// files of a given list come last.
pub struct Verification<'a> {
    fs: Overlay<'a>,
    options: VerifyOptions,
    observer: &'a dyn Observer,
    list: Option<GivenList>,
    against: Option<Model>,
    companions: Vec<Model>,
    jobs: NearbyJobs,
    other_jobs: OtherJobs,
    memory: Arc<DirMemory>,
    language_models: LanguageModels,
    configs: ModelConfigs,
    has_several_models: bool,
    failures: vec::IntoIter<Finding>,
    models: vec::IntoIter<Candidate>,
    listed_files: vec::IntoIter<ListedFile>,
    /// The name of each model in a store, by its path.
    names: HashMap<PathBuf, String>,
    unchecked: Vec<Unchecked>,
}

impl Iterator for Verification<'_> {
    type Item = Verdict;

    fn next(&mut self) -> Option<Verdict> {
        let mut verdict = if let Some(failure) = self.failures.next() {
            self.explain(failure)
        } else if let Some(model) = self.models.next() {
            self.judge(&model)
        } else {
            let (file, list) = (self.listed_files.next()?, self.options.checksums.as_ref()?);
            judge_listed_file(&self.fs, self.observer, list, &file, &self.options)
        };
        self.other_jobs.forget_those_among(&self.fs, &verdict.findings);
        verdict.name = self.names.get(&verdict.path).cloned();
        let adapt = |finding| adapt_to_stored_copy(&self.fs, finding);
        verdict.findings = verdict.findings.into_iter().map(adapt).collect();
        let is_own = |file: &Path| !verdict.bad_files_of_other.contains(file);
        if verdict.is_model() && verdict.findings.iter().filter_map(bad_download).any(is_own) {
            verdict.repair_command = Some(repair_command(&self.fs, &verdict.path));
        }
        let dirs = DirCache::sharing(&self.fs, &self.memory);
        let with_command = |file: &Path| {
            Some((file.to_owned(), ShellCommand::DownloadAgain(origin_of(&dirs, file)?)))
        };
        verdict.download_commands =
            verdict.download_again().into_iter().filter_map(with_command).collect();
        if verdict.findings.iter().any(|finding| finding.code == Code::Interrupted) {
            (self.models, self.listed_files) = Default::default();
        }
        Some(verdict)
    }
}

impl Verification<'_> {
    /// The label of each verdict that is still to come.
    pub(crate) fn labels(&self) -> impl Iterator<Item = &Path> {
        let failures = self.failures.as_slice().iter();
        let failures = failures.map(|failure| failure.file.as_deref().unwrap_or(Path::new("")));
        let models = self.models.as_slice().iter().map(|model| &*model.label);
        let files = self.listed_files.as_slice().iter().map(|file| &*file.path);
        failures.chain(models).chain(files).map(|path| self.names.get(path).map_or(path, Path::new))
    }

    /// What gets no verdict, such as a subfolder with models in a run that is not recursive.
    pub fn unchecked(&self) -> &[Unchecked] {
        &self.unchecked
    }

    /// A warning for each unfinished job in the searched folders that no verdict has mentioned so
    /// far. The files of such a job may be the only copy of some data.
    pub fn other_jobs(&self) -> Vec<Finding> {
        self.other_jobs.warnings()
    }

    /// The verdict on a path that leads to no model.
    fn explain(&self, failure: Finding) -> Verdict {
        let (path, mut findings) = (failure.file.clone().unwrap_or_default(), vec![failure]);
        self.jobs.explain_failure(&self.fs, &path, &mut findings);
        let mut verdict = Verdict::new(path, &self.options);
        verdict.add([Check::made(CheckKind::Files, findings, "")]);
        verdict
    }

    fn judge(&mut self, candidate: &Candidate) -> Verdict {
        let around = DirCache::sharing(&self.fs, &self.memory);
        let mut model = Model::open(&around, candidate);
        self.jobs.explain_model(&self.fs, candidate, &mut model.findings);
        let of_mounting = self.fs.take_warnings(|path| model.has_file(path));
        model.findings.extend(of_mounting);
        self.refuse_doubtful_files(&around, &mut model);
        let mut verdict = Verdict::on(&model, &self.options);
        if let Some(checks) = self.reason_to_stop(&model) {
            verdict.add(checks);
            return verdict;
        }
        let mut checks = self.check_headers(&around, candidate, &model);
        if let Some(runtime) = self.options.runtime {
            let named = self.files_named_by_user(&around, &model);
            let question = Question { runtime, named, is_one_of_several: self.has_several_models };
            let config = || self.configs.of(&self.fs, &model);
            verdict.merging = runtime::check(&model, &question, config, &mut checks);
        }
        correct_loader_line(&mut checks);
        if model.is_edited() && !self.is_only_about_tensors(&model) {
            (verdict.edits, verdict.renames) = (model.edited_keys(), model.renamed_tensors());
            checks.insert(1, structure::note_edits(&verdict.edits, &verdict.renames));
        }
        if let Some(reason) = self.reason_to_leave_data(&model, &checks) {
            verdict.depth = Depth::Quick;
            let skip = |kind| Check::skipped(kind, reason.clone());
            checks.extend([CheckKind::Data, CheckKind::Checksums].map(skip));
            verdict.add(checks);
            return verdict;
        }
        self.check_data(&around, &model, &mut checks);
        verdict.add(checks);
        if verdict.status_of(CheckKind::Against).is_some() {
            let errors =
                self.against.iter().flat_map(|other| &other.findings).filter(|f| f.is_error());
            verdict.bad_files_of_other = errors.filter_map(|error| error.file.clone()).collect();
        }
        model.point_at_copies(&around, &mut verdict.findings);
        verdict
    }

    /// The whole verdict, if the run is cancelled or if the model's only fault is an unfinished job.
    fn reason_to_stop(&self, model: &Model) -> Option<Vec<Check>> {
        // A quick run has no pass, which is what notices a cancellation otherwise.
        if let Err(error) = stop_if_cancelled(self.observer) {
            return Some(vec![Check::made(CheckKind::Files, error.into_problems(), "")]);
        }
        let is_job = |f: &Finding| matches!(f.code, Code::UnfinishedJob | Code::BadJournal);
        if model.is_sound() || !model.findings.iter().all(is_job) {
            return None;
        }
        let data = Check::skipped(CheckKind::Data, "the job has to be finished or undone first");
        Some(vec![Check::made(CheckKind::Files, model.findings.clone(), ""), data])
    }

    /// The first is always the check of the files.
    fn check_headers(
        &self,
        dirs: &DirCache<'_>,
        candidate: &Candidate,
        model: &Model,
    ) -> Vec<Check> {
        if self.options.depth == Depth::ChecksumsOnly {
            return vec![structure::check_presence(model)];
        }
        let mut checks = Vec::from(structure::check(model));
        checks.extend(layers_and_loader(model, || self.language_models.of(candidate, dirs)));
        checks.push(chat::check(model));
        let has_other_model = || self.language_models.has_other_than(candidate, dirs);
        checks.extend(companions::check(model, &self.companions, has_other_model));
        checks.extend(expect::check(model, &self.options.expect, self.options.expect_tensors));
        checks
    }

    /// The model's files that are arguments themselves, and were not only found beside one.
    fn files_named_by_user<'m>(&self, dirs: &DirCache<'_>, model: &'m Model) -> Vec<&'m Path> {
        let mut named = Vec::new();
        for argument in &self.options.models {
            let shown = without_secrets(argument);
            let is_local = Capabilities::of(argument).has_neighbours;
            let listed = if is_local { dirs.as_listed(argument) } else { shown };
            let is_meant = |file: &&Path| {
                let has_its_name = file.file_name() == listed.file_name();
                *file == listed || has_its_name && store_of(argument).can_mean(argument, file)
            };
            named.extend(model.files.iter().map(|file| &*file.path).find(is_meant));
        }
        named
    }

    /// Why only the headers of this model are read, if that is so.
    fn reason_to_leave_data(&self, model: &Model, checks: &[Check]) -> Option<Phrase> {
        if self.options.depth == Depth::Quick {
            return Some(phrase![Flag::Quick, " reads headers only"]);
        }
        if self.options.runtime.is_none() || self.options.needs_data() {
            return None;
        }
        // People ask whether a model would run before they download it.
        if model.files.iter().any(|file| self.fs.has_server(&file.path)) {
            return Some(phrase![Flag::For, " does not download the weights"]);
        }
        let is_refusal =
            |c: &Check| c.kind == CheckKind::Runtime && c.status == CheckStatus::Failed;
        let bytes = model.files.iter().map(|file| file.stat.len).fold(0, u64::saturating_add);
        (checks.iter().any(is_refusal) && bytes > WORTH_READING_IF_REFUSED)
            .then(|| "the model is large, and would be refused anyway".into())
    }

    fn check_data(&self, dirs: &DirCache<'_>, model: &Model, checks: &mut Vec<Check>) {
        let checksums = if self.is_only_about_tensors(model) {
            Checksums::none(model)
        } else {
            Checksums::find(dirs, model, self.list.as_ref())
        };
        let data = DataChecks {
            reader: Reader { fs: &self.fs, observer: self.observer, model },
            scan: self.options.depth == Depth::Full,
            require_checksums: self.options.require_checksums,
            checksums: &checksums,
            manifest: self.list.as_ref().and_then(|list| list.manifest_for(model)),
            against: self.against.as_ref(),
            published: self.published_checksums(dirs),
        };
        data.run(checks);
    }

    /// Whether the run only holds the model against a list that has tensors, and no files.
    fn is_only_about_tensors(&self, model: &Model) -> bool {
        let has_only_tensors =
            |list: &GivenList| list.manifest_for(model).is_some() && !list.is_about_files();
        self.options.depth == Depth::ChecksumsOnly
            && self.list.as_ref().is_some_and(has_only_tensors)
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
}
