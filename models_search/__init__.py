"""One file per architecture, each with `Generator(args)` and `Discriminator(args)`."""
