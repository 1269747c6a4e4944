"""How one of torch's operators is run: its tensors, its checks, its kernel and its route."""
