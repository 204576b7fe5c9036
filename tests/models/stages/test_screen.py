import numpy as np
import pytest

from flagpost.stages.screen import WeightTable

CATEGORY_COUNT = 6
HASHES = np.random.default_rng(0).integers(1 << 32, size=200, dtype=np.uint32)


def generate_arrays(row_count, scale_shape):
    generator = np.random.default_rng(row_count)
    values = generator.integers(-127, 128, (row_count, CATEGORY_COUNT), np.int8)
    return {"tokens": values, "tokens_scale": generator.random(scale_shape, np.float32)}


@pytest.mark.parametrize("scale_shape", [(), (CATEGORY_COUNT,), (1, CATEGORY_COUNT), (64, 1)])
def test_int8_table_gives_the_weights_of_the_equivalent_float_table(scale_shape):
    arrays = generate_arrays(64, scale_shape)
    float_table = WeightTable.from_arrays({"tokens": arrays["tokens"] * arrays["tokens_scale"]}, "tokens")
    weights = WeightTable.from_arrays(arrays, "tokens").get_weights(HASHES)
    assert weights.dtype == np.float32
    np.testing.assert_array_equal(weights, float_table.get_weights(HASHES))


@pytest.mark.parametrize(
    ("scale_shape", "expected_dtype"), [((CATEGORY_COUNT,), np.int8), ((16, 1), np.float32)]
)
def test_concatenated_tables_keep_their_weights(scale_shape, expected_dtype):
    arrays = [generate_arrays(64, (CATEGORY_COUNT,)), generate_arrays(16, scale_shape)]
    tables = [WeightTable.from_arrays(table_arrays, "tokens") for table_arrays in arrays]
    concatenated = WeightTable.concatenate_columns(tables)
    assert concatenated.values.dtype == expected_dtype
    expected = np.hstack([table.get_weights(HASHES) for table in tables])
    np.testing.assert_array_equal(concatenated.get_weights(HASHES), expected)
