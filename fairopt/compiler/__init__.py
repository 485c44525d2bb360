"""Translation of measures and requirements into linear programs."""
