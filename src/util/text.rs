//! Wording shared by messages and summaries.

use std::fmt;

/// A call that cannot be right whatever the data. The command exits with status 2 for it.
#[derive(Debug)]
pub struct WrongCall(pub String);

impl fmt::Display for WrongCall {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.0)
    }
}

impl std::error::Error for WrongCall {}

/// `ensure!` for a [`WrongCall`].
macro_rules! require {
    ($condition:expr, $($message:tt)+) => {
        anyhow::ensure!($condition, $crate::util::text::WrongCall(format!($($message)+)))
    };
}
pub(crate) use require;

/// The candidate that is spelled most like `word`.
pub fn nearest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = word.to_lowercase();
    let likeness =
        |other: &str| strsim::normalized_damerau_levenshtein(&word, &other.to_lowercase());
    candidates.into_iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b)))
}

/// Four significant digits.
pub fn figure(value: f64) -> String {
    match value.abs() {
        0.0 => "0".into(),
        size if (1e-3..1e7).contains(&size) => {
            format!("{value:.*}", (3.0 - size.log10().floor()).max(0.0) as usize)
        }
        _ => format!("{value:.3e}"),
    }
}

/// `1 row`, `2 rows`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// A user's text, quoted, cut short and with control characters escaped, for one line of a message.
pub fn quoted(text: &str) -> String {
    let shown: String = text.chars().take(60).collect();
    format!("{shown:?}{}", if shown.len() < text.len() { "..." } else { "" })
}

/// The first few of `names`, quoted.
pub fn listed<T: AsRef<str>>(names: impl IntoIterator<Item = T>) -> String {
    const SHOWN: usize = 6;
    let mut names = names.into_iter();
    let shown: Vec<_> = names.by_ref().take(SHOWN).map(|name| quoted(name.as_ref())).collect();
    match names.count() {
        0 => shown.join(", "),
        rest => format!("{} and {rest} more", shown.join(", ")),
    }
}

/// `28x28`.
pub fn shape(sizes: &[usize]) -> String {
    sizes.iter().map(usize::to_string).collect::<Vec<_>>().join("x")
}

/// Rows of cells in aligned columns.
pub fn aligned(rows: &[Vec<String>]) -> String {
    let width = |column: usize| {
        rows.iter().filter_map(|row| Some(row.get(column)?.chars().count())).max().unwrap_or(0)
    };
    let line = |row: &Vec<String>| {
        let cells =
            row.iter().enumerate().map(|(column, cell)| format!("{cell:<0$}", width(column)));
        format!("{}\n", cells.collect::<Vec<_>>().join("  ").trim_end())
    };
    rows.iter().map(line).collect()
}

/// Leaves out the columns that have nothing under their name in the first row.
pub fn without_empty_columns(table: Vec<Vec<String>>) -> Vec<Vec<String>> {
    let used: Vec<_> = (0..table[0].len())
        .filter(|&column| table[1..].iter().any(|row| !row[column].is_empty()))
        .collect();
    table.iter().map(|row| used.iter().map(|&column| row[column].clone()).collect()).collect()
}

/// How a settings file spells a keyword.
pub fn keyword(value: &impl serde::Serialize) -> String {
    serde_yaml::to_string(value).unwrap_or_default().trim().to_owned()
}

/// A key that sorts `fc2` before `fc10`.
pub fn natural(name: &str) -> Vec<(String, u64)> {
    let run = |bytes: &[u8]| {
        let text = String::from_utf8_lossy(bytes);
        text.parse().map_or((text.to_string(), 0), |number| (String::new(), number))
    };
    name.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit()).map(run).collect()
}
