# Word vectors whose mean predicts the word between them (Bourlard and Kabil 2022, section 5.3).
base: skip-gram
method: cbow
