# FastGAN at 256 px (Liu et al. 2021), for a GPU. Give your own data. Its decoders are trained by mean
# squared error, not LPIPS, and its second discriminator sees a shrunken copy of the one generated image.
gen_model: fastgan
img_size: 256
gf_dim: 64
df_dim: 64
latent_dim: 256

loss: hinge-random
diff_aug: color,translation
max_iter: 50000
gen_batch_size: 8
dis_batch_size: 8
g_lr: 0.0002
d_lr: 0.0002
beta1: 0.5
beta2: 0.999
