//! A published SHA-256, and what to say of a file that does not match it.

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use crate::discover::InputFile;
use crate::display::{Count, Escaped};
use crate::model::edits::EditRecord;
use crate::record::{OwnFile, RecordedChecksum};
use crate::remedy::{Flag, Invocation, Phrase, phrase, verb};
use crate::source::{Sha256, StoreChecksum};
use crate::storage::Capabilities;
use crate::{Code, Finding};

/// A checksum cannot tell damage from a change that the user made, so this advice covers both.
pub(crate) fn advice_if_damaged_or_changed() -> Phrase {
    phrase![
        "if you did not change the file, delete it and download it again. If you did, a download \
         replaces your change: give its new checksum with ",
        Flag::Checksums
    ]
}

fn advice_if_probably_changed() -> Phrase {
    phrase![
        "if you changed the file on purpose, keep it, and give its new checksum with ",
        Flag::Checksums,
        ". If not, delete it and download it again; that replaces any change"
    ]
}

const ON_A_SERVER: &str = "run the command again. If the result is the same, the checksum or the \
    file on the server is wrong: tell the publisher";

/// A list is written just after its files, and some file systems round times to two seconds.
const TIME_SLACK: Duration = Duration::from_secs(2);

/// A checksum, and where it was found.
#[derive(Clone, Debug, Default)]
pub(crate) struct Published {
    pub sha256: Sha256,
    pub origin: PathBuf,
    /// The file's length, if that was recorded too.
    pub len: Option<u64>,
    /// In a SHA-256 Git repository, a small file's etag hashes a Git prefix and then the content.
    pub may_be_git_id: bool,
    /// The file was written after the record: by a plain copy, or by someone who changed it.
    pub predates_file: bool,
    /// When the list that has the checksum was last written, if that is known.
    pub recorded: Option<SystemTime>,
    /// The file has another length than `len`, and yet its header agrees with that length.
    pub file_was_rewritten: bool,
    /// `gguf edit` has changed the file, and the comparison allows for that.
    pub file_has_edit_record: bool,
    /// An unfinished job began with this checksum, and nothing else gives it now.
    pub is_from_journal: bool,
    /// The Hub or Ollama recorded this checksum, so it cannot have been made from a bad download.
    pub is_from_publisher: bool,
    /// The file's name has a prefix, and this checksum is recorded for the name without it.
    pub is_under_name_of_set: bool,
    /// The user asks whether the file matches as it is now, with any edits.
    pub is_about_present_bytes: bool,
    /// `edit --write-checksum` would not find the list that has this checksum.
    pub is_in_distant_list: bool,
    /// The file had this checksum before gguf dropped or took tensors.
    pub predates_surgery: bool,
}

impl From<StoreChecksum> for Published {
    fn from(record: StoreChecksum) -> Self {
        let StoreChecksum { sha256, origin, len, may_be_git_id, predates_file } = record;
        let of_publisher = Self { is_from_publisher: true, ..Self::default() };
        Self { sha256, origin, len, may_be_git_id, predates_file, ..of_publisher }
    }
}

impl From<&Published> for RecordedChecksum {
    fn from(&Published { sha256, may_be_git_id, is_from_publisher, .. }: &Published) -> Self {
        Self { sha256, may_be_git_id, is_from_publisher }
    }
}

impl RecordedChecksum {
    /// The checksum for a later run, which has it from this file.
    pub fn stored_in(self, file: &Path) -> Published {
        let Self { sha256, may_be_git_id, is_from_publisher } = self;
        Published { may_be_git_id, is_from_publisher, ..Published::new(sha256, file) }
    }

    /// The same for the journal of an unfinished job.
    pub fn recall(self, journal: &Path) -> Published {
        Published { is_from_journal: true, ..self.stored_in(journal) }
    }
}

impl Published {
    pub fn new(sha256: Sha256, origin: &Path) -> Self {
        Self { sha256, origin: origin.to_owned(), ..Self::default() }
    }

    /// Marks this checksum as the publisher's if one of `others` is, and has the same value.
    pub(super) fn confirmed_by(mut self, others: &[Published]) -> Self {
        let agrees = |other: &Published| other.is_from_publisher && other.sha256 == self.sha256;
        self.is_from_publisher |= others.iter().any(agrees);
        self
    }

    /// Whether the file was written after the list that has this checksum.
    pub(super) fn is_older_than(&self, file: &InputFile) -> bool {
        let later = self.recorded.and_then(|time| file.stat.modified.duration_since(time).ok());
        later > Some(TIME_SLACK)
    }

