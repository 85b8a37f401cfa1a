# DCGAN's networks and recipe (Radford et al. 2016).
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
