//! TCP and UDP between network namespaces, which the tests make and which vanish with them.

use std::process::Command;

use anyhow::Result;

use crate::support::{
    BUILD_LIMIT, Run, Tools, Unavailable, cargo, require_namespaces, run_tests, seconds,
};

pub fn run(tools: &Tools) -> Result<()> {
    require_namespaces("make the network namespaces that stand in for hosts")?;
    tools.debian(&["iproute2", "nftables"], "join and part network namespaces")?;
    // The kernel may lack these parts.
    let trial = "ip link add name one type veth peer name other && nft add table inet trial";
    Command::new("unshare").args(["--net", "sh", "-c", trial]).read(seconds(60)).map_err(
        |error| Unavailable(format!("needs a kernel with veth and nftables: {error:#}")),
    )?;
    // The tests mostly wait for timeouts, so many can share a core.
    let tests = "test --package selvedge-networks --features namespaces --test namespaces";
    run_tests(cargo(tests).args(["--", "--test-threads", "16"]), BUILD_LIMIT)
}
