//! Line charts as SVG, which stands alone or in a page.

use maud::{Html, html};

/// Ten distinct hues, and then darker and lighter ones.
pub const PALETTE: [&str; 20] = [
    "#2a6fdb", "#f28e2b", "#3fa34d", "#d62f39", "#8e63c7", "#8c564b", "#e86fc0", "#6b7280",
    "#b5b821", "#17b8cf", "#12306b", "#ffc488", "#165a22", "#ff9d9a", "#cdb4ee", "#4a2a22",
    "#8f1d68", "#b9bec7", "#6d6f0c", "#0b6875",
];
/// The index of the grey in [`PALETTE`].
const GREY: usize = 7;
const WIDTH: f64 = 460.0;
const HEIGHT: f64 = 280.0;
/// There is no margin at the top, where the legend takes what it needs.
const LEFT_MARGIN: f64 = 58.0;
const RIGHT_MARGIN: f64 = 14.0;
const BOTTOM_MARGIN: f64 = 42.0;

/// One line of a chart.
#[derive(Default)]
pub struct Series {
    pub name: String,
    pub points: Vec<[f64; 2]>,
    pub dashed: bool,
    /// An index into [`PALETTE`].
    pub colour: usize,
}

impl Series {
    /// A dashed grey line to compare the others with.
    pub fn reference(name: String, points: Vec<[f64; 2]>) -> Self {
        Self { name, points, dashed: true, colour: GREY }
    }
}

struct Axis {
    low: f64,
    high: f64,
    logarithmic: bool,
    is_integer: bool,
}

impl Axis {
    /// The axis is logarithmic for positive values that span more than a factor of `reach`.
    fn covering(values: impl Iterator<Item = f64> + Clone, reach: f64) -> Self {
        let low = values.clone().fold(f64::MAX, f64::min);
        let high = values.clone().fold(f64::MIN, f64::max);
        let logarithmic = low > 0.0 && high > reach * low;
        let is_integer = values.clone().all(|value| value.fract() == 0.0);
        let [low, high] = [low, high].map(|end| if logarithmic { end.log10() } else { end });
        let is_flat = high - low <= 1e-6 * high.abs();
        let margin = 0.04 * if is_flat { high.abs().max(1e-9) } else { high - low };
        Self { low: low - margin, high: high + margin, logarithmic, is_integer }
    }

    /// Where `value` lies along the axis, from 0 to 1.
    fn place(&self, value: f64) -> f64 {
        (if self.logarithmic { value.log10() } else { value } - self.low) / (self.high - self.low)
    }

    /// The place and the label of each tick.
    fn ticks(&self) -> Vec<(f64, String)> {
        let span = self.high - self.low;
        let values: Vec<f64> = if self.logarithmic {
            let decades = (self.low.floor() as i32..=self.high.ceil() as i32)
                .step_by((span / 6.0).ceil() as usize);
            let leads: &[f64] = if span < 2.5 { &[1.0, 2.0, 5.0] } else { &[1.0] };
            decades
                .flat_map(|power| leads.iter().map(move |lead| lead * 10.0_f64.powi(power)))
                .collect()
        } else {
            let unit = 10.0_f64.powf((span / 6.0).log10().floor());
            let step = [1.0, 2.0, 5.0, 10.0]
                .into_iter()
                .map(|lead| lead * unit)
                .find(|step| span / step <= 6.5)
                .unwrap_or(unit);
            let step = if self.is_integer { step.max(1.0) } else { step };
            (0..8).map(|at| ((self.low / step).ceil() + f64::from(at)) * step + 0.0).collect()
        };
        // Labels go through f32, whose shortest decimal drops the rounding of the steps.
        let label = |value: f64| {
            if value == 0.0 || (1e-4..1e6).contains(&value.abs()) {
                format!("{}", value as f32)
            } else {
                format!("{:e}", value as f32)
            }
        };
        values
            .into_iter()
            .map(|value| (self.place(value), label(value)))
            .filter(|(place, _)| (0.0..=1.0).contains(place))
            .collect()
    }
}

/// A user's text, cut short and without the control characters that XML forbids.
pub fn caption(text: &str) -> String {
    let shown: String =
        text.chars().take(32).map(|it| if it.is_control() { ' ' } else { it }).collect();
    if text.chars().count() > 32 { shown + "…" } else { shown }
}

