# Every variant on MNIST with its recipe's defaults, and the plain networks that they are held against.
data: {train: mnist, test: "mnist:test"}
cases:
  plain: {base: network, model.dim: 50}
  shallow: {base: network, model: {dim: 50, hidden: []}}
  deep: {base: deep, model.dim: 50}
  deep, PyTorch's start: {base: deep, model: {dim: 50, init: pytorch}}
  deep, hierarchical PCA: {base: deep, model: {dim: 50, init: hierarchical-pca}}
  deep, greedy: {base: deep, model: {dim: 50, init: greedy}}
  expansion: {base: expansion, model.dim: 50}
  overcomplete: {base: overcomplete}
  overcomplete-deep: {base: overcomplete-deep}
  sparse-l1: {base: sparse-l1}
  sparse-kl: {base: sparse-kl}
  sparse-kl, no penalty: {base: sparse-kl, objective.kl: 0}
  dictionary: {base: dictionary}
  dictionary, no penalty: {base: dictionary, objective.l1: 0}
  contractive: {base: contractive, model.dim: 50}
  contractive, no penalty: {base: contractive, model.dim: 50, objective.contraction: 0}
  denoising: {base: denoising, model.dim: 50}
  robust: {base: robust, model.dim: 50}
  binary: {base: binary, model.dim: 50}
  binary, squared loss: {base: binary, model: {dim: 50, output: sigmoid}, objective.loss: squared}
  plain, 10 codes: {base: network, model.dim: 10}
  variational: {base: variational, model.dim: 10}
  adversarial: {base: adversarial, model.dim: 10}
  convolutional: {base: convolutional, model.dim: 50}
  convolutional, tied: {base: convolutional, model: {dim: 50, tied: true}}
  lstm: {base: lstm, model.dim: 50}
# The paper's classifier, for a quarter of its epochs, on standardised codes.
probe: {epochs: 5, lr: 0.003, standardize: true}
