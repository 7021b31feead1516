//! Results to stdout, everything else to stderr, and no panic when either is closed.

use std::io::{self, BufWriter, IsTerminal, StdoutLock, Write};
use std::num::NonZeroU64;
use std::sync::OnceLock;

use anstream::AutoStream;
use clap::ColorChoice;
use serde::Serialize;

use super::folded::{Folded, Limits};
use super::page::{BUFFER_BYTES, Page, Printer, Stream};
use super::size::parse_rate;
use super::styles::{BAD, CAUTION, LABEL};
use super::{json, signals};
use crate::{Code, Error, Failure, Finding};

/// The most findings that are printed at once, after folding.
const MOST_FINDINGS: usize = 50;

#[derive(clap::Args, Clone, Copy, Default)]
#[command(next_help_heading = "Reporting")]
pub struct OutputArgs {
    /// Print one JSON object on stdout, on failure too
    #[arg(long, global = true, hide_short_help = true)]
    pub json: bool,
    /// Print less: no progress and no summary
    #[arg(short, long, global = true, hide_short_help = true)]
    pub quiet: bool,
    /// Print more: every check, every column and every detail
    #[arg(short, long, global = true, hide_short_help = true)]
    pub verbose: bool,
    /// When to use colour; with auto, the variable NO_COLOR turns it off
    #[arg(
        long,
        global = true,
        hide_short_help = true,
        value_name = "WHEN",
        default_value = "auto"
    )]
    pub color: clap::ColorChoice,
    /// Download at most this many bytes a second, such as 500k or 2M
    #[arg(long, global = true, hide_short_help = true, value_name = "RATE", value_parser = parse_rate)]
    #[arg(help_heading = "Network")]
    pub limit_rate: Option<NonZeroU64>,
}

/// How a verb ended, once it has printed its results.
pub enum Exit {
    Status(u8),
    /// The process dies by this signal, so that a shell loop around it stops too.
    Signal(i32),
}

impl Exit {
    pub fn from_code(code: Option<Code>) -> Self {
        match code {
            Some(Code::PipeClosed) => Self::Signal(signals::SIGPIPE),
            _ => Self::Status(code.map_or(0, Code::exit_status)),
        }
    }
}

pub struct Console {
    pub json: bool,
    pub quiet: bool,
    pub verbose: bool,
    /// Every verb hands this to the library, by way of its progress display.
    pub rate_limit: Option<NonZeroU64>,
    colour: anstream::ColorChoice,
    stdout_failure: OnceLock<io::Error>,
}

impl Console {
    pub fn new(arguments: OutputArgs) -> Self {
        let colour = match arguments.color {
            ColorChoice::Auto => anstream::ColorChoice::Auto,
            ColorChoice::Always => anstream::ColorChoice::Always,
            ColorChoice::Never => anstream::ColorChoice::Never,
        };
        Self {
            json: arguments.json,
            quiet: arguments.quiet,
            verbose: arguments.verbose && !arguments.quiet,
            rate_limit: arguments.limit_rate,
            colour,
            stdout_failure: OnceLock::new(),
        }
    }

    /// Styled text for stdout.
    pub fn print(&self, text: &str) {
        let stdout = AutoStream::new(io::stdout().lock(), self.colour);
        self.write_stdout(stdout, |out| out.write_all(text.as_bytes()));
    }

    /// Bytes for stdout, exactly as they are.
    pub fn print_bytes(&self, bytes: &[u8]) {
        self.stream(|out| out.write_all(bytes));
    }

