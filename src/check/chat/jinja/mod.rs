//! Runs a chat template as llama.cpp does. minijinja is the engine, and the files beside this one
//! hold the points in which llama.cpp's own engine differs from Jinja.

mod budget;
mod builtins;
mod failure;
mod json;
mod program;
mod syntax;
mod values;
mod watched;

use std::collections::BTreeMap;
use std::sync::LazyLock;
use std::thread;

use minijinja::machinery::{self, CodeGenerator, Instructions, ast};
use minijinja::syntax::SyntaxConfig;
use minijinja::{AutoEscape, Environment, Value};

pub(super) use builtins::strftime_now;
pub(super) use failure::Failure;
pub(super) use syntax::{as_engine_reads, text_outside_tags, without_unknown_escapes};
pub(super) use watched::Watched;

/// The parser needs stack for each level of an expression, and for each `elif`. The limits of `syntax`
/// keep it below this, even in a build without optimization.
const STACK: usize = 256 << 20;

static ENVIRONMENT: LazyLock<Environment<'static>> = LazyLock::new(builtins::environment);

/// What to say if [`with_enough_stack`] gives nothing.
pub(super) const ENGINE_STOPPED: &str = "gguf's template engine has failed";

/// Templates may be compiled, rendered and dropped only inside `work`. It gives `None` if no thread
/// can be started, or if the engine panics.
pub(super) fn with_enough_stack<T: Send>(work: impl FnOnce() -> T + Send) -> Option<T> {
    let builder = thread::Builder::new().stack_size(STACK);
    thread::scope(|scope| builder.spawn_scoped(scope, work).ok()?.join().ok())
}

pub(super) fn check_syntax(text: &str) -> Result<(), Failure> {
    parse(&as_engine_reads(text)?).map(drop)
}

fn parse(source: &str) -> Result<ast::Stmt<'_>, Failure> {
    let settings = SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?;
    syntax::check_expression_lengths(source)?;
    let tree =
        machinery::parse(source, "", settings).map_err(|error| syntax::explain(source, error))?;
    syntax::check_features(source)?;
    Ok(tree)
}

/// A template that llama.cpp can parse.
pub(super) struct Template<'s>(Instructions<'s>);

impl<'s> Template<'s> {
    /// `source` has to come from [`as_engine_reads`].
    pub fn compile(source: &'s str) -> Result<Self, Failure> {
        let tree = parse(source)?;
        let mut generator = CodeGenerator::new("", source);
        generator.compile_stmt(&tree);
        let (mut instructions, _) = generator.finish();
        program::adapt(&mut instructions);
        Ok(Self(instructions))
    }

    pub fn render(&self, variables: Value) -> Result<String, Failure> {
        let (mut prompt, blocks) = (String::new(), BTreeMap::new());
        let mut output = machinery::make_string_output(&mut prompt);
        machinery::eval(&ENVIRONMENT, &self.0, variables, &blocks, &mut output, AutoEscape::None)?;
        if prompt.len() > budget::LONGEST_TEXT {
            return Err(Failure::Endless);
        }
        Ok(prompt)
    }
}
