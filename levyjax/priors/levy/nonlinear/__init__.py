"""The posterior of a Lévy process under a likelihood that is not additive noise."""
