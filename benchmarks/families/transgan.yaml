gen_model: ViT_custom_rp
gf_dim: 128
df_dim: 64
g_depth: "1,1,1"
d_depth: 1
patch_size: 4
window_above: 8
