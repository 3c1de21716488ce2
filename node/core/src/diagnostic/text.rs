//! Showing a user's text safely, and guessing what was meant by it.

use std::time::Duration;

/// Longer text is cut in messages and in comparisons, which keeps both short.
const SHOWN_CHARS_MAX: usize = 80;

/// Whether a terminal would obey or hide this character instead of showing it.
pub fn is_hidden(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{ad}' | '\u{61c}' | '\u{feff}')
        || matches!(c, '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{206f}')
}

/// The text with each hidden character replaced by one that shows, so that columns stay in place.
pub fn printable(text: &str) -> String {
    let show = |c| match c {
        '\t' => ' ',
        c if is_hidden(c) => char::REPLACEMENT_CHARACTER,
        c => c,
    };
    text.chars().map(show).collect()
}

/// A user's text as a message shows it.
pub fn quoted(text: &str) -> String {
    let shown = clipped(text);
    format!("`{}{}`", printable(shown), if shown.len() < text.len() { "…" } else { "" })
}

/// A duration such as `250ms` or `1h 30m`.
pub fn parse_duration(text: &str) -> Option<Duration> {
    // humantime panics on a sum of exactly 2^64 seconds, which takes more text than this.
    (text.len() <= 20).then(|| humantime::parse_duration(text).ok()).flatten()
}

/// The candidate that takes the fewest edits to reach, whatever the letter case.
pub fn nearest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    candidates.into_iter().min_by_key(|candidate| distance(word, candidate))
}

/// Whether `word` is close enough to `meant` to be a slip of the hand.
pub fn is_typo_of(word: &str, meant: &str) -> bool {
    distance(word, meant) <= meant.chars().count().div_ceil(3)
}

fn distance(a: &str, b: &str) -> usize {
    strsim::osa_distance(&clipped(a).to_lowercase(), &clipped(b).to_lowercase())
}

fn clipped(text: &str) -> &str {
    text.char_indices().nth(SHOWN_CHARS_MAX).map_or(text, |(end, _)| &text[..end])
}
