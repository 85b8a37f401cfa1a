gen_model: stylegan2
gf_dim: 32
df_dim: 32
taper_from: 8
latent_dim: 64
