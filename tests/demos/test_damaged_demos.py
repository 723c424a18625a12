"""No file of demonstrations ends in a traceback, or runs code."""

import contextlib
import io
import os
import pickle

import numpy as np
import pytest
from foreign import WRITERS, noise, rot_parts
from hypothesis import given, settings
from hypothesis import strategies as st

from cail_jax.cli import main
from cail_jax.demos.format import load_demos
from cail_jax.errors import UserError

EDITS = st.lists(
    st.tuples(st.floats(0, 1), st.sampled_from([0, 1, 4, 64]), st.binary(max_size=4)), min_size=1, max_size=3
)


@pytest.fixture(scope="module", params=WRITERS)
def written(request, tmp_path_factory):
    """A folder of demonstrations, one of its files, and that file's bytes."""
    folder = tmp_path_factory.mktemp(request.param)
    WRITERS[request.param](folder, noise(size=4))
    path = min(path for path in folder.rglob("*") if path.is_file())
    return folder, path, path.read_bytes()


@settings(max_examples=80)
@given(EDITS)
def test_damage_gives_a_result_or_names_the_file(written, edits):
    folder, path, data = written
    for place, removed, added in edits:
        at = int(place * len(data))
        data = data[:at] + added + data[at + min(removed, len(added) if removed < 64 else 64) :]
    path.write_bytes(data)
    with contextlib.redirect_stderr(io.StringIO()) as error:
        status = main(["demos", "info", str(folder), "--json"])
    assert status == 0 or (status == 2 and path.name in error.getvalue())


@settings(max_examples=30)
@given(st.floats(0, 0.95))
def test_a_file_that_was_cut_short_is_refused(written, share):
    folder, path, data = written
    # An MP4 ends in the encoder's name, which can be lost without harm to any frame.
    needed = data.rindex(b"udta") - 4 if path.suffix == ".mp4" else len(data)
    path.write_bytes(data[: int(share * needed)])
    with pytest.raises(UserError, match=path.name):
        load_demos(str(folder))


class Call:
    def __init__(self, function, *arguments):
        self.call = function, arguments

    def __reduce__(self):
        return self.call


@pytest.mark.parametrize("protocol", [0, 2, 5])
@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("mkdir", lambda path: Call(os.mkdir, path)),
        ("open", lambda path: Call(open, path, "w")),
        ("numpy.savetxt", lambda path: Call(np.savetxt, path, [1])),
    ],
)
def test_a_pickle_that_names_another_callable_is_refused_without_calling_it(tmp_path, name, call, protocol):
    parts, trace = rot_parts(noise()), tmp_path / "called"
    parts[1] = np.array([call(str(trace))])
    (tmp_path / "a.pkl").write_bytes(data := pickle.dumps(parts, protocol))
    with pytest.raises(UserError, match=f"a.pkl: it names '.*{name}', which was not run"):
        load_demos(str(tmp_path / "a.pkl"))
    assert not trace.exists()
    if name == "mkdir":
        pickle.loads(data)
        assert trace.exists()


def test_a_module_that_a_pickle_names_is_not_imported(tmp_path, monkeypatch):
    (tmp_path / "planted.py").write_text("open(__file__ + '.imported', 'w').close()")
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "a.pkl").write_bytes(b"cplanted\nanything\n.")
    with pytest.raises(UserError, match=r"planted\.anything"):
        load_demos(str(tmp_path / "a.pkl"))
    assert not (tmp_path / "planted.py.imported").exists()


def test_a_damaged_memo_index_is_refused_before_memory_is_taken_for_it(tmp_path):
    (tmp_path / "a.pkl").write_bytes(b"\x80\x02]r\x00\x00\x00\x01.")
    with pytest.raises(UserError, match="memo index"):
        load_demos(str(tmp_path / "a.pkl"))
