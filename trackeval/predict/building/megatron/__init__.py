"""Megatron's ViT and biencoder in plain PyTorch."""
