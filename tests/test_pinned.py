import json

import numpy as np
import pinned
import pytest

EXPECTED = json.loads(pinned.FILE.read_text())


@pytest.mark.parametrize("name", pinned.ANALYSES)
def test_no_output_changes_by_accident(name):
    for number, (table, expected) in enumerate(zip(pinned.run(name), EXPECTED[name], strict=True)):
        for column, values in expected.items():
            found, wanted = np.array(table[column], float), np.array(values, float)
            # The iterative fits stop within about a millionth of their solutions.
            np.testing.assert_allclose(
                found, wanted, rtol=2e-6, atol=1e-8, err_msg=f"table {number}, {column}"
            )
