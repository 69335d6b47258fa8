"""The conditional-Gaussian model family, of which discrete and Gaussian models are special cases."""
