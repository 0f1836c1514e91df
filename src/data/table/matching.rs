//! Finds a fitted model's columns in a new table.

use super::categories::{self, MAX_LEVELS};
use super::numbers::{self, Convention};
use super::{Table, names, roles};
use crate::data::schema::positional_name;
use crate::data::{Column, DataSettings, Dataset, Schema};
use crate::text::{counted, listed, quoted};
use anyhow::{Result, ensure};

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
    let find = table.finder();
    let passengers = |told: Option<String>, setting, known: &[String]| match told {
        Some(name) => table.require(&[name], setting),
        None => Ok(known.iter().filter_map(|name| find(name)).collect()),
    };
    let mut ids = passengers(settings.id.get(), "--id", &fitted.ids)?;
    let mut label = passengers(settings.label.get(), "--label", fitted.label.as_slice())?;
    let absent: Vec<_> =
        (0..fitted.width()).map(|at| fitted.name(at)).filter(|name| find(name).is_none()).collect();
    let places: Vec<_> = if (table.named || has_layout) && absent.is_empty() {
        (0..fitted.width()).filter_map(|at| find(&fitted.name(at))).collect()
    } else {
        let lacks = counted(absent.len(), "column");
        ensure!(
            !(fitted.named && table.named),
            "it lacks {lacks} that the model needs: {}",
            listed(&absent)
        );
        if table.names.len() != fitted.width()
            || settings.id.get().or(settings.label.get()).is_some()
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
        (ids, label) = Default::default();
        (0..fitted.width()).collect()
    };
    if table.named && ids.is_empty() && settings.id.get().is_none() {
        let is_id = |&at: &usize| {
            names::is_id(&table.names[at]) || (at == 0 && table.names[0] == positional_name(0))
        };
        ids.extend((0..table.names.len()).filter(is_id).filter(|at| !places.contains(at)));
    }
    for group in table.require(settings.group_column().as_slice(), "--group")? {
        ids.extend((!ids.contains(&group) && !label.contains(&group)).then_some(group));
    }
    let (readings, _) = numbers::read(&table, &places)?;
    let mut features = Vec::new();
    for (index, (reading, at)) in readings.into_iter().zip(places).enumerate() {
        let column = fitted
            .columns
            .get(index)
            .cloned()
            .unwrap_or_else(|| Column::of_numbers(fitted.name(index)));
        let values = if column.levels.is_empty() {
            if let Some((own, theirs)) = reading.unit().zip(column.unit.as_deref()) {
                ensure!(
                    own == theirs,
                    "column {} is in {}, and the model was fitted on {}",
                    quoted(&column.name),
                    quoted(own),
                    quoted(theirs)
                );
            }
            reading.into_values(&table, at, "")?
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
            table.shelve(values.into())?
        };
        if values.len() > 1 && values.iter().all(|value| value.is_nan()) {
            table.warnings.push(format!("column {} has no values", quoted(&column.name)));
        }
        features.push((column, values));
    }
    table.assemble(features, &ids, label.first().copied())
}
