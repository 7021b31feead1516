//! A change as the user writes it.

use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use super::quoting::text_for_a_shell;
use crate::display::Escaped;
use crate::model::edits::ChangeFlags;
use crate::source::{has_model_name, without_secrets};
use crate::storage::Capabilities;
use crate::{Code, Finding};

/// A change to a model's keys or tensors. Their order does not matter: removals and drops are made
/// first, then renames, and values are set last.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Change {
    /// Gives a key a value. An array is written as `1,2,3` or in JSON.
    Set {
        /// The key's name. `KEY[2]` is one item of an array, and `KEY[-1]` is the last.
        key: String,
        /// A type such as `u32` or `[string]`. Without it, the key keeps its type, or gets the
        /// standard one.
        value_type: Option<String>,
        /// The value as text.
        value: String,
    },
    /// The same, with the text of the value in a file.
    SetFromFile {
        /// The key's name.
        key: String,
        /// As for [`Set`](Self::Set).
        value_type: Option<String>,
        /// A text file, such as one that `inspect --get` has written.
        path: PathBuf,
    },
    /// Removes the key with this name, or the keys that match this glob.
    Remove(String),
    /// Takes the chat templates from a Jinja file, a JSON file, another model, or the folder or
    /// the address of a repository.
    ChatTemplate(PathBuf),
    /// Corrects the faults of the model's chat templates that have only one cure: the escapes of a
    /// JSON string, a misspelled marker, and a second BOS.
    FixTemplate,
    /// Chooses a special token.
    Token {
        /// Which one, such as `eos`.
        name: String,
        /// The token's text, or its id.
        text: String,
    },
    /// Renames the tensors or keys whose whole name fits `old`.
    Rename {
        /// A name, in which each `*` stands for any text.
        old: String,
        /// The new name, in which each `*` is replaced by that text.
        new: String,
    },
    /// Removes the tensor with this name, or those that match this pattern, or the group `mtp` or
    /// `vision`.
    Drop(String),
    /// Removes these blocks, and numbers the others anew.
    DropBlocks(Vec<RangeInclusive<u32>>),
    /// Adds or replaces tensors, with the bytes and the type that they have in another model.
    Take {
        /// As for [`Drop`](Self::Drop).
        pattern: String,
        /// A file, a shard, a folder or an address. It is only read.
        donor: PathBuf,
    },
}

impl Change {
    /// Reads `KEY=VALUE`, `KEY:TYPE=VALUE` or `KEY=@FILE`. A value that starts with `@` is written
    /// with `@@`.
    pub fn parse_set(argument: &str) -> Result<Self, Finding> {
        let (left, value) = split_at_equals(argument, "KEY=VALUE or KEY:TYPE=VALUE")?;
        let (key, value_type) = match left.rsplit_once(':') {
            Some((key, value_type)) => (key.to_owned(), Some(value_type.to_owned())),
            None => (left.to_owned(), None),
        };
        Ok(match value.strip_prefix('@') {
            Some(path) if !path.starts_with('@') => {
                Self::SetFromFile { key, value_type, path: path.into() }
            }
            escaped => Self::Set { key, value_type, value: escaped.unwrap_or(value).to_owned() },
        })
    }

    /// Reads `NAME=TEXT` or `NAME=ID`.
    pub(crate) fn parse_token(argument: &str) -> Result<Self, Finding> {
        let (name, text) = split_at_equals(argument, "NAME=TEXT, such as eos='<|im_end|>'")?;
        Ok(Self::Token { name: name.to_owned(), text: text.to_owned() })
    }

    /// Reads `OLD=NEW`.
    pub fn parse_rename(argument: &str) -> Result<Self, Finding> {
        let (old, new) = split_at_equals(argument, "OLD=NEW")?;
        Ok(Self::Rename { old: old.to_owned(), new: new.to_owned() })
    }

