//! The prefix of a client's keys.

use crate::Error;

const LONGEST_PREFIX: usize = 256;

/// The text that stands before every key: empty, or ending in one colon.
pub(super) fn prefix(setting: &'static str, text: &str) -> Result<String, Error> {
    let text = text.trim().trim_end_matches(':');
    // Redis Cluster hashes what stands between the first braces, so those must not reach into keys.
    let broken_tag = text.split_once('{').is_some_and(|(_, rest)| rest.find('}').unwrap_or(0) == 0);
    let problem = if text.is_empty() {
        return Ok(String::new());
    } else if text.len() > LONGEST_PREFIX {
        format!("it is over {LONGEST_PREFIX} bytes long")
    } else if text.contains(|c: char| c.is_whitespace() || c.is_control() || is_invisible(c)) {
        "it holds a space, a control character or an invisible one".to_owned()
    } else if broken_tag {
        "a `{` must open a hash tag, as in `{app}`".to_owned()
    } else {
        return Ok(format!("{text}:"));
    };
    Err(Error::config(setting, problem))
}

/// A byte order mark or a zero-width character, which editors and web pages leave in copied text.
fn is_invisible(c: char) -> bool {
    matches!(c, '\u{feff}' | '\u{200b}' | '\u{200e}' | '\u{200f}' | '\u{2060}')
}
