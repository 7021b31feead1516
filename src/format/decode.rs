//! Turns the bytes of a tensor into F32 values.

use std::borrow::Cow;

use anamnesis::{F32Out, GgufType};
use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};

use super::{Endian, TensorType};

/// Why bytes could not be decoded.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum DecodeError {
    /// The type is a fork's, or is unknown.
    #[error("{0} cannot be decoded")]
    UnknownType(TensorType),
    /// The bytes end in the middle of a block.
    #[error("{len} bytes are not a whole number of {tensor_type} blocks")]
    PartialBlock {
        /// The type.
        tensor_type: TensorType,
        /// How many bytes there were.
        len: usize,
    },
}

/// Some numbers of one width in a block: where the first is, how wide each is, and how many there are.
type Numbers = (usize, usize, usize);

enum TypeDecoder {
    /// Each element is a number, which this appends to the values. It is given little-endian bytes.
    Elements(fn(&[u8], &mut Vec<f32>)),
    /// The bytes of these numbers are in the file's byte order. All other bytes have no order.
    Blocks(GgufType, &'static [Numbers]),
}

/// The one table of the types that can be decoded.
fn decoder(kind: TensorType) -> Option<TypeDecoder> {
    use TypeDecoder::{Blocks, Elements};
    use {GgufType as G, TensorType as T};
    const SCALE: Numbers = (0, 2, 1);
    const TWO_SCALES: Numbers = (0, 2, 2);
    Some(match kind {
        T::F32 => Elements(|bytes, out| convert(bytes, out, f32::from_le_bytes)),
        T::F64 => Elements(|bytes, out| convert(bytes, out, |x| f64::from_le_bytes(x) as f32)),
        T::F16 => Elements(convert_halves),
        T::BF16 => Elements(|bytes, out| convert(bytes, out, |x| widen(bf16::from_le_bytes(x)))),
        T::F8_E4M3 => Elements(|bytes, out| convert(bytes, out, |[x]| from_e4m3(x))),
        T::I8 => Elements(|bytes, out| convert(bytes, out, |x| i8::from_le_bytes(x).into())),
        T::I16 => Elements(|bytes, out| convert(bytes, out, |x| i16::from_le_bytes(x).into())),
        T::I32 => Elements(|bytes, out| convert(bytes, out, |x| i32::from_le_bytes(x) as f32)),
        T::I64 => Elements(|bytes, out| convert(bytes, out, |x| i64::from_le_bytes(x) as f32)),
        T::Q1_0 => Blocks(G::Q1_0, &[SCALE]),
        T::Q2_0 => Blocks(G::Q2_0, &[SCALE]),
        T::Q4_0 => Blocks(G::Q4_0, &[SCALE]),
        T::Q4_1 => Blocks(G::Q4_1, &[TWO_SCALES]),
        // ggml declares the fifth bits as bytes, but writes and reads them as one 32-bit number.
        T::Q5_0 => Blocks(G::Q5_0, &[SCALE, (2, 4, 1)]),
        T::Q5_1 => Blocks(G::Q5_1, &[TWO_SCALES, (4, 4, 1)]),
        T::Q8_0 => Blocks(G::Q8_0, &[SCALE]),
        T::Q8_1 => Blocks(G::Q8_1, &[TWO_SCALES]),
        T::Q2_K => Blocks(G::Q2_K, &[(80, 2, 2)]),
        T::Q3_K => Blocks(G::Q3_K, &[(108, 2, 1)]),
        T::Q4_K => Blocks(G::Q4_K, &[TWO_SCALES]),
        T::Q5_K => Blocks(G::Q5_K, &[TWO_SCALES]),
        T::Q6_K => Blocks(G::Q6_K, &[(208, 2, 1)]),
        T::Q8_K => Blocks(G::Q8_K, &[(0, 4, 1), (260, 2, 16)]),
        T::IQ1_S => Blocks(G::IQ1_S, &[SCALE, (34, 2, 8)]),
        T::IQ1_M => Blocks(G::IQ1_M, &[(48, 2, 4)]),
        T::IQ2_XXS => Blocks(G::IQ2_XXS, &[SCALE, (2, 4, 16)]),
        T::IQ2_XS => Blocks(G::IQ2_XS, &[(0, 2, 33)]),
        T::IQ2_S => Blocks(G::IQ2_S, &[SCALE]),
        T::IQ3_XXS => Blocks(G::IQ3_XXS, &[SCALE, (66, 4, 8)]),
        T::IQ3_S => Blocks(G::IQ3_S, &[SCALE]),
        T::IQ4_NL => Blocks(G::IQ4_NL, &[SCALE]),
        T::IQ4_XS => Blocks(G::IQ4_XS, &[(0, 2, 2)]),
        T::TQ1_0 => Blocks(G::TQ1_0, &[(52, 2, 1)]),
        T::TQ2_0 => Blocks(G::TQ2_0, &[(64, 2, 1)]),
        T::MXFP4 => Blocks(G::MXFP4, &[]),
        T::NVFP4 => Blocks(G::NVFP4, &[]),
        _ => return None,
    })
}

impl TensorType {
    /// Whether [`decode`](Self::decode) knows this type. It knows every mainline type, and no other.
    pub fn can_decode(self) -> bool {
        decoder(self).is_some()
    }

