//! Runs a chat template as llama.cpp does. minijinja is the engine, and the files beside this one
//! hold the points in which llama.cpp's own engine differs from Jinja.

mod builtins;
mod failure;
mod json;
mod syntax;
mod values;

use std::collections::BTreeMap;
use std::sync::LazyLock;
use std::thread;

use minijinja::machinery::{self, CodeGenerator, Instruction, Instructions, ast};
use minijinja::syntax::SyntaxConfig;
use minijinja::{AutoEscape, Environment, Value};

pub(super) use builtins::strftime_now;
pub(super) use failure::Failure;
pub(super) use syntax::{as_engine_reads, text_outside_tags, without_unknown_escapes};
use values::LOOP_OVER;

/// minijinja's budget for one prompt: this many steps, or 64 bytes of data for each. No template in
/// llama.cpp's source needs a twentieth of it.
const FUEL: u64 = 300_000;
/// The conversations are a few lines long, and the longest built-in system prompts have some kB.
const LONGEST_PROMPT: usize = 256 << 10;
/// The engine needs stack for each level of a nested value or expression. [`FUEL`] and the limits
/// of `syntax` keep it below this, even in a build without optimization.
const STACK: usize = 256 << 20;

static ENVIRONMENT: LazyLock<Environment<'static>> = LazyLock::new(|| {
    let mut environment = builtins::environment();
    environment.set_fuel(Some(FUEL));
    environment
});

/// What to say if [`with_enough_stack`] gives nothing.
pub(super) const ENGINE_STOPPED: &str = "gguf's template engine has failed";

/// Templates may be compiled, rendered and dropped only inside `work`. It gives `None` if no thread
/// can be started, or if the engine panics.
pub(super) fn with_enough_stack<T: Send>(work: impl FnOnce() -> T + Send) -> Option<T> {
    let builder = thread::Builder::new().stack_size(STACK);
    thread::scope(|scope| builder.spawn_scoped(scope, work).ok()?.join().ok())
}

/// `source` has to come from [`as_engine_reads`].
pub(super) fn check_syntax(source: &str) -> Result<(), Failure> {
    parse(source).map(drop)
}

fn parse(source: &str) -> Result<ast::Stmt<'_>, Failure> {
    let settings = SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?;
    syntax::check_size(source)?;
    let tree = machinery::parse(source, "", settings)?;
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
        let mut index = 0;
        while let Some(instruction) = instructions.get_mut(index) {
            if let Some(call) = as_method_call(instruction) {
                *instruction = call;
            }
            index += 1;
        }
        check_each_loop(&mut instructions);
        Ok(Self(instructions))
    }

    pub fn render(&self, variables: Value) -> Result<String, Failure> {
        let (mut prompt, blocks) = (String::new(), BTreeMap::new());
        let mut output = machinery::make_string_output(&mut prompt);
        machinery::eval(&ENVIRONMENT, &self.0, variables, &blocks, &mut output, AutoEscape::None)?;
        if prompt.len() > LONGEST_PROMPT {
            return Err(Failure::Endless);
        }
        Ok(prompt)
    }
}

/// In llama.cpp a filter is a method of its value, and the operators take other types than Jinja's.
/// As calls of methods, all of them reach the one callback of `builtins`.
fn as_method_call<'s>(instruction: &Instruction<'s>) -> Option<Instruction<'s>> {
    let operator = match instruction {
        Instruction::ApplyFilter(name, count, _) => {
            return Some(Instruction::CallMethod(name, *count));
        }
        Instruction::Add => "+",
        Instruction::StringConcat => "~",
        Instruction::Sub => "-",
        Instruction::IntDiv => "//",
        Instruction::In => "in",
        Instruction::Lt => "<",
        Instruction::Lte => "<=",
        Instruction::Gt => ">",
        Instruction::Gte => ">=",
        _ => return None,
    };
    Some(Instruction::CallMethod(operator, Some(2)))
}

/// Jinja loops over none and over the letters of a string, and llama.cpp fails there. So each loop
/// gets a detour through a check of its value. The detours follow the end, so that no jump moves.
fn check_each_loop(instructions: &mut Instructions<'_>) {
    let end = instructions.add(Instruction::Jump(u32::MAX));
    for index in 0..end {
        let Some(&Instruction::PushLoop(flags)) = instructions.get(index) else { continue };
        let line = instructions.get_line(index).unwrap_or(1).try_into().unwrap_or(u16::MAX);
        let detour = instructions.add_with_line(Instruction::CallMethod(LOOP_OVER, Some(1)), line);
        instructions.add(Instruction::PushLoop(flags));
        instructions.add(Instruction::Jump(index + 1));
        if let Some(start) = instructions.get_mut(index) {
            *start = Instruction::Jump(detour);
        }
    }
}
