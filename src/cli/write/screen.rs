//! The text report of a verb that writes, and of its dry run.

use std::path::Path;
use std::time::Duration;

use anstyle::Style;

use super::checks::{self, CheckLine};
use super::json;
use crate::cli::console::{Console, Exit};
use crate::cli::figures::duration;
use crate::cli::page::Page;
use crate::cli::styles::{CAUTION, GOOD, LABEL};
use crate::cli::{key_changes, tensor_changes, wording};
use crate::display::{Count, Escaped, Size};
use crate::ops::{Deletion, ModelKind, ModelSummary, Outcome, Space, WriteOptions, WriteReport};
use crate::{Code, Error, Failure};

const LABEL_WIDTH: usize = 9;
const NOTHING_DONE: &str = "dry run: nothing was written or deleted, and no tensor data was read";

pub struct WriteScreen<'a> {
    pub options: &'a WriteOptions,
    pub took: Duration,
    pub product: Product,
}

#[derive(Clone, Copy)]
pub enum Product {
    OneFile { keeps_split_keys: bool },
    Shards,
}

/// Lines with a label in a column of its own.
struct LabelledLines<'p, 'c>(&'p mut Page<'c>);

impl LabelledLines<'_, '_> {
    fn styled(&mut self, style: Style, label: &str, text: impl AsRef<str>) {
        self.0.styled(style, &format!("{label:<LABEL_WIDTH$}"), text.as_ref(), LABEL_WIDTH);
    }

    fn add(&mut self, label: &str, text: impl AsRef<str>) {
        self.styled(LABEL, label, text);
    }
}

