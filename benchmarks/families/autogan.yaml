gen_model: autogan_cifar10_a
gf_dim: 16
df_dim: 16
d_spectral_norm: true
init_type: xavier_uniform
