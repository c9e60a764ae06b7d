//! Time and bus bandwidth against size, as an SVG picture with a line for each algorithm.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use jumar::testing::Mode;
use plotters::coord::Shift;
use plotters::prelude::*;

use super::Job;
use super::args::{AUTO, name_of};
use super::case::Case;
use super::measure::Measured;
use super::report::{bandwidths, time_note};

const SIZE: (u32, u32) = (1340, 600);
const HEADING_HEIGHT: u32 = 84;
const LEGEND_WIDTH: u32 = 220;
const MAX_TICKS: usize = 10;
const FONT: &str = "sans-serif";
const INK: RGBColor = RGBColor(0x1f, 0x29, 0x33);
const GRID: RGBColor = RGBColor(0xe1, 0xe4, 0xe8);
/// When these are used up, they come again with dashes.
const COLOURS: [RGBColor; 7] = [
    RGBColor(0x00, 0x72, 0xb2),
    RGBColor(0xd5, 0x3e, 0x00),
    RGBColor(0x00, 0x9e, 0x73),
    RGBColor(0xe6, 0x9f, 0x00),
    RGBColor(0x8e, 0x44, 0xad),
    RGBColor(0x56, 0xb4, 0xe9),
    RGBColor(0x7c, 0x4a, 0x2d),
];

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;

pub struct Plot<'a> {
    path: &'a Path,
    lines: Vec<Line>,
}

struct Line {
    algorithm: String,
    style: ShapeStyle,
    /// The length of a dash and of a gap, in pixels.
    dashes: Option<(u32, u32)>,
    /// Bytes, with microseconds and GB/s.
    points: Vec<(f64, [f64; 2])>,
}

impl<'a> Plot<'a> {
    /// Fails now if `path` could not be written later. It leaves the file as it is.
    pub fn new(path: &'a Path) -> Result<Self> {
        let try_out = || {
            let is_svg = path
                .extension()
                .is_none_or(|it| it.eq_ignore_ascii_case("svg"));
            ensure!(
                is_svg,
                "the picture is SVG, so expected a name that ends in .svg"
            );
            Ok(match File::create_new(path) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                    File::options().append(true).open(path).map(drop)
                }
                made => made.and_then(|_| fs::remove_file(path)),
            }?)
        };
        try_out().with_context(|| format!("--plot {}", path.display()))?;
        let lines = Vec::new();
        Ok(Self { path, lines })
    }

    pub fn add(&mut self, algorithm: &str, case: &Case, measured: &Measured) {
        let values = [measured.time_us(), bandwidths(case, measured).1];
        let point = (case.bytes() as f64, values);
        if let Some(line) = self.lines.last_mut().filter(|it| it.algorithm == algorithm) {
            return line.points.push(point);
        }
        let named = self.lines.iter().filter(|it| it.algorithm != AUTO).count();
        let (style, dashes) = match algorithm {
            // It runs along other lines, which must show through.
            AUTO => (INK.mix(0.35).stroke_width(7), None),
            _ => (
                COLOURS[named % COLOURS.len()].stroke_width(2),
                [None, Some((7, 4)), Some((2, 3))][named / COLOURS.len() % 3],
            ),
        };
        self.lines.push(Line {
            algorithm: algorithm.into(),
            style,
            dashes,
            points: vec![point],
        });
    }

    pub fn save(&self, job: &Job) -> Result<()> {
        let mut svg = String::new();
        self.draw(
            job,
            &SVGBackend::with_string(&mut svg, SIZE).into_drawing_area(),
        )?;
        fs::write(self.path, svg).with_context(|| format!("--plot {}", self.path.display()))
    }

    fn draw(&self, job: &Job, page: &Area) -> Result<()> {
        page.fill(&WHITE)?;
        let [title, settings] = heading(job);
        for (text, size, top) in [
            (title, 26, 12),
            (time_note(job), 18, 42),
            (settings, 18, 62),
        ] {
            page.draw_text(&text, &(FONT, size).into_font().color(&INK), (24, top))?;
        }
        let (_, body) = page.split_vertically(HEADING_HEIGHT);
        let (charts, legend) = body.split_horizontally(SIZE.0 - LEGEND_WIDTH);
        let clock = if job.args.site.mode == Mode::Fast {
            "wall"
        } else {
            "modelled"
        };
        let labels = [
            format!("{clock} time (\u{b5}s)"),
            format!("bus bandwidth by {clock} time (GB/s)"),
        ];
        for (index, area) in charts.split_evenly((1, 2)).iter().enumerate() {
            self.draw_chart(area, index, &labels[index])?;
        }
        let step = (440 / self.lines.len().max(1)).clamp(1, 24);
        for (y, line) in (24..).step_by(step).zip(&self.lines) {
            let ends = [(4, y), (40, y)];
            match line.dashes {
                None => legend.draw(&PathElement::new(ends, line.style))?,
                Some((dash, gap)) => legend.draw(&plotters::element::DashedPathElement::new(
                    ends, dash, gap, line.style,
                ))?,
            }
            legend.draw_text(
                &line.algorithm,
                &(FONT, 17).into_font().color(&INK),
                (48, y - 6),
            )?;
        }
        Ok(page.present()?)
    }

    /// Draws value `index` of every point. A log axis has no place for 0.
    fn draw_chart(&self, area: &Area, index: usize, label: &str) -> Result<()> {
        let points = |line: &Line| -> Vec<_> {
            let all = line.points.iter().map(|(x, values)| (*x, values[index]));
            all.filter(|&(_, y)| y > 0.0).collect()
        };
        let (sizes, values): (Vec<_>, Vec<_>) = self.lines.iter().flat_map(points).unzip();
        let (x, y) = (padded(&sizes), padded(&values));
        let mut chart = ChartBuilder::on(area)
            .margin(14)
            .x_label_area_size(48)
            .y_label_area_size(78)
            .build_cartesian_2d(
                (x[0]..x[1]).log_scale().with_key_points(size_ticks(x)),
                (y[0]..y[1]).log_scale().with_key_points(value_ticks(y)),
            )?;
        chart
            .configure_mesh()
            .bold_line_style(GRID)
            .light_line_style(TRANSPARENT)
            .label_style((FONT, 16).into_font().color(&INK))
            .axis_desc_style((FONT, 18).into_font().color(&INK))
            .x_desc("size of a rank's larger buffer (bytes)")
            .y_desc(label)
            .x_label_formatter(&|&bytes| size_text(bytes))
            .y_label_formatter(&|&value| (value as f32).to_string())
            .draw()?;
        for line in &self.lines {
            match line.dashes {
                None => chart.draw_series(LineSeries::new(points(line), line.style))?,
                Some((dash, gap)) => {
                    chart.draw_series(DashedLineSeries::new(points(line), dash, gap, line.style))?
                }
            };
            let (radius, fill) = (line.style.stroke_width / 2 + 2, line.style.color.filled());
            chart.draw_series(
                points(line)
                    .into_iter()
                    .map(|at| Circle::new(at, radius, fill)),
            )?;
        }
        Ok(())
    }
}

