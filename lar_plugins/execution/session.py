"""Settings of the engine's sessions."""

from collections.abc import Callable, Iterator
from functools import partial

from lar import Alternative, Flags, Option, Run, Tunable, UsageError, text
from lar.flags import Trait, choice, integer, number, path, setting

LEVELS = ("none", "basic", "extended", "all")
# onnxruntime's own words and numbers for them.
_OTHER_SPELLINGS = {
    "0": "none",
    "disable": "none",
    "disabled": "none",
    "disable_all": "none",
    "1": "basic",
    "2": "extended",
    "3": "all",
    "99": "all",
}


def _level(word: str) -> str:
    word = word.lower().removeprefix("ort_").removeprefix("enable_")
    return choice(*LEVELS)(_OTHER_SPELLINGS.get(word, word))


def _switch(word: str) -> bool:
    return choice("true", "false", "1", "0")(word) in ("true", "1")


def _member(*names: str) -> Callable[[str], str]:
    """Parse to one of an enumeration's names, which may be written without `ORT_`."""
    members = {name.lower().removeprefix("ort_"): name for name in names}
    return lambda word: members[choice(*members)(word.lower().removeprefix("ort_"))]


ATTRIBUTES: dict[str, Callable[[str], int | str]] = {
    "enable_cpu_mem_arena": _switch,
    "enable_mem_pattern": _switch,
    "enable_mem_reuse": _switch,
    "execution_mode": _member("ORT_SEQUENTIAL", "ORT_PARALLEL"),
    "execution_order": _member("DEFAULT", "PRIORITY_BASED"),
    "inter_op_num_threads": integer(0, 1024),
    "use_deterministic_compute": _switch,
}
OWN_FLAGS = {
    "enable_profiling": "--profile",
    "graph_optimization_level": "--opt_level",
    "intra_op_num_threads": "--multithread",
    "log_severity_level": "--verbose",
    "optimized_model_filepath": "--model_dump",
}
WORTH_TRYING = {
    "session.intra_op.allow_spinning": ("0", 40),
    "enable_mem_pattern": ("false", 42),
    "enable_cpu_mem_arena": ("false", 44),
    "execution_mode": ("parallel", 48),
}
"""The options that make some models faster, each with its value and its rank."""
CONFIG_FAMILIES = ("session.", "optimization.", "mlas.", "ep.", "memory.")


def lar_add_flags(flags: Flags) -> None:
    flags.add_value(
        "opt_level",
        "How far the engine optimises the graph: none, basic, extended or all.",
        metavar="LEVEL",
        parse=_level,
        default="all",
        setup=True,
        traits=Trait.NUMBERS | Trait.SPEED,
    )
    flags.add_value(
        "session_option",
        "A session option, like execution_mode=parallel, or a configuration entry, like "
        "session.intra_op.allow_spinning=0. May be repeated.",
        metavar="KEY=VALUE",
        parse=setting,
        repeat=True,
        setup=True,
        traits=Trait.NUMBERS | Trait.SPEED,
    )
    flags.add_value(
        "c_opr_lib",
        "A library of custom operators. May be repeated.",
        metavar="FILE",
        parse=path,
        repeat=True,
        setup=True,
        traits=Trait.NUMBERS,
    )
    flags.add_value(
        "tensor_budget",
        "Megabytes of whole tensors that a check or a dump fetches at a time.",
        metavar="MB",
        parse=_megabytes,
        default=256,
    )


def lar_create_option(flags: Flags) -> Option | None:
    is_set = flags.as_given("opt_level", "session_option", "c_opr_lib", "tensor_budget")
    return SessionSettings() if is_set else None


def lar_tunables() -> Iterator[Tunable]:
    yield Tunable(["opt_level"], alternatives=_other_levels)
    for key in WORTH_TRYING:
        yield Tunable([key], alternatives=partial(_other_value, key))


def _other_levels(run: Run) -> Iterator[Alternative]:
    if not run.flags.given("opt_level"):
        # The highest level adds mostly a layout for pictures, which is slower for some models.
        has_pictures = any(len(port.shape or ()) == 4 for port in run.model.signature.inputs)
        for rank, level in ((30 if has_pictures else 49, "extended"), (55, "basic"), (60, "none")):
            yield Alternative([("opt_level", level)], {"optimization": level}, rank)


def _other_value(key: str, run: Run) -> Iterator[Alternative]:
    word, rank = WORTH_TRYING[key]
    if key not in run.engine.config and key not in run.engine.attributes:
        fields = {"config": {key: word}} if "." in key else {"attributes": {key: ATTRIBUTES[key](word)}}
        yield Alternative([("session_option", f"{key}={word}")], fields, rank)


class SessionSettings(Option):
    flavours = ("mdl", "lite")

    def lar_configure(self, run: Run) -> None:
        engine, flags = run.engine, run.flags
        engine.optimization = flags["opt_level"]
        engine.tensor_budget = flags["tensor_budget"] * 1e6
        for key, value in flags["session_option"]:
            if "." not in key:
                engine.attributes[key] = _parse_attribute(key, value)
                continue
            engine.config[key] = value
            if not key.startswith(CONFIG_FAMILIES):
                run.note(
                    f"{key} is in none of the engine's usual families, and the engine ignores unknown keys"
                )
        for library in dict.fromkeys(flags["c_opr_lib"]):
            if not library.is_file():
                raise UsageError(f"--c_opr_lib: no such file: {library}")
            run.protect(library)
            engine.libraries.append(library)


def _parse_attribute(key: str, value: str) -> int | str:
    if key in OWN_FLAGS:
        raise UsageError(f"--session_option {key}: use {OWN_FLAGS[key]} for that")
    if key not in ATTRIBUTES:
        raise UsageError(
            f"--session_option: unknown option {key!r}",
            *text.suggestion(key, [*ATTRIBUTES, *OWN_FLAGS]),
            f"It takes {', '.join(ATTRIBUTES)}, and configuration keys like session.disable_prepacking.",
        )
    try:
        return ATTRIBUTES[key](value)
    except ValueError as error:
        raise UsageError(f"--session_option {key}={value}: {error}") from error


def _megabytes(word: str) -> float:
    if not 0 < (megabytes := number(0)(word)) <= 1e9:
        raise ValueError("expected a number of megabytes above 0")
    return megabytes
