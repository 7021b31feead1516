//! Words the remedies of a finding: spells flags, and writes commands for a shell.

use std::path::Path;

use crate::Finding;
use crate::display::path_text;
use crate::ops::text_for_a_shell;
use crate::remedy::{Flag, Invocation, Phrase, Remedy, ShellCommand, Term, phrase};

/// A detail or a hint, as it is shown.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Wording {
    pub text: String,
    /// The length of the command that the text ends in, or zero.
    command_len: usize,
}

impl Wording {
    pub fn of(phrase: impl Into<Phrase>) -> Self {
        let phrase = phrase.into();
        let command_len = match phrase.0.last() {
            Some(Term::Command(last)) => command(last).len(),
            _ => 0,
        };
        Self { text: text(&phrase), command_len }
    }

    pub fn ends_in_command(&self) -> bool {
        self.command_len > 0
    }

    pub fn words_and_command(&self) -> (&str, &str) {
        self.text.split_at(self.text.len() - self.command_len)
    }
}

pub fn message(finding: &Finding) -> String {
    match finding.remedies.first() {
        Some(Remedy::Message(phrase)) => text(phrase),
        _ => finding.message.clone(),
    }
}

pub fn details(finding: &Finding) -> Vec<Wording> {
    let run = |label: &str, run: Invocation| phrase![label, ShellCommand::Gguf(run)];
    let remedies = finding.remedies.iter().cloned().filter_map(|remedy| match remedy {
        Remedy::Finish(job) => Some(run("to finish: ", job)),
        Remedy::Undo(job) => Some(run("to undo:   ", job.flag(Flag::Abort))),
        Remedy::GiveUp(job) => Some(run("to give up: ", job.flag(Flag::Abort))),
        Remedy::Detail(phrase) => Some(phrase),
        Remedy::Hint(_) | Remedy::Message(_) => None,
    });
    finding.details.iter().map(Wording::of).chain(remedies.map(Wording::of)).collect()
}

pub fn hint(finding: &Finding) -> Option<Wording> {
    let mut hints = finding.remedies.iter().filter_map(|remedy| match remedy {
        Remedy::Hint(phrase) => Some(Wording::of(phrase.clone())),
        _ => None,
    });
    finding.hint.as_ref().map(Wording::of).or_else(|| hints.next())
}

pub fn text(phrase: &Phrase) -> String {
    phrase.0.iter().map(term).collect()
}

fn term(term: &Term) -> String {
    match term {
        Term::Text(text) => text.clone(),
        Term::Flag(which) => flag(*which).into(),
        Term::Path(path) => for_a_shell(path),
        Term::Argument(text) => text_for_a_shell(text.as_ref()),
        Term::Mention(run) => format!("`{}`", invocation(run)),
        Term::Command(which) => command(which),
    }
}

pub fn invocation(Invocation { verb, arguments }: &Invocation) -> String {
    arguments.iter().fold(format!("gguf {verb}"), |line, argument| line + " " + &term(argument))
}

/// For a POSIX shell, or on Windows for PowerShell.
pub fn command(command: &ShellCommand) -> String {
    match command {
        ShellCommand::Gguf(run) => invocation(run),
        ShellCommand::Rename(renames) => {
            // The PowerShell that comes with Windows has no `&&`, but `Move-Item` never replaces a file.
            let (verb, then) =
                if cfg!(windows) { ("Move-Item -LiteralPath", "; ") } else { ("mv", " && ") };
            let steps = renames
                .iter()
                .map(|(from, to)| format!("{verb} {} {}", for_a_shell(from), for_a_shell(to)));
            Vec::from_iter(steps).join(then)
        }
        ShellCommand::Delete(files) => {
            let (verb, separator) =
                if cfg!(windows) { ("Remove-Item -LiteralPath", ", ") } else { ("rm", " ") };
            let files = Vec::from_iter(files.iter().map(|file| for_a_shell(file)));
            format!("{verb} {}", files.join(separator))
        }
        ShellCommand::CopyStart(file, len) if cfg!(windows) => {
            let file = for_a_shell(file);
            format!("Copy-Item -LiteralPath {file} NEW; if ($?) {{ fsutil file seteof NEW {len} }}")
        }
        ShellCommand::CopyStart(file, len) => format!("head -c {len} {} > NEW", for_a_shell(file)),
        ShellCommand::DownloadAgain(address) => {
            format!("hf download --force-download {}", for_a_shell(address))
        }
    }
}

