//! The grid's ratios against size, as an SVG picture with a panel for each collective.

use std::fs::{self, File};
use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use plotters::coord::Shift;
use plotters::element::DashedPathElement;
use plotters::prelude::*;

use crate::contenders::Contender;
use crate::grid::{Cell, Grid};
use crate::lab::cores;
use crate::options::name_of;
use crate::report::size_text;

const PANEL: (u32, u32) = (400, 320);
const COLUMNS: usize = 3;
const HEADING_HEIGHT: u32 = 76;
const MAX_SIZE_TICKS: usize = 5;
const FONT: &str = "sans-serif";
const INK: RGBColor = RGBColor(0x1f, 0x29, 0x33);
const GRID: RGBColor = RGBColor(0xe1, 0xe4, 0xe8);
const LOSS: RGBColor = RGBColor(0xf3, 0xf4, 0xf6);
/// For each number of ranks.
const COLOURS: [RGBColor; 6] = [
    RGBColor(0x00, 0x9e, 0x73),
    RGBColor(0x00, 0x72, 0xb2),
    RGBColor(0xd5, 0x3e, 0x00),
    RGBColor(0xe6, 0x9f, 0x00),
    RGBColor(0x8e, 0x44, 0xad),
    RGBColor(0x56, 0xb4, 0xe9),
];
/// With the length of a dash and of a gap. More lines could not be told apart.
const LINES: [(Contender, (u32, u32), &str); 3] = [
    (
        Contender::Single,
        (1000, 0),
        "one thread calls for all ranks",
    ),
    (Contender::Processes, (9, 5), "a process for each rank"),
    (
        Contender::Plain,
        (2, 4),
        "the same, plain buffers: like MPI",
    ),
];

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;

/// Fails before the grid is measured, if its picture could not be written.
pub fn check_path(path: &Path) -> Result<()> {
    let try_out = || {
        let is_svg = path.extension().is_some_and(|it| it == "svg");
        ensure!(is_svg, "expected a name that ends in .svg");
        match path.exists() {
            true => File::options().append(true).open(path).map(drop)?,
            false => File::create(path).and_then(|_| fs::remove_file(path))?,
        }
        Ok(())
    };
    try_out().with_context(|| format!("--plot {}", path.display()))
}

/// Leaves the file alone if there is nothing to draw.
pub fn save(path: &Path, grid: &Grid) -> Result<()> {
    let ratios = (grid.cells.iter()).flat_map(|&cell| LINES.map(|line| grid.ratio(cell, line.0)));
    let ratios: Vec<_> = ratios.flatten().collect();
    if ratios.is_empty() {
        return Ok(());
    }
    let end = |pick| ratios.iter().copied().fold(1.0, pick);
    let ratios = end(f64::min as fn(_, _) -> _) / 1.4..end(f64::max) * 1.4;
    let panels: Vec<_> = (grid.cells.chunk_by(|a, b| a.collective == b.collective)).collect();
    // The legend takes the place of one more panel.
    let rows = (panels.len() + 1).div_ceil(COLUMNS);
    let size = (
        PANEL.0 * COLUMNS as u32,
        PANEL.1 * rows as u32 + HEADING_HEIGHT,
    );

    let mut svg = String::new();
    {
        let page = SVGBackend::with_string(&mut svg, size).into_drawing_area();
        page.fill(&WHITE)?;
        page.draw_text(
            "How many times as fast as MPI is jumar's mock?",
            &font(28),
            (24, 14),
        )?;
        let note = format!(
            "The time of tuned Open MPI or MPICH, whichever is faster, over jumar's: fp32 on {} \
             cores, by the size of a rank's buffer. Below 1, MPI wins.",
            cores()
        );
        page.draw_text(&note, &font(18), (24, 48))?;
        let areas = page
            .split_vertically(HEADING_HEIGHT)
            .1
            .split_evenly((rows, COLUMNS));
        for (area, cells) in areas.iter().zip(&panels) {
            draw_panel(area, grid, cells, ratios.clone())?;
        }
        draw_legend(&areas[panels.len()], grid, panels[0])?;
        page.present()?;
    }
    fs::write(path, svg).with_context(|| format!("--plot {}", path.display()))?;
    eprintln!("drew {}", path.display());
    Ok(())
}

