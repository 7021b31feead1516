//! The models in Ollama's local store, by their names. The store is only read.
//!
//! Weights in one blob are mounted at `ollama://NAME:TAG`. Shards and the model's other files are
//! mounted below that address, under the names that llama.cpp expects.

pub(super) mod advice;
pub(super) mod blob;
pub(super) mod folder;
pub(super) mod index;
pub(super) mod manifest;
pub(super) mod name;

use std::collections::HashSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::dir_cache::DirCache;
use super::member_names::MemberName;
use super::overlay::Overlay;
use super::plain_path::plain_path;
use super::store::{Attempt, Listing, Mounted, Pin, Store, StoreChecksum, malformed};
use crate::display::Escaped;
use crate::error::Result;
use crate::remedy::{Flag, phrase, verb};
use crate::storage::remote::RemoteFile;
use crate::storage::{FileSystem, OLLAMA_SCHEME, Stat, folder_of};
use crate::{Code, Finding};
use blob::{is_named_as_blob, sha256_in_name};
use folder::{OllamaFolder, OllamaModel};
use index::BlobIndex;
use manifest::{Component, Role};
use name::OllamaName;

const MOST_NAMES_SHOWN: usize = 20;

pub(super) struct OllamaStore;

impl Store for OllamaStore {
    fn resolve(&self, fs: &Overlay<'_>, address: &Path, _: &[Pin]) -> Result<Mounted> {
        let (model, file) = model_at(fs, address)?;
        let component = component_of(&model, file.as_deref())?;
        Ok(Mounted { paths: mount(fs, &model, component)?, commit: None })
    }

    /// Leaves out the models that are known to have no GGUF weights.
    fn list(&self, fs: &Overlay<'_>, address: &Path) -> Result<Listing> {
        if !is_whole_store(address) {
            return Ok(Listing::OneAtMost);
        }
        let (mut addresses, mut others, mut seen) = (Vec::new(), Vec::new(), HashSet::new());
        for folder in OllamaFolder::all(fs) {
            let contents = folder.contents();
            others.extend(contents.unreadable.into_iter().map(Err));
            for model in &contents.models {
                // An address means the model in the first store that has its name.
                let has_address = seen.insert(model.name.0.clone()) && has_weights(model);
                if has_address {
                    addresses.push(model.name.address());
                }
                others.extend(files_to_check(fs, model, has_address));
            }
        }
        if addresses.is_empty() && others.is_empty() {
            let problem = Finding::about(address, Code::NoModel, "holds no GGUF model");
            let hint = "if Ollama's store is in an unusual place, set OLLAMA_MODELS";
            return Err(problem.hint(hint).into());
        }
        Ok(Listing::Addresses(addresses, others))
    }

    fn mount_place(&self, _: &Overlay<'_>, _: &Path) -> Result<Option<PathBuf>> {
        Ok(None)
    }

    fn can_mean(&self, address: &Path, mounted: &Path) -> bool {
        let Some((name, _)) = OllamaName::in_address(address) else { return false };
        let other = OllamaName::in_address(mounted);
        other.is_some_and(|(other, _)| other.in_lower_case() == name.in_lower_case())
    }

    fn side_files(&self, fs: &dyn FileSystem, address: &Path) -> Vec<PathBuf> {
        let Ok((model, file)) = model_at(fs, address) else { return Vec::new() };
        if !component_of(&model, file.as_deref()).is_ok_and(Component::is_main) {
            return Vec::new();
        }
        let others = components(&model).into_iter().flatten().filter(|other| !other.is_main());
        others.flat_map(|other| &other.blobs).map(|blob| blob.path.clone()).collect()
    }

    fn other_files(&self, fs: &dyn FileSystem, address: &Path) -> Vec<Result<PathBuf, Finding>> {
        match model_at(fs, address) {
            Ok((model, None)) => files_to_check(fs, &model, true),
            _ => Vec::new(),
        }
    }

    fn companions(
        &self,
        fs: &Overlay<'_>,
        address: &Path,
        _: &[PathBuf],
    ) -> Result<Vec<Vec<PathBuf>>> {
        let (model, None) = model_at(fs, address)? else { return Ok(Vec::new()) };
        let is_needed = |other: &&Component| matches!(other.role, Role::Projector | Role::Adapter);
        components(&model)?.iter().filter(is_needed).map(|other| mount(fs, &model, other)).collect()
    }

    fn path_in_download(&self, _: &Path, mounted: &Path) -> Result<PathBuf> {
        let name = self.name_of_copy(mounted.file_name().unwrap_or_default().into());
        plain_path(mounted, &name.to_string_lossy())
    }

    /// Only `NAME:TAG` has a colon. The files below it have their final names already.
    fn name_of_copy(&self, name: OsString) -> OsString {
        match name.to_str().filter(|text| text.contains(':')).and_then(OllamaName::parse) {
            Some(model) => format!("{}.gguf", model.stem()).into(),
            None => name,
        }
    }

    fn address_of_set(&self, first_file: &Path) -> Option<PathBuf> {
        let (name, _) = OllamaName::in_address(first_file)?;
        let is_of_weights = MemberName::of(first_file)?.family.stem() == name.stem().as_bytes();
        is_of_weights.then(|| name.address())
    }

