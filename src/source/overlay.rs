//! A file system that shows mounted files beside the local ones.
//!
//! An address exists as a read-only path once a store has mounted it. Only mounting and reading cause
//! a request. A file that has a copy on this machine is read from there.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::io::{self, ErrorKind, Read, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, SystemTime};

use super::hub::account::HubAccount;
use crate::Finding;
use crate::progress::Observer;
use crate::storage::remote::{Client, RemoteFile, RemoteSource};
use crate::storage::{
    Attributes, Backing, FileKind, FileSystem, IoMode, Lock, LockKind, Sink, Source, Stat, Traits,
    Usage, Volume, WriteWatch, Writer, WriterKey, if_exists, is_address,
};
use crate::threads::lock;

const DEVICE: u64 = u64::MAX;

pub(crate) struct Overlay<'a> {
    local: &'a dyn FileSystem,
    observer: &'a dyn Observer,
    client: Arc<OnceLock<Client<'a>>>,
    files: Mutex<BTreeMap<Arc<Path>, Arc<RemoteFile>>>,
    /// Local files that have been shown to equal mounted ones, by the paths of those.
    verified_copies: Mutex<BTreeMap<PathBuf, PathBuf>>,
    ignores_cache: AtomicBool,
    /// What mounting has found that the user should know, each about one file.
    warnings: Mutex<Vec<Finding>>,
}

impl<'a> Overlay<'a> {
    pub fn new(local: &'a dyn FileSystem, observer: &'a dyn Observer) -> Self {
        let (client, files, verified_copies, ignores_cache, warnings) = Default::default();
        Self { local, observer, client, files, verified_copies, ignores_cache, warnings }
    }

    /// Another overlay with no files mounted. The two share their connections and their rate limit.
    pub fn sibling(&self) -> Self {
        Self { client: self.client.clone(), ..Self::new(self.local, self.observer) }
    }

