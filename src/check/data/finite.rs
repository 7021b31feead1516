//! NaN and Inf, in float tensors and in the scales of quantized blocks.

use std::ops::Range;

use crate::check::result::Shortlist;
use crate::display::{Count, Escaped};
use crate::format::{Endian, TensorType};
use crate::model::{Model, TensorRef};
use crate::pass::{Chunk, TensorPart};
use crate::{Code, Finding};

/// Where a block has numbers that must be finite. One is not if its exponent's bits are all set.
#[derive(Clone, Copy)]
enum Floats {
    /// Bytes in each element, and the exponent's bits within its two most significant bytes.
    Elements(usize, u16),
    /// The offsets of one or two f16 scales.
    Halves(usize, usize),
    /// An f32 scale comes first.
    Single,
    /// The first byte is a bare exponent.
    Exponent,
    /// Each byte is a float that has no Inf. It is NaN if all its bits but the sign are set.
    E4M3,
    /// An f16 scale is spread over the top nibbles of the last four u16s.
    Nibbles,
    None,
}

const F16_EXPONENT: u16 = 0x7C00;
const F32_EXPONENT: u16 = 0x7F80;

/// `None` for fork types, whose layouts we do not know for sure.
fn floats_in(kind: TensorType) -> Option<Floats> {
    use TensorType as T;
    Some(match kind {
        T::F16 => Floats::Elements(2, F16_EXPONENT),
        T::BF16 => Floats::Elements(2, F32_EXPONENT),
        T::F32 => Floats::Elements(4, F32_EXPONENT),
        T::F64 => Floats::Elements(8, 0x7FF0),
        T::I8 | T::I16 | T::I32 | T::I64 | T::NVFP4 => Floats::None,
        T::Q4_1 | T::Q5_1 | T::Q8_1 | T::Q4_K | T::Q5_K => Floats::Halves(0, 2),
        T::Q2_K => Floats::Halves(80, 82),
        T::Q3_K => Floats::Halves(108, 108),
        T::Q6_K => Floats::Halves(208, 208),
        T::TQ1_0 => Floats::Halves(52, 52),
        T::TQ2_0 => Floats::Halves(64, 64),
        T::Q8_K => Floats::Single,
        T::MXFP4 => Floats::Exponent,
        T::F8_E4M3 => Floats::E4M3,
        T::IQ1_M => Floats::Nibbles,
        T::Q1_0
        | T::Q2_0
        | T::Q4_0
        | T::Q5_0
        | T::Q8_0
        | T::IQ1_S
        | T::IQ2_XXS
        | T::IQ2_XS
        | T::IQ2_S
        | T::IQ3_XXS
        | T::IQ3_S
        | T::IQ4_NL
        | T::IQ4_XS => Floats::Halves(0, 0),
        _ => return None,
    })
}

/// Whether the scan knows what this tensor's bytes mean.
pub(crate) fn can_scan(tensor: &TensorRef<'_>) -> bool {
    tensor.slot.bytes() == 0
        || tensor.slot.data_len.is_some() && floats_in(tensor.entry.tensor_type()).is_some()
}

fn block_len(kind: TensorType) -> Option<usize> {
    Some(kind.row_bytes(kind.block_length()?)? as usize)
}

/// How many blocks are bad, and the offset of the first.
fn bad_blocks(bytes: &[u8], kind: TensorType, endian: Endian) -> Option<(usize, usize)> {
    let block = block_len(kind)?;
    let big = endian == Endian::Big;
    // Swapping the mask once spares swapping every value.
    let stored = |mask: u16| if big { mask.swap_bytes() } else { mask };
    let all_set = |block: &[u8], at: usize, mask: u16| {
        u16::from_le_bytes([block[at], block[at + 1]]) & mask == mask
    };
    let half = stored(F16_EXPONENT);
    match floats_in(kind)? {
        Floats::Elements(width, exponent) => {
            let (top, mask) = (if big { 0 } else { width - 2 }, stored(exponent));
            let any = match width {
                2 => any_element::<2>(bytes, |e| u16::from_le_bytes(e) & mask == mask),
                4 => {
                    let mask = u32::from(mask) << (8 * top);
                    any_element::<4>(bytes, |e| u32::from_le_bytes(e) & mask == mask)
                }
                _ => true,
            };
            any.then(|| count(bytes, block, |element| all_set(element, top, mask)))?
        }
        Floats::Halves(a, b) => {
            count(bytes, block, |block| all_set(block, a, half) | all_set(block, b, half))
        }
        Floats::Single => count(bytes, block, |block| {
            all_set(block, if big { 0 } else { 2 }, stored(F32_EXPONENT))
        }),
        Floats::Exponent => count(bytes, block, |block| block[0] == 0xFF),
        Floats::E4M3 => {
            let is_nan = |byte: u8| byte & 0x7F == 0x7F;
            let any = any_element::<1>(bytes, |[byte]| is_nan(byte));
            any.then(|| count(bytes, block, |element| is_nan(element[0])))?
        }
        // The exponent is the top two bits of the third nibble and the low three of the last.
        Floats::Nibbles => {
            count(bytes, block, |b| all_set(b, 52, stored(0xC000)) & all_set(b, 54, stored(0x7000)))
        }
        Floats::None => None,
    }
}

