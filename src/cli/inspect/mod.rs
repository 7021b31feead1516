//! `gguf inspect`.

mod chat;
mod fold;
mod json;
mod memory;
mod overview;
mod selection;
mod tables;

use std::ffi::OsString;
use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;

use clap::Args;

use super::console::{Console, Exit};
use super::figures::parse_context;
use super::page::Page;
use super::progress::Progress;
use super::wildcards;
use crate::check::memory::CacheSettings;
use crate::check::names_for_hugging_face;
use crate::display::Escaped;
use crate::format::{Lines, TensorType, Value, starts_with_byte_order_mark};
use crate::ops::{self, InspectOptions, NameFilter};
use selection::Selection;

const EXAMPLES: &str = "\
Examples:
  gguf inspect UD-Q4_K_XL/                      The whole model on one screen
  gguf inspect X.gguf --match 'blk.0.attn_*'    Some tensors, in full
  gguf inspect hf://USER/REPO:Q4_K_M --memory   Will it fit?
  gguf inspect X.gguf --stats --match ffn_down  Find a block with unusual values
  gguf inspect X.gguf --match indexer           Keys and tensors with that word
  gguf inspect X.gguf --chat                    A chat as the model sees it
  gguf inspect X.gguf --get tokenizer.chat_template > template.jinja";

/// Show a model's keys, tensors, values and memory use
///
/// Only --stats reads more than the headers. A set of shards or raw parts is shown as one model, even while it is still downloading.
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct InspectArgs {
    /// A file, a shard, a folder or an address
    ///
    /// An address is hf://USER/REPO[@REVISION][/PATH], hf://USER/REPO:QUANT, a URL,
    /// or ollama://NAME[:TAG].
    #[arg(required = true, value_name = "MODEL")]
    model: Vec<PathBuf>,
    /// List every key, with its type and value
    #[arg(long)]
    metadata: bool,
    /// List every tensor, with its type and shape
    #[arg(long)]
    tensors: bool,
    /// Only keys and tensors with this in the name
    ///
    /// A pattern with wildcards must cover the whole name. Letter case counts. This flag may be
    /// repeated.
    #[arg(long = "match", value_name = "PATTERN")]
    patterns: Vec<String>,
    /// Take each --match as one whole name
    #[arg(long, requires = "patterns")]
    exact: bool,
    /// Only tensors of this type, such as Q6_K; repeatable
    #[arg(long = "type", value_name = "TYPE", value_parser = parse_type)]
    types: Vec<TensorType>,
    /// Print the value of one key
    ///
    /// A string is printed as it is stored, and an array with one item on each line.
    ///
    /// The end of the name is enough if only one key ends that way. KEY[2] is one item of an array.
    /// `gguf edit --set KEY=@FILE` reads the output back exactly.
    #[arg(long, value_name = "KEY")]
    #[arg(conflicts_with_all = ["metadata", "tensors", "patterns", "types", "stats", "memory", "ctx", "cache_type", "parallel", "kv_unified"])]
    get: Option<OsString>,
    /// Read the tensors, and show their statistics
    ///
    /// These are the minimum, maximum, mean and deviation, and the zeros and NaNs.
    #[arg(long)]
    stats: bool,
    /// Show how much memory llama.cpp needs
    ///
    /// A projector is counted too if it is given as well, is in the folder, or comes with the address.
    #[arg(long)]
    memory: bool,
    /// The memory for this context, such as 32k
    ///
    /// 32k is 32,768. The default is the model's context length.
    #[arg(long, value_name = "N", value_parser = parse_context)]
    ctx: Option<u64>,
    /// The memory with this type of KV cache, as llama.cpp's -ctk and -ctv take it [default: f16]
    #[arg(long, value_name = "TYPE", value_parser = parse_cache_type)]
    cache_type: Option<TensorType>,
    /// The memory with this many slots of llama-server, which divide the context [default: 1]
    #[arg(long, value_name = "N")]
    #[arg(value_parser = clap::value_parser!(u64).range(1..=MOST_SLOTS))]
    parallel: Option<u64>,
    /// The memory if the slots share one buffer, as with llama-server's flag of this name
    ///
    /// Without any flag, llama-server runs as with --parallel 4 --kv-unified.
    #[arg(long)]
    kv_unified: bool,
    /// Show a short chat as the model would see it
    ///
    /// The special tokens are shown too.
    #[arg(long)]
    #[arg(conflicts_with_all = ["metadata", "tensors", "patterns", "types", "get", "stats", "memory", "ctx", "cache_type", "parallel", "kv_unified"])]
    chat: bool,
    /// Do not shorten long strings and arrays; with --chat, show a chat with tools too
    #[arg(long)]
    full: bool,
}

