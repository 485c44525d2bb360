"""The base types of saved records, which are independent of the classes in memory.

Tags and field names are the file format. Before changing one, see `versions`.
"""

from typing import Annotated

import msgspec

Probability = Annotated[float, msgspec.Meta(ge=0, le=1 + 1e-9)]
Index = Annotated[int, msgspec.Meta(ge=0, lt=2**31)]


class Record(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    """A JSON object in a saved file. A tagged record stores its tag under the key "type"."""
