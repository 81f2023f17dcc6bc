"""Records, compared with frozen dataclasses."""

import pickle
from dataclasses import FrozenInstanceError, dataclass, field, replace

import pytest

from segtool.records import record


@record
class Record:
    first: int
    second: int = 2
    items: list = field(default_factory=list)


@dataclass(frozen=True)
class Reference:
    first: int
    second: int = 2
    items: list = field(default_factory=list)


@pytest.mark.parametrize(
    ("arguments", "keywords"), [((1,), {}), ((1, 5), {"items": [3]}), ((), {"second": 4, "first": 0})]
)
def test_record_binds_arguments_like_dataclass(arguments, keywords):
    assert vars(Record(*arguments, **keywords)) == vars(Reference(*arguments, **keywords))


@pytest.mark.parametrize(
    ("arguments", "keywords"), [((), {}), ((1, 2, [], 4), {}), ((1,), {"first": 1}), ((1,), {"third": 3})]
)
def test_record_rejects_invalid_arguments(arguments, keywords):
    with pytest.raises(TypeError, match="Record"):
        Record(*arguments, **keywords)


def test_record_rejects_assignment():
    with pytest.raises(FrozenInstanceError):
        Record(1).first = 2


def test_record_supports_replace_and_pickle():
    restored = pickle.loads(pickle.dumps(replace(Record(1), second=7)))
    assert vars(restored) == {"first": 1, "second": 7, "items": []}