    pub(super) fn client(&self) -> &Client<'a> {
        let account = || Box::new(HubAccount::from_environment(self.local));
        self.client.get_or_init(|| Client::new(account(), self.observer))
    }

    pub(super) fn mount(&self, file: RemoteFile) {
        lock(&self.files).insert(file.path.clone(), Arc::new(file));
    }

    /// Mounts these files in the place of all that were under `folder`, and returns their paths.
    pub(super) fn mount_folder(
        &self,
        folder: &Path,
        listed: Vec<Arc<RemoteFile>>,
    ) -> Vec<Arc<Path>> {
        let mut files = lock(&self.files);
        files.retain(|path, _| !path.starts_with(folder));
        let paths = listed.iter().map(|file| file.path.clone()).collect();
        files.extend(listed.into_iter().map(|file| (file.path.clone(), file)));
        paths
    }

    pub(super) fn ignores_cache(&self) -> bool {
        self.ignores_cache.load(Relaxed)
    }

    /// Files that are mounted from now on are read from their server, if one may be asked.
    pub fn ignore_cache(&self) {
        self.ignores_cache.store(true, Relaxed);
    }

    /// A mounted file is read from now on from a local one, which has just matched its checksum.
    pub fn use_copy(&self, mounted: &Path, copy: &Path) {
        lock(&self.verified_copies).insert(mounted.into(), copy.into());
    }

    /// Headers are fetched from now on with few of the bytes that follow them.
    pub fn fetch_frugally(&self) {
        self.client().is_frugal.store(true, Relaxed);
    }

    /// How many bytes of files the servers have sent.
    pub fn bytes_fetched(&self) -> u64 {
        self.client.get().map_or(0, |client| client.bytes_fetched.load(Relaxed))
    }

    pub fn has_server(&self, path: &Path) -> bool {
        self.file(path).is_ok_and(|file| file.has_server())
    }

    pub(super) fn warn(&self, warning: Finding) {
        lock(&self.warnings).push(warning.into_warning());
    }

    /// Takes the warnings about the files that `is_wanted` accepts.
    pub fn take_warnings(&self, is_wanted: impl Fn(&Path) -> bool) -> Vec<Finding> {
        let is_taken = |warning: &mut Finding| warning.file.as_deref().is_some_and(&is_wanted);
        lock(&self.warnings).extract_if(.., is_taken).collect()
    }

    /// Opens a file so that what is read from its start is fetched ahead, and kept.
    pub(super) fn open_for_header(&self, path: &Path) -> io::Result<Box<dyn Source + '_>> {
        self.open_remote(path, IoMode::Buffered, true)
    }

    fn open_remote(
        &self,
        path: &Path,
        mode: IoMode,
        keeps_start: bool,
    ) -> io::Result<Box<dyn Source + '_>> {
        let file = self.file(path)?;
        if let Some(copy) = self.stored_copy(path) {
            match self.local.open(&copy, mode) {
                Ok(source) if source.len() == file.len => return Ok(source),
                // The cache may have been cleaned since the file was mounted.
                _ if self.turn_to_server(path) => {}
                Ok(_) => return Err(ErrorKind::UnexpectedEof.into()),
                Err(error) => return Err(Finding::io("open", &copy, &error).into_io()),
            }
        }
        Ok(Box::new(RemoteSource { client: self.client(), file, keeps_start }))
    }

    /// The next read of any file goes to its server.
    pub fn forget_headers(&self) {
        lock(&self.files).values().for_each(|file| file.forget_start(self.client()));
    }

    /// Whether the file is on a server that gives no way to tell its versions apart.
    pub fn may_change_unnoticed(&self, path: &Path) -> bool {
        self.file(path).is_ok_and(|file| file.may_change_unnoticed())
    }

    pub(super) fn file(&self, path: &Path) -> io::Result<Arc<RemoteFile>> {
        lock(&self.files).get(path).cloned().ok_or(ErrorKind::NotFound.into())
    }

    fn local(&self, path: &Path) -> io::Result<&dyn FileSystem> {
        if is_address(path) { Err(ErrorKind::ReadOnlyFilesystem.into()) } else { Ok(self.local) }
    }

    fn stat_remote(&self, path: &Path) -> io::Result<Stat> {
        let files = lock(&self.files);
        let first = files.range(Arc::from(path)..).next().filter(|(at, _)| at.starts_with(path));
        let (at, file) = first.ok_or(ErrorKind::NotFound)?;
        let (kind, len, version) = if **at == *path {
            (FileKind::File, file.len, file.version)
        } else {
            (FileKind::Folder, 0, 0)
        };
        let name = PathBuf::from_iter(path);
        let mut identity =
            (DEVICE, twox_hash::XxHash64::oneshot(0, name.as_os_str().as_encoded_bytes()).into());
        // The stored copy must not pass for another file, or an output could replace it.
        if kind == FileKind::File
            && let Some(copy) = &file.stored_copy
            && let Some(stat) = if_exists(self.local.stat(copy))?
        {
            identity = (stat.device, stat.inode);
        }
        Ok(Stat {
            kind,
            len,
            allocated: len,
            device: identity.0,
            inode: identity.1,
            links: 1,
            modified: SystemTime::UNIX_EPOCH,
            changed: version,
            permissions: None,
        })
    }
}

/// Defines methods that pass a local path on, and fail for an address.
macro_rules! only_local {
    ($(fn $name:ident(path $(, $argument:ident: $type:ty)*) -> $result:ty;)*) => {
        $(fn $name(&self, path: &Path $(, $argument: $type)*) -> $result {
            self.local(path)?.$name(path $(, $argument)*)
        })*
    };
}

