//! The scan for damage that `verify`, `merge` and `split` share, and what a checksum can excuse.

use std::collections::HashMap;
use std::path::Path;

use memchr::memmem;

use super::finite::ScaleScan;
use super::outliers::{Peak, find_outliers};
use super::zeros::ZeroScan;
use crate::check::result::Shortlist;
use crate::checksums::{Checksums, Rebuilt};
use crate::display::Count;
use crate::error::Result;
use crate::model::{Model, ModelKind, Shard, TensorRef};
use crate::pass::{Alarm, Chunk, Stage, tensors_in};
use crate::{Code, Finding};

/// Looks for NaN and Inf, runs of zeros and a second header, and notes the largest weights. It must
/// be given whole shards; or whole tensors, and then a call of `finish`.
pub(crate) struct DamageScan<'m> {
    model: &'m Model,
    scales: ScaleScan<'m>,
    zeros: ZeroScan<'m>,
    zero_norms: Option<ZeroNormScan>,
    second_header: SecondHeaderScan,
    /// Where the last chunk ended, unless its stretch has been ended.
    reached: Option<(&'m Shard, u64)>,
    /// This is raised at the end of a shard that has an error.
    pub alarm: Option<&'m Alarm>,
    /// What was found in the shards that have ended.
    pub findings: Vec<Finding>,
}

impl<'m> DamageScan<'m> {
    pub fn new(model: &'m Model) -> Self {
        Self {
            model,
            scales: ScaleScan::default(),
            zeros: ZeroScan::default(),
            zero_norms: Some(ZeroNormScan::default()),
            second_header: SecondHeaderScan::default(),
            reached: None,
            alarm: None,
            findings: Vec::new(),
        }
    }

    /// Leaves out the zeros that a download cannot have caused. Only `verify` mentions those.
    pub fn only_for_damage(mut self) -> Self {
        self.zeros.ignores_unused_rows = true;
        self.zero_norms = None;
        self
    }

    /// Leaves out tensors that the user gives up. Their damage may be the very reason for that.
    pub fn without(mut self, names: impl Iterator<Item = &'m [u8]>) -> Self {
        self.zeros.ignored = names.collect();
        self.scales.ignored = self.zeros.ignored.clone();
        self
    }

    pub fn finish(mut self) -> Vec<Finding> {
        self.end_stretch();
        self.findings
    }

    /// Ends a shard, or the part of it that has been given without a break.
    fn end_stretch(&mut self) {
        let Some((shard, _)) = self.reached.take() else { return };
        self.zeros.end_run(self.model, shard);
        let mut found = Vec::from_iter(self.second_header.take());
        found.extend(self.scales.take());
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

    /// What [`Vouchers::outliers`] needs. A tensor's peers may be in the shards of other scans.
    pub fn take_peaks(&mut self) -> Vec<Peak<'m>> {
        std::mem::take(&mut self.scales.peaks)
    }
}

