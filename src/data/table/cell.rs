//! What one cell's text is.

use crate::data::Decimal;
use unicode_normalization::UnicodeNormalization;

/// What the text of one cell was read as.
#[derive(Debug, PartialEq)]
pub enum Cell {
    /// Empty, or a word such as `NA`.
    Missing,
    Number(Number),
    /// A date or a time of day, in any spelling.
    Date,
    Text,
}

/// A cell's number, with what its spelling shows.
#[derive(Debug, PartialEq)]
pub struct Number {
    pub value: f64,
    pub mark: DecimalEvidence,
    /// A currency sign before the digits, or a unit after them.
    pub unit: String,
}

/// What a number shows about the decimal mark of its file.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DecimalEvidence {
    Unseen,
    Is(Decimal),
    /// As in `1,234`, which is 1234 if the mark groups thousands. The value takes it as decimal.
    Either(Decimal),
}

/// How to read `1,234` and `1.234` in a column that shows no other number with a mark.
#[derive(Clone, Copy, PartialEq)]
pub enum DecimalConvention {
    /// The user or the format says so.
    Fixed(Decimal),
    /// As the other columns do. With no evidence there either, this mark is decimal and the other
    /// one is ambiguous.
    Usually(Decimal),
    /// As the other columns do, or else as the fitted table did.
    AsFitted(Decimal),
}

impl Default for DecimalConvention {
    fn default() -> Self {
        Self::Fixed(Decimal::Point)
    }
}

/// The unit of every column of durations.
pub const SECONDS: &str = "seconds";

const MISSING: [&str; 15] = [
    "", "na", "n/a", "n.a.", "nan", "-nan", "null", "none", "<na>", "?", "-", "--", ".", "..",
    "\u{2014}",
];
const SPREADSHEET_ERRORS: [&str; 16] = [
    "#n/a",
    "#div/0!",
    "#value!",
    "#ref!",
    "#num!",
    "#name?",
    "#null!",
    "#spill!",
    "#calc!",
    "#field!",
    "#blocked!",
    "#connect!",
    "#busy!",
    "#unknown!",
    "#getting_data",
    "#data!",
];
pub const CURRENCIES: [char; 6] = ['$', '€', '£', '¥', '₹', '₩'];

pub fn read(text: &str) -> Cell {
    let text = text.trim();
    let plain = |value, mark| Cell::Number(Number { value, mark, unit: String::new() });
    if let Ok(value) = text.parse::<f64>() {
        let mark = text
            .split_once('.')
            .map_or(DecimalEvidence::Unseen, |(whole, rest)| mark_of(whole, rest, Decimal::Point));
        return if value.is_nan() { Cell::Missing } else { plain(value, mark) };
    }
    let is_word = |word: &&str| text.eq_ignore_ascii_case(word);
    if MISSING.iter().chain(&SPREADSHEET_ERRORS).any(is_word) {
        Cell::Missing
    } else if let Some(truth) = ["false", "true"].iter().position(is_word) {
        plain(truth as f64, DecimalEvidence::Unseen)
    } else if !text.chars().any(char::is_numeric) {
        Cell::Text
    } else if let Some(value) = duration(text) {
        Cell::Number(Number { value, mark: DecimalEvidence::Unseen, unit: SECONDS.into() })
    } else if is_date(text) {
        Cell::Date
    } else {
        formatted(text).map_or(Cell::Text, Cell::Number)
    }
}

/// The seconds of a duration as pandas writes it: `2 days 03:00:00.5`, or `-1 days +23:00:00`.
fn duration(text: &str) -> Option<f64> {
    let (days, clock) = text.split_once(" days ")?;
    let (hours, rest) = clock.split_once(':')?;
    let (minutes, seconds) = rest.split_once(':')?;
    let whole = |text: &str| text.parse::<i32>().ok().map(f64::from);
    let minutes = (whole(days)? * 24.0 + whole(hours)?) * 60.0 + whole(minutes)?;
    Some(minutes * 60.0 + seconds.parse::<f64>().ok()?)
}

