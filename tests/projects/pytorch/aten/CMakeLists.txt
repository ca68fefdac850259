# With its two siblings, this folder marks a PyTorch checkout.
