//! Where everything in the picture goes, in pixels from the top left.

use std::collections::{BTreeMap, BTreeSet};

use jumar::topology::{Placement, Switch};

use super::shapes::Rect;

pub const MARGIN: i32 = 24;
pub const PADDING: i32 = 16;
pub const LINE_HEIGHT: i32 = 18;
pub const RADIUS: i32 = 16;
pub const BAR_HEIGHT: i32 = 20;

const BAR_PITCH: i32 = BAR_HEIGHT + 8;
/// Between two rails, or two trunks.
const LANE: i32 = 10;
const DEVICE_PITCH: i32 = 52;
const PANEL_HEADING: i32 = 30;
const MAX_ROW: usize = 16;
/// Width over height, as on a screen.
const ASPECT: f64 = 1.5;

/// The centre of a device, and its place in its server's panel.
#[derive(Clone, Copy, Default)]
pub struct Spot {
    pub x: i32,
    pub y: i32,
    pub row: usize,
    pub column: usize,
}

/// A member's way to a switch: down to a rail, right to a trunk, and up to the bar.
pub struct Tap {
    pub x: i32,
    pub device_y: i32,
    pub rail_y: i32,
    pub trunk_x: i32,
}

/// A switch.
pub struct Hub {
    pub bar: Rect,
    pub taps: Vec<Tap>,
}

pub struct Layout {
    pub width: i32,
    pub height: i32,
    /// By server.
    pub panels: Vec<Rect>,
    /// By rank.
    pub spots: Vec<Spot>,
    /// By switch.
    pub hubs: Vec<Hub>,
}

/// How far an arc stands off, if its ends are this many rows or columns apart.
pub fn bow(places: usize) -> i32 {
    4 + 8 * places.min(MAX_ROW) as i32
}

/// In the monospace font of the picture, where a character beyond ASCII may take two cells.
pub fn text_width(text: &str) -> i32 {
    let cells = text.chars().map(|it| if it.is_ascii() { 1 } else { 2 });
    (cells.sum::<i32>() * 22 + 2) / 3
}

/// What the panel of a server holds.
#[derive(Default)]
struct Contents {
    rows: Vec<Vec<usize>>,
    /// The switches that its ranks join, each with a rail under every row.
    rails: Vec<usize>,
    /// Those that no other server joins. Their bars and trunks lie inside the panel.
    own: Vec<usize>,
}

/// The measures of every panel, so that rows and columns line up across servers.
struct Measures {
    /// The room for arcs to the left of a device, and above it.
    beside: i32,
    above: i32,
    column_pitch: i32,
    row_pitch: i32,
    /// From the panel's top to its first row.
    heading: i32,
    width: i32,
    height: i32,
}

impl Layout {
    /// `links` are the directly linked pairs, the lower rank first.
    pub fn new(
        placement: &Placement,
        links: &BTreeSet<[usize; 2]>,
        switches: &[Switch],
        label_width: i32,
    ) -> Self {
        let server_of = |rank: usize| placement.places()[rank].server as usize;
        let (contents, shared) = contents(placement, links, switches);
        let mut spots = vec![Spot::default(); placement.places().len()];
        for (row, ranks) in contents.iter().flat_map(|it| it.rows.iter().enumerate()) {
            for (column, &rank) in ranks.iter().enumerate() {
                (spots[rank].row, spots[rank].column) = (row, column);
            }
        }
        let size = Measures::new(&contents, links, &spots, label_width);

        // Servers run down one column after another, with the shared switches' trunks beside each.
        let across = ASPECT * contents.len() as f64 * size.height as f64 / size.width as f64;
        let per_column = contents
            .len()
            .div_ceil(across.sqrt().round().max(1.0) as usize);
        let first_y = shared.len() as i32 * BAR_PITCH + PADDING / 2;
        let (mut panels, mut trunks, mut x) = (Vec::new(), Vec::new(), MARGIN);
        for column in contents.chunks(per_column) {
            let joined = column.iter().flat_map(|it| &it.rails).copied();
            let joined: BTreeSet<_> = joined.filter(|it| shared.contains(it)).collect();
            for (at, server) in (0..).zip(column) {
                let y = first_y + at * (size.height + PADDING);
                let (width, height) = (size.width, size.height);
                panels.push(Rect {
                    x,
                    y,
                    width,
                    height,
                });
                let first_own = x + width - PADDING / 2 - server.own.len() as i32 * LANE;
                let own = lanes(server.own.iter(), first_own);
                trunks.push(BTreeMap::from_iter(
                    own.chain(lanes(joined.iter(), x + width + LANE)),
                ));
            }
            x += size.width + joined.len() as i32 * LANE + MARGIN;
        }
        for (rank, spot) in spots.iter_mut().enumerate() {
            let panel = panels[server_of(rank)];
            spot.x =
                panel.x + PADDING + size.beside + RADIUS + spot.column as i32 * size.column_pitch;
            spot.y =
                panel.y + size.heading + size.above + RADIUS + spot.row as i32 * size.row_pitch;
        }

        let hub = |(index, switch): (usize, &Switch)| {
            let tap = |&(rank, _): &(usize, _)| {
                let (spot, rails) = (spots[rank], &contents[server_of(rank)].rails);
                let (rail, count) = (place_in(rails, index), rails.len() as i32);
                Tap {
                    x: spot.x + (2 * rail + 1 - count) * (RADIUS * 3 / 4 / count).min(4),
                    device_y: spot.y,
                    rail_y: spot.y + RADIUS + (rail + 1) * LANE,
                    trunk_x: trunks[server_of(rank)][&index],
                }
            };
            let taps: Vec<_> = switch.members.iter().map(tap).collect();
            // Servers are numbered by their lowest ranks, which need not be members.
            let servers = switch.members.iter().map(|&(rank, _)| server_of(rank));
            let first = servers.min().unwrap_or(0);
            let (panel, own) = (panels[first], &contents[first].own);
            // Higher layers lie higher, and their trunks further right: clear of the lower bars.
            let (x, y) = match shared.contains(&index) {
                true => (
                    panel.x,
                    first_y - PADDING / 2 - (place_in(&shared, index) + 1) * BAR_PITCH,
                ),
                false => (
                    panel.x + PADDING,
                    panel.y
                        + PANEL_HEADING
                        + (own.len() as i32 - 1 - place_in(own, index)) * BAR_PITCH,
                ),
            };
            let width = taps.iter().map(|tap| tap.trunk_x).fold(x, i32::max) + LANE / 2 - x;
            let bar = Rect {
                x,
                y,
                width,
                height: BAR_HEIGHT,
            };
            Hub { bar, taps }
        };
        Self {
            width: x,
            height: first_y + per_column as i32 * (size.height + PADDING) - PADDING + MARGIN,
            hubs: switches.iter().enumerate().map(hub).collect(),
            panels,
            spots,
        }
    }
}

