"""The metal as one model that is fitted to the views, and the default correction built round it."""
