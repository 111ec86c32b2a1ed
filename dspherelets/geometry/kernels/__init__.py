"""What compiled loops are made of: compiling, vector instructions, hashing and grouping rows."""

import numba

from dspherelets.exceptions import SettingError

if numba.config.DISABLE_JIT:  # type: ignore[attr-defined]
    raise SettingError(
        "dspherelets uses vector instructions that exist only in compiled code, so it cannot run "
        "under NUMBA_DISABLE_JIT. Unset that variable."
    )
