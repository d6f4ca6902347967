//! The table of settings: how each is read, shown and explained.

use selvedge_core::link::handshake::JobKey;

use super::{Config, keys, values};
use crate::{Error, ErrorKind, Limits, Result, units};

/// One setting.
#[derive(Debug)]
pub struct Setting {
    /// Its name in lower case. Its variable is `SELVEDGE_` and this in capitals.
    pub name: &'static str,
    /// What it does, in a line.
    pub help: &'static str,
    read: fn(&mut Config, &str) -> Result<(), String>,
    show: fn(&Config) -> String,
}

impl Setting {
    /// Its value in `config`, as text. A secret is not shown.
    pub fn value(&self, config: &Config) -> String {
        (self.show)(config)
    }

    pub(super) fn variable(&self, prefix: &str) -> String {
        format!("{prefix}{}", self.name.to_uppercase())
    }

    pub(super) fn apply(&self, config: &mut Config, variable: &str, text: &str) -> Result<()> {
        (self.read)(config, values::unquoted(text)).map_err(|reason| {
            let shown = if self.name == "key" || keys::holds_generated(text) {
                "(set)"
            } else {
                text.trim_start_matches('\u{feff}').trim()
            };
            Error::new(ErrorKind::BadSetting, format_args!("{variable}={shown}: {reason}"))
        })?;
        config.given.insert(self.name);
        Ok(())
    }
}

macro_rules! setting {
    ($name:expr, $($field:ident).+, $read:expr, $show:expr, $help:literal) => {
        Setting {
            name: $name,
            help: $help,
            read: |config, text| {
                let read: fn(&str) -> Result<_, String> = $read;
                read(text).map(|value| config.$($field).+ = value)
            },
            show: |config| $show(&config.$($field).+),
        }
    };
}

macro_rules! time {
    ($name:literal, $($field:ident).+, $read:expr, $help:literal) => {
        setting!($name, $($field).+, $read, |time| format!("{time:?}"), $help)
    };
}

macro_rules! queried {
    ($name:literal, $field:ident, $read:expr, $help:literal) => {
        setting!(
            $name,
            verbs.choice.$field,
            |text| values::automatic(text, $read),
            values::show_automatic,
            $help
        )
    };
}

macro_rules! limit {
    ($field:ident, $least:literal..=$most:expr, $help:literal) => {
        setting!(
            stringify!($field),
            limits.$field,
            |text| values::count(text, $least, $most),
            ToString::to_string,
            $help
        )
    };
}

const MANY: u64 = 1 << 28;

