//! An experiment file: its data, and every run of its cases, grid and seeds.

use crate::config::recipe::{self, spell};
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

pub struct Grid {
    pub files: Files,
    /// The settings that `grid:` varies.
    pub keys: Vec<String>,
    pub runs: Vec<Run>,
}

/// Paths are relative to the experiment file.
pub struct Files {
    pub train: PathBuf,
    pub labels: Option<PathBuf>,
    pub test: Option<PathBuf>,
    pub test_labels: Option<PathBuf>,
}

/// Published figures, to be shown beside ours.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Paper {
    pub error: Option<f64>,
    pub accuracy: Option<f64>,
}

#[derive(Clone)]
pub struct Run {
    pub case: String,
    /// One for each of the grid's keys.
    pub values: Vec<String>,
    pub settings: Settings,
    /// False for a probe of the rows themselves.
    pub reduce: bool,
    pub paper: Paper,
    /// Within the experiment's output.
    pub folder: PathBuf,
}

fn take<T: DeserializeOwned>(mapping: &mut Mapping, key: &str) -> Result<Option<T>> {
    let parse =
        |value| serde_yaml::from_value(value).map_err(|why| WrongCall(format!("{key}: {why}")));
    Ok(mapping.shift_remove(key).map(parse).transpose()?)
}

impl Grid {
    /// `assignments` are `KEY=VALUE`, and override the file's settings in every run.
    pub fn load(path: &Path, assignments: &[String]) -> Result<Self> {
        let attempt =
            || Self::parse(recipe::read_mapping(path)?, path.parent().unwrap_or(path), assignments);
        attempt().with_context(|| path.display().to_string())
    }

    /// Of the runs, which are also their folders.
    pub fn names(&self) -> Vec<String> {
        self.runs.iter().map(|run| run.folder.display().to_string()).collect()
    }

    /// Drops all runs but one, given by its name or by its place from 1.
    pub fn keep_only(&mut self, run: &str) -> Result<()> {
        let is_it =
            |(at, own): (usize, &Run)| own.folder == Path::new(run) || run.parse() == Ok(at + 1);
        let absent = format!(
            "no run {run:?}; give a name from --list, or a number from 1 to {}",
            self.runs.len()
        );
        let at = self.runs.iter().enumerate().position(is_it).ok_or(WrongCall(absent))?;
        self.runs = vec![self.runs.swap_remove(at)];
        Ok(())
    }

    fn parse(mut file: Mapping, folder: &Path, assignments: &[String]) -> Result<Self> {
        let files = Files::take(&mut file, folder)?;
        let seeds: Option<Vec<u64>> = take(&mut file, "seeds")?;
        let cases = cases(file.shift_remove("cases"))?;
        let (mut keys, mut points) = (Vec::new(), vec![Vec::new()]);
        for (key, values) in take::<Mapping>(&mut file, "grid")?.unwrap_or_default() {
            let key = spell(&key);
            let Some(values) = values.as_sequence().filter(|values| !values.is_empty()) else {
                bail!(WrongCall(format!("grid: {key} needs a list of values")));
            };
            check_size(points.len() * values.len())?;
            points = points
                .iter()
                .flat_map(|point| {
                    values.iter().map(|value| [&point[..], std::slice::from_ref(value)].concat())
                })
                .collect();
            keys.push(key);
        }
        check_size(cases.len() * points.len() * seeds.as_ref().map_or(1, Vec::len))?;
        require!(
            seeds.is_none() || !keys.iter().any(|key| key == "seed"),
            "give `seeds`, or `seed` in the grid, not both"
        );
        let (mut runs, mut folders) = (Vec::new(), HashSet::new());
        for (case, mut own) in cases {
            let (paper, reduce) = (
                take(&mut own, "paper")?.unwrap_or_default(),
                take(&mut own, "reduce")?.unwrap_or(true),
            );
            // A case's own base takes the place of the file's.
            let mut shared = file.clone();
            shared.extend(own.shift_remove_entry("base"));
            let mut common = Recipe::on_its_base(shared, folder)?;
            common.merge("", own).with_context(|| format!("case {case}"))?;
            for point in &points {
                let mut recipe = common.clone();
                keys.iter().zip(point).try_for_each(|(key, value)| recipe.set(key, value))?;
                assignments.iter().try_for_each(|assignment| recipe.assign(assignment))?;
                let (settings, values) =
                    (recipe.settings()?, point.iter().map(spell).collect::<Vec<_>>());
                require!(
                    !settings.method.is_of_words(),
                    "case {case}: word vectors have no error to tabulate; fit them one at a time"
                );
                require!(
                    reduce || settings.probe.is_some(),
                    "case {case}: with `reduce: false` there must be a `probe`"
                );
                let pairs = keys.iter().zip(&values).map(|(key, value)| {
                    format!("{}-{value}", key.rsplit('.').next().unwrap_or(key))
                });
                let parts: Vec<_> = std::iter::once(case.clone())
                    .chain(pairs)
                    .map(|part| slug(&part))
                    .filter(|it| !it.is_empty())
                    .collect();
                for &seed in seeds.as_deref().unwrap_or(&[settings.seed]) {
                    let folder = Path::new(&parts.join("_")).join(format!("seed-{seed}"));
                    require!(
                        folders.insert(folder.clone()),
                        "two runs would share the folder {}; is a value or a seed repeated?",
                        folder.display()
                    );
                    let settings = Settings { seed, ..settings.clone() };
                    runs.push(Run {
                        case: case.clone(),
                        values: values.clone(),
                        settings,
                        reduce,
                        paper,
                        folder,
                    });
                }
            }
        }
        Ok(Self { files, keys, runs })
    }
}

impl Files {
    /// Leaves the settings that share the section `data`.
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

/// From a mapping of names to settings, or a list of settings that each have a `name`.
fn cases(cases: Option<Value>) -> Result<Vec<(String, Mapping)>> {
    let settings = |value: Value| match value {
        Value::Null => Ok(Mapping::new()),
        Value::Mapping(mapping) => Ok(mapping),
        other => bail!(WrongCall(format!("cases: {} is not a mapping of settings", spell(&other)))),
    };
    let named = |value| {
        let mut own = settings(value)?;
        Ok((
            spell(
                &own.shift_remove("name")
                    .ok_or(WrongCall("cases: each in a list needs a name".into()))?,
            ),
            own,
        ))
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
