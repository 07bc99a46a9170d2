"""Registers the targets' dialects. Each loads on first use, so that other IR never waits for it."""

from typing import Any

from fxdsl.dialects.registry import DECODERS, register_dialect


def _tosa() -> Any:
    from fxdsl.targets.tosa import target, upstream  # noqa: F401

    return upstream.GENERIC_FORM


def _decode_tosa(data: bytes, name: str) -> Any:
    from fxdsl.targets.tosa.upstream.decoder import decode

    return decode(data, name)


def _qnn() -> None:
    from fxdsl.targets.qnn import target  # noqa: F401


def register_target_dialects() -> None:
    register_dialect("tosa", _tosa)
    register_dialect("qnn", _qnn)
    DECODERS[".tosa"] = _decode_tosa