fn parse_type(text: &str) -> Result<TensorType, &'static str> {
    let by_id = || text.parse().ok().map(TensorType);
    TensorType::from_name(text)
        .or_else(by_id)
        .ok_or("give a tensor type such as F16 or Q4_K, or its id")
}

/// llama.cpp refuses more sequences than this.
const MOST_SLOTS: u64 = 256;

/// The types that llama.cpp's --cache-type-k takes.
const CACHE_TYPES: [&str; 10] =
    ["f32", "f16", "bf16", "f8_e4m3", "q8_0", "q4_0", "q4_1", "iq4_nl", "q5_0", "q5_1"];

fn parse_cache_type(text: &str) -> Result<TensorType, String> {
    let is_allowed = CACHE_TYPES.iter().any(|name| name.eq_ignore_ascii_case(text));
    TensorType::from_name(text)
        .filter(|_| is_allowed)
        .ok_or(format!("give one of {}", CACHE_TYPES.join(", ")))
}

pub fn run(mut arguments: InspectArgs, console: &Console) -> anyhow::Result<Exit> {
    arguments.memory |= arguments.ctx.is_some()
        || arguments.cache_type.is_some()
        || arguments.parallel.is_some()
        || arguments.kv_unified;
    let names = &arguments.patterns;
    let filter = if arguments.exact { NameFilter::exact(names) } else { NameFilter::new(names) };
    let filter = filter.with_types(arguments.types.iter().copied());
    let stats = arguments.stats.then(|| filter.clone());
    let model = wildcards::expand(arguments.model.clone());
    let options = InspectOptions {
        model,
        stats,
        finds_projector: arguments.memory,
        checks_chat: arguments.chat,
    };
    let inspection = ops::inspect(&options, &Progress::new(console, "reading"))?;
    let settings = CacheSettings {
        context: arguments.ctx,
        kind: arguments.cache_type.unwrap_or(TensorType::F16),
        slots: arguments.parallel.unwrap_or(1),
        is_unified: arguments.kv_unified,
    };
    let memory = arguments.memory.then(|| inspection.memory(settings));
    let chat = arguments.chat.then(|| inspection.chat());
    let found = arguments.get.as_ref().map(|name| inspection.look_up(name.as_encoded_bytes()));
    let mut keys = inspection.keys();
    match &found {
        Some(found) => keys = found.iter().map(|&(key, _)| key).collect(),
        None if arguments.chat => keys.clear(),
        None => keys.retain(|key| arguments.types.is_empty() && filter.matches(key.name())),
    }
    let selection = Selection {
        inspection: &inspection,
        model: &inspection.model,
        keys,
        tensor_filter: if found.is_some() || arguments.chat { None } else { Some(filter) },
        full: arguments.full || found.is_some(),
        value: found.as_ref().and_then(|found| Some(found.as_ref().ok()?.1)),
        has_stats: arguments.stats,
        memory: memory.as_ref().and_then(|memory| memory.as_ref().ok()),
        chat: chat.as_ref().and_then(|chat| chat.as_ref().ok()),
    };
    let error = inspection
        .unreadable()
        .or(found.as_ref().and_then(|found| found.as_ref().err()))
        .or(memory.as_ref().and_then(|memory| memory.as_ref().err()))
        .or(chat.as_ref().and_then(|chat| chat.as_ref().err()));

    // A warning says how far the screen can be trusted, so it comes first.
    console.warnings(inspection.warnings());
    console.json(|| json::inspection(&selection, error));
    match selection.value {
        _ if console.json => {}
        Some(value) => console.stream(|out| write_bare(out, value)),
        None if found.is_some() => {}
        None if arguments.chat => {
            selection.chat.inspect(|preview| chat::show(console, preview, arguments.full));
        }
        None => show(&arguments, &selection, console),
    }
    Ok(console.end(error))
}

