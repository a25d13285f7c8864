import pytest

from support.server import Server


def pytest_configure(config):
    config.addinivalue_line(
        "markers", "known_fault: other engines have had it. The test's servers must serve after it."
    )


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    result = yield
    if item.get_closest_marker("known_fault"):
        for fixture in item.funcargs.values():
            if isinstance(fixture, Server):
                fixture.assert_still_serves()
    return result
