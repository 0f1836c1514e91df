//! Finds the groups of a data set: those that the settings name, or else those that the rows show.

use super::series::{FEWEST_STRETCHES, OrderHint, Series};
use super::timeline::{RowTimes, Timeline};
use super::{GroupedBy, Grouping, MIN_GROUPS, Partition, StandardizedColumns, copies, similarity};
use crate::data::table::names;
use crate::data::{DataSettings, Dataset, MetadataColumn, Note, Rows, WindowKind, scattered};
use crate::util::auto::Auto;
use crate::util::text::{WrongCall, counted, listed, quoted, require};
use anyhow::Result;
use std::collections::BTreeMap;

const GROUP_FLAG: &str = "--group COLUMN|none";
const ORDER_FLAG: &str = "--ordered true|false";
/// Fewer stretches of a series than this cannot show that a network is better.
const MIN_STRETCHES: usize = FEWEST_STRETCHES + 2;

impl Grouping {
    /// Adds what it inferred to `notes`. An `auto` in the `settings` is replaced where a plain
    /// value gives the same groups.
    pub fn of(data: &Dataset, settings: &mut DataSettings, notes: &mut Vec<Note>) -> Result<Self> {
        if let Some(column) = data.named_groups(settings)? {
            let groups = Partition::by_text(&column.cells);
            let name = quoted(&column.name);
            require!(groups.count() > 1, "{name} has one value, so no group can be held out");
            return Ok(Self::of_groups(groups, GroupedBy::Column(column.name.clone())));
        }
        if let (Some(WindowKind::Speech { .. }), Some(names)) =
            (&data.schema.framing, data.ids.first())
        {
            return Ok(Self::of_utterances(data, names));
        }
        let steps = data.steps();
        let inference = Inference { data, steps: &steps, settings };
        let grouping = inference.run(notes);
        let summary = &grouping.summary;
        if summary.by == GroupedBy::Rows && summary.covers_only.is_none() {
            settings.group.settle(|| "none".into());
        }
        // A column of times is read as such only while the order may be time.
        if summary.by == GroupedBy::Stretches || data.times.is_empty() {
            settings.ordered.settle(|| summary.by == GroupedBy::Stretches);
        }
        Ok(grouping)
    }

    /// For the test rows of a fit with these `settings`. They need not have its column of groups.
    pub fn of_test(test: &Dataset, settings: &DataSettings) -> Result<Self> {
        let mut settings = settings.clone();
        match test.named_groups(&settings) {
            // The rows of a single subject are all that such a test set can be judged on.
            Ok(Some(column)) if Partition::by_text(&column.cells).count() == 1 => {
                return Ok(Self::of_rows(test.rows.count()));
            }
            Ok(_) => {}
            Err(_) => settings.group = Auto::Auto,
        }
        Self::of(test, &mut settings, &mut Vec::new())
    }

    fn of_utterances(data: &Dataset, names: &MetadataColumn) -> Self {
        let utterances = Partition::by_text(&names.cells);
        let timeline = Timeline::new(&utterances.members(), 1, data.schema.shape[0] - 1);
        if utterances.count() == 1 {
            return Self::of_series(timeline);
        }
        let grouping = Self::of_groups(utterances, GroupedBy::Utterances);
        Self { timeline: Some(timeline), ..grouping.interleaved() }
    }
}

impl Dataset<'_> {
    /// The groups that came with the rows, or the id or label that `data.group` names.
    pub(in crate::data) fn named_groups(
        &self,
        settings: &DataSettings,
    ) -> Result<Option<&MetadataColumn>> {
        let Some(name) = settings.group_column().filter(|_| self.groups.is_none()) else {
            return Ok(self.groups.as_ref());
        };
        let found = self.metadata_column_named(&name).ok_or_else(|| {
            let names = listed(self.metadata_columns().map(|column| &column.name));
            let others = if names.is_empty() { "none".into() } else { names };
            WrongCall(format!(
                "<data.group>: no column {}; the ids and labels are {others}",
                quoted(&name)
            ))
        });
        Ok(Some(found?))
    }

    /// The id that tells several series in one file apart, for windows of `length` steps. Of
    /// several such ids, the one with the most values wins.
    pub(in crate::data) fn series_id(&self, length: usize) -> Option<&MetadataColumn> {
        let cells = |row, column| self.rows.cell(row, column);
        let values =
            StandardizedColumns::new(self.rows.count(), &self.schema.numeric_columns(), &cells);
        let count_series = |id: &&MetadataColumn| {
            let groups = Partition::by_text(&id.cells);
            let are_long = groups.rows() >= length.max(2) * groups.count();
            let are_series = || groups.is_in_runs() || values.similarity_within(&groups).is_some();
            (are_long && are_series()).then(|| groups.count())
        };
        let ids = self.ids.iter().filter(|id| !self.times.contains(&id.name));
        let counted = ids.filter_map(|id| Some((count_series(&id)?, id)));
        counted.max_by_key(|(count, _)| *count).map(|(_, id)| id)
    }
}

