//! The conversations with which a template is tried, and how llama-server passes them to it.

use minijinja::{Value, context};

use super::jinja::{Failure, Template, Watched, strftime_now};
use super::vocabulary::Vocabulary;

/// A message with a text that no template has, so that it can be found in the prompt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Message {
    System,
    Question,
    Answer,
    NextQuestion,
    ToolCall,
    ToolResult,
}

impl Message {
    pub fn role(self) -> &'static str {
        match self {
            Self::System => "system",
            Self::Question | Self::NextQuestion => "user",
            Self::Answer | Self::ToolCall => "assistant",
            Self::ToolResult => "tool",
        }
    }

    pub fn text(self) -> &'static str {
        match self {
            Self::System => "Answer in a few words.",
            Self::Question => "What is the capital of Peru?",
            Self::Answer => "That would be Lima.",
            Self::NextQuestion => "And of Kenya?",
            Self::ToolCall => "",
            Self::ToolResult => "Lima, on the coast",
        }
    }

    /// What comes before this message in a prompt, and what follows it. A template may change the
    /// case of a message, or its last punctuation mark, and still not lose it.
    pub fn split(self, prompt: &str) -> Option<(&str, &str)> {
        let words = self.text().trim_end_matches(['.', '?']).to_ascii_lowercase();
        let start = prompt.to_ascii_lowercase().find(&words)?;
        Some((&prompt[..start], prompt[start + words.len()..].trim_start_matches(['.', '?'])))
    }

    fn to_value(self, text: &str, form: Form) -> Value {
        let content = if form.has_parts {
            Value::from(vec![context! { type => "text", text }])
        } else {
            Value::from(text)
        };
        let mut fields = vec![("role", Value::from(self.role())), ("content", content)];
        if self.role() == "assistant" && form.has_reasoning {
            fields.push(("reasoning_content", "".into()));
        }
        // Mistral's templates want an id of nine letters or digits.
        let id = "call00001";
        if self == Self::ToolCall {
            let arguments = if form.has_json_text {
                Value::from(r#"{"country": "Peru"}"#)
            } else {
                context! { country => "Peru" }
            };
            let function = context! { name => TOOL, arguments };
            let call = context! { type => "function", function, id };
            fields.push(("tool_calls", vec![call].into()));
        }
        if self == Self::ToolResult {
            fields.extend([("name", TOOL.into()), ("tool_call_id", id.into())]);
        }
        Value::from_pairs(fields)
    }
}

const TOOL: &str = "find_capital";

/// Messages, and whether the model is to answer the last one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Conversation {
    FirstMessage,
    TwoRounds,
    WithSystem,
    WithTools,
    /// This ends with the model's answer, and so shows how the model is to end its turn.
    Finished,
}

impl Conversation {
    pub(super) fn messages(self) -> &'static [Message] {
        use Message::*;
        match self {
            Self::FirstMessage => &[Question],
            Self::TwoRounds => &[Question, Answer, NextQuestion],
            Self::WithSystem => &[System, Question, Answer, NextQuestion],
            Self::WithTools => &[Question, ToolCall, ToolResult],
            Self::Finished => &[Question, Answer],
        }
    }

    /// The words that complete "in" or "for".
    pub fn description(self) -> &'static str {
        match self {
            Self::FirstMessage => "the first message of a chat",
            Self::TwoRounds => "the second round of a chat",
            Self::WithSystem => "a chat with a system message",
            Self::WithTools => "a chat with tools",
            Self::Finished => "a finished chat",
        }
    }

    /// The messages as a client sends them.
    pub fn request(self) -> Vec<Value> {
        let form = Form { has_json_text: true, ..Form::default() };
        self.messages().iter().map(|message| message.to_value(message.text(), form)).collect()
    }

    pub fn tools(self) -> Option<Value> {
        let country = context! { type => "string", description => "The name of a country" };
        let parameters = context! {
            type => "object", properties => context! { country }, required => vec!["country"]
        };
        let function = context! { name => TOOL, description => "Finds a capital", parameters };
        (self == Self::WithTools).then(|| vec![context! { type => "function", function }].into())
    }
}

