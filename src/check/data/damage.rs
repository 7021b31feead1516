//! The scan for damage that `verify`, `merge` and `split` share, and what a checksum can excuse.

use std::collections::HashMap;
use std::path::Path;

use super::finite::FiniteScan;
use super::second_header::SecondHeaderScan;
use super::zero_norms::ZeroNormScan;
use super::zeros::ZeroScan;
use crate::error::Result;
use crate::model::checksums::Checksums;
use crate::model::{Model, ModelKind};
use crate::pass::{Alarm, Chunk, Stage};
use crate::{Code, Finding};

/// Looks for NaN and Inf, runs of zeros and a second header. It must be given whole shards.
pub(crate) struct DamageScan<'m> {
    finite: FiniteScan<'m>,
    zeros: ZeroScan<'m>,
    zero_norms: Option<ZeroNormScan<'m>>,
    second_header: SecondHeaderScan<'m>,
    /// This is raised at the end of a shard that has an error.
    pub alarm: Option<&'m Alarm>,
    /// What was found in the shards that have ended.
    pub findings: Vec<Finding>,
}

impl<'m> DamageScan<'m> {
    pub fn new(model: &'m Model) -> Self {
        Self {
            finite: FiniteScan::new(model),
            zeros: ZeroScan::new(model),
            zero_norms: Some(ZeroNormScan::new(model)),
            second_header: SecondHeaderScan::new(model),
            alarm: None,
            findings: Vec::new(),
        }
    }

    /// Leaves out the zeros that a download cannot have caused. Only `verify` mentions those.
    pub fn only_for_damage(mut self) -> Self {
        self.zeros.reports_unused_rows = false;
        self.zero_norms = None;
        self
    }
}

impl<'m> Stage<'m> for DamageScan<'m> {
    fn feed(&mut self, chunk: &Chunk<'m>, bytes: &[u8]) -> Result<()> {
        self.second_header.feed(chunk, bytes);
        self.finite.feed(chunk, bytes);
        self.zeros.feed(chunk, bytes);
        if let Some(norms) = &mut self.zero_norms {
            norms.feed(chunk, bytes);
        }
        if chunk.ends_shard() {
            let mut found = Vec::from_iter(self.second_header.take());
            found.extend(self.finite.take());
            let runs = self.zeros.take();
            let norms = self.zero_norms.as_mut().map(ZeroNormScan::take).unwrap_or_default();
            // The norms that lie in a gap need no findings of their own.
            let has_gap = runs.iter().any(Finding::is_error);
            found.extend(runs);
            if !has_gap {
                found.extend(norms);
            }
            if let Some(alarm) = self.alarm.filter(|_| found.iter().any(Finding::is_error)) {
                alarm.raise();
            }
            self.findings.extend(found);
        }
        Ok(())
    }
}

/// Who says that a file is as it should be. The most trusted comes last.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Voucher {
    #[default]
    Nobody,
    /// A list of checksums, which anyone may have made from a download that was already damaged.
    List,
    Publisher,
}

/// Says for each file of a model whose checksum it has matched.
pub(crate) struct Vouchers<'m>(HashMap<&'m Path, Voucher>);

impl<'m> Vouchers<'m> {
    /// `matched` are the files that match `checksums`. With `matches_manifest`, every tensor has
    /// matched a list of tensors' checksums.
    pub fn new(
        model: &'m Model,
        checksums: &Checksums,
        matched: &[usize],
        matches_manifest: bool,
    ) -> Self {
        let least = if matches_manifest { Voucher::List } else { Voucher::Nobody };
        let mut vouchers = vec![least; model.files.len()];
        for &file in matched {
            let mut published = checksums.per_file[file].iter().chain(&checksums.joined);
            let is_from_publisher = published.any(|checksum| checksum.is_from_publisher);
            vouchers[file] = if is_from_publisher { Voucher::Publisher } else { Voucher::List };
        }
        if model.kind == ModelKind::Parts {
            // A finding names the part in which the damage starts, but it may go on in the next.
            let weakest = vouchers.iter().copied().min().unwrap_or_default();
            vouchers.fill(weakest);
        }
        Self(model.files.iter().map(|file| &*file.path).zip(vouchers).collect())
    }

    fn of(&self, finding: &Finding) -> Voucher {
        finding.file.as_deref().and_then(|file| self.0.get(file).copied()).unwrap_or_default()
    }

    /// Whether the file that this finding is about has matched any checksum.
    pub fn cover(&self, finding: &Finding) -> bool {
        self.of(finding) != Voucher::Nobody
    }

    /// Whether every file has matched a checksum of the publisher's.
    pub fn all_are_published(&self) -> bool {
        self.0.values().all(|&voucher| voucher == Voucher::Publisher)
    }

    /// Makes a finding of the scan a warning, if a checksum shows that the download did not cause it.
    pub fn judge(&self, finding: Finding) -> Finding {
        // A failed download leaves gaps and second headers. NaNs mostly come from the converter.
        let is_typical_of_downloads = finding.is_error() && finding.code != Code::NotFinite;
        match self.of(&finding) {
            Voucher::Nobody => finding,
            Voucher::List if is_typical_of_downloads => finding.detail(
                "it matches a checksum list, but that list may have been made after the damage",
            ),
            Voucher::List | Voucher::Publisher => finding
                .detail("the file matches its checksum, so it was already like this when the checksum was made")
                .into_warning(),
        }
    }
}