struct Inference<'a> {
    data: &'a Dataset<'a>,
    /// The rows of the file, which differ from the data's where those are windows.
    steps: &'a Rows<'a>,
    settings: &'a DataSettings,
}

/// Groups that were found, and what makes them so.
struct FoundGroups {
    groups: Partition,
    by: GroupedBy,
}

impl Inference<'_> {
    /// An id with enough groups settles it. Otherwise the rows may be a series, or else copies.
    /// Groups that are too few to hold out are only reported.
    fn run(&self, notes: &mut Vec<Note>) -> Grouping {
        let infers_groups = self.settings.group == Auto::Auto;
        let is_windowed = self.data.schema.framing.is_some();
        let copies = (infers_groups && !is_windowed).then(|| copies::find(self.data)).flatten();
        let mut few_groups = None;
        if let Some(found) = infers_groups.then(|| self.repeated_id()).flatten() {
            if found.groups.count() >= MIN_GROUPS {
                return found.joined_by(copies.as_ref()).into_grouping(notes);
            }
            few_groups = Some(found);
        }
        let mut grouping = match (self.series(few_groups.as_ref(), copies.as_ref(), notes), copies)
        {
            (Some(series), copies) => Grouping { copies, ..series },
            (None, Some(groups)) if groups.count() >= MIN_GROUPS => {
                FoundGroups { groups, by: GroupedBy::Copies }.into_grouping(notes)
            }
            (None, copies) => {
                few_groups = few_groups
                    .or(copies.map(|groups| FoundGroups { groups, by: GroupedBy::Copies }));
                Grouping::of_rows(self.steps.count())
            }
        };
        if let Some(found) = few_groups {
            let finding = format!("{}: too few to hold out whole", found.describe());
            notes.push(Note::new("groups", finding, GROUP_FLAG));
            grouping.summary.covers_only = Some((found.by, found.groups.count()));
        }
        grouping
    }

    fn numeric_columns(&self) -> Vec<usize> {
        self.data.schema.of_file().numeric_columns()
    }

    /// The id whose rows are most alike, preferring one that has enough groups to hold out.
    fn repeated_id(&self) -> Option<FoundGroups> {
        if let Some(WindowKind::Series { group, .. }) = &self.data.schema.framing {
            let id = self.data.metadata_column_named(group.as_ref()?)?;
            let found = FoundGroups::by_column(&id.name, Partition::by_text(&id.cells));
            return (found.groups.count() > 1).then_some(found);
        }
        let cells = |row, column| self.steps.cell(row, column);
        let by_ids = self.data.ids.iter().filter(|id| !self.data.times.contains(&id.name));
        let by_ids =
            by_ids.map(|id| FoundGroups::by_column(&id.name, Partition::by_text(&id.cells)));
        // A subject's name stays a feature where there are only a few.
        let subjects = self.data.schema.columns.iter().enumerate().filter(|(_, column)| {
            (1..MIN_GROUPS).contains(&column.levels.len()) && names::is_subject(&column.name)
        });
        let by_subjects = subjects.map(|(index, column)| {
            let level = |row| Some(cells(row, index).to_bits());
            FoundGroups::by_column(&column.name, Partition::by_key(self.steps.count(), level))
        });
        let candidates: Vec<_> = by_ids
            .chain(by_subjects)
            .filter(|found| (2..self.steps.count()).contains(&found.groups.count()))
            .collect();
        if candidates.is_empty() {
            return None;
        }
        let values = StandardizedColumns::new(self.steps.count(), &self.numeric_columns(), &cells);
        let with_score = |found: FoundGroups| {
            // With no numbers to compare, the id is all the evidence that there is.
            let similarity =
                if values.width() == 0 { 1.0 } else { values.similarity_within(&found.groups)? };
            Some((f64::from(found.groups.count() >= MIN_GROUPS) + similarity / 2.0, found))
        };
        let best = candidates.into_iter().filter_map(with_score).max_by(|a, b| a.0.total_cmp(&b.0));
        best.map(|(_, found)| found)
    }

    /// The stretches of the rows, if they are a series. With `few_groups`, each group is a series
    /// of its own. A *track* is the rows of one series, in order.
    fn series(
        &self,
        few_groups: Option<&FoundGroups>,
        copies: Option<&Partition>,
        notes: &mut Vec<Note>,
    ) -> Option<Grouping> {
        let window = self.data.schema.framing.as_ref().map(|_| self.data.schema.shape[0]);
        let mut tracks =
            few_groups.map_or_else(|| vec![self.steps.all()], |found| found.groups.members());
        if self.settings.ordered == Auto::Is(false) {
            // Windows overlap whatever their steps are.
            return window.map(|length| Grouping::of_series(Timeline::new(&tracks, length, 0)));
        }
        // A difference between the levels of two tracks is no autocorrelation, so each is centred
        // by itself.
        let columns = self.numeric_columns();
        let group_means =
            few_groups.map(|found| GroupMeans::of(self.steps, &columns, &found.groups));
        let cells = |row, column| {
            let mean = group_means.as_ref().map_or(0.0, |means| means.get(row, column));
            self.steps.cell(row, column) - mean
        };
        let values = StandardizedColumns::new(self.steps.count(), &columns, &cells);
        let is_declared = window.is_some() || self.settings.ordered == Auto::Is(true);
        // Windows were cut in the file's order.
        let clock =
            if window.is_some() { RowTimes::Absent } else { RowTimes::of(self.data, &tracks) };
        let by_time = clock.sorted(&tracks);
        let shows_series = |by_time: &Vec<Vec<usize>>| {
            let series = Series { values: &values, rows: &without_copies(by_time, copies) };
            series.have_order() && series.are_series(OrderHint::None)
        };
        if let Some(by_time) = by_time.filter(|sorted| is_declared || shows_series(sorted)) {
            tracks = by_time;
        } else if !is_declared {
            let in_file = Series { values: &values, rows: &without_copies(&tracks, copies) };
            if !in_file.have_order() {
                return None;
            }
            if !in_file.are_series(self.hint(&clock)) {
                notes.push(Note::new("order", "sorted, and not by time", ORDER_FLAG));
                return None;
            }
        }
        let series = Series { values: &values, rows: &tracks };
        let drifts = series.drift();
        let memory = if drifts { series.longest_memory() } else { series.memory() };
        let timeline = Timeline::new(&tracks, window.unwrap_or(1), memory);
        let stretch = counted(timeline.stretch(), "row");
        let mut grouping = Grouping::of_series(timeline);
        let summary = &mut grouping.summary;
        summary.drifts = drifts;
        summary.too_few = drifts || summary.count < MIN_STRETCHES;
        let finding = match drifts {
            true => "a series that drifts".into(),
            false => format!("a series of {} stretches of {stretch}", summary.count),
        };
        notes.push(Note::new("order", finding, ORDER_FLAG));
        Some(grouping)
    }

    fn hint(&self, clock: &RowTimes) -> OrderHint {
        let labels = self.data.labels.as_ref().map(|labels| Partition::by_text(&labels.cells));
        match (clock, labels) {
            (RowTimes::InOrder, _) => OrderHint::Clock,
            (_, Some(labels)) if labels.count() > 2 && labels.is_in_runs() => {
                OrderHint::SortedByLabel
            }
            _ => OrderHint::None,
        }
    }
}

