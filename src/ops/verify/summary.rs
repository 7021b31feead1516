//! Puts a verdict into one sentence.

use std::collections::BTreeSet;
use std::path::Path;

use super::{Depth, Verdict};
use crate::check::runtime::{Merging, Runtime, is_refusal};
use crate::check::{Check, CheckKind, CheckStatus, FilePurpose};
use crate::display::{Count, Escaped, Size, ranges};
use crate::model::ModelKind;
use crate::source::MemberName;
use crate::{Code, Finding};

/// Up to this many shards are named by their numbers. More are counted.
const MOST_NUMBERS: usize = 8;

/// As warnings that llama.cpp does not confirm, these say only that a model is unlike most others.
const ABOUT_LAYERS: [Code; 4] =
    [Code::BlockMissing, Code::BlockUnexpected, Code::VocabularyMismatch, Code::ShapeMismatch];

const SAME_AS_OTHER: &str = "its keys and tensors match the other model";

impl Verdict {
    /// The main cause of a failure, or what a pass means: `shard 4 of 10 is missing`.
    pub fn summary(&self) -> String {
        let refusal = self.runtime.filter(|_| self.runtime_would_refuse());
        match (self.describe_errors(), refusal) {
            (Some(errors), Some(runtime)) => {
                format!("{errors}; {}", self.describe_refusal(runtime))
            }
            (Some(errors), None) => errors,
            (None, Some(runtime)) => self.describe_refusal(runtime),
            (None, None) => self.describe_pass(),
        }
    }

    /// The main cause among the errors, without the reasons for which the runtime refuses the model.
    fn describe_errors(&self) -> Option<String> {
        let is_damage = |finding: &&Finding| finding.is_error() && !self.is_refusal(finding);
        let mut errors = self.findings.iter().filter(is_damage);
        let main = errors.clone().rev().max_by_key(|error| error.code.exit_status())?;
        let cause = self.describe(main);
        // A second fault in the same file mostly has the same cause.
        Some(
            match errors
                .find(|error| error.code != main.code)
                .filter(|other| other.file != main.file)
            {
                Some(other) if self.describe(other) != cause => {
                    format!("{cause}, and {}", self.describe(other))
                }
                _ => cause,
            },
        )
    }

    fn is_refusal(&self, finding: &Finding) -> bool {
        self.runtime_would_refuse()
            && self.runtime.is_some_and(|runtime| is_refusal(runtime, finding))
    }

    fn describe_refusal(&self, runtime: Runtime) -> String {
        let ending = match self.merging {
            Some(Merging::Cures) => " until it is merged",
            Some(Merging::DoesNotHelp) => ", and merging will not help",
            None if runtime == Runtime::LlamaCpp => self.easy_cause_of_refusal(),
            None => "",
        };
        format!("{runtime} would refuse it{ending}")
    }

