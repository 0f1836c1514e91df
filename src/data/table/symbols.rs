//! A table's rows as sentences of its categorical cells.

use super::{Cells, Kind, Table, fold};
use crate::data::{Corpus, DataSettings, LABEL_NAMES};
use crate::util::auto::Auto;
use crate::util::text;
use anyhow::{Context, Result, ensure};
use std::collections::HashSet;

impl Table {
    /// Takes the columns `fitted`. With none, it takes those that `categorical` names, and those of
    /// text in which a value occurs twice on average. Other text becomes ids.
    pub fn into_corpus(self, settings: &DataSettings, fitted: &[String]) -> Result<Corpus> {
        let named = |name: &Auto<String>, setting| self.require(name.get().as_slice(), setting);
        let mut ids = named(&settings.id, "<data.id>")?;
        let dropped = self.require(&settings.drop, "<data.drop>")?;
        let is_label = |&column: &usize| {
            settings.label.get().is_none()
                && LABEL_NAMES.contains(&fold(&self.names[column]).as_str())
        };
        let mut declared = self.require(&settings.categorical, "<data.categorical>")?;
        let undeclared: Vec<_> = (0..self.names.len())
            .filter(|column| {
                !declared.contains(column) && !dropped.contains(column) && !ids.contains(column)
            })
            .collect();
        declared.extend(undeclared.iter().filter(|&&column| self.kinds[column] == Kind::Category));
        ids.extend(undeclared.iter().filter(|&&column| self.kinds[column] == Kind::Index));
        let open = |column: &usize| !dropped.contains(column) && !declared.contains(column);
        let label = named(&settings.label, "<data.label>")?
            .pop()
            .or((0..self.names.len()).filter(|column| !dropped.contains(column)).find(is_label));
        let mut sources = declared.clone();
        sources.retain(|column| {
            !dropped.contains(column) && !ids.contains(column) && Some(*column) != label
        });
        for column in (0..self.names.len()).filter(|column| open(column) && Some(*column) != label)
        {
            let Cells::Text(cells) = &self.columns[column] else { continue };
            let filled = cells.iter().map(str::trim).filter(|cell| !cell.is_empty());
            let is_number = |cell: &&str| cell.replace(',', "").parse::<f64>().is_ok();
            let is_mostly_text =
                filled.clone().filter(is_number).count() * 2 < filled.clone().count();
            if ids.contains(&column) || !is_mostly_text {
                continue;
            }
            let distinct: HashSet<_> = filled.collect();
            if distinct.len() * 2 <= cells.len() {
                sources.push(column);
            } else {
                ids.push(column);
            }
        }
        sources.sort_unstable();
        let mut columns: Vec<_> =
            sources.iter().map(|&column| self.names[column].clone()).collect();
        if !fitted.is_empty() {
            let find = self.finder();
            let place = |name: &String| {
                find(name).with_context(|| format!("no column {}", text::quoted(name)))
            };
            sources = fitted.iter().map(place).collect::<Result<_>>()?;
            columns = fitted.to_vec();
        }
        ensure!(
            sources.len() >= 2,
            "symbols are learnt from each other, so two columns must be categorical; name them with <data.categorical>"
        );
        let cells = sources.iter().map(|&column| self.columns[column].texts()).collect::<Vec<_>>();
        let mut corpus = Corpus::default();
        for row in 0..self.rows() {
            let values = cells.iter().map(|texts| fold(texts.get(row))).zip(&columns);
            let filled = values.filter(|(value, _)| !value.is_empty());
            corpus.push(filled.map(|(value, name)| format!("{name}={value}")));
        }
        corpus.ids = ids
            .into_iter()
            .filter(|id| !sources.contains(id))
            .map(|id| self.metadata_column(id))
            .collect();
        corpus.labels = label.map(|column| self.metadata_column(column));
        corpus.columns = columns;
        corpus.name = "the table".into();
        Ok(corpus)
    }
}
