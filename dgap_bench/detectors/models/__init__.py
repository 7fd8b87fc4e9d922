"""The networks as plain, trainable PyTorch modules. Attribute names are the keys of the checkpoints."""
