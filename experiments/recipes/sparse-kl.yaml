# Each sigmoid code is rarely active (Bourlard and Kabil 2022, equation 19).
base: overcomplete
model:
  code_activation: sigmoid
objective:
  kl: 1.0
  sparsity: 0.05
train:
  lr: 0.02
