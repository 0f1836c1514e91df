# Word vectors that predict their neighbours (Bourlard and Kabil 2022, section 5.3).
# words.negatives: 0 is the full softmax.
method: skip-gram
train:
  lr: auto
