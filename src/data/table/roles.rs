//! Decides which columns of a table are numbers, categories, ids and the label.

use super::categories::{self, Census, MAX_LEVELS};
use super::numbers::{self, Reading};
use super::{Table, fold};
use crate::data::schema::positional_name;
use crate::data::{Column, DataSettings, Dataset, LABEL_NAMES, Note};
use crate::text::{counted, listed};
use anyhow::Result;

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
    let (readings, decimal_comma) = numbers::read(&table, &every);
    let roles = assign(&table, settings, &readings)?;
    let with = |role| every.iter().copied().filter(|&at| roles[at] == role).collect::<Vec<_>>();
    let (mut features, mut capped) = (Vec::new(), Vec::new());
    for (at, reading) in readings.into_iter().enumerate() {
        let name = table.names[at].clone();
        if roles[at] == Role::Number {
            let values = reading.into_values(
                &table,
                at,
                ", or give --categorical or --drop for the column",
            )?;
            features.push((Column { name, levels: Vec::new() }, values));
        } else if roles[at] == Role::Category {
            let cells = table.columns[at].texts();
            let levels = Census::of(&cells).vocabulary();
            let (values, rare) = categories::indices(&cells, &levels);
            capped.extend((!rare.is_empty()).then_some(at));
            features.push((Column { name, levels }, values));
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
    if decimal_comma {
        notes.push(Note::new("decimal", "comma", "--decimal point|comma"));
    }
    table.notes.extend(notes);
    table.assemble(features, &with(Role::Id), with(Role::Label).first().copied())
}

fn assign(table: &Table, settings: &DataSettings, readings: &[Reading]) -> Result<Vec<Role>> {
    let mut told = vec![None; readings.len()];
    for (names, setting, role) in [
        (settings.categorical.clone(), "--categorical", Role::Category),
        (settings.drop.clone(), "--drop", Role::Dropped),
        (Vec::from_iter(settings.id.get()), "--id", Role::Id),
        (Vec::from_iter(settings.label.get()), "--label", Role::Label),
    ] {
        table.require(&names, setting)?.into_iter().for_each(|at| told[at] = Some(role));
    }
    let kept = table.require(&settings.keep, "--keep")?;
    if settings.label.get().is_none() {
        let is_label = |&at: &usize| LABEL_NAMES.contains(&fold(&table.names[at]).as_str());
        if let Some(at) =
            (0..told.len()).filter(|at| told[*at].is_none() && !kept.contains(at)).find(is_label)
        {
            told[at] = Some(Role::Label);
        }
    }
    let no_ids = settings.id.get().is_some() && !told.contains(&Some(Role::Id));
    let role = |(at, reading): (usize, &Reading)| match told[at] {
        Some(Role::Category) | None if reading.numbers + reading.texts == 0 => Role::Empty,
        Some(role) => role,
        None => match guess(table, at, reading) {
            Role::Id if (no_ids || kept.contains(&at)) && reading.texts == 0 => Role::Number,
            Role::Id if kept.contains(&at) => Role::Category,
            Role::Id if no_ids => Role::Dropped,
            role => role,
        },
    };
    Ok(readings.iter().enumerate().map(role).collect())
}

fn guess(table: &Table, at: usize, reading: &Reading) -> Role {
    let name = &table.names[at];
    if is_id_name(name) || reading.dates * 2 > reading.numbers + reading.texts {
        return Role::Id;
    }
    if reading.texts == 0 && !reading.zero_padded && !reading.has_several_units() {
        // pandas writes its index first, under no name.
        let index = at == 0 && table.named && *name == positional_name(0);
        let whole = reading.values.iter().all(|value| value.fract() == 0.0);
        let counter =
            table.rows() >= 10 && reading.values.windows(2).all(|pair| pair[1] - pair[0] == 1.0);
        return if whole && (index || counter) { Role::Id } else { Role::Number };
    }
    let census = Census::of(&table.columns[at].texts());
    let mostly_distinct =
        census.distinct() * 2 > census.filled().max(8) || census.distinct() == table.rows();
    // Measurements with a slip among them are read as numbers, which gives the error that names it.
    let measured = reading.values.iter().any(|value| value.fract().abs() > 0.0);
    let mostly_numbers = reading.numbers > 9 * reading.texts && !reading.has_several_units();
    if !reading.zero_padded
        && (mostly_numbers
            || (reading.numbers > reading.texts && (measured || census.distinct() > 20)))
    {
        Role::Number
    } else if mostly_distinct {
        Role::Id
    } else {
        Role::Category
    }
}

/// `id`, `patient_id`, `Sample ID`, `customerId`, `index`, ...
pub fn is_id_name(name: &str) -> bool {
    let folded = fold(name);
    let last_word = folded.rsplit(|c: char| !c.is_alphanumeric()).next().unwrap_or("");
    let stem = name.strip_suffix("Id").or(name.strip_suffix("ID"));
    matches!(last_word, "id" | "uuid")
        || stem.is_some_and(|stem| stem.ends_with(char::is_lowercase))
        || ["index", "unnamed: 0", "__index_level_0__", "timestamp", "date"]
            .contains(&folded.as_str())
}
