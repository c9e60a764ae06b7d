//! The machine for people to read. Whatever its size, it takes a few screens at most.

use std::collections::BTreeMap;
use std::io::{self, Write};

use jumar::topology::{Link, Placement, Shape, Switch, Topology, id_ranges};

use super::{LINKS_UNKNOWN, View, position, shown};

const MAX_ROWS: usize = 16;
/// Up to a full mesh of 16, direct links are listed one by one.
const MAX_LISTED_LINKS: usize = 128;

pub fn write(view: &View, out: &mut dyn Write) -> io::Result<()> {
    let placement = view.placement;
    writeln!(out, "{}", view.headline())?;
    let reach = match view.topology.map(Topology::is_complete) {
        Some(true) => "every pair of ranks has a link",
        Some(false) => "some pairs of ranks have no link, and must relay",
        None => LINKS_UNKNOWN,
    };
    writeln!(out, "{reach}")?;
    if let Some(dims) = &view.dims {
        writeln!(out, "the logical shape is {dims}")?;
    }
    servers(placement, view.topology, out)?;
    if let Some(topology) = view.topology {
        direct_links(topology, out)?;
        switches(&topology.switches(), out)?;
        let omissions = topology.omissions().map(|text| [text]);
        section(out, ["left out"], first_rows(omissions))?;
    }
    Ok(())
}

fn servers(
    placement: &Placement,
    topology: Option<&Topology>,
    out: &mut dyn Write,
) -> io::Result<()> {
    let places = placement.places();
    let rows = placement
        .servers()
        .iter()
        .enumerate()
        .map(|(index, server)| {
            let devices = server.ranks.iter().map(|&r| places[r].device_id as usize);
            let first = server.ranks[0];
            [
                index.to_string(),
                shown(&server.id),
                places[first].super_pod.to_string(),
                id_ranges(&server.ranks),
                id_ranges(&devices.collect::<Vec<_>>()),
                topology.map_or("-".into(), |t| shape_text(&t.shape(first))),
            ]
        });
    let header = ["server", "id", "super pod", "ranks", "devices", "shape"];
    section(out, header, first_rows(rows))
}

fn shape_text(shape: &Shape) -> String {
    match shape {
        Shape::Mesh2D { x, y } => format!("{} ({} x {})", shape.name(), x.len(), y.len()),
        _ => shape.name().to_owned(),
    }
}

fn direct_links(topology: &Topology, out: &mut dyn Write) -> io::Result<()> {
    let traits = |link: &Link| {
        let (kind, at) = (link.kind.name().to_owned(), position(link.on_host).into());
        [kind, link.protocols.to_string(), link.ports.to_string(), at]
    };
    if topology.direct_links().nth(MAX_LISTED_LINKS).is_none() {
        let rows = topology.direct_links().map(|(a, b, link)| {
            let [kind, protocols, ports, at] = traits(&link);
            let ends = [link.local_ports, link.remote_ports].map(|ports| shown(&ports.join(" ")));
            let names = if ends[0].is_empty() {
                "-".into()
            } else {
                ends.join(" to ")
            };
            [kind, format!("{a} to {b}"), protocols, ports, at, names]
        });
        let header = [
            "link",
            "ranks",
            "protocols",
            "ports",
            "position",
            "port names",
        ];
        return section(out, header, rows.collect());
    }
    let mut counts = BTreeMap::<_, usize>::new();
    for (_, _, link) in topology.direct_links() {
        *counts.entry(traits(&link)).or_default() += 1;
    }
    let rows = counts.into_iter();
    let rows =
        rows.map(|([kind, protocols, ports, at], n)| [kind, n.to_string(), protocols, ports, at]);
    let header = ["link", "count", "protocols", "ports", "position"];
    section(out, header, first_rows(rows))
}

fn switches(switches: &[Switch], out: &mut dyn Write) -> io::Result<()> {
    let row = |switch: &Switch| {
        let mut ranks: Vec<_> = switch.members.iter().map(|&(rank, _)| rank).collect();
        ranks.dedup();
        [
            format!("layer {}", switch.layer),
            switch.plane.as_deref().map_or("-".into(), shown),
            switch.protocols.to_string(),
            switch.ports.to_string(),
            position(switch.on_host).into(),
            id_ranges(&ranks),
        ]
    };
    let layers = switches.chunk_by(|a, b| a.layer == b.layer);
    let rows = layers.flat_map(|layer| first_rows(layer.iter().map(row)));
    let header = ["switch", "plane", "protocols", "ports", "position", "ranks"];
    section(out, header, rows.collect())
}

/// The first rows, then one that counts the rest.
fn first_rows<const N: usize>(mut rows: impl Iterator<Item = [String; N]>) -> Vec<[String; N]> {
    let mut first: Vec<_> = rows.by_ref().take(MAX_ROWS).collect();
    let rest = rows.count();
    if rest > 0 {
        let mut last = [const { String::new() }; N];
        last[0] = format!("({rest} more)");
        first.push(last);
    }
    first
}

fn section<const N: usize>(
    out: &mut dyn Write,
    header: [&str; N],
    mut rows: Vec<[String; N]>,
) -> io::Result<()> {
    if rows.is_empty() {
        return Ok(());
    }
    rows.insert(0, header.map(str::to_owned));
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
    let widths: Vec<_> = (0..N).filter_map(width).collect();
    writeln!(out)?;
    for row in &rows {
        let cells = row.iter().zip(&widths);
        let cells: Vec<_> = cells
            .map(|(cell, &width)| format!("{cell:width$}"))
            .collect();
        writeln!(out, "{}", cells.join("  ").trim_end())?;
    }
    Ok(())
}
