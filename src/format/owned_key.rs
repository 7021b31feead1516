//! A key that owns its bytes, for a header that is being changed.

use super::{Encoding, Header, HeaderWriter, Key, OwnedValue, WriteError};

/// One key. It is kept as a header with nothing else in it, so that the one parser checks it when
/// it is read from a journal.
#[derive(Clone, Debug)]
pub(crate) struct OwnedKey(Header);

impl OwnedKey {
    pub fn new(encoding: Encoding, name: &[u8], value: &OwnedValue) -> Result<Self, WriteError> {
        let mut writer = HeaderWriter::new(encoding);
        writer.add_owned_key(name, value)?;
        Self::from_bytes(&writer.finish()).ok_or(WriteError::LimitExceeded("a header's size"))
    }

    pub fn copy_of(key: Key<'_>) -> Self {
        let mut writer = HeaderWriter::new(key.encoding);
        writer.copy_key(key).expect("the writer has the key's encoding");
        Self::from_bytes(&writer.finish()).expect("the key has been parsed before")
    }

    /// The reverse of [`as_bytes`](Self::as_bytes).
    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        Header::parse(bytes).ok().filter(|header| header.keys().len() == 1).map(Self)
    }

    pub fn as_bytes(&self) -> &[u8] {
        self.0.as_bytes()
    }

    pub fn key(&self) -> Key<'_> {
        self.0.keys().next().expect("the header has one key")
    }
}

impl PartialEq for OwnedKey {
    fn eq(&self, other: &Self) -> bool {
        self.key() == other.key()
    }
}

impl Eq for OwnedKey {}
