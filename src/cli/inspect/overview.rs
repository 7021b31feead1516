//! The default screen: a whole model at a glance.

use std::collections::BTreeMap;

use super::fold::{self, TensorRow};
use super::selection::{self, Selection, string};
use crate::check::is_template_key;
use crate::cli::figures;
use crate::cli::numbered::{Series, fold_by_number};
use crate::cli::page::{Cell, Page, column_widths};
use crate::cli::styles::LABEL;
use crate::display::{Count, Escaped, Size};
use crate::format::{Key, Value};
use crate::model::Model;
use crate::ops::ModelKind;

pub fn show(page: &mut Page<'_>, selection: &Selection<'_>) {
    let model = selection.model;
    headline(page, model, selection.inspection.is_complete());
    let lines = [
        ("kind", selection::kind(selection.inspection).map(|(_, words)| words.into())),
        ("file type", file_type(model)),
        ("types", bytes_by_type(selection)),
        ("tokenizer", tokenizer(model, &selection.keys)),
        ("special", special_tokens(model)),
    ];
    for (label, text) in lines {
        text.into_iter().for_each(|text| page.styled(LABEL, &format!("{label:<11}"), &text, 11));
    }
    keys(page, model, selection);
    tensors(page, selection);
}

fn text(model: &Model, key: &str) -> Option<String> {
    string(model, key).map(|bytes| Value::String(bytes).to_string())
}

fn headline(page: &mut Page<'_>, model: &Model, is_complete: bool) {
    let count = model.tensor_count();
    let name = text(model, "general.name").unwrap_or(Escaped::path(&model.label).to_string());
    let files = (model.kind != ModelKind::Single).then(|| {
        let expected = Count::from(model.expected_files).of(model.kind.noun());
        format!("{} of {expected}", Count::from(model.files.len()))
    });
    let size = Size(selection::total_bytes(model));
    let size = if is_complete { size.to_string() } else { format!("{size} so far") };
    let parts = [
        text(model, "general.architecture"),
        Some(selection::encoding(model).to_string()),
        files,
        Some(size),
    ];
    page.heading(&name, &format!(": {}", join(parts).unwrap_or_default()));

    let mut line = match model.declared_tensors.filter(|&all| all != count) {
        Some(all) => format!("{} of {}", Count(count), Count(all).of("tensor")),
        None => Count(count).of("tensor"),
    };
    if let Some(bits) = selection::bits_per_weight(model) {
        line += &format!(
            ", {}, {bits:.2} bits per weight",
            figures::parameters(selection::parameter_count(model))
        );
    }
    page.line(&(line + ". Only the headers were read."));
}

fn file_type(model: &Model) -> Option<String> {
    let (id, name) = selection::file_type(model)?;
    Some(name.map_or(format!("{id}, which llama.cpp has no name for"), String::from))
}

/// The tokens that start, end and pad a text, with their ids.
fn special_tokens(model: &Model) -> Option<String> {
    let tokens = model.get("tokenizer.ggml.tokens").and_then(|tokens| tokens.as_array());
    let roles = [("BOS", "bos"), ("EOS", "eos"), ("end of turn", "eot"), ("padding", "padding")];
    join(roles.map(|(role, name)| {
        let id = model.get(format!("tokenizer.ggml.{name}_token_id"))?.as_integer()?;
        let token = tokens.and_then(|tokens| tokens.iter().nth(id.try_into().ok()?));
        Some(token.map_or(format!("{role} {id}, which is no token"), |text| {
            format!("{role} {id} \"{text}\"")
        }))
    }))
}

fn bytes_by_type(selection: &Selection<'_>) -> Option<String> {
    let mut totals = BTreeMap::<_, u64>::new();
    for tensor in selection.tensors() {
        let total = totals.entry(tensor.entry.tensor_type()).or_default();
        *total = total.saturating_add(tensor.bytes);
    }
    let mut totals: Vec<_> = totals.into_iter().collect();
    totals.sort_by_key(|&(_, bytes)| std::cmp::Reverse(bytes));
    join(totals.iter().map(|(kind, bytes)| Some(format!("{kind} {}", Size(*bytes)))))
}

fn tokenizer(model: &Model, keys: &[Key<'_>]) -> Option<String> {
    let count =
        |key: &str, noun: &str| Some(Count::from(model.get(key)?.as_array()?.len()).of(noun));
    let templates = match keys.iter().filter(|key| is_template_key(key.name())).count() {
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

fn keys<'a>(page: &mut Page<'_>, model: &Model, selection: &Selection<'a>) {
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
        let hidden =
            if page.is_terminal() { Escaped::new(family).to_string().len() + 1 } else { 0 };
        let rows = fold_lists(&keys);
        let cells = |row: &Series<'_, Key<'a>>| {
            let name = Cell::text(row.name.get(hidden..).unwrap_or(&row.name));
            match row.members[..] {
                [only] => vec![name, Cell::key_value(only, selection.full)],
                ref all => {
                    let more = Count::from(all.len() - 1);
                    vec![name, Cell::Text(format!("{}, and {more} more", all[0].value()))]
                }
            }
        };
        page.heading(&format!("keys {}.*", Escaped::new(family)), "");
        page.grid(&rows, cells, &column_widths(rows.iter().map(cells)));
        shown += keys.len();
    }
    if let more @ 1.. = selection.keys.len().saturating_sub(shown) {
        let noun = if shown > 0 { "more key" } else { "key" };
        page.line(&format!("({}; --metadata lists all)", Count::from(more).of(noun)));
    }
}

/// Model cards become lists of keys such as `general.dataset.7.name`, and each list is one row.
fn fold_lists<'k, 'a>(keys: &[&'k Key<'a>]) -> Vec<Series<'k, Key<'a>>> {
    let is_in_list = |key: &Key<'_>| {
        let rest = ["general.dataset.", "general.base_model."]
            .iter()
            .find_map(|list| key.name().strip_prefix(list.as_bytes()));
        rest.is_some_and(|rest| rest.first().is_some_and(u8::is_ascii_digit))
    };
    fold_by_number(keys.iter().copied(), |key| key.name(), |key| is_in_list(key).then_some(()))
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
    let has_titles = !in_full && rows.iter().any(TensorRow::is_in_blocks);
    let cells = |row: &TensorRow<'_>| {
        let name = if in_full { row.full_name() } else { row.short_name() };
        vec![Cell::Text(name), Cell::Text(row.types()), Cell::Text(row.shape())]
    };
    let widths = column_widths(rows.iter().map(cells));
    for section in rows.chunk_by(TensorRow::is_in_same_section) {
        if has_titles {
            page.heading(&section[0].section_title(), "");
        }
        page.grid(section, cells, &widths);
        for note in section.iter().flat_map(TensorRow::rare_types) {
            page.line(&format!("  note: {note}"));
        }
    }
}
