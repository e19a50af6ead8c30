"""Files in and out: scans, geometry, volumes and reports."""
