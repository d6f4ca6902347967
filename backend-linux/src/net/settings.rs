//! The settings that say where socket transports listen, and their text forms.

use std::fmt;
use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::str::FromStr;

/// Where socket transports listen.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Settings {
    /// Which of the host's addresses an endpoint may use: `SELVEDGE_IFACE`.
    pub interfaces: Interfaces,
    /// Which ports it may listen on: `SELVEDGE_PORTS`.
    pub ports: Ports,
    /// Where traffic may go in the clear: `SELVEDGE_TRUSTED`.
    pub trusted: Trusted,
}

impl Settings {
    /// Settings that keep every listener on the loopback interface.
    pub fn loopback() -> Self {
        let wanted = vec![Pattern::Name("lo".into())];
        Self { interfaces: Interfaces { wanted, excluded: Vec::new() }, ..Self::default() }
    }
}

/// What is wrong with a setting. When its text is parsed, the caller adds the setting's name.
/// Inside an `io::Error` it is a setting that this host cannot meet, and names it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BadSetting(pub(crate) String);

impl fmt::Display for BadSetting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for BadSetting {}

/// A list of interface names (`eth0`, `ib*`), addresses and subnets (`10.1.0.0/16`), in order of
/// preference. An entry after `^` or `!` is excluded. The default, `auto`, is the empty list.
///
/// ```
/// let interfaces: selvedge_linux::net::Interfaces = "ib*, 10.1.0.0/16, ^ib1".parse().unwrap();
/// assert_eq!(interfaces.to_string(), "ib*,10.1.0.0/16,^ib1");
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Interfaces {
    pub(super) wanted: Vec<Pattern>,
    pub(super) excluded: Vec<Pattern>,
}

impl FromStr for Interfaces {
    type Err = BadSetting;

    fn from_str(text: &str) -> Result<Self, BadSetting> {
        let mut this = Self::default();
        for entry in text.split(',').map(str::trim) {
            match entry.strip_prefix(['^', '!']) {
                Some(excluded) => this.excluded.push(excluded.trim().parse()?),
                None if entry.is_empty() || entry.eq_ignore_ascii_case("auto") => {}
                None => this.wanted.push(entry.parse()?),
            }
        }
        Ok(this)
    }
}

impl fmt::Display for Interfaces {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let wanted = self.wanted.iter().map(Pattern::to_string);
        let entries: Vec<_> = wanted.chain(self.excluded.iter().map(|p| format!("^{p}"))).collect();
        if entries.is_empty() { f.write_str("auto") } else { f.write_str(&entries.join(",")) }
    }
}

/// The interfaces, RDMA devices and subnets on which traffic may go in the clear, written as
/// [`Interfaces`] are, or `all`. The default is `none`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Trusted(pub(super) Interfaces);

impl Trusted {
    /// Every network.
    pub fn all() -> Self {
        Self(Interfaces { wanted: vec![Pattern::Name("*".into())], excluded: Vec::new() })
    }
}

impl FromStr for Trusted {
    type Err = BadSetting;

    fn from_str(text: &str) -> Result<Self, BadSetting> {
        let is_any = |words: &[&str]| words.iter().any(|it| it.eq_ignore_ascii_case(text.trim()));
        if is_any(&["", "none", "off", "no", "false", "0"]) {
            return Ok(Self::default());
        }
        let vague = || {
            let why = "names no network: list interfaces or subnets, or say `all` or `none`";
            BadSetting(format!("`{text}` {why}"))
        };
        let is_switch = is_any(&["on", "yes", "true", "1"]);
        let mut list: Interfaces = if is_switch { Interfaces::default() } else { text.parse()? };
        let all = list.wanted.iter_mut().filter(|it| **it == Pattern::Name("all".into()));
        all.for_each(|pattern| *pattern = Pattern::Name("*".into()));
        if list.wanted.is_empty() || list.wanted.contains(&Pattern::Name("none".into())) {
            Err(vague())
        } else {
            Ok(Self(list))
        }
    }
}

impl fmt::Display for Trusted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if *self == Self::default() { f.write_str("none") } else { self.0.fmt(f) }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Pattern {
    /// In lower case. A final `*` stands for any ending.
    Name(String),
    Subnet(IpAddr, u32),
}

impl Pattern {
    pub(super) fn matches(&self, name: &str, ip: IpAddr) -> bool {
        match self {
            Self::Name(pattern) => match pattern.strip_suffix('*') {
                Some(start) => name.to_lowercase().starts_with(start),
                None => name.to_lowercase() == *pattern,
            },
            Self::Subnet(subnet, bits) => match (subnet, ip) {
                (IpAddr::V4(a), IpAddr::V4(b)) => {
                    (a.to_bits() ^ b.to_bits()).leading_zeros() >= *bits
                }
                (IpAddr::V6(a), IpAddr::V6(b)) => {
                    (a.to_bits() ^ b.to_bits()).leading_zeros() >= *bits
                }
                _ => false,
            },
        }
    }
}

