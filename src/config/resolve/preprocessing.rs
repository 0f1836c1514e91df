//! Resolves `data.missing` and `data.scale`.

use super::resolver::Resolver;
use crate::data::{self, Dataset, Missing, Partition, Scale, Statistics};
use crate::methods::Pca;
use crate::model::Method;
use crate::nn::{self, Output, Preprocess};
use crate::util::auto::Auto;
use crate::util::text::keyword;
use anyhow::Result;

/// What is done to a row before any method sees it.
#[derive(Clone, Copy)]
pub struct PreprocessSpec {
    pub scale: Scale,
    pub missing: Missing,
}

/// What some training rows give before any network is trained. Several amounts are chosen from it.
pub struct PcaFit {
    pub statistics: Statistics,
    /// The preprocessing that a network gets on these rows.
    pub preprocess: Preprocess,
    pub pca: Pca,
}

impl Resolver<'_> {
    /// Whether gaps are filled or refused. It checks the data and the `test` rows against that.
    pub fn missing(&mut self, test: Option<&Dataset>) -> Result<Missing> {
        let is_table = !self.data.schema.of_file().columns.is_empty();
        let start_fills = self.start.is_some_and(|start| start.network.preprocess().fill.is_some());
        let usual = if is_table || start_fills { Missing::Fill } else { Missing::Refuse };
        let missing = self.record.data.missing.settle(|| usual);
        let has_gaps = self.data.check_cells(missing)?;
        if has_gaps {
            let finding = "some cells, which the loss leaves out".into();
            self.note("missing", finding, "--missing fill|refuse");
        }
        if let Some(test) = test {
            test.check_cells(missing)?;
        }
        Ok(missing)
    }

    /// The scaling for training rows with these `statistics`. It follows [`Self::loss`], since
    /// cross-entropy bounds the network's output, and the rows must then fit within it.
    pub fn scale(&mut self, statistics: &Statistics) -> Scale {
        let [low, high] = statistics.extent(0..statistics.min.len());
        let is_network = self.record.method == Method::Autoencoder;
        let least_output = match self.record.model.output.get().filter(|_| is_network) {
            Some(Output::Sigmoid | Output::Relu) => Some(0.0),
            Some(Output::Tanh) => Some(-1.0),
            Some(Output::Linear | Output::Clamp) | None => None,
        };
        let scale = self.record.data.scale.settle(|| match least_output {
            Some(least) if low >= least && high <= 1.0 => Scale::None,
            Some(_) => Scale::Minmax,
            None => nn::choose_scale(statistics, &self.data.schema),
        });
        if self.requested.data.scale == Auto::Auto && self.start.is_none() {
            let reason = match scale {
                Scale::Shared => "the columns look like one unit",
                Scale::Each => "the columns look like different units",
                _ => "to suit the output's range",
            };
            self.note("scale", format!("{}: {reason}", keyword(&scale)), "--scale KIND");
        }
        scale
    }

    /// The scaling for a method that no offset changes. Centring then costs nothing, and saves digits.
    pub fn centred_scale(&mut self, statistics: &Statistics) -> Scale {
        let scale = match self.scale(statistics) {
            Scale::None => Scale::Center,
            scale => scale,
        };
        self.record.data.scale = Auto::Is(scale);
        scale
    }

    /// The rows that are copies of each other, unless `data.group` turns that inference off.
    pub fn copies(&self) -> Option<Partition> {
        let infers = self.requested.data.group == Auto::Auto && self.data.schema.framing.is_none();
        infers.then(|| data::find_copies(self.data)).flatten()
    }
}
