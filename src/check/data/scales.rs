//! Where each type has its scales, and a fast search for the large ones.
//!
//! A tensor of plain floats counts as one whose blocks have one element, which is its own scale.

use crate::format::{Endian, TensorType};
use crate::model::TensorRef;

/// The top bits of a float, without its sign. A larger float never has a lower level, and NaN and
/// Inf have the highest. The type is signed because every x86-64 has a vector maximum only for that.
pub(super) type Level = i16;

/// The levels of a block's scales. The second is 0 in a type that has only one.
pub(super) type Levels = [Level; 2];

const F16_INF: Level = 0x7C00;
const F32_INF: Level = 0x7F80;
/// Where the scale of [`Floats::Nibbles`] starts.
const NIBBLES: usize = 48;

/// Where a block has its floats.
#[derive(Clone, Copy)]
enum Floats {
    /// Each element is a float of two or more bytes, and Inf has this level.
    Elements(Level),
    /// The offset of an f16 scale.
    Half(usize),
    /// The offset of two f16 scales in a row.
    TwoHalves(usize),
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

/// `None` for fork types, whose layouts we do not know for sure.
fn floats_in(kind: TensorType) -> Option<Floats> {
    use TensorType as T;
    Some(match kind {
        T::F16 => Floats::Elements(F16_INF),
        T::BF16 | T::F32 => Floats::Elements(F32_INF),
        T::F64 => Floats::Elements(0x7FF0),
        T::I8 | T::I16 | T::I32 | T::I64 | T::NVFP4 => Floats::None,
        T::Q4_1 | T::Q5_1 | T::Q8_1 | T::Q4_K | T::Q5_K => Floats::TwoHalves(0),
        T::Q2_K => Floats::TwoHalves(80),
        T::Q3_K => Floats::Half(108),
        T::Q6_K => Floats::Half(208),
        T::TQ1_0 => Floats::Half(52),
        T::TQ2_0 => Floats::Half(64),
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
        | T::IQ4_XS => Floats::Half(0),
        _ => return None,
    })
}

/// Whether the scan knows what this tensor's bytes mean.
pub(crate) fn can_scan(tensor: &TensorRef<'_>) -> bool {
    tensor.slot.bytes() == 0 || Scales::of(tensor).is_some()
}

/// Is given the offset and the levels of a block, and returns the floors for the blocks after it.
type Visit<'v> = &'v mut dyn FnMut(usize, Levels) -> Levels;

/// How to read the scales of one tensor.
#[derive(Clone, Copy)]
pub(super) struct Scales {
    pub kind: TensorType,
    pub endian: Endian,
    /// The bytes in a block.
    pub block_len: usize,
    floats: Floats,
}

impl Scales {
    pub fn of(tensor: &TensorRef<'_>) -> Option<Self> {
        let (kind, endian) = (tensor.entry.tensor_type(), tensor.shard.header.encoding().endian());
        let floats = tensor.slot.data_len.and(floats_in(kind))?;
        let block_len = kind.row_bytes(kind.block_length()?)? as usize;
        Some(Self { kind, endian, block_len, floats })
    }

    /// The floors that only NaN and Inf are above.
    pub fn highest_finite(self) -> Levels {
        let lowest_not_finite = match self.floats {
            Floats::Elements(level) => level,
            Floats::Half(_) | Floats::TwoHalves(_) | Floats::Nibbles | Floats::None => F16_INF,
            Floats::Single => F32_INF,
            Floats::Exponent => 0xFF,
            Floats::E4M3 => 0x7F,
        };
        [lowest_not_finite - 1; 2]
    }

    /// Where in a block its first or its second scale starts.
    pub fn offset_of(self, scale: usize) -> usize {
        match self.floats {
            Floats::Half(at) | Floats::TwoHalves(at) => at + 2 * scale,
            Floats::Nibbles => NIBBLES,
            _ => 0,
        }
    }

    /// Visits each of these whole blocks that has a scale above its floor.
    pub fn visit_above(self, blocks: &[u8], floors: Levels, visit: Visit<'_>) {
        match self.endian {
            Endian::Little => self.search::<false>(blocks, floors, visit),
            Endian::Big => self.search::<true>(blocks, floors, visit),
        }
    }

