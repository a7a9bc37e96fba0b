"""Statistical self-consistency checks for custom laws, likelihoods and priors, whose errors no diagnostic detects."""

from levyjax.testing.laws import check_law
from levyjax.testing.likelihoods import check_likelihood
from levyjax.testing.priors import check_prior

__all__ = ["check_law", "check_likelihood", "check_prior"]
