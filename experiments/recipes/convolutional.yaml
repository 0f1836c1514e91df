# Strided convolutions, mirrored (Bourlard and Kabil 2022, section 9.2). model.tied makes the
# decoder's kernels the encoder's, flipped.
base: network
model:
  architecture: convolutional
