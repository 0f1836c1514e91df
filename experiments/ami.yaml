# Table 2 of Bourlard and Kabil (2022), for those who hold the AMI corpus (IHM) and a Kaldi model of it.
# Put or link these in the folder `ami` beside this file:
#
#   train.scp, eval.scp   each set's feats.scp, with 13 MFCC a frame
#   train.ali, eval.ali   ali-to-phones --per-frame final.mdl "ark:gunzip -c ali.*.gz|" ark:train.ali
#
# The paper validates on AMI's development set; here, a tenth of the training utterances do.
# Its errors seem to be per value: compare them with `error_per_value` in results.csv.
data:
  train: ami/train.scp
  labels: ami/train.ali
  test: ami/eval.scp
  test_labels: ami/eval.ali
base: bourlard-2022-speech
cases:
  pca:  # error 0.0015
    method: pca
    paper: {accuracy: 57}
  pytorch-linear:  # 0.005
    model.code_activation: linear
    paper: {accuracy: 56}
  pca-start-sigmoid:  # 0.05
    model.init: pca-unscaled
    paper: {accuracy: 55}
  pytorch-sigmoid:  # 0.05
    paper: {accuracy: 55}
  no-reduction:
    reduce: false
    paper: {accuracy: 53}
seeds: [0, 1, 2]
probe: {hidden: [1200], epochs: 50, lr: 0.01, standardize: true}
