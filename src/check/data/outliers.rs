//! A weight that is far larger than the rest of its tensor and than its peers, as after a flipped
//! bit. The peers are the same tensor in the other blocks of the model.
//!
//! docs/contributing/outliers.md has the measurements behind the limits.

use super::largest::{Largest, Weight};
use super::scales::Scales;
use crate::check::purpose::FilePurpose;
use crate::check::result::Shortlist;
use crate::display::{Count, Escaped, short};
use crate::model::{Model, Shard, TensorRef};
use crate::pass::tensors_in;
use crate::remedy::{Flag, phrase, verb};
use crate::storage::Capabilities;
use crate::{Code, Finding};

/// An outlier in a matrix is more than this many times as large as what is usual.
const MARGIN: f32 = 32.0;
/// A few channels of a norm or a bias can be truly large, and less is known without peers.
const WIDE_MARGIN: f32 = 256.0;
const ENOUGH_PEERS: usize = 3;
/// These have no peers, but their many rows are alike, so a true outlier is in more than a few.
const TOKEN_MATRICES: [&[u8]; 2] = [b"token_embd.weight", b"output.weight"];
/// Among values that are nearly zero, an ordinary one is no outlier.
const SMALLEST_OUTLIER: f32 = 8.0;
/// Fewer values than this do not show what is usual.
const FEWEST_VALUES: u64 = 32;

/// Whether it is worth looking for this tensor's largest weights.
pub(super) fn has_enough_values(tensor: &TensorRef<'_>) -> bool {
    tensor.entry.element_count() >= FEWEST_VALUES
}

/// What is kept of a tensor's [`Standing`] until all have been read. It is about as long as the
/// tensor's entry in a header.
pub(crate) struct Peak<'m> {
    shard: &'m Shard,
    /// The index in the shard's table.
    tensor: u32,
    suspects: u8,
    rest: f32,
    usual: f32,
    /// The largest suspect, or 0 if there is none.
    value: f32,
    offset: u64,
}

/// How one tensor looks without its peers.
pub(super) struct Standing {
    /// The weights that stand out in it, from the largest down.
    pub suspects: Vec<Weight>,
    /// The size of the largest weight besides those.
    rest: f32,
    /// See [`Largest::usual`].
    usual: f32,
}

impl Standing {
    pub fn of(largest: &Largest, scales: Scales) -> Self {
        let (peak, usual) = (largest.peak(scales), largest.usual(scales));
        if !stands_out(peak, usual, MARGIN) {
            return Self { suspects: Vec::new(), rest: peak, usual };
        }
        let mut suspects = largest.weights(scales);
        let count = suspects.partition_point(|weight| stands_out(weight.value, usual, MARGIN));
        let rest = suspects.get(count).map_or(usual, |weight| weight.value.abs());
        suspects.truncate(count);
        Self { suspects, rest, usual }
    }
}

fn stands_out(value: f32, usual: f32, margin: f32) -> bool {
    usual > 0.0 && value.abs() / margin > usual && value.abs() >= SMALLEST_OUTLIER
}

impl<'m> Peak<'m> {
    pub(super) fn new(tensor: TensorRef<'m>, largest: &Largest, scales: Scales) -> Self {
        let Standing { suspects, rest, usual } = Standing::of(largest, scales);
        let (value, offset) =
            suspects.first().map_or((0.0, 0), |first| (first.value, first.offset));
        let (shard, suspects) = (tensor.shard, suspects.len() as u8);
        Self { shard, tensor: tensor.slot.tensor as u32, suspects, rest, usual, value, offset }
    }

    fn name(&self) -> &'m [u8] {
        self.shard.header.tensor(self.tensor as usize).name()
    }

    /// The words of the name that are not numbers. Peers have the same.
    fn role(&self) -> impl Iterator<Item = &'m [u8]> + use<'m> {
        self.name().split(|&byte| byte == b'.').filter(|word| !word.iter().all(u8::is_ascii_digit))
    }

    /// Some tensors hold exponentials or factors, and sound ones span many powers of ten.
    fn holds_weights(&self) -> bool {
        let is_exempt = |word: &[u8]| {
            word == b"ssm_a" || word.starts_with(b"rope_") || word.ends_with(b"scale")
        };
        !self.role().any(is_exempt)
    }
}

