//! A comparison as an SVG chart: a pair of bars for each test.
//!
//! Speeds differ a hundredfold between tests, so bars are multiples of stock's speed, and their labels
//! give the speeds themselves.

use ggml_rs_core::text::printable;
use svg::node::element::{Group, Line, Rectangle, Text, Title};
use svg::{Document, Node};

use super::result::{Comparison, Row};
use super::table::figure;

const WIDTH: f64 = 760.0;
const MARGIN: f64 = 20.0;
/// Where the bars start, and the length of the longest.
const AXIS: f64 = 150.0;
const REACH: f64 = 420.0;
const HEADING: f64 = 96.0;
const PITCH: f64 = 52.0;
const BAR: f64 = 18.0;
const LINE: f64 = 18.0;
const OURS: &str = "#c8501e";
const STOCK: &str = "#8c96a0";
const INK: &str = "#1f2328";
const FAINT: &str = "#59636e";

pub fn chart(comparison: &Comparison) -> String {
    let Comparison { tests, logits, .. } = comparison;
    let title = printable(&format!("{}: tokens per second", comparison.file_name()));
    let agreement = format!(
        "Bars are relative to stock. Whiskers span the rounds. The same top token in {} of {} steps.",
        logits.same_top, logits.steps
    );
    let warning = (!logits.is_close()).then_some("The logits disagree: one side is wrong.");
    let notes: Vec<_> =
        [Some(&*agreement), warning, comparison.caveat()].into_iter().flatten().collect();
    let foot = HEADING + PITCH * tests.len() as f64;
    let height = foot + LINE * notes.len() as f64 + MARGIN;

    let mut chart = Document::new()
        .set("viewBox", (0.0, 0.0, WIDTH, height))
        .set("width", WIDTH)
        .set("role", "img")
        .set("font-family", "system-ui, sans-serif")
        .set("font-size", 13)
        .add(Title::new(&title))
        .add(rectangle([0.0, 0.0], [WIDTH, height], "white"))
        .add(label([MARGIN, 30.0], &title, INK).set("font-size", 17).set("font-weight", "bold"));
    let sides =
        [("ggml-rs", comparison.our_side(), OURS), ("stock", comparison.stock_side(), STOCK)];
    for (y, (side, devices, colour)) in [54.0, 54.0 + LINE].into_iter().zip(sides) {
        chart.append(rectangle([MARGIN, y - 11.0], [12.0, 12.0], colour));
        chart.append(label([MARGIN + 18.0, y], &format!("{side}: {devices}"), INK));
    }
    let unit = REACH / tests.iter().map(|row| row.ratio_range[1]).fold(1.0, f64::max);
    for (index, row) in tests.iter().enumerate() {
        let place = format!("translate(0 {})", HEADING + PITCH * index as f64);
        chart.append(pair(row, unit).set("transform", place));
    }
    for (index, note) in notes.into_iter().enumerate() {
        chart.append(label([MARGIN, foot + LINE * (index as f64 + 0.6)], note, FAINT));
    }
    format!("{chart}\n")
}

/// `unit` is the length of stock's bar.
fn pair(row: &Row, unit: f64) -> Group {
    let [least, greatest] = row.ratio_range.map(|ratio| (AXIS + ratio * unit).round());
    let ours = format!("{}  ({}x)", figure(row.ours.tokens_per_second), figure(row.ratio));
    let whisker =
        Line::new().set("x1", least).set("x2", greatest).set("y1", BAR / 2.0).set("y2", BAR / 2.0);
    Group::new()
        .add(label([MARGIN, 14.0], &row.test.work(), INK))
        .add(label([MARGIN, BAR + 14.0], &row.test.to_string(), FAINT))
        .add(rectangle([AXIS, 0.0], [(row.ratio * unit).ceil(), BAR], OURS))
        .add(whisker.set("stroke", INK).set("stroke-width", 2))
        .add(label([greatest + 6.0, 14.0], &ours, INK).set("font-weight", "bold"))
        .add(rectangle([AXIS, BAR + 2.0], [unit.ceil(), BAR], STOCK))
        .add(label(
            [AXIS + unit.ceil() + 6.0, BAR + 16.0],
            &figure(row.stock.tokens_per_second),
            FAINT,
        ))
}

fn rectangle([x, y]: [f64; 2], [width, height]: [f64; 2], colour: &str) -> Rectangle {
    Rectangle::new()
        .set("x", x)
        .set("y", y)
        .set("width", width)
        .set("height", height)
        .set("fill", colour)
}

/// The library escapes markup. XML has no way to write control characters.
fn label([x, y]: [f64; 2], text: &str, colour: &str) -> Text {
    Text::new(printable(text)).set("x", x).set("y", y).set("fill", colour)
}

#[cfg(test)]
mod tests {
    use super::super::result::tests::comparison;

    #[test]
    fn names_stay_text() {
        let chart = super::chart(&comparison("<script>&\u{1b}"));
        assert!(!chart.contains("<script") && !chart.contains('\u{1b}'), "{chart}");
        assert_eq!(chart.matches("&lt;script&gt;&amp;").count(), 4, "{chart}");
        assert!(chart.contains("256  (2.00x)") && chart.contains("over the CPU"), "{chart}");
    }
}
