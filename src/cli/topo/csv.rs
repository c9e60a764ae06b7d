//! The machine as CSV: a row a rank, then a row a direct link, then a row a member of a switch.

use std::io::{self, Write};

use jumar::topology::LinkKind;

use super::{View, address_text, position};

const HEADER: &str = "record,rank,server,server_id,super_pod,device_id,\
                      layer,protocols,ports,position,address,peer,peer_address,switch,plane";

pub fn write(view: &View, out: &mut dyn Write) -> io::Result<()> {
    let (places, servers) = (view.placement.places(), view.placement.servers());
    let rank_cells = |rank: usize| {
        let place = places[rank];
        let id = text_cell(&servers[place.server as usize].id);
        let (server, pod, device) = (place.server, place.super_pod, place.device_id);
        format!("{rank},{server},{id},{pod},{device}")
    };
    writeln!(out, "{HEADER}")?;
    for rank in 0..places.len() {
        writeln!(out, "rank,{},,,,,,,,,", rank_cells(rank))?;
    }
    let Some(topology) = view.topology else {
        return Ok(());
    };
    for (a, b, link) in topology.direct_links() {
        writeln!(
            out,
            "{},{},{},{},{},{},{},{b},{},,",
            link.kind.name(),
            rank_cells(a),
            link.layer,
            link.protocols,
            link.ports,
            position(link.on_host),
            address_text(link.local, link.protocols),
            address_text(link.remote, link.protocols),
        )?;
    }
    for (index, switch) in topology.switches().iter().enumerate() {
        let plane = text_cell(switch.plane.as_deref().unwrap_or_default());
        for &(rank, address) in &switch.members {
            writeln!(
                out,
                "{},{},{},{},{},{},{},,,{index},{plane}",
                LinkKind::Switched.name(),
                rank_cells(rank),
                switch.layer,
                switch.protocols,
                switch.ports,
                position(switch.on_host),
                address_text(address, switch.protocols),
            )?;
        }
    }
    Ok(())
}

/// A user's text as a cell that neither a spreadsheet nor a terminal acts on.
fn text_cell(text: &str) -> String {
    let is_formula = text.trim_start().starts_with(['=', '+', '-', '@']);
    let mut cell = String::from(if is_formula { "'" } else { "" });
    for char in text.chars() {
        match char {
            '"' => cell.push_str("\"\""),
            _ if char.is_control() => cell.extend(char.escape_debug()),
            _ => cell.push(char),
        }
    }
    // Some locales split cells at semicolons.
    if cell.contains([',', ';', '"']) {
        return format!("\"{cell}\"");
    }
    cell
}
