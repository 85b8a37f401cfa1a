gen_model: conv_gen
gf_dim: 16
df_dim: 16
