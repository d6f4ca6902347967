//! The suite on an RDMA device: the one that `SELVEDGE_VERBS_DEVICE` names, or else the first.

use std::process::ExitCode;

use selvedge::TransportKind::Verbs;
use selvedge_conformance::{Configuration, loopback_port};

fn main() -> ExitCode {
    let on_device = |name, shareable_buffers: bool| {
        let mut configuration = Configuration::new(name, |config, _| {
            config.transports = vec![Verbs];
            config.verbs.choice.device = std::env::var("SELVEDGE_VERBS_DEVICE").ok();
        });
        configuration.well_known = loopback_port;
        // The default receive queue, and the first send buffers.
        configuration.pinned = (256 + 128) * 8448;
        (configuration.shareable_buffers, configuration.heavy) =
            (shareable_buffers, !shareable_buffers);
        configuration
    };
    selvedge_conformance::run(vec![on_device("verbs", false), on_device("verbs-shareable", true)])
}
