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
    Sha256(sha2::Sha256),
    Xxh64(XxHash64),
    Sha1(sha1::Sha1),
}

impl Hasher {
    pub fn new(algorithm: Algorithm) -> Self {
        match algorithm {
            Algorithm::Sha256 => Self::Sha256(Digest::new()),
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
            Self::Sha256(hasher) => hasher.finalize_reset().to_vec(),
            Self::Xxh64(hasher) => {
                std::mem::replace(hasher, XxHash64::with_seed(0)).finish().to_be_bytes().into()
            }
            Self::Sha1(hasher) => hasher.finalize_reset().to_vec(),
        }
    }
}
