# A logistic output under cross-entropy, for values from 0 to 1 (Bourlard and Kabil 2022, section
# 5).
base: network
objective:
  loss: cross-entropy
