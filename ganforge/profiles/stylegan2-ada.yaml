# StyleGAN2-ADA's `auto` preset for one GPU (Karras et al. 2020), at any --img_size. The batch, γ, the rates
# and the average's half-life follow the size, through stylegan2's own recipe. Lazy penalties join the
# ordinary update, where its authors give them an optimiser step of their own.
gen_model: stylegan2
gf_dim: 512
df_dim: 512
latent_dim: 512

loss: standard
regularizers: r1,path_length
style_mixing: 0.9
augment: ada
# 25M images at a batch of 32, which is the batch up to 128 px.
max_iter: 781250
