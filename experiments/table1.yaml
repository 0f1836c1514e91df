# Table 1 of Bourlard and Kabil (2022). docs/table1.md explains each reading of the paper.
data: {train: mnist, test: "mnist:test"}
base: bourlard-2022
cases:
  pca:
    method: pca
    paper: {error: 9.14, accuracy: 98}
  pytorch-linear:
    model.code_activation: linear
    paper: {error: 9.01, accuracy: 98}
  pca-start-sigmoid:
    model.init: pca-unscaled
    paper: {error: 9.11, accuracy: 97}
  pytorch-sigmoid:
    paper: {error: 9.11, accuracy: 97}
  no-reduction:
    reduce: false
    paper: {accuracy: 96}
  # Not in the paper's table: the scaling of its section 3.2, before any training. The codes stay
  # near 0.5, so the classifier needs them standardised.
  exact-start-sigmoid:
    model.init: pca
    train.epochs: 0
    probe.standardize: true
seeds: [0, 1, 2]
probe: {hidden: [1200], epochs: 20, lr: 0.01, standardize: false}
