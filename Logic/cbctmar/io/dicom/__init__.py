"""DICOM: finding series, reading volumes and writing derived CT images."""
