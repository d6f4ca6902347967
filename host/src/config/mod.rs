//! Settings. Each is a field here, a name for [`Config::set`], and a `SELVEDGE_*` variable.

mod keys;
mod names;
mod settings;
mod values;

use std::collections::BTreeSet;
use std::time::Duration;

use log::LevelFilter;
use selvedge_core::link::handshake::JobKey;
use selvedge_linux::{net, shm};
pub use settings::Setting;
pub use values::TransportKind;

use crate::{Error, ErrorKind, Limits, Result, Timeouts};

const PREFIX: &str = "SELVEDGE_";

/// How a domain is set up.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Config {
    /// The transports to use, the most preferred first.
    pub transports: Vec<TransportKind>,
    /// How much the domain can hold. Large pools shrink to fit `ulimit -v` and `-d`, unless they
    /// differ from their defaults or have been [`set`](Self::set).
    pub limits: Limits,
    /// How long to wait for peers.
    pub timeouts: Timeouts,
    /// How long a blocking call polls before it sleeps.
    pub spin: Duration,
    /// Whether a thread of the library's makes progress while the program makes no calls.
    pub progress_thread: bool,
    /// The least severe messages to write to standard error; see [`start_log`](Self::start_log).
    pub log: Option<LevelFilter>,
    /// Write the [dump](crate::Domain::dump) to standard error when operations are pending and
    /// none has begun or ended for this long.
    pub dump_after: Option<Duration>,
    /// A secret that every peer must have too. It admits other users and hosts to a well-known
    /// name or port, and is needed beside an exact address.
    pub key: Option<JobKey>,
    /// The file that it was read from.
    pub(crate) key_file: Option<std::path::PathBuf>,
    /// Shared memory.
    pub shm: shm::Settings,
    /// The interfaces and ports that sockets use, and the networks that are trusted.
    pub network: net::Settings,
    /// The file that is a card's PCIe window.
    pub window: Option<std::path::PathBuf>,
    /// The folder of the emulated card that [hosted](crate::hosted) endpoints live on.
    pub card: Option<std::path::PathBuf>,
    /// The RDMA device and its receive queue.
    pub verbs: selvedge_verbs::Settings,
    /// The settings that have been given a value, which may be their default.
    pub(crate) given: BTreeSet<&'static str>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            transports: vec![TransportKind::Shm, TransportKind::Verbs, TransportKind::Tcp],
            limits: Limits::HOST,
            timeouts: Timeouts::default(),
            spin: Duration::from_micros(200),
            progress_thread: true,
            log: None,
            dump_after: None,
            key: None,
            key_file: None,
            shm: shm::Settings::default(),
            network: net::Settings::default(),
            window: None,
            card: None,
            verbs: selvedge_verbs::Settings::default(),
            given: BTreeSet::new(),
        }
    }
}

impl Config {
    /// The defaults, changed by every `SELVEDGE_*` variable that is set and not empty. One that is
    /// no setting's is reported, once.
    pub fn from_env() -> Result<Self> {
        let mut config = Self::default();
        config.read_env(PREFIX)?;
        Ok(config)
    }

    /// Applies the variables named `prefix` and then a setting's name in capitals.
    pub fn read_env(&mut self, prefix: &str) -> Result<()> {
        let mut keys = Vec::new();
        for setting in Self::settings() {
            let variable = setting.variable(prefix);
            if let Some(value) = std::env::var_os(&variable).filter(|value| !value.is_empty()) {
                setting.apply(self, &variable, &value.to_string_lossy())?;
                keys.extend(self.key.filter(|_| setting.name.starts_with("key")));
            }
        }
        if keys.first() != keys.last() {
            let why =
                format_args!("{prefix}KEY and {prefix}KEY_FILE give different keys: unset one");
            return Err(Error::new(ErrorKind::BadSetting, why));
        }
        if self.log != Some(LevelFilter::Off) {
            names::report_unknown(prefix);
        }
        Ok(())
    }

    /// Changes one setting, by its name or its variable's. Letter case and spaces do not matter.
    pub fn set(&mut self, name: &str, value: &str) -> Result<()> {
        let upper = name.trim().to_uppercase().replace([' ', '-'], "_");
        let short = upper.trim_start_matches("FI_").trim_start_matches(PREFIX);
        let setting = names::nearest(short);
        if !setting.name.eq_ignore_ascii_case(short) {
            return Err(Error::new(
                ErrorKind::BadSetting,
                format_args!(
                    "there is no setting `{name}`: the nearest is `{}`, and `selvedge info` lists \
                     them all",
                    setting.name
                ),
            ));
        }
        setting.apply(self, &setting.variable(PREFIX), value)
    }

    /// As [`set`](Self::set), for chaining.
    pub fn with(mut self, name: &str, value: &str) -> Result<Self> {
        self.set(name, value)?;
        Ok(self)
    }

    /// Starts the process's log on standard error, if [`log`](Self::log) is set and the program
    /// has installed no logger of its own. Opening a domain does this too.
    pub fn start_log(&self) {
        self.log.inspect(|&level| crate::inspect::start_log(level));
    }

    /// Every setting.
    pub fn settings() -> &'static [Setting] {
        settings::ALL
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_read_however_they_are_spelled() {
        for text in ["65536", "64k", " 64 KiB ", "64KB", "65_536", "\"64K\"\r\n"] {
            let config = Config::default().with("Selvedge_Inject_Bytes", text).unwrap();
            assert_eq!(config.limits.inject_bytes, 65536, "{text}");
        }
        for text in ["1.5", "1500ms", "1.5 S", "0.025 min"] {
            let config = Config::default().with("connect_timeout", text).unwrap();
            assert_eq!(config.timeouts.connect, Duration::from_millis(1500), "{text}");
        }
        let config = Config::default().with("transports", "UDP, shm;udp").unwrap();
        assert_eq!(config.transports, [TransportKind::Udp, TransportKind::Shm]);
        assert!(!config.with("cross_memory", " Off").unwrap().shm.cross_memory);
    }

    #[test]
    fn a_bad_value_is_refused_by_name() {
        let cases = [
            ("sends", "-1"),
            ("sends", "4G"),
            ("sends", "0"),
            ("spin", "soon"),
            ("log", "loud"),
            ("dump_after", "-1"),
            ("transports", "pigeon"),
            ("transports", ","),
            ("cross_memory", "maybe"),
            ("verbs_gid_index", "256"),
            ("verbs_receive_depth", "0"),
        ];
        for (name, value) in cases {
            let error = Config::default().set(name, value).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::BadSetting);
            assert!(
                error.to_string().starts_with(&format!("SELVEDGE_{}={value}", name.to_uppercase())),
                "{error}"
            );
        }
        assert!(Config::default().set("speed", "1").unwrap_err().to_string().contains("`speed`"));
    }

    #[test]
    fn every_shown_default_can_be_set_again() {
        let mut config = Config::default();
        for setting in Config::settings() {
            let shown = setting.value(&config);
            config.set(setting.name, &shown).unwrap();
            assert_eq!(setting.value(&config), shown, "{}", setting.name);
        }
    }
}
