# Two hidden layers each way (Bourlard and Kabil 2022, section 8.2). For the starts of that section,
# set model.init to hierarchical-pca or greedy.
base: network
model:
  hidden: [512, 256]
