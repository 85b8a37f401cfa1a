gen_model: fastgan
gf_dim: 4
df_dim: 4
latent_dim: 64