    fn search<const BIG: bool>(self, bytes: &[u8], floors: Levels, visit: Visit<'_>) {
        let len = self.block_len;
        match self.floats {
            Floats::Elements(_) | Floats::E4M3 => match len {
                1 => search_elements::<1, BIG>(bytes, floors, visit),
                2 => search_elements::<2, BIG>(bytes, floors, visit),
                4 => search_elements::<4, BIG>(bytes, floors, visit),
                _ => search_elements::<8, BIG>(bytes, floors, visit),
            },
            Floats::Half(at) => search_blocks(bytes, len, floors, visit, |block| {
                [level::<BIG>(&block[at..][..2]), 0]
            }),
            Floats::TwoHalves(at) => search_blocks(bytes, len, floors, visit, |block| {
                let both = &block[at..at + 4];
                [level::<BIG>(&both[..2]), level::<BIG>(&both[2..])]
            }),
            Floats::Single => {
                search_blocks(bytes, len, floors, visit, |block| [level::<BIG>(&block[..4]), 0]);
            }
            Floats::Exponent => {
                search_blocks(bytes, len, floors, visit, |block| [block[0].into(), 0]);
            }
            // The lowest nibble changes the scale by less than 2%, so it is left out.
            Floats::Nibbles => search_blocks(bytes, len, floors, visit, |block| {
                let nibble =
                    |n: usize| Level::from(block[NIBBLES + 2 * n + usize::from(!BIG)] >> 4);
                [(nibble(3) & 7) << 12 | nibble(2) << 8 | nibble(1) << 4, 0]
            }),
            Floats::None => {}
        }
    }
}

/// The level of a float of any width.
fn level<const BIG: bool>(float: &[u8]) -> Level {
    match (float.first_chunk(), float.last_chunk()) {
        (Some(&top), _) if BIG => Level::from_be_bytes(top) & Level::MAX,
        (_, Some(&top)) => Level::from_le_bytes(top) & Level::MAX,
        _ => Level::from(float[0] & 0x7F),
    }
}

fn search_blocks(
    bytes: &[u8],
    block_len: usize,
    mut floors: Levels,
    visit: Visit<'_>,
    levels_of: impl Fn(&[u8]) -> Levels,
) {
    let mut blocks = bytes.chunks_exact(block_len);
    while let Some(levels) = blocks
        .by_ref()
        .map(&levels_of)
        .find(|levels| (levels[0] > floors[0]) | (levels[1] > floors[1]))
    {
        floors = visit(bytes.len() - block_len * (blocks.len() + 1), levels);
    }
}

/// Few runs of this many bytes have an element above the floor, so each is first tested as a whole.
const RUN: usize = 512;

fn search_elements<const WIDTH: usize, const BIG: bool>(
    bytes: &[u8],
    mut floors: Levels,
    visit: Visit<'_>,
) {
    let mut search_run = |start: usize, run: &[u8], floors: &mut Levels| {
        for (index, element) in run.as_chunks::<WIDTH>().0.iter().enumerate() {
            let level = level::<BIG>(element);
            if level > floors[0] {
                *floors = visit(start + index * WIDTH, [level, 0]);
            }
        }
    };
    let (runs, rest) = bytes.as_chunks::<RUN>();
    for (number, run) in runs.iter().enumerate() {
        if any_above::<WIDTH, BIG>(run, floors[0]) {
            search_run(number * RUN, run, &mut floors);
        }
    }
    search_run(runs.len() * RUN, rest, &mut floors);
}

/// Each loop has no branch and works at the elements' own width, so that the compiler turns it into
/// vector instructions.
fn any_above<const WIDTH: usize, const BIG: bool>(run: &[u8; RUN], floor: Level) -> bool {
    match WIDTH {
        1 => run.iter().fold(0, |highest, byte| highest.max(byte & 0x7F)) > floor as u8,
        4 => {
            let top = |element| match i32::from_le_bytes(element) {
                bits if BIG => (bits & 0x7F) << 24 | (bits & 0xFF00) << 8,
                bits => bits & 0x7FFF_0000,
            };
            let floor = i32::from(floor) << 16;
            run.as_chunks().0.iter().fold(false, |any, &element| any | (top(element) > floor))
        }
        _ => {
            let levels = run.as_chunks::<WIDTH>().0.iter().map(|element| level::<BIG>(element));
            levels.fold(0, Level::max) > floor
        }
    }
}
