//! Decides which columns of a table are numbers, categories, ids and the label.

use super::categories::{self, Census, MAX_LEVELS};
use super::cell::{self, Cell};
use super::numbers::{self, Reading};
use super::{Kind, Table, fold, names};
use crate::data::groups::{MIN_GROUPS, Partition, Standardized};
use crate::data::schema::positional_name;
use crate::data::{
    Column, DataSettings, Dataset, Decimal, LABEL_NAMES, Note, Passenger, Values, spread,
};
use crate::util::auto::Auto;
use crate::util::text::{counted, listed};
use anyhow::Result;
use std::borrow::Cow;
use std::collections::HashSet;

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Number,
    Category,
    /// Tells rows apart instead of describing them: an id, a date or free text.
    Id,
    Label,
    Dropped,
    Empty,
}

pub fn infer(mut table: Table, settings: &DataSettings) -> Result<Dataset<'static>> {
    let every: Vec<_> = (0..table.names.len()).collect();
    let (readings, decimal) = numbers::read(&table, &every)?;
    let roles = assign(&table, settings, &readings)?;
    let with = |role| every.iter().copied().filter(|&at| roles[at] == role).collect::<Vec<_>>();
    let told = [settings.id.get(), settings.group_column()].map(|name| name.map(|it| fold(&it)));
    let is_inferred_number = |&at: &usize| {
        let name = &table.names[at];
        readings[at].texts == 0
            && table.kinds[at] != Kind::Index
            && !told.contains(&Some(fold(name)))
    };
    let left_out = with(Role::Id).into_iter().filter(is_inferred_number);
    let left_out: Vec<_> = left_out.map(|at| table.names[at].clone()).collect();
    let (mut features, mut capped) = (Vec::new(), Vec::new());
    for (at, reading) in readings.into_iter().enumerate() {
        let name = table.names[at].clone();
        if roles[at] == Role::Number {
            let unit = reading.unit().map(str::to_owned);
            let values = reading.into_values(
                &table,
                at,
                ", or give <data.categorical> or <data.drop> for the column",
            )?;
            features.push((Column { name, levels: Vec::new(), unit }, Values::F64(values)));
        } else if roles[at] == Role::Category {
            let cells = table.categories(at);
            let levels = Census::of(&cells).vocabulary();
            let (values, rare) = categories::indices(&cells, &levels);
            capped.extend((!rare.is_empty()).then_some(at));
            let values = Values::F64(table.shelve(values.into())?);
            features.push((Column { name, levels, unit: None }, values));
        }
    }
    let names = |columns: &[usize]| listed(columns.iter().map(|&at| &table.names[at]));
    let or_none =
        |role| Some(names(&with(role))).filter(|it| !it.is_empty()).unwrap_or("none".into());
    let mut notes = vec![
        Note::new("id", or_none(Role::Id), "--id COLUMN|none, --keep COLUMN"),
        Note::new("label", or_none(Role::Label), "--label COLUMN|none"),
        Note::new("numbers", counted(with(Role::Number).len(), "column"), "--drop COLUMN"),
        Note::new("categories", or_none(Role::Category), "--categorical COLUMN"),
    ];
    if !capped.is_empty() {
        let finding = format!("only the commonest {MAX_LEVELS} of {}", names(&capped));
        notes.push(Note::new("levels", finding, "--drop COLUMN"));
    }
    // A separator at the end of each line makes a nameless empty column, which is not worth a word.
    let empty: Vec<_> = with(Role::Empty)
        .into_iter()
        .filter(|&at| table.names[at] != positional_name(at))
        .collect();
    if !empty.is_empty() {
        notes.push(Note::new("empty", format!("{}, left out", names(&empty)), "--drop COLUMN"));
    }
    let units = features.iter().filter_map(|(column, _)| column.unit.as_ref());
    if units.clone().next().is_some() {
        notes.push(Note::new(
            "units",
            format!("{}, read beside numbers", listed(units)),
            "--categorical COLUMN",
        ));
    }
    if decimal == Some(Decimal::Comma) {
        notes.push(Note::new("decimal", "comma", "--decimal point|comma"));
    }
    table.notes.extend(notes);
    let mut data = table.assemble(features, &with(Role::Id), with(Role::Label).first().copied())?;
    data.schema.decimal = decimal;
    data.numbers_left_out = left_out;
    Ok(data)
}

