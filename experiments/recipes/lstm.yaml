# For sequences (Bourlard and Kabil 2022, section 9.2): rows x steps x features, or sliding windows
# over a table.
base: network
data:
  window: auto
model:
  architecture: lstm
train:
  lr: 0.01
