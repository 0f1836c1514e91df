//! Holding rows out, so that none of them has a relative on the other side.

use super::{Basis, Grouping};
use crate::data::Share;
use crate::util::rng::Rng;
use anyhow::{Result, ensure};

/// Both in the order of the data. Rows that lie too near a held-out one are in neither.
pub struct Division {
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
    ) -> Result<Division> {
        let wanted = share.of(rows.len());
        if wanted == 0 {
            return Ok(Division { kept: rows.to_vec(), held_out: Vec::new() });
        }
        let is_drawn = matches!(share, Share::Fraction(_));
        let cut = |(mut kept, count): (Vec<usize>, usize)| {
            let held_out = kept.split_off(rows.len().saturating_sub(count));
            self.apart(kept, held_out)
        };
        let division = match &self.timeline {
            Some(timeline) if !self.interleaves => {
                let at_each_end = cut((timeline.by_progress(rows), wanted));
                // Of several short series, the gap before each end takes too much. The last go whole.
                match 2 * at_each_end.kept.len() < rows.len().saturating_sub(wanted) {
                    true => {
                        let whole = cut(self.line_up(rows, wanted, None));
                        std::cmp::max_by_key(whole, at_each_end, |it| it.kept.len())
                    }
                    false => at_each_end,
                }
            }
            _ if !is_drawn && self.summary.by == Basis::Utterances => cut((rows.to_vec(), wanted)),
            _ => cut(self.line_up(rows, wanted, is_drawn.then(|| Rng::for_splits(seed)))),
        };
        let neighbors = match self.timeline {
            Some(_) => ", with the rows that overlap them or lie next to them (see <data.window>),",
            None => "",
        };
        ensure!(
            !division.kept.is_empty(),
            "{setting} takes {} of the {} rows, which{neighbors} leaves none to train on",
            division.held_out.len(),
            rows.len()
        );
        Ok(division)
    }

    /// Puts `rows` in the order of their groups, which `rng` shuffles. Also gives the rows in the
    /// last groups, as many of them as hold the `wanted` rows.
    fn line_up(&self, rows: &[usize], wanted: usize, rng: Option<Rng>) -> (Vec<usize>, usize) {
        let Some(partition) = &self.groups else {
            let mut rows = rows.to_vec();
            rng.into_iter().for_each(|mut rng| rng.shuffle(&mut rows));
            return (rows, wanted);
        };
        let rows = partition.gathered(rows);
        let mut groups: Vec<_> =
            rows.chunk_by(|&a, &b| partition.group_of(a) == partition.group_of(b)).collect();
        rng.into_iter().for_each(|mut rng| rng.shuffle(&mut groups));
        let mut taken = 0;
        for group in groups.iter().skip(1).rev() {
            if taken < wanted {
                taken += group.len();
            }
        }
        // A lone group can only be cut.
        (groups.concat(), if taken == 0 || wanted >= rows.len() { wanted } else { taken })
    }

    /// Divides all rows into `count` folds, or into one for each group if those are fewer. The folds
    /// of a series are its successive parts.
    pub fn folds(&self, count: usize, seed: u64) -> Vec<Division> {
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
            let first_rows = self.groups.as_ref().map_or(all.clone(), |it| it.first_rows());
            let mut folds = Vec::from_iter((0..first_rows.len()).map(|group| group % count));
            Rng::for_splits(seed.wrapping_add(1)).shuffle(&mut folds);
            first_rows.into_iter().zip(folds).for_each(|(row, fold)| fold_of[row] = fold);
            all.iter().for_each(|&row| fold_of[row] = fold_of[self.group_of(row)]);
        }
        let divide = |fold: usize| {
            let (held_out, kept) = all.iter().partition(|&&row| fold_of[row] == fold);
            self.apart(kept, held_out)
        };
        (0..count).map(divide).filter(|division| !division.held_out.is_empty()).collect()
    }

    /// Whether folds are the successive parts of a series, which no seed changes.
    pub fn folds_are_stretches(&self) -> bool {
        self.timeline.is_some() && !self.interleaves
    }

    /// Drops the kept rows that are too near a held-out one in time, or are copies of one.
    fn apart(&self, mut kept: Vec<usize>, mut held_out: Vec<usize>) -> Division {
        kept.sort_unstable();
        held_out.sort_unstable();
        if let Some(timeline) = &self.timeline {
            let mut places = Vec::from_iter(held_out.iter().map(|&row| timeline.places[row]));
            places.sort_unstable();
            kept.retain(|&row| {
                let place = timeline.places[row];
                let next = places.partition_point(|&other| other + timeline.gap < place);
                places.get(next).is_none_or(|&other| other > place + timeline.gap)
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
        Division { kept, held_out }
    }
}
