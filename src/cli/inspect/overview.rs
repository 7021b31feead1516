//! The default screen: a whole model at a glance.

use std::collections::BTreeMap;

use gguf_toolkit::display::{Count, Escaped, Size};
use gguf_toolkit::format::{Key, Value, file_type_name};
use gguf_toolkit::ops::{Inspection, ModelKind};

use super::fold::{self, Row};
use super::selection::Selection;
use crate::cli::console::LABEL;
use crate::cli::page::{Cell, Page, column_widths};

pub fn show(page: &mut Page<'_>, model: &Inspection, selection: &Selection<'_>) {
    headline(page, model, selection);
    let facts = [
        ("kind", kind(model, selection)),
        ("file type", file_type(model)),
        ("types", bytes_by_type(selection)),
        ("tokenizer", tokenizer(model, selection)),
    ];
    for (label, text) in facts {
        text.into_iter().for_each(|text| page.styled(LABEL, &format!("{label:<11}"), &text, 11));
    }
    keys(page, model, selection);
    tensors(page, selection);
}

fn string<'a>(model: &'a Inspection, key: &str) -> Option<&'a [u8]> {
    model.find(key)?.as_bytes().filter(|bytes| !bytes.is_empty())
}

fn text(model: &Inspection, key: &str) -> Option<String> {
    string(model, key).map(|bytes| Value::String(bytes).to_string())
}

fn headline(page: &mut Page<'_>, model: &Inspection, selection: &Selection<'_>) {
    let summary = model.summary();
    let name = text(model, "general.name").unwrap_or(Escaped::path(&summary.path).to_string());
    let files = (summary.kind != ModelKind::Single).then(|| {
        let expected = Count::from(summary.expected_files).of(summary.kind.noun());
        format!("{} of {expected}", Count::from(summary.files.len()))
    });
    let size = Size(summary.files.iter().map(|file| file.1).fold(0, u64::saturating_add));
    let size = if model.is_complete() { size.to_string() } else { format!("{size} so far") };
    let parts = [
        text(model, "general.architecture"),
        Some(model.encoding().to_string()),
        files,
        Some(size),
    ];
    page.heading(
        &name,
        &format!(": {}", parts.into_iter().flatten().collect::<Vec<_>>().join(", ")),
    );

    let mut line = match model.declared_tensor_count().filter(|&all| all != summary.tensor_count) {
        Some(all) => format!("{} of {}", Count(summary.tensor_count), Count(all).of("tensor")),
        None => Count(summary.tensor_count).of("tensor"),
    };
    let parameters = model.parameter_count();
    if parameters > 0 {
        let bytes: f64 = selection.tensors().map(|tensor| tensor.bytes as f64).sum();
        let bits = 8.0 * bytes / parameters as f64;
        line += &format!(", {}, {bits:.2} bits per weight", in_words(parameters));
    }
    page.line(&(line + ". Only the headers were read."));
}

fn in_words(parameters: u64) -> String {
    let units = [(1e12, "T"), (1e9, "B"), (1e6, "M")];
    match units.into_iter().find(|(unit, _)| parameters as f64 >= unit * 0.99995) {
        Some((unit, letter)) => format!("{:.1} {letter} parameters", parameters as f64 / unit),
        None => Count(parameters).of("parameter"),
    }
}

/// What the file is, if it is not simply a model.
fn kind(model: &Inspection, selection: &Selection<'_>) -> Option<String> {
    let declared = (string(model, "general.type"), string(model, "general.architecture"));
    let has_vocabulary = model.find("tokenizer.ggml.tokens").is_some();
    let kind = match declared {
        (Some(b"adapter"), _) if string(model, "adapter.type") == Some(b"lora") => "LoRA adapter",
        (Some(b"adapter"), _) => "adapter",
        (Some(b"imatrix"), _) => "importance matrix, for quantizing",
        (Some(b"mmproj"), _) | (_, Some(b"clip")) => "multimodal projector",
        (_, Some(b"controlvector")) => "control vector",
        _ if !selection.has_tensors() && has_vocabulary && model.is_complete() => "vocabulary only",
        _ => return None,
    };
    Some(kind.into())
}

fn file_type(model: &Inspection) -> Option<String> {
    let id = model.find("general.file_type")?.as_integer()?;
    let name = u32::try_from(id).ok().and_then(file_type_name);
    Some(name.map_or(format!("{id}, which llama.cpp has no name for"), String::from))
}

