gen_model: dcgan
gf_dim: 32
df_dim: 32
