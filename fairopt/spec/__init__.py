"""The modelling language: specs, measures and requirements. It holds no data and no solver."""
