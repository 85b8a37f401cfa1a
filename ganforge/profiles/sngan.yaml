# SNGAN's ResNet pair and recipe (Miyato et al. 2018). Its authors start the residual convolutions at
# Xavier gain √2; here every gain is 1. The average, not the live generator, is scored.
gen_model: sngan
gf_dim: 256
df_dim: 128
latent_dim: 128
d_spectral_norm: true
init_type: xavier_uniform

loss: hinge
max_iter: 50000
gen_batch_size: 128
dis_batch_size: 64
n_critic: 5
g_lr: 0.0002
d_lr: 0.0002
beta1: 0.0
beta2: 0.9
lr_policy: linear
