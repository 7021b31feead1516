//! The named fields of a version 2 journal: the parts of a job that not every job has.
//!
//! A new kind of job, such as an edit or a patch, adds fields and needs no new version. An older
//! release refuses a field that it does not know, because it could not finish that job correctly.

use std::io::{self, ErrorKind};
use std::path::Path;

use super::job::{InputRecord, Job};
use super::paths::{follow, to_bytes};
use super::request::{Checks, JobRequest, Layout, RecordedChecksum};
use crate::model::edits::{ChangeFlags, KeyChange, decode_changes, encode_changes};
use crate::storage::{Permissions, name_from_bytes};

/// Each field is a name and a value. A flag's value is empty.
#[derive(Default)]
pub(super) struct Fields(pub Vec<(Vec<u8>, Vec<u8>)>);

impl Fields {
    /// `list` is the way from the journal's folder to the checksum list.
    pub fn of_job(job: &Job, list: Option<&Path>) -> Self {
        let (layout, checks) = (&job.request.layout, &job.request.checks);
        let mut fields = Self::default();
        fields.add_flag("keep-split-keys", layout.keep_split_keys);
        fields.add_number("max-size", layout.max_size);
        fields.add_number("max-tensors", layout.max_tensors);
        fields.add_number("shards", layout.shards);
        fields.add_flag("no-tensor-first-split", layout.no_tensor_first_split);
        fields.add_flag("reflink", layout.reflink);
        fields.add_number("clone-block", job.plan.clone_block);
        let JobRequest { changes, change_flags, .. } = &job.request;
        fields.add("changes", (!changes.is_empty()).then(|| encode_changes(changes)));
        fields.add_text("change-flags", &change_flags.for_a_shell);
        fields.add_text("change-identity", &change_flags.identity);
        let unedited = &job.request.unedited_header;
        fields.add("unedited-header", (!unedited.is_empty()).then(|| unedited.clone()));
        fields.add("checksum-list", list.map(to_bytes));
        fields.add_flag("require-checksums", checks.require_checksums);
        fields.add_number("expect-tensors", checks.expect_tensors);
        fields.add_flag("no-verify", checks.skips_read_back);
        fields.add_flag("no-scan", checks.skips_scan);
        fields.add_flag("read-cloned", checks.reads_cloned_bytes);
        fields.add_flag("scan", job.has_scan);
        fields.add_checksum(job.joined_checksum);
        fields
    }

    pub fn of_file(record: &InputRecord) -> Self {
        let mut fields = Self::default();
        fields.add_checksum(record.checksum);
        if let Some(Permissions { user, group, mode }) = record.permissions {
            fields.add_number("mode", Some(mode.into()));
            fields.add_number("user", user.map(u64::from));
            fields.add_number("group", group.map(u64::from));
        }
        fields
    }

    /// A version 1 journal has the layout as a string of flags, which are named as the fields are.
    pub fn of_flags(flags: &str) -> Self {
        let mut fields = Self::default();
        for flag in flags.split("--").map(str::trim).filter(|flag| !flag.is_empty()) {
            match flag.split_once(' ') {
                Some((name, number)) => fields.add_number(name, number.parse().ok()),
                None => fields.add_flag(flag, true),
            }
        }
        fields
    }

    pub fn take_layout(&mut self) -> io::Result<Layout> {
        Ok(Layout {
            keep_split_keys: self.take("keep-split-keys").is_some(),
            max_size: self.take_number("max-size")?,
            max_tensors: self.take_number("max-tensors")?,
            shards: self.take_number("shards")?,
            no_tensor_first_split: self.take("no-tensor-first-split").is_some(),
            reflink: self.take("reflink").is_some(),
        })
    }

    pub fn take_clone_block(&mut self) -> io::Result<Option<u64>> {
        self.take_number("clone-block")
    }