/// Copies that follow each other would pass for a series, so only the first of each is looked at.
fn without_copies(tracks: &[Vec<usize>], copies: Option<&Partition>) -> Vec<Vec<usize>> {
    let is_first = |&row: &usize| copies.is_none_or(|copies| copies.group_of(row) == row);
    tracks.iter().map(|track| track.iter().copied().filter(is_first).collect()).collect()
}

impl FoundGroups {
    fn by_column(name: &str, groups: Partition) -> Self {
        Self { groups, by: GroupedBy::Column(name.into()) }
    }

    /// Merges groups that hold `copies` of one row, unless that leaves so few that such rows must
    /// be common states, which new groups will have too.
    fn joined_by(self, copies: Option<&Partition>) -> Self {
        let Some(copies) = copies else { return self };
        let mut groups = self.groups.clone();
        groups.join((0..copies.rows()).map(|row| (row, copies.group_of(row))));
        let are_enough = groups.count() >= MIN_GROUPS.max(self.groups.count() / 10);
        if are_enough { Self { groups, ..self } } else { self }
    }

    fn describe(&self) -> String {
        self.by.describe(self.groups.count())
    }

    fn into_grouping(self, notes: &mut Vec<Note>) -> Grouping {
        notes.push(Note::new("groups", self.describe(), GROUP_FLAG));
        Grouping::of_groups(self.groups, self.by)
    }
}

/// The mean of some columns within each of a few groups.
struct GroupMeans<'a> {
    groups: &'a Partition,
    /// By the group and the column.
    means: BTreeMap<(usize, usize), f64>,
}

impl<'a> GroupMeans<'a> {
    fn of(rows: &Rows, columns: &[usize], groups: &'a Partition) -> Self {
        let mut means = BTreeMap::new();
        for members in groups.members() {
            let sample = scattered(members.len(), 1000);
            for column in StandardizedColumns::candidates(columns) {
                let values = sample.iter().map(|&member| rows.cell(members[member], column));
                let (mean, _) = similarity::mean_and_variance(values);
                means.insert((members[0], column), mean);
            }
        }
        Self { groups, means }
    }

    fn get(&self, row: usize, column: usize) -> f64 {
        self.means[&(self.groups.group_of(row), column)]
    }
}
