//! The command line's grammar and help.

use crate::config::Recipe;
use anyhow::Result;
use clap::{Args, Parser, Subcommand, ValueEnum, builder::BoolishValueParser};
use std::path::PathBuf;

const METHODS: [&str; 5] = ["autoencoder", "pca", "lda", "lle", "isomap"];

/// Reduces data with autoencoders, and tells the truth about whether they beat PCA.
#[derive(Parser)]
#[command(
    name = "autoenc",
    version,
    after_help = "Examples:
  autoenc fit mnist:test --dim 30 --out digits
  autoenc fit sales.xlsx --dim 5 --out m
  autoenc encode m new.csv --out codes.csv
  autoenc score m new.csv --out scores.csv"
)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    /// Print the result as JSON
    #[arg(long, global = true)]
    pub json: bool,
    /// Print no progress and no logs, only results and warnings
    #[arg(long, short, global = true)]
    pub quiet: bool,
    /// Threads to use [default: all cores]
    #[arg(long, global = true, value_name = "N", value_parser = clap::builder::RangedU64ValueParser::<usize>::new().range(1..))]
    pub threads: Option<usize>,
}

#[derive(Subcommand)]
pub enum Command {
    /// Fit a model, and say whether it beats PCA
    #[command(after_help = "Examples:
  autoenc fit table.csv --dim 5 --out m
  autoenc fit photos/ --dim 16 --resize 32x32 --out m
  autoenc fit mnist --dim 20 --config convolutional+denoising+variational --out m
  autoenc fit book.txt --config skip-gram --out words
  autoenc fit mnist --test mnist:test --config bourlard-2022 --set train.epochs=50 --out m")]
    Fit(FitArgs),
    /// Turn rows into codes
    #[command(after_help = "Example:\n  autoenc encode m new.csv --out codes.npy")]
    Encode(EncodeArgs),
    /// Turn codes into rows, in the data's units
    #[command(after_help = "Example:\n  autoenc decode m codes.npy --out rows.csv")]
    Decode(ApplyArgs),
    /// Send rows through their codes, which denoises them and fills gaps
    #[command(after_help = "Example:\n  autoenc reconstruct m gaps.csv --out filled.csv")]
    Reconstruct(ApplyArgs),
    /// Score how anomalous each row is, and name the columns to blame
    #[command(
        after_help = "Example:\n  autoenc score m new.csv --false-alarm 0.05 --out scores.csv"
    )]
    Score(ScoreArgs),
    /// Generate new rows from a variational, adversarial or contractive model
    #[command(after_help = "Example:\n  autoenc sample m --count 100 --out new.npy")]
    Sample(SampleArgs),
    /// Say whether a model beats PCA, without training it
    #[command(after_help = "Examples:
  autoenc judge m train.npy --test test.npy
  autoenc judge m train.npy --test test.npy --out judged")]
    Judge(JudgeArgs),
    /// Measure how well the codes classify
    #[command(after_help = "Examples:
  autoenc probe m mnist --test mnist:test
  autoenc probe m table.csv --label species --set probe.hidden=[] --fine-tune")]
    Probe(ProbeArgs),
    /// Measure every method at each number of codes, and say which to use
    #[command(after_help = "Example:\n  autoenc compare table.csv --dim 2,5,10 --out methods")]
    Compare(CompareArgs),
    /// Estimate how many dimensions the data need
    #[command(after_help = "Example:\n  autoenc dim table.csv --out l-curve.svg")]
    Dim(DimArgs),
    /// Run a grid of fits, skipping those that are finished
    #[command(after_help = "Examples:
  autoenc run experiments/table1.yaml --out runs
  autoenc run experiments/table1.yaml --out runs --only $SLURM_ARRAY_TASK_ID")]
    Run(RunArgs),
    /// Make a model of an ONNX graph or of PyTorch weights
    #[command(after_help = "Examples:
  autoenc import net.onnx --out m
  autoenc import net.pt --config layers.yaml --check rows.npy codes.npy --out m
  autoenc import tuned.pt --config m --out m2")]
    Import(ImportArgs),
    /// Write a model for another runtime, or for sharing
    #[command(
        after_help = "Examples:\n  autoenc export m --format onnx --out onnx/\n  autoenc export m --format shareable --out public/"
    )]
    Export(ExportArgs),
    /// Describe a model
    #[command(after_help = "Example:\n  autoenc inspect m")]
    Inspect { model: PathBuf },
    /// Print completions for a shell
    #[command(after_help = "Example:\n  source <(autoenc completions bash)")]
    Completions { shell: clap_complete::Shell },
}

