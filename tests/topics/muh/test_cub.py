import pytest

from labkit.topics import muh
from labkit.topics.muh.names import Algorithm
from labkit.topics.muh.problems import size_of
from tests.topics.muh import rows


def in_muhs_words(algorithm, row):
    """The table describes a problem by C++ types."""
    kind = row.pop("type", "other0")
    kind, size = ("other", int(kind[5:])) if kind.startswith("other") else (kind, size_of(kind))
    if "operation" in row:
        row["operation_t"] = row.pop("operation")
    return row | {
        "reduce": {"accum_t": kind, "accum_size": size},
        "scan": {"input_type": kind, "input_value_size": size},
        "transform": {"min_elem_size": size},
    }.get(algorithm, {})


@pytest.mark.slow
def test_every_row_of_cubs_own_output():
    problems, expected = [], []
    for algorithm in Algorithm:
        for row, fields in rows("cub_policies.json", algorithm):
            problems.append((algorithm, row.pop("arch"), in_muhs_words(algorithm, row)))
            prefix = "lookback." if algorithm == "batch_memcpy" else ""
            expected.append({name.removeprefix(prefix): each for name, each in fields.items()})
    assert len(problems) == 834
    for problem, policy, fields in zip(problems, muh.cub_policies(problems), expected, strict=True):
        assert policy.fields() == fields, problem
    assert policy.why().rule == "the selector of CUB 3.5.0 for sm_100"


@pytest.mark.slow
def test_what_muh_calls_copied_is_in_one_of_cubs_policies():
    problems = [
        ("reduce", {"accum_t": kind, "determinism": level})
        for kind in ("float32", "int32", "float64")
        for level in ("run_to_run", "gpu_to_gpu", "not_guaranteed")
    ]
    problems += [
        ("scan", {"input_type": kind, "offset_size": offset, "operation_t": operation})
        for kind in ("int32", "float32", "int64")
        for offset, operation in ((4, "plus"), (8, "plus"), (4, "other"))
    ]
    problems += [("topk", {"key_size": 2}), ("batch_memcpy", {}), ("for_each", {})]
    asked = [
        (name, arch, inputs | extra)
        for name, inputs in problems
        for arch in ("sm_75", "sm_86", "sm_90", "sm_100")
        for extra in [{}, {"contiguous_input": False}][: 1 + (name == "scan")]
    ]
    seen = {(p.NAME, *field) for p in muh.cub_policies(asked) for field in p.fields().items()}
    for name, inputs in problems:
        policy = muh.select(name, **inputs)
        for field, value in policy.fields().items():
            if policy.why(field).origin == "copied" and not field.startswith("lookahead"):
                assert (name, field, value) in seen, inputs


@pytest.mark.slow
def test_a_lookahead_policy_says_how_to_get_one_that_runs():
    with pytest.raises(ValueError, match="contiguous_input=False"):
        muh.scan([1.0], muh.cub_policy("scan", "sm_100a", input_type="float64"))


def test_bad_questions_are_refused_before_compiling():
    with pytest.raises(ValueError, match="arch must look like"):
        muh.cub_policy("for_each", "h100")
    with pytest.raises(TypeError, match="no input 'contiguous_input'"):
        muh.cub_policy("for_each", contiguous_input=True)
