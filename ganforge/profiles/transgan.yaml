# TransGAN on CIFAR-10, as its authors trained it, on eight GPUs.
gen_model: ViT_custom_rp
dis_model: ViT_custom_scale2_rp_noise
gf_dim: 1024
df_dim: 384
latent_dim: 256
g_depth: "5,4,2"
d_depth: 3
patch_size: 2
init_type: xavier_uniform

loss: wgangp-eps
diff_aug: translation,cutout,color
max_iter: 500000
gen_batch_size: 128
dis_batch_size: 64
n_critic: 4
g_lr: 0.0001
d_lr: 0.0001
beta1: 0.0
beta2: 0.99
ema: 0.9999
ema_kimg: 500
ema_warmup: 0.1
eval_batch_size: 8
