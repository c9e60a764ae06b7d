//! The machine as an SVG picture.
//!
//! A server is a panel with rows of devices. A direct link is an arc. A switch is a labelled bar,
//! from which a trunk runs down to a rail under each row, and each member drops onto that rail.

mod bundles;
mod layout;
mod shapes;

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use anyhow::{Result, ensure};
use jumar::topology::{Link, Placement, Switch, Topology};
use svg::node::element::{Group, Title};
use svg::{Document, Node};

use super::{LINKS_UNKNOWN, View, counted, shown};
use bundles::{Bundle, bundles};
use layout::{
    BAR_HEIGHT, Hub, LINE_HEIGHT, Layout, MARGIN, PADDING, RADIUS, Spot, bow, text_width,
};
use shapes::{Rect, dot, stroke, text};

/// Beyond this, a viewer is slow and the picture tells no more than the table.
const MAX_RANKS: usize = 1024;
/// What 1024 ranks have in full meshes of 64.
const MAX_DIRECT_LINKS: usize = 32768;

const INK: &str = "#1f2933";
const LINK_COLOURS: &[&str] = &["#2166ac", "#1b9e77", "#6b7280", "#0e7490"];
const SWITCH_COLOURS: &[&str] = &["#c2570c", "#7e3fa8", "#c0265f", "#8a6d00", "#7c4a2d"];

pub fn save(view: &View, path: &Path) -> Result<()> {
    let is_svg = path
        .extension()
        .is_none_or(|it| it.eq_ignore_ascii_case("svg"));
    ensure!(
        is_svg,
        "the picture is SVG, so expected a name that ends in .svg"
    );
    let ranks = view.placement.places().len();
    ensure!(
        ranks <= MAX_RANKS,
        "a picture holds at most {MAX_RANKS} ranks, not {ranks}; \
         draw fewer, or leave --plot out for a summary"
    );
    let links = view.topology.into_iter().flat_map(Topology::direct_links);
    let links: Vec<_> = links.take(MAX_DIRECT_LINKS + 1).collect();
    ensure!(
        links.len() <= MAX_DIRECT_LINKS,
        "a picture holds at most {MAX_DIRECT_LINKS} direct links, and this machine has more"
    );
    Ok(std::fs::write(
        path,
        format!("{}\n", picture(view, &links)),
    )?)
}

fn switch_label(switch: &Switch) -> String {
    let ports = counted(switch.ports as usize, "port");
    let owner = if switch.on_host {
        "through the host"
    } else {
        "a device"
    };
    let plane = switch.plane.as_deref().map(shown);
    let plane = plane.map_or(String::new(), |plane| format!(", plane {plane}"));
    let (layer, protocols) = (switch.layer, switch.protocols);
    format!("layer {layer} switch: {protocols}, {ports} {owner}{plane}")
}

fn server_label(view: &View, server: usize) -> String {
    let server = &view.placement.servers()[server];
    let pod = view.placement.places()[server.ranks[0]].super_pod;
    match view.placement.super_pods() {
        1 => shown(&server.id),
        _ => format!("{} (super pod {pod})", shown(&server.id)),
    }
}

