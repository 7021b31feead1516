//! `gguf inspect`.

mod fold;
mod json;
mod listing;
mod overview;

use std::ffi::OsString;
use std::io::IsTerminal;
use std::path::PathBuf;

use clap::Args;
use gguf_toolkit::display::Escaped;
use gguf_toolkit::format::{Key, Value};
use gguf_toolkit::ops::{self, InspectOptions, Inspection, NameFilter, PlacedTensor};

use super::Ending;
use super::console::Console;
use super::page::Page;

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
    /// Or an address: hf://USER/REPO[@REVISION][/PATH], hf://USER/REPO:QUANT, or a URL.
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

/// The keys and tensors that were asked for.
struct Selection<'a> {
    keys: Vec<Key<'a>>,
    tensors: Vec<PlacedTensor<'a>>,
    full: bool,
}

impl Selection<'_> {
    fn text_of(&self, value: Value<'_>) -> String {
        if self.full { format!("{value:#}") } else { value.to_string() }
    }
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
    let is_wanted = |name: &[u8]| key.map_or_else(|| filter.matches(name), |key| key == name);
    let selection = Selection {
        keys: model.keys().into_iter().filter(|key| is_wanted(key.name())).collect(),
        tensors: model.tensors().filter(|t| key.is_none() && is_wanted(t.entry.name())).collect(),
        full: arguments.full || key.is_some(),
    };
    let error = model.unreadable().or(value.as_ref().and_then(|value| value.as_ref().err()));

    console.json(|| json::inspection(&model, &selection, error));
    match &value {
        _ if console.json => {}
        Some(Ok(value)) => console.print_bytes(&bare(*value)),
        Some(Err(_)) => {}
        None => show(&arguments, &model, &selection, console),
    }
    // After the screen, where they will be seen.
    if !console.quiet {
        console.findings(model.warnings());
    }
    error.into_iter().for_each(|error| console.findings(error.problems()));
    Ending::from_code(error.map(|error| error.code()))
}

fn show(arguments: &InspectArgs, model: &Inspection, selection: &Selection<'_>, console: &Console) {
    let mut page = Page::for_stdout();
    let names_a_list = arguments.metadata || arguments.tensors;
    if !names_a_list && arguments.patterns.is_empty() {
        overview::show(&mut page, model, selection);
    } else {
        if arguments.metadata || !names_a_list {
            listing::keys(&mut page, selection);
        }
        if arguments.tensors || !names_a_list {
            listing::tensors(&mut page, model, selection);
        }
    }
    if page.text.is_empty() && !console.quiet {
        console.eprint(match arguments.patterns.is_empty() {
            true => "the model has none\n",
            false => "nothing matches; a pattern with wildcards must cover the whole name\n",
        });
    }
    console.print(&page.text);
}

fn bare(value: Value<'_>) -> Vec<u8> {
    let line = |value: Value<'_>| match value {
        Value::String(bytes) => format!("{}\n", Escaped::new(bytes)),
        other => format!("{other:#}\n"),
    };
    match value {
        Value::String(bytes) if !std::io::stdout().is_terminal() => return bytes.to_vec(),
        Value::String(bytes) => {
            let lines = bytes.strip_suffix(b"\n").unwrap_or(bytes).split(|&byte| byte == b'\n');
            lines.map(Value::String).map(line).collect()
        }
        Value::Array(array) => array.iter().map(line).collect(),
        other => line(other),
    }
    .into_bytes()
}
