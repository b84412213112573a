"""What users submit: models, presets, sweeps and the checks made before anything is queued."""
