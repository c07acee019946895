"""Megatron-LM's and NeMo's ViT and biencoder, read and run without either framework."""
