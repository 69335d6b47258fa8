"""The variants of a comparison: each is a backend with a presolve level and backend options."""

from collections.abc import Iterable, Mapping

from cmsl.comparison.fingerprint import compute_fingerprint
from cmsl.errors import InputError, Unsupported, format_option
from cmsl.search.backend import Backend
from cmsl.solving.registry import list_backend_names, load_backend
from cmsl.solving.settings import Settings, parse_backend_options

Variants = str | Iterable[str] | Mapping[str, str | Backend]


def parse_variants(variants: Variants | None) -> dict[str, Settings]:
    """Return the settings of each label in `variants`. None selects every available exact backend."""
    if variants is None:
        variants = [name for name in list_backend_names() if _is_exact_and_available(name)]
    if isinstance(variants, str):
        variants = variants.split(",")
    if not isinstance(variants, Mapping):
        texts = list(variants)
        if not all(isinstance(text, str) for text in texts):
            raise InputError("a Backend object needs a label: give backends as {label: backend}")
        variants = {text.strip(): text.strip() for text in texts}
    if not variants:
        raise InputError(f"{format_option('backends')} names no backend")
    return {label: _parse_variant(label, variant) for label, variant in variants.items()}


def _parse_variant(label: str, variant: str | Backend) -> Settings:
    """Parse `BACKEND[+PRESOLVE][:OPTION=VALUE]...`, or wrap a `Backend`. The default presolve is "none"."""
    if not isinstance(variant, str):
        compute_fingerprint(variant, f"backend {label}")  # rejects an unpicklable backend before any run
        return Settings(variant, "none")
    head, *option_texts = variant.split(":")
    name, plus, presolve = head.partition("+")
    settings = Settings(name, presolve if plus else "none", backend_options=parse_backend_options(option_texts))
    if option_texts or name not in list_backend_names():  # otherwise a plug-in is only ever imported in isolation
        settings.resolve_backend()
    return settings


def _is_exact_and_available(name: str) -> bool:
    try:
        backend = load_backend(name)
    except Unsupported:
        return False
    return backend.exact and not backend.missing()
