//! The suite on an RDMA device: the one that `SELVEDGE_VERBS_DEVICE` names, or else the first.

use std::process::ExitCode;

use selvedge::TransportKind::Verbs;
use selvedge::{Config, Trusted};
use selvedge_conformance::{Configuration, loopback_port};

fn sealed(config: &mut Config) {
    config.transports = vec![Verbs];
    config.verbs.choice.device = std::env::var("SELVEDGE_VERBS_DEVICE").ok();
}

fn trusted(config: &mut Config) {
    sealed(config);
    config.network.trusted = Trusted::all();
}

fn main() -> ExitCode {
    let mut all = vec![
        Configuration::new("verbs", |config, _| trusted(config)),
        Configuration::new("verbs-shareable", |config, _| trusted(config)),
        Configuration::new("verbs-sealed", |config, _| sealed(config)),
    ];
    for (nth, configuration) in all.iter_mut().enumerate() {
        configuration.well_known = loopback_port;
        // The default receive queue, and the first send buffers.
        configuration.pinned = (256 + 128) * 8448;
        (configuration.heavy, configuration.shareable_buffers) = (nth == 0, nth == 1);
        configuration.leases = nth < 2;
    }
    selvedge_conformance::run(all)
}