    /// These causes are easy to cure, and should not make anyone give up on the model.
    fn easy_cause_of_refusal(&self) -> &'static str {
        let mut causes = self.findings.iter().filter(|finding| finding.stops_llama_cpp);
        let is_about_later_shard = |finding: &Finding| {
            finding.code == Code::RuntimeRefuses && finding.file.as_ref() != Some(&self.path)
        };
        if causes.clone().all(|finding| finding.code == Code::ShardMisnamed) {
            " because of its file names"
        } else if causes.clone().all(is_about_later_shard) {
            " if it is given a later shard"
        } else if causes.all(|finding| finding.code == Code::BadTemplate) {
            " because of its chat template"
        } else {
            ""
        }
    }

    /// For a model with no error.
    fn describe_pass(&self) -> String {
        let state = match self.files.as_ref().and_then(|files| files.purpose) {
            None | Some(FilePurpose::LanguageModel | FilePurpose::Unstated) => {
                self.what_is_known().into()
            }
            Some(other) => format!("{}; {}", other.description(), self.what_is_known()),
        };
        let has_passed = |check| self.status_of(check) == Some(CheckStatus::Ok);
        if self.llama_cpp_would_refuse() {
            return format!(
                "{state}, but llama.cpp would refuse it{}",
                self.easy_cause_of_refusal()
            );
        }
        if let Some(warning) = self.sign_of_bad_output() {
            let loads = if has_passed(CheckKind::Loader) { ", and it loads" } else { "" };
            return format!("{state}{loads}, but {}", self.describe(warning));
        }
        if let Some(warning) = self.findings.first() {
            return self.describe_warning(&state, warning);
        }
        let is_partial = self.status_of(CheckKind::Runtime) == Some(CheckStatus::Partial);
        let for_runtime = match self.runtime {
            Some(runtime) if is_partial => format!("; it was only partly judged for {runtime}"),
            Some(runtime) if has_passed(CheckKind::Runtime) => {
                format!("; nothing known against it in {runtime}")
            }
            _ => String::new(),
        };
        let (has_checksums, is_same) =
            (has_passed(CheckKind::Checksums), has_passed(CheckKind::Against));
        match self.depth {
            Depth::ChecksumsOnly => state,
            Depth::Quick => format!("{state}{for_runtime}; the data was not read"),
            _ if has_checksums && is_same => {
                format!("{state}, it matches its checksums, and {SAME_AS_OTHER}{for_runtime}")
            }
            _ if has_checksums => format!("{state}, and it matches its checksums{for_runtime}"),
            _ if is_same => format!("{state}, and {SAME_AS_OTHER}{for_runtime}"),
            _ if self.runtime.is_some() => format!("{state}{for_runtime}"),
            _ => format!("{state}, but without checksums some damage cannot be detected"),
        }
    }

    /// Whether [`summary`](Self::summary) gives the result of this check, so that a screen need not.
    pub(crate) fn is_in_summary(&self, check: &Check) -> bool {
        if !self.findings.is_empty() {
            return false;
        }
        let is_plain_run = self.runtime.is_none() && self.status_of(CheckKind::Against).is_none();
        match (check.kind, check.status) {
            (CheckKind::Against | CheckKind::Runtime, CheckStatus::Ok) => true,
            (CheckKind::Data, CheckStatus::Skipped) => self.depth == Depth::Quick,
            (CheckKind::Checksums, CheckStatus::Skipped) => match self.depth {
                Depth::Quick => true,
                Depth::Full => is_plain_run,
                Depth::ChecksumsOnly => false,
            },
            _ => false,
        }
    }

    /// `llama.cpp 1.0.0 accepts it`, if the loader's check says so and no runtime was named.
    pub(crate) fn acceptance(&self) -> Option<String> {
        let is_accepted = self.status_of(CheckKind::Loader) == Some(CheckStatus::Ok);
        (is_accepted && self.is_language_model() && self.runtime.is_none())
            .then(|| format!("{} accepts it", Runtime::LlamaCpp))
    }

    pub(crate) fn is_language_model(&self) -> bool {
        self.files.as_ref().and_then(|files| files.purpose) == Some(FilePurpose::LanguageModel)
    }

    fn describe_warning(&self, state: &str, warning: &Finding) -> String {
        // As a warning, this says that a checksum is from before an edit.
        if warning.code == Code::ChecksumMismatch {
            let edits = if self.renames.is_empty() { "the edited keys" } else { "your edits" };
            let matches = format!("it matches its checksums, except for {edits}");
            return match self.depth {
                Depth::ChecksumsOnly => matches,
                _ => format!("{state}, and {matches}"),
            };
        }
        if ABOUT_LAYERS.contains(&warning.code) {
            return format!("{state}, but its blocks are unusual");
        }
        format!("{state}, but {}", self.describe(warning))
    }

    /// The files and their size, such as `10 shards, 432.1 GB`. `None` if the path led to no model.
    pub(crate) fn contents(&self) -> Option<String> {
        let files = self.files.as_ref()?;
        let count = Count::from(files.present.len()).of(files.kind.noun());
        Some(format!("{count}, {}", Size(files.bytes)))
    }

    /// The most that can be said of a model with no error.
    fn what_is_known(&self) -> &'static str {
        let is_length_unsure = self.findings.iter().any(|f| f.code == Code::LengthUnconfirmed);
        let is_vouched_for = matches!(
            self.status_of(CheckKind::Checksums),
            Some(CheckStatus::Ok | CheckStatus::Warning)
        );
        match self.depth {
            Depth::ChecksumsOnly if is_vouched_for => "it matches its checksums",
            Depth::ChecksumsOnly => "no mismatch was found",
            _ if is_length_unsure => "no damage was found",
            Depth::Quick => "headers and sizes match",
            _ => "complete",
        }
    }

    fn is_about_other_model(&self, finding: &Finding) -> bool {
        finding.file.as_ref().is_some_and(|file| self.bad_files_of_other.contains(file))
    }

    /// Describes this finding together with all the others of its kind.
    fn describe(&self, finding: &Finding) -> String {
        if self.is_about_other_model(finding) {
            return "the other model is incomplete, damaged or unreadable".into();
        }
        let (one, several) = match short_form_of(finding.code) {
            Some(ShortForm::OfModel(clause)) => return clause.into(),
            Some(ShortForm::OfFiles(one, several)) => (one, several),
            None if finding.code == Code::NoSuchPath
                && finding.file.as_ref() == Some(&self.path) =>
            {
                return "it was not found".into();
            }
            None => return finding.message.clone(),
        };
        let is_alike = |other: &&Finding| {
            (other.code, other.severity) == (finding.code, finding.severity)
                && !self.is_about_other_model(other)
        };
        let alike = self.findings.iter().filter(is_alike);
        let paths: BTreeSet<_> = alike.filter_map(|other| other.file.as_deref()).collect();
        let Some(files) = &self.files else { return format!("it {one}") };
        // Without numbered names, a missing shard is reported in a file that is there.
        if finding.code == Code::ShardMissing && paths.iter().any(|p| files.present.contains(*p)) {
            return "the set is missing a shard".into();
        }
        match Vec::from_iter(paths)[..] {
            [] => format!("it {one}"),
            [only] if only == self.path && files.expected == 1 => format!("the file {one}"),
            [only] if only == self.path && !files.present.contains(only) => format!("it {one}"),
            [only] => format!("{} {one}", name_files(files.kind, &[only])),
            ref paths => format!("{} {several}", name_files(files.kind, paths)),
        }
    }
}

