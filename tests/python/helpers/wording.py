"""What a finding must not say. scripts/sweep_models.py uses this too."""

import re

_OWN_TERMS = (
    r"segments?|sources?|exit|stand-in|polyfills?|intrinsics?|stubs?|atom|replay(ed)?|lowering|opaque|carried|declined"
    r"|for real|real state|from outside|outside tensor|temporary value|unchanged|unrecorded"
)
_NOT_FOR_USERS = re.compile(
    rf"(?<![\w.])({_OWN_TERMS})(?![\w(\[.])"
    r"|\b(peek|parts|fields|pack|entry|keys_of|contents_of|read_descriptor)\("  # Our intrinsics.
    r"|\bbrushless\._|\bbl_|\bBL_|\b(LOAD|STORE|BUILD|CALL|UNPACK|RAISE|GET)_[A-Z_]+\b"
    r"|\.(cpp|h):\d|INTERNAL ASSERT"  # From torch's build.
    r"|: (__\w+__|aten\.size|\?)$|:  |: \.|: $"  # A detail that names nothing.
    r"|s\d+ (<|<=|==|!=) | (<|<=|==|!=) s\d"
)


def assert_readable(findings):
    for finding in findings:
        text = f"{finding.reason}: {finding.detail}" if finding.detail else finding.reason
        assert not _NOT_FOR_USERS.search(text) and not _NOT_FOR_USERS.search(finding.advice), finding
        assert finding.line > 0 and "_polyfills" not in finding.file, finding
        assert not finding.advice.startswith("nothing") and ("what to do" in str(finding)) == bool(finding.advice)
