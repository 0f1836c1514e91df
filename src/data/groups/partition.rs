//! Rows divided into groups.

use crate::data::table::Texts;
use rayon::prelude::*;
use xxhash_rust::xxh3::xxh3_64;

/// Fewer inferred groups than this are likelier to be kinds of rows, which new data will have too,
/// than a sample of subjects. And they would be too few to judge on.
pub const MIN_GROUPS: usize = 20;

/// Rows divided into groups. It holds for each row the first row of its group, which also serves as
/// the group's number.
#[derive(Clone)]
pub struct Partition(Vec<u32>);

impl Partition {
    /// Rows with the same key are a group. One with no key is alone.
    pub fn by_key(rows: usize, key: impl Fn(usize) -> Option<u64> + Sync) -> Self {
        let mut keyed: Vec<_> = (0..rows as u32)
            .into_par_iter()
            .with_min_len(4096)
            .filter_map(|row| Some((key(row as usize)?, row)))
            .collect();
        keyed.par_sort_unstable();
        let mut first = Vec::from_iter(0..rows as u32);
        for group in keyed.chunk_by(|a, b| a.0 == b.0) {
            for &(_, row) in &group[1..] {
                first[row as usize] = group[0].1;
            }
        }
        Self(first)
    }

    /// Rows with the same text are a group, and a row with none is alone.
    pub fn by_text(cells: &Texts) -> Self {
        Self::by_key(cells.len(), |row| {
            let text = cells.get(row).trim();
            (!text.is_empty()).then(|| xxh3_64(text.as_bytes()))
        })
    }

    /// Joins each pair of rows in turn, unless that makes a group of over `most`.
    pub fn linked(rows: usize, pairs: impl Iterator<Item = (usize, usize)>, most: usize) -> Self {
        let mut groups = Self(Vec::from_iter(0..rows as u32));
        let mut sizes = vec![1; rows];
        for (a, b) in pairs {
            let mut roots = [a, b].map(|row| groups.root(row));
            roots.sort_unstable();
            let [first, second] = roots;
            if first != second && sizes[first] + sizes[second] <= most {
                sizes[first] += sizes[second];
                groups.0[second] = first as u32;
            }
        }
        groups.join([]);
        groups
    }

    pub fn rows(&self) -> usize {
        self.0.len()
    }

    pub fn group_of(&self, row: usize) -> usize {
        self.0[row] as usize
    }

    /// The first row of each group.
    pub fn first_rows(&self) -> Vec<usize> {
        (0..self.rows()).filter(|&row| self.group_of(row) == row).collect()
    }

    /// The number of groups.
    pub fn count(&self) -> usize {
        (0..self.rows()).filter(|&row| self.group_of(row) == row).count()
    }

    /// The number of rows in each group, indexed by the group's first row.
    pub fn sizes(&self) -> Vec<u32> {
        let mut sizes = vec![0; self.rows()];
        self.0.iter().for_each(|&group| sizes[group as usize] += 1);
        sizes
    }

    /// Whether the rows of each group follow each other.
    pub fn is_in_runs(&self) -> bool {
        self.0.is_sorted()
    }

    /// `rows` with each group together. The groups, and the rows within them, keep their order.
    pub fn sorted_by_group(&self, rows: &[usize]) -> Vec<usize> {
        let mut rows = rows.to_vec();
        rows.sort_by_key(|&row| self.0[row]);
        rows
    }

    /// The rows of each group.
    pub fn members(&self) -> Vec<Vec<usize>> {
        let rows = self.sorted_by_group(&Vec::from_iter(0..self.rows()));
        rows.chunk_by(|&a, &b| self.0[a] == self.0[b]).map(<[_]>::to_vec).collect()
    }

    /// Merges the groups of each pair of rows, by union-find.
    pub fn join(&mut self, pairs: impl IntoIterator<Item = (usize, usize)>) {
        for (a, b) in pairs {
            let roots = [a, b].map(|row| self.root(row));
            self.0[roots[0].max(roots[1])] = roots[0].min(roots[1]) as u32;
        }
        // A parent always comes before its child, so one pass takes every row to its root.
        for row in 0..self.rows() {
            self.0[row] = self.0[self.group_of(row)];
        }
    }

    fn root(&mut self, mut row: usize) -> usize {
        while self.group_of(row) != row {
            self.0[row] = self.0[self.group_of(row)];
            row = self.group_of(row);
        }
        row
    }

    /// Breaks each group of more than `most` rows up into single rows.
    pub fn dissolve_above(&mut self, most: usize) {
        let sizes = self.sizes();
        for (row, group) in self.0.iter_mut().enumerate() {
            if sizes[*group as usize] as usize > most {
                *group = row as u32;
            }
        }
    }
}
