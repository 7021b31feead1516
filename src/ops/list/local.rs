//! Finds and opens the models in folders and stores on this machine.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::duplicates::{LocalFile, LocalModel, distinct_files, find_duplicates};
use super::facts::{Lister, hash_of, kind_by_name, map_each, parameters_in};
use super::names::short_name;
use super::report::{ListReport, ListedModel};
use super::unfinished::unfinished_in;
use crate::discover::{Candidate, Discovery, Folder, InputFile, Reach, Walk};
use crate::display::path_text;
use crate::error::{IoContext, Result};
use crate::format::MAGIC;
use crate::model::{Model, ModelKind};
use crate::ops::choose::jobs_near;
use crate::record::ChangedTensors;
use crate::source::machine::Location;
use crate::source::{
    DirCache, DirMemory, Listing, OllamaFolder, adapt_to_stored_copy, display_name, is_blob,
    recorded_checksums, store_of, stored_repo,
};
use crate::storage::{FileKind, FileSystem, OLLAMA_SCHEME, if_exists, is_address};
use crate::{Code, Error, Finding};

const MODELS_AT_ONCE: usize = 4;

/// Collects models, and opens them all at the end.
pub(super) struct LocalModels<'a> {
    lister: Lister<'a>,
    memory: Arc<DirMemory>,
    found: Vec<Found>,
    /// It has the rows of the models whose files are not there.
    report: ListReport,
}

struct Found {
    candidate: Candidate,
    name: String,
    location: Option<Location>,
    /// A store has several ways to one file. This model is left out if another has all its files.
    may_be_repeated: bool,
}

impl<'a> LocalModels<'a> {
    pub fn new(lister: Lister<'a>) -> Self {
        Self { lister, memory: Arc::default(), found: Vec::new(), report: ListReport::default() }
    }

