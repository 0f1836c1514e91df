//! Decides which columns of a table are numbers, categories, ids and the label.

use super::categories::{self, LevelCounts, MAX_LEVELS};
use super::cell::{self, Cell};
use super::numbers::{self, ParsedColumn};
use super::{Kind, Table, fold, names};
use crate::data::groups::{MIN_GROUPS, Partition, StandardizedColumns};
use crate::data::schema::positional_name;
use crate::data::{Column, DataSettings, Dataset, Decimal, LABEL_NAMES, Note, Values, spread};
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

/// Makes a data set for a fit. Each column gets the role that the settings give, or else a guess.
pub fn infer(mut table: Table, settings: &DataSettings) -> Result<Dataset<'static>> {
    let every: Vec<_> = (0..table.names.len()).collect();
    let (parsed_columns, decimal) = numbers::read(&table, &every)?;
    let roles = assign_roles(&table, settings, &parsed_columns)?;
    let columns_with =
        |role| every.iter().copied().filter(|&column| roles[column] == role).collect::<Vec<_>>();
    let given =
        [settings.id.get(), settings.group_column()].map(|name| name.map(|name| fold(&name)));
    let is_inferred_number = |&column: &usize| {
        let name = &table.names[column];
        parsed_columns[column].texts == 0
            && table.kinds[column] != Kind::Index
            && !given.contains(&Some(fold(name)))
    };
    let left_out = columns_with(Role::Id).into_iter().filter(is_inferred_number);
    let left_out: Vec<_> = left_out.map(|column| table.names[column].clone()).collect();
    let mut features = Vec::new();
    let mut capped = Vec::new();
    for (column, parsed) in parsed_columns.into_iter().enumerate() {
        let name = table.names[column].clone();
        if roles[column] == Role::Number {
            let unit = parsed.unit().map(str::to_owned);
            let values = parsed.into_values(
                &table,
                column,
                ", or give <data.categorical> or <data.drop> for the column",
            )?;
            features.push((Column { name, levels: Vec::new(), unit }, Values::F64(values)));
        } else if roles[column] == Role::Category {
            let cells = table.categories(column);
            let levels = LevelCounts::of(&cells).vocabulary();
            let (values, rare) = categories::indices(&cells, &levels);
            capped.extend((!rare.is_empty()).then_some(column));
            let values = Values::F64(table.spill_if_large(values.into())?);
            features.push((Column { name, levels, unit: None }, values));
        }
    }
    let names = |columns: &[usize]| listed(columns.iter().map(|&column| &table.names[column]));
    let or_none = |role| {
        Some(names(&columns_with(role))).filter(|list| !list.is_empty()).unwrap_or("none".into())
    };
    let mut notes = vec![
        Note::new("id", or_none(Role::Id), "--id COLUMN|none, --keep COLUMN"),
        Note::new("label", or_none(Role::Label), "--label COLUMN|none"),
        Note::new("numbers", counted(columns_with(Role::Number).len(), "column"), "--drop COLUMN"),
        Note::new("categories", or_none(Role::Category), "--categorical COLUMN"),
    ];
    if !capped.is_empty() {
        let finding = format!("only the commonest {MAX_LEVELS} of {}", names(&capped));
        notes.push(Note::new("levels", finding, "--drop COLUMN"));
    }
    // A separator at the end of each line makes a nameless empty column, which is not worth a word.
    let empty: Vec<_> = columns_with(Role::Empty)
        .into_iter()
        .filter(|&column| table.names[column] != positional_name(column))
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
    let mut data = table.assemble(
        features,
        &columns_with(Role::Id),
        columns_with(Role::Label).first().copied(),
    )?;
    data.schema.decimal = decimal;
    data.numbers_left_out = left_out;
    Ok(data)
}

