//! A schedule as a picture: a line for each rank, a column for each round and an arrow for each message.

use rankwise_algorithms::analysis::{Cost, Job, Message};

use super::report::{bytes, counted};

/// Past these, nobody could read it.
const MAX_RANKS: u32 = 64;
const MAX_ROUNDS: u32 = 128;

const LEFT: f64 = 130.0;
const TOP: f64 = 120.0;
const ROW: f64 = 40.0;
const COLUMN: f64 = 120.0;
/// The room between an arrow's ends and its column's edges.
const INSET: f64 = 12.0;
/// The colours of messages that are stored and of those that are reduced. They differ in lightness too.
const COLOURS: [(&str, &str); 2] = [("#1f5fa8", "received as it is"), ("#e07b00", "combined on arrival")];

/// The picture of `schedule`, whose times count rounds.
pub(super) fn draw(job: &Job, call: &str, algorithm: &str, schedule: &Cost) -> Result<String, String> {
    let (ranks, rounds) = (job.processes(), schedule.time as u32);
    if ranks > MAX_RANKS || rounds > MAX_ROUNDS {
        return Err(format!(
            "cannot draw {ranks} ranks and {rounds} rounds; the limits are {MAX_RANKS} and {MAX_ROUNDS}, so try a smaller call"
        ));
    }
    let (right, bottom) = (x(rounds.max(1).into()), y(ranks) - ROW / 2.0);
    let (width, height) = (right.max(760.0) + 20.0, bottom + 56.0);
    let mut parts = vec![
        format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}" height="{height}" font-family="sans-serif" font-size="13">"#
        ),
        format!("<title>{algorithm}: {call}</title>"),
        r#"<rect width="100%" height="100%" fill="white"/>"#.into(),
        format!(r#"<text x="16" y="26" font-size="17" font-weight="bold">{algorithm}</text>"#),
        text(16.0, 46.0, "start", &format!("{call}: {}", counted(schedule.messages.len() as u64, "message"))),
    ];
    for round in 0..rounds {
        let (left, top) = (x(round.into()), TOP - 56.0);
        let shade = if round.is_multiple_of(2) { "#f1f3f6" } else { "#fbfbfc" };
        parts
            .push(format!(r#"<rect x="{left}" y="{top}" width="{COLUMN}" height="{}" fill="{shade}"/>"#, bottom - top));
        parts.push(text(left + COLUMN / 2.0, top + 17.0, "middle", &format!("round {}", round + 1)));
        parts.push(text(left + COLUMN / 2.0, top + 34.0, "middle", &sizes(schedule, round)));
    }
    for process in 0..ranks {
        parts.push(format!(r##"<path d="M{LEFT} {}H{right}" stroke="#b4bac2"/>"##, y(process)));
        parts.push(text(LEFT - 8.0, y(process) + 4.0, "end", &label(job, process)));
    }
    let longest = schedule.messages.iter().map(|message| message.bytes).max().unwrap_or(0).max(1);
    for &Message { from, to, bytes: count, reduced, start } in &schedule.messages {
        let (tail, head) = ((x(start) + INSET, y(from)), (x(start + 1.0) - INSET, y(to)));
        let thickness = 1.0 + 2.0 * count as f64 / longest as f64;
        let tip = format!("{from} to {to}: {}", bytes(count));
        parts.push(arrow(tail, head, thickness, COLOURS[usize::from(reduced)].0, &tip));
    }
    let line = bottom + 30.0;
    for (left, (colour, meaning)) in [16.0, 220.0].into_iter().zip(COLOURS) {
        parts.push(arrow((left + 3.0, line), (left + 44.0, line), 2.0, colour, meaning));
        parts.push(text(left + 52.0, line + 4.0, "start", meaning));
    }
    parts.push(text(440.0, line + 4.0, "start", "A thicker arrow carries more bytes."));
    parts.push("</svg>\n".into());
    Ok(parts.join("\n"))
}

fn x(round: f64) -> f64 {
    LEFT + round * COLUMN
}

fn y(process: u32) -> f64 {
    TOP + f64::from(process) * ROW
}

fn label(job: &Job, process: u32) -> String {
    match process.checked_sub(job.nodes.size()) {
        Some(rank) => format!("remote rank {rank}"),
        None if job.nodes.is_hierarchical() => format!("host {}, rank {process}", job.nodes.node_of(process)),
        None => format!("rank {process}"),
    }
}

/// The sizes of a round's messages.
fn sizes(schedule: &Cost, round: u32) -> String {
    let sizes =
        || schedule.messages.iter().filter(|message| message.start as u32 == round).map(|message| message.bytes);
    let (least, most) = (bytes(sizes().min().unwrap_or(0)), bytes(sizes().max().unwrap_or(0)));
    if least == most { most } else { format!("up to {most}") }
}

fn text(x: f64, y: f64, anchor: &str, words: &str) -> String {
    format!(r#"<text x="{x}" y="{y}" text-anchor="{anchor}">{words}</text>"#)
}

/// An arrow with a dot at its tail, which shows `tip` under the pointer.
fn arrow((x, y): (f64, f64), head: (f64, f64), thickness: f64, colour: &str, tip: &str) -> String {
    let (across, down) = (head.0 - x, head.1 - y);
    let (length, degrees) = (across.hypot(down), down.atan2(across).to_degrees());
    format!(
        r#"<g transform="translate({x} {y}) rotate({degrees:.2})" fill="{colour}"><title>{tip}</title><circle r="3"/><path d="M0 0H{shaft:.1}" stroke="{colour}" stroke-width="{thickness:.1}"/><path d="M{length:.1} 0l-11 4.5v-9z"/></g>"#,
        shaft = length - 9.0,
    )
}
