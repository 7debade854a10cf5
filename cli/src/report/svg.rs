//! The report as a picture: the time of each rank, the traffic matrix and the costliest calls.
//!
//! In a large job a column or a cell stands for several ranks, and shows the most extreme of them, so that none is hidden.

use std::collections::BTreeMap;

use super::job::{Job, Times};
use super::{bytes, printable, seconds, summary};

const LEFT: f64 = 80.0;
const WIDTH: f64 = 880.0;
/// The top and the height of the time chart.
const TIMES: (f64, f64) = (100.0, 200.0);
/// The top and the side of the matrix.
const MATRIX: (f64, f64) = (385.0, 400.0);
const MAX_COLUMNS: u32 = 200;
const MAX_CELLS: u32 = 80;
/// How many powers of ten the matrix's shades span.
const DECADES: f64 = 4.0;
/// They differ in lightness too.
const PARTS: [(&str, &str); 3] =
    [("#c9d1d9", "outside MPI"), ("#1f5fa8", "in MPI"), ("#e07b00", "waiting for a late peer")];

fn text(x: f64, y: f64, anchor: &str, words: &str) -> String {
    format!("<text x=\"{x:.1}\" y=\"{y:.1}\" text-anchor=\"{anchor}\">{}</text>\n", htmlize::escape_text(words))
}

