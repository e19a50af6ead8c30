"""Simulation, data sets, training and evaluation."""
