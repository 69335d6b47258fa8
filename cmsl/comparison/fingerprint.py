"""Hash an object's pickled state, so that no option is missed. At worst, equal objects get different hashes."""

import hashlib
import io
import pickle

import cloudpickle

from cmsl.errors import InputError


class _DeterministicPickler(cloudpickle.Pickler):
    def persistent_id(self, value: object) -> str | None:
        """Sort sets, since the iteration order of a set of strings differs between processes."""
        return repr(sorted(map(repr, value))) if isinstance(value, set | frozenset) else None


def compute_fingerprint(value: object, description: str) -> str:
    """Return the SHA-256 of `value`. Raise `InputError` if it cannot be pickled, since no run could receive it."""
    state = io.BytesIO()
    try:
        _DeterministicPickler(state).dump(value)
    except (pickle.PicklingError, TypeError) as error:
        raise InputError(f"{description} cannot be sent to another process: {error}") from error
    return hashlib.sha256(state.getbuffer()).hexdigest()
