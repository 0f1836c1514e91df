//! Finds the groups of a data set: those that the settings name, or else those that the rows show.

use super::series::{Hint, Tracks};
use super::timeline::{Clock, Timeline};
use super::{Basis, Grouping, MIN_GROUPS, MIN_STRETCHES, Partition, Standardized, copies};
use crate::data::table::names;
use crate::data::{DataSettings, Dataset, Framing, Note, Passenger, Rows, scattered};
use crate::util::auto::Auto;
use crate::util::text::{WrongCall, counted, listed, quoted, require};
use anyhow::Result;
use std::collections::BTreeMap;

const GROUP_FLAG: &str = "--group COLUMN|none";
const ORDER_FLAG: &str = "--ordered true|false";

impl Grouping {
    /// Adds what it inferred to `notes`. An `auto` in the `settings` is replaced where a plain value
    /// gives the same groups.
    pub fn of(data: &Dataset, settings: &mut DataSettings, notes: &mut Vec<Note>) -> Result<Self> {
        if let Some(column) = data.named_groups(settings)? {
            let groups = Partition::by_text(&column.cells);
            let name = quoted(&column.name);
            require!(groups.count() > 1, "{name} has one value, so no group can be held out");
            return Ok(Self::of_groups(groups, Basis::Column(column.name.clone())));
        }
        if let (Some(Framing::Speech { .. }), Some(names)) =
            (&data.schema.framing, data.ids.first())
        {
            return Ok(Self::of_utterances(data, names));
        }
        let steps = data.steps();
        let inference = Inference { data, steps: &steps, settings };
        let grouping = inference.run(notes);
        let summary = &grouping.summary;
        if summary.by == Basis::Rows && summary.covers_only.is_none() {
            settings.group.settle(|| "none".into());
        }
        // A column of times is read as such only while the order may be time.
        if summary.by == Basis::Stretches || data.times.is_empty() {
            settings.ordered.settle(|| summary.by == Basis::Stretches);
        }
        Ok(grouping)
    }

    /// For the test rows of a fit with these `settings`. They need not have its column of groups.
    pub fn of_test(test: &Dataset, settings: &DataSettings) -> Result<Self> {
        let mut settings = settings.clone();
        let named = test.named_groups(&settings);
        // The rows of a single subject are all that such a test set can be judged on.
        match named.map(|it| it.map(|column| Partition::by_text(&column.cells).count())) {
            Ok(Some(1)) => return Ok(Self::of_rows(test.rows.count())),
            Ok(_) => {}
            Err(_) => settings.group = Auto::Auto,
        }
        Self::of(test, &mut settings, &mut Vec::new())
    }

    fn of_utterances(data: &Dataset, names: &Passenger) -> Self {
        let utterances = Partition::by_text(&names.cells);
        let timeline = Timeline::new(&utterances.members(), 1, data.schema.shape[0] - 1);
        if utterances.count() == 1 {
            return Self::of_series(timeline);
        }
        let grouping = Self::of_groups(utterances, Basis::Utterances);
        Self { timeline: Some(timeline), ..grouping.interleaved() }
    }
}

