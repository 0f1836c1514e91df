//! Where the rows of a series lie in time.

use super::{MIN_GROUPS, Partition};
use crate::data::{Dataset, MetadataColumn};

/// The rows of one or more series along a single line, with the series too far apart to be related.
#[derive(Clone)]
pub struct Timeline {
    /// Each row's step on the line.
    pub step_of_row: Vec<usize>,
    /// Rows that are at most so many steps apart are related.
    pub gap: usize,
    /// How far each row is through its own series, from 0 to 1.
    progress: Vec<f64>,
}

impl Timeline {
    /// `tracks` has the rows of each series in order. Each row is a `window` of steps, which may be
    /// 1, and steps are related up to the lag `memory`.
    pub fn new(tracks: &[Vec<usize>], window: usize, memory: usize) -> Self {
        let rows = tracks.iter().map(Vec::len).sum();
        let mut timeline = Self {
            step_of_row: vec![0; rows],
            gap: window - 1 + memory,
            progress: vec![0.0; rows],
        };
        let mut start = 0;
        for track in tracks {
            for (step, &row) in track.iter().enumerate() {
                // The first rows of a series share its first whole window.
                timeline.step_of_row[row] = start + step.max(window - 1);
                timeline.progress[row] = step as f64 / track.len() as f64;
            }
            start += (track.len() + window + timeline.gap).next_multiple_of(timeline.stretch());
        }
        timeline
    }

    /// The steps in a stretch. Most of its rows are unrelated to those of the next.
    pub fn stretch(&self) -> usize {
        (2 * self.gap).max(1)
    }

    pub fn stretches(&self) -> Partition {
        Partition::by_key(self.step_of_row.len(), |row| {
            Some((self.step_of_row[row] / self.stretch()) as u64)
        })
    }

    /// `rows` from the starts of the series to their ends.
    pub fn by_progress(&self, rows: &[usize]) -> Vec<usize> {
        let mut rows = rows.to_vec();
        rows.sort_by(|&a, &b| self.progress[a].total_cmp(&self.progress[b]));
        rows
    }
}

/// The times of the rows, as far as a column gives them.
pub enum RowTimes {
    Absent,
    /// The file's order is that of the times, or their spelling does not tell otherwise.
    InOrder,
    /// A number for each row that has the order of the times, which is not that of the file.
    Shuffled(Vec<f64>),
}

impl RowTimes {
    /// Reads the first column of times in which most rows of a track differ. Times that only name a
    /// month or a batch do not put rows in order.
    pub fn of(data: &Dataset, tracks: &[Vec<usize>]) -> Self {
        let changes_often = |column: &&MetadataColumn| {
            let first = &tracks[0][..tracks[0].len().min(10_000)];
            let changes = first.chunk_by(|&a, &b| column.cells.get(a) == column.cells.get(b));
            changes.count() >= MIN_GROUPS
        };
        let mut columns = data.ids.iter().filter(|id| data.times.contains(&id.name));
        let Some(column) = columns.find(changes_often) else { return Self::Absent };
        let Some(times) = column.cells.iter().map(sort_key).collect::<Option<Vec<_>>>() else {
            return Self::InOrder;
        };
        let steps = tracks.iter().flat_map(|track| track.windows(2));
        let steps = steps.map(|pair| times[pair[1]] - times[pair[0]]);
        let forward = steps.clone().filter(|&step| step > 0.0).count();
        let backward = steps.filter(|&step| step < 0.0).count();
        // A log may be newest first, and its clock may be reset now and then.
        if 20 * forward.min(backward) <= forward + backward {
            Self::InOrder
        } else {
            Self::Shuffled(times)
        }
    }

    /// `tracks` in the order of time, if that is not the order that they have.
    pub fn sorted(&self, tracks: &[Vec<usize>]) -> Option<Vec<Vec<usize>>> {
        let Self::Shuffled(times) = self else { return None };
        let mut tracks = tracks.to_vec();
        tracks.iter_mut().for_each(|track| track.sort_by(|&a, &b| times[a].total_cmp(&times[b])));
        Some(tracks)
    }
}

/// A number that has the order of a time. A number stays as it is, and a date that starts with its
/// year becomes its digits, `YYYYMMDDhhmmss`.
fn sort_key(text: &str) -> Option<f64> {
    let text = text.trim();
    if let Ok(number) = text.parse() {
        return Some(number);
    }
    let mut parts = text.split(|c: char| !c.is_ascii_digit()).filter(|part| !part.is_empty());
    let year: f64 = parts.next().filter(|year| year.len() == 4)?.parse().ok()?;
    let next = |key: f64, _| Some(100.0 * key + parts.next().unwrap_or("0").parse::<f64>().ok()?);
    (0..5).try_fold(year, next)
}