impl<'m> Stage<'m> for DamageScan<'m> {
    fn feed(&mut self, chunk: &Chunk<'m>, bytes: &[u8]) -> Result<()> {
        let place = |(shard, offset): (&Shard, u64)| (shard.number, offset);
        if self.reached.map(place) != chunk.shard.map(|shard| place((shard, chunk.shard_offset))) {
            self.end_stretch();
        }
        self.reached = chunk.shard.map(|shard| (shard, chunk.range_in_shard().end));
        self.second_header.feed(self.model, chunk, bytes);
        self.scales.feed(self.model, chunk, bytes);
        self.zeros.feed(self.model, chunk, bytes);
        if let Some(norms) = &mut self.zero_norms {
            norms.feed(self.model, chunk, bytes);
        }
        if chunk.ends_shard() {
            self.end_stretch();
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

    /// Notes how many of the published files that the model was made from have matched.
    pub fn with_rebuilt(mut self, rebuilt: Option<&Rebuilt>, matched: usize) -> Self {
        if let Some(rebuilt) = rebuilt.filter(|rebuilt| matched == rebuilt.files.len()) {
            let least =
                if rebuilt.is_from_publisher() { Voucher::Publisher } else { Voucher::List };
            self.0.values_mut().for_each(|voucher| *voucher = least.max(*voucher));
        }
        self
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

    /// Warns of weights that are far too large. In a file that is as it was published, they are true.
    pub fn outliers(&self, model: &Model, peaks: Vec<Peak<'_>>) -> Vec<Finding> {
        let is_in_doubt = |warning: &Finding| self.of(warning) != Voucher::Publisher;
        find_outliers(model, peaks, |warning| is_in_doubt(&warning).then(|| self.judge(warning)))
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

/// This much of a header has the magic, the version and both counts. Weights never have it by chance.
const SIGNATURE_LEN: usize = 24;

/// Finds a copy of a shard's own header inside its data, as a download leaves that was resumed from
/// the start. Opening a model finds that only if the second download was completed.
#[derive(Default)]
struct SecondHeaderScan {
    /// The last bytes that were searched, since a header may start in one chunk and go on in the next.
    tail: Vec<u8>,
    found: Option<Finding>,
}

impl SecondHeaderScan {
    fn feed(&mut self, model: &Model, chunk: &Chunk<'_>, bytes: &[u8]) {
        let Some(shard) = chunk.shard.filter(|_| self.found.is_none()) else { return };
        // The header of a version 1 file without keys or tensors is shorter, and has no data after it.
        let Some(signature) = shard.header.as_bytes().get(..SIGNATURE_LEN) else { return };
        let in_header = shard.header_len().saturating_sub(chunk.shard_offset);
        let Some(data) = bytes.get(in_header as usize..) else { return };
        let data_start = chunk.shard_offset + in_header;

        let seam = [&self.tail, &data[..data.len().min(SIGNATURE_LEN)]].concat();
        let seam_start = data_start - self.tail.len() as u64;
        let in_seam = memmem::find(&seam, signature).map(|at| seam_start + at as u64);
        let found = in_seam.or_else(|| Some(data_start + memmem::find(data, signature)? as u64));
        let searched = if data.len() > SIGNATURE_LEN { data } else { &seam };
        self.tail = searched[searched.len().saturating_sub(SIGNATURE_LEN)..].into();

        // What follows the last tensor is no part of the model, and has a finding of its own.
        if let Some(at) = found.filter(|&at| at < shard.least_len) {
            let (file, at) = model.locate(shard, at);
            let predicate =
                "is damaged: its download started again, and was appended to the incomplete file";
            let detail = format!(
                "a second header starts at byte {}, where tensor data should be",
                Count(at)
            );
            let problem =
                Finding::about(&model.files[file].path, Code::DownloadRestarted, predicate);
            self.found =
                Some(problem.detail(detail).hint("delete it and download it again").at(at));
        }
    }

    /// Ends a shard.
    pub fn take(&mut self) -> Option<Finding> {
        self.tail.clear();
        self.found.take()
    }
}

/// Finds norms whose weights are all zero. They are too small for the scan for gaps, and just as harmful.
#[derive(Default)]
struct ZeroNormScan {
    /// Whether the norm that the last chunk ended in has had only zeros so far.
    is_zero_so_far: bool,
    found: Shortlist,
}

impl ZeroNormScan {
    fn feed(&mut self, model: &Model, chunk: &Chunk<'_>, bytes: &[u8]) {
        let Some(shard) = chunk.shard else { return };
        let (start, end) = (chunk.shard_offset, chunk.shard_offset + bytes.len() as u64);
        for norm in tensors_in(shard, start..end).filter(is_norm) {
            let data = norm.slot.data();
            if data.start >= start {
                self.is_zero_so_far = true;
            }
            let in_chunk =
                (data.start.max(start) - start) as usize..(data.end.min(end) - start) as usize;
            self.is_zero_so_far &= bytes[in_chunk].iter().all(|&byte| byte == 0);
            if self.is_zero_so_far && data.end <= end {
                let finding = norm
                    .fault(model, data.start, Code::ZeroNorm, "has only zeros in ".into())
                    .naming_tensor(norm.entry.name(), "", ());
                let remark = "a norm of zeros usually lets nothing through, so the model's answers are nonsense";
                let hint = "check the file against its published checksum; if it matches, tell the publisher";
                let warning = finding.detail(remark).hint(hint).into_warning();
                self.found.add_in_shard(warning, model, shard);
            }
        }
    }

    /// Ends a shard.
    pub fn take(&mut self) -> Vec<Finding> {
        self.found.take("more norm")
    }
}

/// A norm's bias is often zero, and so is a matrix that only has "norm" in its name.
fn is_norm(tensor: &TensorRef<'_>) -> bool {
    let name = tensor.entry.name();
    let is_vector = tensor.entry.dims().skip(1).all(|dim| dim == 1);
    is_vector && name.ends_with(b".weight") && memchr::memmem::find(name, b"norm").is_some()
}