impl WriteScreen<'_> {
    /// Prints the report of a merge or a split.
    pub fn conclude(
        &self,
        console: &Console,
        result: Result<WriteReport, Failure<WriteReport>>,
    ) -> Exit {
        console.conclude(result, |report, error| {
            let is_streamed = report.outcome == Outcome::Streamed;
            let page = || if is_streamed { Page::on_stderr(console) } else { Page::new(console) };
            let screen = || self.show(&mut page(), report, error.map(Error::code));
            console.report(|| json::report(report, error, self.options, ()), screen);
        })
    }

    /// `failure` is the code that the run ended with, if it failed.
    pub fn show(&self, page: &mut Page<'_>, report: &WriteReport, failure: Option<Code>) {
        let mut lines = LabelledLines(page);
        let Some(model) = &report.model else { return };
        match report.outcome {
            Outcome::WouldWrite | Outcome::WouldCompare => self.dry_run(&mut lines, report, model),
            Outcome::Unfinished if failure == Some(Code::NoSpace) => leftovers(&mut lines, report),
            Outcome::Unfinished => {}
            Outcome::WouldUndo | Outcome::Undone | Outcome::NothingToUndo => {
                undoing(&mut lines, report, model);
            }
            _ => {
                for CheckLine { style, subject, text } in
                    checks::lines(report, model, lines.0.is_verbose())
                {
                    lines.styled(style, subject, text);
                }
                changes(&mut lines, report);
                self.results(&mut lines, report, model);
            }
        }
    }

    fn dry_run(
        &self,
        lines: &mut LabelledLines<'_, '_>,
        report: &WriteReport,
        model: &ModelSummary,
    ) {
        let known = match report.checksums.known {
            0 => "no published SHA-256 found".into(),
            all if all == model.files.len() => {
                format!("SHA-256 known for all {}", Count::from(all))
            }
            some => format!("SHA-256 known for {} of them", Count::from(some)),
        };
        let (found, tensors) =
            (Count::from(model.files.len()), Count(model.tensor_count).of("tensor"));
        let files = Count::from(model.expected_files).of(model.kind.noun());
        lines.add(
            "from",
            format!("{}: {found} of {files}, {tensors}, {known}", Escaped::path(&model.path)),
        );
        for (index, output) in report.outputs.iter().enumerate() {
            // A dry run is where a user checks that a file will be under a limit.
            let bytes = Count(output.bytes).of("byte");
            let content = match self.product {
                Product::Shards => format!("{}, {bytes}", Count(output.tensor_count).of("tensor")),
                Product::OneFile { .. } if model.kind != ModelKind::Shards => bytes,
                Product::OneFile { keeps_split_keys: true } => bytes + ", with the split.* keys",
                Product::OneFile { .. } => bytes + ", without the split.* keys",
            };
            lines.add(
                if index == 0 { "to" } else { "" },
                format!("{}: {content}", Escaped::path(&output.path)),
            );
        }
        changes(lines, report);
        cloning(lines, report, "would be");
        if report.outcome == Outcome::WouldCompare {
            lines.add(
                "",
                "this exists with the right length and header, so the run would only compare it",
            );
        }
        if let Some(done) = report.resumed {
            lines.add("resume", format!("an interrupted run has written {} of it", Size(done)));
        }
        if let Some(space) = &report.space {
            self.forecast(lines, space, model);
        }
        leftovers(lines, report);
        lines.0.line(NOTHING_DONE);
    }

    fn forecast(&self, lines: &mut LabelledLines<'_, '_>, space: &Space, model: &ModelSummary) {
        let place = format!("{} ({})", Escaped::path(&space.mount_point), space.file_system);
        let needed = Size(space.needed);
        let Some(available) = space.available else {
            return lines.add(
                "free",
                format!("{place} does not report its free space; the run needs {needed}"),
            );
        };
        // If the run does not fit, the error gives all of these figures.
        let (Some(peak), Some(afterwards)) = (space.free_at_peak(), space.free_afterwards()) else {
            return;
        };
        lines.add(
            "free",
            format!("now             {} on {place}", Size(available - space.leftover)),
        );
        if space.leftover > 0 {
            let leftover = Size(space.leftover);
            lines
                .add("", format!("plus            {leftover} that an interrupted run left behind"));
        }
        lines.add("", format!("during the run  {}; it needs {needed}, so it fits", Size(peak)));
        let inputs = Count::from(model.files.len()).of(model.kind.noun());
        let cause = match (self.options.delete_inputs, space.freed_by_deleting) {
            _ if self.options.in_place => format!("after moving the {inputs}"),
            (false, _) => format!("keeping the {inputs}"),
            (true, 0) => format!("as deleting the {inputs} frees nothing here"),
            (true, _) => format!("after deleting the {inputs}"),
        };
        lines.add("", format!("afterwards      {}, {cause}", Size(afterwards)));
    }

    fn results(
        &self,
        lines: &mut LabelledLines<'_, '_>,
        report: &WriteReport,
        model: &ModelSummary,
    ) {
        let size = Size(report.outputs.iter().map(|output| output.bytes).sum());
        let (first, took) = (Escaped::path(&report.outputs[0].path), duration(self.took));
        let path = match report.outputs.len() {
            1 => first.to_string(),
            count => {
                let place = if report.outcome == Outcome::AlreadyThere { "in" } else { "to" };
                let folder = describe_folder_of(&report.outputs[0].path);
                format!("{} {place} {folder}", Count::from(count).of("shard"))
            }
        };
        let list = report.checksum_file.as_ref();
        let list =
            list.map_or(String::new(), |l| format!("; {} (for sha256sum -c)", Escaped::path(l)));
        match report.outcome {
            Outcome::AlreadyThere => {
                let it_was = if report.outputs.len() == 1 { "it was" } else { "they were" };
                lines.add("kept", format!("{path}, {size}: {it_was} there already{list}"));
            }
            Outcome::Streamed => {
                lines.add("wrote", format!("{size} to standard output, in {took}"))
            }
            _ => lines.add("wrote", format!("{path}, {size}, in {took}{list}")),
        }
        if report.outputs.len() > 1 {
            lines.add("", format!("the first is {first}"));
        }
        if report.outcome == Outcome::Written {
            cloning(lines, report, "was");
        }
        if let Some(undo_file) = &report.undo_file {
            let kept = if report.tensors.is_empty() { "keys" } else { "names and keys" };
            lines.add(
                "",
                format!("{} has the {kept} from before your changes", Escaped::path(undo_file)),
            );
        }
        if let Some(done) = report.resumed {
            lines.add("resumed", format!("{} of it was from an interrupted run", Size(done)));
        }
        if !report.deleted.is_empty() {
            deletions(lines, report, model);
        }
        // These were printed before the work, which may have been hours ago.
        for warning in &report.warnings {
            if warning.code == Code::HostSpaceNotFreed {
                lines.styled(CAUTION, "note", wording::message(warning));
            }
        }
        leftovers(lines, report);
    }
}

fn changes(lines: &mut LabelledLines<'_, '_>, report: &WriteReport) {
    let is_dry_run = matches!(report.outcome, Outcome::WouldWrite | Outcome::WouldCompare);
    for (index, line) in tensor_changes::lines(&report.tensors, is_dry_run).iter().enumerate() {
        lines.add(if index == 0 { "tensors" } else { "" }, line);
    }
    for (index, line) in key_changes::lines(&report.changes).iter().enumerate() {
        lines.add(if index == 0 { "keys" } else { "" }, line);
    }
}

fn cloning(lines: &mut LabelledLines<'_, '_>, report: &WriteReport, was: &str) {
    let Some(cloning) = report.cloning else { return };
    let (cloned, copied) = (Size(cloning.cloned), Size(cloning.copied));
    lines.add("cloned", format!("{cloned} {was} shared with the input, and {copied} {was} copied"));
}

fn describe_folder_of(file: &Path) -> String {
    match file.parent().filter(|folder| !folder.as_os_str().is_empty()) {
        Some(folder) => Escaped::path(&folder.join("")).to_string(),
        None => "the current folder".into(),
    }
}

