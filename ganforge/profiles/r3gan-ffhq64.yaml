# R3GAN's FFHQ-64 preset (Huang et al. 2024), for GPUs. Give your own data. The length, 100M images, is
# ganforge's choice, and the generator's update uses the discriminator's real images again.
gen_model: r3gan
img_size: 64
gf_dim: 768
df_dim: 768
latent_dim: 64

loss: r3gan
max_iter: 390625
gen_batch_size: 256
dis_batch_size: 256
flip: true
augment: fixed
augment_ops: blit,geometry,color=0.5,cutout
ema_mode: half_life
ema_warmup: 0

# These start here, and reach their last values after 20M images. The half-life starts at one image.
g_lr: 0.0002
d_lr: 0.0002
beta2: 0.9
r1_gamma: 2
augment_p: 0
ema_kimg: 0.001
schedule:
  g_lr: {to: 0.00005, end: 78125, shape: cosine}
  d_lr: {to: 0.00005, end: 78125, shape: cosine}
  beta2: {to: 0.99, end: 78125, shape: cosine}
  r1_gamma: {to: 0.2, end: 78125, shape: cosine}
  augment_p: {to: 0.3, end: 78125, shape: cosine}
  ema_kimg: {to: 500, end: 78125, shape: cosine}