impl FileSystem for Overlay<'_> {
    only_local! {
        fn read_link(path) -> io::Result<PathBuf>;
        fn open_stream(path) -> io::Result<Box<dyn Read + '_>>;
        fn check_writable(path) -> io::Result<()>;
        fn usage(path) -> io::Result<Usage>;
        fn shares_blocks(path) -> io::Result<bool>;
        fn stored_ranges(path) -> io::Result<Vec<Range<u64>>>;
        fn open_read_only(path, mode: IoMode) -> io::Result<Box<dyn Sink>>;
        fn writer(path, key: WriterKey) -> io::Result<&dyn Writer>;
        fn sync_folder(path) -> io::Result<()>;
        fn reclaim_space(path, wait: Duration) -> io::Result<()>;
    }

    fn stat(&self, path: &Path) -> io::Result<Stat> {
        if is_address(path) { self.stat_remote(path) } else { self.local.stat(path) }
    }

    fn stat_link(&self, path: &Path) -> io::Result<Stat> {
        if is_address(path) { self.stat_remote(path) } else { self.local.stat_link(path) }
    }

    fn canonical(&self, path: &Path) -> io::Result<PathBuf> {
        if is_address(path) { Ok(path.into()) } else { self.local.canonical(path) }
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<OsString>> {
        if !is_address(folder) {
            return self.local.list(folder);
        }
        let files = lock(&self.files);
        let inside =
            files.range(Arc::from(folder)..).map_while(|(p, _)| p.strip_prefix(folder).ok());
        let names: BTreeSet<_> = inside.filter_map(|way| way.iter().next()).collect();
        Ok(names.into_iter().map(OsString::from).collect())
    }

    fn read_start(&self, path: &Path, limit: u64) -> io::Result<Vec<u8>> {
        if !is_address(path) {
            return self.local.read_start(path, limit);
        }
        let source = self.open(path, IoMode::Buffered)?;
        let mut bytes = vec![0; source.len().min(limit) as usize];
        source.read_at(0, &mut bytes).map(|()| bytes)
    }

    fn volume(&self, path: &Path) -> io::Result<Volume> {
        if !is_address(path) {
            return self.local.volume(path);
        }
        let traits = Traits { name: "http", is_networked: true, ..Traits::UNKNOWN };
        let (available, longest_file) = (None, None);
        Ok(Volume {
            mount_point: path.into(),
            device: DEVICE,
            traits,
            available,
            block: 1,
            longest_file,
            backing: Backing::Disk,
        })
    }

    fn published_sha256(&self, path: &Path) -> Option<[u8; 32]> {
        self.file(path).ok()?.sha256
    }

    fn stored_copy(&self, path: &Path) -> Option<PathBuf> {
        if let Some(copy) = lock(&self.verified_copies).get(path) {
            return Some(copy.clone());
        }
        let file = self.file(path).ok().filter(|file| !file.skips_copy.load(Relaxed))?;
        file.stored_copy.as_deref().map(Path::to_owned)
    }

    fn turn_to_server(&self, path: &Path) -> bool {
        let Some(file) = self.file(path).ok().filter(|file| file.has_server()) else {
            return false;
        };
        file.skips_copy.store(true, Relaxed);
        true
    }

    fn attributes(&self, path: &Path) -> io::Result<Attributes> {
        if is_address(path) { Ok(Attributes::default()) } else { self.local.attributes(path) }
    }

    fn is_immutable(&self, path: &Path) -> bool {
        self.local(path).is_ok_and(|local| local.is_immutable(path))
    }

    fn is_in_lower_layer(&self, path: &Path) -> bool {
        self.local(path).is_ok_and(|local| local.is_in_lower_layer(path))
    }

    fn watch(&self, paths: &[PathBuf]) -> Option<Box<dyn WriteWatch>> {
        self.local.watch(paths)
    }

    fn can_shift(&self, folder: &Path, block: u64) -> bool {
        self.local(folder).is_ok_and(|local| local.can_shift(folder, block))
    }

    fn can_clone(&self, source: &Path, folder: &Path, block: u64) -> bool {
        self.local(source).is_ok_and(|local| local.can_clone(source, folder, block))
    }

    fn open(&self, path: &Path, mode: IoMode) -> io::Result<Box<dyn Source + '_>> {
        if !is_address(path) {
            return self.local.open(path, mode);
        }
        self.open_remote(path, mode, false)
    }

    fn stdout(&self) -> io::Result<(Box<dyn Write + Send>, Stat)> {
        self.local.stdout()
    }

    fn lock(&self, path: &Path, kind: LockKind) -> io::Result<Lock> {
        if is_address(path) { Ok(Box::new(())) } else { self.local.lock(path, kind) }
    }
}
