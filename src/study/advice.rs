//! What a comparison says: its table, and one sentence of advice.

use super::compare::{Comparison, Entry};
use crate::data::write;
use crate::eval::{HeldOut, JudgedOn, Outcome, Verdict, margin};
use crate::model::Method;
use crate::util::text::{aligned, counted, figure};
use anyhow::Result;
use std::fmt;

/// What a method must add to the mean of trustworthiness and continuity.
const WORTHWHILE_NEIGHBORHOOD: f64 = 0.01;

impl Entry {
    fn neighborhood(&self) -> Option<f64> {
        Some((self.trustworthiness? + self.continuity?) / 2.0)
    }

    /// By the rule of the verdict.
    fn rebuilds_better(&self, rival: &Self, groups: &[usize]) -> bool {
        let errors = HeldOut {
            autoencoder: self.errors.clone(),
            pca: rival.errors.clone(),
            clamped_pca: Vec::new(),
            column_means: rival.errors.clone(),
            groups: groups.to_vec(),
        };
        Verdict::new(&errors, JudgedOn::Holdout)
            .is_some_and(|it| it.outcome == Outcome::Autoencoder && it.pca > 1e-9)
    }

    /// If the 95% interval of the gain in nearest-neighbour hits lies above zero.
    fn classifies_better(&self, rival: &Self, groups: &[usize]) -> bool {
        let gain = |(own, other): (&Option<bool>, &Option<bool>)| {
            f64::from(*own == Some(true)) - f64::from(*other == Some(true))
        };
        let gains: Vec<_> = self.hits.iter().zip(&rival.hits).map(gain).collect();
        gains.iter().sum::<f64>() / gains.len() as f64 > margin(&gains, groups)
    }

    fn keeps_neighbors_better(&self, rival: &Self, _: &[usize]) -> bool {
        self.neighborhood()
            .zip(rival.neighborhood())
            .is_some_and(|(own, other)| own - other >= WORTHWHILE_NEIGHBORHOOD)
    }
}

impl Comparison {
    pub const HEADER: [&str; 8] = [
        "codes",
        "method",
        "error",
        "trustworthiness",
        "continuity",
        "nearest neighbour %",
        "probe %",
        "seconds",
    ];

    /// At the most codes. For each purpose it is PCA, unless another method is clearly better.
    pub fn recommendation(&self) -> String {
        let fitted = || self.entries.iter().filter(|entry| entry.codes.is_some());
        let Some(dim) = fitted().map(|entry| entry.dim).max() else {
            return "No method could be fitted.".into();
        };
        // LDA takes part with the most codes that it has.
        let rivals = || {
            fitted()
                .filter(|entry| fitted().all(|it| it.method != entry.method || it.dim <= entry.dim))
        };
        type Purpose =
            (&'static str, fn(&Entry) -> Option<f64>, fn(&Entry, &Entry, &[usize]) -> bool);
        let purposes: [Purpose; 3] = [
            ("rebuild rows", |it| Some(-it.error?), Entry::rebuilds_better),
            ("keep neighbours together", Entry::neighborhood, Entry::keeps_neighbors_better),
            ("tell the labels apart", |it| it.neighbor_accuracy, Entry::classifies_better),
        ];
        let mut choices: Vec<(Method, Vec<&str>)> = Vec::new();
        for (purpose, merit, beats) in purposes {
            let measured = rivals().filter_map(|entry| Some((merit(entry)?, entry)));
            let Some((_, best)) = measured.max_by(|a, b| a.0.total_cmp(&b.0)) else { continue };
            let method = rivals()
                .find(|pca| pca.method == Method::Pca && !beats(best, pca, &self.groups))
                .unwrap_or(best)
                .method;
            match choices.iter_mut().find(|(chosen, _)| *chosen == method) {
                Some((_, served)) => served.push(purpose),
                None => choices.push((method, vec![purpose])),
            }
        }
        let (codes, is_tie) = (counted(dim, "code"), |choice: &mut (Method, _)| {
            choice.0 == Method::Pca && rivals().count() > 1
        });
        let tied = choices.extract_if(.., is_tie).next().map(|(_, served)| in_words(&served));
        let advice = |(method, served): &(Method, Vec<&str>)| {
            format!(
                "{}{} to {}",
                if *method == Method::Autoencoder { "the " } else { "" },
                method.name(),
                in_words(served)
            )
        };
        let advice = choices.iter().map(advice).collect::<Vec<_>>().join(", and ");
        match tied {
            Some(tied) if choices.is_empty() => {
                format!("At {codes}, use PCA to {tied}: no other method is clearly better.")
            }
            Some(tied) => {
                format!("At {codes}, use {advice}; to {tied}, nothing clearly beats PCA.")
            }
            None => format!("At {codes}, use {advice}."),
        }
    }

    /// A row under [`Self::HEADER`] for each entry that has figures.
    pub fn table(&self) -> Vec<Vec<String>> {
        let row = |it: &Entry| {
            let fixed = |value: Option<f64>, digits: usize| {
                value.map_or(String::new(), |value| format!("{value:.digits$}"))
            };
            let figures = [
                (it.trustworthiness, 3),
                (it.continuity, 3),
                (it.neighbor_accuracy, 1),
                (it.probe_accuracy, 1),
                (it.seconds, 2),
            ];
            let first = [
                it.dim.to_string(),
                it.method.name().into(),
                it.error.map_or(String::new(), figure),
            ];
            first.into_iter().chain(figures.map(|(value, digits)| fixed(value, digits))).collect()
        };
        self.entries.iter().filter(|entry| entry.codes.is_some()).map(row).collect()
    }

    /// How the figures were measured, and each method's remark once.
    pub fn footnotes(&self) -> Vec<String> {
        let units = if self.in_data_units { "the data's units" } else { "scaled units" };
        let mut notes = vec![format!(
            "Fitted on {} and measured on {} others, with {} for trustworthiness and continuity. Errors are in {units}.",
            counted(self.training_rows, "row"),
            self.held_out.rows.count(),
            counted(self.neighbors, "neighbour")
        )];
        notes.extend(self.unlabelled.iter().map(|why| format!("There are no accuracies: {why}.")));
        let remarks = self.entries.iter().filter_map(|entry| {
            Some(format!("{}: {}.", entry.method.name(), entry.remark.as_ref()?))
        });
        for remark in remarks {
            if !notes.contains(&remark) {
                notes.push(remark);
            }
        }
        notes
    }

    pub fn to_csv(&self) -> Result<Vec<u8>> {
        let mut out = csv::Writer::from_writer(Vec::new());
        for entry in &self.entries {
            out.serialize(Entry {
                remark: entry.remark.as_ref().map(|it| write::inert(it).into()),
                ..entry.clone()
            })?;
        }
        Ok(out.into_inner()?)
    }
}

/// `a`, `a and b`, `a, b and c`.
fn in_words(items: &[&str]) -> String {
    match items {
        [earlier @ .., last] if !earlier.is_empty() => format!("{} and {last}", earlier.join(", ")),
        _ => items.concat(),
    }
}

impl fmt::Display for Comparison {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let table = crate::util::text::without_empty_columns(
            [vec![Self::HEADER.map(str::to_owned).to_vec()], self.table()].concat(),
        );
        writeln!(
            out,
            "{}\n\n{}\n{}",
            self.recommendation(),
            aligned(&table),
            self.footnotes().join("\n")
        )
    }
}
