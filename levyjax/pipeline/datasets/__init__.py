"""The bundled test signals, scores and networks."""
