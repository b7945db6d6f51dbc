"""How close values must be, for every check that compares them."""

from lar import Flags, Option, Run, UsageError, hookimpl
from lar.flags import Trait, number
from lar.tensors import Tolerance

FLAGS = ("maxerr", "rtol", "atol")


def lar_add_flags(flags: Flags) -> None:
    flags.add_value(
        "maxerr",
        "For the checks that compare values, the limit of |e-g| / max(1, min(|e|,|g|)). By default, they may "
        "differ as much as rounding explains.",
        metavar="E",
        parse=number(),
        traits=Trait.NUMBERS,
    )
    flags.add_value(
        "rtol",
        "Instead of --maxerr: |e-g| <= atol + rtol |e|.",
        metavar="R",
        parse=number(),
        traits=Trait.NUMBERS,
    )
    flags.add_value(
        "atol",
        "The absolute part of that rule. Of --rtol and --atol, the one that is not given is 0.",
        metavar="A",
        parse=number(),
        traits=Trait.NUMBERS,
    )


def lar_create_option(flags: Flags) -> Option | None:
    tolerance = Tolerance(*(flags[name] for name in FLAGS))
    if tolerance.maxerr is not None and tolerance.is_additive:
        raise UsageError("--maxerr is an alternative to --rtol and --atol: give one or the other")
    return SetTolerance(tolerance) if flags.has(Trait.JUDGES_VALUES) or not tolerance.is_default else None


class SetTolerance(Option):
    def __init__(self, tolerance: Tolerance) -> None:
        self._tolerance = tolerance

    def lar_configure(self, run: Run) -> None:
        run.tolerance = self._tolerance

    @hookimpl(tryfirst=True)
    def lar_before_compile(self, run: Run) -> None:
        from lar.judging.rounding import for_whole_models

        run.tolerance = for_whole_models(run.tolerance, [run.model])