/// What a single `mark` between the digits `whole` and `rest` shows.
fn mark_of(whole: &str, rest: &str, mark: Decimal) -> DecimalEvidence {
    let whole = whole.trim_start_matches(['-', '+']);
    let groups = rest.len() == 3 && rest.bytes().all(|byte| byte.is_ascii_digit());
    if groups && (1..=3).contains(&whole.len()) && !whole.starts_with('0') {
        DecimalEvidence::Either(mark)
    } else {
        DecimalEvidence::Is(mark)
    }
}

/// A number as a spreadsheet displays it: `(1,234.50)`, `−3,5`, `$12`, `40%`, `70 kg`.
fn formatted(text: &str) -> Option<Number> {
    let text: String = text.nfkc().map(|c| if matches!(c, '−' | '–') { '-' } else { c }).collect();
    let bracketed = text.strip_prefix('(').and_then(|rest| rest.strip_suffix(')'));
    let inner = bracketed.unwrap_or(&text);
    let first = inner.find(|c: char| c.is_ascii_digit() || c == '.' || c == ',')?;
    let (before, rest) = inner.split_at(first);
    let length =
        rest.find(|c: char| !c.is_ascii_digit() && !".,'’ ".contains(c)).unwrap_or(rest.len());
    let (digits, after) = rest.split_at(length);
    let (mut value, mut mark) = grouped(digits.trim_end())?;
    let mut after = after.trim();
    let fortran = after.strip_prefix('D').filter(|power| power.starts_with(['+', '-']));
    if let Some(power) =
        after.strip_prefix(['e', 'E']).or(fortran).and_then(|power| power.parse::<i32>().ok())
    {
        value = format!("{value}e{power}").parse().ok()?;
        after = "";
        if let DecimalEvidence::Either(decimal) = mark {
            mark = DecimalEvidence::Is(decimal);
        }
    }
    let is_sign = |c: char| matches!(c, '-' | '+' | ' ');
    let negative = bracketed.is_some() || before.contains('-') || after == "-";
    let before = before.trim_matches(is_sign);
    let after = if after == "-" { "" } else { after };
    let is_unit = after.chars().count() <= 8
        && !after.starts_with(|c: char| c.is_ascii_punctuation() && !"%$".contains(c));
    let has_code = after.chars().filter(char::is_ascii_digit).count() > 1;
    (before.trim_matches(CURRENCIES).is_empty() && is_unit && !has_code).then(|| Number {
        value: if negative { -value } else { value },
        mark,
        unit: format!("{before}{after}"),
    })
}

/// Digits with a decimal mark and marks between thousands.
fn grouped(digits: &str) -> Option<(f64, DecimalEvidence)> {
    let decimal_for = |mark: char| if mark == ',' { Decimal::Comma } else { Decimal::Point };
    let last = digits
        .rfind(['.', ','])
        .map(|position| (position, char::from(digits.as_bytes()[position])));
    let (whole, fraction, mark) = match last {
        None => (digits, "", DecimalEvidence::Unseen),
        // A mark that repeats groups thousands, so the decimal mark is the other one.
        Some((_, '.')) if digits.matches('.').count() > 1 => {
            (digits, "", DecimalEvidence::Is(Decimal::Comma))
        }
        Some((_, ',')) if digits.matches(',').count() > 1 => {
            (digits, "", DecimalEvidence::Is(Decimal::Point))
        }
        Some((position, mark)) => (
            &digits[..position],
            &digits[position + 1..],
            mark_of(&digits[..position], &digits[position + 1..], decimal_for(mark)),
        ),
    };
    let groups: Vec<_> = whole.split(|c: char| !c.is_ascii_digit()).collect();
    let regular = match &groups[..] {
        // Groups of two are India's lakhs.
        [first, middle @ .., last] => {
            (1..=3).contains(&first.len())
                && middle.iter().all(|group| matches!(group.len(), 2 | 3))
                && last.len() == 3
        }
        _ => true,
    };
    Some((format!("{}.{fraction}", groups.concat()).parse().ok().filter(|_| regular)?, mark))
}

