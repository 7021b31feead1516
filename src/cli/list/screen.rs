//! The screen of `list`.

use std::collections::BTreeSet;
use std::path::Path;

use super::notes::{note, place};
use crate::cli::console::Console;
use crate::cli::figures::{abbreviated, parameters};
use crate::cli::page::{Cell, Page};
use crate::cli::table::{self, Column};
use crate::cli::wording;
use crate::display::{Count, Escaped, Size};
use crate::ops::{ListOptions, ListReport, ListedKind, ListedModel};
use crate::record::OwnFile;
use crate::remedy::Invocation;

/// Empty lines part the sections of the screen.
struct Screen<'c> {
    page: Page<'c>,
    is_empty: bool,
    /// With `-q`, only the tables of models are shown.
    is_quiet: bool,
}

pub fn show(console: &Console, options: &ListOptions, report: &ListReport) {
    let mut screen = Screen { page: Page::new(console), is_empty: true, is_quiet: console.quiet };
    match options.place {
        Some(_) => screen.models_at_place(report),
        None => screen.models_by_store(report, options.context.is_some()),
    }
    if screen.is_quiet {
        return;
    }
    screen.companions(report);
    screen.unfinished(report);
    screen.duplicates(report);
    match &options.place {
        Some(place) => screen.next_step(place, report),
        None => screen.total(report),
    }
}

impl<'c> Screen<'c> {
    fn section(&mut self) -> &mut Page<'c> {
        if !std::mem::take(&mut self.is_empty) {
            self.page.line("");
        }
        &mut self.page
    }

    fn models_at_place(&mut self, report: &ListReport) {
        let models: Vec<_> = report.models.iter().collect();
        if models.is_empty() {
            return self.section().line("There is no finished model here.");
        }
        let identity = common_identity(&models);
        let headline =
            Vec::from_iter(identity.clone().into_iter().chain(about_cache(&models))).join(" ");
        if !self.is_quiet && !headline.is_empty() {
            self.section().line(&headline);
        }
        table(self.section(), &models, Columns::for_models(&models, identity.is_none(), true));
    }

    fn models_by_store(&mut self, report: &ListReport, shows_cache: bool) {
        let all: Vec<_> = report.models.iter().collect();
        if let Some(line) = about_cache(&all).filter(|_| shows_cache && !self.is_quiet) {
            self.section().line(&line);
        }
        for location in BTreeSet::from_iter(all.iter().filter_map(|model| model.location)) {
            let models: Vec<_> =
                all.iter().copied().filter(|model| model.location == Some(location)).collect();
            let folders =
                report.searched.iter().filter(|(of, folder)| *of == location && folder.exists());
            let folders: Vec<_> =
                folders.map(|(_, folder)| Escaped::path(folder).to_string()).collect();
            let page = self.section();
            page.heading(
                &format!("In {}", place(location)),
                &format!(", {}", folders.join(" and ")),
            );
            table(page, &models, Columns::for_models(&models, false, shows_cache));
        }
    }

    fn companions(&mut self, report: &ListReport) {
        if report.companions.is_empty() {
            return;
        }
        let row = |file: &ListedModel| {
            // A name in a store does not show which store that is.
            let store = file.location.map(|location| format!("in {}", place(location)));
            let notes = store.into_iter().chain(Some(note(file)).filter(|note| !note.is_empty()));
            let notes = Vec::from_iter(notes).join("; ");
            let cells = [name(file), kind(file.kind).into(), Size(file.bytes).to_string(), notes];
            cells.into_iter().map(Cell::Text).collect()
        };
        let [name, kind] = ["other files", "kind"].map(Column::text);
        let columns = [name, kind, Column::number("size"), Column::wrapping("")];
        table::show(self.section(), &columns, || report.companions.iter().map(row));
    }

    fn unfinished(&mut self, report: &ListReport) {
        if report.unfinished.is_empty() {
            return;
        }
        let bytes = report.unfinished.iter().map(|file| file.bytes).fold(0, u64::saturating_add);
        let page = self.section();
        page.heading("Unfinished", &format!(": {}", Size(bytes)));
        for file in &report.unfinished {
            page.unwrapped(2, &format!("{:>9}  {}", Size(file.bytes), Escaped::path(&file.path)));
        }
        if report.unfinished.iter().any(|file| OwnFile::named(&file.path).is_some()) {
            page.line(
                "Do not delete the files of a job of gguf: one may be the only copy of its data.",
            );
        }
    }

    fn duplicates(&mut self, report: &ListReport) {
        if report.duplicates.is_empty() {
            return;
        }
        let bytes =
            report.duplicates.iter().map(|one| one.spare_bytes).fold(0, u64::saturating_add);
        let page = self.section();
        page.heading("Held twice", &format!(": up to {} could be freed", Size(bytes)));
        for duplicate in &report.duplicates {
            let evidence = if duplicate.has_same_sha256 {
                "the same SHA-256"
            } else {
                "the same length and header"
            };
            let (spare, files) =
                (Size(duplicate.spare_bytes), Count::from(duplicate.files).of("file"));
            page.unwrapped(2, &format!("{spare} to free; {files} with {evidence} in each of"));
            for model in &duplicate.models {
                page.unwrapped(4, &Escaped::path(model).to_string());
            }
        }
        if report.duplicates.iter().any(|duplicate| !duplicate.has_same_sha256) {
            page.line(
                "Equal headers do not prove equal weights. Use `gguf hash` before you delete.",
            );
        }
    }

    fn total(&mut self, report: &ListReport) {
        let page = self.section();
        if report.models.is_empty() {
            page.line("No model was found in these folders:");
            for (_, folder) in &report.searched {
                page.unwrapped(2, &Escaped::path(folder).to_string());
            }
            page.line("To list another folder, run `gguf list FOLDER`.");
        } else {
            let models = Count::from(report.models.len()).of("model");
            page.line(&format!("total: {models}, {}", Size(report.total_bytes)));
        }
    }

    fn next_step(&mut self, place: &Path, report: &ListReport) {
        let Some(model) =
            report.models.iter().find(|model| model.is_remote && model.problem.is_none())
        else {
            return;
        };
        // A URL's login and query are not shown, and a command without them might not work.
        let may_have_secret =
            !model.address.starts_with("hf:") && place.to_string_lossy().contains(['?', '@']);
        if !may_have_secret {
            let command = wording::invocation(&Invocation::new("download", [&*model.address]));
            let label = if report.models.len() == 1 { "to get it" } else { "to get one" };
            self.section().command(&format!("{label}: "), &command);
        }
    }
}