/// The place of `switch` in a rising list.
fn place_in(switches: &[usize], switch: usize) -> i32 {
    switches.partition_point(|&it| it < switch) as i32
}

/// Each switch with the x of its trunk.
fn lanes<'a>(
    switches: impl Iterator<Item = &'a usize>,
    first_x: i32,
) -> impl Iterator<Item = (usize, i32)> {
    switches.copied().zip((first_x..).step_by(LANE as usize))
}

/// The contents of each server's panel, and the switches that servers share.
fn contents(
    placement: &Placement,
    links: &BTreeSet<[usize; 2]>,
    switches: &[Switch],
) -> (Vec<Contents>, Vec<usize>) {
    let panel = |ranks| Contents {
        rows: rows(ranks, links),
        ..Contents::default()
    };
    let mut contents: Vec<_> = placement
        .servers()
        .iter()
        .map(|it| panel(&it.ranks))
        .collect();
    let mut shared = Vec::new();
    for (index, switch) in switches.iter().enumerate() {
        let servers = switch
            .members
            .iter()
            .map(|&(rank, _)| placement.places()[rank].server);
        let servers: BTreeSet<_> = servers.collect();
        for &server in &servers {
            let panel = &mut contents[server as usize];
            panel.rails.push(index);
            panel.own.extend((servers.len() == 1).then_some(index));
        }
        shared.extend((servers.len() > 1).then_some(index));
    }
    (contents, shared)
}

/// Cuts a server's ranks into rows. Runs of linked ranks stay together; separate meshes may share a
/// row, and runs that are linked to each other, as in a grid, get one each.
fn rows(ranks: &[usize], links: &BTreeSet<[usize; 2]>) -> Vec<Vec<usize>> {
    let runs: Vec<_> = ranks.chunk_by(|&a, &b| links.contains(&[a, b])).collect();
    let is_grid = runs.iter().any(|run| {
        let last = run[run.len() - 1];
        run.iter()
            .any(|&a| links.range([a, last + 1]..[a + 1, 0]).next().is_some())
    });
    let mut rows: Vec<Vec<usize>> = Vec::new();
    for run in runs.iter().flat_map(|run| run.chunks(MAX_ROW)) {
        match rows.last_mut() {
            Some(row) if !is_grid && row.len() + run.len() <= MAX_ROW => row.extend(run),
            _ => rows.push(run.to_vec()),
        }
    }
    rows
}

impl Measures {
    fn new(
        contents: &[Contents],
        links: &BTreeSet<[usize; 2]>,
        spots: &[Spot],
        label_width: i32,
    ) -> Self {
        let (mut beside, mut above) = (0, 0);
        for [a, b] in links.iter().map(|link| link.map(|rank| spots[rank])) {
            match a.row.abs_diff(b.row) {
                0 => above = above.max(bow(a.column.abs_diff(b.column))),
                rows => beside = beside.max(bow(rows)),
            }
        }
        let most =
            |count: fn(&Contents) -> usize| contents.iter().map(count).fold(0, usize::max) as i32;
        let columns = most(|it| it.rows.iter().map(Vec::len).fold(0, usize::max));
        let own = most(|it| it.own.len());
        let column_pitch = DEVICE_PITCH + beside;
        let row_pitch = above + 2 * RADIUS + most(|it| it.rails.len()) * LANE + PADDING;
        let heading = PANEL_HEADING + own * BAR_PITCH + 4;
        let inner = (columns * column_pitch - PADDING).max(label_width + PADDING);
        Self {
            beside,
            above,
            column_pitch,
            row_pitch,
            heading,
            width: inner + own * LANE + 2 * PADDING,
            height: heading + most(|it| it.rows.len()) * row_pitch,
        }
    }
}
