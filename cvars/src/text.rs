//! The text of a file that a user has written.

/// Decodes a file as UTF-8, or as the UTF-16 that its byte-order mark names, and ends every line with LF alone.
///
/// Bytes that do not decode become U+FFFD. They do no harm in a comment, and elsewhere the file's parser names their line.
pub fn decode_text(bytes: &[u8]) -> String {
    let (text, ..) = encoding_rs::UTF_8.decode(bytes);
    text.replace("\r\n", "\n").replace('\r', "\n")
}
