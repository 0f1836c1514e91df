//! The methods that reduce rows to codes.

use serde::{Deserialize, Serialize};

/// The kind of a model, as the setting `method` names it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Method {
    /// A neural network that is trained to rebuild its input.
    #[default]
    Autoencoder,
    /// Principal component analysis.
    Pca,
    /// Linear discriminant analysis, which needs labels.
    Lda,
    /// Locally linear embedding.
    Lle,
    /// Isometric mapping, along a graph of neighbours.
    Isomap,
    /// Word vectors that predict a word's neighbours.
    SkipGram,
    /// Word vectors that predict a word from its neighbours.
    Cbow,
}

impl Method {
    /// Its name in a sentence.
    pub fn name(self) -> &'static str {
        match self {
            Self::Autoencoder => "autoencoder",
            Self::Pca => "PCA",
            Self::Lda => "LDA",
            Self::Lle => "LLE",
            Self::Isomap => "Isomap",
            Self::SkipGram => "skip-gram",
            Self::Cbow => "CBOW",
        }
    }

    /// Whether it learns word vectors from text, and so takes no rows of numbers.
    pub fn is_of_words(self) -> bool {
        matches!(self, Self::SkipGram | Self::Cbow)
    }
}