fn bytes_by_type(selection: &Selection<'_>) -> Option<String> {
    let mut totals = BTreeMap::<_, u64>::new();
    for tensor in selection.tensors() {
        let total = totals.entry(tensor.entry.tensor_type()).or_default();
        *total = total.saturating_add(tensor.bytes);
    }
    let mut totals: Vec<_> = totals.into_iter().collect();
    totals.sort_by_key(|&(_, bytes)| std::cmp::Reverse(bytes));
    join(totals.iter().map(|(kind, bytes)| Some(format!("{kind} {}", Size(*bytes).decimal()))))
}

fn tokenizer(model: &Inspection, selection: &Selection<'_>) -> Option<String> {
    let count =
        |key: &str, noun: &str| Some(Count::from(model.find(key)?.as_array()?.len()).of(noun));
    let is_template = |key: &&Key<'_>| match key.name().strip_prefix(b"tokenizer.chat_template") {
        Some(variant) => variant.is_empty() || variant.starts_with(b"."),
        None => false,
    };
    let templates = match selection.keys.iter().filter(is_template).count() {
        0 => None,
        1 => Some("has a chat template".into()),
        several => Some(format!("has {several} chat templates")),
    };
    join([
        text(model, "tokenizer.ggml.model"),
        text(model, "tokenizer.ggml.pre").map(|pre| format!("pre-tokenizer {pre}")),
        count("tokenizer.ggml.tokens", "token"),
        count("tokenizer.ggml.merges", "merge"),
        templates,
    ])
}

fn join(parts: impl IntoIterator<Item = Option<String>>) -> Option<String> {
    parts.into_iter().flatten().reduce(|all, next| all + ", " + &next)
}

fn keys<'a>(page: &mut Page<'_>, model: &Inspection, selection: &Selection<'a>) {
    // `general.type` names a family of keys too: `adapter.*`, `imatrix.*`.
    let mut families = vec![&b"general"[..]];
    for family in
        ["general.architecture", "general.type"].iter().filter_map(|key| string(model, key))
    {
        families.extend((!families.contains(&family)).then_some(family));
    }
    let mut shown = 0;
    for family in families {
        let is_member = |key: &&Key<'_>| {
            key.name().strip_prefix(family).is_some_and(|rest| rest.starts_with(b"."))
        };
        let keys: Vec<_> = selection.keys.iter().filter(is_member).collect();
        if keys.is_empty() {
            continue;
        }
        let hidden = if page.is_terminal() { family.len() + 1 } else { 0 };
        let cells = |key: &&Key<'a>| {
            let name = Escaped::new(&key.name()[hidden..]);
            vec![Cell::text(name), Cell::value(key.value(), selection.full)]
        };
        page.heading(&format!("keys {}.*", Escaped::new(family)), "");
        page.grid(&keys, cells, &column_widths(keys.iter().map(cells)));
        shown += keys.len();
    }
    if let more @ 1.. = selection.keys.len().saturating_sub(shown) {
        let noun = if shown > 0 { "more key" } else { "key" };
        page.line(&format!("({}; --metadata lists all)", Count::from(more).of(noun)));
    }
}

fn tensors(page: &mut Page<'_>, selection: &Selection<'_>) {
    if !selection.has_tensors() {
        return;
    }
    page.heading("tensors", " (shapes in file order, the reverse of PyTorch; --tensors lists all)");
    let items = fold::items(selection.tensors().map(|tensor| tensor.entry));
    let rows = fold::rows(&items);
    // In a pipe, each row has its full name instead of a title above its section.
    let in_full = !page.is_terminal();
    let has_titles = !in_full && rows.iter().any(Row::is_in_blocks);
    let cells = |row: &Row<'_>| {
        let name = if in_full { row.full_name() } else { row.short_name() };
        vec![Cell::Text(name), Cell::Text(row.types()), Cell::Text(row.shape())]
    };
    let widths = column_widths(rows.iter().map(cells));
    for section in rows.chunk_by(Row::is_in_same_section) {
        if has_titles {
            page.heading(&section[0].section_title(), "");
        }
        page.grid(section, cells, &widths);
        for note in section.iter().flat_map(Row::rare_types) {
            page.line(&format!("  note: {note}"));
        }
    }
}
