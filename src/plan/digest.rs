//! The fast hash by which a job knows its pieces and headers again.

use twox_hash::XxHash3_128;

use crate::format::MAGIC;

pub(crate) type Digest = u128;

/// Takes the same digest as [`digest`], of bytes that come in several parts.
pub(crate) type Digester = XxHash3_128;

pub(crate) fn digest(bytes: &[u8]) -> Digest {
    XxHash3_128::oneshot(bytes)
}

/// The magic is left out, because it is hidden while a file is incomplete.
pub(crate) fn digest_of_header(header: &[u8]) -> Digest {
    digest(header.get(MAGIC.len()..).unwrap_or_default())
}
