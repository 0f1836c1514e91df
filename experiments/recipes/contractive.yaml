# Codes that small changes of the input barely move (Bourlard and Kabil 2022, equation 21). With
# hidden layers the penalty costs a backward pass for each code.
base: network
model:
  hidden: []
  code_activation: sigmoid
  init: pytorch
objective:
  contraction: 1.0
train:
  lr: 0.02
