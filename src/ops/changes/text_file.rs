//! Reads a template or a value from a file or a pipe.

use std::io::Read;
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;

use crate::error::{IoContext, Result};
use crate::format::MAX_VALUE_BYTES;
use crate::storage::FileSystem;
use crate::{Code, Finding};

/// The text as it would be if it had been saved on Unix, in UTF-8.
pub(super) fn read_text(fs: &dyn FileSystem, path: &Path) -> Result<String> {
    let source = fs.open_stream(path).or_cannot("read", path)?;
    let decoder = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(source);
    let mut bytes = Vec::new();
    decoder.take(MAX_VALUE_BYTES + 1).read_to_end(&mut bytes).or_cannot("read", path)?;
    if bytes.len() as u64 > MAX_VALUE_BYTES {
        let problem =
            Finding::about(path, Code::Usage, "is too large for a value: the limit is 128 MiB");
        return Err(problem.hint("check that it is the right file").into());
    }
    let Some(text) = String::from_utf8(bytes).ok().filter(|text| !text.contains('\0')) else {
        let problem = Finding::about(path, Code::Usage, "is not text in the encoding UTF-8");
        return Err(problem.hint("save it as UTF-8, and run the command again").into());
    };
    // A text with both kinds of line end was not converted by an editor, so it means them.
    if text.matches("\r\n").count() == text.matches('\n').count() {
        return Ok(text.replace("\r\n", "\n"));
    }
    Ok(text)
}