    fn origin_of_checksum<'p>(&self, address: &'p Path) -> &'p Path {
        address
    }

    fn refusal(&self, address: &Path, attempt: Attempt) -> Option<Finding> {
        let about = |predicate| Finding::about(address, Code::NotEditable, predicate);
        Some(match attempt {
            Attempt::Edit => {
                about("cannot be edited in place: Ollama knows the file by its checksum")
                    .hint(phrase!["write an edited copy with ", Flag::Output])
            }
            Attempt::Repair => about("is in Ollama's store, which gguf only reads")
                .hint("run `ollama pull` for the model"),
            Attempt::Release => Finding::error(
                Code::Usage,
                "gguf does not delete or move a model in Ollama's store",
            )
            .hint("leave that flag out; `ollama rm` deletes a model"),
        })
    }

    fn checksums(&self, _: &DirCache<'_>, file: &Path, _: &Stat) -> Vec<StoreChecksum> {
        Vec::from_iter(sha256_in_name(file).map(|sha256| StoreChecksum::new(sha256, file)))
    }

    fn display_name(&self, dirs: &DirCache<'_>, file: &Path) -> Option<String> {
        let name = file.file_name().filter(|_| is_named_as_blob(file))?;
        BlobIndex::of(dirs, folder_of(file)).name_of(name)
    }
}

fn is_whole_store(address: &Path) -> bool {
    address.as_os_str().eq_ignore_ascii_case(OLLAMA_SCHEME)
}

/// The model that an address names, and the one file of it that the address may name.
fn model_at(fs: &dyn FileSystem, address: &Path) -> Result<(OllamaModel, Option<String>), Finding> {
    let forms = phrase![
        "write ollama://NAME[:TAG], with a name that `ollama list` shows; ",
        verb("verify").flag(Flag::Recursive).flag(OLLAMA_SCHEME),
        " checks every model"
    ];
    let (name, file) = OllamaName::in_address(address).ok_or_else(|| malformed(address, forms))?;
    Ok((find(fs, &name)?, file))
}

/// The stores are listed only for a name that is not spelled as they have it. Otherwise, opening
/// every model would list them once for each.
fn find(fs: &dyn FileSystem, wanted: &OllamaName) -> Result<OllamaModel, Finding> {
    let stores = OllamaFolder::all(fs);
    if let Some(model) = stores.iter().find_map(|store| store.model(wanted)) {
        return Ok(model);
    }
    let (mut similar, mut unreadable) = (Vec::new(), Vec::new());
    for store in &stores {
        let (entries, problems) = store.entries();
        unreadable.extend(problems);
        for (name, path) in entries.into_iter().filter(|(name, _)| name.has_model_of(wanted)) {
            if name.in_lower_case() == wanted.in_lower_case() {
                return Ok(store.read(name, &path));
            }
            similar.push(name);
        }
    }
    if let Some(problem) = unreadable.into_iter().next() {
        return Err(problem);
    }
    let mut problem =
        Finding::about(&wanted.address(), Code::NoSuchPath, "is not in Ollama's store");
    for store in &stores {
        problem = problem.detail(format!("gguf looked in {}", Escaped::path(&store.root)));
    }
    for name in similar.iter().take(MOST_NAMES_SHOWN) {
        problem = problem.detail(format!("did you mean {}?", Escaped::path(&name.address())));
    }
    Err(problem.hint("`ollama list` shows the names. If the store is elsewhere, set OLLAMA_MODELS"))
}

/// The files of the variant that Ollama would run.
fn components(model: &OllamaModel) -> Result<&[Component], Finding> {
    match model.variants.first() {
        Some(variant) => variant.as_deref().map_err(Finding::clone),
        None => Ok(&[]),
    }
}

fn has_weights(model: &OllamaModel) -> bool {
    components(model).is_ok_and(|components| components.iter().any(Component::is_main))
}

/// The component that has this file, or else the weights.
fn component_of<'m>(model: &'m OllamaModel, file: Option<&str>) -> Result<&'m Component, Finding> {
    let (components, address) = (components(model)?, model.name.address());
    let Some(file) = file else {
        return components.iter().find(|component| component.is_main()).ok_or_else(|| {
            Finding::about(&address, Code::NoModel, "has no GGUF file")
                .detail("it runs in Ollama's cloud, or its weights are in another format")
                .hint("give another model; `ollama list` shows them")
        });
    };
    let names = |component: &Component| component.file_names(&model.name);
    let is_wanted = |name: &PathBuf| name.as_os_str().eq_ignore_ascii_case(file);
    components.iter().find(|component| names(component).iter().any(is_wanted)).ok_or_else(|| {
        let mut problem = Finding::about(&address.join(file), Code::NoSuchPath, "does not exist");
        for component in components.iter().take(MOST_NAMES_SHOWN) {
            let first = address.join(&names(component)[0]);
            problem = problem.detail(format!("the model has {}", Escaped::path(&first)));
        }
        problem.hint(format!("{} means the model's weights", Escaped::path(&address)))
    })
}

fn mount(fs: &Overlay<'_>, model: &OllamaModel, component: &Component) -> Result<Vec<PathBuf>> {
    let address = model.name.address();
    let paths = if component.is_main() && component.blobs.len() == 1 {
        vec![address]
    } else {
        component.file_names(&model.name).iter().map(|name| address.join(name)).collect()
    };
    for (path, blob) in paths.iter().zip(&component.blobs) {
        let len = model.len_of(fs, blob)?;
        fs.mount(RemoteFile::in_store(path.clone(), blob.path.clone(), len, blob.sha256));
    }
    Ok(paths)
}

/// The first blob of each of the model's components, or what is wrong with it. With
/// `skips_weights`, the weights that the model's address means are left out.
fn files_to_check(
    fs: &dyn FileSystem,
    model: &OllamaModel,
    skips_weights: bool,
) -> Vec<Result<PathBuf, Finding>> {
    let first_blob = |component: &Component| {
        component.blobs.iter().try_for_each(|blob| model.len_of(fs, blob).map(drop))?;
        Ok(component.blobs[0].path.clone())
    };
    let skipped = usize::from(skips_weights && has_weights(model));
    let files = model.components().skip(skipped).map(first_blob);
    files.chain(model.problems().cloned().map(Err)).collect()
}
