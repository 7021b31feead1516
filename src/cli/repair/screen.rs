//! The text report of `repair` and `update`.

use std::path::Path;

use crate::cli::console::Console;
use crate::cli::figures::and_more;
use crate::cli::page::Page;
use crate::cli::{differences, wording};
use crate::display::{Count, Escaped, Size};
use crate::ops::{FileRepair, Outcome, RepairReport};
use crate::remedy::{Flag, Invocation, ShellCommand};

const MOST_FILES: usize = 50;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RepairVerb {
    Repair,
    Update,
}

pub struct RepairScreen<'a> {
    pub report: &'a RepairReport,
    pub verb: RepairVerb,
    pub dry_run: bool,
    pub is_undo: bool,
}

impl RepairScreen<'_> {
    pub fn show(&self, console: &Console) {
        let (report, mut page) = (self.report, Page::new(console));
        let noun = if self.verb == RepairVerb::Repair { "repair" } else { "update" };
        if self.is_undo {
            return self.show_undo(&mut page, noun);
        }
        match report.outcome {
            Outcome::Undone => {
                return page.line(&format!(
                    "the unfinished {noun} was given up, and its files were deleted"
                ));
            }
            Outcome::WouldUndo => {
                return page.line(&format!(
                    "dry run: the files of the unfinished {noun} would be deleted"
                ));
            }
            Outcome::NothingToUndo => {
                return page.line(&format!("nothing to abort: there is no unfinished {noun}"));
            }
            Outcome::Unfinished if !self.dry_run => return,
            _ => {}
        }
        if let (Some(source), Some(record)) = (&report.source, &report.source_record) {
            page.unwrapped(0, &format!("source: {}", Escaped::path(source)));
            let commit = report.commit.as_deref().and_then(|commit| commit.get(..7));
            let at = commit.map_or(String::new(), |commit| format!("at commit {commit}; "));
            page.line(&format!("  {at}the address is from {}", Escaped::path(record)));
        }
        differences::show(&mut page, &report.differences, None);
        for file in report.files.iter().take(MOST_FILES) {
            let name = Escaped::path(file.path.file_name().map_or(&*file.path, Path::new));
            page.line(&format!("{name}: {}", self.describe(file)));
        }
        if let Some(more) = and_more(report.files.len(), MOST_FILES, "file") {
            page.line(&format!("{more}; --json lists them all"));
        }
        if report.outcome == Outcome::Unfinished {
            return;
        }
        if !report.deleted.is_empty() {
            let count = Count::from(report.deleted.len()).of("old file");
            page.line(&format!("deleted {count}, because the new version is divided differently"));
        }
        if !report.kept_edits.is_empty() {
            let names: Vec<_> = report
                .kept_edits
                .iter()
                .map(|edit| Escaped::new(edit.name()).to_string())
                .collect();
            page.line(&format!("your edits are kept: {}", names.join(", ")));
        }
        if !report.renewed_lists.is_empty() {
            let count = Count::from(report.renewed_lists.len()).of("checksum list");
            page.line(&format!("wrote the new SHA-256 to {count}"));
        }
        if report.is_padded {
            page.note("the header is padded, so that the data did not move. The file has the publisher's SHA-256 only without that padding");
        }
        page.line(&self.conclusion());
        if !report.kept.is_empty() {
            let what = match self.verb {
                RepairVerb::Repair => "the overwritten bytes",
                RepairVerb::Update if report.method.is_some() => "the old header",
                RepairVerb::Update => "the old version",
            };
            page.line(&format!("kept {what} ({})", Size(report.kept_bytes)));
            if let Some(file) = report.undo_file_of.as_deref() {
                let command = wording::invocation(&Invocation::new(noun, [file]).flag(Flag::Undo));
                page.command(&format!("to undo the {noun}: "), &command);
            }
            self.show_how_to_free(&mut page);
        }
    }

    fn show_undo(&self, page: &mut Page<'_>, noun: &str) {
        let (report, files) = (self.report, Count::from(self.report.changed.len()).of("file"));
        match report.outcome {
            Outcome::Undone => page.line(&format!("the {noun} was undone in {files}")),
            Outcome::WouldUndo => {
                page.line(&format!("dry run: the {noun} would be undone in {files}"))
            }
            Outcome::NothingToUndo => page
                .line(&format!("nothing to undo: no {noun} has kept an old version of this model")),
            _ => {}
        }
        if !report.kept.is_empty() {
            page.line(&format!("kept the newer version ({})", Size(report.kept_bytes)));
            self.show_how_to_free(page);
        }
    }

    fn show_how_to_free(&self, page: &mut Page<'_>) {
        let command = wording::command(&ShellCommand::Delete(self.report.kept.clone()));
        page.command("to free that space: ", &command);
    }

    /// Whether bytes were taken from the source with no checksum to show that they are right.
    fn went_by_comparison(&self) -> bool {
        !self.dry_run && self.report.compared_files > 0
    }

    fn describe(&self, file: &FileRepair) -> String {
        let mut parts = Vec::new();
        if self.verb == RepairVerb::Update && !file.is_new && file.has_wrong_header {
            let moves_data = self.report.method.is_some_and(|method| method.moves_data());
            return match (self.dry_run, moves_data) {
                (true, false) => "only its header would be written",
                (true, true) => "it would be written again with the new header, from local data",
                (false, false) => "only its header was written",
                (false, true) => "it was written again with the new header, from local data",
            }
            .into();
        }
        let (is, has) = if self.dry_run { ("is", "has") } else { ("was", "had") };
        if file.is_new && self.verb == RepairVerb::Update {
            parts.push(if self.dry_run { "would be written" } else { "was written" }.into());
        } else if file.is_not_gguf {
            parts.push(format!("{is} empty, or not a GGUF file"));
        } else if file.is_new {
            parts.push(format!("{is} missing"));
        } else if file.missing_bytes > 0 {
            parts.push(format!("{is} {} too short", Size(file.missing_bytes)));
        }
        if file.has_wrong_header {
            parts.push(format!("{has} a damaged header"));
        }
        if file.damaged_bytes > 0 && self.went_by_comparison() {
            parts.push(format!("differed from the source in {}", Size(file.damaged_bytes)));
        } else if file.damaged_bytes > 0 && self.dry_run {
            // Only the source's bytes can confirm what the scan suspects.
            parts.push(format!("has {} that may be damaged", Size(file.damaged_bytes)));
        } else if file.damaged_bytes > 0 {
            parts.push(format!("had {} of damaged data", Size(file.damaged_bytes)));
        }
        if file.extra_bytes > 0 {
            parts.push(format!("{is} {} too long", Size(file.extra_bytes)));
        }
        if file.is_in_doubt {
            parts.push("has to be compared with the source, to find any damage".into());
        }
        if parts.is_empty() {
            parts.push(format!("{is} left unfinished by an earlier run"));
        }
        if file.reused_bytes > 0 {
            let origin = match &file.unfinished_download {
                Some(path) => format!("the unfinished download {}", Escaped::path(path)),
                None => "the old version".into(),
            };
            parts.push(format!("{} taken from {origin}", Size(file.reused_bytes)));
        }
        if file.fetched_bytes > 0 {
            parts.push(format!(
                "{} {}",
                Size(file.fetched_bytes),
                if self.dry_run { "to fetch" } else { "fetched" }
            ));
        }
        parts.join("; ")
    }

    fn conclusion(&self) -> String {
        let report = self.report;
        let whole = Size(report.source_bytes);
        if report.outcome == Outcome::WouldWrite {
            let is_certain =
                !report.differences.is_empty() || report.files.iter().any(|file| !file.is_in_doubt);
            let start = match self.verb {
                RepairVerb::Update if is_certain && report.differences.is_empty() => {
                    "dry run: the data differs from the source, so the model is out of date or damaged. The update"
                }
                RepairVerb::Update if is_certain => "dry run: the model is out of date. The update",
                RepairVerb::Update => {
                    "dry run: the headers are the same, but the source has no checksum to show more. The update"
                }
                RepairVerb::Repair => "dry run: nothing was changed. The repair",
            };
            return match (report.needed_bytes, report.doubtful_bytes) {
                (0, 0) if report.compared_files > 0 => format!(
                    "{start} needs no new tensor data. The source has no checksum, so gguf would read it to compare."
                ),
                (0, 0) => format!("{start} would fetch no tensor data."),
                (needed, 0) => format!("{start} would fetch {} of {whole}.", Size(needed)),
                (needed, more) => {
                    format!("{start} would fetch up to {} of {whole}.", Size(needed + more))
                }
            };
        }
        let start = match (self.verb, report.outcome) {
            (RepairVerb::Repair, Outcome::AlreadyThere) => "nothing to repair",
            (RepairVerb::Repair, _) => "repaired",
            (RepairVerb::Update, Outcome::AlreadyThere) => "up to date",
            (RepairVerb::Update, _) => "updated",
        };
        let fetched = Size(report.fetched_bytes);
        format!("{start}: {}. Fetched {fetched} of {whole}, headers included.", self.evidence())
    }

    fn evidence(&self) -> String {
        let RepairReport { source_files, matched_files, compared_files, .. } = *self.report;
        if self.report.is_from_records {
            return "the model was downloaded with the checksums that the source has now; its data was not read".into();
        } else if matched_files == source_files && self.report.used_own_checksums {
            return "the source has no checksum, but the model matches its own".into();
        } else if matched_files == source_files {
            return match source_files {
                1 => "the model matches the SHA-256 of the source".into(),
                count => format!(
                    "the model matches the SHA-256 of all {} files of the source",
                    Count::from(count)
                ),
            };
        }
        if compared_files == source_files {
            return "the model matches the source byte for byte; the source has no checksum".into();
        }
        let files = |count: usize| Count::from(count).of("file");
        let mut parts = Vec::new();
        if matched_files > 0 {
            parts.push(format!("matched the SHA-256 of {}", files(matched_files)));
        }
        if compared_files > 0 {
            parts.push(format!(
                "compared {} of the source with the model, byte for byte",
                files(compared_files)
            ));
        }
        if let unchecked @ 1.. = source_files - matched_files - compared_files {
            parts.push(format!(
                "only scanned {} for zeros and NaNs, which cannot show a changed bit",
                files(unchecked)
            ));
        }
        let lack = if matched_files > 0 { "some files have" } else { "the source has" };
        format!("{lack} no checksum, so gguf {}", parts.join(", and "))
    }
}