impl FromStr for Pattern {
    type Err = BadSetting;

    fn from_str(text: &str) -> Result<Self, BadSetting> {
        let bad = |why: &str| Err(BadSetting(format!("`{text}` {why}")));
        let (start, bits) = text.split_once('/').map_or((text, None), |(a, b)| (a, Some(b)));
        if let Ok(ip) = start.trim().trim_matches(['[', ']']).parse::<IpAddr>() {
            let most = if ip.is_ipv4() { 32 } else { 128 };
            return match bits.map_or(Ok(most), |bits| bits.trim().parse()) {
                Ok(bits) if bits <= most => Ok(Self::Subnet(ip, bits)),
                _ => bad(&format!("needs a prefix length from 0 to {most}")),
            };
        }
        let name = text.strip_suffix('*').unwrap_or(text);
        if text.is_empty() {
            Err(BadSetting("an exclusion needs a name or a subnet, such as `^docker0`".into()))
        } else if bits.is_some()
            || text != "*" && name.chars().all(|c| c.is_ascii_digit() || c == '.')
        {
            bad("is not an address or a subnet such as `10.1.0.0/16`")
        } else if name.starts_with('-') {
            bad("is not an interface name: to leave one out, put `^` before it")
        } else if name.len() >= libc::IFNAMSIZ || name.contains([' ', '\t', ';', '*', '^', '!']) {
            bad("is not an interface name such as `eth0` or `ib*`; separate entries with commas")
        } else {
            Ok(Self::Name(text.to_lowercase()))
        }
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => f.write_str(name),
            Self::Subnet(ip, bits) => write!(f, "{ip}/{bits}"),
        }
    }
}

/// The ports that listeners may take: `LOW-HIGH`, one port, or `any`, the default.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Ports {
    /// Both are zero when the kernel chooses.
    low: u16,
    high: u16,
}

impl Ports {
    /// The ports from `low` to `high`, both included.
    pub fn new(low: u16, high: u16) -> Result<Self, BadSetting> {
        if low == 0 || low > high {
            let why = "is not a range of ports: it must start at 1 or above, with the lower first";
            return Err(BadSetting(format!("`{low}-{high}` {why}")));
        }
        Ok(Self { low, high })
    }

    /// The range, unless any port will do.
    pub fn range(self) -> Option<RangeInclusive<u16>> {
        (self.low != 0).then_some(self.low..=self.high)
    }
}

impl FromStr for Ports {
    type Err = BadSetting;

    fn from_str(text: &str) -> Result<Self, BadSetting> {
        let text = text.trim();
        if text.is_empty() || text.eq_ignore_ascii_case("any") {
            return Ok(Self::default());
        }
        let (low, high) = text.split_once(['-', ':']).unwrap_or((text, text));
        match (low.trim().parse(), high.trim().parse()) {
            (Ok(low), Ok(high)) => Self::new(low, high),
            _ => Err(BadSetting(format!(
                "`{text}` is not a range of ports up to 65535, such as `7000-7099`"
            ))),
        }
    }
}

impl fmt::Display for Ports {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.low == 0 { f.write_str("any") } else { write!(f, "{}-{}", self.low, self.high) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn case_and_spaces_do_not_matter() {
        let interfaces = |text: &str| text.parse::<Interfaces>().unwrap().to_string();
        assert_eq!(
            interfaces(" ! Docker0 , ETH*,10.0.0.0 / 8, [FD00::1],"),
            "eth*,10.0.0.0/8,fd00::1/128,^docker0"
        );
        assert_eq!([interfaces(""), interfaces(" Auto ")], ["auto", "auto"]);
        let ports = |text: &str| text.parse::<Ports>().unwrap().range();
        assert_eq!(ports(" 7000 - 7009\r\n"), Some(7000..=7009));
        assert_eq!([ports("80"), ports("ANY"), ports("")], [Some(80..=80), None, None]);
    }

    #[test]
    fn a_bad_value_is_quoted_in_its_error() {
        for text in ["10.0.0.0/33", "10.0.0/8", "10.0.0.256", "eth0 eth1", "e*h", "::/x"] {
            let error = format!("lo,{text}").parse::<Interfaces>().unwrap_err().to_string();
            assert!(error.contains(text), "{error}");
        }
        assert!("^".parse::<Interfaces>().is_err());
        for text in ["0-10", "9-8", "1-65536", "-5", "7000-", "http", "1-2-3"] {
            let error = text.parse::<Ports>().unwrap_err().to_string();
            assert!(error.contains(text), "{error}");
        }
    }
}