fn font(size: u32) -> TextStyle<'static> {
    (FONT, size).into_font().color(&INK)
}

/// A panel's cells for each number of ranks.
fn by_ranks(cells: &[Cell]) -> impl Iterator<Item = (&[Cell], RGBColor)> {
    (cells.chunk_by(|a, b| a.ranks == b.ranks)).zip(COLOURS.into_iter().cycle())
}

fn draw_panel(area: &Area, grid: &Grid, cells: &[Cell], ratios: Range<f64>) -> Result<()> {
    let first_row = cells.iter().take_while(|it| it.ranks == cells[0].ranks);
    let sizes: Vec<_> = first_row.map(|cell| cell.bytes as f64).collect();
    let (left, right) = (sizes[0] / 2.0, sizes[sizes.len() - 1] * 2.0);
    let size_ticks = sizes.iter().step_by(sizes.len().div_ceil(MAX_SIZE_TICKS));
    let ratio_ticks = (-6..6).flat_map(|power| [1.0, 2.0, 5.0].map(|it| it * 10_f64.powi(power)));
    let ratio_ticks = ratio_ticks.filter(|tick| ratios.contains(tick)).collect();
    let loss = Rectangle::new([(left, 1.0), (right, ratios.start)], LOSS.filled());
    let mut chart = ChartBuilder::on(area)
        .caption(name_of(cells[0].collective), font(22))
        .margin(12)
        .x_label_area_size(26)
        .y_label_area_size(52)
        .build_cartesian_2d(
            (left..right)
                .log_scale()
                .with_key_points(size_ticks.copied().collect()),
            ratios.log_scale().with_key_points(ratio_ticks),
        )?;
    chart.draw_series([loss])?;
    chart
        .configure_mesh()
        .bold_line_style(GRID)
        .light_line_style(TRANSPARENT)
        .label_style(font(17))
        .x_label_formatter(&|&bytes| size_text(bytes as u64))
        .y_label_formatter(&|&ratio| format!("{}\u{d7}", ratio as f32))
        .draw()?;
    chart.draw_series(LineSeries::new([(left, 1.0), (right, 1.0)], INK))?;
    for (row, colour) in by_ranks(cells) {
        for (contender, (dash, gap), _) in LINES {
            let point = |&cell: &Cell| Some((cell.bytes as f64, grid.ratio(cell, contender)?));
            let points: Vec<_> = row.iter().filter_map(point).collect();
            chart.draw_series(points.iter().map(|&at| Circle::new(at, 3, colour.filled())))?;
            chart.draw_series(DashedLineSeries::new(
                points,
                dash,
                gap,
                colour.stroke_width(2),
            ))?;
        }
    }
    Ok(())
}

fn draw_legend(area: &Area, grid: &Grid, cells: &[Cell]) -> Result<()> {
    let ranks = by_ranks(cells)
        .map(|(row, colour)| (format!("{} ranks", row[0].ranks), LINES[0].1, colour));
    let callers = (LINES.iter())
        .filter(|line| grid.contenders.contains(&line.0))
        .map(|&(_, dashes, text)| (text.to_owned(), dashes, INK));
    for (y, (text, (dash, gap), colour)) in (60..).step_by(30).zip(ranks.chain(callers)) {
        let ends = [(50, y), (100, y)];
        area.draw(&DashedPathElement::new(
            ends,
            dash,
            gap,
            colour.stroke_width(2),
        ))?;
        area.draw_text(&text, &font(19), (112, y - 7))?;
    }
    Ok(())
}