/// The warnings for a model whose tensors have these peaks. `judge` may change or drop each.
pub(super) fn find_outliers(
    model: &Model,
    mut peaks: Vec<Peak<'_>>,
    judge: impl Fn(Finding) -> Option<Finding>,
) -> Vec<Finding> {
    if peaks.iter().all(|peak| peak.suspects == 0) {
        return Vec::new();
    }
    // These hold activations, of which a few are thousands of times as large as the rest.
    if matches!(FilePurpose::of(model), FilePurpose::ImportanceMatrix | FilePurpose::ControlVector)
    {
        return Vec::new();
    }
    peaks.retain(Peak::holds_weights);
    peaks.sort_unstable_by(|a, b| a.role().cmp(b.role()).then(a.place().cmp(&b.place())));
    let mut found = Shortlist::default();
    for group in peaks.chunk_by(|a, b| a.role().eq(b.role())) {
        let suspects = group.iter().filter(|peak| peak.suspects > 0);
        let peers = Peers::of(group);
        let warnings = suspects.filter_map(|peak| peak.warning(model, &peers));
        warnings.filter_map(&judge).for_each(|warning| found.add(warning));
    }
    found.take("more tensor")
}

/// The tensors that have one role.
struct Peers {
    /// How many there are besides any one of them.
    count: usize,
    /// The two largest sizes that they reach, so that each can be compared with the others alone.
    highest: [f32; 2],
    /// Whether the suspects count in those.
    has_true_outliers: bool,
}

impl Peers {
    fn of(group: &[Peak<'_>]) -> Self {
        // Two flipped bits must not excuse each other, but what many blocks have is no accident.
        let suspects = group.iter().filter(|peak| peak.suspects > 0).count();
        let are_many = suspects > 2 && suspects > group.len() / 4;
        let has_true_outliers = are_many || suspects == group.len();
        let mut peers = Self { count: group.len() - 1, highest: [0.0; 2], has_true_outliers };
        for peak in group {
            let (size, [first, second]) = (peers.size_of(peak), peers.highest);
            peers.highest = [first.max(size), second.max(first.min(size))];
        }
        peers
    }

    fn size_of(&self, peak: &Peak<'_>) -> f32 {
        if self.has_true_outliers { peak.rest.max(peak.value.abs()) } else { peak.rest }
    }

    /// The largest size among the peers of this tensor.
    fn highest_besides(&self, peak: &Peak<'_>) -> f32 {
        self.highest[usize::from(self.size_of(peak) == self.highest[0])]
    }
}

impl Peak<'_> {
    fn place(&self) -> (u64, u32) {
        (self.shard.number, self.tensor)
    }

    fn warning(&self, model: &Model, peers: &Peers) -> Option<Finding> {
        let tensor = tensors_in(self.shard, self.offset..self.offset + 1).next()?;
        let is_matrix = tensor.entry.dims().filter(|&dim| dim > 1).count() > 1;
        let is_well_known = peers.count >= ENOUGH_PEERS || TOKEN_MATRICES.contains(&self.name());
        let margin = if is_matrix && is_well_known { MARGIN } else { WIDE_MARGIN };
        let of_peers = peers.highest_besides(self);
        if !stands_out(self.value, self.usual.max(of_peers), margin) {
            return None;
        }

        let (name, kind) = (Escaped::name(self.name()), tensor.entry.tensor_type());
        let (file, at) = model.locate(self.shard, self.offset);
        let (value, at) = (figure(self.value), Count(at));
        let predicate = format!("has a weight of {value} in {name} ({kind}), at byte {at}");
        let mut warning = tensor.fault(model, self.offset, Code::OutlierWeight, predicate);
        if self.suspects > 1 {
            let others = Count(u64::from(self.suspects) - 1).of("more place");
            warning = warning.detail(format!("this tensor has very large weights in {others}"));
        }
        warning = warning.detail(format!("the rest of this tensor reaches {}", figure(self.rest)));
        if peers.count > 0 {
            let (blocks, size) = (Count::from(peers.count).of("other block"), figure(of_peers));
            warning = warning.detail(format!("the same tensor in {blocks} reaches {size}"));
        }
        let hint = if Capabilities::of(&model.files[file].path).can_change {
            phrase![verb("repair"), " with ", Flag::From, " corrects it from the published file"]
        } else {
            "it is like this on the server: tell its publisher".into()
        };
        let cause = "one flipped bit can cause this, and can make the answers nonsense";
        Some(warning.detail(cause).hint(hint).into_warning())
    }
}

/// A weight with about three digits, or with all those before the point.
fn figure(value: f32) -> String {
    let sign = if value < 0.0 { "-" } else { "" };
    match value.abs() {
        f32::INFINITY => format!("more than {}", short(f32::MAX.into())),
        size @ 1000.0..1e9 => format!("{sign}{}", Count(size.round() as u64)),
        _ => short(value.into()),
    }
}
