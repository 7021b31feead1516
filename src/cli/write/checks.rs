//! Says what a verb that writes has checked, and what it has not.

use anstyle::Style;

use crate::Code;
use crate::cli::styles::{CAUTION, GOOD};
use crate::cli::tensor_changes;
use crate::display::Count;
use crate::ops::{ModelSummary, Outcome, ReadBack, WriteReport};

pub struct CheckLine {
    pub style: Style,
    pub subject: &'static str,
    pub text: String,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Status {
    Passed,
    /// The inputs have no checksum, which is common, and is no fault of the run.
    NoChecksum,
    /// The check was left out, was made only in part, or gave a warning.
    Doubt,
}

type Check = (&'static str, Status, String);

/// One line for each check. Unless `is_verbose`, a run with nothing unusual gets one line for all.
pub fn lines(report: &WriteReport, model: &ModelSummary, is_verbose: bool) -> Vec<CheckLine> {
    let has_unread_clones = report.outcome == Outcome::Written
        && report.cloning.is_some_and(|cloning| !cloning.cloned_bytes_were_read);
    let mut checks = if has_unread_clones {
        let text = "not checked, because the cloned data was not read; `gguf verify` checks it";
        vec![("inputs", Status::Doubt, text.into())]
    } else {
        of_inputs(report, model)
    };
    checks.extend(of_outputs(report, model, has_unread_clones));

    let has_doubt = checks.iter().any(|(_, status, _)| *status == Status::Doubt);
    if !is_verbose && !has_doubt {
        let text = match report.checksums.matched {
            0 => "every byte of the copy; no published SHA-256 was found for the input".into(),
            count => format!(
                "every byte of the copy, and the published SHA-256 of {}",
                Count::from(count).of(model.kind.noun())
            ),
        };
        let text = with_note_on_cache(&text, report);
        return vec![CheckLine { style: GOOD, subject: "verified", text }];
    }
    let line = |(subject, status, text)| CheckLine {
        style: if status == Status::Passed { GOOD } else { CAUTION },
        subject,
        text,
    };
    checks.into_iter().map(line).collect()
}

/// Every claim that the output was verified goes through this, because a read from memory proves
/// less than one from the disk.
pub fn with_note_on_cache(claim: &str, report: &WriteReport) -> String {
    if report.read_back != Some(ReadBack::MaybeCached) {
        return claim.into();
    }
    let file_system = report.space.as_ref().map_or("unknown", |space| space.file_system);
    format!("{claim} (this {file_system} file system may answer from memory)")
}

fn of_inputs(report: &WriteReport, model: &ModelSummary) -> Vec<Check> {
    let (matched, files) = (Count::from(report.checksums.matched), Count::from(model.files.len()));
    let text = format!("{matched} of {files} match their published SHA-256");
    let mut checks = vec![match report.checksums.matched {
        0 => {
            let text = "no published SHA-256 was found, so not all damage can be detected";
            ("inputs", Status::NoChecksum, text.into())
        }
        all if all == model.files.len() => ("inputs", Status::Passed, text),
        _ => ("inputs", Status::Doubt, text + "; none was found for the rest"),
    }];
    if let Some(note) = tensor_changes::note_on_donor(&report.tensors) {
        checks.push(("donor", Status::Doubt, note.into()));
    }

    let has_warning = |codes: &[Code]| report.warnings.iter().any(|it| codes.contains(&it.code));
    let damage = [Code::ZeroRun, Code::NotFinite, Code::DownloadRestarted, Code::OutlierWeight];
    let (status, text) = if !report.scanned {
        (Status::Doubt, "not scanned for runs of zeros and NaNs")
    } else if has_warning(&damage) {
        (Status::Doubt, "the inputs may be damaged; see the warning")
    } else if has_warning(&[Code::UnknownType]) {
        (Status::Doubt, "no gaps found; tensors of an unknown type cannot be checked for NaNs")
    } else {
        (Status::Passed, "scanned for runs of zeros and NaNs; no sign of a damaged download")
    };
    checks.push(("data", status, text.into()));
    checks
}

fn of_outputs(report: &WriteReport, model: &ModelSummary, has_unread_clones: bool) -> Vec<Check> {
    let verb = if report.outcome == Outcome::AlreadyThere { "read" } else { "read again" };
    let (status, text) = match report.read_back {
        Some(_) if has_unread_clones => {
            let text = "synced; the copied bytes were read again and match; the cloned bytes were not read";
            (Status::Doubt, text.into())
        }
        Some(ReadBack::PastCache) => {
            (Status::Passed, format!("synced and {verb} from the disk; every byte matches"))
        }
        Some(_) => {
            let claim = format!("synced and {verb}; every byte matches");
            (Status::Passed, with_note_on_cache(&claim, report))
        }
        None if report.outcome == Outcome::Streamed => {
            (Status::Doubt, "a stream cannot be read again to verify it".into())
        }
        None => (Status::Doubt, "synced, but not verified (--no-verify)".into()),
    };
    let mut checks = vec![("copy", status, text)];
    if report.read_back.is_some() {
        let written = Count(report.outputs.iter().map(|output| output.tensor_count).sum());
        let text = if report.tensors.is_empty() {
            format!("{written} of {}; names, types and shapes match", Count(model.tensor_count))
        } else {
            format!("all {written} match their sources")
        };
        checks.push(("tensors", Status::Passed, text));
    }
    checks
}