#[derive(Args)]
pub struct FitArgs {
    /// A table, an array, a folder or a quoted pattern of them, a folder of images or WAV files, a
    /// Kaldi archive, text for word vectors, `-` for standard input, or mnist, mnist:test, olivetti, fsdd, fsdd:test
    pub data: PathBuf,
    /// Codes a row [default: the corner of the L-curve]
    #[arg(long, value_name = "P")]
    pub dim: Option<usize>,
    #[command(flatten)]
    pub folder: FolderArgs,
    #[arg(long, value_parser = METHODS)]
    pub method: Option<String>,
    /// Go on training this model
    #[arg(long, value_name = "MODEL")]
    pub from: Option<PathBuf>,
    /// Go on from the checkpoint in --out, or start afresh if there is none; a finished model stays
    #[arg(long)]
    pub resume: bool,
    /// Where the network trains [default: cpu]
    #[arg(long, value_parser = ["cpu", "cuda"])]
    pub device: Option<String>,
    #[command(flatten)]
    pub preparing: PreprocessArgs,
    #[command(flatten)]
    pub config: SettingsArgs,
    #[command(flatten)]
    pub labelled: LabelArgs,
    #[command(flatten)]
    pub reading: ReaderArgs,
}

#[derive(Args)]
pub struct JudgeArgs {
    /// A model's folder
    pub model: PathBuf,
    /// The rows that PCA is fitted on: best those that the model was trained on
    pub data: PathBuf,
    /// Rows that the model has never seen, on which both are measured
    #[arg(long, value_name = "DATA")]
    pub test: PathBuf,
    /// Write the model again to this folder, with the verdict, a report and an anomaly threshold
    #[arg(long, value_name = "DIR")]
    pub out: Option<PathBuf>,
    /// Replace what autoenc wrote there before
    #[arg(long, requires = "out")]
    pub force: bool,
    /// Override a setting, such as score.false_alarm; the value is YAML
    #[arg(long = "set", value_name = "KEY=VALUE")]
    pub assignments: Vec<String>,
    #[command(flatten)]
    pub reading: ReaderArgs,
}

#[derive(Args)]
pub struct PreprocessArgs {
    #[arg(long, value_name = "KIND", value_parser = ["auto", "none", "center", "shared", "each", "standard", "minmax"])]
    pub scale: Option<String>,
    /// What to do with empty and NaN cells [default: fill in tables, refuse in arrays]
    #[arg(long, value_parser = ["fill", "refuse"])]
    pub missing: Option<String>,
}

impl PreprocessArgs {
    pub fn apply(&self, recipe: &mut Recipe) -> Result<()> {
        set_given(recipe, "data.scale", self.scale.as_ref())?;
        set_given(recipe, "data.missing", self.missing.as_ref())
    }
}

#[derive(Args)]
pub struct CompareArgs {
    /// Anything that fit reads; without --test, a fifth of the rows are held out
    pub data: PathBuf,
    /// Numbers of codes [default: 2,5,10]
    #[arg(long, value_name = "P,...", value_delimiter = ',')]
    pub dim: Vec<usize>,
    #[command(flatten)]
    pub folder: FolderArgs,
    /// Only these [default: all]
    #[arg(long, value_name = "METHOD,...", value_delimiter = ',', value_parser = METHODS)]
    pub methods: Vec<String>,
    #[command(flatten)]
    pub preparing: PreprocessArgs,
    #[command(flatten)]
    pub config: SettingsArgs,
    #[command(flatten)]
    pub labelled: LabelArgs,
    #[command(flatten)]
    pub reading: ReaderArgs,
}

#[derive(Args)]
pub struct DimArgs {
    /// Anything that fit reads
    pub data: PathBuf,
    /// Draw the L-curve, to a file that ends in .svg
    #[arg(long, value_name = "FILE")]
    pub out: Option<PathBuf>,
    #[command(flatten)]
    pub preparing: PreprocessArgs,
    #[command(flatten)]
    pub config: SettingsArgs,
    #[command(flatten)]
    pub reading: ReaderArgs,
}

#[derive(Args)]
pub struct FolderArgs {
    /// A new or empty folder
    #[arg(long, value_name = "DIR")]
    pub out: PathBuf,
    /// Replace what autoenc wrote there before
    #[arg(long)]
    pub force: bool,
}

