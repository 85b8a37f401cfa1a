# WGAN-GP's ResNet recipe (Gulrajani et al. 2017). The penalty is per image, so the critic must have
# no batch norm: this is SNGAN's ResNet pair, without spectral norm.
# Its authors' critic takes the mean of its features, where this one takes their sum. They use He
# initialisation, not Xavier's, and keep no average.
gen_model: sngan
gf_dim: 128
df_dim: 128
latent_dim: 128
d_spectral_norm: false
init_type: xavier_uniform

loss: wgangp
phi: 1.0
max_iter: 100000
gen_batch_size: 128
dis_batch_size: 64
n_critic: 5
g_lr: 0.0002
d_lr: 0.0002
beta1: 0.0
beta2: 0.9
lr_policy: linear
