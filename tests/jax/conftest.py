import jax
import pytest


@pytest.fixture(scope="module", autouse=True)
def quick_compiler():
    """These programs are small, and optimising them takes far longer than running them."""
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)
