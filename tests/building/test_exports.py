"""Swift 6.3 takes the name of an exported function from the header. Older ones must be told."""

import re

from support import ROOT

EXPORT = """#if compiler(>=6.3)
  @c @implementation
#else
  @_cdecl("{0}")
#endif
public func {0}("""


def test_every_function_of_the_header_is_exported_by_old_compilers_too():
    header = (ROOT / "cpp/include/metalheap.h").read_text()
    names = re.findall(r"(?m)^\w.*?\b(mh_\w+)\(", header)
    source = "".join(file.read_text() for file in ROOT.glob("swift/Sources/Exports/*.swift"))
    assert "mh_allocate" in names
    assert [name for name in names if EXPORT.format(name) not in source] == []
