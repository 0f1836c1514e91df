//! An experiment file: its data, and every run of its cases, grid and seeds.

use crate::config::yaml::{read_mapping, spell};
use crate::config::{Recipe, Settings};
use crate::data::DATASET_NAMES;
use crate::util::text::{WrongCall, require};
use anyhow::{Context, Result, bail};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_yaml::{Mapping, Value};
use std::collections::HashSet;
use std::path::{Path, PathBuf};

const MAX_RUNS: usize = 100_000;

/// An experiment: every case, at every point of a grid of settings, with every seed.
pub struct Grid {
    pub(crate) files: DataFiles,
    /// The settings that `grid:` varies.
    pub(crate) keys: Vec<String>,
    pub(crate) runs: Vec<Run>,
}

/// The files that all the runs read. The experiment file gives their paths from its own folder.
pub struct DataFiles {
    pub train: PathBuf,
    pub labels: Option<PathBuf>,
    pub test: Option<PathBuf>,
    pub test_labels: Option<PathBuf>,
}

/// Published figures, to be shown beside ours.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PublishedFigures {
    pub error: Option<f64>,
    pub accuracy: Option<f64>,
}

/// One fit of a grid.
#[derive(Clone)]
pub struct Run {
    pub case: String,
    /// Its value for each of the grid's keys.
    pub values: Vec<String>,
    pub settings: Settings,
    /// False for a probe of the rows themselves.
    pub reduce: bool,
    pub paper: PublishedFigures,
    /// Its folder within the experiment's, which is also its name.
    pub folder: PathBuf,
}

/// Removes `key` from `mapping`, and gives its value.
fn take<T: DeserializeOwned>(mapping: &mut Mapping, key: &str) -> Result<Option<T>> {
    let parse =
        |value| serde_yaml::from_value(value).map_err(|why| WrongCall(format!("{key}: {why}")));
    Ok(mapping.shift_remove(key).map(parse).transpose()?)
}

impl Grid {
    /// `assignments` are `KEY=VALUE`, and override the file's settings in every run.
    pub fn load(path: &Path, assignments: &[String]) -> Result<Self> {
        let attempt =
            || Self::parse(read_mapping(path)?, path.parent().unwrap_or(path), assignments);
        attempt().with_context(|| path.display().to_string())
    }

    /// The names of the runs, which are also their folders.
    pub fn names(&self) -> Vec<String> {
        self.runs.iter().map(|run| run.folder.display().to_string()).collect()
    }

    /// Drops all runs but one, given by its name or by its position from 1.
    pub fn keep_only(&mut self, wanted: &str) -> Result<()> {
        let is_wanted = |(index, run): (usize, &Run)| {
            run.folder == Path::new(wanted) || wanted.parse() == Ok(index + 1)
        };
        let Some(index) = self.runs.iter().enumerate().position(is_wanted) else {
            let count = self.runs.len();
            bail!(WrongCall(format!(
                "no run {wanted:?}; give a name from <list>, or a number from 1 to {count}"
            )));
        };
        self.runs = vec![self.runs.swap_remove(index)];
        Ok(())
    }

    fn parse(mut file: Mapping, folder: &Path, assignments: &[String]) -> Result<Self> {
        let files = DataFiles::take(&mut file, folder)?;
        let seeds: Option<Vec<u64>> = take(&mut file, "seeds")?;
        let cases = cases(file.shift_remove("cases"))?;
        let (keys, points) = grid_points(take(&mut file, "grid")?.unwrap_or_default())?;
        check_size(cases.len() * points.len() * seeds.as_ref().map_or(1, Vec::len))?;
        require!(
            seeds.is_none() || !keys.iter().any(|key| key == "seed"),
            "give `seeds`, or `seed` in the grid, not both"
        );
        let mut runs = Vec::new();
        for (name, own_settings) in cases {
            let case = Case::new(name, own_settings, &file, folder)?;
            for point in &points {
                let run = case.run_at(&keys, point, assignments)?;
                for &seed in seeds.as_deref().unwrap_or(&[run.settings.seed]) {
                    let mut seeded = run.clone();
                    seeded.settings.seed = seed;
                    seeded.folder.push(format!("seed-{seed}"));
                    runs.push(seeded);
                }
            }
        }
        let mut folders = HashSet::new();
        for Run { folder, .. } in &runs {
            require!(
                folders.insert(folder),
                "two runs would share the folder {}; is a value or a seed repeated?",
                folder.display()
            );
        }
        Ok(Self { files, keys, runs })
    }
}

/// A named variant of the experiment's settings.
struct Case {
    name: String,
    recipe: Recipe,
    reduce: bool,
    paper: PublishedFigures,
}