pub fn svg([width, height]: [f64; 2], body: Html) -> Html {
    html! {
        svg xmlns="http://www.w3.org/2000/svg" viewBox=(format!("0 0 {width} {height}")) font-family="Helvetica, Arial, sans-serif" font-size="12" fill="#1c2430" {
            rect width="100%" height="100%" fill="#fff" {}
            (body)
        }
    }
}

/// Names with their colours, in lines of `width`, and the height that they take.
pub fn legend<'a>(
    entries: impl Iterator<Item = (&'a str, &'a str)>,
    left: f64,
    width: f64,
) -> (Html, f64) {
    let mut x = left;
    let mut y = 14.0;
    let mut marks = Vec::new();
    for (name, colour) in entries.filter(|(name, _)| !name.is_empty()) {
        let length = 28.0 + 6.4 * caption(name).chars().count() as f64;
        if x > left && x + length > width {
            x = left;
            y += 17.0;
        }
        marks.push(html! {
            circle cx=(x + 4.0) cy=(y - 4.0) r="4" fill=(colour) {}
            text x=(x + 13.0) y=(y) { (caption(name)) }
        });
        x += length;
    }
    (html! { @for mark in &marks { (mark) } }, if marks.is_empty() { 8.0 } else { y + 10.0 })
}

/// Points that are not finite are left out.
pub fn lines([x_name, y_name]: [&str; 2], series: &[Series]) -> Html {
    let finite = |series: &Series| {
        Vec::from_iter(
            series.points.iter().copied().filter(|[x, y]| x.is_finite() && y.is_finite()),
        )
    };
    let all: Vec<_> = series.iter().flat_map(finite).collect();
    if all.is_empty() {
        return svg([WIDTH, HEIGHT], html! {});
    }
    let x_axis = Axis::covering(all.iter().map(|[x, _]| *x), 20.0);
    let y_axis = Axis::covering(all.iter().map(|[_, y]| *y), 30.0);
    let colour = |series: &Series| PALETTE[series.colour % PALETTE.len()];
    let (legend, top) =
        legend(series.iter().map(|it| (it.name.as_str(), colour(it))), LEFT_MARGIN, WIDTH);
    let left = LEFT_MARGIN;
    let right = WIDTH - RIGHT_MARGIN;
    let bottom = top + HEIGHT - 24.0 - BOTTOM_MARGIN;
    let round = |value: f64| (10.0 * value).round() / 10.0;
    let x = |place: f64| round(left + place * (right - left));
    let y = |place: f64| round(bottom - place * (bottom - top));
    let body = html! {
        (legend)
        @for (place, label) in y_axis.ticks() {
            line x1=(left) x2=(right) y1=(y(place)) y2=(y(place)) stroke="#e8ebf0" {}
            text x=(left - 6.0) y=(y(place) + 4.0) text-anchor="end" fill="#5d6878" { (label) }
        }
        line x1=(left) x2=(right) y1=(bottom) y2=(bottom) stroke="#9aa3b1" {}
        @for (place, label) in x_axis.ticks() {
            line x1=(x(place)) x2=(x(place)) y1=(bottom) y2=(bottom + 4.0) stroke="#9aa3b1" {}
            text x=(x(place)) y=(bottom + 17.0) text-anchor="middle" fill="#5d6878" { (label) }
        }
        text x=(x(0.5)) y=(bottom + 35.0) text-anchor="middle" { (x_name) }
        text transform=(format!("translate(12 {}) rotate(-90)", y(0.5))) text-anchor="middle" { (y_name) }
        @for series in series {
            @let points: Vec<_> = finite(series).into_iter().map(|[a, b]| (x(x_axis.place(a)), y(y_axis.place(b)))).collect();
            polyline points=(points.iter().map(|(x, y)| format!("{x},{y} ")).collect::<String>()) fill="none" stroke=(colour(series)) stroke-width="1.8" stroke-linejoin="round" stroke-dasharray=[series.dashed.then_some("5 4")] {}
            @if points.len() <= 20 && !series.dashed {
                @for (x, y) in points { circle cx=(x) cy=(y) r="2.8" fill=(colour(series)) {} }
            }
        }
    };
    svg([WIDTH, bottom + BOTTOM_MARGIN], body)
}
