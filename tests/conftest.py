import pytest

from tests.support import constant_policy, preset


@pytest.fixture(scope="session")
def arm():
    return preset("arm")


@pytest.fixture(scope="session")
def agv():
    return preset("agv")


@pytest.fixture(scope="session")
def arm_policy(arm):
    """Turns every joint steadily, which is all that a test of the loop needs."""
    return constant_policy(arm, [0.6, -0.3, 0.3, -0.3, 0.3, 0.3, 0.6])


@pytest.fixture(scope="session")
def agv_policy(agv):
    return constant_policy(agv, [0.3, 0.0])
