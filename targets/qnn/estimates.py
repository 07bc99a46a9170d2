"""HTP's own cycle estimate, which its compiler leaves in the profile of each finalized graph.

ExecuTorch's binding creates those profiles but does not expose them, so they are read through
QNN's C interface (`QnnInterface.h` and `QnnProfile.h`). This runs in the compiler's process.
"""

import ctypes
from collections.abc import Iterator, Mapping
from functools import cache
from importlib.metadata import version
from typing import Any, NamedTuple

from fxdsl.targets.estimates import Estimate
from fxdsl.targets.qnn.socs import SOCS, Soc

MODELLED = ("SA8255", "QCS9100", "SA8797", "SAR2230P")
"""The SoCs that HTP has a cost model for."""
_STAND_INS = ("SA8255", "SA8797")  # for each modelled architecture, the one with the most memory

_TABLE_OFFSET = 40  # of the functions in a `QnnInterface_t`
_GET_EVENTS, _GET_SUB_EVENTS, _GET_EVENT_DATA = 30, 31, 32
_FIGURE_EVENTS = 2006, 2007, 2008, 2017  # the event types of the fields of `Cycles`
_Status = _Handle = ctypes.c_uint64


class Cycles(NamedTuple):
    """The estimate for one graph."""

    cycles: int
    lower_bound: int
    upper_bound: int
    uncosted_ops: int

    @property
    def estimate(self) -> Estimate:
        return Estimate(self.cycles, self.uncosted_ops)


class _EventData(ctypes.Structure):
    _fields_ = (
        ("type", ctypes.c_uint32),
        ("unit", ctypes.c_uint32),
        ("value", ctypes.c_uint64),
        ("identifier", ctypes.c_char_p),
    )


@cache
def has_estimates() -> bool:
    """From 1.6 on, ExecuTorch's binding creates no profile while it compiles."""
    return tuple(map(int, version("executorch").split(".")[:2])) < (1, 6)


def is_modelled(soc: Soc) -> bool:
    return any(SOCS[name].model == soc.model for name in MODELLED)


def nearest_modelled(soc: Soc) -> Soc:
    """`soc`, or the modelled SoC of the nearest architecture, held to the memory of `soc`."""
    if is_modelled(soc):
        return soc
    stand_ins = (SOCS[name] for name in _STAND_INS)
    nearest = min(stand_ins, key=lambda other: abs(other.architecture - soc.architecture))
    return nearest._replace(vtcm_megabytes=min(soc.vtcm_megabytes, nearest.vtcm_megabytes))


def describe_cycles(by_method: Mapping[str, Cycles], soc: Soc) -> dict[str, Any]:
    """The report's sections: `htp` for the first method, and `htp_NAME` for the others."""
    names = {known.model: name for name, known in SOCS.items()}
    modelled = nearest_modelled(soc)
    source = {"soc": names[modelled.model]}
    if not is_modelled(soc):
        source["note"] = (
            f"HTP has no cost model for {names.get(soc.model, 'this SoC')}, so these are the "
            f"cycles of the same graph on {source['soc']} with {modelled.vtcm_megabytes} MB of VTCM"
        )
    return {
        f"htp_{method}" if index else "htp": {**cycles._asdict(), **source}
        for index, (method, cycles) in enumerate(by_method.items())
    }


def read_cycles(graphs: int) -> list[Cycles]:
    """The estimates of the first `graphs` that this process compiled, or none without a model."""
    providers, count = ctypes.POINTER(ctypes.c_void_p)(), ctypes.c_uint32()
    library = ctypes.CDLL("libQnnHtp.so")
    library.QnnInterface_getProviders(ctypes.byref(providers), ctypes.byref(count))
    table = (ctypes.c_void_p * (_GET_EVENT_DATA + 1)).from_address(providers[0] + _TABLE_OFFSET)
    # HTP numbers its handles from one. The backend has one, and then each graph's profile.
    profiles = [dict(_events(table, handle, _GET_EVENTS)) for handle in range(1, graphs + 2)]
    return [
        Cycles(*(events[type_] for type_ in _FIGURE_EVENTS))
        for events in profiles
        if events.keys() >= set(_FIGURE_EVENTS)
    ]


def _events(table: Any, handle: int, getter: int) -> Iterator[tuple[int, int]]:
    """The type and value of each event below a profile or another event."""
    children = ctypes.CFUNCTYPE(_Status, _Handle, ctypes.c_void_p, ctypes.c_void_p)(table[getter])
    read = ctypes.CFUNCTYPE(_Status, _Handle, ctypes.c_void_p)(table[_GET_EVENT_DATA])
    events, count = ctypes.POINTER(_Handle)(), ctypes.c_uint32()
    if children(handle, ctypes.byref(events), ctypes.byref(count)) != 0:
        return
    for event in events[: count.value]:
        if read(event, ctypes.byref(data := _EventData())) == 0:
            yield data.type, data.value
        yield from _events(table, event, _GET_SUB_EVENTS)