impl Dataset<'_> {
    /// The groups that came with the rows, or the id or label that `data.group` names.
    pub(in crate::data) fn named_groups(
        &self,
        settings: &DataSettings,
    ) -> Result<Option<&Passenger>> {
        let Some(name) = settings.group_column().filter(|_| self.groups.is_none()) else {
            return Ok(self.groups.as_ref());
        };
        let found = self.passenger_named(&name).ok_or_else(|| {
            let names = listed(self.passengers().map(|it| &it.name));
            let others = if names.is_empty() { "none".into() } else { names };
            WrongCall(format!(
                "<data.group>: no column {}; the ids and labels are {others}",
                quoted(&name)
            ))
        });
        Ok(Some(found?))
    }

    /// The id that parts the steps of several series, for windows of `length` steps.
    pub(in crate::data) fn series_id(&self, length: usize) -> Option<&Passenger> {
        let cells = |row, column| self.rows.cell(row, column);
        let values = Standardized::new(self.rows.count(), &self.schema.numeric_columns(), &cells);
        let parts_series = |id: &&Passenger| {
            let groups = Partition::by_text(&id.cells);
            let are_long = groups.rows() >= length.max(2) * groups.count();
            let are_series = || groups.is_in_runs() || values.likeness_within(&groups).is_some();
            (are_long && are_series()).then(|| groups.count())
        };
        let ids = self.ids.iter().filter(|id| !self.times.contains(&id.name));
        let counted = ids.filter_map(|id| Some((parts_series(&id)?, id)));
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
struct Found {
    groups: Partition,
    by: Basis,
}

impl Inference<'_> {
    /// An id with enough groups settles it. Otherwise the rows may be a series, or else copies.
    fn run(&self, notes: &mut Vec<Note>) -> Grouping {
        let infers_groups = self.settings.group == Auto::Auto;
        let is_windowed = self.data.schema.framing.is_some();
        let copies = (infers_groups && !is_windowed).then(|| copies::find(self.data)).flatten();
        let mut few = None;
        if let Some(found) = infers_groups.then(|| self.repeated_id()).flatten() {
            if found.groups.count() >= MIN_GROUPS {
                return found.joined_by(copies.as_ref()).into_grouping(notes);
            }
            few = Some(found);
        }
        let mut grouping = match (self.series(few.as_ref(), copies.as_ref(), notes), copies) {
            (Some(series), copies) => Grouping { copies, ..series },
            (None, Some(groups)) if groups.count() >= MIN_GROUPS => {
                Found { groups, by: Basis::Copies }.into_grouping(notes)
            }
            (None, copies) => {
                few = few.or(copies.map(|groups| Found { groups, by: Basis::Copies }));
                Grouping::of_rows(self.steps.count())
            }
        };
        if let Some(found) = few {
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
    fn repeated_id(&self) -> Option<Found> {
        if let Some(Framing::Series { group, .. }) = &self.data.schema.framing {
            let id = self.data.passenger_named(group.as_ref()?)?;
            let found = Found::by_column(&id.name, Partition::by_text(&id.cells));
            return (found.groups.count() > 1).then_some(found);
        }
        let cells = |row, column| self.steps.cell(row, column);
        let by_ids = self.data.ids.iter().filter(|id| !self.data.times.contains(&id.name));
        let by_ids = by_ids.map(|id| Found::by_column(&id.name, Partition::by_text(&id.cells)));
        // A subject's name stays a feature where there are only a few.
        let subjects = self.data.schema.columns.iter().enumerate().filter(|(_, column)| {
            (1..MIN_GROUPS).contains(&column.levels.len()) && names::is_subject(&column.name)
        });
        let by_subjects = subjects.map(|(at, column)| {
            let level = |row| Some(cells(row, at).to_bits());
            Found::by_column(&column.name, Partition::by_key(self.steps.count(), level))
        });
        let candidates: Vec<_> = by_ids
            .chain(by_subjects)
            .filter(|found| (2..self.steps.count()).contains(&found.groups.count()))
            .collect();
        if candidates.is_empty() {
            return None;
        }
        let values = Standardized::new(self.steps.count(), &self.numeric_columns(), &cells);
        let with_merit = |found: Found| {
            // With no numbers to compare, the id is all the evidence that there is.
            let likeness =
                if values.width() == 0 { 1.0 } else { values.likeness_within(&found.groups)? };
            Some((f64::from(found.groups.count() >= MIN_GROUPS) + likeness / 2.0, found))
        };
        let best = candidates.into_iter().filter_map(with_merit).max_by(|a, b| a.0.total_cmp(&b.0));
        best.map(|(_, found)| found)
    }

    /// The stretches of the rows, if they are a series, or one for each of a `few` groups.
    fn series(
        &self,
        few: Option<&Found>,
        copies: Option<&Partition>,
        notes: &mut Vec<Note>,
    ) -> Option<Grouping> {
        let window = self.data.schema.framing.as_ref().map(|_| self.data.schema.shape[0]);
        let mut tracks = few.map_or_else(|| vec![self.steps.all()], |it| it.groups.members());
        if self.settings.ordered == Auto::Is(false) {
            // Windows overlap whatever their steps are.
            return window.map(|length| Grouping::of_series(Timeline::new(&tracks, length, 0)));
        }
        // The difference between two tracks is no likeness in time, so each is centred by itself.
        let columns = self.numeric_columns();
        let centres = few.map(|found| Centres::of(self.steps, &columns, &found.groups));
        let cells = |row, column| {
            self.steps.cell(row, column) - centres.as_ref().map_or(0.0, |it| it.at(row, column))
        };
        let values = Standardized::new(self.steps.count(), &columns, &cells);
        let is_told = window.is_some() || self.settings.ordered == Auto::Is(true);
        // Windows were cut in the file's order.
        let clock = if window.is_some() { Clock::Absent } else { Clock::of(self.data, &tracks) };
        let by_time = clock.sorted(&tracks);
        let shows_series = |by_time: &Vec<Vec<usize>>| {
            let series = Tracks { values: &values, rows: &without_copies(by_time, copies) };
            series.have_order() && series.are_series(Hint::None)
        };
        if let Some(by_time) = by_time.filter(|it| is_told || shows_series(it)) {
            tracks = by_time;
        } else if !is_told {
            let in_file = Tracks { values: &values, rows: &without_copies(&tracks, copies) };
            if !in_file.have_order() {
                return None;
            }
            if !in_file.are_series(self.hint(&clock)) {
                notes.push(Note::new("order", "sorted, and not by time", ORDER_FLAG));
                return None;
            }
        }
        let series = Tracks { values: &values, rows: &tracks };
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

    fn hint(&self, clock: &Clock) -> Hint {
        let labels = self.data.labels.as_ref().map(|labels| Partition::by_text(&labels.cells));
        match (clock, labels) {
            (Clock::InOrder, _) => Hint::Clock,
            (_, Some(labels)) if labels.count() > 2 && labels.is_in_runs() => Hint::SortedByLabel,
            _ => Hint::None,
        }
    }
}

/// Copies that follow each other would pass for a series, so only the first of each is looked at.
fn without_copies(tracks: &[Vec<usize>], copies: Option<&Partition>) -> Vec<Vec<usize>> {
    let is_first = |&row: &usize| copies.is_none_or(|it| it.group_of(row) == row);
    tracks.iter().map(|track| track.iter().copied().filter(is_first).collect()).collect()
}

impl Grouping {
    fn of_series(timeline: Timeline) -> Self {
        let stretches = Self::of_groups(timeline.stretches(), Basis::Stretches);
        Self { timeline: Some(timeline), ..stretches }
    }
}

impl Found {
    fn by_column(name: &str, groups: Partition) -> Self {
        Self { groups, by: Basis::Column(name.into()) }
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

impl Basis {
    /// So many groups of this kind, for a sentence.
    pub fn describe(&self, count: usize) -> String {
        match self {
            Self::Rows => counted(count, "row"),
            Self::Copies => format!("{} of equal or nearly equal rows", counted(count, "group")),
            Self::Column(name) => format!("{} by {}", counted(count, "group"), quoted(name)),
            Self::Utterances => counted(count, "utterance"),
            Self::Stretches if count == 1 => "1 stretch of the series".into(),
            Self::Stretches => format!("{count} stretches of the series"),
        }
    }
}

/// The mean of some columns within each of a few groups.
struct Centres<'a> {
    groups: &'a Partition,
    /// By the group and the column.
    means: BTreeMap<(usize, usize), f64>,
}

impl<'a> Centres<'a> {
    fn of(rows: &Rows, columns: &[usize], groups: &'a Partition) -> Self {
        let mut means = BTreeMap::new();
        for members in groups.members() {
            let sample = scattered(members.len(), 1000);
            for column in Standardized::candidates(columns) {
                let values = sample.iter().map(|&at| rows.cell(members[at], column));
                means.insert((members[0], column), super::likeness::mean_and_variance(values).0);
            }
        }
        Self { groups, means }
    }

    fn at(&self, row: usize, column: usize) -> f64 {
        self.means[&(self.groups.group_of(row), column)]
    }
}
