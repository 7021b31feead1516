//! `inspect --chat`.

use anstyle::Style;
use serde::Serialize;

use crate::check::chat::{Conversation, Preview, Token};
use crate::cli::console::Console;
use crate::cli::json::{self, object};
use crate::cli::page::Page;
use crate::cli::styles::LABEL;
use crate::display::Escaped;

pub fn show(console: &Console, preview: &Preview<'_>, shows_tools: bool) {
    let mut page = Page::new(console);
    let is_wanted = |(index, (conversation, _)): &(usize, &(Conversation, String))| {
        *index == 0 || shows_tools && *conversation == Conversation::WithTools
    };
    let shown = preview.prompts.iter().enumerate().filter(is_wanted);
    let prompts: Vec<_> = shown.map(|(_, (_, prompt))| prompt).collect();
    let is_shown = |token: &&Token<'_>| prompts.iter().any(|prompt| prompt.contains(token.text));
    let (used, mut others): (Vec<&Token<'_>>, Vec<_>) = preview.tokens.iter().partition(is_shown);
    others.retain(|token| token.stops);

    let mut line = |label: &str, text: &str| page.styled(LABEL, label, &format!(" {text}"), 2);
    let stops =
        if used.iter().any(|token| token.stops) { "other stop tokens:" } else { "stop tokens:" };
    let with_stop = |token: &&Token<'_>| name(token) + if token.stops { " (stops)" } else { "" };
    let used: Vec<_> = used.iter().map(with_stop).collect();
    let used = if used.is_empty() { "none in this chat".into() } else { used.join(", ") };
    let bos =
        preview.added_bos.as_ref().map_or("No BOS".into(), |bos| format!("BOS {}", name(bos)));
    line("special tokens:", &format!("{used}. {bos} is added."));
    if !others.is_empty() {
        line(stops, &Vec::from_iter(others.into_iter().map(name)).join(", "));
    }
    if !preview.has_template {
        let note = "The model has no chat template, so llama.cpp uses ChatML.";
        page.styled(Style::new(), "", note, 0);
    }
    let text_of = |token: Option<Token<'_>>| token.map_or(String::new(), |token| token.text.into());
    for (index, prompt) in prompts.into_iter().enumerate() {
        page.line("");
        if index > 0 {
            page.styled(LABEL, "with a tool:", "", 0);
        }
        let prompt = text_of(preview.added_bos) + prompt + &text_of(preview.added_eos);
        for line in prompt.split_terminator('\n') {
            page.unwrapped(0, &Escaped::new(line.as_bytes()).to_string());
        }
    }
}

fn name(token: &Token<'_>) -> String {
    format!("{} {}", Escaped::name(token.text.as_bytes()), token.id)
}

pub fn to_json<'a>(preview: &'a Preview<'a>) -> impl Serialize {
    let token =
        |token: &'a Token<'a>| object! { text: token.text, id: token.id, stops: token.stops };
    object! {
        has_template: preview.has_template,
        special_tokens: json::list(&preview.tokens, token),
        added_bos: preview.added_bos.as_ref().map(token),
        added_eos: preview.added_eos.as_ref().map(token),
        conversations: json::list(&preview.prompts, |(conversation, prompt)| object! {
            messages: conversation.request(),
            tools: conversation.tools(),
            prompt,
        }),
    }
}
