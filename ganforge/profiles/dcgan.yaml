# DCGAN (Radford et al. 2016), with its rates, betas and batch. Its authors' face model differs: it has
# width 128, 5×5 kernels, uniform latents and an L2 penalty of 1e-5, and it keeps no average. Here the
# width is 64, kernels are 4×4, latents are normal, nothing decays, and the average is scored.
gen_model: dcgan
gf_dim: 64
df_dim: 64
latent_dim: 100
init_type: normal

loss: standard
max_iter: 50000
gen_batch_size: 128
dis_batch_size: 128
g_lr: 0.0002
d_lr: 0.0002
beta1: 0.5
beta2: 0.999