fn undoing(lines: &mut LabelledLines<'_, '_>, report: &WriteReport, model: &ModelSummary) {
    let (noun, path) = (model.kind.noun(), Escaped::path(&model.path));
    match (report.outcome, report.restored.len()) {
        (Outcome::NothingToUndo, _) => {
            lines
                .0
                .line(&format!("nothing to abort: {path} has no unfinished job with this output"));
        }
        (Outcome::WouldUndo, _) => {
            lines.add("undo", format!("the unfinished job of {path}"));
            lines.0.line(NOTHING_DONE);
        }
        (_, 0) => {
            let text = format!(
                "the job of {path}: its temporary files were deleted; no {noun} had been changed"
            );
            lines.add("undone", text);
        }
        (_, count) => {
            let restored = Count::from(count).of(noun);
            let mut text =
                format!("{restored} restored, synced and read again; every byte matches");
            if let others @ 1.. = model.files.len().saturating_sub(count) {
                text += &format!(
                    ". The job had not changed {}",
                    Count::from(others).of(&format!("other {noun}"))
                );
            }
            lines.styled(GOOD, "inputs", text);
            lines.add("undone", format!("the job of {path}: its temporary files were deleted"));
        }
    }
}

fn deletions(lines: &mut LabelledLines<'_, '_>, report: &WriteReport, model: &ModelSummary) {
    let deleted = &report.deleted;
    let count = match &deleted[..] {
        [only] => Escaped::path(&only.path).to_string(),
        several => Count::from(several.len()).of(model.kind.noun()),
    };
    let is_empty = |folder: &Path| folder.read_dir().is_ok_and(|mut names| names.next().is_none());
    let emptied = deleted[0].path.parent().filter(|folder| is_empty(folder));
    let emptied =
        emptied.map_or(String::new(), |f| format!("; {} is now empty", Escaped::path(&f.join(""))));
    let size = Size(deleted.iter().map(|deletion| deletion.bytes).sum());
    lines.add("deleted", format!("{count}, {size}{emptied}"));

    // An output that was there already may be the very file that a deleted link led to.
    let may_be_output = |deletion: &&Deletion| {
        report.outcome == Outcome::AlreadyThere
            && report.outputs.iter().any(|output| output.bytes == deletion.bytes)
    };
    let with_other_names = deleted.iter().filter(|d| d.link_target.is_some() || d.has_other_names);
    let (uncertain, with_other_names): (Vec<_>, Vec<_>) = with_other_names.partition(may_be_output);
    if !uncertain.is_empty() {
        let text = "an input was a link, so no space was freed; do not delete its target, which may be the output";
        lines.add("note", text);
    }
    let linked: Vec<_> =
        with_other_names.iter().filter_map(|d| Some((d.link_target.as_ref()?, d.bytes))).collect();
    if !linked.is_empty() {
        let (links, size) =
            (Count::from(linked.len()).of("link"), Size(linked.iter().map(|l| l.1).sum()));
        lines
            .add("note", format!("no space was freed by removing {links}: {size} is still stored"));
        match &report.cached_repo {
            Some(repo) => {
                let repo = Escaped::new(repo.as_bytes());
                lines.add(
                    "",
                    format!("`hf cache rm {repo}` frees it, with the rest of that repository"),
                );
                lines.add("", "or, if nothing else uses them, delete:");
            }
            None => lines.add("", "to free it, if nothing else uses them, delete:"),
        }
        for (target, _) in &linked {
            lines.0.unwrapped(LABEL_WIDTH + 2, &Escaped::path(target).to_string());
        }
    }
    let shared = with_other_names.len() - linked.len();
    if shared > 0 {
        let files = Count::from(shared).of("file");
        lines.add(
            "note",
            format!("no space was freed for {files} with other hard links; delete those too"),
        );
    }

    let (Some(space), Some(free)) = (&report.space, report.free_afterwards) else { return };
    // Other programs write too; only a large gap is the file system lagging.
    let lagging =
        |expected: &u64| space.frees_late && free < expected.saturating_sub(space.returned / 10);
    let outlook = space.free_afterwards().filter(lagging).map_or(String::new(), |expected| {
        format!(
            "; {} frees space in the background, so expect {} unless a snapshot keeps the data",
            space.file_system,
            Size(expected)
        )
    });
    lines.add(
        "free",
        format!("{} now on {}{outlook}", Size(free), Escaped::path(&space.mount_point)),
    );
}

fn leftovers(lines: &mut LabelledLines<'_, '_>, report: &WriteReport) {
    for leftover in &report.leftovers {
        let (path, size) = (Escaped::path(&leftover.path), Size(leftover.bytes));
        lines.add(
            "note",
            format!("{path} holds {size} of unfinished downloads, which gguf did not delete"),
        );
    }
}
