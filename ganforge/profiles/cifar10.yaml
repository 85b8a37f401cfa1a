# A full-size search on CIFAR-10, for a GPU, with AutoGAN's recipe. Finals are scored as papers score.
# It differs from AutoGAN's scripts in two ways: the rates decay, where none of them passes --lr_decay,
# and the average warms up.
dataset: cifar10
img_size: 32
g_widths: [128, 256]
d_widths: [64, 128]
d_spectral_norm: true
init_type: xavier_uniform
# AutoGAN-a, for `ganforge train --config cifar10` and for `--hold generator`.
arch: [1, 0, 1, 1, 1, 0, 0, 1, 1, 1, 0, 1, 0, 3]

gen_batch_size: 128
dis_batch_size: 64
n_critic: 5
lr_decay: true
ema_mode: beta
ema_warmup: 0.05

n_trials: 64
startup_trials: 10
max_iter: 4500
feature_extractor: resnet18
extractor_size: 112
num_eval_imgs: 5000

finalists: 3
final_seeds: 3
final_iter: 50000
final_extractor: inception
final_eval_imgs: 50000