pub(super) const ALL: &[Setting] = &[
    setting!(
        "transports",
        transports,
        values::transports,
        values::show_list,
        "The transports to use, the most preferred first"
    ),
    setting!(
        "iface",
        network.interfaces,
        values::parsed,
        ToString::to_string,
        "The interfaces or subnets that sockets may use, and those that they may not"
    ),
    setting!(
        "ports",
        network.ports,
        values::parsed,
        ToString::to_string,
        "The range of ports that listeners may use, as LOW-HIGH"
    ),
    setting!(
        "key",
        key,
        keys::from_text,
        |key: &Option<JobKey>| key.map_or("", |_| "(set)").to_string(),
        "The job key: a secret that every peer must have too"
    ),
    Setting {
        name: "key_file",
        help: "A file that holds the job key, as `selvedge keygen` writes it",
        read: |config, text| {
            let path = keys::file_named(text)?;
            config.key = path.as_deref().map(keys::from_file).transpose()?.or(config.key);
            config.key_file = path;
            Ok(())
        },
        show: |config| values::show_path(&config.key_file),
    },
    setting!(
        "trusted",
        network.trusted,
        values::trusted,
        ToString::to_string,
        "The interfaces, RDMA devices or subnets on which traffic may go unencrypted"
    ),
    time!(
        "connect_timeout",
        timeouts.connect,
        units::time,
        "How long a well-known address that nobody holds is retried"
    ),
    time!(
        "peer_timeout",
        timeouts.peer,
        values::silence,
        "How long a host may be silent before its peers are lost"
    ),
    time!(
        "linger",
        timeouts.linger,
        values::wait,
        "How long closing waits for accepted messages to leave"
    ),
    time!("spin", spin, values::spin, "How long a blocking call polls before it sleeps"),
    setting!(
        "log",
        log,
        |text| values::automatic(text, values::level),
        |level| values::show_automatic(level).to_lowercase(),
        "What to log to standard error: off, error, warn, info or debug"
    ),
    setting!(
        "dump_after",
        dump_after,
        values::time_or_off,
        |time: &Option<_>| time.map_or("off".into(), |time| format!("{time:?}")),
        "List the pending operations on standard error when none has begun or ended for this long"
    ),
    setting!(
        "progress_thread",
        progress_thread,
        values::switch,
        |&on| if on { "on" } else { "off" }.to_string(),
        "Whether a thread makes progress while the program makes no calls"
    ),
    setting!(
        "cross_memory",
        shm.cross_memory,
        values::switch,
        |&on| if on { "on" } else { "off" }.to_string(),
        "Whether to copy straight between processes where the kernel allows it"
    ),
    setting!(
        "shm_folder",
        shm.folder,
        values::path,
        values::show_path,
        "A folder for shared memory's sockets, for containers that share a volume"
    ),
    queried!("verbs_device", device, values::parsed, "The RDMA device, such as mlx5_0"),
    queried!("verbs_port", port, |text| values::byte(text, 1, 255), "The device's port"),
    queried!(
        "verbs_gid_index",
        gid_index,
        |text| values::byte(text, 0, 255),
        "The index in the port's GID table"
    ),
    queried!(
        "verbs_mtu",
        mtu,
        |text| values::count(text, 256, 4096),
        "The largest RDMA packet, in bytes"
    ),
    setting!(
        "verbs_service_level",
        verbs.choice.service_level,
        |text| values::byte(text, 0, 15),
        u8::to_string,
        "The InfiniBand service level"
    ),
    setting!(
        "verbs_traffic_class",
        verbs.choice.traffic_class,
        |text| values::byte(text, 0, 255),
        u8::to_string,
        "The traffic class of RoCE packets"
    ),
    setting!(
        "verbs_receive_depth",
        verbs.receive_depth,
        |text| values::count(text, 1, 1 << 20),
        usize::to_string,
        "Buffers of 8.25 KiB in the shared receive queue"
    ),
    setting!(
        "window",
        window,
        values::path,
        values::show_path,
        "The file that is a card's PCIe window, for the transport `window`"
    ),
    setting!(
        "card",
        card,
        values::path,
        values::show_path,
        "The folder of the emulated card that hosted endpoints live on"
    ),
    limit!(sends, 1..=MANY, "Sends and accesses under way"),
    limit!(receives, 1..=MANY, "Posted receives"),
    limit!(unexpected, 0..=MANY, "Unexpected messages, in the pool that peers share"),
    limit!(
        unexpected_bytes,
        0..=Limits::MAX_UNEXPECTED_BYTES,
        "Bytes of unexpected messages, in that pool"
    ),
    limit!(accesses, 0..=MANY, "Peers' accesses being served, in that pool"),
    limit!(peers, 1..=MANY, "Entries of address tables"),
    limit!(connections, 1..=1 << 20, "Connected peers"),
    limit!(objects, 1..=1 << 14, "Endpoints, address tables and queues, each"),
    limit!(counters, 0..=MANY, "Counters"),
    limit!(regions, 0..=MANY, "Memory regions"),
    limit!(triggers, 0..=MANY, "Queued triggers"),
    limit!(deadlines, 0..=MANY, "Operations with a deadline"),
    limit!(lists, 1..=MANY, "Operations and regions with several buffers or ranges"),
    limit!(pieces, 1..=MANY, "Buffers, and remote ranges, in all lists of more than eight"),
    limit!(injects, 1..=MANY, "Injects that wait, copied aside"),
    limit!(inject_bytes, 16..=1 << 20, "The longest inject"),
];