fn is_date(text: &str) -> bool {
    const MONTHS: [&str; 12] = [
        "january",
        "february",
        "march",
        "april",
        "may",
        "june",
        "july",
        "august",
        "september",
        "october",
        "november",
        "december",
    ];
    let numbers: Vec<_> =
        text.split(|c: char| !c.is_ascii_digit()).filter(|digits| !digits.is_empty()).collect();
    let sizes: Vec<_> = numbers.iter().map(|number| number.len()).collect();
    let marks: String = text.chars().filter(|c| !c.is_ascii_digit()).take(2).collect();
    let leads = text.starts_with(|c: char| c.is_ascii_digit());
    let numeric = match (marks.as_str(), &sizes[..]) {
        ("--" | "//" | "..", [4, 1 | 2, 1 | 2, ..] | [1 | 2, 1 | 2, 2 | 4, ..]) => true,
        ("-" | "/", [4, 2]) => true,
        (marks, [1 | 2, 2, ..]) => marks.starts_with(':'),
        _ => false,
    };
    let is_month = |word: &str| {
        let mut starts = MONTHS.iter().filter_map(|month| month.get(..word.len()));
        word.len() >= 3 && starts.any(|start| start.eq_ignore_ascii_case(word))
    };
    (leads && numeric)
        || (text.len() <= 40 && text.split(|c: char| !c.is_alphabetic()).any(is_month))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_numbers() {
        use Decimal::{Comma, Point};
        for (text, value, mark, unit) in [
            ("1.5", 1.5, DecimalEvidence::Is(Point), ""),
            ("0,125", 0.125, DecimalEvidence::Is(Comma), ""),
            ("1,234", 1.234, DecimalEvidence::Either(Comma), ""),
            ("-1.234", -1.234, DecimalEvidence::Either(Point), ""),
            ("1.234,567", 1234.567, DecimalEvidence::Is(Comma), ""),
            ("1,234,567", 1_234_567.0, DecimalEvidence::Is(Point), ""),
            ("1\u{a0}234,5", 1234.5, DecimalEvidence::Is(Comma), ""),
            ("1'234.5", 1234.5, DecimalEvidence::Is(Point), ""),
            ("1,250E-2", 0.0125, DecimalEvidence::Is(Comma), ""),
            ("(12.5)", -12.5, DecimalEvidence::Is(Point), ""),
            ("12-", -12.0, DecimalEvidence::Unseen, ""),
            ("−３", -3.0, DecimalEvidence::Unseen, ""),
            ("-$4", -4.0, DecimalEvidence::Unseen, "$"),
            ("70 kg", 70.0, DecimalEvidence::Unseen, "kg"),
            ("-1 days +23:59:58.5", -1.5, DecimalEvidence::Unseen, "seconds"),
            ("TRUE", 1.0, DecimalEvidence::Unseen, ""),
        ] {
            assert_eq!(
                read(text),
                Cell::Number(Number { value, mark, unit: unit.into() }),
                "{text}"
            );
        }
    }

    #[test]
    fn what_is_not_a_number() {
        for text in
            ["P001", "1,2,3", "12 34", "<0.5", "18-25", "3+", "192.168.1.1", "about 3", "3a41f"]
        {
            assert_eq!(read(text), Cell::Text, "{text}");
        }
        for text in
            ["2024-01-31", "31.01.2024", "1/31/24", "31 Jan 2024", "2024-01-31T10:00:00Z", "9:30"]
        {
            assert_eq!(read(text), Cell::Date, "{text}");
        }
    }
}
