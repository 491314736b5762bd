//! A chart as SVG.

use std::ops::Range;

use anyhow::Result;
use plotters::coord::Shift;
use plotters::coord::combinators::BindKeyPoints;
use plotters::coord::types::RangedCoordf64;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use super::number;
use crate::findings::{Chart, Series, Shape};
use crate::stats::percentile;

const WIDTH: u32 = 880;
const ROW_HEIGHT: u32 = 24;
/// The height in pixels of the title, the axis and their margins.
const FRAME_HEIGHT: u32 = 96;
const LEGEND_WIDTH: u32 = 210;
const COLUMN_WIDTH: i32 = 60;
const MOST_DOTS: usize = 100;
const FONT: (&str, u32) = ("sans-serif", 16);
const TEXT_COLOUR: RGBColor = RGBColor(40, 44, 52);
const GRID: RGBColor = RGBColor(226, 229, 233);
/// The first seven colours are distinguishable with colour blindness.
const COLOURS: [RGBColor; 12] = [
    RGBColor(0, 114, 178),
    RGBColor(230, 159, 0),
    RGBColor(0, 158, 115),
    RGBColor(213, 94, 0),
    RGBColor(86, 180, 233),
    RGBColor(204, 121, 167),
    RGBColor(60, 60, 60),
    RGBColor(222, 208, 60),
    RGBColor(102, 51, 153),
    RGBColor(150, 200, 140),
    RGBColor(170, 170, 170),
    RGBColor(120, 70, 40),
];

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;

pub(crate) fn draw(chart: &Chart) -> Result<String> {
    let rows = match chart.shape {
        Shape::Dots => chart.series.len(),
        Shape::Shares => chart.groups().len().max(chart.labels().len()),
        Shape::Lines { .. } => 12,
    };
    let height = FRAME_HEIGHT + ROW_HEIGHT * u32::try_from(rows)?;
    let mut svg = String::new();
    {
        let whole = SVGBackend::with_string(&mut svg, (WIDTH, height)).into_drawing_area();
        whole.fill(&WHITE)?;
        let bold = ("sans-serif", 19, FontStyle::Bold).into_font();
        whole.draw_text(&chart.title, &bold.color(&TEXT_COLOUR), (8, 12))?;
        let area = whole.margin(40, 4, 8, 16);
        match &chart.shape {
            Shape::Dots => dots(&area, chart)?,
            Shape::Shares => shares(&legend(&area, chart)?, chart)?,
            Shape::Lines { across } => lines(&legend(&area, chart)?, chart, across)?,
        }
        whole.present()?;
    }
    Ok(svg)
}

/// Maps values to positions on an axis, logarithmically if they are positive and vary widely.
struct Scale {
    is_logarithmic: bool,
    span: Range<f64>,
}

impl Scale {
    fn of(values: impl Iterator<Item = f64> + Clone) -> Self {
        let least = values.clone().fold(f64::INFINITY, f64::min);
        let most = values.fold(0.0, f64::max);
        let is_logarithmic = least > 0.0 && most > 15.0 * least;
        let span = match is_logarithmic {
            true => (least / 1.5).log10()..(most * 1.5).log10(),
            false => least.min(0.0)..(most * 1.08).max(1e-3),
        };
        Self {
            is_logarithmic,
            span,
        }
    }

    fn place(&self, value: f64) -> f64 {
        match self.is_logarithmic {
            true => value.log10(),
            false => value,
        }
    }

    fn label(&self, place: f64) -> String {
        let shown = match self.is_logarithmic {
            true => number(10f64.powf(place)),
            false => number(place),
        };
        match shown.contains('.') {
            true => shown.trim_end_matches('0').trim_end_matches('.').to_owned(),
            false => shown,
        }
    }

    /// Round values within the span.
    fn ticks(&self) -> Vec<f64> {
        if !self.is_logarithmic {
            return RangedCoordf64::from(self.span.clone()).key_points(7);
        }
        let steps: &[f64] = if self.span.end - self.span.start > 3.0 {
            &[1.0]
        } else {
            &[1.0, 2.0, 5.0]
        };
        let all =
            (-6..12).flat_map(|power| steps.iter().map(move |it| f64::from(power) + it.log10()));
        all.filter(|it| self.span.contains(it)).collect()
    }

    fn title(&self, unit: &str) -> String {
        match self.is_logarithmic {
            true => format!("{unit} (logarithmic)"),
            false => unit.to_owned(),
        }
    }
}

