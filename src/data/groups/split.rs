//! Holding rows out, so that none of them has a relative on the other side.

use super::{GroupedBy, Grouping};
use crate::data::Share;
use crate::util::rng::Rng;
use anyhow::{Result, ensure};

/// Rows to train on and rows to hold out, both in the order of the data. Rows that lie too near a
/// held-out one are in neither.
pub struct RowSplit {
    pub kept: Vec<usize>,
    pub held_out: Vec<usize>,
}

impl Grouping {
    /// Takes a `share` of `rows`, as whole groups. A fraction is drawn by the seed, and a number of
    /// rows is the last ones. Of a series it is the end, since new rows will be later ones.
    pub fn hold_out(
        &self,
        share: Share,
        rows: &[usize],
        seed: u64,
        setting: &str,
    ) -> Result<RowSplit> {
        let wanted = share.of(rows.len());
        if wanted == 0 {
            return Ok(RowSplit { kept: rows.to_vec(), held_out: Vec::new() });
        }
        let is_drawn = matches!(share, Share::Fraction(_));
        // Holds out the last `count` of the rows.
        let cut = |(mut kept, count): (Vec<usize>, usize)| {
            let held_out = kept.split_off(rows.len().saturating_sub(count));
            self.purge(kept, held_out)
        };
        let split = match &self.timeline {
            Some(timeline) if !self.interleaves => {
                let at_each_end = cut((timeline.by_progress(rows), wanted));
                // With several short series, the gap before each end may take most of the rows.
                // Then the last series are held out whole, if that keeps more.
                if 2 * at_each_end.kept.len() < rows.len().saturating_sub(wanted) {
                    let whole = cut(self.order_by_group(rows, wanted, None));
                    std::cmp::max_by_key(whole, at_each_end, |split| split.kept.len())
                } else {
                    at_each_end
                }
            }
            _ if !is_drawn && self.summary.by == GroupedBy::Utterances => {
                cut((rows.to_vec(), wanted))
            }
            _ => cut(self.order_by_group(rows, wanted, is_drawn.then(|| Rng::for_splits(seed)))),
        };
        let neighbors = match self.timeline {
            Some(_) => ", with the rows that overlap them or lie next to them (see <data.window>),",
            None => "",
        };
        ensure!(
            !split.kept.is_empty(),
            "{setting} takes {} of the {} rows, which{neighbors} leaves none to train on",
            split.held_out.len(),
            rows.len()
        );
        Ok(split)
    }

    /// Puts `rows` in the order of their groups, which `rng` shuffles. Also gives the number of
    /// rows to hold out: those of the fewest last groups that have the `wanted` number.
    fn order_by_group(
        &self,
        rows: &[usize],
        wanted: usize,
        rng: Option<Rng>,
    ) -> (Vec<usize>, usize) {
        let Some(partition) = &self.groups else {
            let mut rows = rows.to_vec();
            if let Some(mut rng) = rng {
                rng.shuffle(&mut rows);
            }
            return (rows, wanted);
        };
        let rows = partition.sorted_by_group(rows);
        let mut groups: Vec<_> =
            rows.chunk_by(|&a, &b| partition.group_of(a) == partition.group_of(b)).collect();
        if let Some(mut rng) = rng {
            rng.shuffle(&mut groups);
        }
        // The first group is always kept.
        let mut taken = 0;
        for group in groups.iter().skip(1).rev() {
            if taken < wanted {
                taken += group.len();
            }
        }
        // A lone group can only be cut.
        (groups.concat(), if taken == 0 || wanted >= rows.len() { wanted } else { taken })
    }

    /// Divides all rows into `count` folds, or into one for each group if those are fewer. The
    /// folds of a series are its successive parts.
    pub fn folds(&self, count: usize, seed: u64) -> Vec<RowSplit> {
        if count == 0 {
            return Vec::new();
        }
        let all = Vec::from_iter(0..self.rows);
        let mut fold_of = vec![0; self.rows];
        if let Some(timeline) = self.timeline.as_ref().filter(|_| !self.interleaves) {
            for (place, row) in timeline.by_progress(&all).into_iter().enumerate() {
                fold_of[row] = place * count / self.rows;
            }
        } else {
            let first_rows = self.groups.as_ref().map_or(all.clone(), |groups| groups.first_rows());
            let mut folds = Vec::from_iter((0..first_rows.len()).map(|group| group % count));
            Rng::for_splits(seed.wrapping_add(1)).shuffle(&mut folds);
            first_rows.into_iter().zip(folds).for_each(|(row, fold)| fold_of[row] = fold);
            all.iter().for_each(|&row| fold_of[row] = fold_of[self.group_of(row)]);
        }
        let divide = |fold: usize| {
            let (held_out, kept) = all.iter().partition(|&&row| fold_of[row] == fold);
            self.purge(kept, held_out)
        };
        (0..count).map(divide).filter(|split| !split.held_out.is_empty()).collect()
    }

    /// Whether folds are the successive parts of a series, which no seed changes.
    pub fn folds_are_stretches(&self) -> bool {
        self.timeline.is_some() && !self.interleaves
    }

    /// Drops the kept rows that are too near a held-out one in time, or are copies of one.
    fn purge(&self, mut kept: Vec<usize>, mut held_out: Vec<usize>) -> RowSplit {
        kept.sort_unstable();
        held_out.sort_unstable();
        if let Some(timeline) = &self.timeline {
            let mut held_steps =
                Vec::from_iter(held_out.iter().map(|&row| timeline.step_of_row[row]));
            held_steps.sort_unstable();
            kept.retain(|&row| {
                let step = timeline.step_of_row[row];
                let next = held_steps.partition_point(|&other| other + timeline.gap < step);
                held_steps.get(next).is_none_or(|&other| other > step + timeline.gap)
            });
        }
        if let Some(copies) = &self.copies {
            let mut is_held_out = vec![false; self.rows];
            held_out.iter().for_each(|&row| is_held_out[copies.group_of(row)] = true);
            let is_new = |&row: &usize| !is_held_out[copies.group_of(row)];
            // A series that does little but repeat itself will go on doing so.
            if 10 * kept.iter().copied().filter(is_new).count() >= kept.len() {
                kept.retain(is_new);
            }
        }
        RowSplit { kept, held_out }
    }
}
