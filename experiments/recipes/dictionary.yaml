# An overcomplete dictionary D, whose codes are the transpose of D times the row (Bourlard and Kabil
# 2022, equation 25).
base: overcomplete
model:
  code_activation: linear
  output: linear
  tied: true
  bias: false
objective:
  l1: 0.5