    /// Reads a list of blocks such as `3,24-27`.
    pub fn parse_drop_blocks(argument: &str) -> Result<Self, Finding> {
        let range = |item: &str| {
            let (first, last) = item.split_once(['-', '\u{2013}']).unwrap_or((item, item));
            Some(first.trim().parse().ok()?..=last.trim().parse().ok()?).filter(|r| !r.is_empty())
        };
        argument.split(',').map(range).collect::<Option<_>>().map(Self::DropBlocks).ok_or_else(
            || {
                let message = "write the numbers of the blocks as in 3,24-27";
                Finding::error(Code::Usage, message)
            },
        )
    }

    /// Whether it changes which tensors the model has.
    pub(crate) fn moves_data(&self) -> bool {
        matches!(self, Self::Drop(_) | Self::DropBlocks(_) | Self::Take { .. })
    }

    /// Whether it only sets or removes keys.
    pub(crate) fn is_only_about_values(&self) -> bool {
        !self.moves_data() && !matches!(self, Self::Rename { .. })
    }

    /// Whether its value comes from an address. A job that is resumed does not ask for that again,
    /// because the server may be gone, or may have another version by now.
    pub(crate) fn is_from_an_address(&self) -> bool {
        matches!(self, Self::ChatTemplate(source) if !Capabilities::of(source).can_change)
    }

    fn spell(&self, name_file: impl Fn(&Path) -> PathBuf) -> String {
        let set = |key: &str, value_type: &Option<String>, value: &str| match value_type {
            Some(value_type) => format!("{key}:{value_type}={value}"),
            None => format!("{key}={value}"),
        };
        let (flag, argument): (_, PathBuf) = match self {
            Self::Set { key, value_type, value } => {
                let escape = if value.starts_with('@') { "@" } else { "" };
                ("--set", set(key, value_type, &format!("{escape}{value}")).into())
            }
            Self::SetFromFile { key, value_type, path } => {
                ("--set", set(key, value_type, &format!("@{}", name_file(path).display())).into())
            }
            Self::Remove(pattern) => ("--remove", pattern.into()),
            Self::ChatTemplate(source) => ("--chat-template", name_file(source)),
            Self::FixTemplate => return " --fix-template".into(),
            Self::Token { name, text } => ("--token", format!("{name}={text}").into()),
            Self::Rename { old, new } => ("--rename", format!("{old}={new}").into()),
            Self::Drop(pattern) => ("--drop", pattern.into()),
            Self::DropBlocks(list) => {
                let ranges = list.iter().map(|range| format!("{}-{}", range.start(), range.end()));
                ("--drop-blocks", Vec::from_iter(ranges).join(",").into())
            }
            Self::Take { pattern, donor } => {
                // Two donors often have the same name, so a donor is known by its whole path.
                let pattern = text_for_a_shell(pattern.as_ref());
                let donor = text_for_a_shell(&whole_path(donor));
                return format!(" --take {pattern} --from {donor}");
            }
        };
        format!(" {flag} {}", text_for_a_shell(&argument))
    }
}

fn split_at_equals<'a>(argument: &'a str, form: &str) -> Result<(&'a str, &'a str), Finding> {
    argument.split_once('=').filter(|(name, _)| !name.is_empty()).ok_or_else(|| {
        let argument = Escaped::name(argument.as_bytes());
        Finding::error(Code::Usage, format!("'{argument}' must be written as {form}"))
    })
}

fn whole_path(path: &Path) -> PathBuf {
    if !Capabilities::of(path).can_change {
        return without_secrets(path);
    }
    std::path::absolute(path).unwrap_or_else(|_| path.to_owned())
}

/// The text by which a journal or an edit record knows these changes again. It looks like flags,
/// but it is a stored format: it is compared and never shown, and its spelling must not change.
pub(crate) fn spell(changes: &[Change]) -> ChangeFlags {
    // A local file may have moved. The template files of all repositories have the same names.
    let only_name = |path: &Path| {
        let path = whole_path(path);
        let name = PathBuf::from(path.file_name().unwrap_or_default());
        let names_a_model = has_model_name(&name) || name.to_string_lossy().contains(':');
        if Capabilities::of(&path).can_change || names_a_model { name } else { path }
    };
    ChangeFlags {
        for_a_shell: changes.iter().map(|change| change.spell(whole_path)).collect(),
        identity: changes.iter().map(|change| change.spell(only_name)).collect(),
    }
}
