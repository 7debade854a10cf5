//! The results as a picture: a panel for each operation, with time against size on logarithmic axes.

use std::fmt::Write;

use rankwise_cvars::{Kind, Size};

use super::measure::Measurement;

const PANEL: [f64; 2] = [300.0, 220.0];
/// Left, right, top and bottom.
const MARGINS: [f64; 4] = [62.0, 20.0, 34.0, 40.0];
const COLUMNS: usize = 3;
const HEADING: f64 = 56.0;
const INK: &str = "#1f5fa8";

/// Maps values to a stretch of the page by their logarithms.
struct Axis {
    ends: [f64; 2],
    page: [f64; 2],
}

impl Axis {
    fn place(&self, value: f64) -> f64 {
        let [low, high] = self.ends.map(f64::ln);
        let share = if high > low { (value.max(self.ends[0]).ln() - low) / (high - low) } else { 0.5 };
        self.page[0] + share * (self.page[1] - self.page[0])
    }
}

fn extremes(values: impl Iterator<Item = f64>) -> [f64; 2] {
    values.fold([f64::MAX, f64::MIN], |[low, high], value| [low.min(value), high.max(value)])
}

/// Spells 10 to the `power` seconds.
fn time(power: i32) -> String {
    let thousands = power.div_euclid(3).clamp(-3, 0);
    format!("{} {}", 10f64.powi(power - 3 * thousands), ["ns", "µs", "ms", "s"][(thousands + 3) as usize])
}

/// All panels share their axes. `caption` says what was measured.
pub(super) fn draw(caption: &str, measurements: &[Measurement]) -> String {
    let panels: Vec<_> = measurements.chunk_by(|a, b| a.operation == b.operation).collect();
    let (width, height) = (COLUMNS as f64 * PANEL[0], HEADING + panels.len().div_ceil(COLUMNS) as f64 * PANEL[1]);
    let [least, most] = extremes(measurements.iter().flat_map(|cell| cell.seconds).map(|seconds| seconds.max(1e-9)));
    let powers = least.log10().floor() as i32..=most.log10().floor() as i32 + 1;
    let ends = [powers.start(), powers.end()].map(|&power| 10f64.powi(power));
    let y = Axis { ends, page: [PANEL[1] - MARGINS[3], MARGINS[2]] };
    let sizes = measurements.iter().map(|cell| cell.bytes as f64).filter(|&bytes| bytes > 0.0);
    let x = Axis {
        ends: extremes(sizes.clone().chain(sizes.count().eq(&0).then_some(1.0))),
        page: [MARGINS[0] + 10.0, PANEL[0] - MARGINS[1] - 10.0],
    };

    let caption = caption.replace('&', "&amp;").replace('<', "&lt;");
    let mut svg = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 {width} {height}' width='{width}' height='{height}' \
         font-family='sans-serif' font-size='12'>\n<title>{caption}</title>\n<rect width='100%' height='100%' fill='white'/>\n\
         <text x='16' y='24' font-size='15' font-weight='bold'>{caption}</text>\n\
         <text x='16' y='44'>Time for one call, against bytes. A dot is the median batch, and its bar spans all batches.</text>\n"
    );
    for (index, cells) in panels.into_iter().enumerate() {
        let (left, top) = ((index % COLUMNS) as f64 * PANEL[0], HEADING + (index / COLUMNS) as f64 * PANEL[1]);
        let name = cells[0].operation.name();
        let _ = writeln!(
            svg,
            "<g transform='translate({left} {top})'>\n<text x='{}' y='22' font-weight='bold'>{name}</text>",
            MARGINS[0]
        );
        for power in powers.clone() {
            let (at, [from, to]) = (y.place(10f64.powi(power)), [MARGINS[0], PANEL[0] - MARGINS[1]]);
            let _ = writeln!(svg, "<path d='M{from} {at:.1}H{to}' stroke='#d9dde2'/>");
            let _ =
                writeln!(svg, "<text x='{}' y='{:.1}' text-anchor='end'>{}</text>", from - 6.0, at + 4.0, time(power));
        }
        curve(&mut svg, cells, [&x, &y]);
        svg += "</g>\n";
    }
    svg + "</svg>\n"
}

fn curve(svg: &mut String, cells: &[Measurement], [x, y]: [&Axis; 2]) {
    let mut cells = Vec::from_iter(cells);
    cells.sort_by_key(|cell| cell.bytes);
    let point = |cell: &Measurement| (x.place(cell.bytes as f64), y.place(cell.median()));
    let points: Vec<_> = cells.iter().map(|cell| point(cell)).map(|(x, y)| format!("{x:.1},{y:.1}")).collect();
    let _ = writeln!(svg, "<polyline points='{}' fill='none' stroke='{INK}' stroke-width='2'/>", points.join(" "));
    let mut labelled = f64::MIN;
    for cell in cells {
        let ((at, median), size) = (point(cell), Size::ANY.show(&(cell.bytes as u64)));
        let [quickest, slowest] = extremes(cell.seconds.into_iter()).map(|seconds| y.place(seconds));
        let _ = writeln!(svg, "<path d='M{at:.1} {quickest:.1}V{slowest:.1}' stroke='{INK}'/>");
        let tip = format!("{size} bytes: {:.2} µs", cell.median() * 1e6);
        let _ = writeln!(svg, "<circle cx='{at:.1}' cy='{median:.1}' r='3' fill='{INK}'><title>{tip}</title></circle>");
        if at - labelled > 32.0 {
            let _ = writeln!(svg, "<text x='{at:.1}' y='{}' text-anchor='middle'>{size}</text>", y.page[0] + 18.0);
            labelled = at;
        }
    }
}
