"""Scores many models, on this machine or on a Ray cluster."""
