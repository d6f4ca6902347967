//! The rig file: how to flash, reset and read a board, and how to reach it.

use std::net::SocketAddrV4;
use std::num::NonZeroU16;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use serde::Deserialize;
use toml::Spanned;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RigFile {
    pub board: Commands,
    pub ethernet: Ethernet,
    pub window: Option<Window>,
    #[serde(default)]
    pub seconds: Seconds,
}

/// Shell commands. They run in a scratch folder.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Commands {
    #[serde(default)]
    pub setup: String,
    pub flash: String,
    /// Runs until the next flash, and prints the board's raw log.
    pub read: String,
    pub reset: String,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Ethernet {
    pub address: SocketAddrV4,
    prefix: Spanned<u8>,
    /// The host's interface on the board's network.
    pub interface: String,
    /// Whether to run everything in a new network namespace.
    #[serde(default)]
    pub isolate: bool,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Window {
    pub path: PathBuf,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Seconds {
    pub boot: NonZeroU16,
    pub test: NonZeroU16,
    pub liveness: NonZeroU16,
}

impl Default for Seconds {
    fn default() -> Self {
        let [boot, test, liveness] = [60, 120, 4].map(|it| NonZeroU16::new(it).expect("not zero"));
        Self { boot, test, liveness }
    }
}

impl Ethernet {
    pub fn prefix(&self) -> u8 {
        *self.prefix.get_ref()
    }
}

impl RigFile {
    pub fn read(path: &Path) -> Result<Self> {
        let bytes =
            std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
        Self::parse(&bytes).map_err(|error| anyhow!("{}: {error}", path.display()))
    }

    /// What the file says, however it was laid out.
    pub fn describe(&self) -> String {
        let Self { board, ethernet: net @ Ethernet { address, interface, isolate, .. }, .. } = self;
        let ethernet = format!("{address}/{} on {interface}, isolate: {isolate}", net.prefix());
        format!("{board:#?}\nEthernet {ethernet}\n{:?}\n{:?}", self.window, self.seconds)
    }

    fn parse(bytes: &[u8]) -> Result<Self> {
        // A carriage return would otherwise reach the shell, inside a multi-line command.
        let text = decode(bytes)?.replace("\r\n", "\n").replace('\r', "\n");
        let text = text.trim_start_matches('\u{feff}');
        let at = |offset: usize| {
            let line = text[..offset].matches('\n').count();
            format!("line {}, `{}`", line + 1, text.lines().nth(line).unwrap_or_default().trim())
        };
        let file: Self = toml::from_str(text).map_err(|error| match error.span() {
            Some(span) => anyhow!("{}: {}", at(span.start), error.message()),
            None => anyhow!("{}", error.message()),
        })?;
        if file.ethernet.prefix() > 32 {
            bail!("{}: a prefix has at most 32 bits", at(file.ethernet.prefix.span().start));
        }
        Ok(file)
    }
}

/// UTF-8, or the UTF-16 that some Windows tools write.
fn decode(bytes: &[u8]) -> Result<String> {
    let unit = match bytes {
        [0xff, 0xfe, ..] => u16::from_le_bytes,
        [0xfe, 0xff, ..] => u16::from_be_bytes,
        _ => {
            return String::from_utf8(bytes.to_vec()).map_err(|error| {
                let good = &bytes[..error.utf8_error().valid_up_to()];
                anyhow!("line {}: save the file as UTF-8", good.split(|&it| it == b'\n').count())
            });
        }
    };
    let units: Vec<_> = bytes.as_chunks().0.iter().copied().map(unit).collect();
    String::from_utf16(&units).context("save the file as UTF-8")
}

#[cfg(test)]
mod tests {
    use super::*;

    const DEFAULT: &str = include_str!("../../rigs/qemu-virt.toml");

    #[test]
    fn windows_line_ends_and_marks_change_nothing() {
        let plain = RigFile::parse(DEFAULT.as_bytes()).unwrap();
        let text = format!("\u{feff}{}", DEFAULT.replace('\n', "\r\n"));
        let wide = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [text.into_bytes(), wide] {
            assert_eq!(RigFile::parse(&bytes).unwrap().describe(), plain.describe());
        }
    }

    #[test]
    fn a_mistake_is_named_by_its_line_and_key() {
        for (right, wrong) in [
            ("isolate = true", "isolat = true"),
            ("isolate = true", "isolate = yes"),
            ("prefix = 24", "prefix = 33"),
            ("test = 120", "test = 0"),
            ("address = \"10.77.0.2:7000\"", "address = \"10.77.0.2\""),
        ] {
            let line = 1 + DEFAULT.lines().position(|line| line == right).unwrap();
            let error = RigFile::parse(DEFAULT.replace(right, wrong).as_bytes()).unwrap_err();
            assert!(error.to_string().starts_with(&format!("line {line}, `{wrong}`: ")), "{error}");
        }
        let error = RigFile::parse(DEFAULT.replace("reset =", "# ").as_bytes()).unwrap_err();
        assert_eq!(error.to_string(), "line 3, `[board]`: missing field `reset`");
    }
}