    /// Lets `write` send any number of bytes to stdout, exactly as they are.
    pub fn stream(
        &self,
        write: impl FnOnce(&mut BufWriter<StdoutLock<'static>>) -> io::Result<()>,
    ) {
        self.write_stdout(BufWriter::with_capacity(BUFFER_BYTES, io::stdout().lock()), write);
    }

    /// Prints the object if `--json` was given.
    pub fn json<T: Serialize>(&self, object: impl FnOnce() -> T) {
        if self.json {
            self.stream(|out| json::write(out, &object()));
        }
    }

    /// Prints the object if `--json` was given, and otherwise shows the screen, unless `-q` was.
    pub fn report<T: Serialize>(&self, object: impl FnOnce() -> T, screen: impl FnOnce()) {
        self.json(object);
        if !self.json && !self.quiet {
            screen();
        }
    }

    /// Nothing more is written after a failure, so that the output has no hole in the middle.
    fn write_stdout<W: Write>(&self, mut stdout: W, write: impl FnOnce(&mut W) -> io::Result<()>) {
        if self.stdout_failure.get().is_some() {
            return;
        }
        if let Err(error) = write(&mut stdout).and_then(|()| stdout.flush()) {
            self.stdout_failure.get_or_init(|| error);
        }
    }

    /// Styled text for stderr. If that fails there is nowhere left to say so.
    pub fn eprint(&self, text: &str) {
        let _ = AutoStream::new(io::stderr().lock(), self.colour).write_all(text.as_bytes());
    }

    /// Prints findings on stderr, folded so that they can be read.
    pub fn findings(&self, findings: &[Finding]) {
        let mut page = Page::on_stderr(self);
        let limits = Limits { entries: MOST_FINDINGS, alike: None, counts_cases: !self.verbose };
        let folded = Folded::new(findings, limits);
        for entry in &folded.entries {
            let style = if entry.first.is_error() { BAD } else { CAUTION };
            let label = format!("{}:", entry.first.severity.name());
            page.styled(style, &label, &format!(" {}", entry.message), 2);
            entry.details.iter().for_each(|detail| page.wording(LABEL, "  ", detail, 4));
            entry.hint.iter().for_each(|hint| page.wording(LABEL, "  hint: ", hint, 4));
        }
        page.lines(folded.left_out);
    }

    /// The same for warnings that `-q` leaves out.
    pub fn warnings(&self, warnings: &[Finding]) {
        if !self.quiet {
            self.findings(warnings);
        }
    }

    /// Ends a verb that has printed its results.
    pub fn end(&self, error: Option<&Error>) -> Exit {
        if let Some(error) = error.filter(|error| error.code() != Code::PipeClosed) {
            self.findings(error.problems());
        }
        Exit::from_code(error.map(Error::code))
    }

    /// Ends a verb that has nothing to show but its error.
    pub fn fail(&self, error: &Error) -> Exit {
        let ending = self.end(Some(error));
        self.json(|| json::failure(error));
        ending
    }

    /// Ends a verb that has a report even if it fails.
    pub fn conclude<Report>(
        &self,
        result: Result<Report, Failure<Report>>,
        show: impl FnOnce(&Report, Option<&Error>),
    ) -> Exit {
        let (report, error) = match result {
            Ok(report) => (report, None),
            Err(failure) => (*failure.report, Some(failure.error)),
        };
        show(&report, error.as_ref());
        self.end(error.as_ref())
    }

    /// Fails if `-o -` cannot be used. `what` names the bytes that it would write.
    pub fn check_can_stream(&self, what: &str) -> Result<(), Error> {
        let message = if self.json {
            "--json cannot be used with -o -: both need standard output".to_owned()
        } else if io::stdout().is_terminal() {
            format!("-o - would write {what} to the terminal; redirect it or pipe it")
        } else {
            return Ok(());
        };
        Err(Finding::error(Code::Usage, message).into())
    }

    /// The exit status that printing has earned. A reader that has seen enough is no failure.
    pub fn close(&self) -> u8 {
        match self.stdout_failure.get() {
            Some(error) if error.kind() != io::ErrorKind::BrokenPipe => {
                let message = format!("cannot write to standard output: {error}");
                self.findings(&[Finding::error(Code::Io, message)]);
                Code::Io.exit_status()
            }
            _ => 0,
        }
    }
}

impl Printer for Console {
    fn print_on(&self, stream: Stream, text: &str) {
        match stream {
            Stream::Stdout => self.print(text),
            Stream::Stderr => self.eprint(text),
        }
    }

    fn is_verbose(&self) -> bool {
        self.verbose
    }

    fn is_quiet(&self) -> bool {
        self.quiet
    }
}
