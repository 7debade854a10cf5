//! The results as an SVG picture: a panel for each operation, with time against size on logarithmic axes.

use std::ops::Range;

use plotters::coord::Shift;
use plotters::prelude::*;
use rankwise_cvars::{Kind, Size};

use super::measure::Measurement;

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;
type Result<T> = std::result::Result<T, DrawingAreaErrorKind<std::io::Error>>;

/// A panel's width and height in pixels.
const PANEL: (u32, u32) = (300, 220);
const COLUMNS: usize = 3;
const HEADING_HEIGHT: u32 = 56;
const CURVE: RGBColor = RGBColor(0x1f, 0x5f, 0xa8);
const GRID: RGBColor = RGBColor(0xd9, 0xdd, 0xe2);
const FONT: &str = "sans-serif";
/// The most sizes that fit under a panel side by side.
const MAX_SIZE_LABELS: f64 = 6.0;

/// The axes that all panels share.
struct Axes {
    seconds: Range<f64>,
    bytes: Range<f64>,
    /// Where 0 bytes is drawn, which has no logarithm: a label's width left of the smallest other size.
    zero: f64,
}

impl Axes {
    fn new(measurements: &[Measurement]) -> Self {
        let times = measurements.iter().flat_map(|measurement| measurement.seconds);
        let (least, most) = times.fold((f64::MAX, 1e-9), |(least, most), time| (time.min(least), time.max(most)));
        let decade = |seconds: f64| 10f64.powf(seconds.max(1e-9).log10().floor());
        let sizes = || measurements.iter().map(|measurement| measurement.bytes);
        let smallest = sizes().filter(|&bytes| bytes > 0).min().unwrap_or(1) as f64;
        let span = smallest.max(sizes().max().unwrap_or(0) as f64) / smallest;
        let zero = smallest / 4.0 / span.powf(1.0 / (MAX_SIZE_LABELS - 1.0));
        let [first, last] = [sizes().min(), sizes().max()].map(|bytes| zero.max(bytes.unwrap_or(0) as f64));
        Self { seconds: decade(least.min(most))..decade(most) * 10.0, bytes: first / 2.0..last * 2.0, zero }
    }

    fn x(&self, measurement: &Measurement) -> f64 {
        self.zero.max(measurement.bytes as f64)
    }

    /// Those of a panel's sizes, in ascending order, whose labels do not overlap.
    fn size_ticks(&self, measurements: &[&Measurement]) -> Vec<f64> {
        let least_ratio = (self.bytes.end / self.bytes.start).powf(1.0 / MAX_SIZE_LABELS);
        let mut ticks: Vec<_> = measurements.iter().map(|measurement| self.x(measurement)).collect();
        ticks.dedup_by(|next, kept| *next / *kept < least_ratio);
        ticks
    }

    fn size_label(&self, x: f64) -> String {
        Size::ANY.show(&if x > self.zero { x as u64 } else { 0 })
    }

    /// Each power of ten.
    fn time_ticks(&self) -> Vec<f64> {
        let [first, last] = [self.seconds.start, self.seconds.end].map(|seconds| seconds.log10().round() as i32);
        (first..=last).map(|power| 10f64.powi(power)).collect()
    }
}

/// Formats a power of ten, such as `100 µs`.
fn time_label(seconds: f64) -> String {
    let power = seconds.log10().round() as i32;
    let thousands = power.div_euclid(3).clamp(-3, 0);
    format!("{} {}", 10f64.powi(power - 3 * thousands), ["ns", "µs", "ms", "s"][(thousands + 3) as usize])
}

/// `caption` says what was measured, and may hold any text.
pub(super) fn draw(caption: &str, measurements: &[Measurement]) -> String {
    let mut svg = String::new();
    draw_into(&mut svg, caption, measurements).expect("drawing into a string does no I/O and loads no font");
    svg
}

fn draw_into(svg: &mut String, caption: &str, measurements: &[Measurement]) -> Result<()> {
    let operations: Vec<_> = measurements.chunk_by(|a, b| a.operation == b.operation).collect();
    let rows = operations.len().div_ceil(COLUMNS);
    let size = (COLUMNS as u32 * PANEL.0, HEADING_HEIGHT + rows as u32 * PANEL.1);
    let picture = SVGBackend::with_string(svg, size).into_drawing_area();
    picture.fill(&WHITE)?;
    picture.draw_text(caption, &(FONT, 19, FontStyle::Bold).into(), (16, 12))?;
    let legend = "Time for one call, against bytes. A dot is the median batch, and its bar spans all batches.";
    picture.draw_text(legend, &(FONT, 15).into(), (16, 34))?;

    let axes = Axes::new(measurements);
    let panels = picture.split_vertically(HEADING_HEIGHT).1.split_evenly((rows, COLUMNS));
    panels.iter().zip(operations).try_for_each(|(area, measurements)| draw_panel(area, &axes, measurements))?;
    picture.present()
}

fn draw_panel(area: &Area<'_>, axes: &Axes, measurements: &[Measurement]) -> Result<()> {
    let mut sorted = Vec::from_iter(measurements);
    sorted.sort_by_key(|measurement| measurement.bytes);
    let mut chart = ChartBuilder::on(area)
        .caption(sorted[0].operation.name(), (FONT, 15, FontStyle::Bold))
        .margin(10)
        .x_label_area_size(24)
        .y_label_area_size(52)
        .build_cartesian_2d(
            axes.bytes.clone().log_scale().with_key_points(axes.size_ticks(&sorted)),
            axes.seconds.clone().log_scale().with_key_points(axes.time_ticks()),
        )?;
    chart
        .configure_mesh()
        .disable_x_mesh()
        .bold_line_style(GRID)
        .axis_style(GRID)
        .label_style((FONT, 15))
        .x_label_formatter(&|&x| axes.size_label(x))
        .y_label_formatter(&|&seconds| time_label(seconds))
        .draw()?;

    let point = |measurement, seconds: f64| (axes.x(measurement), seconds.max(axes.seconds.start));
    let medians = || sorted.iter().map(|measurement| point(measurement, measurement.median()));
    let bars = sorted.iter().map(|measurement| {
        let [quickest, .., slowest] = measurement.seconds;
        PathElement::new([point(measurement, quickest), point(measurement, slowest)], CURVE)
    });
    chart.draw_series([PathElement::new(Vec::from_iter(medians()), CURVE.stroke_width(2))])?;
    chart.draw_series(bars)?;
    chart.draw_series(medians().map(|median| Circle::new(median, 3, CURVE.filled())))?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::bench::Operation;

    fn measured(bytes: usize, seconds: f64) -> Measurement {
        Measurement { operation: Operation::Bcast, bytes, calls_per_batch: 1, seconds: [seconds; _] }
    }

    #[test]
    fn the_caption_is_escaped() {
        let svg = draw("<script>a & b</script>", &[measured(8, 1e-6)]);
        assert!(svg.contains("&lt;script&gt;a &amp; b&lt;/script&gt;") && !svg.contains("<script"), "{svg}");
    }

    #[test]
    fn the_axes_are_labelled_even_for_no_bytes_and_no_time() {
        let svg = draw("", &[measured(0, 0.0), measured(1 << 10, 2e-6), measured(1 << 20, 3e-4)]);
        for label in ["0", "1k", "1M", "1 ns", "100 µs", "1 ms"] {
            assert!(svg.lines().any(|line| line == label), "no {label} in {svg}");
        }
        assert_eq!(draw("", &[measured(0, 0.0)]).matches("<circle").count(), 1);
    }
}
