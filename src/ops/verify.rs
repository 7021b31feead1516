//! `verify`: is each model whole, and if not, which files are at fault?

use super::verify_data::DataChecks;
use super::{Depth, Verdict, VerifyOptions, choose};
use crate::check::{self, expect, structure};
use crate::display::{Count, Size};
use crate::journal::Nearby;
use crate::model::checksums::{Checksums, GivenList};
use crate::model::{Candidate, DirCache, Discovery, Model, ModelKind};
use crate::progress::Observer;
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
) -> Result<impl Iterator<Item = Verdict> + 'a, Error> {
    verify_on(&LocalFileSystem, options, observer)
}

pub(super) fn verify_on<'a>(
    fs: &'a dyn FileSystem,
    options: &'a VerifyOptions,
    observer: &'a dyn Observer,
) -> Result<impl Iterator<Item = Verdict> + 'a, Error> {
    if options.depth != Depth::Full && options.against.is_some() {
        return Err(Finding::error(
            Code::Usage,
            "--against compares the data, which --quick does not read",
        )
        .into());
    } else if options.depth == Depth::Quick
        && (options.checksums.is_some() || options.require_checksums)
    {
        return Err(Finding::error(
            Code::Usage,
            "checksums need the data, which --quick does not read",
        )
        .into());
    }
    let overlay = Overlay::new(fs, observer);
    let (models, unmounted) = choose::mount_each(&overlay, &options.models);
    let Discovery { candidates, findings, bystanders } = Discovery::of(&overlay, &models);
    let mut list =
        options.checksums.as_deref().map(|path| GivenList::read(fs, path)).transpose()?;
    list.iter_mut().for_each(|list| list.share_among(&candidates));
    let open = |path| choose::open_one(&overlay, std::slice::from_ref(path));
    let against = options.against.as_ref().map(open).transpose()?.map(|(model, _)| model);
    let nearby = choose::jobs_near(&overlay, &models);

    // A file that was named and is not a model fails, where merge passes over it.
    let no_model = |finding: Finding| {
        let (path, mut findings) = (finding.file.clone().unwrap_or_default(), vec![finding]);
        let jobs = choose::jobs_near(&overlay, std::slice::from_ref(&path));
        jobs.explain_failure(&overlay, &mut findings);
        let mut verdict = Verdict::new(path, options.strict);
        verdict.checked("files", findings, String::new());
        verdict
    };
    let no_models: Vec<_> =
        [unmounted, findings, bystanders].into_iter().flatten().map(no_model).collect();
    let verifier = Verifier { fs: overlay, options, observer, list, against, nearby };
    let mut stopped = false;
    let models = candidates.into_iter().map_while(move |candidate| {
        let verdict = (!stopped).then(|| verifier.judge(&candidate))?;
        stopped = verdict.findings.iter().any(|finding| finding.code == Code::Interrupted);
        Some(verdict)
    });
    Ok(no_models.into_iter().chain(models))
}

struct Verifier<'a> {
    fs: Overlay<'a>,
    options: &'a VerifyOptions,
    observer: &'a dyn Observer,
    list: Option<GivenList>,
    against: Option<Model>,
    nearby: Nearby,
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
    fn judge(&self, candidate: &Candidate) -> Verdict {
        let around = DirCache::new(&self.fs);
        let mut model = Model::open(&around, candidate);
        self.nearby.explain_model(&self.fs, &candidate.paths, &mut model.findings);
        let mut verdict = Verdict::new(model.label.clone(), self.options.strict);
        let is_job = |f: &Finding| matches!(f.code, Code::UnfinishedJob | Code::BadJournal);
        if !model.is_sound() && model.findings.iter().all(is_job) {
            verdict.checked("files", model.findings, String::new());
            verdict.skipped("data", "finish or undo the job first");
            return verdict;
        }
        if self.options.depth == Depth::ChecksumsOnly {
            let errors = model.findings.iter().filter(|finding| finding.is_error());
            verdict.checked("files", errors.cloned().collect(), describe_files(&model));
        } else {
            self.check_headers(&model, &mut verdict);
        }
        if self.options.depth == Depth::Quick {
            ["data", "checksums"]
                .into_iter()
                .for_each(|name| verdict.skipped(name, "--quick reads headers only"));
            return verdict;
        }
        let checks = DataChecks {
            reader: check::data::Reader { fs: &self.fs, observer: self.observer, model: &model },
            options: self.options,
            checksums: &Checksums::find(&around, &model, self.list.as_ref()),
            manifest: self.list.as_ref().and_then(GivenList::manifest),
            against: self.against.as_ref(),
            published: (self.against.iter().filter(|other| other.has_costly_reads()))
                .map(|other| (other, Checksums::find(&around, other, None)))
                .find_map(|(other, sums)| (sums.covered() == other.files.len()).then_some(sums)),
        };
        checks.run(&mut verdict);
        model.point_at_copies(&around, &mut verdict.findings);
        verdict
    }

    fn check_headers(&self, model: &Model, verdict: &mut Verdict) {
        let (tables, files) =
            structure::check(model).into_iter().partition(|f| ABOUT_TABLES.contains(&f.code));
        verdict.checked("files", files, describe_files(model));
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

        match model.has_every_header().then(|| check::completeness(model)) {
            None => verdict.skipped("layers", "that needs every header"),
            Some(result) if result.findings.is_empty() && result.checked.is_empty() => {
                verdict.skipped("layers", "the metadata declares no blocks or shapes to check");
            }
            Some(result) => verdict.checked("layers", result.findings, result.checked.join("; ")),
        }

        let VerifyOptions { expect_tensors, expect: keys, .. } = self.options;
        if let count @ 1.. = keys.len() + usize::from(expect_tensors.is_some()) {
            if !model.has_every_header() && model.declared_tensors.is_none() {
                return verdict.skipped("expected", "no header says");
            }
            let of_keys = keys.iter().filter_map(|(key, value)| expect::key(model, key, value));
            let of_count = expect_tensors.and_then(|count| expect::tensor_count(model, count));
            let passed = format!("{} met", Count::from(count).of("expectation"));
            verdict.checked("expected", of_count.into_iter().chain(of_keys).collect(), passed);
        }
    }
}

fn describe_files(model: &Model) -> String {
    let size = Size(model.files.iter().map(|file| file.stat.len).fold(0, u64::saturating_add));
    let (found, expected) =
        (Count::from(model.files.len()), Count::from(model.expected_files).of(model.kind.noun()));
    match model.kind {
        ModelKind::Single => format!("as long as its header says: {size}"),
        ModelKind::Shards => {
            format!("{found} of {expected}, each as long as its header says: {size}")
        }
        ModelKind::Parts => {
            format!("{found} of {expected}, together as long as the header says: {size}")
        }
    }
}
