"""Captioning images with a conditional GAN."""
