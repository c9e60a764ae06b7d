//! The machine as one JSON object.

use std::io::{self, Write};

use jumar::topology::{Dims, Link, Protocols, Switch, Topology};
use serde_json::{Value, json};

use super::{View, address_text, position};

pub fn write(view: &View, out: &mut dyn Write) -> io::Result<()> {
    let (places, servers) = (view.placement.places(), view.placement.servers());
    let topology = view.topology;
    let digest = topology.map(|t| format!("{:016x}", t.digest()));
    write!(out, "{{\n  \"format_version\": 1")?;
    for (key, value) in [
        ("chip", json!(view.chip.name())),
        ("ranks", json!(places.len())),
        ("dims", json!(view.dims.as_ref().map(Dims::sizes))),
        ("servers", json!(servers.len())),
        ("super_pods", json!(view.placement.super_pods())),
        ("links_known", json!(topology.is_some())),
        ("complete", json!(topology.map(Topology::is_complete))),
        ("digest", json!(digest)),
    ] {
        write!(out, ",\n  \"{key}\": {value}")?;
    }
    let places = places.iter().enumerate().map(|(rank, place)| {
        json!({
            "rank": rank,
            "server": place.server,
            "server_id": servers[place.server as usize].id,
            "super_pod": place.super_pod,
            "device_id": place.device_id,
            "shape": topology.map(|t| t.shape(rank).name()),
        })
    });
    list(out, "places", Some(places))?;
    list(out, "links", topology.map(|t| t.direct_links().map(link)))?;
    let switches = topology.map(|t| t.switches().into_iter().map(switch));
    list(out, "switches", switches)?;
    let omissions = topology.map(|t| t.omissions().map(Value::from));
    list(out, "omissions", omissions)?;
    writeln!(out, "\n}}")
}

/// Writes an item a line as it is made, so that a large machine is never held as JSON.
fn list(
    out: &mut dyn Write,
    key: &str,
    items: Option<impl Iterator<Item = Value>>,
) -> io::Result<()> {
    write!(out, ",\n  \"{key}\": ")?;
    let Some(items) = items else {
        return write!(out, "null");
    };
    write!(out, "[")?;
    let mut separator = "";
    for item in items {
        write!(out, "{separator}\n    {item}")?;
        separator = ",";
    }
    write!(out, "{}]", if separator.is_empty() { "" } else { "\n  " })
}

fn names(protocols: Protocols) -> Vec<&'static str> {
    protocols.iter().map(|protocol| protocol.name()).collect()
}

fn link((a, b, link): (usize, usize, Link)) -> Value {
    json!({
        "ranks": [a, b],
        "kind": link.kind.name(),
        "layer": link.layer,
        "instance": link.instance,
        "protocols": names(link.protocols),
        "ports": link.ports,
        "position": position(link.on_host),
        "addresses": ([link.local, link.remote].map(|end| address_text(end, link.protocols))),
        "port_names": [link.local_ports, link.remote_ports],
    })
}

fn switch(switch: Switch) -> Value {
    let members = switch.members.iter();
    let (ranks, addresses): (Vec<_>, Vec<_>) = members
        .map(|&(rank, address)| (rank, address_text(address, switch.protocols)))
        .unzip();
    json!({
        "layer": switch.layer,
        "plane": switch.plane,
        "protocols": names(switch.protocols),
        "ports": switch.ports,
        "position": position(switch.on_host),
        "ranks": ranks,
        "addresses": addresses,
    })
}