type Axis = plotters::coord::combinators::WithKeyPoints<RangedCoordf64>;
type Plot<'a, 'b> = ChartContext<'a, SVGBackend<'b>, Cartesian2d<Ticked, Ticked>>;

/// An axis with ticks of our choosing, which `plotters` cannot label by itself.
struct Ticked(Axis);

impl Ranged for Ticked {
    type FormatOption = plotters::coord::ranged1d::DefaultFormatting;
    type ValueType = f64;

    fn map(&self, value: &f64, limit: (i32, i32)) -> i32 {
        self.0.map(value, limit)
    }

    fn key_points<H: plotters::coord::ranged1d::KeyPointHint>(&self, hint: H) -> Vec<f64> {
        self.0.key_points(hint)
    }

    fn range(&self) -> Range<f64> {
        self.0.range()
    }
}

fn axis(span: Range<f64>, ticks: Vec<f64>) -> Ticked {
    Ticked(span.with_key_points(ticks))
}

/// A plot with a named row at each whole number, from the top down.
fn with_rows<'a, 'b>(
    area: &'a Area<'b>,
    names: &[String],
    scale: &Scale,
    unit: &str,
) -> Result<Plot<'a, 'b>> {
    let longest = names.iter().map(|it| it.chars().count()).max().unwrap_or(0);
    let mut plot = ChartBuilder::on(area)
        .x_label_area_size(48)
        .y_label_area_size(u32::try_from(16 + longest * 13 / 2)?.min(WIDTH / 2))
        .build_cartesian_2d(
            axis(scale.span.clone(), scale.ticks()),
            axis(names.len() as f64 - 0.5..-0.5, Vec::new()),
        )?;
    plot.configure_mesh()
        .disable_y_axis()
        .x_desc(scale.title(unit))
        .x_label_formatter(&|&it| scale.label(it))
        .label_style(FONT.into_font().color(&TEXT_COLOUR))
        .bold_line_style(GRID)
        .draw()?;
    let style = label_style(HPos::Right);
    let (left, top) = area.get_base_pixel();
    for (row, name) in (0..).map(f64::from).zip(names) {
        let (x, y) = plot.backend_coord(&(scale.span.start, row));
        area.draw_text(name, &style, (x - left - 8, y - top))?;
    }
    Ok(plot)
}

/// Faint dots for the samples, a line from their median to their p99, and those two in figures.
fn dots(area: &Area, chart: &Chart) -> Result<()> {
    let samples = chart.series.iter().flat_map(|it| &it.samples);
    let scale = Scale::of(samples.copied());
    let names = Vec::from_iter(chart.series.iter().map(Series::name));
    let rest = area.margin(0, 0, 0, 2 * COLUMN_WIDTH);
    let mut plot = with_rows(&rest, &names, &scale, &chart.unit)?;
    let style = label_style(HPos::Right);
    let figures = |row: f64, [first, second]: [String; 2]| {
        EmptyElement::at((scale.span.end, row))
            + Text::new(first, (COLUMN_WIDTH, 0), style.clone())
            + Text::new(second, (2 * COLUMN_WIDTH, 0), style.clone())
    };
    for (row, series) in (0..).map(f64::from).zip(&chart.series) {
        let colour = match series.group.is_empty() {
            true => COLOURS[0],
            false => colour_of(chart, &series.label),
        };
        let at = |value| (scale.place(value), row);
        let (median, tail) = (series.median(), percentile(&series.samples, 99));
        let stride = series.samples.len().div_ceil(MOST_DOTS).max(1);
        let some = series.samples.iter().step_by(stride);
        plot.draw_series(some.map(|&it| Circle::new(at(it), 3, colour.mix(0.25).filled())))?;
        let to_tail = PathElement::new([at(median), at(tail)], colour.stroke_width(2));
        plot.draw_series([to_tail])?;
        plot.draw_series([Circle::new(at(median), 5, colour.filled())])?;
        plot.draw_series([figures(row, [median, tail].map(number))])?;
    }
    let right = i32::try_from(area.dim_in_pixel().0)?;
    for (head, x) in [("p50", right - COLUMN_WIDTH), ("p99", right)] {
        area.draw_text(head, &style, (x, -12))?;
    }
    Ok(())
}