    fn dirs(&self) -> DirCache<'a> {
        DirCache::sharing(self.lister.fs, &self.memory)
    }

    /// Adds the model that has this file, or every model in and below this folder.
    pub fn add_path(&mut self, place: &Path) -> Result<()> {
        let fs = self.lister.fs;
        if !fs.stat(place).is_ok_and(|stat| stat.kind == FileKind::Folder) {
            let Discovery { candidates, findings, .. } = Discovery::of(fs, &[place.into()]);
            Error::unless_empty(findings)?;
            for candidate in candidates {
                let name = path_text(&candidate.paths[0]).into();
                self.found.push(Found { candidate, name, location: None, may_be_repeated: false });
            }
            return Ok(());
        }
        fs.list(place).or_cannot("list", place)?;
        self.add_tree(place, None);
        if self.found.is_empty() && self.report.unfinished.is_empty() {
            let predicate = "holds no GGUF model, and neither do its visible subfolders";
            let problem = Finding::about(place, Code::NoModel, predicate).hint(
                "give a folder that has models; with no folder, gguf lists the models of other programs",
            );
            return Err(Error::from(problem).and(self.report.warnings.drain(..)));
        }
        Ok(())
    }

    /// A store that does not exist is passed over.
    pub fn add_store(&mut self, location: Location, root: &Path) {
        match if_exists(self.lister.fs.stat(root)) {
            Ok(None) => {}
            Err(error) => self.report.warnings.push(Finding::io("list", root, &error)),
            Ok(Some(_)) if location == Location::Ollama => {
                self.add_unfinished_below(&root.join("blobs"))
            }
            Ok(Some(_)) => self.add_tree(root, Some(location)),
        }
    }

    /// Adds the models that a store on this machine has at this address.
    pub fn add_address(&mut self, address: &Path, location: Option<Location>) -> Result<()> {
        let (fs, store) = (self.lister.fs, store_of(address));
        let Listing::Addresses(addresses, other_files) = store.list(fs, address)? else {
            self.add_stored(address, location)?;
            self.add_other_files(store.other_files(fs, address), location);
            return Ok(());
        };
        for address in addresses {
            if let Err(error) = self.add_stored(&address, location) {
                self.report.models.push(ListedModel {
                    name: path_text(&address).into(),
                    problem: Some(error.principal().clone()),
                    address,
                    location,
                    expected_files: 1,
                    ..ListedModel::default()
                });
            }
        }
        self.add_other_files(other_files, location);
        Ok(())
    }

    /// Adds Ollama's models at this address, and for the whole store, its unfinished downloads.
    pub fn add_ollama(&mut self, address: &Path) -> Result<()> {
        if address.as_os_str().eq_ignore_ascii_case(OLLAMA_SCHEME) {
            for store in OllamaFolder::all(self.lister.fs) {
                self.add_store(Location::Ollama, &store.root);
            }
        }
        match self.add_address(address, None) {
            Err(error) if error.code() == Code::NoModel && !self.report.unfinished.is_empty() => {
                Ok(())
            }
            outcome => outcome,
        }
    }

    fn add_stored(&mut self, address: &Path, location: Option<Location>) -> Result<()> {
        let fs = self.lister.fs;
        let mounted = store_of(address).resolve(fs, address, &[])?.paths;
        let Discovery { candidates, findings, .. } = Discovery::of(fs, &mounted[..1]);
        for mut candidate in candidates {
            candidate.label = address.into();
            let name = path_text(address).into();
            self.found.push(Found { candidate, name, location, may_be_repeated: false });
        }
        Error::unless_empty(findings)
    }

    /// Adds the projectors of a store's models, and their variants that have no address.
    fn add_other_files(
        &mut self,
        files: Vec<Result<PathBuf, Finding>>,
        location: Option<Location>,
    ) {
        for file in files {
            match file {
                Ok(file) => self.add_models_at(Path::new(""), file, location),
                Err(problem) => self.report.warnings.push(problem),
            }
        }
    }

    fn add_unfinished_below(&mut self, root: &Path) {
        let Lister { fs, observer, .. } = self.lister;
        if matches!(if_exists(fs.stat(root)), Ok(None)) {
            return;
        }
        let walk = Walk::of(fs, observer, root, Reach::VISIBLE_TREE);
        self.report.warnings.extend(walk.unreadable);
        self.report
            .unfinished
            .extend(walk.folders.iter().flat_map(|folder| unfinished_in(fs, folder)));
    }

    fn add_tree(&mut self, root: &Path, location: Option<Location>) {
        let Lister { fs, observer, .. } = self.lister;
        let walk = Walk::of(fs, observer, root, Reach::VISIBLE_TREE);
        self.report.warnings.extend(walk.unreadable);
        for folder in walk.folders.iter().take_while(|_| !observer.is_cancelled()) {
            self.report.unfinished.extend(unfinished_in(fs, folder));
            self.add_folder(root, folder, location);
        }
        // `hf download --local-dir` keeps what it has not finished in a hidden folder.
        for hidden in walk.hidden.iter().filter(|hidden| hidden.ends_with(".cache")) {
            self.add_unfinished_below(&hidden.join("huggingface").join("download"));
        }
    }

    fn add_folder(&mut self, root: &Path, folder: &Folder, location: Option<Location>) {
        let (fs, dirs) = (self.lister.fs, self.dirs());
        let mut places = Vec::from_iter(folder.may_hold_models().then(|| folder.path.clone()));
        // A blob that no snapshot leads to is a model all the same, and takes as much room.
        if !folder.path.parent().is_some_and(|above| above.ends_with("blobs")) {
            let is_gguf = |path: &PathBuf| {
                dirs.regular_file(path).is_some()
                    && fs.read_start(path, 4).is_ok_and(|start| start == MAGIC)
            };
            let files = folder.files.iter().map(|name| folder.path.join(name));
            places.extend(files.filter(|path| is_blob(path)).filter(is_gguf));
        }
        for place in places {
            self.add_models_at(root, place, location);
        }
    }

    /// `place` is a folder or a file, at or below `root`.
    fn add_models_at(&mut self, root: &Path, place: PathBuf, location: Option<Location>) {
        let dirs = self.dirs();
        let Discovery { candidates, mut findings, .. } = Discovery::of(dirs.fs, &[place]);
        // Most folders of a tree hold no model, so only a failure to read one counts.
        findings.retain(|finding| finding.code.exit_status() > 1);
        self.report.warnings.extend(findings);
        let is_alone = candidates.len() == 1;
        for mut candidate in candidates {
            let first = candidate.paths[0].clone();
            let may_be_repeated = is_blob(&first) || stored_repo(&first).is_some();
            let in_store = display_name(&dirs, &first).map(PathBuf::from);
            let shown = in_store.as_deref().unwrap_or(first.strip_prefix(root).unwrap_or(&first));
            let name = short_name(shown, &candidate, is_alone && !is_blob(&first));
            candidate.label = first;
            self.found.push(Found { candidate, name, location, may_be_repeated });
        }
    }

    /// Opens the models, and compares their files.
    pub fn into_report(mut self) -> ListReport {
        // Of several ways to the same files, the one with the best name is kept.
        self.found.sort_by_cached_key(|found| {
            (found.location, is_blob(&found.candidate.paths[0]), found.name.contains('@'))
        });
        let found = self.without_repeats();
        let opened = map_each(MODELS_AT_ONCE, &found, |found| {
            (!self.lister.observer.is_cancelled()).then(|| self.open(found))
        });
        let mut models: Vec<_> = opened.into_iter().flatten().collect();
        let mut names = HashMap::<Vec<_>, String>::new();
        for LocalModel { row, files } in models.iter_mut().filter(|model| !model.files.is_empty()) {
            let identities = files.iter().map(|file| file.identity).collect();
            row.same_files_as = names.get(&identities).cloned();
            names.entry(identities).or_insert_with(|| row.name.clone());
        }
        let mut report = self.report;
        report.total_bytes =
            distinct_files(&models).map(|(_, file)| file.len).fold(0, u64::saturating_add);
        report.duplicates = find_duplicates(&models);
        report.models.extend(models.into_iter().map(|model| model.row));
        report
    }

    fn without_repeats(&self) -> Vec<&Found> {
        let mut seen = HashSet::new();
        let is_new = |found: &&Found| {
            let mut has_new_file = false;
            for path in &found.candidate.paths {
                // A blob belongs to no repository by its path, and counts as seen by way of any.
                let identity = self.lister.fs.stat(path).ok().map(|stat| (stat.device, stat.inode));
                let is_new_in_repo = seen.insert((found.location, stored_repo(path), identity));
                seen.insert((found.location, None, identity));
                has_new_file |= is_new_in_repo || identity.is_none();
            }
            has_new_file || !found.may_be_repeated
        };
        self.found.iter().filter(is_new).collect()
    }

    fn open(&self, found: &Found) -> LocalModel {
        let dirs = self.dirs();
        let mut model = Model::open(&dirs, &found.candidate);
        if !model.is_sound() {
            // If a job is the reason, the usual advice to download a shard would mix two versions.
            let paths = &found.candidate.paths;
            jobs_near(dirs.fs, paths).explain_model(dirs.fs, paths, &mut model.findings);
        }
        let first_error = model.findings.iter().find(|finding| finding.is_error()).cloned();
        let mut row = ListedModel {
            name: found.name.clone(),
            address: found.candidate.label.clone(),
            location: found.location,
            files: model.files.len(),
            expected_files: model.expected_files,
            bytes: model.files.iter().map(|file| file.stat.len).fold(0, u64::saturating_add),
            problem: first_error.map(|error| adapt_to_stored_copy(self.lister.fs, error)),
            ..ListedModel::default()
        };
        if !is_address(&row.address) {
            row.kind = kind_by_name(&row.address);
        }
        let headers: Vec<_> = model.shards.iter().map(|shard| &shard.header).collect();
        let first = model.shards.first().filter(|shard| shard.number <= 1);
        if first.is_some() {
            self.lister.read_keys(&mut row, &headers);
        }
        if model.has_every_header() {
            let parameters = headers.iter().map(|header| parameters_in(header));
            let data = model.placed_tensors().map(|tensor| tensor.slot.bytes());
            row.set_weights(
                parameters.fold(0, u64::saturating_add),
                data.fold(0, u64::saturating_add),
            );
        }
        // A model with a donor's tensors may have the very headers of its original.
        let changed = ChangedTensors::of(&dirs, &model).unwrap_or_default();
        let marks = Vec::from_iter(changed.marks.iter().map(|mark| mark.digest));
        let first_header = first.map(|shard| hash_of((shard.header.as_bytes(), &marks)));
        let files = (0..model.files.len())
            .map(|index| describe_file(&dirs, &model, index, first_header, &changed));
        LocalModel { row, files: files.collect() }
    }
}

fn describe_file(
    dirs: &DirCache<'_>,
    model: &Model,
    index: usize,
    first_header: Option<u64>,
    changed: &ChangedTensors,
) -> LocalFile {
    let InputFile { path, stat, .. } = &model.files[index];
    let mut records = recorded_checksums(dirs, path, stat, &dirs.hops(path));
    records.retain(|record| !changed.outdated.contains(&record.sha256));
    // A record says nothing of a file that was changed after it.
    let current =
        records.iter().find(|record| !record.predates_file && model.edits_of(index).is_none());
    let own_header = model.shards.iter().find(|shard| shard.files.contains(&index));
    let own_header = own_header.filter(|_| index > 0 && model.kind == ModelKind::Shards);
    let place = match own_header {
        Some(shard) => hash_of(shard.header.as_bytes()),
        None => index as u64,
    };
    let is_at_fault = |finding: &Finding| finding.is_error() && finding.file.as_ref() == Some(path);
    LocalFile {
        identity: (stat.device, stat.inode),
        len: stat.len,
        sha256: current.map(|record| record.sha256),
        headers: first_header.map(|first| hash_of((first, place))),
        is_sound: !model.findings.iter().any(is_at_fault),
    }
}
