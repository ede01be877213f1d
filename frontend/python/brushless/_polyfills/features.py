"""How the CPython versions differ, by name. No other polyfill tests a version. cpython/features.h is C's list."""

import sys

SUM_KEEPS_ROUNDING_ERRORS = sys.version_info >= (3, 12)
MAP_CAN_BE_STRICT = sys.version_info >= (3, 14)
# The message of list.index's ValueError holds the item's repr.
INDEX_SHOWS_ITEM = sys.version_info < (3, 14)
