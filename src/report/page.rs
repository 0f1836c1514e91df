//! The frame and the parts that all pages share.

use crate::util::store::Store;
use crate::util::text::figure;
use maud::{DOCTYPE, Html, html};

/// Files to be written, each with its name.
pub type Files = Vec<(String, Store<'static, u8>)>;

/// An entry of [`Files`] for a figure or a page.
pub fn markup_file(name: &str, markup: &Html) -> (String, Store<'static, u8>) {
    (name.into(), markup.clone().into_string().into())
}

/// `report.html`. The `subject` stands above the `headline`, which gives the finding.
pub fn page(subject: &str, headline: &str, body: Html) -> (String, Store<'static, u8>) {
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
pub fn table(rows: &[Vec<String>]) -> Html {
    let is_text = |cell: &str| {
        let first_word = cell.split(' ').next().unwrap_or_default();
        !first_word.is_empty() && first_word.parse::<f64>().is_err()
    };
    let has_text = |column: usize| rows[1..].iter().any(|row| is_text(&row[column]));
    let text_columns: Vec<_> = (0..rows[0].len()).map(has_text).collect();
    html! {
        div.scroll { table {
            tr { @for (name, &text) in rows[0].iter().zip(&text_columns) { th.text[text] { (name) } } }
            @for row in &rows[1..] {
                tr { @for (cell, &text) in row.iter().zip(&text_columns) { td.text[text] { (cell) } } }
            }
        } }
    }
}

/// A bar for each name and value. The one at the index `best` stands out.
pub fn bars(values: &[(String, f64)], best: usize) -> Html {
    let longest = values.iter().map(|&(_, value)| value).fold(f64::MIN_POSITIVE, f64::max);
    html! {
        div.bars { @for (index, (name, value)) in values.iter().enumerate() {
            span { (name) }
            i.lead[index == best] style=(format!("width:{:.1}%", 100.0 * value / longest)) {}
            span { (figure(*value)) }
        } }
    }
}