impl Case {
    /// Lays the case's `own` settings over those that all cases have `shared`.
    fn new(name: String, mut own: Mapping, shared: &Mapping, folder: &Path) -> Result<Self> {
        let paper = take(&mut own, "paper")?.unwrap_or_default();
        let reduce = take(&mut own, "reduce")?.unwrap_or(true);
        // A case's own base takes the place of the file's.
        let mut shared = shared.clone();
        shared.extend(own.shift_remove_entry("base"));
        let mut recipe = Recipe::on_its_base(shared, folder)?;
        recipe.merge(own).with_context(|| format!("case {name}"))?;
        Ok(Self { name, recipe, reduce, paper })
    }

    /// The run at one `point` of the grid. Its folder does not have the seed yet.
    fn run_at(&self, keys: &[String], point: &[Value], assignments: &[String]) -> Result<Run> {
        let Self { ref name, reduce, paper, .. } = *self;
        let mut recipe = self.recipe.clone();
        keys.iter().zip(point).try_for_each(|(key, value)| recipe.set(key, value))?;
        assignments.iter().try_for_each(|assignment| recipe.assign(assignment))?;
        let settings = recipe.settings()?;
        require!(
            !settings.method.is_of_words(),
            "case {name}: word vectors have no error to tabulate; fit them one at a time"
        );
        require!(
            reduce || settings.probe.is_some(),
            "case {name}: with `reduce: false` there must be a `probe`"
        );
        let values: Vec<_> = point.iter().map(spell).collect();
        let mut parts = vec![slug(name)];
        for (key, value) in keys.iter().zip(&values) {
            parts.push(slug(&format!("{}-{value}", key.rsplit('.').next().unwrap_or(key))));
        }
        parts.retain(|part| !part.is_empty());
        Ok(Run {
            case: name.clone(),
            values,
            settings,
            reduce,
            paper,
            folder: parts.join("_").into(),
        })
    }
}

/// The keys of `grid`, and every combination of their values. The last key varies fastest.
fn grid_points(grid: Mapping) -> Result<(Vec<String>, Vec<Vec<Value>>)> {
    let mut keys = Vec::new();
    let mut points = vec![Vec::new()];
    for (key, values) in grid {
        let key = spell(&key);
        let Some(values) = values.as_sequence().filter(|values| !values.is_empty()) else {
            bail!(WrongCall(format!("grid: {key} needs a list of values")));
        };
        check_size(points.len() * values.len())?;
        for point in std::mem::take(&mut points) {
            let extended = |value| [&point[..], std::slice::from_ref(value)].concat();
            points.extend(values.iter().map(extended));
        }
        keys.push(key);
    }
    Ok((keys, points))
}

impl DataFiles {
    /// Takes the paths out of the section `data`, and leaves the settings that share it.
    fn take(file: &mut Mapping, folder: &Path) -> Result<Self> {
        let absent =
            || WrongCall("an experiment names its data, as in `data: {train: mnist}`".into());
        let data = file.get_mut("data").and_then(Value::as_mapping_mut).ok_or_else(absent)?;
        let locate = |name: String| {
            if DATASET_NAMES.contains(&name.as_str()) { name.into() } else { folder.join(name) }
        };
        let mut path = |key| anyhow::Ok(take(data, key)?.map(locate));
        Ok(Self {
            train: path("train")?.ok_or_else(absent)?,
            labels: path("labels")?,
            test: path("test")?,
            test_labels: path("test_labels")?,
        })
    }
}

/// Each case's name and settings, from a mapping of names to settings, or a list of settings that each have a `name`.
fn cases(cases: Option<Value>) -> Result<Vec<(String, Mapping)>> {
    let settings = |value: Value| match value {
        Value::Null => Ok(Mapping::new()),
        Value::Mapping(mapping) => Ok(mapping),
        other => bail!(WrongCall(format!("cases: {} is not a mapping of settings", spell(&other)))),
    };
    let named = |value| {
        let mut own = settings(value)?;
        let name = own.shift_remove("name");
        let name = name.ok_or(WrongCall("cases: each in a list needs a name".into()))?;
        Ok((spell(&name), own))
    };
    match cases {
        None => Ok(vec![(String::new(), Mapping::new())]),
        Some(Value::Sequence(list)) => list.into_iter().map(named).collect(),
        Some(other) => settings(other)?
            .into_iter()
            .map(|(name, own)| Ok((spell(&name), settings(own)?)))
            .collect(),
    }
}

fn check_size(runs: usize) -> Result<()> {
    require!(
        (1..=MAX_RUNS).contains(&runs),
        "it has {runs} runs or more; an experiment takes 1 to {MAX_RUNS}"
    );
    Ok(())
}

/// A name that is safe as a folder's, in a shell and in make.
fn slug(text: &str) -> String {
    let words = text
        .split(|c: char| !c.is_alphanumeric() && c != '.')
        .filter(|word| word.contains(char::is_alphanumeric));
    words.collect::<Vec<_>>().join("-").chars().take(80).collect()
}
