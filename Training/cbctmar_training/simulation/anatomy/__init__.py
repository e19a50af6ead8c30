"""Metal-free anatomy in HU: from CT, or procedural."""
