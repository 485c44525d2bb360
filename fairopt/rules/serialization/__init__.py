"""The versioned JSON format of saved policies."""