    pub fn take_changes(&mut self) -> io::Result<(Vec<KeyChange>, ChangeFlags)> {
        let changes = match self.take("changes") {
            Some(bytes) => decode_changes(&bytes).ok_or(ErrorKind::InvalidData)?,
            None => Vec::new(),
        };
        let mut text =
            |name| String::from_utf8_lossy(&self.take(name).unwrap_or_default()).into_owned();
        Ok((
            changes,
            ChangeFlags { for_a_shell: text("change-flags"), identity: text("change-identity") },
        ))
    }

    pub fn take_unedited_header(&mut self) -> Vec<u8> {
        self.take("unedited-header").unwrap_or_default()
    }

    /// `real_folder` is the journal's.
    pub fn take_checks(&mut self, real_folder: &Path) -> io::Result<Checks> {
        let list = self.take("checksum-list").map(|way| name_from_bytes(&way));
        Ok(Checks {
            checksum_list: list.map(|way| follow(real_folder, way.as_ref())),
            require_checksums: self.take("require-checksums").is_some(),
            expect_tensors: self.take_number("expect-tensors")?,
            skips_read_back: self.take("no-verify").is_some(),
            skips_scan: self.take("no-scan").is_some(),
            reads_cloned_bytes: self.take("read-cloned").is_some(),
        })
    }

    pub fn take_has_scan(&mut self) -> bool {
        self.take("scan").is_some()
    }

    pub fn take_checksum(&mut self) -> io::Result<Option<RecordedChecksum>> {
        let may_be_git_id = self.take("may-be-git-id").is_some();
        let is_from_publisher = self.take("from-publisher").is_some();
        let sha256 = self.take_array("sha256")?;
        Ok(sha256.map(|sha256| RecordedChecksum { sha256, may_be_git_id, is_from_publisher }))
    }

    pub fn take_permissions(&mut self) -> io::Result<Option<Permissions>> {
        let user = self.take_number("user")?.map(|id| id as u32);
        let group = self.take_number("group")?.map(|id| id as u32);
        // A journal may have come with a download, so it must not be able to set the setuid bit.
        Ok(self.take_number("mode")?.map(|mode| Permissions {
            user,
            group,
            mode: mode as u32 & 0o777,
        }))
    }

    /// Fails with `Unsupported` if a field has not been taken.
    pub fn finish(self) -> io::Result<()> {
        if self.0.is_empty() { Ok(()) } else { Err(ErrorKind::Unsupported.into()) }
    }

    fn add(&mut self, name: &str, value: Option<Vec<u8>>) {
        self.0.extend(value.map(|value| (name.into(), value)));
    }

    fn add_flag(&mut self, name: &str, is_set: bool) {
        self.add(name, is_set.then(Vec::new));
    }

    fn add_text(&mut self, name: &str, text: &str) {
        self.add(name, (!text.is_empty()).then(|| text.into()));
    }

    fn add_number(&mut self, name: &str, number: Option<u64>) {
        self.add(name, number.map(|number| number.to_le_bytes().into()));
    }

    fn add_checksum(&mut self, checksum: Option<RecordedChecksum>) {
        self.add("sha256", checksum.map(|checksum| checksum.sha256.into()));
        self.add_flag("may-be-git-id", checksum.is_some_and(|checksum| checksum.may_be_git_id));
        self.add_flag(
            "from-publisher",
            checksum.is_some_and(|checksum| checksum.is_from_publisher),
        );
    }

    fn take(&mut self, name: &str) -> Option<Vec<u8>> {
        let index = self.0.iter().position(|field| field.0 == name.as_bytes())?;
        Some(self.0.remove(index).1)
    }

    fn take_array<const LEN: usize>(&mut self, name: &str) -> io::Result<Option<[u8; LEN]>> {
        let array = self.take(name).map(<[u8; LEN]>::try_from).transpose();
        array.map_err(|_| ErrorKind::InvalidData.into())
    }

    fn take_number(&mut self, name: &str) -> io::Result<Option<u64>> {
        Ok(self.take_array(name)?.map(u64::from_le_bytes))
    }
}
