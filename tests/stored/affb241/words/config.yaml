method: skip-gram
seed: 0
threads: auto
from: null
report: auto
data:
  scale: none
  validation: 0
  missing: auto
  label: auto
  id: auto
  drop: []
  keep: []
  categorical: []
  header: auto
  separator: auto
  decimal: auto
  sheet: auto
  resize: auto
  window: null
  deltas: auto
model:
  architecture: dense
  dim: 4
  hidden: []
  activation: relu
  code_activation: linear
  output: linear
  init: pytorch
  tied: false
  bias: true
  expansion: null
  overcomplete: null
  shape: auto
  channels: auto
  kernel: 4
  stride: 2
  neighbors: auto
  landmarks: auto
objective:
  loss: squared
  bandwidth: auto
  binarize: false
  noise: none
  noise_level: auto
  shift: 0.0
  l1: 0.0
  kl: 0.0
  sparsity: 0.05
  contraction: 0.0
  neighborhood: 0.0
  neighbors: 10
  radius: 1.0
  attraction: 1.0
  latent: plain
  prior_weight: auto
  critic:
  - 128
  - 128
train:
  optimizer: adam
  lr: 0.025
  weight_decay: 0.0
  momentum: 0.0
  muon_block: 128
  schedule: constant
  warmup: 0.0
  batch_size: 100
  epochs: 100
  steps: null
  patience: null
  engine: auto
  precision: f32
  device: cpu
  pretrain_epochs: 2
verdict:
  holdout: 0
  folds: 0
  fallback: false
  refit: false
score:
  false_alarm: 0.01
likelihood:
  rows: 500
  samples: 200
words:
  tokens: words
  window: 5
  negatives: 5
  min_count: 1
  subsample: 0.0
compare:
  methods:
  - pca
  - autoencoder
  - lda
  - lle
  - isomap
  holdout: 0.2
  neighbors: auto
