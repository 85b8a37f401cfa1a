# Small data, budgets and extractors for two CPU cores, with no data download. `ganforge search` uses them unless
# it is given another profile. The networks and the recipe are for `--space autogan`, and not for `--space auto`.
dataset: demo
latent_dim: 64
g_widths: [16, 24, 32]
d_widths: [16, 32]
d_spectral_norm: true
init_type: "false"
# AutoGAN-a, for `ganforge train --config demo` and for `--hold generator`.
arch: [1, 0, 1, 1, 1, 0, 0, 1, 1, 1, 0, 1, 0, 3]

gen_batch_size: 32
dis_batch_size: 32
share_fakes: true
g_lr: 0.005
d_lr: 0.005
beta2: 0.99
lr_decay: true
lr_decay_start: 0.6
ema_warmup: 0.05

n_trials: 16
max_iter: 450
feature_extractor: resnet18
extractor_size: 32
num_eval_imgs: 600

finalists: 2
final_seeds: 2
final_iter: 1000
final_extractor: resnet18
final_extractor_size: 64
final_eval_imgs: 1000
