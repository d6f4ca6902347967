//! Sizes and times as people type them, for settings, the command's options and rig files.
//!
//! An error says what is wrong with the text, and leaves it to the caller to say where it was.

use std::ops::RangeInclusive;
use std::time::Duration;

/// Reads a count or a size: `4096`, `65,536`, `64k`, `64Mi` or `1.5 GiB`. Units are powers of
/// 1,024, however they are spelled.
pub fn size(text: &str, range: RangeInclusive<u64>) -> Result<u64, String> {
    let text = text.trim();
    let is_scaled = text.contains(|c: char| c.is_alphabetic() && !"bB".contains(c));
    if !is_scaled && text.contains('.') && !text.ends_with(".0") {
        return Err("a whole number has no point: write a thousand as 1000".into());
    }
    // Before a unit, a comma is as likely to be a decimal one.
    let digits = ungrouped(text, !is_scaled)?;
    let size = parse_size::Config::new().with_binary().parse_size(digits);
    size.ok().filter(|size| range.contains(size)).ok_or_else(|| {
        let (least, most) = range.into_inner();
        format!("expected a whole number from {least} to {most}, such as 4096 or 64k")
    })
}

/// Reads a time: `200ms`, `1.5s`, `1m30s`, or a bare number of seconds.
pub fn time(text: &str) -> Result<Duration, String> {
    // In lower case, `M` is minutes and not months. Keyboards have two signs for micro.
    let text = ungrouped(text.trim(), false)?.to_lowercase().replace('μ', "µ");
    let time = match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) if text.starts_with('.') => humantime::parse_duration(&format!("0{text}")).ok(),
        Err(_) => humantime::parse_duration(&text).ok(),
    };
    // Deadlines are nanoseconds in 64 bits.
    time.filter(|time| time.as_secs() <= 1_000_000_000)
        .ok_or_else(|| "expected a time such as 30, 1.5s, 200ms, 50us or 1m30s".into())
}

/// Takes out the marks between thousands. Both parsers would read `1 2` as 12.
fn ungrouped(text: &str, has_commas: bool) -> Result<String, String> {
    let mut joined = String::new();
    let mut is_after_comma = false;
    for piece in text.split_inclusive(|c: char| c == ',' || c.is_whitespace()) {
        let digits = piece.chars().take_while(char::is_ascii_digit).count();
        if is_after_comma && !(has_commas && digits == 3) || text.ends_with(',') {
            return Err("a comma is ambiguous here: write 1.5 or 1500".into());
        }
        if joined.ends_with(|c: char| c.is_ascii_digit()) && !matches!(digits, 0 | 3) {
            return Err("a space splits the number: give one value".into());
        }
        is_after_comma = piece.ends_with(',');
        joined.extend(piece.chars().filter(|&c| !(c == ',' || c == '_' || c.is_whitespace())));
    }
    Ok(joined)
}
