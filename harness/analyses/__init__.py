"""What ``flipbench inspect`` measures inside a local model."""