/// `shard 4 of 10`, `shards 2, 4-6 of 10`, a file's name, or `12 shards`.
fn name_files(kind: ModelKind, paths: &[&Path]) -> String {
    let noun = kind.noun();
    let place = |path: &&Path| MemberName::of(path).and_then(|n| Some((n.index, n.family.total?)));
    let places: Option<BTreeSet<_>> = paths.iter().map(place).collect();
    match (places.map(Vec::from_iter).as_deref(), paths) {
        (Some([(number, total)]), [_]) => format!("{noun} {number} of {total}"),
        (Some(places @ [(_, total), ..]), _)
            if places.len() == paths.len() && paths.len() <= MOST_NUMBERS =>
        {
            let numbers: Vec<_> = places.iter().map(|(number, _)| *number).collect();
            format!("{noun}s {} of {total}", ranges(&numbers, ", "))
        }
        (_, [only]) => Escaped::path(only.file_name().unwrap_or(only.as_os_str())).to_string(),
        _ => Count::from(paths.len()).of(noun),
    }
}

/// A few words for a kind of finding.
enum ShortForm {
    /// What follows the names of one file, and of several.
    OfFiles(&'static str, &'static str),
    /// A whole clause.
    OfModel(&'static str),
}

/// `None` for a kind whose own message says it best, such as a failed system call.
fn short_form_of(code: Code) -> Option<ShortForm> {
    use Code::*;
    use ShortForm::{OfFiles, OfModel};
    Some(match code {
        ShardMissing => OfFiles("is missing", "are missing"),
        Truncated => OfFiles("is incomplete", "are incomplete"),
        NotGguf => OfFiles("is not in the GGUF format", "are not in the GGUF format"),
        UnsupportedVersion => {
            OfFiles("has an unknown GGUF version", "have an unknown GGUF version")
        }
        BadHeader | BadSplitKey => OfFiles("has a damaged header", "have damaged headers"),
        LimitExceeded => OfFiles("is damaged or too large", "are damaged or too large"),
        DownloadUnfinished => OfFiles("is an unfinished download", "are unfinished downloads"),
        DownloadRestarted => OfFiles(
            "was damaged when its download started again",
            "were damaged when their downloads started again",
        ),
        ShardSwapped | ShardMisnamed => OfFiles("has the wrong name", "have the wrong names"),
        ShardForeign => OfFiles("does not belong to this set", "do not belong to this set"),
        TrailingBytes => OfFiles("has extra bytes at the end", "have extra bytes at the end"),
        LengthUnconfirmed => OfFiles("may be incomplete", "may be incomplete"),
        ChecksumMismatch => OfFiles("does not match its checksum", "do not match their checksums"),
        ChecksumMissing => OfFiles("is not covered by a checksum", "are not covered by a checksum"),
        NotFinite => OfFiles("has NaN or Inf values", "have NaN or Inf values"),
        OutlierWeight => {
            OfFiles("has a weight that is far too large", "have weights that are far too large")
        }
        ZeroRun => OfFiles("has a long run of zeros", "have long runs of zeros"),
        InputChanged => OfFiles("changed while it was read", "changed while they were read"),
        PermissionDenied => {
            OfFiles("cannot be read: permission denied", "cannot be read: permission denied")
        }

        NoModel => OfModel("no model was found"),
        UnsafePath => OfModel("a file has an unsafe path"),
        AmbiguousModel => OfModel("there is more than one model"),
        ShardDuplicate => OfModel("two files hold the same part of the model"),
        CountMismatch => OfModel("the counts of shards or tensors disagree"),
        ExpectationFailed => OfModel("it is not as you expected"),
        DuplicateTensor => OfModel("two tensors have the same name"),
        DuplicateKey => OfModel("two keys have the same name"),
        ExtraKey => OfModel("a later shard has a key that the first lacks"),
        TensorOverlap | TensorGap | TensorMisaligned => OfModel("a tensor is in the wrong place"),
        BadRowLength => OfModel("a tensor's shape does not fit its type"),
        UnknownType => OfModel("a tensor has a type that llama.cpp does not know"),
        AlignmentMismatch | AlignmentAmbiguous => OfModel("the data is not aligned as declared"),
        BytesOmitted => OfModel("there are bytes that belong to no tensor"),
        BadChecksumList => OfModel("a list of checksums cannot be used"),
        StaleSplitKeys => OfModel("it has split.* keys that were left by a merge"),
        ShardsConcatenated => OfModel("its shards were joined end to end, not merged"),
        OldSetRemains => OfModel("an older set of shards is in the same folder"),
        LlamaIncompatible => OfModel("it uses a feature that llama.cpp lacks"),
        BlockMissing => OfModel("a block of the model is missing"),
        BlockUnexpected => OfModel("it has more blocks than it declares"),
        TensorMissing => OfModel("a tensor is missing"),
        TensorUnused => OfModel("it has a tensor that its architecture does not use"),
        VocabularyMismatch => OfModel("the vocabulary does not fit the rest of the model"),
        ShapeMismatch => OfModel("a tensor's shape does not fit the keys"),
        ZeroNorm => OfModel("the weights of a norm are all zeros"),
        KeyMissing => OfModel("a key is missing"),
        KeyType => OfModel("a key has the wrong type or length"),
        KeyValue => OfModel("a key has a value that cannot work"),
        BadTokenizer => OfModel("the tokenizer has a fault"),
        BadTemplate => OfModel("a chat template does not work"),
        MessageDropped => OfModel("its chat template drops a message"),
        MarkerSplit => OfModel("a marker of its chat template would be split"),
        MarkerMissing => OfModel("its chat template does not fit its vocabulary"),
        StopMissing => OfModel("it will not stop talking"),
        StopIsText => OfModel("its answers will stop too early"),
        DoubleBos => OfModel("each chat starts with two BOS tokens"),
        RerankerHeadMissing => OfModel("its scores will mean nothing"),
        ProjectorMismatch => OfModel("the projector cannot be used with the model"),
        CompanionMismatch => OfModel("a companion cannot be used with it"),
        // As an error, this has a summary of its own.
        RuntimeRefuses => OfModel("it cannot be run in the usual way"),
        ModelsDiffer => OfModel("it differs from the other model"),
        SameFile => OfModel("it shares a file with the other model"),
        UnfinishedJob => OfModel("it has an unfinished job"),
        BadJournal => OfModel("the journal of an unfinished job cannot be used"),
        Interrupted => OfModel("the check was interrupted"),
        _ => return None,
    })
}