fn picture(view: &View, links: &[(usize, usize, Link)]) -> Document {
    let switches = view.topology.map(Topology::switches).unwrap_or_default();
    let labels: Vec<_> = switches.iter().map(switch_label).collect();
    let servers = 0..view.placement.servers().len();
    let names: Vec<_> = servers.map(|server| server_label(view, server)).collect();
    let label_width = labels
        .iter()
        .chain(&names)
        .map(|it| text_width(it))
        .fold(0, i32::max);
    let pairs = links.iter().map(|&(a, b, _)| [a, b]).collect();
    let layout = Layout::new(view.placement, &pairs, &switches, label_width);
    let bundles = bundles(links, &layout.spots);

    let (heading, area) = heading(view, &bundles);
    let mut machine = Group::new().set("transform", format!("translate(0 {})", area.height));
    draw_servers(&layout, &names, &mut machine);
    draw_switches(&layout, &labels, &mut machine);
    draw_links(&layout, &bundles, &mut machine);
    draw_devices(&layout, view.placement, &mut machine);
    let (width, height) = (layout.width.max(area.width), area.height + layout.height);
    Document::new()
        .set("width", width)
        .set("height", height)
        .set("viewBox", (0, 0, width, height))
        .set("font-family", "monospace")
        .set("font-size", 12)
        .set("fill", INK)
        .add(Title::new(view.headline()))
        .add(
            Rect {
                width,
                height,
                ..area
            }
            .filled("white"),
        )
        .add(heading)
        .add(machine)
}

/// The headline and the legend, and the room that they take.
fn heading(view: &View, bundles: &[Bundle]) -> (Group, Rect) {
    let headline = view.headline();
    let title = text(MARGIN, MARGIN + 8, &headline).set("font-size", 18);
    let mut heading = Group::new().add(title.set("font-weight", "bold"));
    let notes = [
        Some("a circle is a device, with its rank".to_owned()),
        view.dims
            .as_ref()
            .map(|dims| format!("the logical shape is {dims}")),
        view.topology.is_none().then(|| LINKS_UNKNOWN.to_owned()),
    ];
    let notes = notes.into_iter().flatten().map(|note| (None, note));
    let kinds = bundles.iter().enumerate();
    let kinds = kinds.map(|(index, bundle)| (Some(pen(index, bundle)), bundle.summary()));
    let (mut right, mut y) = (MARGIN + text_width(&headline) * 3 / 2, MARGIN + 12);
    for (pen, line) in notes.chain(kinds) {
        y += LINE_HEIGHT;
        let x = MARGIN + if pen.is_some() { 2 * PADDING } else { 0 };
        if let Some(pen) = pen {
            heading.append(pen.add(stroke(format!("M{MARGIN} {y}h24")).set("stroke-width", 2)));
        }
        heading.append(text(x, y, &line));
        right = right.max(x + text_width(&line));
    }
    let (width, height) = (right + MARGIN, y + MARGIN);
    (
        heading,
        Rect {
            x: 0,
            y: 0,
            width,
            height,
        },
    )
}

fn draw_servers(layout: &Layout, names: &[String], picture: &mut Group) {
    for (panel, name) in layout.panels.iter().zip(names) {
        let frame = panel
            .filled("#f5f7fa")
            .set("stroke", "#c3cad4")
            .set("rx", 8);
        let name = text(panel.x + PADDING, panel.y + PADDING, name).set("font-weight", "bold");
        picture.append(Group::new().set("class", "server").add(frame).add(name));
    }
}

fn draw_devices(layout: &Layout, placement: &Placement, picture: &mut Group) {
    for (rank, place) in placement.places().iter().enumerate() {
        let Spot { x, y, .. } = layout.spots[rank];
        let device = Group::new()
            .set("class", "device")
            .add(Title::new(format!(
                "rank {rank}, device {}",
                place.device_id
            )))
            .add(
                dot(x, y, RADIUS, "white")
                    .set("stroke", INK)
                    .set("stroke-width", 1.5),
            )
            .add(text(x, y, &rank.to_string()).set("text-anchor", "middle"));
        picture.append(device);
    }
}

fn pen(index: usize, bundle: &Bundle) -> Group {
    let pen = Group::new().set("stroke", LINK_COLOURS[index % LINK_COLOURS.len()]);
    match bundle.is_usable {
        true => pen,
        false => pen.set("stroke-dasharray", "4 3"),
    }
}