fn assign_roles(
    table: &Table,
    settings: &DataSettings,
    parsed_columns: &[ParsedColumn],
) -> Result<Vec<Role>> {
    let mut given = vec![None; parsed_columns.len()];
    for (names, setting, role) in [
        (settings.categorical.clone(), "<data.categorical>", Role::Category),
        (settings.drop.clone(), "<data.drop>", Role::Dropped),
        (Vec::from_iter(settings.group_column()), "<data.group>", Role::Id),
        (Vec::from_iter(settings.id.get()), "<data.id>", Role::Id),
        (Vec::from_iter(settings.label.get()), "<data.label>", Role::Label),
    ] {
        for column in table.require(&names, setting)? {
            given[column] = Some(role);
        }
    }
    let kept = table.require(&settings.keep, "<data.keep>")?;
    if settings.label.get().is_none() {
        let open =
            (0..given.len()).filter(|column| given[*column].is_none() && !kept.contains(column));
        let is_label = |&column: &usize| LABEL_NAMES.contains(&fold(&table.names[column]).as_str());
        let is_answer = |&column: &usize| {
            names::is_answer(&table.names[column])
                && LevelCounts::of(&table.categories(column)).distinct() <= 2
        };
        let answers: Vec<_> = open.clone().filter(is_answer).collect();
        // There is one label. Other answers are no features either, and travel as ids do.
        let label = open.clone().find(is_label).or(answers.first().copied());
        for column in answers {
            given[column] = Some(Role::Id);
        }
        if let Some(column) = label {
            given[column] = Some(Role::Label);
        }
    }
    // `--id none`.
    let no_ids = table.require(settings.id.get().as_slice(), "<data.id>")?.is_empty()
        && settings.id != Auto::Auto;
    let may_be_series = settings.ordered != Auto::Is(false);
    let role_of = |(column, parsed): (usize, &ParsedColumn)| {
        let is_empty = parsed.numbers + parsed.texts == 0;
        match given[column] {
            Some(Role::Category) | None if is_empty => return Role::Empty,
            Some(role) => return role,
            None => {}
        }
        let guessed = guess_role(table, column, parsed, may_be_series);
        let is_kept = kept.contains(&column);
        if guessed != Role::Id || !(no_ids || is_kept) {
            return guessed;
        }
        // It looks like an id, and the settings say that it is none.
        match table.kinds[column] {
            Kind::Index if !is_kept => Role::Dropped,
            Kind::Category => Role::Category,
            _ if parsed.texts == 0 => Role::Number,
            _ if is_kept => Role::Category,
            _ => Role::Dropped,
        }
    };
    let mut roles: Vec<_> = parsed_columns.iter().enumerate().map(role_of).collect();
    if settings.group == Auto::Auto && !no_ids {
        let open =
            (0..roles.len()).filter(|column| given[*column].is_none() && !kept.contains(column));
        let is_subject =
            |&column: &usize| identifies_subjects(table, column, parsed_columns, &roles, settings);
        for column in open.filter(is_subject).collect::<Vec<_>>() {
            roles[column] = Role::Id;
        }
    }
    Ok(roles)
}

/// Whether a column that would be a feature says whose measurements the rows are. New rows will be
/// those of other subjects, so it is an id. It must look like one, by its name or by values such as
/// `S01`, and the rows that share a value must be alike.
fn identifies_subjects(
    table: &Table,
    column: usize,
    parsed_columns: &[ParsedColumn],
    roles: &[Role],
    settings: &DataSettings,
) -> bool {
    let is_named = names::is_subject(&table.names[column]);
    let is_possible = match roles[column] {
        Role::Category => is_named || has_serial_names(table, column),
        Role::Number => is_named && !is_measured(&parsed_columns[column]),
        _ => false,
    };
    if !is_possible || (is_named && settings.window.is_some()) {
        return is_possible;
    }
    let groups = Partition::by_text(&table.columns[column].texts());
    let others = (0..roles.len()).filter(|&other| other != column && roles[other] == Role::Number);
    let cells = |row: usize, other: usize| parsed_columns[other].values[row];
    let values = StandardizedColumns::new(table.rows(), &Vec::from_iter(others), &cells);
    groups.count() >= MIN_GROUPS && values.similarity_within(&groups).is_some()
}