fn assign(table: &Table, settings: &DataSettings, readings: &[Reading]) -> Result<Vec<Role>> {
    let mut told = vec![None; readings.len()];
    for (names, setting, role) in [
        (settings.categorical.clone(), "<data.categorical>", Role::Category),
        (settings.drop.clone(), "<data.drop>", Role::Dropped),
        (Vec::from_iter(settings.group_column()), "<data.group>", Role::Id),
        (Vec::from_iter(settings.id.get()), "<data.id>", Role::Id),
        (Vec::from_iter(settings.label.get()), "<data.label>", Role::Label),
    ] {
        table.require(&names, setting)?.into_iter().for_each(|at| told[at] = Some(role));
    }
    let kept = table.require(&settings.keep, "<data.keep>")?;
    if settings.label.get().is_none() {
        let open = (0..told.len()).filter(|at| told[*at].is_none() && !kept.contains(at));
        let is_label = |&at: &usize| LABEL_NAMES.contains(&fold(&table.names[at]).as_str());
        let is_answer = |&at: &usize| {
            names::is_answer(&table.names[at]) && Census::of(&table.categories(at)).distinct() <= 2
        };
        let answers: Vec<_> = open.clone().filter(is_answer).collect();
        // There is one label. Other answers are no features either, and travel as ids do.
        let label = open.clone().find(is_label).or(answers.first().copied());
        answers.into_iter().for_each(|at| told[at] = Some(Role::Id));
        label.into_iter().for_each(|at| told[at] = Some(Role::Label));
    }
    let no_ids = table.require(settings.id.get().as_slice(), "<data.id>")?.is_empty()
        && settings.id != Auto::Auto;
    let may_be_series = settings.ordered != Auto::Is(false);
    let mut roles =
        Vec::from_iter(readings.iter().enumerate().map(|(at, reading)| match told[at] {
            Some(Role::Category) | None if reading.numbers + reading.texts == 0 => Role::Empty,
            Some(role) => role,
            None => match guess(table, at, reading, may_be_series) {
                Role::Id if no_ids && table.kinds[at] == Kind::Index && !kept.contains(&at) => {
                    Role::Dropped
                }
                Role::Id if (no_ids || kept.contains(&at)) && table.kinds[at] == Kind::Category => {
                    Role::Category
                }
                Role::Id if (no_ids || kept.contains(&at)) && reading.texts == 0 => Role::Number,
                Role::Id if kept.contains(&at) => Role::Category,
                Role::Id if no_ids => Role::Dropped,
                role => role,
            },
        }));
    if settings.group == Auto::Auto && !no_ids {
        let open = (0..roles.len()).filter(|at| told[*at].is_none() && !kept.contains(at));
        let is_subject = |&at: &usize| names_subjects(table, at, readings, &roles, settings);
        for at in open.filter(is_subject).collect::<Vec<_>>() {
            roles[at] = Role::Id;
        }
    }
    Ok(roles)
}

/// Whether a column that would be a feature says whose measurements the rows are. New rows will be
/// those of other subjects, so it is an id. It must look like one, by its name or by values such as
/// `S01`, and the rows that share a value must be alike.
fn names_subjects(
    table: &Table,
    at: usize,
    readings: &[Reading],
    roles: &[Role],
    settings: &DataSettings,
) -> bool {
    let is_named = names::is_subject(&table.names[at]);
    let is_possible = match roles[at] {
        Role::Category => is_named || has_serial_names(table, at),
        Role::Number => is_named && !is_measured(&readings[at]),
        _ => false,
    };
    if !is_possible || (is_named && settings.window.is_some()) {
        return is_possible;
    }
    let groups = Partition::by_text(&table.columns[at].texts());
    let others = (0..roles.len()).filter(|&other| other != at && roles[other] == Role::Number);
    let cells = |row: usize, column: usize| readings[column].values[row];
    let values = Standardized::new(table.rows(), &Vec::from_iter(others), &cells);
    groups.count() >= MIN_GROUPS && values.likeness_within(&groups).is_some()
}

/// Whether a column's values are all one word and a number.
fn has_serial_names(table: &Table, at: usize) -> bool {
    let cells = table.columns[at].texts();
    let stem = |row: usize| {
        let text = cells.get(row).trim();
        Some(text.trim_end_matches(|c: char| c.is_ascii_digit())).filter(|it| it.len() < text.len())
    };
    stem(0).is_some() && spread(cells.len(), 200).into_iter().all(|row| stem(row) == stem(0))
}

/// Whether an id holds dates or times, by its first cells or by its name.
pub fn holds_times(id: &Passenger) -> bool {
    let first = id.cells.iter().take(20).map(cell::read).filter(|cell| *cell != Cell::Missing);
    let (dates, others): (Vec<_>, Vec<_>) = first.partition(|cell| *cell == Cell::Date);
    dates.len() > others.len() || (names::mentions_time(&id.name) && !names::is_key(&id.name))
}

