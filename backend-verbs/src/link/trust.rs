//! Whether the user trusts the fabric that a device's port is on.

use std::fs;
use std::net::{IpAddr, Ipv6Addr};

use selvedge_linux::net::{Interfaces, Trusted};

use crate::ibv::Device;

/// Whether `trusted` names the device, or the port's network interface by its name or its subnet.
/// The TCP connection that sets a link up may take another network, and has no say.
pub(super) fn covers(trusted: &Trusted, device: &Device) -> bool {
    let port = device.port();
    let gid = Ipv6Addr::from(port.gid).to_canonical();
    let is_the_ports = |name: &str, ip: IpAddr| match port.ethernet {
        true => ip == gid,
        false => {
            let file =
                format!("/sys/class/infiniband/{}/device/net/{name}/dev_port", device.name());
            fs::read_to_string(file).is_ok_and(|it| it.trim().parse() == Ok(port.number - 1))
        }
    };
    *trusted != Trusted::default()
        && Interfaces::default().offered().is_ok_and(|interfaces| {
            let own = interfaces.iter().filter(|it| is_the_ports(&it.name, it.ip));
            let aliases = own.map(|it| (&*it.name, it.ip)).chain([(device.name(), gid)]);
            trusted.covers_one(&Vec::from_iter(aliases))
        })
}