    /// Appends the values of some whole blocks to `values`. F64 and large integers are rounded.
    ///
    /// ```
    /// use gguf_toolkit::format::{Endian, TensorType};
    ///
    /// let mut values = Vec::new();
    /// TensorType::F16.decode(&[0x3C, 0, 0xC0, 0], Endian::Big, &mut values)?;
    /// assert_eq!(values, [1.0, -2.0]);
    /// # Ok::<(), gguf_toolkit::format::DecodeError>(())
    /// ```
    pub fn decode(
        self,
        bytes: &[u8],
        endian: Endian,
        values: &mut Vec<f32>,
    ) -> Result<(), DecodeError> {
        let sizes = self.block_length().and_then(|length| Some((length, self.row_bytes(length)?)));
        let (Some(decoder), Some((block_length, block_bytes))) = (decoder(self), sizes) else {
            return Err(DecodeError::UnknownType(self));
        };
        let (block_length, block_bytes) = (block_length as usize, block_bytes as usize);
        let partial_block = DecodeError::PartialBlock { tensor_type: self, len: bytes.len() };
        if !bytes.len().is_multiple_of(block_bytes) {
            return Err(partial_block);
        }
        let bytes = &*match (endian, &decoder) {
            (Endian::Little, _) => Cow::from(bytes),
            (_, TypeDecoder::Blocks(_, numbers)) => reversed(bytes, block_bytes, numbers).into(),
            (_, TypeDecoder::Elements(_)) => {
                reversed(bytes, block_bytes, &[(0, block_bytes, 1)]).into()
            }
        };
        let count = bytes.len() / block_bytes * block_length;
        values.reserve(count);
        match decoder {
            TypeDecoder::Elements(convert) => convert(bytes, values),
            TypeDecoder::Blocks(kind, _) => {
                let append = |block: &[u8]| {
                    convert(block, values, f32::from_le_bytes);
                    Ok(())
                };
                // The crate refuses only a length that does not fit the type.
                anamnesis::dequantize_gguf_blocks::<F32Out, _>(bytes, kind, count, append)
                    .map_err(|_| partial_block)?;
            }
        }
        Ok(())
    }
}

/// Turns the bytes of each of these numbers around, in every block.
fn reversed(bytes: &[u8], block_bytes: usize, numbers: &[Numbers]) -> Vec<u8> {
    let mut swapped = bytes.to_vec();
    for block in swapped.chunks_exact_mut(block_bytes) {
        for &(start, width, count) in numbers {
            block[start..start + width * count].chunks_exact_mut(width).for_each(<[u8]>::reverse);
        }
    }
    swapped
}

fn convert<const WIDTH: usize>(
    bytes: &[u8],
    out: &mut Vec<f32>,
    value: impl Fn([u8; WIDTH]) -> f32,
) {
    out.extend(bytes.as_chunks().0.iter().map(|&element| value(element)));
}

/// Whole slices are converted, because the processor can then do eight values at once.
fn convert_halves(bytes: &[u8], out: &mut Vec<f32>) {
    let mut halves = [f16::ZERO; 1024];
    for elements in bytes.as_chunks().0.chunks(halves.len()) {
        let (halves, start) = (&mut halves[..elements.len()], out.len());
        halves
            .iter_mut()
            .zip(elements)
            .for_each(|(half, &bytes)| *half = f16::from_le_bytes(bytes));
        out.resize(start + halves.len(), 0.0);
        halves.convert_to_f32_slice(&mut out[start..]);
    }
}

/// This keeps the bits of a NaN, as gguf-py does.
fn widen(value: bf16) -> f32 {
    f32::from_bits(u32::from(value.to_bits()) << 16)
}

/// The format has a sign, four bits of exponent with a bias of 7, and three of mantissa. It has no Inf.
fn from_e4m3(bits: u8) -> f32 {
    if bits & 0x7F == 0x7F {
        return f32::NAN;
    }
    // In an F16 the same fields have a bias of 15, so that number is 256 times too small.
    let bits = u16::from(bits);
    256.0 * f16::from_bits((bits & 0x80) << 8 | (bits & 0x7F) << 7).to_f32()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decoded(kind: TensorType, bytes: &[u8]) -> Vec<f32> {
        let mut values = Vec::new();
        kind.decode(bytes, Endian::Little, &mut values).unwrap();
        values
    }

    #[test]
    fn exactly_the_mainline_types_decode_to_as_many_values_as_they_hold() {
        for kind in (0..500).map(TensorType) {
            assert_eq!(kind.can_decode(), kind.is_mainline(), "{kind}");
            let Some(len) = kind.row_bytes(512).filter(|_| kind.can_decode()) else { continue };
            for endian in [Endian::Little, Endian::Big] {
                let mut values = vec![0.0];
                kind.decode(&vec![0x21; len as usize], endian, &mut values).unwrap();
                assert_eq!(values.len(), 513, "{kind}");
            }
        }
        assert!(TensorType::Q4_K.decode(&[0; 100], Endian::Little, &mut Vec::new()).is_err());
    }

    /// gguf-py cannot decode these, so the tests against it leave them out.
    #[test]
    fn the_types_that_gguf_py_lacks_have_the_values_of_their_definitions() {
        let two = [0x00, 0x40];
        let block = |start: &[u8], len: usize| [start, &vec![0; len - start.len()]].concat();
        assert_eq!(
            decoded(TensorType::Q1_0, &block(&[&two[..], &[0b101]].concat(), 18))[..4],
            [2.0, -2.0, 2.0, -2.0]
        );
        assert_eq!(
            decoded(TensorType::Q2_0, &block(&[&two[..], &[0b1110_0100]].concat(), 18))[..4],
            [-2.0, 0.0, 2.0, 4.0]
        );
        assert_eq!(
            decoded(TensorType::Q8_1, &block(&[&two[..], &[9, 9, 3, 0xFF]].concat(), 36))[..2],
            [6.0, -2.0]
        );
        assert_eq!(
            decoded(TensorType::Q8_K, &block(&[0, 0, 0, 0x40, 3, 0xFF], 292))[..2],
            [6.0, -2.0]
        );
        let floats = decoded(TensorType::F8_E4M3, &[0x01, 0x08, 0x38, 0xC4, 0x7E, 0xFF]);
        assert_eq!(floats[..5], [1.0 / 512.0, 1.0 / 64.0, 1.0, -3.0, 448.0]);
        assert!(floats[5].is_nan());
    }
}