fn is_measured(reading: &Reading) -> bool {
    reading.values.iter().any(|value| value.fract().abs() > 0.0)
}

fn guess(table: &Table, at: usize, reading: &Reading, may_be_series: bool) -> Role {
    let name = &table.names[at];
    let measured = is_measured(reading);
    let dated = reading.dates * 2 > reading.numbers + reading.texts;
    match table.kinds[at] {
        Kind::Index => return Role::Id,
        Kind::VectorElement => return Role::Number,
        _ if dated || (names::is_id(name) && !measured) => return Role::Id,
        Kind::Category => return Role::Category,
        Kind::Plain | Kind::Duration { .. } => {}
    }
    if reading.texts == 0 && !reading.zero_padded && !reading.has_several_units() {
        // A gap does not make a measurement of a counter or a clock.
        let mut present = Cow::Borrowed(&reading.values[..]);
        if reading.numbers < present.len() {
            present.to_mut().retain(|value| !value.is_nan());
        }
        let is_id = (!measured && numbers_the_rows(table, at, &reading.values, &present))
            || (may_be_series && is_clock(name, &present));
        return if is_id { Role::Id } else { Role::Number };
    }
    let census = Census::of(&table.categories(at));
    let mostly_distinct =
        census.distinct() * 2 > census.filled().max(8) || census.distinct() == table.rows();
    // Measurements with slips among them are read as numbers, which gives the error that names one.
    let words =
        census.levels().filter(|text| matches!(cell::read(text), Cell::Text | Cell::Date)).count();
    let many = census.distinct() - words > 20;
    let slips = reading.numbers > reading.texts
        && (measured || (reading.texts == 1 && reading.numbers > 9));
    if !reading.zero_padded && (slips || (many && (measured || words <= 3))) {
        Role::Number
    } else if mostly_distinct {
        Role::Id
    } else {
        Role::Category
    }
}

/// Whether a column of whole numbers counts, dates or keys the rows instead of measuring them.
/// `values` are its `cells` without the missing ones.
fn numbers_the_rows(table: &Table, at: usize, cells: &[f64], values: &[f64]) -> bool {
    let name = &table.names[at];
    // pandas writes its index first, under no name.
    if at == 0 && table.named && *name == positional_name(0) {
        return true;
    }
    let distinct =
        || values.iter().map(|value| value.to_bits()).collect::<HashSet<_>>().len() == values.len();
    let counts = || {
        let offsets = cells.iter().enumerate().map(|(row, cell)| cell - row as f64);
        offsets.filter(|offset| !offset.is_nan()).is_sorted_by(|a, b| a == b)
    };
    let serial_days = || names::is_moment(name) && are_serial_days(values);
    // Ascending `20240131`s or Unix times.
    let stamps = || names::mentions_time(name) && values[0] > 1e7 && values.is_sorted();
    let keys = || names::is_key(name) && distinct();
    values.len() >= 10 && (counts() || serial_days() || stamps() || keys())
}

/// A spreadsheet's days from 1954 to 2064.
fn are_serial_days(values: &[f64]) -> bool {
    values.iter().all(|value| (20_000.0..60_000.0).contains(value))
}

/// Whether a column of numbers is the time of each row. Its name alone is not enough, since `Time`
/// may be a loan's term: it must run on through the file, or be a spreadsheet's dates.
fn is_clock(name: &str, values: &[f64]) -> bool {
    if values.len() < 10 || !names::mentions_time(name) {
        return false;
    }
    let steps = values.windows(2).map(|pair| pair[1] - pair[0]);
    let direction = crate::data::median(steps.clone().filter(|&step| step != 0.0));
    let ticks = steps.clone().filter(|&step| step * direction > 0.0).count();
    // The clock starts again with each series in the file.
    let resets = steps.clone().filter(|&step| step * direction < 0.0).count();
    let runs_on = 20 * resets <= ticks && ticks >= 20.min(values.len() - 1).max(values.len() / 100);
    let regular = steps.filter(|&step| (step / direction - 1.0).abs() < 0.05).count();
    match names::is_moment(name) {
        true => runs_on || (are_serial_days(values) && values.iter().any(|it| it.fract() != 0.0)),
        // A file may be sorted by a duration such as `response_time`, but not in even steps.
        false => runs_on && 5 * regular >= 4 * ticks && 2 * ticks >= values.len(),
    }
}
