//! `gguf inspect`.

mod fold;
mod json;
mod listing;
mod overview;
mod selection;

use std::ffi::OsString;
use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;

use clap::Args;
use gguf_toolkit::display::Escaped;
use gguf_toolkit::format::Value;
use gguf_toolkit::ops::{self, InspectOptions, NameFilter};

use super::Ending;
use super::console::Console;
use super::page::Page;
use selection::Selection;

const EXAMPLES: &str = "\
Examples:
  gguf inspect UD-Q4_K_XL/                       The whole model on one screen
  gguf inspect X.gguf --match 'blk.0.attn_*'     Some tensors, in full
  gguf inspect X.gguf --match indexer            Keys and tensors with that word
  gguf inspect X.gguf --get tokenizer.chat_template > template.jinja";

/// Show a model's keys and tensors, from its headers alone
///
/// A set of shards or raw parts is shown as one model, even while it is still downloading.
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct InspectArgs {
    /// A file, any one shard or raw part, their folder, or all of them
    ///
    /// Or an address: hf://USER/REPO[@REVISION][/PATH], hf://USER/REPO:QUANT, a URL,
    /// or ollama://NAME[:TAG].
    #[arg(required = true, value_name = "MODEL")]
    model: Vec<PathBuf>,
    /// List every key, with its type and value
    #[arg(long)]
    metadata: bool,
    /// List every tensor, with its type, shape, bytes and shard
    #[arg(long)]
    tensors: bool,
    /// Only keys and tensors that match this glob or hold this text; repeatable
    #[arg(long = "match", value_name = "PATTERN")]
    patterns: Vec<String>,
    /// Print one key's bare value: a string as stored, an array one item a line
    #[arg(long, value_name = "KEY", conflicts_with_all = ["metadata", "tensors", "patterns"])]
    get: Option<OsString>,
    /// Do not shorten long strings and arrays
    #[arg(long)]
    full: bool,
}

pub fn run(arguments: InspectArgs, console: &Console) -> Ending {
    let model = match ops::inspect(
        &InspectOptions::new(&arguments.model),
        &super::progress::Progress::new(console, "reading"),
    ) {
        Ok(model) => model,
        Err(error) => return console.fail(&error),
    };
    let key = arguments.get.as_ref().map(|key| key.as_encoded_bytes());
    let value = key.map(|key| model.get(key));
    let filter = NameFilter::new(&arguments.patterns);
    let mut keys = model.keys();
    keys.retain(|found| {
        key.map_or_else(|| filter.matches(found.name()), |key| key == found.name())
    });
    let selection = Selection {
        model: &model,
        keys,
        tensor_filter: if key.is_some() { None } else { Some(filter) },
        full: arguments.full || key.is_some(),
    };
    let error = model.unreadable().or(value.as_ref().and_then(|value| value.as_ref().err()));

    let summary = model.summary();
    console.json(|| json::inspection(&selection, &summary, error));
    match &value {
        _ if console.json => {}
        Some(Ok(value)) => console.stream(|out| write_bare(out, *value)),
        Some(Err(_)) => {}
        None => show(&arguments, &selection, console),
    }
    // After the screen, where they will be seen.
    if !console.quiet {
        console.findings(model.warnings());
    }
    error.into_iter().for_each(|error| console.findings(error.problems()));
    Ending::from_code(error.map(|error| error.code()))
}

fn show(arguments: &InspectArgs, selection: &Selection<'_>, console: &Console) {
    let mut page = Page::new(console);
    let names_a_list = arguments.metadata || arguments.tensors;
    if !names_a_list && arguments.patterns.is_empty() {
        return overview::show(&mut page, selection.model, selection);
    }
    let lists_keys = (arguments.metadata || !names_a_list) && !selection.keys.is_empty();
    let lists_tensors = (arguments.tensors || !names_a_list) && selection.has_tensors();
    if lists_keys {
        listing::keys(&mut page, selection);
    }
    if lists_keys && lists_tensors {
        page.line("");
    }
    if lists_tensors {
        listing::tensors(&mut page, selection);
    }
    if !lists_keys && !lists_tensors && !console.quiet {
        console.eprint(match arguments.patterns.is_empty() {
            true => "the model has none\n",
            false => "nothing matches; a pattern with wildcards must cover the whole name\n",
        });
    }
}

/// Writes a value for `--get`.
fn write_bare(out: &mut impl Write, value: Value<'_>) -> io::Result<()> {
    match value {
        Value::String(bytes) if !io::stdout().is_terminal() => out.write_all(bytes),
        Value::String(bytes) => {
            let lines = bytes.strip_suffix(b"\n").unwrap_or(bytes).split(|&byte| byte == b'\n');
            lines.map(Value::String).try_for_each(|line| write_line(out, line))
        }
        Value::Array(array) => array.iter().try_for_each(|item| write_line(out, item)),
        other => write_line(out, other),
    }
}

fn write_line(out: &mut impl Write, value: Value<'_>) -> io::Result<()> {
    match value {
        Value::String(bytes) => writeln!(out, "{}", Escaped::new(bytes)),
        other => writeln!(out, "{other:#}"),
    }
}
