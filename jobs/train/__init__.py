"""`job: train`: fits LoRA adapters on trainer actors."""