fn shares(area: &Area, chart: &Chart) -> Result<()> {
    let (groups, labels) = (chart.groups(), chart.labels());
    let parts = |group| {
        let part = |label| Some((label, chart.find(group, label)?.median().max(0.0)));
        Vec::from_iter(labels.iter().copied().filter_map(part))
    };
    let total = |group| parts(group).iter().map(|it| it.1).sum::<f64>();
    let name = |&group: &_| format!("{group}, {} {}", number(total(group)), chart.unit);
    let scale = Scale {
        is_logarithmic: false,
        span: 0.0..100.0,
    };
    let names = Vec::from_iter(groups.iter().map(name));
    let mut plot = with_rows(area, &names, &scale, "% of the sum of the medians")?;
    for (row, &group) in (0..).map(f64::from).zip(&groups) {
        let mut left = 0.0;
        for (label, part) in parts(group) {
            let right = left + 100.0 * part / total(group).max(f64::MIN_POSITIVE);
            let corners = [(left, row - 0.35), (right, row + 0.35)];
            plot.draw_series([Rectangle::new(corners, colour_of(chart, label).filled())])?;
            left = right;
        }
    }
    Ok(())
}

fn lines(area: &Area, chart: &Chart, across: &str) -> Result<()> {
    let point = |it: &Series| Some((it.group.parse::<f64>().ok()?, it.median()));
    let points = chart.series.iter().filter_map(point);
    let xs = Scale::of(points.clone().map(|it| it.0));
    let ys = Scale::of(points.clone().map(|it| it.1));
    let mut plot = ChartBuilder::on(area)
        .x_label_area_size(48)
        .y_label_area_size(72)
        .build_cartesian_2d(
            axis(xs.span.clone(), xs.ticks()),
            axis(ys.span.clone(), ys.ticks()),
        )?;
    plot.configure_mesh()
        .x_desc(xs.title(across))
        .y_desc(ys.title(&chart.unit))
        .x_label_formatter(&|&it| xs.label(it))
        .y_label_formatter(&|&it| ys.label(it))
        .label_style(FONT.into_font().color(&TEXT_COLOUR))
        .bold_line_style(GRID)
        .draw()?;
    for label in chart.labels() {
        let own = chart.series.iter().filter(|it| it.label == label);
        let place = |(x, y)| (xs.place(x), ys.place(y));
        let mut line = Vec::from_iter(own.filter_map(point).map(place));
        line.sort_by(|a, b| a.0.total_cmp(&b.0));
        let style = colour_of(chart, label).filled().stroke_width(2);
        plot.draw_series(LineSeries::new(line, style).point_size(3))?;
    }
    Ok(())
}

/// Draws the legend on the right, and returns the remaining area.
fn legend<'a>(area: &Area<'a>, chart: &Chart) -> Result<Area<'a>> {
    let (rest, legend) = area.split_horizontally(area.dim_in_pixel().0 - LEGEND_WIDTH);
    let style = label_style(HPos::Left);
    for (y, label) in (10..).step_by(22).zip(chart.labels()) {
        let corners = [(20, y - 6), (32, y + 6)];
        legend.draw(&Rectangle::new(corners, colour_of(chart, label).filled()))?;
        legend.draw_text(label, &style, (40, y))?;
    }
    Ok(rest)
}

fn label_style(side: HPos) -> TextStyle<'static> {
    let style = FONT.into_font().color(&TEXT_COLOUR);
    style.pos(Pos::new(side, VPos::Center))
}

fn colour_of(chart: &Chart, label: &str) -> RGBColor {
    let position = chart.labels().iter().position(|&it| it == label);
    COLOURS[position.unwrap_or(0) % COLOURS.len()]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_shape_takes_any_samples_and_escapes_its_labels() {
        let all: [&[f64]; 5] = [
            &[0.0],
            &[7.0],
            &[-3.0, -1.0],
            &[-2.0, 0.0, 9.0],
            &[0.001, 1e7],
        ];
        for samples in all {
            for mut chart in [
                Chart::dots("", "", ""),
                Chart::shares("", "", ""),
                Chart::lines("", "", "", ""),
            ] {
                chart.add(1, "<b>", samples.iter().copied());
                let svg = draw(&chart).unwrap();
                assert!(svg.contains("&lt;b&gt;") && !svg.contains("NaN"), "{svg}");
            }
        }
    }

    #[test]
    fn a_wide_span_gets_round_ticks_on_a_logarithmic_axis() {
        let scale = Scale::of([0.4, 30.0].into_iter());
        let labels = Vec::from_iter(scale.ticks().into_iter().map(|it| scale.label(it)));
        assert_eq!(labels, ["0.5", "1", "2", "5", "10", "20"]);
    }
}
