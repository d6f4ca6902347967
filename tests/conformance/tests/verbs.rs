//! The suite on an RDMA device: the one that `SELVEDGE_VERBS_DEVICE` names, or else the first.

use std::process::ExitCode;

use selvedge::TransportKind::Verbs;
use selvedge_conformance::{Configuration, loopback_port};

fn main() -> ExitCode {
    let on_device = |name, shareable_buffers| {
        let mut configuration = Configuration::new(name, |config, _| {
            config.transports = vec![Verbs];
            config.verbs.choice.device = std::env::var("SELVEDGE_VERBS_DEVICE").ok();
        });
        configuration.well_known = loopback_port;
        configuration.slowness = 3;
        configuration.shareable_buffers = shareable_buffers;
        // Long enough to be registered for one transfer, and short enough for an emulator.
        configuration.large = 512 << 10;
        configuration
    };
    selvedge_conformance::run(vec![on_device("verbs", false), on_device("verbs-shareable", true)])
}