#[derive(Args)]
pub struct SettingsArgs {
    /// A YAML file, a recipe, or recipes joined by `+`: auto, plain, network, bourlard-2022, deep,
    /// expansion, overcomplete, overcomplete-deep, sparse-l1, sparse-kl, contractive, denoising,
    /// dictionary, variational, adversarial, binary, convolutional, lstm, robust, record-30,
    /// record-50, map, skip-gram, cbow
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Override a setting; the value is YAML
    #[arg(long = "set", value_name = "KEY=VALUE")]
    pub assignments: Vec<String>,
    /// As torch.manual_seed [default: 0]
    #[arg(long, value_name = "N")]
    pub seed: Option<u64>,
}

#[derive(Args)]
pub struct LabelArgs {
    /// One label a row: .npy, IDX or text
    #[arg(long, value_name = "FILE", conflicts_with = "label")]
    pub labels: Option<PathBuf>,
    /// Rows to report on; they choose no weights and no settings
    #[arg(long, value_name = "DATA")]
    pub test: Option<PathBuf>,
    /// The labels of --test
    #[arg(long, value_name = "FILE", requires = "test")]
    pub test_labels: Option<PathBuf>,
}

#[derive(Args)]
#[command(next_help_heading = "Reading (each is inferred if not given)")]
pub struct ReaderArgs {
    /// The column of labels, or `none`
    #[arg(long, value_name = "COLUMN")]
    label: Option<String>,
    /// The column that names the rows, or `none`
    #[arg(long, value_name = "COLUMN")]
    id: Option<String>,
    /// Leave a column out
    #[arg(long, value_name = "COLUMN")]
    drop: Vec<String>,
    /// Use a column that looks like an id or a label
    #[arg(long, value_name = "COLUMN")]
    keep: Vec<String>,
    /// Read a column's values as categories
    #[arg(long, value_name = "COLUMN")]
    categorical: Vec<String>,
    /// Keep rows with one value of this column, such as a patient's, on one side of every split; or `none`
    #[arg(long, value_name = "COLUMN")]
    group: Option<String>,
    /// Whether the order of the rows is time, so that splits take stretches
    #[arg(long, value_name = "BOOL", value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    ordered: Option<bool>,
    /// A value that means missing, such as -999; `none` takes every number as it stands
    #[arg(long, value_name = "VALUE", allow_negative_numbers = true)]
    na: Vec<String>,
    /// Whether a table has a row of names
    #[arg(long, value_name = "BOOL", value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    header: Option<bool>,
    /// One character, `tab` or `space`
    #[arg(long, value_name = "CHAR")]
    separator: Option<String>,
    #[arg(long, value_parser = ["point", "comma"])]
    decimal: Option<String>,
    /// A workbook's sheet, or an .npz file's array
    #[arg(long, value_name = "NAME")]
    sheet: Option<String>,
    /// The size that images are brought to
    #[arg(long, value_name = "HEIGHTxWIDTH", value_parser = image_size)]
    resize: Option<[u32; 2]>,
    /// Read the rows as a time series, in sliding windows of N; for speech, the frames a row
    #[arg(long, value_name = "N")]
    window: Option<usize>,
}

fn image_size(text: &str) -> Result<[u32; 2]> {
    let (height, width) = text.split_once('x').unwrap_or((text, text));
    Ok([height.parse()?, width.parse()?])
}

/// Sets `key` if its flag was given.
pub fn set_given(
    recipe: &mut Recipe,
    key: &str,
    flag: Option<impl serde::Serialize>,
) -> Result<()> {
    flag.map_or(Ok(()), |value| recipe.set(key, value))
}

impl ReaderArgs {
    pub fn apply(&self, recipe: &mut Recipe) -> Result<()> {
        for (key, flag) in [
            ("label", &self.label),
            ("id", &self.id),
            ("group", &self.group),
            ("separator", &self.separator),
            ("decimal", &self.decimal),
            ("sheet", &self.sheet),
        ] {
            set_given(recipe, &format!("data.{key}"), flag.as_ref())?;
        }
        for (key, columns) in [
            ("data.drop", &self.drop),
            ("data.keep", &self.keep),
            ("data.categorical", &self.categorical),
            ("data.na", &self.na),
        ] {
            set_given(recipe, key, Some(columns).filter(|columns| !columns.is_empty()))?;
        }
        set_given(recipe, "data.ordered", self.ordered)?;
        set_given(recipe, "data.header", self.header)?;
        set_given(recipe, "data.window", self.window)?;
        set_given(recipe, "data.resize", self.resize)
    }
}

impl SettingsArgs {
    /// The layers are `--config` or else the recipe `auto`, then the seed and `flags`, then `--set`.
    pub fn recipe(&self, flags: impl FnOnce(&mut Recipe) -> Result<()>) -> Result<Recipe> {
        let mut recipe = Recipe::load(self.config.as_deref().unwrap_or("auto".as_ref()))?;
        set_given(&mut recipe, "seed", self.seed)?;
        flags(&mut recipe)?;
        self.assignments.iter().try_for_each(|assignment| recipe.assign(assignment))?;
        Ok(recipe)
    }
}

