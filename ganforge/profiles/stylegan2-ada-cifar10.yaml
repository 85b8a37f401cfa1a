# StyleGAN2-ADA's CIFAR-10 preset (Karras et al. 2020), without labels: 100M images, on GPUs. The lazy
# penalty joins the ordinary update, where its authors give it an optimiser step of its own.
gen_model: stylegan2
img_size: 32
gf_dim: 512
df_dim: 512
latent_dim: 512
taper_from: 64
deviation_group: 32
d_shortcuts: false

loss: standard
regularizers: r1
r1_gamma: 0.01
style_mixing: 0
augment: ada
max_iter: 1562500
gen_batch_size: 64
dis_batch_size: 64
ema_kimg: 500
ema_warmup: 0.05