/// A way to pass messages. llama-server tries a template, and then uses the form that works.
#[derive(Clone, Copy, Default)]
struct Form {
    /// The content is a list of parts, and not a string.
    has_parts: bool,
    /// The assistant's messages have an empty `reasoning_content`.
    has_reasoning: bool,
    /// The arguments of a tool call are JSON in a string, and not an object.
    has_json_text: bool,
}

/// A template with the tokens of its model.
pub(super) struct Renderer<'a> {
    pub template: &'a Template<'a>,
    pub vocabulary: &'a Vocabulary<'a>,
}

impl Renderer<'_> {
    /// The template's output in the first form in which it loses no message, or else in the first
    /// in which the engine does not fail. Otherwise it is the outcome of the usual form.
    pub fn render(&self, conversation: Conversation) -> Result<String, Failure> {
        let is_whole = |outcome: &Result<String, Failure>| {
            outcome.as_ref().is_ok_and(|prompt| lost_message(conversation, prompt).is_none())
        };
        let mut best = self.render_in(conversation, Form::default());
        for form in [
            Form { has_parts: true, ..Form::default() },
            Form { has_reasoning: true, ..Form::default() },
            Form { has_json_text: true, ..Form::default() },
        ] {
            if is_whole(&best) || matches!(best, Err(Failure::Endless)) {
                break;
            }
            let outcome = self.render_in(conversation, form);
            let is_better = outcome.is_ok() && matches!(best, Err(Failure::Broken { .. }));
            if is_whole(&outcome) || is_better {
                best = outcome;
            }
        }
        best
    }

    fn render_in(&self, conversation: Conversation, form: Form) -> Result<String, Failure> {
        let value_of = |message: &Message| message.to_value(message.text(), form);
        let mut messages: Vec<_> = conversation.messages().iter().map(value_of).collect();
        if let [Message::System, first, ..] = conversation.messages() {
            let system = Watched::new(messages[0].clone());
            messages[0] = Value::from_dyn_object(system.clone());
            let outcome = self.template.render(self.variables(conversation, &messages));
            if system.is_read() {
                return outcome;
            }
            // llama-server then puts the system message at the start of the user's first one.
            messages.remove(0);
            messages[0] = first.to_value(&[Message::System.text(), first.text()].join("\n"), form);
        }
        self.template.render(self.variables(conversation, &messages))
    }

    /// The variables that llama-server sets by default.
    fn variables(&self, conversation: Conversation, messages: &[Value]) -> Value {
        let date = |format| Value::from(strftime_now(format).unwrap_or_default());
        let mut variables = vec![
            ("messages", Value::from(messages)),
            ("bos_token", self.vocabulary.text_of_role("bos").into()),
            ("eos_token", self.vocabulary.text_of_role("eos").into()),
            ("date_string", date("%d %b %Y")),
            ("datetime", date("%b %d %Y")),
        ];
        for name in ["enable_thinking", "preserve_reasoning", "preserve_thinking"] {
            variables.push((name, true.into()));
        }
        for name in ["clear_thinking", "drop_thinking", "truncate_history_thinking"] {
            variables.push((name, false.into()));
        }
        variables.extend(conversation.tools().map(|tools| ("tools", tools)));
        if conversation != Conversation::Finished {
            variables.push(("add_generation_prompt", true.into()));
        }
        Value::from_pairs(variables)
    }
}

/// The first message that the prompt lacks. A template need not know tools, so their messages do
/// not count.
pub(super) fn lost_message(conversation: Conversation, prompt: &str) -> Option<Message> {
    let is_of_a_tool =
        |message: &Message| matches!(message, Message::ToolCall | Message::ToolResult);
    let mut messages = conversation.messages().iter().copied();
    messages.find(|message| !is_of_a_tool(message) && message.split(prompt).is_none())
}
