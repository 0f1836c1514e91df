//! Finds a fitted model's columns in a new table.

use super::categories::{self, MAX_LEVELS};
use super::numbers::{self, Convention};
use super::{Cells, Kind, SECONDS, Table, names, roles, without_places};
use crate::data::schema::positional_name;
use crate::data::{Column, DataSettings, Dataset, Schema, Values};
use crate::util::text::{counted, listed, quoted};
use anyhow::{Result, ensure};
use std::borrow::Cow;
use std::cell::LazyCell;

pub fn find(
    mut table: Table,
    settings: &DataSettings,
    fitted: &Schema,
) -> Result<Dataset<'static>> {
    let has_layout = !table.named && table.names.len() == fitted.layout.len();
    if has_layout {
        table.names.clone_from(&fitted.layout);
    }
    if let (Some(decimal), Convention::Usually(_)) = (fitted.decimal, table.convention) {
        table.convention = Convention::AsFitted(decimal);
    }
    let passengers = |told: Option<String>, setting, known: &[String]| match told {
        Some(name) => table.require(&[name], setting),
        // A table of just the features has no others to look for.
        None if known.is_empty() || table.names.len() == fitted.width() => Ok(Vec::new()),
        None => Ok(known.iter().map(String::as_str).filter_map(table.finder()).collect()),
    };
    let mut ids = passengers(settings.id.get(), "<data.id>", &fitted.ids)?;
    let mut label = passengers(settings.label.get(), "<data.label>", fitted.label.as_slice())?;
    let found = places_by_name(&table, fitted);
    let absent = (0..fitted.width()).filter(|&at| found[at].is_none());
    let absent: Vec<_> = absent.map(|at| fitted.name(at)).collect();
    let places: Vec<_> = if (table.named || has_layout) && absent.is_empty() {
        found.into_iter().flatten().collect()
    } else {
        let lacks = counted(absent.len(), "column");
        ensure!(
            !(fitted.named && table.named),
            "it lacks {lacks} that the model needs: {}",
            listed(&absent)
        );
        let unindexed = (0..table.names.len()).filter(|&at| table.kinds[at] != Kind::Index);
        let unindexed: Vec<_> = unindexed.collect();
        if unindexed.len() != fitted.width() || settings.id.get().or(settings.label.get()).is_some()
        {
            // With no names to go by, the features are what a fit would take, in their order.
            let data = roles::infer(table, settings)?;
            let categorical = data.schema.has_categories() || fitted.has_categories();
            ensure!(
                !categorical,
                "its columns cannot be matched with the model's: give both a header, or the same layout"
            );
            return Ok(data);
        }
        ids = (0..table.names.len()).filter(|&at| table.kinds[at] == Kind::Index).collect();
        label.clear();
        unindexed
    };
    let mut is_feature = vec![false; table.names.len()];
    places.iter().for_each(|&at| is_feature[at] = true);
    let others = || (0..is_feature.len()).filter(|&at| !is_feature[at]);
    for at in others() {
        let Some(vector) = table.vector_of(at) else { continue };
        let is_used = places.iter().any(|&place| table.vector_of(place) == Some(vector));
        ensure!(
            !is_used || fitted.layout.contains(&table.names[at]),
            "column {} has longer vectors than the model was fitted on",
            quoted(vector)
        );
    }
    if table.named && ids.is_empty() && settings.id.get().is_none() {
        let is_id = |&at: &usize| {
            table.kinds[at] == Kind::Index
                || names::is_id(&table.names[at])
                || (at == 0 && table.names[0] == positional_name(0))
        };
        ids.extend(others().filter(is_id));
    }
    for group in table.require(settings.group_column().as_slice(), "<data.group>")? {
        ids.extend((!ids.contains(&group) && !label.contains(&group)).then_some(group));
    }
    let is_text = |at: &usize| matches!(table.columns[*at], Cells::Text(_));
    let (readings, _) =
        numbers::read(&table, &Vec::from_iter(places.iter().copied().filter(is_text)))?;
    let mut readings = readings.into_iter();
    let mut features = Vec::with_capacity(places.len());
    for (index, at) in places.into_iter().enumerate() {
        let typed = table.columns[at].values();
        let reading = if typed.is_none() { readings.next() } else { None };
        let column = fitted
            .columns
            .get(index)
            .cloned()
            .unwrap_or_else(|| Column::of_numbers(fitted.name(index)));
        let values = if column.levels.is_empty() {
            match typed {
                Some(values) => in_fitted_unit(values, &mut table, at, &column)?,
                None => {
                    let reading = reading.unwrap_or_default();
                    check_unit(reading.unit(), &column)?;
                    Values::F64(reading.into_values(&table, at, "")?)
                }
            }
        } else {
            let cells = table.categories(at);
            let (values, unseen) = categories::indices(&cells, &column.levels);
            let warning = (!unseen.is_empty()).then(|| {
                let kept = match column.levels.len() {
                    MAX_LEVELS => format!(" among its commonest {MAX_LEVELS}"),
                    _ => String::new(),
                };
                let name = quoted(&column.name);
                let unseen = listed(unseen);
                format!("column {name} has categories that the model has not seen{kept}: {unseen}")
            });
            table.warnings.extend(warning);
            Values::F64(table.shelve(values.into())?)
        };
        if table.rows() > 1 && (0..table.rows()).all(|row| values.get(row).is_nan()) {
            table.warnings.push(format!("column {} has no values", quoted(&column.name)));
        }
        features.push((column, values));
    }
    table.assemble(features, &ids, label.first().copied())
}

/// For each of the model's columns, the table's of that name.
fn places_by_name(table: &Table, fitted: &Schema) -> Vec<Option<usize>> {
    let name = |at: usize| match fitted.columns.get(at) {
        Some(column) => Cow::Borrowed(column.name.as_str()),
        None => Cow::Owned(fitted.name(at)),
    };
    let find = LazyCell::new(|| table.finder());
    // Where all its vectors are missing, a column does not tell their length, and stands for each place.
    let is_empty = |&at: &usize| table.columns[at].texts().iter().all(str::is_empty);
    let place = |at: usize| match table.names.get(at) {
        Some(own) if *own == name(at) => Some(at),
        _ => find(&name(at)).or_else(|| find(without_places(&name(at))).filter(is_empty)),
    };
    (0..fitted.width()).map(place).collect()
}

fn check_unit(own: Option<&str>, column: &Column) -> Result<()> {
    if let Some((own, theirs)) = own.zip(column.unit.as_deref()) {
        ensure!(
            own == theirs,
            "column {} is in {}, and the model was fitted on {}",
            quoted(&column.name),
            quoted(own),
            quoted(theirs)
        );
    }
    Ok(())
}

/// Durations are seconds. But a model that knows no unit for the column was fitted on plain counts,
/// as version 0.1 read them from Parquet, and gets those.
fn in_fitted_unit(
    values: Values<'static>,
    table: &mut Table,
    at: usize,
    column: &Column,
) -> Result<Values<'static>> {
    let Kind::Duration { ticks_per_second } = table.kinds[at] else { return Ok(values) };
    check_unit(Some(SECONDS), column)?;
    if column.unit.is_some() || ticks_per_second == 1 {
        return Ok(values);
    }
    table.warnings.push(format!(
        "column {} holds durations, and the model was fitted on plain numbers; a second is read as {ticks_per_second}",
        quoted(&column.name)
    ));
    let seconds = values.into_doubles();
    Ok(Values::F64(seconds.iter().map(|it| (it * ticks_per_second as f64).round()).collect()))
}
