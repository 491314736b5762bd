//! Slow starts and tail latency against memory, as SVG.

use std::fs;
use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result};
use plotters::prelude::*;

use super::simulator::{Run, Strategy};
use super::sweep::Sweep;

/// One for each strategy; they can be told apart by the colour-blind.
const COLOURS: [RGBColor; 4] = [
    RGBColor(213, 94, 0),
    RGBColor(230, 159, 0),
    RGBColor(0, 158, 115),
    RGBColor(0, 114, 178),
];
const FONT: &str = "sans-serif";
/// A logarithmic axis has no zero.
const FLOOR: f64 = 0.01;

struct Plot {
    file: &'static str,
    title: &'static str,
    unit: &'static str,
    value: fn(&Run) -> f64,
}

const PLOTS: [Plot; 2] = [
    Plot {
        file: "slow-starts.svg",
        title: "Requests that found no warm instance",
        unit: "% of requests",
        value: |run| run.outcome.slow_percent(),
    },
    Plot {
        file: "tail-latency.svg",
        title: "p99 latency, without the handler's own time",
        unit: "ms",
        value: |run| run.outcome.delay_ms.p99,
    },
];

pub(super) fn write(sweep: &Sweep, folder: &Path) -> Result<()> {
    PLOTS.iter().try_for_each(|plot| {
        let path = folder.join(plot.file);
        fs::write(&path, plot.draw(&sweep.runs)?)
            .with_context(|| format!("cannot write {}", path.display()))
    })
}

impl Plot {
    fn draw(&self, runs: &[Run]) -> Result<String> {
        let point = |run: &Run| (run.budget_mib as f64 / 1024.0, (self.value)(run).max(FLOOR));
        let budgets = span(runs.iter().map(|run| point(run).0));
        let values = span(runs.iter().map(|run| point(run).1));
        let mut svg = String::new();
        {
            let area = SVGBackend::with_string(&mut svg, (720, 440)).into_drawing_area();
            area.fill(&WHITE)?;
            let mut chart = ChartBuilder::on(&area)
                .caption(self.title, (FONT, 22))
                .margin(16)
                .x_label_area_size(44)
                .y_label_area_size(64)
                .build_cartesian_2d(
                    budgets.start * 0.9..budgets.end * 1.03,
                    (values.start / 2.0..values.end * 2.0).log_scale(),
                )?;
            chart
                .configure_mesh()
                .x_desc("memory budget, GiB")
                .y_desc(self.unit)
                .y_label_formatter(&|value| ((value * 1e3).round() / 1e3).to_string())
                .label_style((FONT, 16))
                .light_line_style(TRANSPARENT)
                .draw()?;
            for (strategy, colour) in Strategy::ALL.into_iter().zip(COLOURS) {
                let points = runs
                    .iter()
                    .filter(|run| run.strategy == strategy)
                    .map(point);
                let style = colour.filled().stroke_width(2);
                chart
                    .draw_series(LineSeries::new(points, style).point_size(3))?
                    .label(strategy.name())
                    .legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], style));
            }
            chart
                .configure_series_labels()
                .position(SeriesLabelPosition::UpperRight)
                .label_font((FONT, 16))
                .background_style(WHITE)
                .draw()?;
            area.present()?;
        }
        Ok(svg)
    }
}

fn span(values: impl Iterator<Item = f64> + Clone) -> Range<f64> {
    values.clone().fold(f64::INFINITY, f64::min)..values.fold(0.0, f64::max)
}
