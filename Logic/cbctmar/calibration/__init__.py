"""From detector readings to line integrals with a calibrated geometry."""
