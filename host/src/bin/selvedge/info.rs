//! `selvedge info`: what this process could use here, found by trying it.

use selvedge::{Config, Endpoint, TransportKind};
use selvedge_linux::net::Role;
use selvedge_linux::os::Resource;
use selvedge_linux::shm::{Shm, cross_memory_status};
use selvedge_verbs::Verbs;
use serde::Serialize;

use crate::cli::Info;
use crate::{Result, say};

#[derive(Serialize)]
struct Report {
    version: &'static str,
    transports: Vec<Feature>,
    networks: Vec<Network>,
    cross_memory: Feature,
    copy_routine: &'static str,
    settings: Vec<Setting>,
    process_limits: Vec<ProcessLimit>,
}

#[derive(Serialize)]
struct Feature {
    name: &'static str,
    enabled: bool,
    available: bool,
    reason: Option<String>,
}

/// An address that an endpoint offers, or the RDMA device.
#[derive(Serialize)]
struct Network {
    name: String,
    address: Option<String>,
    trusted: bool,
}

impl Network {
    fn all(config: &Config) -> Vec<Self> {
        let Config { network, verbs, timeouts, .. } = config;
        let offered = network.interfaces.offered().unwrap_or_default().into_iter().map(|it| {
            let trusted = network.trusted.covers(&it.name, it.ip, it.ip);
            Self { name: it.name, address: Some(it.ip.to_string()), trusted }
        });
        let device = Verbs::open(verbs, Role::Verbs, network.clone(), *timeouts).ok();
        let device = device.map(|it| Self {
            name: it.device().name().into(),
            address: None,
            trusted: it.is_trusted(),
        });
        offered.chain(device).collect()
    }
}

#[derive(Serialize)]
struct Setting {
    name: &'static str,
    variable: String,
    value: String,
    help: &'static str,
}

#[derive(Serialize)]
struct ProcessLimit {
    name: &'static str,
    command: &'static str,
    /// `None` for no limit.
    value: Option<u64>,
}

pub fn run(args: &Info) -> Result {
    let report = Report::gather(Config::from_env()?);
    if args.json { say(serde_json::to_string(&report)?) } else { report.print() }
}

impl Feature {
    fn new(name: &'static str, enabled: bool, reason: Option<String>) -> Self {
        Self { name, enabled, available: reason.is_none(), reason }
    }

    fn state(&self) -> String {
        match &self.reason {
            Some(reason) => format!("unavailable: {reason}"),
            None if self.enabled => "available".into(),
            None => "available, but not in SELVEDGE_TRANSPORTS".into(),
        }
    }
}

impl Report {
    fn gather(mut config: Config) -> Self {
        let mut limits = config.limits;
        let mut transports = Vec::new();
        for &kind in TransportKind::ALL {
            let mut alone = config.clone();
            alone.transports = vec![kind];
            let opened = Endpoint::with_config(&alone).map(|endpoint| limits = *endpoint.limits());
            let reason = opened.err().map(|error| error.to_string());
            transports.push(Feature::new(kind.name(), config.transports.contains(&kind), reason));
        }
        // What a domain really gets, which is less than was asked for under `ulimit -v`.
        config.limits = limits;

        let settings = Config::settings().iter().map(|setting| Setting {
            name: setting.name,
            variable: format!("SELVEDGE_{}", setting.name.to_uppercase()),
            value: setting.value(&config),
            help: setting.help,
        });
        let process_limits = [
            ("open files", "ulimit -n", Resource::Descriptors),
            ("address space, bytes", "ulimit -v", Resource::AddressSpace),
            ("locked memory, bytes", "ulimit -l", Resource::LockedMemory),
        ]
        .map(|(name, command, resource)| ProcessLimit {
            name,
            command,
            value: resource.limit(),
        });
        let refusal = cross_memory_status(&config.shm).err();
        Self {
            version: env!("CARGO_PKG_VERSION"),
            transports,
            networks: Network::all(&config),
            cross_memory: Feature::new("cross-memory attach", config.shm.cross_memory, refusal),
            copy_routine: Shm::copy_routine(),
            settings: settings.collect(),
            process_limits: process_limits.into(),
        }
    }

    fn print(&self) -> Result {
        say(format_args!("Selvedge {}\n\nTransports", self.version))?;
        for transport in &self.transports {
            say(format_args!("  {:<26} {}", transport.name, transport.state()))?;
        }
        say("\nNetworks")?;
        for Network { name, address, trusted } in &self.networks {
            let name = format!("{name} {}", address.as_deref().unwrap_or("(RDMA)"));
            let how =
                if *trusted { "in the clear, where the peer trusts it too" } else { "encrypted" };
            say(format_args!("  {name:<26} {how}"))?;
        }
        say("\nShared memory")?;
        say(format_args!("  {:<26} {}", self.cross_memory.name, self.cross_memory.state()))?;
        say(format_args!("  {:<26} {}", "copy routine", self.copy_routine))?;
        say("\nSettings and limits")?;
        for Setting { variable, value, help, .. } in &self.settings {
            let value = if value.is_empty() { "-" } else { value };
            say(format_args!("  {variable:<26} {value:<10} {help}"))?;
        }
        say("\nThis process")?;
        for ProcessLimit { name, command, value } in &self.process_limits {
            let value = value.map_or("unlimited".into(), |value| value.to_string());
            say(format_args!("  {name:<26} {value:<10} {command}"))?;
        }
        Ok(())
    }
}
