"""What a GAN minimises: a loss, its regularisers, and the augmentation that they see through."""
