import pytest

from nervure._device import ops
from tests.conformance.suite import OPS, op_calls
from tests.gpu import routes
from tests.gpu.device import there


def test_the_table_is_current():
    assert routes.PAGE.read_text("utf-8") == routes.page(), "run python -m tests.gpu.routes"


@pytest.mark.parametrize("name", [name for name, op in OPS.items() if ops.entry_of(op) is None])
def test_an_op_without_an_entry_warns_once_and_answers_on_the_device(name):
    arrays, attributes, _ = op_calls()[name]
    arrays = [ops._each(there, x) for x in arrays]
    with pytest.warns(ops.HostFallbackWarning, match=name) as caught:
        results = [ops.run(OPS[name], arrays, attributes) for _ in range(2)]
    assert len(caught) == 1
    assert not any(x.is_cpu for x in (results if OPS[name].single else results[0]))
