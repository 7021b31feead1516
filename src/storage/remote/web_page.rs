//! Recognises a web page that a server, or a network's login, has sent in place of a file.

/// This much of a body is enough to tell.
pub(super) const SAMPLE_LEN: usize = 512;

const FIRST_TAGS: [&str; 7] = ["<!doctype", "<html", "<head", "<body", "<meta", "<script", "<?xml"];

fn without_leading_space(start: &[u8]) -> &[u8] {
    start.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(start).trim_ascii_start()
}

/// Whether these bytes begin with a tag that an HTML or XML page begins with.
pub(crate) fn starts_like_web_page(start: &[u8]) -> bool {
    let text = without_leading_space(start);
    let is_first = |tag: &&str| {
        text.get(..tag.len()).is_some_and(|first| first.eq_ignore_ascii_case(tag.as_bytes()))
    };
    FIRST_TAGS.iter().any(is_first)
}

/// The type alone does not decide, because some servers call every file HTML. A tag alone does not
/// either, because a range may begin at the token `<html>` of a vocabulary.
pub(super) fn is_web_page(content_type: Option<&str>, start: &[u8]) -> bool {
    let is_text = start.iter().all(|byte| !byte.is_ascii_control() || byte.is_ascii_whitespace());
    let is_called_html = content_type.is_some_and(|name| name.to_lowercase().contains("html"));
    let starts_with_some_tag = match without_leading_space(start) {
        [b'<', name, rest @ ..] => (name.is_ascii_alphabetic() || *name == b'!') && rest.len() > 16,
        _ => false,
    };
    is_text && (starts_like_web_page(start) || is_called_html && starts_with_some_tag)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_page_is_known_by_its_bytes() {
        let html = Some("Text/HTML; charset=utf-8");
        assert!(is_web_page(None, b"\xEF\xBB\xBF\r\n <!DocType html><p>"));
        assert!(is_web_page(html, b"<!-- a portal -->\n<div>Log in</div>"));
        assert!(!is_web_page(Some("text/plain"), b"<div>The card of a model</div>"));
        for start in
            [&b"GGUF\x03\0\0\0"[..], b"<html>\x05\0\0\0\0\0\0\0", b"<a", b"0a  m.gguf", b""]
        {
            assert!(!is_web_page(html, start), "{start:?}");
        }
    }
}
