"""Finding the metal, in the views and in the volume."""