#[derive(Args)]
pub struct ApplyArgs {
    /// A model's folder
    pub model: PathBuf,
    /// Anything that fit reads; a table's columns are found by name
    pub data: PathBuf,
    /// Ends in .npy or .csv
    #[arg(long, value_name = "FILE")]
    pub out: PathBuf,
    #[command(flatten)]
    pub reading: ReaderArgs,
}

#[derive(Args)]
pub struct EncodeArgs {
    /// Where the network runs
    #[arg(long, value_parser = ["cpu", "cuda"], default_value = "cpu")]
    pub device: String,
    #[command(flatten)]
    pub apply: ApplyArgs,
}

#[derive(Args)]
pub struct ScoreArgs {
    /// The share of normal rows that may be flagged [default: the model's score.false_alarm]
    #[arg(long, value_name = "RATE")]
    pub false_alarm: Option<f64>,
    #[command(flatten)]
    pub apply: ApplyArgs,
}

#[derive(Args)]
pub struct SampleArgs {
    /// A model's folder
    pub model: PathBuf,
    /// Rows to make
    #[arg(long, value_name = "N")]
    pub count: usize,
    /// Ends in .npy or .csv
    #[arg(long, value_name = "FILE")]
    pub out: PathBuf,
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub seed: u64,
    /// For a contractive model, rows to make variations of, in turn
    #[arg(long, value_name = "DATA")]
    pub near: Option<PathBuf>,
}

#[derive(Args)]
pub struct ProbeArgs {
    /// A model's folder
    pub model: PathBuf,
    /// Labelled rows; without --test, a fifth of them are kept for scoring
    pub data: PathBuf,
    /// Then train the encoder with the classifier; the saved model does not change
    #[arg(long)]
    pub fine_tune: bool,
    #[command(flatten)]
    pub config: SettingsArgs,
    #[command(flatten)]
    pub labelled: LabelArgs,
    #[command(flatten)]
    pub reading: ReaderArgs,
}

#[derive(Args)]
pub struct RunArgs {
    /// A YAML file of data, settings, a grid and seeds
    pub experiment: PathBuf,
    /// The folder for results.csv and the runs
    #[arg(long, value_name = "DIR", required_unless_present = "list")]
    pub out: Option<PathBuf>,
    /// Print the runs' names, one a line, and do none
    #[arg(long, group = "part")]
    pub list: bool,
    /// Do just this run, by its name or its line in --list, and write no results.csv
    #[arg(long, value_name = "RUN", group = "part")]
    pub only: Option<String>,
    /// Write results.csv from the runs that are there, and do none
    #[arg(long, group = "part", conflicts_with = "force")]
    pub collect: bool,
    /// Repeat finished runs too
    #[arg(long)]
    pub force: bool,
    /// Override a setting in every run
    #[arg(long = "set", value_name = "KEY=VALUE")]
    pub assignments: Vec<String>,
}

#[derive(Args)]
pub struct ImportArgs {
    /// An ONNX graph, a state dict or checkpoint from torch.save, safetensors, .npz, or word2vec text
    pub weights: PathBuf,
    #[command(flatten)]
    pub folder: FolderArgs,
    /// Settings with the layers or the activations, or the model folder that the weights were fine-tuned from
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Give a setting, such as model.activation=relu
    #[arg(long = "set", value_name = "KEY=VALUE")]
    pub assignments: Vec<String>,
    /// The entry of a checkpoint that holds the model
    #[arg(long, value_name = "NAME")]
    pub key: Option<String>,
    /// Write the model only if it gives these codes for these rows
    #[arg(long, num_args = 2, value_names = ["ROWS", "CODES"], action = clap::ArgAction::Set)]
    pub check: Vec<PathBuf>,
}

#[derive(Args)]
pub struct ExportArgs {
    /// A model's folder
    pub model: PathBuf,
    #[arg(long)]
    pub format: ExportFormat,
    /// A file; for onnx, a folder for encoder.onnx and decoder.onnx, or NAME.onnx for the encoder
    /// with NAME.decoder.onnx beside it; for shareable, a folder
    #[arg(long, value_name = "PATH")]
    pub out: PathBuf,
    /// Replace a file or a model that is there
    #[arg(long)]
    pub force: bool,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum ExportFormat {
    Torchscript,
    StateDict,
    Onnx,
    /// A model folder without the codes, ids, labels and report of the training rows
    Shareable,
}
