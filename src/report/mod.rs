//! Pages that open offline, and their figures as files.
//!
//! All markup goes through maud, which escapes text. The one other way in is the map's JSON.

mod chart;
mod comparison;
mod fit;
mod grid;
mod map;
mod pictures;
mod rows;

pub use comparison::{COMPARISON_FILES, l_curve, of_comparison};
pub use fit::of_fit;
pub use grid::{GRID_FILES, of_grid};

use crate::util::store::Store;
use maud::{DOCTYPE, Html, html};

/// `subject` stands above the `headline`, which gives the finding.
fn page(subject: &str, headline: &str, body: Html) -> (String, Store<'static, u8>) {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                link rel="icon" href="data:,";
                title { (subject) }
                style { (Html::from_already_escaped_const(include_str!("page.css"))) }
            }
            body {
                header { p { (subject) } h1 { (headline) } }
                (body)
            }
        }
    };
    ("report.html".into(), page.into_string().into())
}

/// The first row is the header. A column that is not all figures is set to the left.
fn table(rows: &[Vec<String>]) -> Html {
    let is_text = |at: usize| {
        rows[1..].iter().any(|row| {
            row[at].split(' ').next().is_some_and(|it| !it.is_empty() && it.parse::<f64>().is_err())
        })
    };
    let texts: Vec<_> = (0..rows[0].len()).map(is_text).collect();
    html! {
        div.scroll { table {
            tr { @for (name, &text) in rows[0].iter().zip(&texts) { th.text[text] { (name) } } }
            @for row in &rows[1..] { tr { @for (cell, &text) in row.iter().zip(&texts) { td.text[text] { (cell) } } } }
        } }
    }
}

/// A bar for each name and value. The one at `lead` stands out.
fn bars(values: &[(String, f64)], lead: usize) -> Html {
    let longest = values.iter().fold(f64::MIN_POSITIVE, |most, it| most.max(it.1));
    html! {
        div.bars { @for (at, (name, value)) in values.iter().enumerate() {
            span { (name) }
            i.lead[at == lead] style=(format!("width:{:.1}%", 100.0 * value / longest)) {}
            span { (crate::util::text::figure(*value)) }
        } }
    }
}