    /// Notes the signs that the file was changed on purpose. Fails if it has the wrong length.
    pub(super) fn compare_with(
        &mut self,
        file: &InputFile,
        has_sound_header: bool,
        edits: Option<&EditRecord>,
    ) -> Option<Finding> {
        if let Some(record) = edits {
            self.file_has_edit_record = true;
            self.len.take_if(|len| *len == record.file_len(&record.original_prefix()));
        }
        self.predates_file |= self.is_older_than(file);
        let len = self.len.filter(|&len| len != file.stat.len)?;
        self.file_was_rewritten = has_sound_header;
        let (has, origin) = (Count(file.stat.len).of("byte"), Escaped::path(&self.origin));
        let predicate = format!("has {has}, but {origin} records {}", Count(len));
        Some(self.advise(&file.path, Finding::about(&file.path, Code::ChecksumMismatch, predicate)))
    }

    /// The finding for a file that hashed to `actual`.
    pub fn mismatch(&self, file: &Path, actual: &Sha256) -> Finding {
        self.advise(file, self.both_hashes(file, "does not match its SHA-256".into(), actual))
    }

    fn both_hashes(&self, file: &Path, predicate: Phrase, actual: &Sha256) -> Finding {
        Finding::about(file, Code::ChecksumMismatch, predicate)
            .detail(format!("expected {}", self.describe()))
            .detail(format!("found    {}", hex::encode(actual)))
    }

    /// The error for an edited file that hashes to `actual`, and had this checksum before its edit.
    pub(super) fn differs_by_edit(&self, file: &Path, actual: &Sha256) -> Finding {
        let predicate =
            phrase!["does not match its SHA-256, because it was changed with ", verb("edit")];
        let problem = self
            .both_hashes(file, predicate, actual)
            .detail("only the edit differs: without it, the file matches");
        if self.is_in_distant_list {
            let hint = "to keep the edit, put the checksum that was found into the list";
            return with_undo_command(problem, file).instead_of_download(hint);
        }
        with_undo_command(with_renewal_command(problem, file), file)
            .instead_of_download("renew the list only if you want this edit")
    }

    /// The warning for a file that matches this checksum only as it was before its edit.
    pub fn predates_edit(&self, file: &Path) -> Finding {
        let origin = Escaped::path(&self.origin);
        let predicate =
            format!("was edited, so it matches the SHA-256 in {origin} only without the edit");
        let mut warning = Finding::about(file, Code::ChecksumMismatch, predicate).into_warning();
        if !self.is_from_publisher && OwnFile::named(&self.origin).is_none() {
            warning = with_renewal_command(warning, file);
        }
        with_undo_command(warning, file)
    }

    fn advise(&self, file: &Path, problem: Finding) -> Finding {
        if self.is_from_journal {
            return problem.detail("an interrupted job with this output began with that checksum").hint(
                "check that the job was for this model. If it was, delete the file and download \
                 it again; that replaces any change that you made to it",
            );
        }
        if !Capabilities::of(file).can_change {
            return problem.hint(ON_A_SERVER);
        }
        if self.predates_surgery {
            let cause = "that checksum is from before you dropped or took tensors with gguf";
            return with_renewal_command(problem.detail(cause), file)
                .instead_of_download("that is no damage; renew the list, or leave it out");
        }
        if self.file_has_edit_record {
            return problem
                .detail("the file was checked with its original header, so your edits are not the cause")
                .detail("the data is probably damaged, unless this checksum was made after an earlier edit")
                .hint("delete the file, download it again, and then repeat your edits");
        }
        if self.file_was_rewritten {
            let sign = "its size is different but matches its header, so it was probably edited, \
                        or is another version";
            return problem
                .detail(sign)
                .detail(phrase![
                    "if you used ",
                    verb("edit"),
                    ", put the model's .undo file beside it again"
                ])
                .hint(advice_if_probably_changed());
        }
        if self.predates_file {
            let sign = "the file is newer than that record, so it may have been edited";
            return problem.detail(sign).hint(advice_if_probably_changed());
        }
        problem.hint(advice_if_damaged_or_changed())
    }

    pub fn describe(&self) -> String {
        format!("{} (from {})", hex::encode(self.sha256), Escaped::path(&self.origin))
    }
}

fn with_renewal_command(finding: Finding, file: &Path) -> Finding {
    finding.command("to renew the list:", Invocation::new("edit", [file]).flag(Flag::WriteChecksum))
}

fn with_undo_command(finding: Finding, file: &Path) -> Finding {
    finding.command("to undo the edit: ", Invocation::new("edit", [file]).flag(Flag::Undo))
}
