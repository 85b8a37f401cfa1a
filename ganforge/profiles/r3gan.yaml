# R3GAN's CIFAR-10 preset (Huang et al. 2024): 250M images, on GPUs. Its authors' run has class labels,
# and draws new real images for the generator's update; this one uses the discriminator's again.
gen_model: r3gan
img_size: 32
gf_dim: 768
df_dim: 768
latent_dim: 64

loss: r3gan
max_iter: 488281
gen_batch_size: 512
dis_batch_size: 512
flip: true
augment: fixed
augment_ops: blit,geometry,color=0.5,cutout
ema_mode: half_life
ema_warmup: 0

# These start here, and reach their last values after 20M images. The half-life starts at one image.
g_lr: 0.0002
d_lr: 0.0002
beta2: 0.9
r1_gamma: 0.05
augment_p: 0
ema_kimg: 0.001
schedule:
  g_lr: {to: 0.00005, end: 39062, shape: cosine}
  d_lr: {to: 0.00005, end: 39062, shape: cosine}
  beta2: {to: 0.99, end: 39062, shape: cosine}
  r1_gamma: {to: 0.005, end: 39062, shape: cosine}
  augment_p: {to: 0.55, end: 39062, shape: cosine}
  ema_kimg: {to: 5000, end: 39062, shape: cosine}
