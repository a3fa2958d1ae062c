"""Everything that imports PyTorch. Nothing here is for users to import."""
