//! Finds a fitted model's columns in a new table.

use super::categories::{self, MAX_LEVELS};
use super::cell::{DecimalConvention, SECONDS};
use super::numbers;
use super::{Cells, Kind, Table, names, roles, without_places};
use crate::data::schema::positional_name;
use crate::data::{Column, DataSettings, Dataset, Schema, Values};
use crate::util::text::{counted, listed, quoted};
use anyhow::{Result, ensure};
use std::borrow::Cow;
use std::cell::LazyCell;

/// Makes a data set for a `fitted` model. Columns are matched by name where both sides have names,
/// and otherwise by position. A *place* is a column's index in the new table.
pub fn find(
    mut table: Table,
    settings: &DataSettings,
    fitted: &Schema,
) -> Result<Dataset<'static>> {
    let has_layout = !table.named && table.names.len() == fitted.layout.len();
    if has_layout {
        table.names.clone_from(&fitted.layout);
    }
    if let (Some(decimal), DecimalConvention::Usually(_)) = (fitted.decimal, table.convention) {
        table.convention = DecimalConvention::AsFitted(decimal);
    }
    let find_metadata = |given: Option<String>, setting, known: &[String]| match given {
        Some(name) => table.require(&[name], setting),
        // A table of just the features has no others to look for.
        None if known.is_empty() || table.names.len() == fitted.width() => Ok(Vec::new()),
        None => Ok(known.iter().map(String::as_str).filter_map(table.finder()).collect()),
    };
    let mut ids = find_metadata(settings.id.get(), "<data.id>", &fitted.ids)?;
    let mut label = find_metadata(settings.label.get(), "<data.label>", fitted.label.as_slice())?;
    let found = places_by_name(&table, fitted);
    let absent = (0..fitted.width()).filter(|&column| found[column].is_none());
    let absent: Vec<_> = absent.map(|column| fitted.name(column)).collect();
    let places: Vec<_> = if (table.named || has_layout) && absent.is_empty() {
        found.into_iter().flatten().collect()
    } else {
        let lacks = counted(absent.len(), "column");
        ensure!(
            !(fitted.named && table.named),
            "it lacks {lacks} that the model needs: {}",
            listed(&absent)
        );
        let unindexed = (0..table.names.len()).filter(|&place| table.kinds[place] != Kind::Index);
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
        ids = (0..table.names.len()).filter(|&place| table.kinds[place] == Kind::Index).collect();
        label.clear();
        unindexed
    };

    // Ids and labels go along to the output.
    let mut is_feature = vec![false; table.names.len()];
    places.iter().for_each(|&place| is_feature[place] = true);
    let others = || (0..is_feature.len()).filter(|&place| !is_feature[place]);
    for place in others() {
        let Some(vector) = table.vector_of(place) else { continue };
        let is_used = places.iter().any(|&place| table.vector_of(place) == Some(vector));
        ensure!(
            !is_used || fitted.layout.contains(&table.names[place]),
            "column {} has longer vectors than the model was fitted on",
            quoted(vector)
        );
    }
    if table.named && ids.is_empty() && settings.id.get().is_none() {
        let is_id = |&place: &usize| {
            table.kinds[place] == Kind::Index
                || names::is_id(&table.names[place])
                || (place == 0 && table.names[0] == positional_name(0))
        };
        ids.extend(others().filter(is_id));
    }
    for group in table.require(settings.group_column().as_slice(), "<data.group>")? {
        ids.extend((!ids.contains(&group) && !label.contains(&group)).then_some(group));
    }

    // The features, read as the model's columns were.
    let is_text = |place: &usize| matches!(table.columns[*place], Cells::Text(_));
    let (parsed_columns, _) =
        numbers::read(&table, &Vec::from_iter(places.iter().copied().filter(is_text)))?;
    let mut parsed_columns = parsed_columns.into_iter();
    let mut features = Vec::with_capacity(places.len());
    for (index, place) in places.into_iter().enumerate() {
        let typed = table.columns[place].values();
        let parsed = if typed.is_none() { parsed_columns.next() } else { None };
        let column = fitted
            .columns
            .get(index)
            .cloned()
            .unwrap_or_else(|| Column::of_numbers(fitted.name(index)));
        let values = if column.levels.is_empty() {
            match typed {
                Some(values) => in_fitted_unit(values, &mut table, place, &column)?,
                None => {
                    let parsed = parsed.unwrap_or_default();
                    check_unit(parsed.unit(), &column)?;
                    Values::F64(parsed.into_values(&table, place, "")?)
                }
            }
        } else {
            let cells = table.categories(place);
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
            Values::F64(table.spill_if_large(values.into())?)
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
    let name = |index: usize| match fitted.columns.get(index) {
        Some(column) => Cow::Borrowed(column.name.as_str()),
        None => Cow::Owned(fitted.name(index)),
    };
    let find = LazyCell::new(|| table.finder());
    // Where all its vectors are missing, a column does not tell their length, and stands for each
    // place.
    let is_empty = |&place: &usize| table.columns[place].texts().iter().all(str::is_empty);
    let place = |column: usize| match table.names.get(column) {
        Some(found) if *found == name(column) => Some(column),
        _ => find(&name(column)).or_else(|| find(without_places(&name(column))).filter(is_empty)),
    };
    (0..fitted.width()).map(place).collect()
}

fn check_unit(found: Option<&str>, column: &Column) -> Result<()> {
    if let Some((found, fitted)) = found.zip(column.unit.as_deref()) {
        ensure!(
            found == fitted,
            "column {} is in {}, and the model was fitted on {}",
            quoted(&column.name),
            quoted(found),
            quoted(fitted)
        );
    }
    Ok(())
}

/// Durations are seconds. But a model that knows no unit for the column was fitted on plain counts,
/// as version 0.1 read them from Parquet, and gets those.
fn in_fitted_unit(
    values: Values<'static>,
    table: &mut Table,
    place: usize,
    column: &Column,
) -> Result<Values<'static>> {
    let Kind::Duration { ticks_per_second } = table.kinds[place] else { return Ok(values) };
    check_unit(Some(SECONDS), column)?;
    if column.unit.is_some() || ticks_per_second == 1 {
        return Ok(values);
    }
    table.warnings.push(format!(
        "column {} holds durations, and the model was fitted on plain numbers; a second is read as {ticks_per_second}",
        quoted(&column.name)
    ));
    let seconds = values.into_doubles();
    Ok(Values::F64(seconds.iter().map(|value| (value * ticks_per_second as f64).round()).collect()))
}
