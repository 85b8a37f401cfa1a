gen_model: sngan
gf_dim: 16
df_dim: 16
