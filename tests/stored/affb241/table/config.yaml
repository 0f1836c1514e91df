method: autoencoder
seed: 0
threads: auto
from: null
report: auto
data:
  scale: each
  validation: 0.1
  missing: fill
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
  dim: 2
  hidden:
  - 8
  activation: silu
  code_activation: linear
  output: clamp
  init: pca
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
  optimizer: adamw
  lr: 0.002
  weight_decay: 0.01
  momentum: 0.0
  muon_block: 128
  schedule: linear
  warmup: 0.05
  batch_size: 32
  epochs: 3
  steps: 450
  patience: null
  engine: auto
  precision: f32
  device: cpu
  pretrain_epochs: 2
verdict:
  holdout: 0.1
  folds: 0
  fallback: false
  refit: true
score:
  false_alarm: 0.01
likelihood:
  rows: 500
  samples: 200
words:
  tokens: auto
  window: 5
  negatives: 5
  min_count: auto
  subsample: auto
compare:
  methods:
  - pca
  - autoencoder
  - lda
  - lle
  - isomap
  holdout: 0.2
  neighbors: auto
