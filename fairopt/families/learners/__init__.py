"""Mixtures of fitted scikit-learn models."""
