//! The size sweep as SVG: latency and bandwidth against message size.

use std::path::{Path, PathBuf};

use anyhow::Result;
use plotters::prelude::*;

use super::placement::Placement;
use super::results::Results;
use super::rows::short_size;

const POWERS: i32 = 26;

/// Colours that readers with any common colour blindness can tell apart.
const COLOURS: [RGBColor; 6] = [
    RGBColor(213, 94, 0),
    RGBColor(0, 114, 178),
    RGBColor(86, 180, 233),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(0, 0, 0),
];

struct Line<'a> {
    label: &'a str,
    /// The size's power of two, and the figure.
    points: Vec<(i32, f64)>,
}

/// Draws what the run has of the sweep into `folder`, and returns the files.
pub fn draw(results: &Results, folder: &Path) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for (placement, suffix, cores) in [
        (Placement::Near, "", "near cores"),
        (Placement::Far, "-far", "far cores"),
        (Placement::Unknown, "-any", "any placement"),
    ] {
        let title = format!("Shared memory, {}, {cores}", results.machine.cpu);
        for (test, name, axis, unit) in [
            ("latency", "latency", "Half a round trip, µs", 1.0),
            ("rate", "bandwidth", "Bandwidth, GB/s", 1e9),
        ] {
            let lines = lines(results, test, unit, placement);
            if lines.iter().any(|line| line.points.len() > 1) {
                let path = folder.join(format!("{name}{suffix}.svg"));
                chart(&path, &title, axis, &lines)?;
                files.push(path);
            }
        }
    }
    Ok(files)
}

fn lines<'a>(results: &'a Results, test: &str, unit: f64, placement: Placement) -> Vec<Line<'a>> {
    let mut lines: Vec<Line> = Vec::new();
    for power in 0..=POWERS {
        let name = format!("sweep/{test}/{}", short_size(1 << power));
        for series in results.rows.iter().filter(|row| row.name == name).flat_map(|row| &row.series)
        {
            let Some(point) = series.median(placement).map(|figure| (power, figure / unit)) else {
                continue;
            };
            match lines.iter_mut().find(|line| line.label == series.label) {
                Some(line) => line.points.push(point),
                None => lines.push(Line { label: &series.label, points: vec![point] }),
            }
        }
    }
    lines
}

fn chart(path: &Path, title: &str, axis: &str, lines: &[Line]) -> Result<()> {
    let figures = || lines.iter().flat_map(|line| &line.points).map(|point| point.1);
    let (least, most) = (figures().fold(f64::MAX, f64::min), figures().fold(0.0, f64::max));
    let area = SVGBackend::new(path, (800, 480)).into_drawing_area();
    area.fill(&WHITE)?;
    let mut chart = ChartBuilder::on(&area)
        .caption(title, ("sans-serif", 20))
        .margin(20)
        .x_label_area_size(44)
        .y_label_area_size(64)
        .build_cartesian_2d(0..POWERS, (least / 1.5..most * 1.5).log_scale())?;
    chart
        .configure_mesh()
        .x_labels(14)
        .x_label_formatter(&|power| short_size(1 << power))
        .y_label_formatter(&|figure| format!("{}", *figure as f32))
        .x_desc("Message size, bytes")
        .y_desc(axis)
        .label_style(("sans-serif", 15))
        .light_line_style(BLACK.mix(0.04))
        .bold_line_style(BLACK.mix(0.12))
        .draw()?;
    for (line, colour) in lines.iter().zip(COLOURS.iter().cycle()) {
        let style = colour.stroke_width(2);
        chart
            .draw_series(LineSeries::new(line.points.iter().copied(), style))?
            .label(line.label)
            .legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], style));
    }
    chart
        .configure_series_labels()
        .position(SeriesLabelPosition::UpperLeft)
        .label_font(("sans-serif", 16))
        .background_style(WHITE)
        .draw()?;
    Ok(area.present()?)
}
