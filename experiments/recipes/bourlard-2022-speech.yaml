# The shallow autoencoder of Bourlard and Kabil (2022), section 4.2.2, for 351 speech features.
base: bourlard-2022
data:
  scale: center
  validation: 0.1
model:
  dim: 250
train:
  epochs: 150