fn draw_links(layout: &Layout, bundles: &[Bundle], picture: &mut Group) {
    let mut drawn = HashMap::new();
    for (index, bundle) in bundles.iter().enumerate() {
        let mut pen = pen(index, bundle);
        for &[a, b] in &bundle.pairs {
            // A second link of a pair bows a little further.
            let earlier = *drawn.entry([a, b]).and_modify(|it| *it += 1).or_insert(0);
            let arc = arc(layout.spots[a], layout.spots[b], 3 * earlier);
            let title = Title::new(format!("{a} to {b}: {}", bundle.label));
            pen.append(stroke(arc).set("class", "link").add(title));
        }
        picture.append(pen);
    }
}

/// Over the row that both ends share, to the left of their column, or else straight down from `a`.
fn arc(a: Spot, b: Spot, extra: i32) -> String {
    if a.row != b.row && a.column != b.column {
        let (top, bottom) = (a.y + RADIUS, b.y - RADIUS);
        return format!("M{} {top}L{} {bottom}", a.x + extra, b.x + extra);
    }
    // A cubic curve gets three quarters of the way to its control points.
    let pull = |places: usize| (bow(places) + extra) * 4 / 3;
    let ((dx, dy), (pull_x, pull_y)) = match a.row.abs_diff(b.row) {
        0 => ((0, RADIUS), (0, pull(a.column.abs_diff(b.column)))),
        rows => ((RADIUS, 0), (pull(rows), 0)),
    };
    let [(ax, ay), (bx, by)] = [a, b].map(|end| (end.x - dx, end.y - dy));
    let (lean_x, lean_y) = ((bx - ax) / 9, (by - ay) / 9);
    let first = (ax + lean_x - pull_x, ay + lean_y - pull_y);
    let second = (bx - lean_x - pull_x, by - lean_y - pull_y);
    format!(
        "M{ax} {ay}C{} {} {} {} {bx} {by}",
        first.0, first.1, second.0, second.1
    )
}

fn draw_switches(layout: &Layout, labels: &[String], picture: &mut Group) {
    // Switches that are alike have one colour.
    let (mut kinds, mut unused) = (HashMap::new(), SWITCH_COLOURS.iter().cycle());
    let colour = |label| {
        *kinds
            .entry(label)
            .or_insert_with(|| unused.next().unwrap_or(&INK))
    };
    let colours: Vec<_> = labels.iter().map(colour).collect();
    // All wiring comes first, so that a trunk passes behind the bars of other switches.
    for (hub, colour) in layout.hubs.iter().zip(&colours) {
        picture.append(wiring(hub, colour));
    }
    for ((hub, colour), label) in layout.hubs.iter().zip(colours).zip(labels) {
        let name = text(hub.bar.x + 8, hub.bar.y + BAR_HEIGHT / 2, label).set("fill", "white");
        let bar = hub.bar.filled(colour).set("rx", 4);
        picture.append(Group::new().set("class", "switch").add(bar).add(name));
    }
}

fn wiring(hub: &Hub, colour: &str) -> Group {
    let mut wiring = Group::new().set("stroke", colour);
    let (mut rails, mut trunks) = (BTreeMap::new(), BTreeMap::new());
    for tap in &hub.taps {
        let drop = format!("M{} {}V{}", tap.x, tap.device_y, tap.rail_y);
        wiring.append(stroke(drop).set("class", "uplink"));
        wiring.append(dot(tap.x, tap.rail_y, 2, colour));
        let left = rails.entry((tap.trunk_x, tap.rail_y)).or_insert(tap.x);
        *left = tap.x.min(*left);
    }
    for (&(trunk_x, y), left) in &rails {
        wiring.append(stroke(format!("M{left} {y}H{trunk_x}")).set("stroke-width", 2));
        wiring.append(dot(trunk_x, y, 3, colour));
        trunks.insert(trunk_x, y);
    }
    for (x, bottom) in trunks {
        let top = hub.bar.y + BAR_HEIGHT;
        wiring.append(stroke(format!("M{x} {top}V{bottom}")).set("stroke-width", 3));
    }
    wiring
}