fn heading(
    Job {
        args,
        topology,
        cases,
        ..
    }: &Job,
) -> [String; 2] {
    let (ranks, chip, case) = (topology.ranks(), topology.chip(), &cases[0]);
    let servers = topology.placement().servers().len();
    let plural = if servers == 1 { "" } else { "s" };
    let mut title = format!(
        "{} on {ranks} \u{d7} Ascend {chip} in {servers} server{plural}",
        args.collective
    );
    title.extend(
        args.machine
            .preset
            .map(|preset| format!(", topology {preset}")),
    );
    title.extend(args.machine.dims().map(|dims| format!(", dims {dims}")));
    let (buffers, callers) = (name_of(args.buffers), name_of(args.callers()));
    let mut settings = case.dtype.to_string();
    settings.extend(case.op.map(|op| format!(" {}", op.name())));
    settings += &format!(", buffers {buffers}, callers {callers}");
    settings.extend(args.in_place.then_some(", in place"));
    settings.extend(args.segments.map(|count| format!(", segments {count}")));
    settings.extend(
        args.timing_only
            .then_some(", timing only: nothing was checked"),
    );
    [title, settings]
}

/// The ends of a log axis that holds `values`. It spans a factor of over 2, so it has a tick.
fn padded(values: &[f64]) -> [f64; 2] {
    let end = |pick: fn(f64, f64) -> f64| values.iter().copied().reduce(pick).unwrap_or(1.0);
    [end(f64::min) / 1.6, end(f64::max) * 1.6]
}

/// Powers of two, from the smallest size on.
fn size_ticks([low, high]: [f64; 2]) -> Vec<f64> {
    let powers = low.log2().ceil().max(0.0) as i32..high.log2().floor() as i32 + 1;
    let step = powers.len().div_ceil(MAX_TICKS).next_power_of_two();
    powers
        .step_by(step)
        .map(|power| 2_f64.powi(power))
        .collect()
}

/// 1, 2 and 5 times the powers of ten, or only those powers where that would be too many.
fn value_ticks([low, high]: [f64; 2]) -> Vec<f64> {
    let factors: &[f64] = if high / low < 1e4 {
        &[1.0, 2.0, 5.0]
    } else {
        &[1.0]
    };
    let powers = low.log10().floor() as i32..=high.log10().ceil() as i32;
    let ticks = powers.flat_map(|power| factors.iter().map(move |it| it * 10_f64.powi(power)));
    ticks.filter(|tick| (low..=high).contains(tick)).collect()
}

/// A power of two as the command line spells it.
fn size_text(bytes: f64) -> String {
    let power = bytes.log2().round() as usize;
    let unit = ["", "K", "M", "G", "T"][power / 10];
    format!("{}{unit}", 1 << (power % 10))
}