/// The stretches of a part that have NaN or Inf, to within a few KiB. They are offsets in its bytes.
pub(crate) fn areas_with_nan(part: &TensorPart<'_, '_>) -> Vec<Range<usize>> {
    let (kind, endian) =
        (part.tensor.entry.tensor_type(), part.tensor.shard.header.encoding().endian());
    let Some(block) = block_len(kind).filter(|_| can_scan(&part.tensor)) else { return Vec::new() };
    let into_block = ((part.start - part.tensor.slot.start) % block as u64) as usize;
    let skipped = ((block - into_block) % block).min(part.bytes.len());
    let blocks = &part.bytes[skipped..];
    if bad_blocks(blocks, kind, endian).is_none() {
        return Vec::new();
    }
    let step = 2048_usize.next_multiple_of(block);
    let areas = (skipped..).step_by(step).zip(blocks.chunks(step));
    let bad = areas.filter(|(_, area)| bad_blocks(area, kind, endian).is_some());
    bad.map(|(start, area)| start..start + area.len()).collect()
}

/// No branch and no early exit, so that the compiler turns the loop into vector instructions.
fn any_element<const WIDTH: usize>(bytes: &[u8], is_bad: impl Fn([u8; WIDTH]) -> bool) -> bool {
    bytes.as_chunks().0.iter().fold(false, |any, &element| any | is_bad(element))
}

fn count(bytes: &[u8], block: usize, is_bad: impl Fn(&[u8]) -> bool) -> Option<(usize, usize)> {
    let first = block * bytes.chunks_exact(block).position(&is_bad)?;
    Some((bytes[first..].chunks_exact(block).filter(|block| is_bad(block)).count(), first))
}

#[derive(Default)]
pub(super) struct FiniteScan {
    /// The start of a block that the last chunk ended in.
    partial_block: Vec<u8>,
    /// How many blocks of the current tensor are bad, and where in the shard the first one is.
    bad: Option<(usize, u64)>,
    found: Shortlist,
}

impl FiniteScan {
    pub fn feed(&mut self, model: &Model, chunk: &Chunk<'_>, bytes: &[u8]) {
        for part in chunk.tensor_parts(bytes).filter(|part| can_scan(&part.tensor)) {
            self.scan_part(&part);
            if part.ends_tensor {
                self.end_tensor(model, part.tensor);
            }
        }
    }

    /// Ends a shard.
    pub fn take(&mut self) -> Vec<Finding> {
        self.found.take("more tensor")
    }

    fn scan_part(&mut self, &TensorPart { tensor, start, bytes, .. }: &TensorPart<'_, '_>) {
        let Some(block_len) = block_len(tensor.entry.tensor_type()) else { return };
        let mut block = std::mem::take(&mut self.partial_block);
        let block_start = start - block.len() as u64;
        let missing = if block.is_empty() { 0 } else { block_len - block.len() };
        let (rest_of_block, later) = bytes.split_at(missing.min(bytes.len()));
        block.extend_from_slice(rest_of_block);
        if block.len() == block_len {
            self.scan_blocks(tensor, block_start, &block);
            block.clear();
        }
        let (whole_blocks, remainder) = later.split_at(later.len() - later.len() % block_len);
        self.scan_blocks(tensor, start + rest_of_block.len() as u64, whole_blocks);
        block.extend_from_slice(remainder);
        self.partial_block = block;
    }

    fn scan_blocks(&mut self, tensor: TensorRef<'_>, start: u64, blocks: &[u8]) {
        let endian = tensor.shard.header.encoding().endian();
        if let Some((count, first)) = bad_blocks(blocks, tensor.entry.tensor_type(), endian) {
            self.bad.get_or_insert((0, start + first as u64)).0 += count;
        }
    }

    fn end_tensor(&mut self, model: &Model, tensor: TensorRef<'_>) {
        self.partial_block.clear();
        let Some((count, first)) = self.bad.take() else { return };
        let (name, kind) = (Escaped::name(tensor.entry.name()), tensor.entry.tensor_type());
        let what = if kind.block_length() == Some(1) { "value" } else { "block scale" };
        let count = Count::from(count).of(what);
        let at = Count(model.locate(tensor.shard, first).1);
        let predicate = format!("has NaN or Inf in {count} of {name} ({kind}), from byte {at}");
        let problem = tensor.fault(model, first, Code::NotFinite, predicate);
        self.found.add_in_shard(problem, model, tensor.shard);
    }
}
