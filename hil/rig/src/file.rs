//! The rig file: how to flash, reset and read a board, and how to reach it.

use std::net::SocketAddrV4;
use std::num::NonZeroU16;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use selvedge::units;
use serde::de::{Error, IgnoredAny};
use serde::{Deserialize, Deserializer};
use toml::Spanned;

/// The newest format. Within one, keys are only added, and each new key has a default.
const VERSION: u16 = 1;

/// What is read before all else, so that a later format is not taken for a mistake.
#[derive(Deserialize)]
struct Preamble {
    version: Option<Spanned<Version>>,
}

#[derive(Deserialize)]
struct Version(#[serde(deserialize_with = "version")] NonZeroU16);

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RigFile {
    #[serde(default, rename = "version")]
    _version: IgnoredAny,
    pub board: Commands,
    pub ethernet: Option<Ethernet>,
    pub window: Option<Window>,
    pub hosted: Option<Hosted>,
    #[serde(default)]
    pub seconds: Seconds,
}

/// What a board runs, and shell commands. Those run in a scratch folder for each card.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Commands {
    #[serde(default = "risc_v", deserialize_with = "word")]
    pub target: String,
    #[serde(default = "first_images", deserialize_with = "images")]
    pub images: Vec<String>,
    #[serde(default)]
    pub setup: String,
    #[serde(deserialize_with = "filled")]
    pub flash: String,
    /// Runs until the next flash, and prints the board's raw log.
    #[serde(deserialize_with = "filled")]
    pub read: String,
    #[serde(deserialize_with = "filled")]
    pub reset: String,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Ethernet {
    #[serde(deserialize_with = "card_address")]
    pub address: SocketAddrV4,
    /// The addresses of the rig's other cards.
    #[serde(default)]
    pub further: Vec<CardAddress>,
    #[serde(deserialize_with = "prefix")]
    pub prefix: u8,
    /// The host's interface on the board's network.
    #[serde(deserialize_with = "word")]
    pub interface: String,
    /// Whether to run everything in a new network namespace.
    #[serde(default)]
    pub isolate: bool,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Window {
    #[serde(deserialize_with = "word")]
    pub path: String,
    /// What hosts know the card by, if it has no Ethernet.
    pub address: Option<CardAddress>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Hosted {
    #[serde(deserialize_with = "word")]
    pub path: String,
}

#[derive(Clone, Copy, Debug, Deserialize)]
pub struct CardAddress(#[serde(deserialize_with = "card_address")] SocketAddrV4);

const IMAGES: [&str; 4] = ["offload", "agent", "hosted", "hosted-agent"];

fn risc_v() -> String {
    "riscv64imac-unknown-none-elf".into()
}

fn first_images() -> Vec<String> {
    IMAGES[..2].iter().map(|&image| image.into()).collect()
}

fn images<'a, D: Deserializer<'a>>(from: D) -> Result<Vec<String>, D::Error> {
    let images =
        Vec::from_iter(Vec::<String>::deserialize(from)?.iter().map(|it| it.trim().to_lowercase()));
    let are_known =
        !images.is_empty() && images.iter().all(|image| IMAGES.contains(&image.as_str()));
    are_known.then_some(images).ok_or_else(|| D::Error::custom(format!("name some of {IMAGES:?}")))
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Seconds {
    #[serde(deserialize_with = "seconds")]
    pub boot: NonZeroU16,
    #[serde(deserialize_with = "seconds")]
    pub test: NonZeroU16,
    #[serde(deserialize_with = "seconds")]
    pub liveness: NonZeroU16,
}

impl Default for Seconds {
    fn default() -> Self {
        let [boot, test, liveness] = [60, 120, 4].map(|it| NonZeroU16::new(it).expect("not zero"));
        Self { boot, test, liveness }
    }
}

/// A value with or without quotes round it.
#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a number or a string")]
enum Scalar {
    Number(f64),
    Text(String),
}

/// Reads a scalar from its text, less the spaces round it.
fn typed<'a, D: Deserializer<'a>, T>(
    from: D,
    read: impl FnOnce(&str) -> Result<T, String>,
) -> Result<T, D::Error> {
    match Scalar::deserialize(from)? {
        Scalar::Number(number) => read(&number.to_string()),
        Scalar::Text(text) => read(text.trim()),
    }
    .map_err(D::Error::custom)
}

fn version<'a, D: Deserializer<'a>>(from: D) -> Result<NonZeroU16, D::Error> {
    typed(from, |text| text.parse().map_err(|_| "a version is a whole number from 1".into()))
}

fn card_address<'a, D: Deserializer<'a>>(from: D) -> Result<SocketAddrV4, D::Error> {
    let is_good = |it: &SocketAddrV4| it.port() != 0 && !it.ip().is_unspecified();
    let rule = "the card needs an IPv4 address and a port, neither zero, such as 10.77.0.2:7000";
    typed(from, |text| text.parse().ok().filter(is_good).ok_or(rule.into()))
}

fn prefix<'a, D: Deserializer<'a>>(from: D) -> Result<u8, D::Error> {
    typed(from, |text| {
        let bits = text.trim_start_matches('/').parse().ok();
        bits.filter(|&bits| bits <= 32).ok_or("a prefix is a number of bits, at most 32".into())
    })
}

fn seconds<'a, D: Deserializer<'a>>(from: D) -> Result<NonZeroU16, D::Error> {
    typed(from, |text| {
        let whole = Some(units::time(text)?).filter(|time| time.subsec_nanos() == 0);
        let seconds = whole.and_then(|time| NonZeroU16::new(time.as_secs().try_into().ok()?));
        seconds.ok_or("give whole seconds, from 1 to 65535".into())
    })
}

fn word<'a, D: Deserializer<'a>>(from: D) -> Result<String, D::Error> {
    filled(from).map(|text| text.trim().into())
}

fn filled<'a, D: Deserializer<'a>>(from: D) -> Result<String, D::Error> {
    let text = Some(String::deserialize(from)?).filter(|text| !text.trim().is_empty());
    text.ok_or_else(|| D::Error::custom("this cannot be empty"))
}

impl RigFile {
    pub fn read(path: &Path) -> Result<Self> {
        let bytes =
            std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
        Self::parse(&bytes).map_err(|error| anyhow!("{}: {error}", path.display()))
    }

    /// What the file says, however it was laid out.
    pub fn describe(&self) -> String {
        let Self { board, ethernet, window, hosted, seconds, .. } = self;
        format!("{board:#?}\n{ethernet:?}\n{window:?}\n{hosted:?}\n{seconds:?}")
    }

    /// The address of each card.
    pub fn cards(&self) -> Vec<SocketAddrV4> {
        let Some(Ethernet { address, further, .. }) = &self.ethernet else {
            let given = self.window.as_ref().and_then(|window| window.address);
            return vec![given.map_or(SocketAddrV4::new([10, 77, 0, 2].into(), 7000), |it| it.0)];
        };
        [*address].into_iter().chain(further.iter().map(|it| it.0)).collect()
    }

    /// The mistakes that lie between keys.
    fn check(self) -> Result<Self> {
        let (cards, hosts) =
            (self.cards(), self.board.images.iter().any(|it| it.starts_with("hosted")));
        let has_address = self.window.as_ref().is_some_and(|window| window.address.is_some());
        ensure!(
            self.ethernet.is_some() || self.window.is_some(),
            "a card needs `[ethernet]` or `[window]`"
        );
        ensure!(
            self.ethernet.is_none() || !has_address,
            "`window.address` is only for a card with no `[ethernet]`"
        );
        ensure!(
            !hosts || (self.hosted.is_some() && self.ethernet.is_some()),
            "an image that hosts endpoints needs `[hosted]` and `[ethernet]`"
        );
        let repeat =
            (1..cards.len()).find(|&nth| cards[..nth].iter().any(|it| it.ip() == cards[nth].ip()));
        ensure!(repeat.is_none(), "`ethernet.further` gives two cards the same IP address");
        Ok(self)
    }

    fn parse(bytes: &[u8]) -> Result<Self> {
        // A carriage return would otherwise reach the shell, inside a multi-line command.
        let text = decode(bytes)?.replace("\r\n", "\n").replace('\r', "\n");
        // So would the no-break spaces of a command that was pasted from a web page.
        let text = text.replace('\u{a0}', " ");
        let text = text.trim_start_matches('\u{feff}');
        let at = |offset: usize| {
            let line = text[..offset].matches('\n').count();
            format!("line {}, `{}`", line + 1, text.lines().nth(line).unwrap_or_default().trim())
        };
        let locate = |error: toml::de::Error| match error.span() {
            Some(span) => anyhow!("{}: {}", at(span.start), error.message()),
            None => anyhow!("{}", error.message()),
        };
        let Preamble { version } = toml::from_str(text).map_err(locate)?;
        if let Some(later) = version.filter(|version| version.get_ref().0.get() > VERSION) {
            let line = at(later.span().start);
            bail!(
                "{line}: this release reads rig files up to version {VERSION}, so use a later one"
            );
        }
        toml::from_str::<Self>(text).map_err(locate)?.check()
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
    fn a_value_is_the_same_however_it_is_typed() {
        let plain = RigFile::parse(DEFAULT.as_bytes()).unwrap().describe();
        for (right, typed) in [
            ("boot = 60", "boot = '60s'"),
            ("boot = 60", "boot = 60.0"),
            ("version = 1", "version = '1'"),
            (" ", "\u{a0}"),
            ("test = 120", "test = '2 min'"),
            ("liveness = 4", "liveness = '4'"),
            ("prefix = 24", "prefix = '/24'"),
            ("interface = \"card0\"", "interface = 'card0 '"),
            ("path = \"window\"", "path = ' window'"),
            ("address = \"10.77.0.2:7000\"", "address = '10.77.0.2:7000 '"),
        ] {
            assert!(DEFAULT.contains(right));
            let file = RigFile::parse(DEFAULT.replace(right, typed).as_bytes());
            assert_eq!(file.unwrap().describe(), plain, "{typed}");
        }
    }

    /// Every later release must read this text as it stands.
    #[test]
    fn a_file_of_the_first_version_is_read() {
        let least = "board = { flash = 'f', read = 'r', reset = 's' }\n\
                     [ethernet]\naddress = '10.0.0.2:7'\nprefix = 8\ninterface = 'eth1'\n";
        let RigFile { board, ethernet, window, seconds, .. } =
            RigFile::parse(least.as_bytes()).unwrap();
        let ethernet = ethernet.unwrap();
        assert_eq!(
            (board.target, board.images),
            (risc_v(), vec!["offload".into(), "agent".into()])
        );
        assert_eq!([board.setup, board.flash, board.read, board.reset], ["", "f", "r", "s"]);
        assert_eq!((ethernet.address.port(), ethernet.prefix, ethernet.isolate), (7, 8, false));
        assert_eq!([seconds.boot, seconds.test, seconds.liveness].map(u16::from), [60, 120, 4]);
        assert!(window.is_none());

        let most = least.replace("{ ", "{ setup = 'u', ");
        let most = format!(
            "version = 1\n{most}isolate = true\n[window]\npath = 'w'\n\
             [seconds]\nboot = 1\ntest = 2\nliveness = 3"
        );
        let RigFile { board, ethernet, window, seconds, .. } =
            RigFile::parse(most.as_bytes()).unwrap();
        let ethernet = ethernet.unwrap();
        assert_eq!([board.setup, ethernet.interface, window.unwrap().path], ["u", "eth1", "w"]);
        assert_eq!([seconds.boot, seconds.test, seconds.liveness].map(u16::from), [1, 2, 3]);
        assert!(ethernet.isolate);
    }

    #[test]
    fn a_rig_has_any_number_of_cards_and_one_way_to_them_at_least() {
        let (arm, alone) = (
            include_str!("../../rigs/qemu-versal.toml"),
            include_str!("../../rigs/qemu-virt-window.toml"),
        );
        let cards =
            |text: &str| RigFile::parse(text.as_bytes()).map(|it| format!("{:?}", it.cards()));
        assert_eq!(cards(arm).unwrap(), "[10.77.0.2:7000, 10.77.0.20:7000]");
        assert_eq!(cards(&format!("{alone}address = '10.0.0.9:1'")).unwrap(), "[10.0.0.9:1]");
        for (text, cause) in [
            (alone.replace("[window]", "[hosted]"), "needs `[ethernet]` or `[window]`"),
            (arm.replace("0.20:7000", "0.2:7001"), "the same IP address"),
            (arm.replace("[hosted]\npath", "# "), "needs `[hosted]`"),
            (arm.replace("\"hosted\",", "\"hostd\","), "line 8"),
        ] {
            let error = cards(&text).unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }

    #[test]
    fn a_later_version_is_named_rather_than_its_new_keys() {
        let error = RigFile::parse(b"novelty = 1\nversion = 2").unwrap_err().to_string();
        assert!(error.starts_with("line 2, `version = 2`: this release reads"), "{error}");
    }

    #[test]
    fn a_mistake_is_named_by_its_line_and_key() {
        for (right, wrong) in [
            ("isolate = true", "isolat = true"),
            ("isolate = true", "isolate = yes"),
            ("prefix = 24", "prefix = 33"),
            ("version = 1", "version = 0"),
            ("interface = \"card0\"", "interface = \"\""),
            ("address = \"10.77.0.2:7000\"", "address = \"10.77.0.2:0\""),
            ("test = 120", "test = 0"),
            ("test = 120", "test = '1 2'"),
            ("liveness = 4", "liveness = '1500ms'"),
            ("address = \"10.77.0.2:7000\"", "address = \"10.77.0.2\""),
        ] {
            let line = 1 + DEFAULT.lines().position(|line| line == right).unwrap();
            let error = RigFile::parse(DEFAULT.replace(right, wrong).as_bytes()).unwrap_err();
            assert!(error.to_string().starts_with(&format!("line {line}, `{wrong}`: ")), "{error}");
        }
        let error = RigFile::parse(DEFAULT.replace("reset =", "# ").as_bytes()).unwrap_err();
        assert_eq!(error.to_string(), "line 5, `[board]`: missing field `reset`");
    }
}
