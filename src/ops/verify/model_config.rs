//! Finds and reads the `config.json` that vLLM and SGLang would use for a model.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use crate::Code;
use crate::check::runtime::ModelConfig;
use crate::display::Escaped;
use crate::json::read_json;
use crate::model::Model;
use crate::source::{Overlay, store_of};
use crate::storage::{Capabilities, FileKind, FileSystem, if_exists};

const NAME: &str = "config.json";
/// docs/runtimes.md states this limit. Real ones have up to some hundred kB.
const LONGEST: u64 = 16 << 20;

/// Remembers what a server has said, because a repository may have dozens of models.
#[derive(Default)]
pub(super) struct ModelConfigs(HashMap<PathBuf, ModelConfig>);

impl ModelConfigs {
    /// It is beside the model's files, or for an address, at the top of the repository.
    pub fn of(&mut self, fs: &Overlay<'_>, model: &Model) -> ModelConfig {
        let Some(file) = model.files.first().map(|file| &*file.path) else {
            return ModelConfig::Absent;
        };
        let beside = read(fs, &file.with_file_name(NAME));
        if !matches!(beside, ModelConfig::Absent)
            || Capabilities::of(file).has_neighbours
            || !fs.has_server(file)
        {
            return beside;
        }
        let in_repository = store_of(file).path_in_download(file, file).unwrap_or_default();
        let top = file.ancestors().nth(in_repository.iter().count().max(1)).unwrap_or(file);
        self.0.entry(top.join(NAME)).or_insert_with_key(|address| fetch(fs, address)).clone()
    }
}

fn fetch(fs: &Overlay<'_>, address: &Path) -> ModelConfig {
    if fs.stat(address).is_ok() {
        return read(fs, address);
    }
    // Mounting a folder again would replace the files of the models that are being verified.
    let own = fs.sibling();
    match store_of(address).mount_place(&own, address) {
        Ok(Some(path)) => read(&own, &path),
        Ok(None) => ModelConfig::Absent,
        Err(error) if matches!(error.code(), Code::NoSuchPath | Code::NotGguf) => {
            ModelConfig::Absent
        }
        Err(error) => ModelConfig::Unreadable(error.principal().message.clone()),
    }
}

fn read(fs: &dyn FileSystem, path: &Path) -> ModelConfig {
    #[derive(Deserialize)]
    struct Config {
        model_type: Option<String>,
    }
    let unreadable =
        |cause: &str| ModelConfig::Unreadable(format!("{} {cause}", Escaped::path(path)));
    match if_exists(fs.stat(path)) {
        Ok(Some(stat)) if stat.len > LONGEST => {
            return unreadable(&format!("has over {} MiB, and was not read", LONGEST >> 20));
        }
        Ok(Some(stat)) if stat.kind == FileKind::File => {}
        Ok(_) => return ModelConfig::Absent,
        Err(_) => return unreadable("cannot be read"),
    }
    let Ok(bytes) = fs.read_start(path, LONGEST) else { return unreadable("cannot be read") };
    // Python writes and reads these two words, which JSON does not have.
    let text = String::from_utf8_lossy(&bytes).replace("Infinity", "0").replace("NaN", "0");
    match read_json::<Config>(text.as_bytes(), LONGEST) {
        Ok(Config { model_type }) => ModelConfig::Present { path: path.into(), model_type },
        Err(_) => unreadable("is not valid JSON"),
    }
}
