gen_model: r3gan
gf_dim: 16
df_dim: 16
taper_from: 8
