//! What training minimises: a loss on the reconstruction of corrupted rows, and terms on the codes.

mod companions;
mod corruption;
mod loss;
pub(crate) mod penalty;
mod settings;
mod shift;
mod spec;

pub use companions::Companions;
pub(crate) use corruption::{Corrupter, binarize};
pub(crate) use loss::Criterion;
pub use settings::{Corruption, Latent, Loss, ObjectiveSettings};
pub use spec::{ObjectiveChoices, ObjectiveSpec};

use crate::data::Statistics;
use crate::nn::{Layout, Preprocess};
use crate::util::noise::Noise;
use shift::Shifter;
pub(crate) use shift::suits_shifts;

/// Which noise a pass gets.
#[derive(Clone, Copy, PartialEq)]
pub enum NoiseDraw {
    /// That of this training step.
    Step(usize),
    /// The same at every epoch, so that validation compares like with like.
    Fixed,
    /// None, and no penalties: the pass measures the squared error.
    Clean,
}

/// What noise is for. Each purpose has its own stream.
#[derive(Clone, Copy)]
pub(crate) enum NoisePurpose {
    Corruption,
    Binarization,
    Code,
    Critic,
    Likelihood,
    Shift,
    Companion,
    Dropout,
}

/// All that training minimises: an [`ObjectiveSpec`], put into the units of one network.
pub struct Objective {
    pub settings: ObjectiveSpec,
    criterion: Criterion,
    pub(crate) corrupter: Option<Corrupter>,
    pub(crate) shifter: Option<Shifter>,
    /// The fit adds them, where there is a `neighborhood` term.
    pub companions: Option<Companions>,
    noise: Noise,
}

impl Default for Objective {
    fn default() -> Self {
        let settings = ObjectiveSpec::default();
        Self {
            settings,
            criterion: Criterion::Squared,
            corrupter: None,
            shifter: None,
            companions: None,
            noise: Noise::new(0),
        }
    }
}

impl Objective {
    /// `statistics` are those of the training rows, and `layout` is the network's.
    pub fn new(
        settings: &ObjectiveSpec,
        preprocess: &Preprocess,
        statistics: &Statistics,
        layout: Layout,
        seed: u64,
    ) -> Self {
        let unit = preprocess.common_scale().unwrap_or(1.0);
        let criterion = match settings.loss {
            Loss::Squared => Criterion::Squared,
            Loss::CrossEntropy => Criterion::CrossEntropy,
            Loss::Correntropy => {
                Criterion::Correntropy { bandwidth: (settings.bandwidth / unit) as f32 }
            }
        };
        let corrupter = Corrupter::new(settings, preprocess, statistics);
        let share = Some(settings.shift).filter(|&share| share > 0.0);
        let shifter = share.and_then(|share| {
            Shifter::new(share, layout.or_image(&preprocess.schema)?, preprocess)
        });
        Self {
            settings: settings.clone(),
            criterion,
            corrupter,
            shifter,
            companions: None,
            noise: Noise::new(seed),
        }
    }

    /// Whether training leaves out the output's sigmoid, which the loss then applies.
    pub fn takes_logits(&self) -> bool {
        self.criterion == Criterion::CrossEntropy
    }

    pub(crate) fn criterion(&self, draw: NoiseDraw) -> Criterion {
        match draw {
            NoiseDraw::Clean if self.takes_logits() => Criterion::SquaredAfterSigmoid,
            NoiseDraw::Clean => Criterion::Squared,
            NoiseDraw::Step(_) | NoiseDraw::Fixed => self.criterion,
        }
    }

    /// The parent of each row's stream.
    pub(crate) fn noise(&self, purpose: NoisePurpose, draw: NoiseDraw) -> Option<Noise> {
        let index = match draw {
            NoiseDraw::Step(step) => step as u64 + 1,
            NoiseDraw::Fixed => 0,
            NoiseDraw::Clean => return None,
        };
        Some(self.noise.child(purpose as u64).child(index))
    }
}
