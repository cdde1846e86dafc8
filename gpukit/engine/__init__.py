"""Passes over blocks, and where the blocks stay between passes."""
