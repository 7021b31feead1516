//! The flags that change keys. `edit`, `merge` and `split` share them.

use std::path::PathBuf;

use crate::ops::Change;
use clap::Args;

#[derive(Args)]
#[command(next_help_heading = "Changes to the keys")]
pub struct ChangeArgs {
    /// Give a key a value; KEY=@FILE reads the value from a file
    ///
    /// The key keeps its type, and a new key gets the type that llama.cpp expects. For any other
    /// key, write KEY:TYPE=VALUE. The types are u8 to u64, i8 to i64, f32, f64, bool and string.
    /// An array has a type such as [i32], and a value such as 1,2,3 or a list in JSON.
    /// 'KEY[2]=VALUE' sets one item of an array.
    #[arg(long, value_name = "KEY[:TYPE]=VALUE")]
    #[arg(value_parser = |text: &str| Change::parse_set(text).map_err(|problem| problem.message))]
    set: Vec<Change>,
    /// Remove a key, or all keys that match a pattern such as 'general.base_model.*'
    #[arg(long, value_name = "KEY")]
    remove: Vec<String>,
    /// Take the chat template from a .jinja file, a JSON file or another model
    ///
    /// A JSON file is a tokenizer_config.json or a chat_template.json. A model may be an address,
    /// and then only its headers are fetched. A JSON file or a model replaces all templates;
    /// a .jinja file replaces only the default one.
    #[arg(long, value_name = "SOURCE")]
    chat_template: Option<PathBuf>,
    /// Choose a special token by its text or its id: eos='<|im_end|>'
    #[arg(long, value_name = "NAME=TEXT")]
    #[arg(value_parser = |text: &str| Change::parse_token(text).map_err(|problem| problem.message))]
    token: Vec<Change>,
}

impl ChangeArgs {
    pub fn into_changes(self) -> Vec<Change> {
        let mut changes: Vec<_> = self.remove.into_iter().map(Change::Remove).collect();
        changes.extend(self.set);
        changes.extend(self.chat_template.map(Change::ChatTemplate));
        changes.extend(self.token);
        changes
    }
}