/// Whether a column's values are all one word and a number.
fn has_serial_names(table: &Table, column: usize) -> bool {
    let cells = table.columns[column].texts();
    let stem = |row: usize| {
        let text = cells.get(row).trim();
        Some(text.trim_end_matches(|c: char| c.is_ascii_digit()))
            .filter(|stem| stem.len() < text.len())
    };
    stem(0).is_some() && spread(cells.len(), 200).into_iter().all(|row| stem(row) == stem(0))
}

/// Whether any value has a fraction, as measurements do and ids do not.
fn is_measured(parsed: &ParsedColumn) -> bool {
    parsed.values.iter().any(|value| value.fract().abs() > 0.0)
}

fn guess_role(table: &Table, column: usize, parsed: &ParsedColumn, may_be_series: bool) -> Role {
    let name = &table.names[column];
    let measured = is_measured(parsed);
    let dated = parsed.dates * 2 > parsed.numbers + parsed.texts;
    match table.kinds[column] {
        Kind::Index => return Role::Id,
        Kind::VectorElement => return Role::Number,
        _ if dated || (names::is_id(name) && !measured) => return Role::Id,
        Kind::Category => return Role::Category,
        Kind::Plain | Kind::Duration { .. } => {}
    }
    if parsed.texts == 0 && !parsed.zero_padded && !parsed.has_several_units() {
        // A gap does not make a measurement of a counter or a clock.
        let mut present = Cow::Borrowed(&parsed.values[..]);
        if parsed.numbers < present.len() {
            present.to_mut().retain(|value| !value.is_nan());
        }
        let is_id = (!measured && is_row_number(table, column, &parsed.values, &present))
            || (may_be_series && is_clock(name, &present));
        return if is_id { Role::Id } else { Role::Number };
    }
    let level_counts = LevelCounts::of(&table.categories(column));
    let mostly_distinct = level_counts.distinct() * 2 > level_counts.filled().max(8)
        || level_counts.distinct() == table.rows();
    // Measurements with slips among them are read as numbers, which gives the error that names one.
    let words = level_counts
        .levels()
        .filter(|text| matches!(cell::read(text), Cell::Text | Cell::Date))
        .count();
    let has_many_numbers = level_counts.distinct() - words > 20;
    let has_slips =
        parsed.numbers > parsed.texts && (measured || (parsed.texts == 1 && parsed.numbers > 9));
    if !parsed.zero_padded && (has_slips || (has_many_numbers && (measured || words <= 3))) {
        Role::Number
    } else if mostly_distinct {
        Role::Id
    } else {
        Role::Category
    }
}

/// Whether a column of whole numbers counts, dates or keys the rows instead of measuring them.
/// `values` are its `cells` without the missing ones.
fn is_row_number(table: &Table, column: usize, cells: &[f64], values: &[f64]) -> bool {
    let name = &table.names[column];
    // pandas writes its index first, under no name.
    if column == 0 && table.named && *name == positional_name(0) {
        return true;
    }
    let distinct =
        || values.iter().map(|value| value.to_bits()).collect::<HashSet<_>>().len() == values.len();
    let is_counter = || {
        let offsets = cells.iter().enumerate().map(|(row, cell)| cell - row as f64);
        offsets.filter(|offset| !offset.is_nan()).is_sorted_by(|a, b| a == b)
    };
    let serial_days = || names::is_moment(name) && are_serial_days(values);
    // Ascending `20240131`s or Unix times.
    let are_timestamps = || names::mentions_time(name) && values[0] > 1e7 && values.is_sorted();
    let are_keys = || names::is_key(name) && distinct();
    values.len() >= 10 && (is_counter() || serial_days() || are_timestamps() || are_keys())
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
        true => {
            runs_on || (are_serial_days(values) && values.iter().any(|value| value.fract() != 0.0))
        }
        // A file may be sorted by a duration such as `response_time`, but not in even steps.
        false => runs_on && 5 * regular >= 4 * ticks && 2 * ticks >= values.len(),
    }
}