/// The one value that all items have.
fn only<T: Ord>(values: impl Iterator<Item = T>) -> Option<T> {
    let mut distinct = BTreeSet::from_iter(values);
    distinct.pop_first().filter(|_| distinct.is_empty())
}

/// A sentence, if all models whose headers were read are of one architecture and size.
fn common_identity(models: &[&ListedModel]) -> Option<String> {
    let architecture = only(models.iter().filter_map(|model| model.architecture.as_ref()))?;
    let architecture = Escaped::name(architecture.as_bytes());
    // A model whose parameters are not known may be another one, and then its cache differs.
    only(models.iter().filter(|model| model.architecture.is_some()).map(|model| model.cache))?;
    let mut counts = models.iter().filter_map(|model| model.parameters).peekable();
    if counts.peek().is_none() {
        return Some(format!("{architecture}."));
    }
    Some(format!("{architecture}, {}.", only(counts.map(parameters))?))
}

fn about_cache(models: &[&ListedModel]) -> Option<String> {
    let read =
        || models.iter().filter(|model| model.cache.is_some() || model.why_no_cache.is_some());
    if read().all(|model| model.cache.is_none()) {
        let reason =
            only(read().filter_map(|model| model.why_no_cache.as_ref().map(wording::text)));
        return reason.map(|reason| format!("The size of the cache is not known: {reason}."));
    }
    let context = only(read().filter(|model| model.cache.is_some()).map(|model| model.context));
    let tokens = context.flatten().map(|tokens| Count(tokens).of("token"));
    Some(match (only(read().map(|model| model.cache)).flatten(), tokens) {
        (Some(0), _) => "It needs no cache.".into(),
        (Some(cache), Some(tokens)) => {
            format!("The KV cache for {tokens} is {}.", Size(cache))
        }
        (None, Some(tokens)) => format!("Each KV cache is for {tokens}."),
        (_, None) => {
            "Each KV cache is for the model's own context length; --ctx chooses another.".into()
        }
    })
}

/// The columns that a table has besides the usual ones.
#[derive(Clone, Copy)]
struct Columns {
    identity: bool,
    cache: bool,
    notes: bool,
}

impl Columns {
    fn for_models(models: &[&ListedModel], identity: bool, cache: bool) -> Self {
        Self {
            identity: identity && models.iter().any(|model| model.architecture.is_some()),
            cache: cache && models.iter().any(|model| model.cache.is_some()),
            notes: models.iter().any(|model| !note(model).is_empty()),
        }
    }

    fn select<T>(self, all: [T; 7]) -> Vec<T> {
        let shown = [true, self.identity, true, true, self.cache, true, self.notes];
        all.into_iter().zip(shown).filter_map(|(cell, is_shown)| is_shown.then_some(cell)).collect()
    }
}

fn table(page: &mut Page<'_>, models: &[&ListedModel], columns: Columns) {
    let all = [
        Column::text("name"),
        Column::text("model").optional(1),
        Column::number("files").optional(3),
        Column::number("size"),
        Column::number("with cache"),
        Column::number("bits").optional(2),
        Column::wrapping(""),
    ];
    let rows = || models.iter().map(|model| columns.select(cells(model).map(Cell::Text)));
    table::show(page, &columns.select(all), rows);
}

fn cells(model: &ListedModel) -> [String; 7] {
    let or_dash = |text: Option<String>| text.unwrap_or("-".into());
    let architecture =
        model.architecture.as_ref().map(|name| Escaped::name(name.as_bytes()).to_string());
    let identity = architecture.into_iter().chain(model.parameters.map(abbreviated));
    // The size of an incomplete model would make it seem to fit.
    let with_cache = model
        .cache
        .filter(|_| model.problem.is_none())
        .map(|cache| model.bytes.saturating_add(cache));
    [
        name(model),
        or_dash(identity.reduce(|architecture, count| format!("{architecture} {count}"))),
        Count::from(model.files).to_string(),
        Size(model.bytes).to_string(),
        or_dash(with_cache.map(|bytes| Size(bytes).to_string())),
        or_dash(model.bits_per_weight.map(|bits| format!("{bits:.2}"))),
        note(model),
    ]
}

fn name(model: &ListedModel) -> String {
    Escaped::new(model.name.as_bytes()).to_string()
}

fn kind(kind: ListedKind) -> &'static str {
    match kind {
        ListedKind::ImportanceMatrix => "importance matrix",
        other => other.name(),
    }
}