fn show(arguments: &InspectArgs, selection: &Selection<'_>, console: &Console) {
    let mut page = Page::new(console);
    let is_filtered = !arguments.patterns.is_empty() || !arguments.types.is_empty();
    let names_a_list = arguments.metadata || arguments.tensors || arguments.stats;
    if let Some(needs) = selection.memory {
        memory::show(&mut page, needs);
    }
    if !names_a_list && !is_filtered {
        if !arguments.memory {
            overview::show(&mut page, selection);
        }
        return;
    }
    let lists_keys = (arguments.metadata || !names_a_list) && !selection.keys.is_empty();
    let lists_tensors =
        (arguments.tensors || arguments.stats || !names_a_list) && selection.has_tensors();
    if lists_keys {
        tables::keys(&mut page, selection);
    }
    if lists_keys && lists_tensors {
        page.line("");
    }
    if lists_tensors && arguments.stats {
        tables::stats(&mut page, selection, !arguments.tensors);
    } else if lists_tensors {
        tables::tensors(&mut page, selection);
    }
    if lists_tensors && is_filtered && !console.quiet {
        tables::total(&mut page, selection);
    }
    if !lists_keys && !lists_tensors && !console.quiet {
        Page::on_stderr(console).line(&why_nothing_matches(arguments, selection));
    }
}

fn why_nothing_matches(arguments: &InspectArgs, selection: &Selection<'_>) -> String {
    for pattern in &arguments.patterns {
        let names = names_for_hugging_face(selection.model, pattern);
        if !names.is_empty() {
            let flags: Vec<_> = names.iter().map(|name| format!("--match {name}")).collect();
            let pattern = Escaped::new(pattern.as_bytes());
            return format!(
                "nothing matches; GGUF has other names than Hugging Face. For {pattern}, try {}",
                flags.join(" ")
            );
        }
    }
    if !arguments.types.is_empty() || arguments.exact {
        "nothing matches".into()
    } else if arguments.patterns.is_empty() {
        "the model has none".into()
    } else if let Some(key) = key_with_value(selection, &arguments.patterns) {
        format!("no name matches, but a value has that text; to see it, use --get {key}")
    } else if arguments.patterns.iter().any(|pattern| NameFilter::has_wildcards(pattern)) {
        "nothing matches; a pattern with wildcards must cover the whole name, as '*attn_*' does"
            .into()
    } else {
        "no key or tensor has that text in its name; letter case counts".into()
    }
}

/// The first key that has one of the texts in its value, with the index if that is an array.
fn key_with_value(selection: &Selection<'_>, texts: &[String]) -> Option<String> {
    let has_text = |value: Value<'_>| {
        let Some(bytes) = value.as_bytes() else { return false };
        texts.iter().any(|text| memchr::memmem::find(bytes, text.as_bytes()).is_some())
    };
    selection.inspection.keys().into_iter().find_map(|key| {
        let name = Escaped::name(key.name());
        match key.value().as_array() {
            Some(array) => Some(format!("'{name}[{}]'", array.iter().position(has_text)?)),
            None => has_text(key.value()).then(|| name.to_string()),
        }
    })
}

/// Writes a value for `--get`.
fn write_bare(out: &mut impl Write, value: Value<'_>) -> io::Result<()> {
    let Value::String(bytes) = value else { return write!(out, "{}", Lines(value)) };
    if io::stdout().is_terminal() {
        let mut lines = bytes.strip_suffix(b"\n").unwrap_or(bytes).split(|&byte| byte == b'\n');
        return lines.try_for_each(|line| writeln!(out, "{}", Escaped::new(line)));
    }
    if starts_with_byte_order_mark(bytes) {
        out.write_all("\u{FEFF}".as_bytes())?;
    }
    out.write_all(bytes)
}
