//! Lays out the help. `-h` fits on one screen of 24 lines, and `--help` has everything.

use std::ffi::OsString;

use clap::Command;

use super::styles::LABEL;
use super::usage;

/// The verbs, by what a person wants to do.
const GROUPS: [(&str, &[&str]); 4] = [
    ("Get a model", &["list", "download", "repair", "update"]),
    ("Check a model", &["verify", "inspect", "diff", "hash", "extract"]),
    ("Change a model", &["merge", "split", "edit"]),
    ("Set up", &["completions"]),
];

/// The flags that `-h` shows.
const COMMON_FLAGS: [(&str, &str); 12] = [
    ("list", "ctx"),
    ("download", "output dry-run abort no-projector"),
    ("repair", "from dry-run abort undo"),
    ("update", "from dry-run abort undo in-place"),
    ("verify", "recursive quick strict for with against checksums"),
    ("inspect", "metadata tensors match get stats memory ctx chat"),
    ("diff", "data tensors match"),
    ("hash", "recursive all-files tensors check"),
    ("extract", "output raw force"),
    ("merge", "output delete-splits in-place dry-run abort force"),
    ("split", "output max-size shards delete-input in-place dry-run abort force"),
    ("edit", "output dry-run undo set remove chat-template rename drop drop-blocks"),
];

/// The examples that `-h` shows are the first of each verb.
const COMMON_EXAMPLES: usize = 4;

/// clap's definitions keep the examples at the end, where a man page has them.
pub fn laid_out(command: Command, arguments: &[OsString]) -> Command {
    let is_long = usage::flags(arguments).any(|flag| flag == "--help")
        || arguments.get(1).is_some_and(|first| first == "help");
    let verbs = list_of_verbs(&command);
    let ending = if is_long {
        "\nEvery command takes:\n{options}{after-help}"
    } else {
        "\n`gguf COMMAND -h` shows examples. `gguf --help` shows more."
    };
    command
        .help_template(format!("{{about}}\n\n{{usage-heading}} {{usage}}\n\n{verbs}{ending}"))
        .mut_subcommands(if is_long { with_long_help } else { with_short_help })
}

fn list_of_verbs(command: &Command) -> String {
    let mut text = String::new();
    for (title, verbs) in GROUPS {
        text += &format!("{LABEL}{title}:{LABEL:#}\n");
        for verb in verbs.iter().filter_map(|name| command.find_subcommand(name)) {
            let about = verb.get_about().map(ToString::to_string).unwrap_or_default();
            text += &format!("  {:<12} {about}\n", verb.get_name());
        }
    }
    text
}

fn examples_of(verb: &Command) -> String {
    verb.get_after_help().map(ToString::to_string).unwrap_or_default()
}

fn with_long_help(verb: Command) -> Command {
    let examples = examples_of(&verb);
    verb.before_help(examples)
        .help_template("{about}\n\n{before-help}{usage-heading} {usage}\n\n{all-args}")
}

fn with_short_help(verb: Command) -> Command {
    let name = verb.get_name().to_owned();
    let common = COMMON_FLAGS.iter().find(|(of, _)| *of == name).map_or("", |(_, flags)| flags);
    let examples = examples_of(&verb);
    let title_and_examples = examples.lines().take_while(|line| !line.is_empty());
    let examples = Vec::from_iter(title_and_examples.take(1 + COMMON_EXAMPLES)).join("\n");
    verb.mut_args(|argument| {
        let is_rare =
            argument.get_long().is_some_and(|flag| !common.split(' ').any(|it| it == flag));
        argument.hide_short_help(is_rare)
    })
    .before_help(examples)
    .help_template(format!(
        "{{about}}\n\n{{before-help}}{{usage-heading}} {{usage}}\n{{positionals}}\n{{options}}\n\n\
         `gguf {name} --help` shows all options."
    ))
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;
    use crate::cli::Cli;

    #[test]
    fn every_verb_is_in_a_group() {
        let command = Cli::command();
        let verbs = command.get_subcommands().filter(|verb| !verb.is_hide_set());
        let mut verbs: Vec<_> = verbs.map(Command::get_name).collect();
        let mut grouped = GROUPS.map(|(_, verbs)| verbs).concat();
        verbs.sort_unstable();
        grouped.sort_unstable();
        assert_eq!(grouped, verbs);
    }

    #[test]
    fn every_common_flag_exists() {
        let command = Cli::command();
        for (verb, flags) in COMMON_FLAGS {
            let arguments = || command.find_subcommand(verb).unwrap().get_arguments();
            for flag in flags.split(' ') {
                assert!(arguments().any(|it| it.get_long() == Some(flag)), "{verb} --{flag}");
            }
        }
    }
}
