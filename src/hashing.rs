//! The hash functions that llama-gguf-hash has, behind one type.

use std::hash::Hasher as _;

use sha2::Digest;
use twox_hash::XxHash64;

/// A hash function.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Algorithm {
    /// SHA-256, as publishers use.
    #[default]
    Sha256,
    /// XXH64: much faster, and good against accidents only.
    Xxh64,
    /// SHA-1, for old manifests.
    Sha1,
}

impl Algorithm {
    /// The name in a manifest: `sha256`, `xxh64` or `sha1`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Sha256 => "sha256",
            Self::Xxh64 => "xxh64",
            Self::Sha1 => "sha1",
        }
    }

    pub(crate) fn digest_of_nothing(self) -> Vec<u8> {
        Hasher::new(self).finish()
    }
}

pub(crate) enum Hasher {
    Sha256(Sha256Hasher),
    Xxh64(XxHash64),
    Sha1(sha1::Sha1),
}

impl Hasher {
    pub fn new(algorithm: Algorithm) -> Self {
        match algorithm {
            Algorithm::Sha256 => Self::Sha256(Sha256Hasher::default()),
            Algorithm::Xxh64 => Self::Xxh64(XxHash64::with_seed(0)),
            Algorithm::Sha1 => Self::Sha1(Digest::new()),
        }
    }

    pub fn update(&mut self, bytes: &[u8]) {
        match self {
            Self::Sha256(hasher) => hasher.update(bytes),
            Self::Xxh64(hasher) => hasher.write(bytes),
            Self::Sha1(hasher) => hasher.update(bytes),
        }
    }

    /// Returns the digest, and starts afresh.
    pub fn finish(&mut self) -> Vec<u8> {
        match self {
            Self::Sha256(hasher) => hasher.finish().into(),
            Self::Xxh64(hasher) => {
                std::mem::replace(hasher, XxHash64::with_seed(0)).finish().to_be_bytes().into()
            }
            Self::Sha1(hasher) => hasher.finalize_reset().to_vec(),
        }
    }
}

/// SHA-256 by the library that is fastest on this processor.
#[derive(Clone)]
pub(crate) enum Sha256Hasher {
    Sha2(sha2::Sha256),
    /// Without SHA instructions, sha2 has only plain code, and ring has code for AVX and SSSE3.
    #[cfg(all(feature = "network", target_arch = "x86_64"))]
    Ring(Box<ring::digest::Context>),
}

impl Default for Sha256Hasher {
    fn default() -> Self {
        #[cfg(all(feature = "network", target_arch = "x86_64"))]
        if !std::arch::is_x86_feature_detected!("sha") {
            return Self::by_ring();
        }
        Self::Sha2(Digest::new())
    }
}

impl Sha256Hasher {
    #[cfg(all(feature = "network", target_arch = "x86_64"))]
    fn by_ring() -> Self {
        Self::Ring(ring::digest::Context::new(&ring::digest::SHA256).into())
    }

    pub fn update(&mut self, bytes: &[u8]) {
        match self {
            Self::Sha2(hasher) => hasher.update(bytes),
            #[cfg(all(feature = "network", target_arch = "x86_64"))]
            Self::Ring(context) => context.update(bytes),
        }
    }

    /// Returns the digest, and starts afresh.
    pub fn finish(&mut self) -> [u8; 32] {
        match self {
            Self::Sha2(hasher) => hasher.finalize_reset().into(),
            #[cfg(all(feature = "network", target_arch = "x86_64"))]
            Self::Ring(context) => {
                let digest = context.clone().finish();
                *self = Self::by_ring();
                digest.as_ref().try_into().expect("a SHA-256 has 32 bytes")
            }
        }
    }
}

#[cfg(all(test, feature = "network", target_arch = "x86_64"))]
mod tests {
    use super::*;

    #[test]
    fn both_libraries_give_the_same_digests() {
        let bytes = Vec::from_iter((0..70_000_u32).map(|n| (n.wrapping_mul(n) >> 5) as u8));
        let mut hashers = [Sha256Hasher::Sha2(Digest::new()), Sha256Hasher::by_ring()];
        for len in (0..200).chain([4096, bytes.len()]) {
            let expected: [u8; 32] = sha2::Sha256::digest(&bytes[..len]).into();
            for step in [1, 63, 64, 1000] {
                for hasher in &mut hashers {
                    bytes[..len].chunks(step).for_each(|part| hasher.update(part));
                    assert_eq!(hasher.finish(), expected, "{len} bytes in steps of {step}");
                }
            }
        }
    }
}
