//! The kinds of value that settings have, read the way that people type them.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use crate::{Error, ErrorKind};

/// A transport that the library has built in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum TransportKind {
    /// Shared memory, for peers on this host.
    Shm,
    /// InfiniBand or RoCE.
    Verbs,
    /// TCP.
    Tcp,
    /// Reliable datagrams over UDP.
    Udp,
    /// A PCIe window, for the card behind it.
    Window,
}

impl TransportKind {
    /// Every transport.
    pub const ALL: &[Self] = &[Self::Shm, Self::Verbs, Self::Tcp, Self::Udp, Self::Window];

    /// Its name in settings.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Shm => "shm",
            Self::Verbs => "verbs",
            Self::Tcp => "tcp",
            Self::Udp => "udp",
            Self::Window => "window",
        }
    }
}

impl fmt::Display for TransportKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for TransportKind {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let found = Self::ALL.iter().find(|kind| kind.name().eq_ignore_ascii_case(text.trim()));
        found.copied().ok_or_else(|| {
            let all = show_list(Self::ALL);
            Error::new(
                ErrorKind::BadSetting,
                format_args!("`{text}` is not a transport: choose from {all}"),
            )
        })
    }
}

pub(super) fn show_list(kinds: &[TransportKind]) -> String {
    kinds.iter().map(|kind| kind.name()).collect::<Vec<_>>().join(",")
}

pub(super) fn transports(text: &str) -> Result<Vec<TransportKind>, String> {
    let mut kinds = Vec::new();
    for word in text.split([',', ';', ' ']).filter(|word| !word.is_empty()) {
        let kind = parsed(word)?;
        if !kinds.contains(&kind) {
            kinds.push(kind);
        }
    }
    if kinds.is_empty() { Err("name at least one transport".into()) } else { Ok(kinds) }
}

/// A number and the unit after it, in lower case.
fn quantity(text: &str) -> Option<(f64, String)> {
    let text = text.replace(['_', ' '], "").to_lowercase();
    let (number, unit) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    Some((number.parse().ok()?, unit.into()))
}

/// A count or a size. Units are powers of 1,024, however they are spelled.
pub(super) fn count<T: TryFrom<u64>>(text: &str, least: u64, most: u64) -> Result<T, String> {
    let scaled = quantity(text).and_then(|(number, unit)| {
        let prefix = unit.strip_suffix("ib").or(unit.strip_suffix('b')).unwrap_or(&unit);
        Some(
            number
                * 1024f64
                    .powi(["", "k", "m", "g"].iter().position(|&known| known == prefix)? as i32),
        )
    });
    let fits = |&count: &f64| count.fract() == 0.0 && (least as f64..=most as f64).contains(&count);
    let expected =
        || format!("expected a whole number from {least} to {most}, such as 4096 or 64k");
    scaled.filter(fits).and_then(|count| (count as u64).try_into().ok()).ok_or_else(expected)
}

pub(super) fn duration(text: &str) -> Result<Duration, String> {
    let seconds = quantity(text).and_then(|(number, unit)| match unit.as_str() {
        "ns" => Some(number / 1e9),
        "us" | "µs" | "μs" => Some(number / 1e6),
        "ms" => Some(number / 1e3),
        "" | "s" | "sec" | "second" | "seconds" => Some(number),
        "m" | "min" => Some(number * 60.0),
        "h" => Some(number * 3600.0),
        _ => None,
    });
    let fitting = seconds.filter(|&seconds| seconds <= 1e9).map(Duration::from_secs_f64);
    fitting.ok_or_else(|| "expected a time such as 30, 1.5s, 200ms or 50us".into())
}

/// Zero, too, is off.
pub(super) fn duration_or_off(text: &str) -> Result<Option<Duration>, String> {
    if text.is_empty() || switch(text) == Ok(false) {
        return Ok(None);
    }
    duration(text).map(|time| Some(time).filter(|time| !time.is_zero()))
}

pub(super) fn level(text: &str) -> Result<log::LevelFilter, String> {
    let text = if text.eq_ignore_ascii_case("warning") { "warn" } else { text };
    text.parse().map_err(|_| "expected off, error, warn, info or debug".into())
}

/// `auto`, or what `read` makes of the text.
pub(super) fn automatic<T>(
    text: &str,
    read: impl Fn(&str) -> Result<T, String>,
) -> Result<Option<T>, String> {
    (!text.is_empty() && !text.eq_ignore_ascii_case("auto")).then(|| read(text)).transpose()
}

pub(super) fn show_automatic(value: &Option<impl ToString>) -> String {
    value.as_ref().map_or("auto".into(), ToString::to_string)
}

pub(super) fn byte(text: &str, least: u8, most: u8) -> Result<u8, String> {
    let fitting = text.parse().ok().filter(|byte| (least..=most).contains(byte));
    fitting.ok_or_else(|| format!("expected a whole number from {least} to {most}"))
}

pub(super) fn switch(text: &str) -> Result<bool, String> {
    match text.to_lowercase().as_str() {
        "1" | "on" | "yes" | "y" | "true" => Ok(true),
        "0" | "off" | "no" | "n" | "false" => Ok(false),
        _ => Err("expected on or off".into()),
    }
}

pub(super) fn parsed<T: FromStr<Err: ToString>>(text: &str) -> Result<T, String> {
    text.parse().map_err(|error: T::Err| error.to_string())
}

pub(super) fn path(text: &str) -> Result<Option<PathBuf>, String> {
    Ok((!text.is_empty()).then(|| text.into()))
}

pub(super) fn show_path(path: &Option<PathBuf>) -> String {
    path.clone().unwrap_or_default().display().to_string()
}
