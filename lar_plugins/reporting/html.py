"""--html: the report as one page that needs nothing else."""

from lar import Flags
from lar.flags import Trait
from lar.results.formats import ReportFormat


def lar_add_flags(flags: Flags) -> None:
    flags.add_output(
        "html", "Write all results as one page, with charts.", common=True, traits=Trait.DRIVER | Trait.REPORT
    )


def lar_report_formats() -> list[ReportFormat]:
    return [ReportFormat("html", "lar.results.html")]
