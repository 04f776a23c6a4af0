"""A formatter's work on a cell is no edit, on any Python."""

from srlib.runs.reach import Reach


def digest_of(body):
    names = {"__name__": "__main__"}
    exec(compile(f"def function(a, b):\n    {body}", "<cell>", "exec"), names)
    return Reach(names["function"]).digest


def test_wrapping_a_line_changes_no_digest_and_swapping_two_names_does():
    plain = digest_of("c, d = a; return d - b if c else b")
    assert plain == digest_of("(c,\nd) = a\n    return (d\n- b if c else b)")
    assert plain != digest_of("c, d = a; return b - d if c else b")
    assert plain != digest_of("d, c = a; return d - b if c else b")
