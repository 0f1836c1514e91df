//! A table's rows as sentences of its categorical cells.

use super::{Cells, Kind, Table, fold};
use crate::data::{Corpus, DataSettings, LABEL_NAMES};
use crate::util::text;
use anyhow::{Context, Result, ensure};
use std::collections::HashSet;

impl Table {
    /// Takes the columns `fitted`. With none, it takes those that `categorical` names, and those of
    /// text in which a value occurs twice on average. Other text becomes ids.
    pub fn into_corpus(self, settings: &DataSettings, fitted: &[String]) -> Result<Corpus> {
        let named = |name: &crate::util::auto::Auto<String>, setting| {
            self.require(name.get().as_slice(), setting)
        };
        let (mut ids, dropped) =
            (named(&settings.id, "<data.id>")?, self.require(&settings.drop, "<data.drop>")?);
        let is_label = |&at: &usize| {
            settings.label.get().is_none() && LABEL_NAMES.contains(&fold(&self.names[at]).as_str())
        };
        let mut declared = self.require(&settings.categorical, "<data.categorical>")?;
        let untold: Vec<_> = (0..self.names.len())
            .filter(|at| !declared.contains(at) && !dropped.contains(at) && !ids.contains(at))
            .collect();
        declared.extend(untold.iter().filter(|&&at| self.kinds[at] == Kind::Category));
        ids.extend(untold.iter().filter(|&&at| self.kinds[at] == Kind::Index));
        let open = |at: &usize| !dropped.contains(at) && !declared.contains(at);
        let label = named(&settings.label, "<data.label>")?
            .pop()
            .or((0..self.names.len()).filter(|at| !dropped.contains(at)).find(is_label));
        let mut used = declared.clone();
        used.retain(|at| !dropped.contains(at) && !ids.contains(at) && Some(*at) != label);
        for at in (0..self.names.len()).filter(|at| open(at) && Some(*at) != label) {
            let Cells::Text(cells) = &self.columns[at] else { continue };
            let filled = cells.iter().map(str::trim).filter(|cell| !cell.is_empty());
            let is_number = |cell: &&str| cell.replace(',', "").parse::<f64>().is_ok();
            if !ids.contains(&at)
                && filled.clone().filter(is_number).count() * 2 < filled.clone().count()
            {
                if filled.collect::<HashSet<_>>().len() * 2 <= cells.len() {
                    &mut used
                } else {
                    &mut ids
                }
                .push(at);
            }
        }
        used.sort_unstable();
        let mut columns: Vec<_> = used.iter().map(|&at| self.names[at].clone()).collect();
        if !fitted.is_empty() {
            let find = self.finder();
            let place = |name: &String| {
                find(name).with_context(|| format!("no column {}", text::quoted(name)))
            };
            (used, columns) = (fitted.iter().map(place).collect::<Result<_>>()?, fitted.to_vec());
        }
        ensure!(
            used.len() >= 2,
            "symbols are learnt from each other, so two columns must be categorical; name them with <data.categorical>"
        );
        let (cells, mut corpus) = (
            used.iter().map(|&at| self.columns[at].texts()).collect::<Vec<_>>(),
            Corpus::default(),
        );
        for row in 0..self.rows() {
            let values = cells.iter().map(|column| fold(column.get(row))).zip(&columns);
            corpus.push(
                values
                    .filter(|(value, _)| !value.is_empty())
                    .map(|(value, name)| format!("{name}={value}")),
            );
        }
        corpus.ids =
            ids.into_iter().filter(|at| !used.contains(at)).map(|at| self.passenger(at)).collect();
        (corpus.labels, corpus.columns, corpus.name) =
            (label.map(|at| self.passenger(at)), columns, "the table".into());
        Ok(corpus)
    }
}