fn title(x: f64, y: f64, words: &str) -> String {
    format!(r#"<g font-weight="bold" font-size="15">{}</g>"#, text(x, y, "start", words))
}

fn rectangle([x, y, width, height]: [f64; 4], fill: &str) -> String {
    format!(r#"<rect x="{x:.2}" y="{y:.2}" width="{width:.2}" height="{height:.2}" fill="{fill}"/>"#)
}

/// Ranks, `group` to a column or a cell.
#[derive(Clone, Copy)]
struct Axis {
    ranks: u32,
    group: u32,
    step: f64,
}

impl Axis {
    fn new(ranks: u32, most: u32, length: f64) -> Self {
        let group = ranks.div_ceil(most);
        Self { ranks, group, step: length / f64::from(ranks.div_ceil(group)) }
    }

    fn start(self, rank: u32) -> f64 {
        f64::from(rank / self.group) * self.step
    }

    /// Ten round ranks at most, and their places.
    fn ticks(self) -> impl Iterator<Item = (f64, String)> {
        let mut intervals = (0..10).flat_map(|power| [1, 2, 5].map(|digit| digit * 10usize.pow(power)));
        let interval = intervals.find(|interval| interval * 10 >= self.ranks as usize).unwrap_or(1);
        (0..self.ranks).step_by(interval).map(move |rank| (self.start(rank) + self.step / 2.0, rank.to_string()))
    }
}

pub(super) fn draw(job: &Job) -> String {
    let (width, height) = (LEFT + WIDTH + 40.0, MATRIX.0 + MATRIX.1 + 55.0);
    let head = format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="12" shape-rendering="crispEdges">"#
    );
    [
        head,
        rectangle([0.0, 0.0, width, height], "white"),
        title(LEFT, 28.0, &summary::heading(job)),
        times(job),
        matrix(job),
        calls(job),
        "</svg>\n".into(),
    ]
    .concat()
}

fn times(job: &Job) -> String {
    let (axis, bottom) = (Axis::new(job.size(), MAX_COLUMNS, WIDTH), TIMES.0 + TIMES.1);
    let all = Vec::from_iter(job.profiles.iter().map(|profile| (profile.rank, Times::of(profile))));
    let longest = all.iter().map(|(_, times)| times.outside + times.busy + times.late).fold(1e-6, f64::max);
    let note = if axis.group > 1 {
        format!(" (of each {}, the one that is longest outside MPI)", axis.group)
    } else {
        String::new()
    };
    let mut picture = title(LEFT, TIMES.0 - 32.0, &format!("Time by rank{note}"));
    for group in all.chunk_by(|a, b| a.0 / axis.group == b.0 / axis.group) {
        let &(rank, times) =
            group.iter().max_by(|a, b| a.1.outside.total_cmp(&b.1.outside)).expect("no group is empty");
        let (mut top, gap) = (bottom, if axis.step > 8.0 { axis.step * 0.1 } else { 0.0 });
        for (seconds, (colour, _)) in [times.outside, times.busy, times.late].into_iter().zip(PARTS) {
            let height = seconds / longest * TIMES.1;
            top -= height;
            picture += &rectangle([LEFT + axis.start(rank) + gap, top, axis.step - 2.0 * gap, height], colour);
        }
    }
    for (place, (colour, meaning)) in [0.0, 130.0, 220.0].into_iter().zip(PARTS) {
        picture += &(rectangle([LEFT + place, TIMES.0 - 22.0, 12.0, 12.0], colour)
            + &text(LEFT + place + 18.0, TIMES.0 - 12.0, "start", meaning));
    }
    picture.extend(
        [0.5, 1.0].map(|part| text(LEFT - 8.0, bottom - part * TIMES.1 + 4.0, "end", &seconds(part * longest))),
    );
    picture.extend(axis.ticks().map(|(place, rank)| text(LEFT + place, bottom + 16.0, "middle", &rank)));
    picture + &text(LEFT - 8.0, bottom + 4.0, "end", "0") + &text(LEFT + WIDTH / 2.0, bottom + 34.0, "middle", "rank")
}

/// From pale, for 0, to dark, for 1.
fn shade(level: f64) -> String {
    let [red, green, blue] = [(222.0, 8.0), (235.0, 48.0), (247.0, 107.0)]
        .map(|(pale, dark): (f64, f64)| (pale + (dark - pale) * level) as u8);
    format!("#{red:02x}{green:02x}{blue:02x}")
}

fn matrix(job: &Job) -> String {
    let ((top, side), axis) = (MATRIX, Axis::new(job.size(), MAX_CELLS, MATRIX.1));
    let mut cells = BTreeMap::<_, u64>::new();
    for (from, to, bytes) in job.traffic() {
        let heaviest = cells.entry([from, to].map(|rank| rank - rank % axis.group)).or_default();
        *heaviest = bytes.max(*heaviest);
    }
    let most = cells.values().copied().max().unwrap_or(0);
    let note =
        if axis.group > 1 { format!(" (the heaviest pair of each {0} by {0})", axis.group) } else { String::new() };
    let mut picture = title(LEFT, top - 12.0, &format!("Bytes between ranks{note}"));
    picture += &(rectangle([LEFT - 1.0, top - 1.0, side + 2.0, side + 2.0], "#8c959f")
        + &rectangle([LEFT, top, side, side], "white"));
    for ([from, to], bytes) in cells {
        let level = (1.0 + (bytes as f64 / most as f64).log10() / DECADES).max(0.0);
        picture += &rectangle([LEFT + axis.start(to), top + axis.start(from), axis.step, axis.step], &shade(level));
    }
    for (place, rank) in axis.ticks() {
        picture += &(text(LEFT + place, top + side + 16.0, "middle", &rank)
            + &text(LEFT - 8.0, top + place + 4.0, "end", &rank));
    }
    for decade in (0..=DECADES as u32).filter(|&decade| most / 10u64.pow(decade) > 0) {
        let y = top + 20.0 * f64::from(decade);
        picture += &rectangle([LEFT + side + 12.0, y, 14.0, 20.0], &shade(1.0 - f64::from(decade) / DECADES));
        picture += &text(LEFT + side + 32.0, y + 14.0, "start", &bytes(most / 10u64.pow(decade)));
    }
    let sender =
        format!(r#"<g transform="rotate(-90)">{}</g>"#, text(-top - side / 2.0, LEFT - 48.0, "middle", "sender"));
    picture + &sender + &text(LEFT + side / 2.0, top + side + 34.0, "middle", "receiver")
}

fn calls(job: &Job) -> String {
    let (calls, left, length) = (job.calls(), LEFT + MATRIX.1 + 130.0, 280.0);
    let mut picture = title(left, MATRIX.0 - 12.0, "Costliest calls, over all ranks");
    for (line, row) in (0..10).zip(&calls) {
        let (y, scale) = (MATRIX.0 + 40.0 * f64::from(line), length / calls[0].seconds.max(1e-9));
        let (all, late) = (row.seconds * scale, row.late_seconds.min(row.seconds) * scale);
        let place = if row.communicator.is_empty() { String::new() } else { format!(" on {}", row.communicator) };
        picture += &text(left, y + 12.0, "start", &printable(&format!("{}{place}", row.call), 52));
        picture += &(rectangle([left, y + 17.0, all - late, 14.0], PARTS[1].0)
            + &rectangle([left + all - late, y + 17.0, late, 14.0], PARTS[2].0));
        picture += &text(left + all + 6.0, y + 28.0, "start", &seconds(row.seconds));
    }
    picture
}
