//! The kinds of value that settings have, read the way that people type them.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use crate::{Error, ErrorKind, units};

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

/// Without the marks that editors and shells leave round a value.
pub(super) fn unquoted(text: &str) -> &str {
    let text = text.trim_start_matches('\u{feff}').trim();
    let inner = ['"', '\''].iter().find_map(|&quote| text.strip_prefix(quote)?.strip_suffix(quote));
    inner.unwrap_or(text)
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

pub(super) fn count<T: TryFrom<u64>>(text: &str, least: u64, most: u64) -> Result<T, String> {
    units::size(text, least..=most)?.try_into().map_err(|_| "too large for this machine".into())
}

/// A time that may be `off`, which is zero.
pub(super) fn wait(text: &str) -> Result<Duration, String> {
    if switch(text) == Ok(false) { Ok(Duration::ZERO) } else { units::time(text) }
}

/// As [`wait`], but nobody means whole seconds of it without saying so.
pub(super) fn spin(text: &str) -> Result<Duration, String> {
    let time = wait(text)?;
    if time.as_secs() > 0 && !text.trim().ends_with(char::is_alphabetic) {
        let text = text.trim();
        return Err(format!("a bare number is seconds: give a unit, such as {text}us"));
    }
    Ok(time)
}

/// How long a host may be silent. A healthy one must have time to answer.
pub(super) fn silence(text: &str) -> Result<Duration, String> {
    Some(wait(text)?).filter(|time| time.as_millis() >= 10).ok_or_else(|| {
        "give at least 10ms, so that a healthy peer can answer, or a long time such as 24h".into()
    })
}

/// Zero, too, is off.
pub(super) fn time_or_off(text: &str) -> Result<Option<Duration>, String> {
    let time = if text.is_empty() { Duration::ZERO } else { wait(text)? };
    Ok(Some(time).filter(|time| !time.is_zero()))
}

pub(super) fn level(text: &str) -> Result<log::LevelFilter, String> {
    let text = text.trim();
    let text = if text.eq_ignore_ascii_case("warning") { "warn" } else { text };
    text.parse().map_err(|_| "expected off, error, warn, info or debug".into())
}

/// `auto`, or what `read` makes of the text.
pub(super) fn automatic<T>(
    text: &str,
    read: impl Fn(&str) -> Result<T, String>,
) -> Result<Option<T>, String> {
    let text = text.trim();
    (!text.is_empty() && !text.eq_ignore_ascii_case("auto")).then(|| read(text)).transpose()
}

pub(super) fn show_automatic(value: &Option<impl ToString>) -> String {
    value.as_ref().map_or("auto".into(), ToString::to_string)
}

pub(super) fn byte(text: &str, least: u8, most: u8) -> Result<u8, String> {
    let fitting = text.trim().parse().ok().filter(|byte| (least..=most).contains(byte));
    fitting.ok_or_else(|| format!("expected a whole number from {least} to {most}"))
}

pub(super) fn switch(text: &str) -> Result<bool, String> {
    match text.trim().to_lowercase().as_str() {
        "1" | "on" | "yes" | "y" | "true" => Ok(true),
        "0" | "off" | "no" | "n" | "false" => Ok(false),
        _ => Err("expected on or off".into()),
    }
}

pub(super) fn parsed<T: FromStr<Err: ToString>>(text: &str) -> Result<T, String> {
    text.parse().map_err(|error: T::Err| error.to_string())
}

pub(super) fn trusted(text: &str) -> Result<crate::Trusted, String> {
    let trusted: crate::Trusted = parsed(text)?;
    for name in trusted.idle_exclusions() {
        selvedge_linux::report!(
            "SELVEDGE_TRUSTED leaves out `{name}`, which this host does not have: check the name"
        );
    }
    Ok(trusted)
}

pub(super) fn path(text: &str) -> Result<Option<PathBuf>, String> {
    Ok((!text.is_empty()).then(|| text.into()))
}

pub(super) fn show_path(path: &Option<PathBuf>) -> String {
    path.clone().unwrap_or_default().display().to_string()
}
