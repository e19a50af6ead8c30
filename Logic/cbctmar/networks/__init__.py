"""Network architectures, and loading and running them."""