/// The path as an argument of a command: quoted if need be, and safe for a terminal.
fn for_a_shell(path: &Path) -> String {
    if !cfg!(windows) {
        return text_for_a_shell(path);
    }
    let text = path_text(path);
    let quoted = text_for_a_shell(Path::new(&*text));
    // The PowerShell that comes with Windows would pass `\"` on as a quote inside the argument. A
    // second backslash prevents that, and does no harm at the end of a folder's path.
    if quoted.ends_with("\\\"") { text_for_a_shell(format!("{text}\\").as_ref()) } else { quoted }
}

fn flag(flag: Flag) -> &'static str {
    match flag {
        Flag::Abort => "--abort",
        Flag::Against => "--against",
        Flag::AllowUnloadable => "--allow-unloadable",
        Flag::Chat => "--chat",
        Flag::ChatTemplate => "--chat-template",
        Flag::Checksums => "--checksums",
        Flag::Context => "--ctx",
        Flag::DeleteInput => "--delete-input",
        Flag::DeleteSplits => "--delete-splits",
        Flag::Drop => "--drop",
        Flag::DropBlocks => "--drop-blocks",
        Flag::DryRun => "-n",
        Flag::ExpectTensors => "--expect-tensors",
        Flag::FixTemplate => "--fix-template",
        Flag::For => "--for",
        Flag::Finalize => "--finalize",
        Flag::Force => "--force",
        Flag::From => "--from",
        Flag::Get => "--get",
        Flag::Help => "--help",
        Flag::IgnoreMissing => "--ignore-missing",
        Flag::InPlace => "--in-place",
        Flag::Json => "--json",
        Flag::KeepKeys => "--keep-keys",
        Flag::KeepSplitKeys => "--keep-split-keys",
        Flag::Match => "--match",
        Flag::MaxSize => "--max-size",
        Flag::MaxTensors => "--max-tensors",
        Flag::Metadata => "--metadata",
        Flag::NoPadding => "--no-padding",
        Flag::NoProjector => "--no-projector",
        Flag::NoScan => "--no-scan",
        Flag::NoTensorFirstSplit => "--no-tensor-first-split",
        Flag::NoUndo => "--no-undo",
        Flag::NoVerify => "--no-verify",
        Flag::Output => "-o",
        Flag::Pad => "--pad",
        Flag::Quick => "--quick",
        Flag::Raw => "--raw",
        Flag::Recursive => "-r",
        Flag::Reflink => "--reflink",
        Flag::Remove => "--remove",
        Flag::Rename => "--rename",
        Flag::RequireChecksums => "--require-checksums",
        Flag::Resume => "--resume",
        Flag::Set => "--set",
        Flag::Shards => "--shards",
        Flag::Stdout => "-o -",
        Flag::Tensors => "--tensors",
        Flag::Token => "--token",
        Flag::Undo => "--undo",
        Flag::With => "--with",
        Flag::WriteChecksum => "--write-checksum",
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Code;
    use crate::remedy::verb;

    #[test]
    fn flags_are_spelled_only_here_and_lines_keep_their_order() {
        let finding = Finding::error(Code::Usage, phrase![Flag::Quick, " is wrong"])
            .detail("first")
            .remedy(Remedy::Undo(verb("merge")))
            .detail("last")
            .hint("replaced")
            .hint(phrase!["use ", verb("edit"), " with ", Flag::Output]);
        assert_eq!((&*finding.message, &finding.hint), ("`quick` is wrong", &None));
        assert_eq!(message(&finding), "--quick is wrong");
        let lines =
            details(&finding).into_iter().map(|line| (line.text.clone(), line.ends_in_command()));
        let expected = [("first", false), ("to undo:   gguf merge --abort", true), ("last", false)];
        assert!(lines.eq(expected.map(|(text, is_command)| (text.to_owned(), is_command))));
        assert_eq!(hint(&finding).unwrap().text, "use `gguf edit` with -o");
        assert!(hint(&finding.without_hint()).is_none());
    }
}
