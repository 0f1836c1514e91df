//! Finds a fitted model's columns in a new table.

use super::categories::{self, MAX_LEVELS};
use super::{Table, numbers, roles};
use crate::data::schema::positional_name;
use crate::data::{Column, DataSettings, Dataset, Schema};
use crate::text::{counted, listed, quoted};
use anyhow::{Result, ensure};

pub fn find(table: Table, settings: &DataSettings, fitted: &Schema) -> Result<Dataset<'static>> {
    let find = table.finder();
    let passengers = |told: Option<String>, setting, known: &[String]| match told {
        Some(name) => table.require(&[name], setting),
        None => Ok(known.iter().filter_map(|name| find(name)).collect()),
    };
    let mut ids = passengers(settings.id.get(), "--id", &fitted.ids)?;
    let mut label = passengers(settings.label.get(), "--label", fitted.label.as_slice())?;
    let found: Vec<_> = (0..fitted.width()).map(|at| find(&fitted.name(at))).collect();
    let by_name = fitted.named && table.named;
    let places: Vec<_> = if by_name {
        let absent: Vec<_> =
            fitted.columns.iter().zip(&found).filter(|(_, at)| at.is_none()).collect();
        let names = listed(absent.iter().map(|(column, _)| &column.name));
        ensure!(
            absent.is_empty(),
            "it lacks {} that the model needs: {names}",
            counted(absent.len(), "column")
        );
        found.into_iter().flatten().collect()
    } else if table.names.len() == fitted.width()
        && settings.id.get().or(settings.label.get()).is_none()
    {
        (ids, label) = Default::default();
        (0..fitted.width()).collect()
    } else if !table.named
        && table.names.len() == fitted.width() + ids.len() + label.len()
        && !found.contains(&None)
    {
        found.into_iter().flatten().collect()
    } else {
        // With no names to go by, the features are what a fit would take, in their order.
        let data = roles::infer(table, settings)?;
        let categorical = data.schema.has_categories() || fitted.has_categories();
        ensure!(
            !categorical,
            "its columns cannot be matched with the model's: give both a header, or the same layout"
        );
        return Ok(data);
    };
    if by_name && ids.is_empty() && settings.id.get().is_none() {
        let is_id = |&at: &usize| {
            roles::is_id_name(&table.names[at]) || (at == 0 && table.names[0] == positional_name(0))
        };
        ids.extend((0..table.names.len()).filter(is_id).filter(|at| !places.contains(at)));
    }
    let (readings, _) = numbers::read(&table, &places);
    let (mut features, mut warnings) = (Vec::new(), Vec::new());
    for (column, (reading, at)) in readings.into_iter().zip(places).enumerate() {
        let (name, levels) = (fitted.name(column), fitted.vocabulary(column).to_vec());
        let values = if levels.is_empty() {
            reading.into_values(&table, at, "")?
        } else {
            let cells = table.columns[at].texts();
            let (values, unseen) = categories::indices(&cells, &levels);
            if !unseen.is_empty() && levels.len() < MAX_LEVELS {
                warnings.push(format!(
                    "column {} has categories that the model has not seen: {}",
                    quoted(&name),
                    listed(unseen)
                ));
            }
            values
        };
        features.push((Column { name, levels }, values));
    }
    Ok(Dataset { warnings, ..table.assemble(features, &ids, label.first().copied())? })
}
