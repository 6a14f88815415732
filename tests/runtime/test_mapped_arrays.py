import tempfile

import numpy as np
import pytest

from graphtide.errors import GraphtideError
from graphtide.runtime import mapped_arrays
from graphtide.runtime.mapped_arrays import concatenate_chunks, iterate_chunks


@pytest.mark.parametrize("limit", [0, 100, 10**6])
@pytest.mark.parametrize("shape", [(50,), (50, 3), (50, 0), (0,)])
def test_chunks_concatenate_to_a_writable_copy(monkeypatch, limit, shape):
    monkeypatch.setattr(mapped_arrays, "MAX_IN_MEMORY_BYTES", limit)
    monkeypatch.setattr(mapped_arrays, "CHUNK_ROWS", 7)
    expected = np.random.default_rng(0).random(shape, np.float32)[::-1]
    result = concatenate_chunks(expected[rows] for rows in iterate_chunks(len(expected)))
    np.testing.assert_array_equal(result, expected, strict=True)
    assert result.flags.writeable
    assert not np.shares_memory(result, expected)
    assert result.flags.owndata == (expected.nbytes <= limit)


def test_an_unusable_temporary_directory_is_reported(monkeypatch, tmp_path):
    monkeypatch.setattr(mapped_arrays, "MAX_IN_MEMORY_BYTES", 0)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))
    with pytest.raises(GraphtideError, match="TMPDIR"):
        concatenate_chunks([np.zeros(1)])
